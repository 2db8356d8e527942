"""Batched, cached generation of text and of delayed speech."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qspt.slm.decoding import decoder_for
from qspt.slm.delay import EMPTY, delayed_length, undo_delay
from qspt.slm.layout import SPEECH, TEXT
from qspt.slm.network import SpeechNetwork
from qspt.slm.sampling import Sampling

StopReason = Literal["end", "length"]
BATCH_SIZE = 64


class Request(NamedTuple):
    """prompt: [positions, columns]. cap: the most text tokens, or frames, that may follow it."""

    prompt: np.ndarray
    cap: int


class Generated(NamedTuple):
    """values: text tokens [tokens], or codes [streams, frames]. Neither holds an end token."""

    values: np.ndarray
    stop_reason: StopReason


class _Row(ABC):
    """One request's steps so far. `end` is the class that ends it."""

    def __init__(self, request: Request, end: int) -> None:
        self.prompt, self.cap, self.end = *request, end
        self.steps: list[Any] = []
        self.stop_reason: StopReason = "end"

    @abstractmethod
    def add(self, choice: Any) -> bool:
        """True if more steps follow."""


class _TextRow(_Row):
    def add(self, choice: int) -> bool:
        if choice == self.end or len(self.steps) == self.cap:
            self.stop_reason = "end" if choice == self.end else "length"
            return False
        self.steps.append(choice)
        return True


class _SpeechRow(_Row):
    def __init__(self, request: Request, end: int, sampling: Sampling) -> None:
        super().__init__(request, end)
        self.random = sampling.generator(request.prompt)
        self.frames: int | None = None

    def add(self, choice: list[int]) -> bool:
        """Keep those of the streams' choices that the delay pattern has room for."""
        step = len(self.steps)
        if self.frames is None and (choice[0] == self.end or step == self.cap):
            self.frames, self.stop_reason = step, "end" if choice[0] == self.end else "length"
        frames = self.frames or self.cap
        codes = [code if 0 <= step - stream < frames else EMPTY for stream, code in enumerate(choice)]
        if step == self.frames:
            codes[0] = self.end
        self.steps.append(codes)
        return self.frames is None or len(self.steps) < delayed_length(self.frames, len(codes))


@torch.inference_mode()
def _steps(
    network: SpeechNetwork,
    rows: Sequence[_Row],
    column: int,
    choose: Callable[[list[Any], Tensor], Tensor],
    batch_size: int,
) -> Iterator[None]:
    """Finish all rows, and yield after each step. The longest prompts go first, so that few are left last."""
    decoder = decoder_for(network, min(batch_size, len(rows)), with_text=column == TEXT)
    waiting, live, outputs = deque(sorted(rows, key=lambda row: -len(row.prompt))), list[_Row](), []
    while waiting or live:
        while count := min(decoder.room(len(live)), len(waiting)):
            live += [waiting.popleft() for _ in range(count)]
            outputs.append(decoder.admit([row.prompt for row in live[-count:]]))
        choices = choose(live, torch.cat(outputs) if len(outputs) > 1 else outputs[0]).tolist()
        kept = np.flatnonzero([row.add(choice) for row, choice in zip(live, choices)])
        live, outputs = [live[place] for place in kept], []
        yield
        if live:
            positions = network.layout.positions(column, [row.steps[-1] for row in live])
            outputs.append(decoder.advance(kept, positions))
        else:
            decoder.clear()


def generate_text(
    network: SpeechNetwork, requests: Sequence[Request], vocabulary: int, batch_size: int = BATCH_SIZE
) -> list[Generated]:
    """Greedy, among the first `vocabulary` tokens: an LM's table may be larger than its tokenizer."""
    rows = [_TextRow(request, network.layout.text_end) for request in requests]
    deque(_steps(network, rows, TEXT, lambda _, logits: logits[:, :vocabulary].argmax(-1), batch_size), 0)
    return [Generated(np.array(row.steps, np.int64), row.stop_reason) for row in rows]


def _choose_codes(
    network: SpeechNetwork, sampling: Sampling, rows: list[_SpeechRow], hidden: Tensor
) -> Tensor:
    """[rows, streams]. Speech can't end before its first frame."""
    streams = len(network.audio_heads)
    facts = np.array([[not row.steps, *row.random.random(streams)] for row in rows])
    new, *draws = torch.from_numpy(facts).to(hidden.device, non_blocking=True).T
    logits = [network.code_logits(stream, hidden) for stream in range(streams)]
    logits[0][:, network.layout.speech_end].masked_fill_(new > 0, -torch.inf)
    return torch.stack(list(map(sampling.choose, logits, draws)), dim=1)


def generate_speech(
    network: SpeechNetwork, requests: Sequence[Request], sampling: Sampling, batch_size: int = BATCH_SIZE
) -> list[Generated]:
    """At least one frame for each request."""
    rows = [_SpeechRow(request, network.layout.speech_end, sampling) for request in requests]
    deque(_steps(network, rows, SPEECH, partial(_choose_codes, network, sampling), batch_size), 0)
    return [Generated(undo_delay(np.array(row.steps)), row.stop_reason) for row in rows]


def generate_frames(network: SpeechNetwork, request: Request, sampling: Sampling) -> Iterator[Generated]:
    """`generate_speech` for one request, a frame at a time. Only the last one's stop reason counts."""
    row = _SpeechRow(request, network.layout.speech_end, sampling)
    span = delayed_length(1, len(network.audio_heads))
    for _ in _steps(network, [row], SPEECH, partial(_choose_codes, network, sampling), 1):
        if len(row.steps) >= span:
            yield Generated(undo_delay(np.array(row.steps[-span:])), row.stop_reason)
