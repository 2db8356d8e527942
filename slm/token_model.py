"""A speech LM without its codec: tokens to text, and text to tokens."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch

from qspt.core.counting import ceil_div
from qspt.core.errors import InputError
from qspt.core.progress import log
from qspt.data.text import Normalizer, normalize_text
from qspt.data.tokens import Tokens
from qspt.slm.delay import delayed_length
from qspt.slm.folder import ModelParts
from qspt.slm.generation import BATCH_SIZE, Generated, Request, StopReason, generate_speech, generate_text
from qspt.slm.sampling import Sampling
from qspt.slm.splitting import split_text

# A length cap is this many times what the training data's pace predicts, plus an allowance.
CAP_FACTOR = 3
EXTRA_TOKENS = 16
EXTRA_SECONDS = 2
USUAL_SECONDS = 30  # The longest piece, for a model that doesn't record its longest training row.


class Transcript(NamedTuple):
    text: str
    stop_reason: StopReason


class TokenModel:
    """Input longer than the longest training row goes in pieces, whose results are joined."""

    def __init__(self, parts: ModelParts) -> None:
        self.config, self.network, self.tokenizer, self._seen = parts
        # Rows that are generated together.
        self.batch_size = BATCH_SIZE * (2 if self.network.device.type == "cuda" else 1)

    @property
    def longest_frames(self) -> int:
        return self.config.longest_frames or math.ceil(USUAL_SECONDS * self.config.codec.frame_rate)

    def transcribe_tokens(self, tokens: Sequence[Tokens]) -> list[Transcript]:
        """The text of each item of this model's codec, by greedy decoding."""
        return self._transcribe_pieces([[item] for item in tokens])

    def _transcribe_pieces(self, items: Sequence[Sequence[Tokens]]) -> list[Transcript]:
        requests = [[request for piece in item for request in self._text_requests(piece)] for item in items]
        results = self._run(partial(generate_text, vocabulary=self.tokenizer.size), requests)
        return [
            Transcript(" ".join(filter(None, (self.tokenizer.decode(t.tolist()) for t in texts))), reason)
            for texts, reason in _regrouped(results, requests)
        ]

    def speak_tokens(
        self,
        texts: Sequence[str],
        sampling: Sampling | None = None,
        voices: Sequence[Tokens | None] | None = None,
    ) -> list[tuple[Tokens, StopReason]]:
        """Tokens for each text, in the voice at the same place in `voices`."""
        pairs = zip(texts, voices or [None] * len(texts), strict=True)
        requests = [self._speech_requests(text, voice) for text, voice in pairs]
        results = self._run(partial(generate_speech, sampling=sampling or Sampling()), requests)
        layout = self.config.layout
        return [
            (layout.to_tokens(np.hstack(pieces)), reason) for pieces, reason in _regrouped(results, requests)
        ]

    def _run(
        self, generate: Callable[..., list[Generated]], requests: list[list[Request]]
    ) -> list[Generated]:
        flat = list(chain(*requests))
        while True:
            try:
                return generate(self.network, flat, batch_size=self.batch_size)
            except torch.OutOfMemoryError:
                if (rows := min(self.batch_size, len(flat))) == 1:
                    raise
            self.batch_size = rows // 2
            log.warning("out of memory: the LM now generates for %d rows at once", self.batch_size)

    def _text_requests(self, tokens: Tokens) -> Iterator[Request]:
        pieces = max(1, ceil_div(tokens.codes.shape[1], self.longest_frames))
        for codes in np.array_split(tokens.codes, pieces, axis=1):
            cap = EXTRA_TOKENS + CAP_FACTOR * codes.shape[1] / self.config.frames_per_token
            yield self._request(self.config.layout.asr_prompt(codes), cap, 0, "recording")

    def _speech_requests(self, text: str, voice: Tokens | None) -> list[Request]:
        layout, pace = self.config.layout, self.config.frames_per_token
        longest = self.config.longest_text or self.longest_frames / pace
        pieces = split_text(
            speakable(text, self.config.normalizer),
            lambda piece: len(self.tokenizer.encode([piece])[0]) <= longest,
        )
        streams = None if voice is None else self._voice_streams(voice)
        return [
            self._request(
                layout.tts_prompt(tokens, streams),
                EXTRA_SECONDS * self.config.codec.frame_rate + CAP_FACTOR * len(tokens) * pace,
                delayed_length(0, len(layout.stream_sizes)),
                "text",
            )
            for tokens in self.tokenizer.encode(pieces)
        ]

    def check_takes_voice(self) -> int:
        """The frames in this model's voice prompts. One that was trained without them raises `InputError`."""
        if not self.config.voice_frames:
            raise InputError("this model takes no voice prompt. Train one with voice.seconds=3.")
        return self.config.voice_frames

    def _voice_streams(self, voice: Tokens) -> np.ndarray:
        """The middle of a recording, which is likelier to hold speech than its start."""
        layout, frames = self.config.layout, self.check_takes_voice()
        if len(voice.codes) < len(layout.codebook_sizes):
            raise InputError(
                f"a voice prompt needs {len(layout.codebook_sizes)} streams, not {len(voice.codes)}"
            )
        start = max(0, voice.codes.shape[1] - frames) // 2
        return layout.to_streams(voice)[:, start : start + frames]

    def _request(self, prompt: np.ndarray, cap: float, tail: int, kind: str) -> Request:
        """Lower `cap` to what the LM has room for, when `tail` more positions follow the last token."""
        context = self.network.context
        if (room := context - len(prompt) - tail) < 1:
            raise InputError(
                f"a {kind} of {len(prompt)} tokens is too long for this LM's {context} positions"
            )
        return Request(prompt, min(math.ceil(cap), room))


def _regrouped(
    results: Sequence[Generated], requests: Sequence[Sequence[Request]]
) -> Iterator[tuple[list[np.ndarray], StopReason]]:
    """Each item's pieces. It was cut off if any of them was."""
    remaining = iter(results)
    for item in requests:
        values, reasons = zip(*islice(remaining, len(item)))
        yield list(values), "length" if "length" in reasons else "end"


def speakable(text: str, normalizer: Normalizer = "lower") -> str:
    """`text` as the model reads it."""
    if not (text := normalize_text(text, normalizer)):
        raise InputError("there is no text to speak")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError("the text to speak is not valid UTF-8") from error
    return text
