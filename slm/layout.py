"""How text and speech become one sequence. Training and generation both build theirs here.

A sequence is integers [positions, columns]: a marker, a text token, and one code per stream.
A position's input is the sum of the embeddings of the columns that are not `EMPTY`.

    ASR   <asr> first-stream codes <text>  | text tokens, end
    TTS   <tts> text tokens <speech>       | delayed streams, the first followed by its end

Only what follows the bar is scored. A voice prompt goes before <tts>: <voice>, then frames with no delay.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import NonNegativeInt, PositiveInt

from qspt.core.config import Settings
from qspt.data.tokens import Tokens
from qspt.slm.delay import EMPTY, apply_delay

MARKER, TEXT, SPEECH = 0, 1, 2  # Columns. Stream s is column SPEECH + s.
MARKERS, VOICE = ("asr", "text", "tts", "speech"), "voice"


class Sample(NamedTuple):
    """Both are [positions, columns]. A position's target is the next position, where that is scored."""

    inputs: np.ndarray
    targets: np.ndarray

    def unscored(self) -> "Sample":
        return Sample(self.inputs, np.full_like(self.targets, EMPTY))


class Layout(Settings):
    codebook_sizes: tuple[PositiveInt, ...]
    max_frame_length: PositiveInt = 1  # Above 1, each frame's length is one more stream, the last.
    text_end: NonNegativeInt
    markers: tuple[str, ...] = MARKERS  # Then VOICE, if the model takes voice prompts.

    @property
    def stream_sizes(self) -> tuple[int, ...]:
        """How many codes each stream has, the lengths' stream included."""
        return self.codebook_sizes + ((self.max_frame_length,) if self.max_frame_length > 1 else ())

    @property
    def stream_names(self) -> list[str]:
        names = [f"stream_{number + 1}" for number in range(len(self.codebook_sizes))]
        return names + ["duration"] * (self.max_frame_length > 1)

    @property
    def speech_end(self) -> int:
        """The class, one past the first stream's codes, that ends the speech."""
        return self.codebook_sizes[0]

    def to_streams(self, tokens: Tokens) -> np.ndarray:
        """[streams, frames], with the lengths counted from 0."""
        codes = tokens.codes[: len(self.codebook_sizes)]
        if self.max_frame_length == 1 or tokens.frame_lengths is None:
            return codes
        return np.vstack([codes, tokens.frame_lengths - 1])

    def to_tokens(self, streams: np.ndarray) -> Tokens:
        if self.max_frame_length == 1:
            return Tokens(streams)
        return Tokens(streams[:-1], frame_lengths=streams[-1] + 1)

    def positions(self, column: int, values: ArrayLike) -> np.ndarray:
        """A sequence with `values`, [positions] or [positions, streams], from `column` on."""
        block = np.column_stack([np.asarray(values, np.int64)])
        sequence = np.full((len(block), SPEECH + len(self.stream_sizes)), EMPTY, np.int64)
        sequence[:, column : column + block.shape[1]] = block
        return sequence

    def _between(self, first: str, middle: np.ndarray, last: str) -> np.ndarray:
        markers = self.positions(MARKER, [self.markers.index(first), self.markers.index(last)])
        return np.concatenate([markers[:1], middle, markers[1:]])

    def asr_prompt(self, streams: np.ndarray) -> np.ndarray:
        return self._between("asr", self.positions(SPEECH, streams[0]), "text")

    def tts_prompt(self, text: Sequence[int], voice: np.ndarray | None = None) -> np.ndarray:
        """voice: [streams, frames]."""
        prompt = self._between("tts", self.positions(TEXT, text), "speech")
        if voice is None:
            return prompt
        return np.concatenate([self._between(VOICE, self.positions(SPEECH, voice.T), "tts"), prompt[1:]])

    def asr_sample(self, text: Sequence[int], streams: np.ndarray) -> Sample:
        return _sample(self.asr_prompt(streams), self.positions(TEXT, [*text, self.text_end]))

    def tts_sample(self, text: Sequence[int], streams: np.ndarray, voice: np.ndarray | None = None) -> Sample:
        speech = self.positions(SPEECH, apply_delay(streams, self.speech_end))
        return _sample(self.tts_prompt(text, voice), speech)


def _sample(prompt: np.ndarray, answer: np.ndarray) -> Sample:
    return Sample(
        np.concatenate([prompt, answer[:-1]]), np.concatenate([np.full_like(prompt[1:], EMPTY), answer])
    )


def pad(sequences: Sequence[np.ndarray], *, left: bool = False) -> np.ndarray:
    """[rows, positions, columns], filled up with `EMPTY`."""
    width = max(map(len, sequences))
    padded = np.full((len(sequences), width, sequences[0].shape[1]), EMPTY, np.int64)
    for row, sequence in zip(padded, sequences):
        start = width - len(sequence) if left else 0
        row[start : start + len(sequence)] = sequence
    return padded
