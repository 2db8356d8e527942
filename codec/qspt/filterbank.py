"""SenseVoice's input for a whole batch, on any device: Kaldi's log filterbank, in stacks of frames."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from qspt.codec.qspt.semantic import SAMPLE_RATE
from qspt.codec.qspt.sequences import Padded
from qspt.core.counting import ceil_div

WINDOW, HOP, FFT = 400, 160, 512  # Samples.
BANDS, LOWEST_HZ = 80, 20
PRE_EMPHASIS = 0.97
FULL_SCALE = 2**15
FLOOR = torch.finfo(torch.float32).eps
STACK, STRIDE = 7, 6  # Each output holds seven frames around every sixth.


def _triangles(device: torch.device) -> Tensor:
    """[bins, bands], evenly spaced on the mel scale, whose factor cancels."""
    mel = (torch.arange(FFT // 2 + 1, device=device).double() * SAMPLE_RATE / FFT / 700).log1p()
    lowest = math.log1p(LOWEST_HZ / 700)
    place = (mel - lowest) / (mel[-1] - lowest) * (BANDS + 1)
    return (1 - (place[:, None] - torch.arange(1, BANDS + 1, device=device)).abs()).clamp(min=0)


def stacked_filterbank(waves: Padded) -> Padded:
    """[batch, samples], each of at least `WINDOW`, to [batch, time, STACK * BANDS]."""
    device = waves.values.device
    with torch.autocast(device.type, enabled=False):
        frames = (waves.values * FULL_SCALE).unfold(1, WINDOW, HOP)
        frames = frames - frames.mean(2, keepdim=True)
        frames = frames - PRE_EMPHASIS * F.pad(frames[..., :-1], (1, 0), mode="replicate")
        window = torch.hamming_window(WINDOW, periodic=False, dtype=frames.dtype, device=device)
        power = torch.fft.rfft(frames * window, FFT).abs().square()
        energies = (power @ _triangles(device).to(power)).clamp(min=FLOOR).log()
    bands = Padded(energies, [1 + (samples - WINDOW) // HOP for samples in waves.lengths])
    centres = torch.arange(0, energies.shape[1], STRIDE, device=device)
    around = (centres[:, None] + torch.arange(STACK, device=device) - STACK // 2).flatten()
    chosen = around.clamp(min=0).minimum(bands.counts() - 1)  # The first and last frames repeat.
    stacks = energies.take_along_dim(chosen[..., None], dim=1).reshape(len(chosen), len(centres), -1)
    return Padded(stacks, [ceil_div(count, STRIDE) for count in bands.lengths])
