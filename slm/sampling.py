"""Choosing codes. Each text has random numbers of its own, so its batch has no say in them."""

import hashlib

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from qspt.core.config import Settings


class Sampling(Settings):
    """A temperature of 0 always takes the likeliest code."""

    temperature: NonNegativeFloat = 0.7
    top_k: PositiveInt = 30
    seed: NonNegativeInt = 0

    def generator(self, prompt: np.ndarray) -> np.random.Generator:
        digest = hashlib.sha256(prompt.astype("<i8").tobytes()).digest()
        return np.random.default_rng([self.seed, int.from_bytes(digest, "big")])

    def choose(self, logits: Tensor, draws: Tensor) -> Tensor:
        """logits [rows, classes] and draws [rows], uniform in [0, 1) -> classes [rows]."""
        if self.temperature == 0:
            return logits.argmax(dim=-1)
        # In the classes' own order, which rounding can't change as it can their ranks.
        classes = logits.topk(min(self.top_k, logits.shape[-1]), sorted=False).indices.sort().values
        bounds = (logits.gather(1, classes).double() / self.temperature).softmax(dim=1).cumsum(dim=1)
        chosen = torch.searchsorted(bounds, draws[:, None] * bounds[:, -1:], right=True)
        return classes.gather(1, chosen)[:, 0]
