"""Training batches of equal crops from cached features, with a few whole utterances for the text loss."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from qspt.codec.training.batches import Batch, BatchMaker, Example
from qspt.codec.training.config import FeatureSettings
from qspt.codec.training.feature_cache import Entry, Features
from qspt.data.batching import spread
from qspt.data.index import CorpusIndex


class Crops:
    """Each entry has as many places as crops fit in it. An epoch draws one crop from around each place."""

    def __init__(
        self,
        entries: Sequence[Entry],
        index: CorpusIndex,
        maker: BatchMaker,
        settings: FeatureSettings,
        frame_rate: float,
    ) -> None:
        self.entries, self.index, self.maker, self.settings = entries, index, maker, settings
        self.frame_rate, self.frames = frame_rate, max(1, round(settings.crop_seconds * frame_rate))
        self.places = np.array([max(1, round(entry.frames / self.frames)) for entry in entries])
        self.ends = self.places.cumsum()

    def __len__(self) -> int:
        return int(self.ends[-1])

    def seconds(self, numbers: Sequence[int]) -> list[float]:
        """The same for all, so that batches have the same number of crops."""
        return [self.settings.crop_seconds] * len(numbers)

    def read(self, numbers: Sequence[int], seeds: Sequence[Sequence[int]]) -> Batch:
        owners = self.ends.searchsorted(numbers, side="right").tolist()
        crops = [self._crop(owner, number, seed) for owner, number, seed in zip(owners, numbers, seeds)]
        seconds = torch.tensor([len(crop.acoustic) / self.frame_rate for crop in crops])  # type: ignore[arg-type]
        batch = Batch(crops, seconds, [])
        if not self.maker.tokenizer:
            return batch
        whole = [self._whole(self.entries[owner]) for owner in owners[: self.settings.transcribed]]
        return replace(batch, transcribed=Batch(whole, torch.ones(len(whole)), []))

    def sample(self, count: int, device: torch.device) -> list[Features]:
        """Whole utterances from all over the corpus."""
        chosen = (self.entries[number].read() for number in spread(len(self.entries), count))
        return [Features(*(part.to(device).float() for part in features)) for features in chosen]

    def _crop(self, owner: int, number: int, seed: Sequence[int]) -> Example:
        entry, random = self.entries[owner], np.random.default_rng(seed)
        along = (self.ends[owner] - 1 - number + random.random()) / self.places[owner]
        # Centred anywhere and then moved inside, so that an utterance's ends are not rare.
        start = np.clip(round(along * entry.frames - self.frames / 2), 0, max(0, entry.frames - self.frames))
        return self.maker.cached_example(entry.id, *entry.read(int(start), self.frames), None, random)

    def _whole(self, entry: Entry) -> Example:
        [row] = self.index.rows([entry.row])
        return self.maker.cached_example(row.id, *entry.read(), row.text or "", np.random.default_rng(0))
