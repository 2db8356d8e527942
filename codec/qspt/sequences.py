"""Two ways to hold utterances of unequal length in one tensor. In both, time is dimension 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from qspt.core.counting import ceil_div
from qspt.core.device import at_least_float32

LENGTH_BITS = 5  # On a GPU, a packed length is rounded up to this many binary digits.


def _sent(values: Tensor, device: torch.device) -> Tensor:
    """A blocking copy would wait for all the work that is queued on a GPU."""
    return values.to(device, non_blocking=True)


def stretch(frames: Tensor, length: int) -> Tensor:
    """[time, dim] to [length, dim], by linear interpolation."""
    return F.interpolate(frames.T[None], length, mode="linear")[0].T


class Padded(NamedTuple):
    """One row per item, for the cheap parts that run at the frame rate. `values` is [batch, time, ...]."""

    values: Tensor
    lengths: list[int]

    @classmethod
    def of(cls, items: Sequence[Tensor]) -> "Padded":
        return cls(pad_sequence(list(items), batch_first=True), [len(item) for item in items])

    def items(self) -> list[Tensor]:
        return [row[:length] for row, length in zip(self.values, self.lengths)]

    def holding(self, values: Tensor) -> "Padded":
        return Padded(values, self.lengths)

    def counts(self) -> Tensor:
        """The lengths as a column, [batch, 1]."""
        return _sent(torch.tensor(self.lengths), self.values.device)[:, None]

    def mask(self) -> Tensor:
        """[batch, time], true inside each item."""
        return torch.arange(self.values.shape[1], device=self.values.device) < self.counts()

    def means(self) -> Tensor:
        """Each item's mean over its own frames and all further dimensions, [batch]."""
        frames = at_least_float32(self.values).reshape(*self.values.shape[:2], -1).mean(2)
        return (frames.masked_fill(~self.mask(), 0) / self.counts()).sum(1)


@dataclass(frozen=True)
class Packing:
    """Items end to end on one time axis, for the convolutions, which then do no work on padding.

    A gap of zeros follows each item. If it is as wide as a convolution's padding, and is cleared again
    before the next one, each item's result is what it would be alone.
    """

    lengths: tuple[int, ...]
    slots: tuple[int, ...]  # Each item with its gap.
    device: torch.device

    @classmethod
    def plan(cls, items: Sequence[Tensor], gap: int, align: int = 1) -> "Packing":
        """For items of shape [n, time, ...]. Each starts at a multiple of `align`, the stride to come."""
        lengths = tuple(item.shape[1] for item in items)
        slots = [ceil_div(n + gap, align) for n in lengths]
        if not items[0].is_cpu:  # cuDNN plans anew for each length, so only a few may occur.
            slots[-1] += -sum(slots) % (1 << max(sum(slots).bit_length() - LENGTH_BITS, 0))
        return cls(lengths, tuple(n * align for n in slots), items[0].device)

    def downsampled(self, stride: int) -> "Packing":
        lengths = tuple(ceil_div(n, stride) for n in self.lengths)
        return Packing(lengths, tuple(n // stride for n in self.slots), self.device) if stride > 1 else self

    def upsampled(self, stride: int) -> "Packing":
        lengths = tuple(n * stride for n in self.lengths)
        return Packing(lengths, tuple(n * stride for n in self.slots), self.device)

    def join(self, items: Sequence[Tensor]) -> Tensor:
        parts = []
        for item, length, slot in zip(items, self.lengths, self.slots, strict=True):
            parts += [item, item.new_zeros(item.shape[0], slot - length, *item.shape[2:])]
        return torch.cat(parts, dim=1)

    def split(self, packed: Tensor) -> list[Tensor]:
        sizes = [size for length, slot in zip(self.lengths, self.slots) for size in (length, slot - length)]
        return list(packed.split(sizes, dim=1)[::2])

    @cached_property
    def _membership(self) -> Tensor:
        """[items, time], true where a frame belongs to an item."""
        starts = [0, *accumulate(self.slots[:-1])]
        start, length = _sent(torch.tensor([starts, self.lengths]), self.device)[..., None]
        time = torch.arange(sum(self.slots), device=self.device)
        return (time >= start) & (time < start + length)

    @cached_property
    def mask(self) -> Tensor:
        """[time]: 1 inside the items and 0 in the gaps."""
        return torch.ones(sum(self.slots), device=self.device).index_fill_(0, self.gaps, 0)

    @cached_property
    def gaps(self) -> Tensor:
        """The times that lie in the gaps."""
        spans = zip(accumulate(self.slots), self.slots, self.lengths)
        return _sent(torch.cat([torch.arange(end - slot + n, end) for end, slot, n in spans]), self.device)

    def means(self, frames: Tensor) -> Tensor:
        """Each item's mean of `frames`, which has one value per time step. [items]"""
        return (self._membership * frames).sum(1) / self._membership.sum(1)
