"""Which frames each query may read. As in the paper, queries i and frames are counted from 1."""

from typing import NamedTuple

import torch
from torch import Tensor

from qspt.codec.qspt.sequences import Padded
from qspt.codec.qspt.transformer import steps
from qspt.core.counting import ceil_div

FRAMES_PER_QUERY = 2  # Acoustic frames at 12.5 Hz for each query at 6.25 Hz.


class Windows(NamedTuple):
    allowed: Tensor  # [batch, queries, frames]
    positions: Tensor  # [batch, queries]: where each query's time span ends, in frames, for RoPE.


def query_counts(acoustic: Padded) -> list[int]:
    """T = ceil(T_a / 2)."""
    return [ceil_div(frames, FRAMES_PER_QUERY) for frames in acoustic.lengths]


def _numbers(counts: list[int], device: torch.device) -> tuple[Tensor, Tensor]:
    """i as [batch, queries] and T as [batch, 1]. Padding repeats the last query, so no window is empty."""
    total = torch.tensor(counts, device=device)[:, None]
    return torch.arange(1, max(counts) + 1, device=device).minimum(total), total


def _between(frames: Padded, first: Tensor, last: Tensor) -> Tensor:
    frame = steps(frames.values)[:, None]
    return (frame >= first[..., None]) & (frame <= last[..., None]) & frames.mask()[:, None]


def span_ends(frames: Padded, counts: list[int]) -> Tensor:
    """e_i = ceil(i T_s / T), the last frame within each query's time span. [batch, queries]"""
    i, total = _numbers(counts, frames.values.device)
    return (i * frames.counts() + total - 1) // total


def semantic_windows(frames: Padded, counts: list[int], width: int) -> Windows:
    """`width` frames that end at e_i, cut off at the utterance's start."""
    i, total = _numbers(counts, frames.values.device)
    ends = span_ends(frames, counts)
    return Windows(_between(frames, ends - width + 1, ends), (i * frames.counts()).double() / total)


def acoustic_windows(frames: Padded, counts: list[int], width: int, shared_boundaries: bool) -> Windows:
    """`width` frames that start at 2i - 1, cut off at the utterance's end.

    With `shared_boundaries` they end with the query's time span instead, as the semantic windows do.
    """
    i, _ = _numbers(counts, frames.values.device)
    first = span_ends(frames, counts) - width + 1 if shared_boundaries else FRAMES_PER_QUERY * (i - 1) + 1
    return Windows(_between(frames, first, first + width - 1), FRAMES_PER_QUERY * i)


def causal(x: Tensor) -> Tensor:
    """[1, time, time]: each step sees itself and those before it."""
    return (steps(x) <= steps(x).T)[None]
