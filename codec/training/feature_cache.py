"""The frozen parts' features for a corpus, computed once and kept on disk."""

import hashlib
from copy import deepcopy
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.utils import gather_object
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from qspt.codec.qspt.codec import QsptCodec
from qspt.codec.qspt.semantic import SAMPLE_RATE
from qspt.codec.threads import share_cores
from qspt.core.errors import InputError, TrainingError
from qspt.core.files import atomic_file
from qspt.core.hashing import hash_weights
from qspt.core.progress import progress
from qspt.core.run import Failure
from qspt.data.audio import AudioError, resample
from qspt.data.index import CorpusIndex
from qspt.data.utterance import Utterance

FORMAT_VERSION = 1
ROWS_AT_ONCE = 64


class Features(NamedTuple):
    """In float16."""

    semantic: Tensor  # The frozen encoder's output, [T_s, width].
    acoustic: Tensor  # F^a, [T_a, width].


class Entry(NamedTuple):
    """One utterance at one speed."""

    row: int
    id: str
    path: Path
    frames: int  # T_a

    def read(self, start: int = 0, frames: int | None = None) -> Features:
        """`frames` acoustic frames from `start` on, and the semantic frames beside them."""
        end = self.frames if frames is None else min(start + frames, self.frames)
        try:
            with safe_open(self.path, "pt") as file:
                semantic = file.get_slice("semantic")
                first, last = (round(n * semantic.get_shape()[0] / self.frames) for n in (start, end))
                return Features(semantic[first:last], file.get_slice("acoustic")[start:end])
        except (OSError, SafetensorError) as error:
            raise TrainingError(f"can't read {self.path}. The same command computes it again.") from error


class FeatureCache:
    """A file's name is a hash of its audio and of all else that it depends on, so none is ever stale."""

    def __init__(self, folder: Path, codec: QsptCodec, speeds: tuple[float, ...], bfloat16: bool) -> None:
        self.folder, self.speeds, self.pad = folder, speeds, codec.model.padded
        self.encoder, self.pair = codec.semantic_encoder, codec.model.waveform
        self.device = codec.model.standardize.mean.device
        if bfloat16:
            self.encoder, self.pair = deepcopy(self.encoder), deepcopy(self.pair)
            self.encoder.encode_in_bfloat16()
            self.pair.encode_in_bfloat16()
        saved = codec.saved
        self.key = [
            FORMAT_VERSION,
            saved.frozen_digest,
            self.encoder.frame_rate,
            saved.model.whole_tokens,
            bfloat16,
        ]

    def fill(self, index: CorpusIndex, accelerator: Any) -> tuple[list[Entry], list[Failure]]:
        """Compute what is missing, shared between the processes. Each gets all the entries."""
        mine = range(accelerator.process_index, len(index), accelerator.num_processes)
        results = []
        quiet = not accelerator.is_main_process
        with progress(None, "features", total=len(mine), unit=" clips", delay=2, disable=quiet) as bar:
            for part in batched(mine, ROWS_AT_ONCE):
                rows = list(zip(part, index.rows(part)))
                done = (
                    share_cores(self._entries, rows)
                    if self.device.type == "cpu"
                    else map(self._entries, rows)
                )
                results += [result for row in done for result in row]
                bar.update(len(part))
        results = gather_object(results)
        failures = sorted((r for r in results if isinstance(r, Failure)), key=lambda failure: failure.id)
        if not (entries := sorted((r for r in results if isinstance(r, Entry)), key=lambda e: e.row)):
            raise InputError(f"none of the training audio could be used: {failures[0].cause}")
        return entries, failures

    def _entries(self, numbered: tuple[int, Utterance]) -> list[Entry] | list[Failure]:
        """The utterance as it is, and at the one of `speeds` that its content picks."""
        number, row = numbered
        try:
            digest = hashlib.sha256(row.read(SAMPLE_RATE).tobytes()).hexdigest()
            other = [self.speeds[int(digest, 16) % len(self.speeds)]] if self.speeds else []
            return [self._entry(number, row, digest, speed) for speed in [1.0, *other]]
        except AudioError as error:
            return [Failure(row.id, str(error))]

    def _entry(self, number: int, row: Utterance, digest: str, speed: float) -> Entry:
        name = hash_weights({}, [*self.key, digest, speed])
        path = self.folder / name[:2] / f"{name}.safetensors"
        if (frames := _frames_in(path)) is None:
            rate = self.pair.sample_rate
            features = self._compute(resample(row.read(rate), round(rate * speed), rate))
            _write(path, features)
            frames = len(features.acoustic)
        return Entry(number, row.id, path, frames)

    @torch.inference_mode()
    def _compute(self, wave: np.ndarray) -> Features:
        wave = self.pad(wave)
        [semantic] = self.encoder([self.encoder.prepare(wave, self.pair.sample_rate)])
        [acoustic] = self.pair.encode([torch.tensor(wave).to(self.device)])
        features = Features(semantic.half().cpu().contiguous(), acoustic.half().cpu().contiguous())
        if not all(part.isfinite().all() for part in features):
            raise AudioError("its features are not finite")
        return features


def _frames_in(path: Path) -> int | None:
    """None if the file is missing or was cut short."""
    try:
        with safe_open(path, "pt") as file:
            return file.get_slice("acoustic").get_shape()[0]
    except (OSError, SafetensorError):
        return None


def _write(path: Path, features: Features) -> None:
    try:
        with atomic_file(path) as partial:
            partial.write_bytes(save(features._asdict()))
    except OSError as error:
        raise InputError(
            f"can't write features to {path.parents[1]}: {error.strerror}. "
            "Make room, or name another folder with features.cache=."
        ) from error
