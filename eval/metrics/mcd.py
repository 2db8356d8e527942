"""Mel-cepstral distortion in dB, by the recipe of pymcd's "plain" mode, which the paper's values match.

It differs from the textbook's: the energy coefficient counts, so does silence, and WORLD's power envelope
is squared once more.
"""

import importlib.machinery
import importlib.util
import math
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from qspt.data.audio import fit_length, resample
from qspt.eval.metrics.interface import SAMPLE_RATE, Column, Metric, library
from qspt.eval.metrics.recent import Recent
from qspt.eval.settings import Scoring

RATE, HOP_MS, FFT_SIZE = 22_050, 5.0, 512
ORDER, ALPHA, FLOOR = 13, 0.65, 1e-8
DECIBELS = 10 * math.sqrt(2) / math.log(10)


class Mcd(Metric):
    name = "mcd"
    columns = (Column(name, "MCD", lower_is_better=True),)
    reference = "wave"
    needs_timing = True

    def __init__(self, scoring: Scoring) -> None:
        super().__init__(scoring)
        _world()
        self._cepstra = Recent(mel_cepstra)

    def protocol(self) -> dict[str, Any]:
        return {"recipe": "pymcd plain", "library": library("pyworld"), "sample_rate": RATE, "order": ORDER}

    def measure(self, wave: np.ndarray, reference: np.ndarray | None) -> list[float]:
        assert reference is not None
        pair = [resample(signal, SAMPLE_RATE, RATE) for signal in (reference, wave)]
        first, second = (self._cepstra(fit_length(signal, max(map(len, pair)))) for signal in pair)
        return [DECIBELS * float(np.linalg.norm(first - second, axis=1).mean())]


def mel_cepstra(wave: np.ndarray) -> np.ndarray:
    """[frames, ORDER + 1] of a wave at `RATE`: SPTK's first estimate, before any iteration."""
    world, wave = _world(), wave.astype(np.float64)
    pitch, times = world.dio(wave, RATE, frame_period=HOP_MS)
    pitch = world.stonemask(wave, pitch, times, RATE)
    envelope = world.cheaptrick(wave, pitch, times, RATE, fft_size=FFT_SIZE)
    return np.log(envelope**2 + FLOOR) @ _to_mel_cepstrum()


@cache
def _to_mel_cepstrum() -> np.ndarray:
    """[bins, ORDER + 1]: the inverse FFT of a log spectrum, then Oppenheim's all-pass frequency warping."""
    bins = FFT_SIZE // 2 + 1
    cepstra = np.fft.irfft(np.eye(bins))[:, :bins]
    cepstra[:, [0, -1]] /= 2
    warped = np.zeros((ORDER + 1, bins))
    for coefficient in cepstra.T[::-1]:
        before = warped.copy()
        warped[0] = coefficient + ALPHA * before[0]
        warped[1] = (1 - ALPHA**2) * before[0] + ALPHA * before[1]
        for order in range(2, ORDER + 1):
            warped[order] = before[order - 1] + ALPHA * (before[order] - warped[order - 1])
    return warped.T


@cache
def _world() -> ModuleType:
    """pyworld's compiled module alone. Its package imports `pkg_resources`, which setuptools has dropped."""
    package = importlib.util.find_spec("pyworld")
    places = package and package.submodule_search_locations
    spec = places and importlib.machinery.PathFinder.find_spec("pyworld.pyworld", places)
    if not spec or not spec.loader:
        raise ModuleNotFoundError("No module named 'pyworld'")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
