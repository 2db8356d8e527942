"""The interface that every codec meets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from qspt.codec.threads import share_cores
from qspt.codec.windowing import cut_tokens, cut_wave, join_tokens, join_waves
from qspt.core.device import true_float32
from qspt.core.errors import InputError
from qspt.core.hashing import hash_weights
from qspt.core.progress import log
from qspt.data.audio import AudioError, check_wave, fit_length, resample
from qspt.data.batching import batch_by_duration
from qspt.data.tokens import CodecRecord, Tokens, Windowing

DEFAULT_STREAMS = 8
OUT_OF_MEMORY = (torch.OutOfMemoryError, MemoryError)


class Codec(ABC):
    """Speech to tokens and back.

    A subclass sets `sample_rate`, `frame_rate` and `codebook_sizes`, and writes `encode_waves`,
    `decode_tokens` and `weights`. Checks, resampling and exact lengths are taken care of here.
    """

    sample_rate: int
    frame_rate: float  # The average that it aims for, if the rate is variable.
    codebook_sizes: tuple[int, ...]  # One per stream, the semantic stream first.
    max_frame_length: int = 1  # Above 1, the rate is variable and tokens carry `frame_lengths`.
    random_init: bool = False  # Whether a pretrained part was replaced by random weights.
    windowing: Windowing | None = None  # Without it, audio of any length reaches the codec whole.
    pass_seconds: float = math.inf  # The most audio in one call of `encode_waves` or `decode_tokens`.
    concurrent: bool = False  # Whether threads may make those calls side by side, to share a processor.
    # `load_codec` sets these two to what it was given.
    name: str = "custom"
    options: Mapping[str, Any] = {}

    @abstractmethod
    def encode_waves(self, waves: list[np.ndarray], n_q: int) -> list[Tokens]:
        """At least the first `n_q` streams of each wave, which is mono float32 at `sample_rate`."""

    @abstractmethod
    def decode_tokens(self, tokens: list[Tokens]) -> list[np.ndarray]:
        """A wave at `sample_rate` from all the streams that each item has."""

    @abstractmethod
    def weights(self) -> Mapping[str, torch.Tensor]:
        """Every tensor that tokens or sound depend on."""

    def settings(self) -> Mapping[str, Any]:
        """As JSON, whatever else they depend on."""
        return self.options

    def parameter_count(self) -> int:
        """At inference, without frozen pretrained parts."""
        return sum(tensor.numel() for tensor in self.weights().values())

    def code_vectors(self) -> list[torch.Tensor] | None:
        """For each stream, [codes, any size]: near vectors mean similar codes. A speech LM can use them."""
        return None

    @property
    def label(self) -> str:
        """What to call it in a report."""
        return " ".join([Path(self.name).name, *(f"{key}={value}" for key, value in self.options.items())])

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights and settings. It doesn't depend on the device or on where the files are."""
        shape: list[Any] = [self.sample_rate, self.codebook_sizes, self.max_frame_length]
        shape += [self.windowing.model_dump()] if self.windowing else []
        return hash_weights(self.weights(), [shape, dict(self.settings())])

    def record(self) -> CodecRecord:
        return CodecRecord(**{field: getattr(self, field) for field in CodecRecord.model_fields})

    def check_streams(self, n_q: int | None) -> int:
        """`n_q` if the codec has that many streams. None stands for eight, or all if there are fewer."""
        if n_q is None:
            return min(DEFAULT_STREAMS, len(self.codebook_sizes))
        if not 1 <= n_q <= len(self.codebook_sizes):
            raise InputError(f"n_q must be from 1 to {len(self.codebook_sizes)} for this codec, not {n_q}")
        return n_q

    def encode(self, waves: Sequence[ArrayLike], sample_rate: int, n_q: int | None = None) -> list[Tokens]:
        """Tokens for each wave: a one-dimensional float array or tensor, of any length, at `sample_rate`."""
        n_q, rate = self.check_streams(n_q), self.sample_rate
        ready = [resample(as_wave(wave, f"wave {n}"), sample_rate, rate) for n, wave in enumerate(waves)]
        windows = [cut_wave(wave, self.windowing) for wave in ready]
        encoded = self._in_passes(lambda part: self.encode_waves(part, n_q), windows, lambda w: len(w) / rate)
        joined = [join_tokens(parts, len(wave), self.windowing) for parts, wave in zip(encoded, ready)]
        return [
            Tokens(np.asarray(tokens.codes[:n_q], np.int64), len(wave), tokens.frame_lengths)
            for tokens, wave in zip(joined, ready)
        ]

    def decode(
        self, tokens: Sequence[Tokens], n_q: int | None = None, sample_rate: int | None = None
    ) -> list[np.ndarray]:
        """A wave from the first `n_q` streams of each item, as long as the original was.

        The default is every stream that the item has, and the codec's own `sample_rate`.
        """
        chosen = [self._checked(item, n_q) for item in tokens]
        windows = [cut_tokens(item, self.windowing) if item.codes.shape[1] else [] for item in chosen]
        decoded = self._in_passes(self.decode_tokens, windows, lambda t: t.codes.shape[1] / self.frame_rate)
        waves = []
        for item, parts in zip(chosen, decoded):
            wave = join_waves(parts, item, self.windowing) if parts else np.zeros(0, np.float32)
            wave = wave if item.samples is None else fit_length(wave, item.samples)
            waves.append(resample(wave, self.sample_rate, sample_rate or self.sample_rate))
        return waves

    def _in_passes[In, Out](
        self, work: Callable[[list[In]], list[Out]], items: list[list[In]], seconds: Callable[[In], float]
    ) -> list[list[Out]]:
        """Do `work` on all windows of all items, at most `pass_seconds` at a time, or what memory holds."""
        passes = list(batch_by_duration(chain.from_iterable(items), seconds, self.pass_seconds))

        @torch.inference_mode()
        def run(windows: list[In]) -> list[Out]:
            total, half = sum(map(seconds, windows)), len(windows) // 2
            if total <= self.pass_seconds or not half:
                try:
                    return [result for result, _ in zip(work(windows), windows, strict=True)]
                except OUT_OF_MEMORY:
                    if not half:
                        raise
                # Only here, past the handler, has the traceback let go of the failed call's tensors.
                torch.cuda.empty_cache()
                self.pass_seconds = 0.75 * total
                log.warning("out of memory: the codec now takes at most %.3g s at once", self.pass_seconds)
            return run(windows[:half]) + run(windows[half:])

        with true_float32():
            done = share_cores(run, passes) if self.concurrent else [run(windows) for windows in passes]
        results = chain.from_iterable(done)
        return [list(islice(results, len(item))) for item in items]

    def _checked(self, tokens: Tokens, n_q: int | None) -> Tokens:
        if tokens.codes.ndim != 2:
            raise InputError(f"codes must be [streams, frames], not of shape {tokens.codes.shape}")
        n_q = self.check_streams(len(tokens.codes) if n_q is None else n_q)
        if n_q > len(tokens.codes):
            raise InputError(f"can't decode {n_q} streams from tokens that have {len(tokens.codes)}")
        tokens = tokens.first_streams(n_q)
        for stream, (codes, size) in enumerate(zip(tokens.codes, self.codebook_sizes), 1):
            if ((codes < 0) | (codes >= size)).any():
                raise InputError(f"stream {stream} has codes outside 0 to {size - 1}")
        lengths = tokens.frame_lengths
        if self.max_frame_length > 1 and (
            lengths is None
            or len(lengths) != tokens.codes.shape[1]
            or ((lengths < 1) | (lengths > self.max_frame_length)).any()
        ):
            raise InputError(f"this codec needs a length from 1 to {self.max_frame_length} for each frame")
        return tokens


def as_wave(values: ArrayLike, name: str) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().to("cpu", torch.float32 if values.is_floating_point() else None).numpy()
    wave = np.asarray(values)
    if wave.ndim != 1 or wave.dtype.kind != "f":
        raise AudioError(
            f"{name} is {wave.dtype} of shape {wave.shape}. Give a list of one-dimensional float waves."
        )
    check_wave(wave, name)
    return np.ascontiguousarray(wave, np.float32)
