"""A picture of a clip. All share one scale of loudness, so that two can be compared by eye."""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

WINDOW, HOP = 320, 160  # Samples at 16 kHz.
QUIET, LOUD = -95.0, -20.0  # Decibels below a full-scale tone.
MOST_COLUMNS = 1200
SHADES = np.array(
    [(8, 8, 30), (70, 20, 110), (190, 55, 95), (250, 145, 40), (252, 250, 180)]
)  # Quiet to loud.


def write_spectrogram(path: Path, wave: np.ndarray) -> None:
    """Time runs to the right, and frequency upwards from 0 to 8 kHz."""
    hop = max(HOP, len(wave) // MOST_COLUMNS)
    frames = sliding_window_view(np.pad(wave, WINDOW // 2), WINDOW)[::hop] * np.hanning(WINDOW)
    decibels = 20 * np.log10(np.abs(np.fft.rfft(frames)) / (WINDOW / 4) + 1e-10)
    image = Image.fromarray(np.interp(decibels.T[::-1], (QUIET, LOUD), (0, 63)).astype(np.uint8))
    stops = np.linspace(0, 63, len(SHADES))
    palette = np.stack([np.interp(np.arange(64), stops, channel) for channel in SHADES.T], axis=1)
    image.putpalette(palette.astype(np.uint8).tobytes())
    image.save(path, "PNG")
