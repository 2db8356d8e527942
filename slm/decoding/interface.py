"""What generation asks of a decoder."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qspt.slm.delay import EMPTY
from qspt.slm.kernels import lean_kernels
from qspt.slm.layout import pad
from qspt.slm.network import SpeechNetwork


class Decoder(ABC):
    """Holds at most `capacity` rows, in the order in which they came.

    An output is the text logits at a row's last position if `with_text`, and otherwise the hidden state.
    """

    def __init__(self, network: SpeechNetwork, capacity: int, with_text: bool) -> None:
        self.network, self.capacity, self.with_text = network, capacity, with_text

    @abstractmethod
    def room(self, live: int) -> int:
        """How many prompts to admit now, beside `live` rows."""

    @abstractmethod
    def clear(self) -> None:
        """Forget all rows."""

    @abstractmethod
    def admit(self, prompts: Sequence[np.ndarray]) -> Tensor:
        """Add rows, and return their outputs."""

    @abstractmethod
    def advance(self, kept: np.ndarray, positions: np.ndarray) -> Tensor:
        """Drop all rows but `kept`, append positions [kept, columns] to those, and return their outputs."""

    def _padded(self, prompts: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
        """The inputs, padded on the left, and their mask."""
        inputs = torch.from_numpy(pad(prompts, left=True)).to(self.network.device)
        return inputs, (inputs != EMPTY).any(dim=-1).long()

    def _run_masked(self, inputs: Tensor, mask: Tensor, cache: Any = None) -> tuple[Tensor, Any]:
        """`mask` covers the cached positions and then the new ones."""
        new = inputs.shape[1]
        return self._run(
            inputs,
            cache,
            attention_mask=mask if self.network.attends else mask[:, -new:],
            position_ids=(mask.cumsum(dim=1) - 1).clamp(min=0)[:, -new:],
        )

    def _run(self, inputs: Tensor, cache: Any, **options: Any) -> tuple[Tensor, Any]:
        """Each row's output, and the cache."""
        rows, new, _ = inputs.shape
        last = torch.arange(1, 1 + rows * self.with_text, device=inputs.device) * new - 1
        with lean_kernels():
            output = self.network.run_lm(inputs, last, cache, use_cache=True, **options)
        return output.text_logits if self.with_text else output.hidden[:, -1], output.cache
