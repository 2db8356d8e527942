"""From rows of a corpus to batches on the device, read ahead by threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from qspt.codec.qspt.semantic import SemanticEncoder
from qspt.codec.training.text import TextTokenizer
from qspt.core.run import Failure
from qspt.data.audio import AudioError
from qspt.data.batching import Position, batch_by_duration, shuffled_batches, spread
from qspt.data.index import CorpusIndex
from qspt.data.utterance import Utterance

READ_AHEAD = 4  # Batches, and the threads that read them.


class Example(NamedTuple):
    """One utterance. Its random choices follow from its row and epoch, not from its batch or process."""

    id: str
    wave: Tensor
    encoder_input: Tensor
    transcript: Tensor
    n_q: int  # Quantizer dropout: the streams that the decoder gets.
    crop_draw: float  # From 0 to 1: where the discriminators' crop starts.
    threshold_draw: float  # From 0 to 1: the threshold for similarity merging.
    # F^a, if it is cached. Then there is no wave, and `encoder_input` has been through the encoder already.
    acoustic: Tensor | None = None


@dataclass(frozen=True)
class Batch:
    examples: list[Example]
    seconds: Tensor  # [batch]: each item's weight in the loss.
    failures: list[Failure]
    transcribed: "Batch | None" = None  # If the examples are crops: whole utterances for the text loss.

    @property
    def cached(self) -> list[Tensor]:
        """Each item's F^a, or nothing if the items are waves."""
        return [example.acoustic for example in self.examples if example.acoustic is not None]

    @property
    def waves(self) -> list[Tensor]:
        return [example.wave for example in self.examples]

    @property
    def transcripts(self) -> list[Tensor]:
        return [example.transcript for example in self.examples]

    @property
    def n_q(self) -> list[int]:
        return [example.n_q for example in self.examples]

    def with_streams(self, n_q: int) -> "Batch":
        return replace(self, examples=[example._replace(n_q=n_q) for example in self.examples])

    def to(self, device: torch.device) -> "Batch":
        moved = [Example(*(v.to(device) if isinstance(v, Tensor) else v for v in e)) for e in self.examples]  # type: ignore[arg-type]
        transcribed = self.transcribed and self.transcribed.to(device)
        return replace(self, examples=moved, seconds=self.seconds.to(device), transcribed=transcribed)


@dataclass(frozen=True)
class BatchMaker:
    encoder: SemanticEncoder
    tokenizer: TextTokenizer | None
    sample_rate: int
    streams: int
    stream_odds: Sequence[float] | None
    pad: Callable[[np.ndarray], np.ndarray]

    def example(self, name: str, wave: np.ndarray, text: str, seed: Sequence[int]) -> Example:
        wave, draws = self.pad(wave), self._draws(np.random.default_rng(seed))
        prepared = self.encoder.prepare(wave, self.sample_rate)
        return Example(name, torch.tensor(wave), prepared, self._transcript(text), *draws)

    def cached_example(
        self, name: str, semantic: Tensor, acoustic: Tensor, text: str | None, random: np.random.Generator
    ) -> Example:
        return Example(name, torch.zeros(0), semantic, self._transcript(text), *self._draws(random), acoustic)

    def _transcript(self, text: str | None) -> Tensor:
        return (
            self.tokenizer(text) if self.tokenizer and text is not None else torch.zeros(0, dtype=torch.long)
        )

    def _draws(self, random: np.random.Generator) -> tuple[int, float, float]:
        odds = self.stream_odds and np.divide(self.stream_odds, sum(self.stream_odds))
        return 1 + int(random.choice(self.streams, p=odds)), random.random(), random.random()  # type: ignore[arg-type]

    def batch(self, examples: list[Example], failures: Sequence[Failure] = ()) -> Batch:
        seconds = [len(example.wave) / self.sample_rate for example in examples]
        if not examples:
            # The other processes wait for this one's gradients, so it steps on a stand-in of no weight.
            noise = np.random.default_rng(0).normal(0, 0.01, self.sample_rate // 4).astype(np.float32)
            examples, seconds = [self.example("", noise, "", [0])], [0.0]
        return Batch(examples, torch.tensor(seconds), list(failures))

    def read(self, rows: Sequence[Utterance], seeds: Sequence[Sequence[int]]) -> Batch:
        examples, failures = [], []
        for row, seed in zip(rows, seeds):
            try:
                examples.append(self.example(row.id, row.read(self.sample_rate), row.text or "", seed))
            except AudioError as error:
                failures.append(Failure(row.id, str(error)))
        return self.batch(examples, failures)


class Source(Protocol):
    """The numbered items that an epoch goes through."""

    def __len__(self) -> int: ...

    def seconds(self, numbers: Sequence[int]) -> list[float]: ...

    def read(self, numbers: Sequence[int], seeds: Sequence[Sequence[int]]) -> Batch: ...


@dataclass(frozen=True)
class Recordings:
    """Whole utterances, read from their audio."""

    index: CorpusIndex
    maker: BatchMaker

    def __len__(self) -> int:
        return len(self.index)

    def seconds(self, numbers: Sequence[int]) -> list[float]:
        return self.index.seconds(numbers)

    def read(self, numbers: Sequence[int], seeds: Sequence[Sequence[int]]) -> Batch:
        return self.maker.read(self.index.rows(numbers), seeds)


def training_batches(
    source: Source,
    seconds: float,
    seed: int,
    start: Position,
    rank: int,
    processes: int,
) -> Generator[tuple[Batch, Position], None, None]:
    """This process's batch for each step, and the position that all processes have reached after it.

    All walk one stream and take turns, so a run can resume with another number of processes.
    """

    def read(numbers: list[int], epoch: int) -> Batch:
        return source.read(numbers, [[seed, epoch, number] for number in numbers])

    stream = shuffled_batches(len(source), source.seconds, seconds, seed, start)
    ahead: deque[tuple[Future[Batch], Position]] = deque()
    with ThreadPoolExecutor(READ_AHEAD) as threads:
        while True:
            turn = list(islice(stream, processes))
            numbers, position = turn[rank]
            ahead.append((threads.submit(read, numbers, position.epoch), turn[-1][1]))
            if len(ahead) > READ_AHEAD:
                future, reached = ahead.popleft()
                yield future.result(), reached


def sample_batches(
    index: CorpusIndex, maker: BatchMaker, seconds: float, clips: int, share: slice = slice(None)
) -> Iterator[Batch]:
    """The same batches every time, of up to `clips` rows from all over `index`. `share` picks some."""
    numbers = spread(len(index), clips)
    groups = list(batch_by_duration(zip(numbers, index.seconds(numbers)), lambda row: row[1], seconds))
    for group in groups[share]:
        yield maker.read(index.rows([number for number, _ in group]), [[number] for number, _ in group])
