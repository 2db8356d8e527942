"""Everything between the frozen semantic encoder and the output wave."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qspt.codec.qspt.adapters import LatentAdapters, Standardize, projection
from qspt.codec.qspt.compression import Boundaries, Compressed, Compression
from qspt.codec.qspt.config import QsptConfig
from qspt.codec.qspt.convolution import zero_biases
from qspt.codec.qspt.dac import DacPair
from qspt.codec.qspt.fsq import SemanticQuantizer
from qspt.codec.qspt.merging import SimilarityMerging
from qspt.codec.qspt.pooling import AveragePooling
from qspt.codec.qspt.queries import QueryCompression
from qspt.codec.qspt.rvq import Rvq, RvqOutput
from qspt.codec.qspt.sequences import Padded
from qspt.codec.qspt.waveform import MimiPair, WaveformPair
from qspt.codec.qspt.windows import FRAMES_PER_QUERY


class Quantized(NamedTuple):
    semantic: Padded  # The quantized H^s, [batch, T, dim].
    semantic_codes: Tensor  # [batch, T]
    acoustic: RvqOutput

    def latent(self) -> Padded:
        return self.semantic.holding(self.semantic.values + self.acoustic.quantized)

    def codes(self) -> Padded:
        """[batch, T, streams]"""
        return self.semantic.holding(torch.cat([self.semantic_codes[..., None], self.acoustic.codes], dim=2))


def _compression(config: QsptConfig, acoustic_rate: float) -> Compression:
    if config.compression.kind == "query":
        return QueryCompression(config.compression, config.transformer)
    if config.compression.kind == "merge":
        return SimilarityMerging(config.compression, config.transformer, acoustic_rate)
    return AveragePooling(config.transformer.dim)


class QsptModel(nn.Module):
    def __init__(self, config: QsptConfig, semantic_width: int) -> None:
        super().__init__()
        self.config, dim, pair = config, config.transformer.dim, config.waveform
        self.waveform: WaveformPair = DacPair(pair, dim) if pair.kind == "dac" else MimiPair(pair.model)
        self.acoustic_rate = self.waveform.sample_rate / self.waveform.hop
        self.codebook_sizes = (math.prod(config.fsq.levels), *[config.rvq.codebook_size] * config.rvq.stages)
        self.standardize = Standardize(semantic_width)
        self.adapters = config.adapters and LatentAdapters(config.adapters, self.waveform.width, dim)
        acoustic_width = dim if self.adapters else self.waveform.width
        self.semantic_in, self.acoustic_in = projection(semantic_width, dim), projection(acoustic_width, dim)
        self.compression = _compression(config, self.acoustic_rate)
        self.semantic_quantizer, self.rvq = SemanticQuantizer(config.fsq, dim), Rvq(config.rvq, dim)
        self.acoustic_out = projection(dim, acoustic_width)
        zero_biases(self)
        if isinstance(self.compression, QueryCompression) and self.compression.config.focused:
            self.compression.focus()
        if config.compression.kind != "query":
            # The baselines cut and distil by these features, which must then stay as they are.
            self.semantic_in.requires_grad_(False)

    def padded(self, wave: np.ndarray) -> np.ndarray:
        """The wave that both encoders hear."""
        token = FRAMES_PER_QUERY * self.waveform.hop
        return np.pad(wave, (0, -len(wave) % token)) if self.config.whole_tokens else wave

    def semantic_features(self, encoded: Sequence[Tensor]) -> Padded:
        """F^s [batch, T_s, width], from the frozen encoder's output for each item."""
        return Padded.of([self.standardize(item) for item in encoded])

    def acoustic_features(self, waves: Sequence[Tensor]) -> Padded:
        """F^a [batch, T_a, width]."""
        return Padded.of(self.waveform.encode(waves))

    def compress(self, semantic: Padded, acoustic: Padded, boundaries: Boundaries) -> Compressed:
        semantic = semantic.holding(self.semantic_in(semantic.values))
        frames = self.adapters.encode(acoustic) if self.adapters else self.acoustic_in(acoustic.values)
        return self.compression.compress(semantic, acoustic.holding(frames), boundaries)

    def active_stages(self, n_q: Sequence[int]) -> Tensor:
        """[batch, stages]: the RVQ stages within each item's first `n_q` streams."""
        device = self.standardize.mean.device
        return (
            torch.arange(2, len(self.codebook_sizes) + 1, device=device)
            <= torch.tensor(n_q).to(device)[:, None]
        )

    def quantize(self, compressed: Compressed, n_q: Sequence[int]) -> Quantized:
        semantic, codes = self.semantic_quantizer(compressed.semantic)
        acoustic = self.rvq(compressed.acoustic.values - semantic, self.active_stages(n_q))
        return Quantized(compressed.semantic.holding(semantic), codes, acoustic)

    def embed(self, codes: Sequence[Tensor]) -> Padded:
        """The latent that `quantize` gave, from each item's first streams [n_q, T]."""
        streams = len(self.codebook_sizes)
        padded = Padded.of([nn.functional.pad(item.T, (0, streams - len(item))) for item in codes])
        semantic = self.semantic_quantizer.embed(padded.holding(padded.values[..., 0]))
        acoustic = self.rvq.embed(padded.values[..., 1:], self.active_stages([len(item) for item in codes]))
        return padded.holding(semantic + acoustic)

    def expand(self, latent: Padded, frame_lengths: list[Tensor] | None) -> Padded:
        """The waveform decoder's input, [batch, at least T_a, width]."""
        frames = self.compression.expand(latent, frame_lengths)
        return frames.holding(
            self.adapters.decode(frames) if self.adapters else self.acoustic_out(frames.values)
        )

    def synthesize(self, latent: Padded, frame_lengths: list[Tensor] | None) -> list[Tensor]:
        """A wave for each item, up to a whole number of tokens."""
        return self.waveform.decode(self.expand(latent, frame_lengths).items())
