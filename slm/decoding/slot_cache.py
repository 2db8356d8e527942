"""A cache with a fixed slot for each row, written in place, and the attention that reads it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AttentionInterface
from transformers.cache_utils import Cache, DynamicLayer

ATTENTION = "qspt_slots"


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _: None,
    scaling: float,
    visible: Tensor,
    **__: Any,
) -> tuple[Tensor, None]:
    """query: [rows, heads, 1, size]. Heads that share keys stand in for positions, so no key is repeated."""
    grouped = query.reshape(len(query), key.shape[1], -1, query.shape[-1])
    read = F.scaled_dot_product_attention(grouped, key, value, visible, scale=scaling)
    return read.reshape(len(query), 1, query.shape[1], -1), None


AttentionInterface.register(ATTENTION, _attention)


class _AttentionSlots(DynamicLayer):
    """keys, values: [slots, heads, columns, size]. A step writes each row's at that row's own column."""

    columns: Tensor
    width: int

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, ...]:
        index = self.columns[:, None, None, None]
        return tuple(
            stored[: len(new), :, : self.width].scatter_(2, index.expand_as(new), new)
            for stored, new in ((self.keys, keys), (self.values, values))
        )


def _states(layer: Any) -> list[Tensor]:
    if isinstance(layer, DynamicLayer):
        return [layer.keys, layer.values]
    return [layer.conv_states[0], layer.recurrent_states[0]]


class SlotCache:
    """Shaped after `example`, a cache that the LM has filled, whose recurrent layers it takes over."""

    def __init__(self, example: Cache, slots: int) -> None:
        self.columns = 0
        self.layers = [_AttentionSlots() if isinstance(x, DynamicLayer) else x for x in example.layers]
        self.stores = [
            [
                x.new_zeros(slots, *(x[0, :, :0] if isinstance(layer, DynamicLayer) else x[0]).shape)
                for x in _states(layer)
            ]
            for layer in example.layers
        ]

    def widen(self, columns: int) -> None:
        """This moves the keys and values in memory."""
        for layer, stores in zip(self.layers, self.stores):
            if isinstance(layer, _AttentionSlots):
                stores[:] = [F.pad(store, (0, 0, 0, columns - self.columns)) for store in stores]
        self.columns = columns

    def insert(self, slots: Tensor, filled: Cache) -> None:
        for layer, stores in zip(filled.layers, self.stores):
            for store, state in zip(stores, _states(layer)):
                store[:, :, : state.shape[2]].index_copy_(0, slots, state)

    def move(self, slot: int, to: int) -> None:
        stores = [store for pair in self.stores for store in pair]
        torch._foreach_copy_([store[to] for store in stores], [store[slot] for store in stores])

    def for_step(self, columns: Tensor, width: int) -> Cache:
        """The first `len(columns)` slots, with `width` columns, as the LM takes them."""
        for layer, (first, second) in zip(self.layers, self.stores):
            if isinstance(layer, _AttentionSlots):
                layer.keys, layer.values, layer.columns, layer.width = first, second, columns, width
            else:
                layer.conv_states[0], layer.recurrent_states[0] = (
                    first[: len(columns)],
                    second[: len(columns)],
                )
        return Cache(layers=self.layers)
