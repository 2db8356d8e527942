"""Decoding speech while its frames are still being generated."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from qspt.codec import Codec
from qspt.slm.generation import Generated, StopReason
from qspt.slm.layout import Layout

# In seconds. Each chunk is decoded with context on both sides, since a codec need not be causal.
FIRST_CHUNK, LONGEST_CHUNK = 0.3, 2.0
BEFORE, AFTER = 2.0, 0.3
FADE = 0.02


class SpeechStream:
    """Iterate over it for consecutive waves at `sample_rate`. `stop_reason` is None until the last."""

    def __init__(self, frames: Iterable[Generated], codec: Codec, layout: Layout) -> None:
        self.sample_rate = codec.sample_rate
        self.stop_reason: StopReason | None = None
        self._source, self._codec, self._layout = iter(frames), codec, layout
        self._size, self._cut_off = self._frames(FIRST_CHUNK), False
        self._window: list[np.ndarray] = []  # The frames that are still needed.
        self._done = 0  # How many of those have been given out.
        self._overlap = np.zeros(0, np.float32)  # How the last decoding went on after them.

    def __iter__(self) -> Iterator[np.ndarray]:
        return self

    def __next__(self) -> np.ndarray:
        if self.stop_reason:
            raise StopIteration
        size, self._size = self._size, min(2 * self._size, self._frames(LONGEST_CHUNK))
        for frame, reason in self._source:
            self._window.append(frame)
            self._cut_off |= reason == "length"
            if len(self._window) == self._done + size + self._frames(AFTER):
                return self._chunk(size)
        self.stop_reason = "length" if self._cut_off else "end"
        return self._chunk(len(self._window) - self._done)

    def _frames(self, seconds: float) -> int:
        return math.ceil(seconds * self._codec.frame_rate)

    def _chunk(self, size: int) -> np.ndarray:
        tokens = self._layout.to_tokens(np.hstack(self._window))
        [wave] = self._codec.decode([tokens])
        lengths = np.ones(len(self._window)) if tokens.frame_lengths is None else tokens.frame_lengths
        bounds = np.rint(np.append(0, lengths.cumsum()) / lengths.sum() * len(wave)).astype(int)
        start, end = bounds[self._done], bounds[self._done + size]
        chunk, overlap = wave[start:end].copy(), self._overlap[: end - start]
        falling = np.linspace(1, 0, len(overlap), endpoint=False, dtype=np.float32)
        chunk[: len(overlap)] += falling * (overlap - chunk[: len(overlap)])
        self._overlap = wave[end : end + round(FADE * self.sample_rate)]
        dropped = max(0, self._done + size - self._frames(BEFORE))
        self._window, self._done = self._window[dropped:], self._done + size - dropped
        return chunk
