"""Decoding with the LM's own cache, which suits any LM but can't take new rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from qspt.slm.decoding.interface import Decoder


class StockDecoder(Decoder):
    def room(self, live: int) -> int:
        return 0 if live else self.capacity

    def clear(self) -> None:
        self.cache: Any = None

    def admit(self, prompts: Sequence[np.ndarray]) -> Tensor:
        inputs, self.mask = self._padded(prompts)
        outputs, self.cache = self._run_masked(inputs, self.mask)
        return outputs

    def advance(self, kept: np.ndarray, positions: np.ndarray) -> Tensor:
        device = self.network.device
        if len(kept) < len(self.mask):
            index = torch.from_numpy(kept).to(device)
            self.cache.reorder_cache(index)  # The one way to drop rows that recurrent layers also have.
            self.mask = self.mask[index]
        self.mask = F.pad(self.mask, (0, 1), value=1)
        outputs, self.cache = self._run_masked(
            torch.from_numpy(positions[:, None]).to(device), self.mask, self.cache
        )
        return outputs
