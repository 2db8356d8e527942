"""A baseline: our reimplementation of FlexiCodec's similarity merging. It is not the published model."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from qspt.codec.qspt.compression import Boundaries, Compressed, Compression
from qspt.codec.qspt.config import MergeConfig, TransformerConfig
from qspt.codec.qspt.pooling import span_means
from qspt.codec.qspt.sequences import Padded, stretch
from qspt.codec.qspt.transformer import Transformer
from qspt.core.device import at_least_float32
from qspt.core.errors import InputError

CURVE_POINTS = 101


def similarities(frames: Tensor) -> Tensor:
    """The cosine between each frame and the one before it: [time, dim] to [time - 1]."""
    frames = at_least_float32(frames)
    return F.cosine_similarity(frames[1:], frames[:-1], dim=1).clamp(-1, 1)


def group_lengths(similarity: Tensor, threshold: float, longest: int) -> Tensor:
    """A group starts where the similarity is at most `threshold`, and after every `longest` frames."""
    time = torch.arange(len(similarity) + 1, device=similarity.device)
    run_start = (time * F.pad(similarity <= threshold, (1, 0))).cummax(0).values
    starts = time[(time - run_start) % longest == 0]
    return starts.diff(append=time[-1:] + 1)


def rate_curve(utterances: Sequence[Tensor], longest: int, acoustic_rate: float) -> Tensor:
    """[2, points]: rising thresholds, and the frame rate that each gives on these similarities."""
    # A similarity of -1 starts a group at any threshold, so it can stand for the start of an utterance.
    joined = torch.cat([F.pad(item.cpu().double(), (1, 0), value=-1) for item in utterances])[1:]
    inner = np.quantile(np.append(joined[joined > -1], 1), np.linspace(0, 1, CURVE_POINTS - 1))
    thresholds = [-1.0, *inner]
    groups = [len(group_lengths(joined, threshold, longest)) for threshold in thresholds]
    return torch.tensor([thresholds, [acoustic_rate * n / (len(joined) + 1) for n in groups]])


def _check_reach(lowest: float, highest: float, frame_rate: float) -> None:
    if not lowest <= frame_rate <= highest:
        raise InputError(f"merging reaches {lowest:.2f} to {highest:.2f} Hz here, not {frame_rate} Hz")


def threshold_for(curve: Tensor, frame_rate: float) -> float:
    thresholds, rates = curve.tolist()
    _check_reach(rates[0], rates[-1], frame_rate)
    return float(np.interp(frame_rate, rates, thresholds))


class Aggregator(nn.Module):
    """Puts a query, the group's mean plus a learned vector, after each group. Its output is the token."""

    def __init__(self, config: TransformerConfig, layers: int) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.zeros(config.dim))
        self.transformer, self.norm = Transformer(config, layers), nn.LayerNorm(config.dim)

    def forward(self, frames: Padded, ends: Padded) -> Padded:
        queries = ends.holding(span_means(frames.values, ends.values) + self.query)
        rows, places = [], []
        for item, query, end in zip(frames.items(), queries.items(), ends.items()):
            # Frame n sorts at 2n, and a query just after the frame that ends its group.
            order = torch.cat([2 * torch.arange(1, len(item) + 1, device=end.device), 2 * end + 1]).argsort()
            rows.append(torch.cat([item, query])[order])
            places.append(order >= len(item))
        outputs = self.transformer(Padded.of(rows)).items()
        return Padded.of([self.norm(output[place]) for output, place in zip(outputs, places)])


class SimilarityMerging(Compression):
    """Both streams are cut where the semantic frames change, so tokens have unequal lengths."""

    curve: Tensor

    def __init__(self, config: MergeConfig, transformer: TransformerConfig, acoustic_rate: float) -> None:
        super().__init__()
        self.config, self.acoustic_rate = config, acoustic_rate
        self.max_frame_length = config.max_frame_length
        self.check_rate(config.frame_rate)
        self.semantic = Aggregator(transformer, config.layers)
        self.acoustic = Aggregator(transformer, config.layers)
        self.upsampler = Transformer(transformer, config.upsampler_layers)
        # `rate_curve` on the training data. The trainer measures it before its first step.
        line = torch.linspace(0, 1, CURVE_POINTS)
        self.register_buffer("curve", torch.stack([line, line * acoustic_rate]))

    def check_rate(self, frame_rate: float) -> None:
        """Refuse a rate that no speech could give."""
        _check_reach(self.acoustic_rate / self.max_frame_length, self.acoustic_rate, frame_rate)

    def measure_curve(self, semantic: Sequence[Tensor], acoustic_frames: Sequence[int]) -> Tensor:
        cosines = [similarities(stretch(item, frames)) for item, frames in zip(semantic, acoustic_frames)]
        return rate_curve(cosines, self.max_frame_length, self.acoustic_rate)

    def default_threshold(self) -> float:
        return threshold_for(self.curve, self.config.frame_rate)

    def frame_rate(self, threshold: float) -> float:
        """The rate that `threshold` gave on the training data."""
        return float(np.interp(threshold, *self.curve.tolist()))

    def compress(self, semantic: Padded, acoustic: Padded, boundaries: Boundaries) -> Compressed:
        aligned = Padded.of([stretch(item, n) for item, n in zip(semantic.items(), acoustic.lengths)])
        thresholds = boundaries.thresholds or [self.default_threshold()] * len(aligned.lengths)
        lengths = [
            group_lengths(similarities(item), threshold, self.max_frame_length)
            for item, threshold in zip(aligned.items(), thresholds, strict=True)
        ]
        ends = Padded.of([item.cumsum(0) for item in lengths])
        means = span_means(aligned.values, ends.values)
        return Compressed(self.semantic(aligned, ends), self.acoustic(acoustic, ends), means, lengths)

    def expand(self, tokens: Padded, frame_lengths: list[Tensor] | None) -> Padded:
        assert frame_lengths is not None
        repeated = [item.repeat_interleave(n, dim=0) for item, n in zip(tokens.items(), frame_lengths)]
        return self.upsampler(Padded.of(repeated))
