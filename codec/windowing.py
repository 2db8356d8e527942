"""Cutting long audio into windows by a codec's `Windowing`, and joining what comes back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qspt.core.counting import ceil_div
from qspt.data.audio import fit_length
from qspt.data.tokens import Tokens, Windowing


class Window(NamedTuple):
    """In units from the audio's start. The codec gets `start` to `end`, and `first` to `last` is kept."""

    start: int
    first: int
    last: int
    end: int


def windows(units: int, rule: Windowing) -> list[Window]:
    if units <= rule.whole:
        return [Window(0, 0, units, units)]
    cores = [(first, min(first + rule.core, units)) for first in range(0, units, rule.core)]
    return [Window(max(a - rule.context, 0), a, b, min(b + rule.context, units)) for a, b in cores]


def cut_wave(wave: np.ndarray, rule: Windowing | None) -> list[np.ndarray]:
    if rule is None:
        return [wave]
    return [wave[w.start * rule.hop : w.end * rule.hop] for w in windows(ceil_div(len(wave), rule.hop), rule)]


def join_tokens(parts: Sequence[Tokens], samples: int, rule: Windowing | None) -> Tokens:
    """The tokens of `cut_wave`'s windows, as those of one wave."""
    if rule is None or samples <= rule.whole * rule.hop:
        return parts[0]
    plan = windows(ceil_div(samples, rule.hop), rule)
    kept = [_between(part, _ends(part), w.first - w.start, w.last - w.start) for part, w in zip(parts, plan)]
    lengths = [part.frame_lengths for part in kept if part.frame_lengths is not None]
    codes = np.concatenate([part.codes for part in kept], axis=1)
    return Tokens(codes, samples, np.concatenate(lengths) if lengths else None)


def cut_tokens(tokens: Tokens, rule: Windowing | None) -> list[Tokens]:
    ends = _ends(tokens)
    if rule is None or ends[-1] <= rule.whole:
        return [tokens]
    return [_between(tokens, ends, window.start, window.end) for window in windows(int(ends[-1]), rule)]


def join_waves(parts: Sequence[np.ndarray], tokens: Tokens, rule: Windowing | None) -> np.ndarray:
    """The waves of `cut_tokens`' windows, as one. Each fades out over the first unit of the next."""
    units = int(_ends(tokens)[-1])
    if rule is None or units <= rule.whole:
        return np.asarray(parts[0], np.float32)
    hop, wave = rule.hop, np.zeros(units * rule.hop, np.float32)
    rising = (np.arange(hop, dtype=np.float32) + 0.5) / hop
    for part, (start, first, last, end) in zip(parts, windows(units, rule)):
        kept = fit_length(np.asarray(part, np.float32), (end - start) * hop)[(first - start) * hop :]
        kept = kept[: (last + 1 - first) * hop].copy()
        if first > 0:
            kept[:hop] *= rising
        if last < units:
            kept[-hop:] *= 1 - rising
        wave[first * hop : first * hop + len(kept)] += kept
    return wave


def _ends(tokens: Tokens) -> np.ndarray:
    """The unit at which each frame ends."""
    frames = tokens.codes.shape[1]
    return np.cumsum(np.ones(frames, np.int64) if tokens.frame_lengths is None else tokens.frame_lengths)


def _between(tokens: Tokens, ends: np.ndarray, start: int, end: int) -> Tokens:
    """The frames from unit `start` to `end`. One that reaches past either is shortened."""
    chosen = slice(np.searchsorted(ends, start, "right"), np.searchsorted(ends, end) + 1)
    lengths = None if tokens.frame_lengths is None else np.diff(ends[chosen].clip(max=end), prepend=start)
    return Tokens(tokens.codes[:, chosen], frame_lengths=lengths)
