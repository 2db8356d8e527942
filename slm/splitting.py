"""Cutting text and audio that are longer than anything a model trained on."""

import re
from collections.abc import Callable

import numpy as np

# Where a text may be cut, best first, each with how far from its middle that may be, as a share of it.
BREAKS = (
    (re.compile(r"[.!?…][\"'”)]*\s|[。！？]"), 0.5),  # noqa: RUF001
    (re.compile(r"[,;:—]\s|[，、；]"), 0.3),  # noqa: RUF001
    (re.compile(r"\s"), 0.5),
)
PAUSE_SECONDS = 0.1


def split_text(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Halve `text` until each piece fits: between sentences, clauses, words or, at worst, characters."""
    if len(text) < 2 or fits(text):
        return [text]
    cut = middle = len(text) // 2
    for pattern, reach in BREAKS:
        ends = (found.end() for found in pattern.finditer(text, 0, len(text) - 1))
        if near := [end for end in ends if abs(end - middle) <= reach * len(text)]:
            cut = min(near, key=lambda end: abs(end - middle))
            break
    return split_text(text[:cut].strip(), fits) + split_text(text[cut:].strip(), fits)


def split_wave(wave: np.ndarray, most: int, sample_rate: int) -> list[np.ndarray]:
    """Pieces of at most `most` samples, each ending at the quietest moment of its allowed second half."""
    pieces, pause = [], max(1, min(round(PAUSE_SECONDS * sample_rate), most // 4))
    while len(wave) > most:
        # The rest gets at least a quarter, so that no piece is a mere scrap.
        first, last = most // 2, min(most, len(wave) - most // 4)
        energy = np.square(wave[first:last], dtype=np.float64).cumsum()
        cut = (
            first + int((energy[pause:] - energy[:-pause]).argmin()) + pause // 2 + 1
            if last > first + pause
            else most
        )
        pieces.append(wave[:cut])
        wave = wave[cut:]
    return [*pieces, wave]
