"""Pre-norm Transformer parts with rotary positions. Tensors are [batch, time, dim]."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import sdpa_kernel

from qspt.codec.qspt.config import TransformerConfig
from qspt.codec.qspt.sequences import Padded
from qspt.core.device import ATTENTION, at_least_float32

ROPE_BASE = 10_000.0
FOCUS_PAIRS, FOCUS_SIZE = 6, 5.0  # The fastest-turning pairs of a head, and their biases when it is focused.


def steps(x: Tensor) -> Tensor:
    """1, 2, ... for the time steps of `x`, as [1, time]. The paper counts from 1."""
    return torch.arange(1, x.shape[1] + 1, device=x.device)[None]


def rotate(x: Tensor, positions: Tensor) -> Tensor:
    """RoPE. x: [batch, heads, time, size]; positions: [batch or 1, time], which may be fractions."""
    first, second = at_least_float32(x).chunk(2, dim=-1)
    half = first.shape[-1]
    speeds = ROPE_BASE ** -(torch.arange(half, device=x.device, dtype=first.dtype) / half)
    angles = positions[:, None, :, None].to(first.dtype) * speeds
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


def _attend(query: Tensor, key: Tensor, value: Tensor, allowed: Tensor) -> Tensor:
    if not (query.is_cpu and query.dtype == torch.bfloat16):
        with nullcontext() if query.is_cpu else sdpa_kernel(ATTENTION):
            return F.scaled_dot_product_attention(query, key, value, attn_mask=allowed)
    # There, the fused kernel's backward pass takes several times as long as these products.
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    return scores.masked_fill(~allowed, -torch.inf).softmax(-1) @ value


class Attention(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.heads, self.reach = config.heads, config.reach
        self.norm = nn.LayerNorm(config.dim)
        self.query, self.key, self.value, self.out = (nn.Linear(config.dim, config.dim) for _ in range(4))

    def forward(self, x: Tensor, at: Tensor, source: Tensor, source_at: Tensor, allowed: Tensor) -> Tensor:
        """`x` plus what it reads from `source`. `allowed` is [batch or 1, x's time or 1, source's time]."""
        query = rotate(self._heads(self.query(self.norm(x))), at)
        key, value = rotate(self._heads(self.key(source)), source_at), self._heads(self.value(source))
        read = _attend(query, key, value, allowed[:, None])
        return x + self.out(read.transpose(1, 2).flatten(2))

    def among(self, x: Tensor, allowed: Tensor) -> Tensor:
        """Self-attention."""
        if self.reach:
            distance = (steps(x) - steps(x).T).abs()
            allowed = allowed & (distance <= self.reach) | (distance == 0)  # Padding must see something.
        return self(x, steps(x), self.norm(x), steps(x), allowed)

    @torch.no_grad()
    def focus(self, offsets: Sequence[int]) -> None:
        """Set the biases so that each head prefers the source at the next of `offsets` from its query."""
        bias = self.key.bias.new_zeros(1, 1, self.heads, len(self.key.bias) // self.heads)
        bias[..., : min(FOCUS_PAIRS, bias.shape[-1] // 2)] = FOCUS_SIZE
        wanted = torch.tensor([[offsets[head % len(offsets)] for head in range(self.heads)]])
        self.key.bias.copy_(bias.flatten())
        self.query.bias.copy_(rotate(bias, wanted.to(bias.device)).flatten())

    def _heads(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)


class FeedForward(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.dim)
        self.up, self.down = nn.Linear(config.dim, config.ffn_dim), nn.Linear(config.ffn_dim, config.dim)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.down(F.gelu(self.up(self.norm(x))))


class Transformer(nn.Module):
    """Layers in which each frame sees its whole utterance."""

    def __init__(self, config: TransformerConfig, layers: int) -> None:
        super().__init__()
        self.attention = nn.ModuleList(Attention(config) for _ in range(layers))
        self.ffn = nn.ModuleList(FeedForward(config) for _ in range(layers))

    def forward(self, frames: Padded) -> Padded:
        x, allowed = frames.values, frames.mask()[:, None]
        for attention, ffn in zip(self.attention, self.ffn):
            x = ffn(attention.among(x, allowed))  # type: ignore[operator]
        return frames.holding(x)
