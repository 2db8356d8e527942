"""Who leads on each score, and by a margin that chance explains or not."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from qspt.eval.metrics import Column
from qspt.eval.report.boards import Board, Entrant
from qspt.eval.report.columns import columns_of
from qspt.eval.results import System
from qspt.eval.statistics import Difference, cluster_sums, clusters_of, compare


class Comparison(NamedTuple):
    """`difference` is `system`'s value less `leader`'s. The leader ranks no lower."""

    column: Column
    leader: System
    system: System
    difference: Difference


@dataclass
class Contest:
    """The systems with one number of streams that have a place on one column, best first.

    Failures give no place, so that failing on hard clips never helps. Nor does training on the test set.
    """

    column: Column
    entrants: list[Entrant]

    def rank(self, system: System) -> int | None:
        values = [entrant.system.metrics[self.column.name].value for entrant in self.entrants]
        if not any(entrant.system is system for entrant in self.entrants):
            return None
        return 1 + values.index(system.metrics[self.column.name].value)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Every pair that has per-utterance scores."""
        sums = {entrant: own for entrant in self.entrants if (own := self._sums(entrant)) is not None}
        return [
            Comparison(self.column, leader.system, other.system, difference)
            for leader, other in combinations(sums, 2)
            if (difference := compare(sums[other], sums[leader]))
        ]

    @property
    def against_the_best(self) -> list[Comparison]:
        return [each for each in self.comparisons if each.leader is self.entrants[0].system]

    def _sums(self, entrant: Entrant) -> np.ndarray | None:
        marks = [line.scores.get(self.column.name) for line in entrant.lines]
        if not marks or None in marks:
            return None
        return cluster_sums([mark.as_score() for mark in marks if mark], clusters_of(entrant.lines)[0])


class Standings:
    def __init__(self, board: Board) -> None:
        self.board = board
        self.columns = columns_of([board.truth, *board.systems], board.own_columns)
        self.streams = sorted({system.n_q for system in board.systems}, key=lambda n_q: n_q or 0)
        self._contests = {(n, c.name): self._contest(n, c) for n in self.streams for c in self.columns}

    def _contest(self, n_q: int | None, column: Column) -> Contest:
        values = {}
        for entrant in self.board.entrants:
            system, score = entrant.system, entrant.system.metrics.get(column.name)
            if (
                system.n_q == n_q
                and score
                and score.value is not None
                and not (score.failed or system.trained_on)
            ):
                values[entrant] = score.value if column.wants_low(n_q) else -score.value
        return Contest(column, sorted(values, key=values.__getitem__))

    def rank(self, system: System, column: Column) -> int | None:
        contest = self._contests.get((system.n_q, column.name))
        return contest.rank(system) if contest else None

    def is_level_with_the_best(self, system: System, column: Column) -> bool:
        """Whether it was compared with the best, and the difference is not significant."""
        contest = self._contests.get((system.n_q, column.name))
        gaps = contest.against_the_best if contest else []
        return any(gap.system is system and not gap.difference.significant for gap in gaps)

    def comparisons(self) -> Iterator[Comparison]:
        for contest in self._contests.values():
            yield from contest.comparisons

    def headline_comparisons(self) -> Iterator[Comparison]:
        for contest in self._contests.values():
            if contest.column.headline:
                yield from contest.against_the_best
