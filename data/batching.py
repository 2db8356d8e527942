"""Batches by total duration, and an endless shuffled stream of them that resumes from three numbers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

POOL = 4096  # Rows that are batched together. Memory depends on this, and not on the corpus.


def batch_by_duration[T](
    items: Iterable[T], seconds: Callable[[T], float], limit: float
) -> Iterator[list[T]]:
    """Consecutive items of at most `limit` seconds in all. A longer item is a batch by itself."""
    batch: list[T] = []
    total = 0.0
    for item in items:
        length = seconds(item)
        if batch and total + length > limit:
            yield batch
            batch, total = [], 0.0
        batch.append(item)
        total += length
    if batch:
        yield batch


def fill_batches(seconds: Sequence[float], limit: float) -> list[list[int]]:
    """Positions in `seconds`, grouped into batches of at most `limit`: each joins the first with room."""
    room = np.full(len(seconds), float(limit))
    batches: list[list[int]] = []
    for position, length in enumerate(seconds):
        fits = room[: len(batches)] >= length
        slot = int(fits.argmax()) if fits.any() else len(batches)
        if slot == len(batches):
            batches.append([])
        batches[slot].append(position)
        room[slot] -= length
    return batches


def shuffled(places: np.ndarray, size: int, seed: Sequence[int]) -> np.ndarray:
    """The rows at `places` in a random order of `range(size)`, without building that order.

    A Feistel network permutes the numbers below a power of four. Results past `size` go through it again.
    """
    half = np.uint64(max(1, ((size - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    keys = np.random.SeedSequence(seed).generate_state(8, np.uint64)
    rows = places.astype(np.uint64)
    pending = np.ones(len(rows), bool)
    while pending.any():
        left, right = rows[pending] >> half, rows[pending] & mask
        for key in keys:
            mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
            left, right = right, left ^ (mixed >> np.uint64(32)) & mask
        rows[pending] = left << half | right
        pending = rows >= size
    return rows.astype(np.int64)


class Position(NamedTuple):
    """The next batch of a stream."""

    epoch: int = 0
    pool: int = 0
    batch: int = 0


def shuffled_batches(
    size: int, seconds: Callable[[list[int]], Sequence[float]], limit: float, seed: int, start: Position
) -> Iterator[tuple[list[int], Position]]:
    """Batches of row numbers for ever, each with the position after it. An epoch holds every row once."""
    if size < 1:
        raise ValueError("there are no rows to draw batches from")
    epoch, pool, first = start
    while True:
        places = np.arange(pool * POOL, min((pool + 1) * POOL, size))
        rows = shuffled(places, size, [seed, epoch]).tolist()
        batches = fill_batches(seconds(rows), limit)
        # The first batches collect the short rows and the last stay emptiest, so mix them.
        order = np.random.default_rng([seed, epoch, pool]).permutation(len(batches))
        for number in range(first, len(batches)):
            yield [rows[place] for place in batches[order[number]]], Position(epoch, pool, number + 1)
        first, pool = 0, pool + 1
        if pool * POOL >= size:
            epoch, pool = epoch + 1, 0


def spread(size: int, count: int) -> list[int]:
    """Up to `count` row numbers at even steps through `range(size)`."""
    return np.linspace(0, size - 1, min(count, size)).round().astype(int).tolist()
