"""The report's two CSV files, unrounded. `board` numbers the protocols."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from qspt.eval.report.escaping import spreadsheet
from qspt.eval.report.standings import Standings
from qspt.eval.report.tables import notes_of

ESTIMATE = ("value", "low", "high", "scored", "failed")


def write_spreadsheets(folder: Path, boards: Sequence[Standings]) -> None:
    for name, lines in (("leaderboard.csv", _scores(boards)), ("comparisons.csv", _comparisons(boards))):
        with (folder / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(
                [spreadsheet(x) if isinstance(x, str) else x for x in line] for line in lines
            )


def _scores(boards: Sequence[Standings]) -> Iterator[list[Any]]:
    about = ["board", "task", "source", "system", "n_q", "frame_rate", "bitrate", "notes"]
    yield [*about, "metric", *ESTIMATE, "rank"]
    for number, standings in enumerate(boards, 1):
        board = standings.board
        for system in [board.truth, *board.systems]:
            facts: list[Any] = [
                number,
                board.protocol.task,
                board.protocol.utterances.source,
                system.name,
                system.n_q,
            ]
            facts += [system.frame_rate, system.bitrate, "; ".join(notes_of(system))]
            for column in standings.columns:
                if score := system.metrics.get(column.name):
                    numbers = [getattr(score, key) for key in ESTIMATE]
                    yield [*facts, column.name, *numbers, standings.rank(system, column)]


def _comparisons(boards: Sequence[Standings]) -> Iterator[list[Any]]:
    yield ["board", "metric", "n_q", "system", "against", "difference", "low", "high", "p"]
    for number, standings in enumerate(boards, 1):
        for column, leader, system, difference in standings.comparisons():
            yield [number, column.name, system.n_q, system.name, leader.name, *difference]
