"""A board's tables, in a form that every output format draws."""

from dataclasses import dataclass, replace
from itertools import groupby

from qspt.eval.metrics import Column
from qspt.eval.report.columns import full_label
from qspt.eval.report.standings import Standings
from qspt.eval.results import Estimate, System

MISSING = "\N{EN DASH}"


@dataclass(frozen=True)
class Heading:
    """`group` spans its neighbours of the same name. `better` is "up", "down" or neither."""

    label: str
    group: str = ""
    better: str = ""


@dataclass(frozen=True)
class Cell:
    """A `level` score is not significantly worse than the best."""

    value: float | None = None
    text: str = MISSING
    interval: str = ""
    failed: int = 0
    rank: int | None = None
    level: bool = False


@dataclass(frozen=True)
class Row:
    name: str
    notes: list[str]
    cells: list[Cell]
    is_truth: bool = False


@dataclass(frozen=True)
class Table:
    headings: list[Heading]
    rows: list[Row]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each group with the number of columns that it spans. Empty if no column is in one."""
        spans = [(name, len(list(run))) for name, run in groupby(h.group for h in self.headings)]
        return spans if any(name for name, _ in spans) else []

    @property
    def has_failures(self) -> bool:
        return any(cell.failed for row in self.rows for cell in row.cells)


def notes_of(system: System) -> list[str]:
    notes = {
        "random weights": system.random_init,
        "from files; rates as stated": system.stated,
        f"trained on {system.trained_on} of these": system.trained_on,
        f"TTS cut off on {system.length_capped}": system.length_capped,
        f"ASR cut off on {system.transcripts_capped}": system.transcripts_capped,
    }
    return [note for note, applies in notes.items() if applies]


def score_cell(score: Estimate | None, column: Column) -> Cell:
    if score is None or score.value is None:
        return Cell(failed=score.failed if score else 0)
    digits = column.digits
    interval = "" if score.low is None else f"{score.low:.{digits}f}, {score.high:.{digits}f}"
    return Cell(score.value, f"{score.value:.{digits}f}", interval, score.failed)


def _cell(standings: Standings, system: System | None, column: Column) -> Cell:
    if system is None:
        return Cell()
    cell = score_cell(system.metrics.get(column.name), column)
    if sum(other.n_q == system.n_q and column.name in other.metrics for other in standings.board.systems) < 2:
        return cell
    rank = standings.rank(system, column)
    return replace(cell, rank=rank, level=rank != 1 and standings.is_level_with_the_best(system, column))


def _heading(standings: Standings, column: Column, streams: list[int | None], group: str = "") -> Heading:
    if standings.board.protocol.task == "slm":
        group = "ASR" if column.name.startswith("asr_") else "TTS"
    ways = {"down" if column.wants_low(n_q) else "up" for n_q in streams}
    return Heading(column.label, group, ways.pop() if len(ways) == 1 else "")


def _frame_rate(system: System | None) -> Cell:
    rate = system and system.frame_rate
    return Cell(rate, f"{round(rate, 2):g}") if rate else Cell()


def _kbps(system: System | None) -> Cell:
    rate = system and system.bitrate
    return Cell(rate, f"{rate / 1000 + 1e-9:.3f}") if rate else Cell()  # Halves round up, as in the paper.


def paper_table(standings: Standings) -> Table:
    """One row for each system, and for a codec a group of columns for each number of streams."""
    board, streams = standings.board, standings.streams
    headline = [column for column in standings.columns if column.headline]
    # One stream should hold the words and not the voice. Beside fuller decodings, only that is of interest.
    semantic = (
        [column for column in headline if column.name == "wer" or column.leak] if len(streams) > 1 else []
    )
    scores = [
        (n_q, column) for n_q in streams for column in (semantic if n_q == 1 and semantic else headline)
    ]
    rates = [n_q for n_q in streams if n_q is not None]

    def row(by_streams: dict[int | None, System]) -> Row:
        first = next(iter(by_streams.values()))
        cells = [_frame_rate(first), *(_kbps(by_streams.get(n_q)) for n_q in rates)] if rates else []
        cells += [_cell(standings, by_streams.get(n_q), column) for n_q, column in scores]
        return Row(first.name, notes_of(first), cells, first is board.truth)

    headings = [Heading("Hz"), *(Heading(f"n_q = {n_q}", "Bitrate (kbps)") for n_q in rates)] if rates else []
    headings += [_heading(standings, c, [n_q], "" if n_q is None else f"n_q = {n_q}") for n_q, c in scores]
    names = dict.fromkeys(system.name for system in board.systems)
    rows = [row({system.n_q: system for system in board.systems if system.name == name}) for name in names]
    return Table(headings, [row(dict.fromkeys(streams or [None], board.truth)), *rows])


def full_table(standings: Standings) -> Table:
    """Every column, with one row for each system and number of streams."""
    board, columns = standings.board, standings.columns
    rows = [
        Row(s.label, notes_of(s), [_cell(standings, s, column) for column in columns], s is board.truth)
        for s in [board.truth, *board.systems]
    ]
    return Table([_heading(standings, column, standings.streams) for column in columns], rows)


def comparison_table(standings: Standings) -> Table:
    """Each ranked system against the best one, on each of the paper's scores."""
    rows = []
    for column, leader, system, (gap, low, high, p) in standings.headline_comparisons():
        digits = column.digits
        cells = [
            Cell(text=full_label(column)),
            Cell(text=leader.name),
            Cell(gap, f"{gap:+.{digits}f}", f"{low:+.{digits}f}, {high:+.{digits}f}"),
            Cell(p, "< 0.001" if p < 0.001 else f"{p:.3f}"),
        ]
        rows.append(Row(system.label, [], cells))
    return Table([Heading(label) for label in ("Score", "Best", "Difference", "p")], rows)
