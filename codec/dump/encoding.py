"""Rows in, tokens out. Threads do the reading, so that the calling thread only runs the codec."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import batched, chain
from typing import NamedTuple

import numpy as np

from qspt.codec.batches import IO_THREADS, Runner, queued_seconds, similar_batches
from qspt.codec.dump.layout import Shard
from qspt.codec.interface import Codec
from qspt.core.threads import ahead
from qspt.data.audio import AudioError
from qspt.data.token_dataset import TokenRow
from qspt.data.tokens import Tokens
from qspt.data.utterance import Utterance

HEADERS_AT_ONCE = 16


class Task(NamedTuple):
    """A row, its place in the dataset, and its length once that has been looked up."""

    shard: Shard
    number: int
    row: Utterance
    seconds: float = 0.0


Result = tuple[Task, TokenRow | AudioError]


@contextmanager
def encoding(
    tasks: Iterable[Task], codec: Codec, n_q: int, batch_seconds: float
) -> Iterator[Iterator[list[Result]]]:
    """Yield the results, some at a time and not in order."""
    rate = codec.sample_rate
    encode = Runner[tuple[Task, np.ndarray], Tokens](
        lambda items: codec.encode([wave for _, wave in items], rate, n_q), lambda item: len(item[1]) / rate
    )

    def read(batch: list[Task]) -> list[tuple[Task, np.ndarray | AudioError]]:
        return [(task, _wave(task.row, rate)) for task in batch]

    def result(task: Task, wave: np.ndarray, tokens: Tokens | AudioError) -> Result:
        if isinstance(tokens, AudioError):
            return task, tokens
        return task, TokenRow(task.row.id, task.row.text, task.row.speaker, len(wave) / rate, tokens)

    def results(batch: list[tuple[Task, np.ndarray | AudioError]]) -> Iterator[list[Result]]:
        if failed := [(task, error) for task, error in batch if isinstance(error, AudioError)]:
            yield [*failed]
        for part in encode.parts([(task, wave) for task, wave in batch if not isinstance(wave, AudioError)]):
            yield [result(task, wave, tokens) for (task, wave), tokens in part]

    groups = batched(tasks, HEADERS_AT_ONCE)
    with ahead(_measured, groups, IO_THREADS, IO_THREADS) as measured:
        batches = similar_batches(
            (t for group in measured for t in group), lambda t: t.seconds, batch_seconds
        )
        limit = queued_seconds(batch_seconds)
        # A batch counts as full even if its rows are unreadable, or any number of those could wait.
        with ahead(read, batches, IO_THREADS, limit, lambda b: max(_seconds(b), batch_seconds, 1)) as loaded:
            yield chain.from_iterable(map(results, loaded))


def _seconds(batch: list[Task]) -> float:
    return sum(task.seconds for task in batch)


def _measured(tasks: Iterable[Task]) -> list[Task]:
    measured = []
    for task in tasks:
        try:
            measured.append(task._replace(seconds=task.row.seconds()))
        except AudioError:
            measured.append(task)  # Reading it gives the cause.
    return measured


def _wave(row: Utterance, sample_rate: int) -> np.ndarray | AudioError:
    try:
        return row.read(sample_rate)
    except AudioError as error:
        return AudioError(str(error))  # Without the traceback, which holds what was read.
