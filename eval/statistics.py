"""From utterances' scores to a value with a 95% interval, and to a paired comparison of two systems."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from qspt.eval.metrics import Score
from qspt.eval.results import Estimate

LEVEL = 0.95
RESAMPLES = 2000
SWAPS = 10_000  # With 13 clusters or fewer, the test takes every possible swap.
SEED = 0
BLOCK = 2**21  # Random numbers drawn at once.


class Spoken(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def speaker(self) -> str | None: ...


class Difference(NamedTuple):
    """One system's value less another's, with its interval, and the p-value of there being none."""

    value: float
    low: float
    high: float
    p: float

    @property
    def significant(self) -> bool:
        return self.p < 0.05


def clusters_of(rows: Sequence[Spoken]) -> tuple[np.ndarray, str]:
    """The cluster that each row is resampled with, and what a cluster is.

    One speaker's clips score alike, so they are drawn together. A row with no speaker is drawn alone, and so
    is every row if there aren't two speakers to choose between.
    """
    if len({row.speaker for row in rows} - {None}) < 2:
        return np.arange(len(rows)), "utterance"
    names = [f"speaker {row.speaker}" if row.speaker is not None else f"clip {row.id}" for row in rows]
    return np.unique(names, return_inverse=True)[1], "speaker"


def cluster_sums(scores: Sequence[Score], clusters: np.ndarray) -> np.ndarray:
    """[2, clusters]: the totals and the weights."""
    parts = [score.total for score in scores], [score.weight for score in scores]
    return np.stack([np.bincount(clusters, part) for part in parts])


def _ratio(sums: np.ndarray) -> np.ndarray:
    totals, weights = sums
    return np.divide(totals, weights, out=np.full(np.shape(totals), np.nan), where=weights > 0)


def _draws(choices: int, count: int, clusters: int) -> Iterator[np.ndarray]:
    """`count` rows of `clusters` numbers below `choices`, a block at a time."""
    random, rows = np.random.default_rng(SEED), max(1, BLOCK // clusters)
    for start in range(0, count, rows):
        yield random.integers(choices, size=(min(rows, count - start), clusters))


def resampled(sums: np.ndarray) -> np.ndarray:
    """The value on each bootstrap sample, or NaN if it has no weight.

    The samples depend only on the number of clusters, so subtracting two systems' arrays is paired.
    """
    count = sums.shape[1]
    return np.concatenate([_ratio(sums[:, drawn].sum(axis=2)) for drawn in _draws(count, RESAMPLES, count)])


def _interval(values: np.ndarray, value: float) -> tuple[float, float]:
    low, high = np.nanquantile(values, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return min(float(low), value), max(float(high), value)  # Equal scores differ by rounding.


def estimate(scores: Sequence[Score], clusters: np.ndarray) -> Estimate:
    """There is no value if nothing was scored, and no interval if only one cluster was."""
    failed = sum(score.failure is not None for score in scores)
    value = low = high = None
    if weight := sum(score.weight for score in scores):
        value, sums = sum(score.total for score in scores) / weight, cluster_sums(scores, clusters)
        if np.count_nonzero(sums[1]) > 1:
            low, high = _interval(resampled(sums), value)
    return Estimate(value=value, low=low, high=high, scored=len(scores) - failed, failed=failed)


def compare(first: np.ndarray, second: np.ndarray) -> Difference | None:
    """From two systems' `cluster_sums` over the same scored utterances. None with under two clusters.

    The interval is a paired bootstrap's. With few speakers that is too narrow, so the p-value is a two-sided
    permutation test's, which swaps the two systems within whole clusters and holds for any number of them.
    """
    if np.count_nonzero(first[1]) < 2:
        return None
    gaps = first[0] - second[0]
    value, count = float(gaps.sum() / first[1].sum()), len(gaps)
    exact = 2**count <= SWAPS
    swaps = [np.arange(2**count)[:, None] >> np.arange(count) & 1] if exact else _draws(2, SWAPS, count)
    observed = abs(gaps.sum()) - 1e-9 * (np.abs(first[0]).sum() + np.abs(second[0]).sum())
    extreme = sum(int((np.abs((1 - 2 * swapped) @ gaps) >= observed).sum()) for swapped in swaps)
    p = extreme / 2**count if exact else (extreme + 1) / (SWAPS + 1)
    return Difference(value, *_interval(resampled(np.stack([gaps, first[1]])), value), p)
