"""Running a codec over a corpus or dataset: batches of similar lengths, split when slow or failing."""

import math
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter

from qspt.codec.interface import OUT_OF_MEMORY, Codec
from qspt.core.errors import first_line
from qspt.data.audio import AudioError
from qspt.data.batching import batch_by_duration

BATCH_SECONDS = 200.0
PART_SECONDS = 30.0  # Of the clock, between chances to save.
IO_THREADS = 8
SORTED_BATCHES = 8  # Rows are sorted by length within a run of this many batches.
LEAST_SECONDS = 0.25  # What a shorter or unreadable row counts as, which bounds the rows in a batch.


def batch_seconds_for(codec: Codec, given: float | None) -> float:
    """By default, at least one full pass of a codec that says how much it takes."""
    if given is not None:
        return given
    return max(BATCH_SECONDS, codec.pass_seconds if math.isfinite(codec.pass_seconds) else 0)


def queued_seconds(batch_seconds: float) -> float:
    """The audio that may wait to be encoded or written: a batch for each thread. A longer row waits alone."""
    return IO_THREADS * max(BATCH_SECONDS, batch_seconds)


def similar_batches[T](items: Iterable[T], seconds: Callable[[T], float], limit: float) -> Iterator[list[T]]:
    """Batches of at most `limit` seconds and of similar lengths. A longer item is a batch by itself."""

    def counted(item: T) -> float:
        return max(seconds(item), LEAST_SECONDS)

    for run in batch_by_duration(items, counted, SORTED_BATCHES * limit):
        yield from batch_by_duration(sorted(run, key=seconds, reverse=True), counted, limit)


class Runner[T, R]:
    """Calls `run` on batches, in parts that each take about `PART_SECONDS` at the speed last measured."""

    def __init__(self, run: Callable[[list[T]], list[R]], seconds: Callable[[T], float]) -> None:
        self.run, self.seconds = run, seconds
        self.limit = PART_SECONDS  # Of audio. Until it is measured, a codec is taken to run in real time.

    def parts(self, batch: list[T]) -> Iterator[list[tuple[T, R | AudioError]]]:
        """The items with their results, a part at a time. An item that fails alone gives its error."""
        while batch:
            part, start = next(batch_by_duration(batch, self.seconds, self.limit)), perf_counter()
            results, batch = isolating(self.run, part, self.seconds), batch[len(part) :]
            done = sum(self.seconds(item) for item, r in zip(part, results) if not isinstance(r, AudioError))
            if done:
                self.limit = PART_SECONDS * done / (perf_counter() - start)
            yield list(zip(part, results, strict=True))


def isolating[T, R](
    run: Callable[[list[T]], Iterable[R]], batch: list[T], seconds: Callable[[T], float]
) -> list[R | AudioError]:
    """`run(batch)`, in halves if it fails, down to the items that fail alone. Those give their error."""
    try:
        return list(run(batch)) if batch else []
    except AudioError as error:
        cause = str(error)
    except OUT_OF_MEMORY as error:
        cause = f"out of memory for {sum(map(seconds, batch)):g} s of audio: {first_line(error)}"
    if len(batch) == 1:
        return [AudioError(cause)]
    half = len(batch) // 2
    return isolating(run, batch[:half], seconds) + isolating(run, batch[half:], seconds)
