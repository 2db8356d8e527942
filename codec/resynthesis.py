"""From a token dataset back to sound."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qspt.codec.batches import IO_THREADS, Runner, batch_seconds_for, queued_seconds, similar_batches
from qspt.codec.interface import Codec
from qspt.core.errors import InputError
from qspt.core.files import remove_partial_files
from qspt.core.progress import progress, resize
from qspt.core.run import Failure, claim_folder, record_settings, write_failures
from qspt.core.scratch import scratch_database
from qspt.core.threads import ahead, behind
from qspt.data.audio import AudioError
from qspt.data.token_dataset import TokenDataset, TokenRow
from qspt.data.wav_folder import WavFolder


class _Task(NamedTuple):
    number: int
    row: TokenRow
    path: Path


_Decoded = list[tuple[_Task, np.ndarray | AudioError]]


def decode_dataset(
    dataset: TokenDataset,
    codec: Codec,
    out: str | Path,
    n_q: int | None = None,
    batch_seconds: float | None = None,
) -> list[Failure]:
    """Write `out/<id>.wav` for each row that doesn't have one yet."""
    n_q = dataset.info.n_q if n_q is None else codec.check_streams(n_q)
    batch_seconds, out = batch_seconds_for(codec, batch_seconds), Path(out)
    if n_q > dataset.info.n_q:
        raise InputError(f"can't decode {n_q} streams: {dataset.folder} has {dataset.info.n_q}")
    with claim_folder(out):
        record_settings(out, "decode", {"tokens": dataset.digest(), "codec": codec.fingerprint, "n_q": n_q})
        remove_partial_files(out)
        with scratch_database() as names:
            failures = _decode(dataset, codec, WavFolder(out, names), n_q, batch_seconds)
        write_failures(out, failures)
    return failures


def _decode(
    dataset: TokenDataset, codec: Codec, folder: WavFolder, n_q: int, batch_seconds: float
) -> list[Failure]:
    """Threads read tokens ahead of the codec and write files behind it."""
    failures: dict[int, Failure] = {}
    bar = progress(None, "decode", total=len(dataset), unit=" clips", delay=1)

    def missing() -> Iterator[_Task]:
        for number, row in enumerate(dataset):
            try:
                if path := folder.reserve(row.id):
                    yield _Task(number, row, path)
                    continue
            except AudioError as error:
                failures[number] = Failure(row.id, str(error))
            resize(bar, -1)

    def write(decoded: _Decoded) -> None:
        for task, wave in decoded:
            try:
                if isinstance(wave, AudioError):
                    raise wave
                folder.write(task.path, wave, codec.sample_rate)
            except AudioError as error:
                failures[task.number] = Failure(task.row.id, str(error))

    def seconds(task: _Task) -> float:
        return task.row.duration

    def cost(decoded: _Decoded) -> float:
        return sum(seconds(task) for task, _ in decoded)

    decode = Runner(lambda tasks: codec.decode([task.row.tokens for task in tasks], n_q), seconds)
    with (
        bar,
        ahead(lambda batch: batch, similar_batches(missing(), seconds, batch_seconds), 1, 2) as batches,
        behind(write, IO_THREADS, queued_seconds(batch_seconds), cost) as write_later,
    ):
        for part in chain.from_iterable(map(decode.parts, batches)):
            write_later(part)
            bar.update(len(part))
    return [failures[number] for number in sorted(failures)]
