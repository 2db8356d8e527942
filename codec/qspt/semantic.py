"""The frozen speech recogniser whose features the semantic stream compresses."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from qspt.data.audio import resample

SAMPLE_RATE = 16_000


class SemanticEncoder(nn.Module, ABC):
    width: int
    frame_rate: float

    def prepare(self, wave: np.ndarray, sample_rate: int) -> Tensor:
        """The work done on the CPU, which a loader thread can do ahead. Time is dimension 0."""
        with torch.autocast("cpu", enabled=False):
            return self.frontend(resample(wave, sample_rate, SAMPLE_RATE))

    @abstractmethod
    def frontend(self, wave: np.ndarray) -> Tensor: ...

    @abstractmethod
    def forward(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        """[T_s, width] for each item, whatever else is in the batch."""

    def encode_in_bfloat16(self) -> None:
        """For features that only train, if the layers allow it. funasr's don't."""

    def train(self, mode: bool = True) -> Self:
        """Always in eval mode: dropout would make the features random."""
        return super().train(False)
