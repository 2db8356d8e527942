"""The paper's method: learnable queries compress each stream, and mask tokens expand their sum."""

import torch
from torch import Tensor, nn

from qspt.codec.qspt.compression import Boundaries, Compressed, Compression
from qspt.codec.qspt.config import QueryConfig, TransformerConfig
from qspt.codec.qspt.sequences import Padded
from qspt.codec.qspt.transformer import Attention, FeedForward, Transformer, steps
from qspt.codec.qspt.windows import (
    FRAMES_PER_QUERY,
    Windows,
    acoustic_windows,
    causal,
    query_counts,
    semantic_windows,
)


class QueryLayers(nn.Module):
    """Cross-attention, causal self-attention and an FFN in each layer.

    Cross-attention comes first. All queries start as one vector, so before it they have nothing to tell each
    other or the text, and the last layer's would get no gradient from the text loss.
    """

    def __init__(self, config: TransformerConfig, layers: int) -> None:
        super().__init__()
        self.cross_attention = nn.ModuleList(Attention(config) for _ in range(layers))
        self.self_attention = nn.ModuleList(Attention(config) for _ in range(layers))
        self.ffn = nn.ModuleList(FeedForward(config) for _ in range(layers))

    def forward(self, x: Tensor, frames: Tensor, windows: Windows) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The queries after the last layer, and as each self-attention received them."""
        states = []
        for cross_attention, self_attention, ffn in zip(self.cross_attention, self.self_attention, self.ffn):
            x = cross_attention(x, windows.positions, frames, steps(frames), windows.allowed)
            states.append(x)
            x = ffn(self_attention.among(x, causal(x)))  # type: ignore[operator]
        return x, tuple(states)


class Compressor(nn.Module):
    """One stream's learnable query and final norm, around layers that both streams may share."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.query, self.norm = nn.Parameter(torch.zeros(dim)), nn.LayerNorm(dim)

    def forward(
        self, layers: QueryLayers, frames: Padded, windows: Windows
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        x, states = layers(self.query.expand(*windows.positions.shape, -1), frames.values, windows)
        return self.norm(x), states


class Upsampler(nn.Module):
    """A mask token after each token, and one Transformer layer: [batch, T, dim] to [batch, 2T, dim]."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.mask_token = nn.Parameter(torch.randn(config.dim) * 0.02)
        self.transformer = Transformer(config, layers=1)

    def forward(self, tokens: Padded) -> Padded:
        x = torch.stack([tokens.values, self.mask_token.expand_as(tokens.values)], dim=2).flatten(1, 2)
        return self.transformer(Padded(x, [FRAMES_PER_QUERY * count for count in tokens.lengths]))


class QueryCompression(Compression):
    def __init__(self, config: QueryConfig, transformer: TransformerConfig) -> None:
        super().__init__()
        self.config = config
        depths = [2 * config.layers] if config.shared_weights else [config.layers] * 2
        self.stacks = nn.ModuleList(QueryLayers(transformer, depth) for depth in depths)
        self.semantic, self.acoustic = Compressor(transformer.dim), Compressor(transformer.dim)
        self.upsampler = Upsampler(transformer)

    @property
    def semantic_layers(self) -> QueryLayers:
        return self.stacks[0]  # type: ignore[return-value]

    def focus(self) -> None:
        """Attention that starts out uniform averages its window, and takes long to find the frames' order."""
        # In this order, so that shared layers keep the semantic offsets.
        for layers, offsets in ((self.stacks[-1], (0, -1)), (self.semantic_layers, (0, -1, -2, -3))):
            for attention in layers.cross_attention:  # type: ignore[union-attr]
                attention.focus(offsets)  # type: ignore[operator]
        self.upsampler.transformer.attention[0].focus((-1, -1, -1, 1))  # type: ignore[operator]

    def compress(self, semantic: Padded, acoustic: Padded, boundaries: Boundaries) -> Compressed:
        counts = query_counts(acoustic)
        wide = semantic_windows(semantic, counts, self.config.semantic_window)
        narrow = acoustic_windows(acoustic, counts, self.config.acoustic_window, boundaries.shared)
        h_s, states = self.semantic(self.semantic_layers, semantic, wide)
        h_a, _ = self.acoustic(self.stacks[-1], acoustic, narrow)
        return Compressed(Padded(h_s, counts), Padded(h_a, counts), target=h_s, query_states=states)

    def expand(self, tokens: Padded, frame_lengths: list[Tensor] | None) -> Padded:
        return self.upsampler(tokens)
