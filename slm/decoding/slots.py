"""Decoding in slots: a new prompt takes the place of a finished row, while the others go on."""

from collections.abc import Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from qspt.core.compiling import fast_kernels
from qspt.core.counting import ceil_div
from qspt.slm.decoding.graphs import Graphs
from qspt.slm.decoding.interface import Decoder
from qspt.slm.decoding.slot_cache import ATTENTION, SlotCache
from qspt.slm.delay import EMPTY
from qspt.slm.kernels import lean_kernels
from qspt.slm.network import SpeechNetwork

FAMILIES = ("llama", "qwen2", "qwen3", "qwen3_5_text")
COLUMNS = 128  # The cache widens by this many at a time.
REFILL = 4  # Prompts come in when one slot in this many is free: a pass for each one would cost too much.
FEWEST_ROWS = 16  # On a GPU, a step for fewer takes no less time.


def has_slots(lm: Any) -> bool:
    """Whether each position attends to all before it in the plain way, with fixed rotary frequencies."""
    config = lm.config
    return (
        config.model_type in FAMILIES
        and set(getattr(config, "layer_types", None) or ()) <= {"full_attention", "linear_attention"}
        and config.rope_parameters["rope_type"] not in ("dynamic", "longrope")
    )


class SlotDecoder(Decoder):
    """For each row: its slot, its first column after the padding, and the column that it writes next."""

    def __init__(self, network: SpeechNetwork, capacity: int, with_text: bool) -> None:
        super().__init__(network, capacity, with_text)
        self.slots, self.first, self.next = np.zeros((3, 0), np.int64)
        self.graphs, self.on_gpu = Graphs(network.device), network.device.type == "cuda"
        self.compiles = self.on_gpu and capacity > FEWEST_ROWS  # A small job would not repay it.
        self.cache: Any = None

    def room(self, live: int) -> int:
        group = max(self.capacity // REFILL, 1)
        return group if live + group <= self.capacity else 0

    def clear(self) -> None:
        self._keep(np.arange(0))

    def admit(self, prompts: Sequence[np.ndarray]) -> Tensor:
        inputs, mask = self._padded(prompts)
        with fast_kernels(self.compiles):
            outputs, filled = self._run_masked(inputs, mask)
        self.cache = self.cache or SlotCache(filled, self.capacity)
        slots, width = self._free()[: len(prompts)], inputs.shape[1]
        self._reserve(width)
        self.cache.insert(torch.from_numpy(slots).to(inputs.device), filled)
        self.slots = np.append(self.slots, slots)
        self.first = np.append(self.first, [width - len(prompt) for prompt in prompts])
        self.next = np.append(self.next, [width] * len(prompts))
        return outputs

    def advance(self, kept: np.ndarray, positions: np.ndarray) -> Tensor:
        self._keep(kept)
        rows, width = len(kept), int(self.next.max()) + 1
        if self.on_gpu:  # Few shapes, so few graphs.
            rows = min(max(1 << (rows - 1).bit_length(), FEWEST_ROWS), self.capacity)
            width = ceil_div(width, COLUMNS) * COLUMNS
        self._reserve(width)
        for row, slot in zip(np.flatnonzero(self.slots >= rows), self._free()):
            self.cache.move(int(self.slots[row]), int(slot))
            self.slots[row] = slot
        # An idle slot gets no input, and attends to its first column.
        table = np.tile([0, 0, *[EMPTY] * positions.shape[1]], (rows, 1))
        table[self.slots] = np.column_stack([self.first, self.next, positions])
        self.next += 1
        live = torch.tensor(self.slots, device=self.network.device)
        return self.graphs.run((rows, width), partial(self._step, width), torch.from_numpy(table))[live]

    def _step(self, width: int, table: Tensor) -> Tensor:
        first, column, inputs = table[:, :1], table[:, 1:2], table[:, None, 2:]
        columns = torch.arange(width, device=table.device)
        with (
            lean_kernels(),  # Its lock covers the next patch too.
            patch.object(self.network.lm.config, "_attn_implementation_internal", ATTENTION),
            fast_kernels(self.compiles),
        ):
            return self._run(
                inputs,
                self.cache.for_step(column[:, 0], width),
                position_ids=column - first,
                visible=((columns >= first) & (columns <= column))[:, None, None],
            )[0]

    def _keep(self, kept: np.ndarray) -> None:
        self.slots, self.first, self.next = self.slots[kept], self.first[kept], self.next[kept]

    def _free(self) -> np.ndarray:
        return np.flatnonzero(np.bincount(self.slots, minlength=self.capacity) == 0)

    def _reserve(self, width: int) -> None:
        if width > self.cache.columns:
            self.graphs = Graphs(self.network.device)  # The old ones hold the old addresses.
            self.cache.widen(ceil_div(width, COLUMNS) * COLUMNS)
