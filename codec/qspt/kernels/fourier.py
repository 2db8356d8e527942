"""Long kernels with fewer multiplications, as products of short spectra. For inference.

A tile of frames and the kernel are transformed, multiplied over the channels at each frequency, and
transformed back. A kernel of 7 taps then takes 2.4 products for each output. The transforms are products too,
so unlike Winograd's method this needs no compiler, and its long tiles lose no precision.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from qspt.core import onednn
from qspt.core.counting import ceil_div

TILE = 16
BLOCK = 256  # Tiles at a time, so that their spectra stay in the cache.
TAPS = (7, 9)
FEWEST_CHANNELS, FEWEST_FRAMES = 64, 128  # Below these, the transforms cost what they save.


def suits(x: Tensor, taps: int, out: int) -> bool:
    """For `x` of shape [n, time, channels]. With AVX-512, oneDNN's products outrun MKL's, which these are."""
    large = min(x.shape[2], out) >= FEWEST_CHANNELS and x.shape[1] >= FEWEST_FRAMES
    return large and taps in TAPS and len(x) == 1 and x.dtype == torch.float32 and not onednn.BEATS_MKL


@cache
def _transforms(taps: int) -> tuple[Tensor, ...]:
    """For the inputs, the kernel and the outputs: [points, places in a tile].

    The frequencies lie between the usual ones, so all are complex: three real points each, by Gauss's rule.
    """
    angles = np.outer(np.arange(1, TILE, 2), np.arange(TILE)) * np.pi / TILE
    cos, sin = np.cos(angles), np.sin(angles)
    inputs, kernel = np.vstack([cos - sin, cos, sin]), np.vstack([cos, sin - cos, sin + cos])
    outputs = np.vstack([cos - sin, -sin, cos]) * 2 / TILE
    matrices = inputs, kernel[:, :taps], outputs[:, : TILE - taps + 1]
    return tuple(torch.tensor(matrix, dtype=torch.float32) for matrix in matrices)


def kernel_spectra(weight: Tensor) -> Tensor:
    """[out, taps, channels] to [points, channels, out]."""
    return torch.tensordot(_transforms(weight.shape[1])[1], weight.permute(1, 2, 0), 1)


def convolve(x: Tensor, spectra: Tensor, bias: Tensor, taps: int, dilation: int) -> Tensor:
    """[time, channels] to [time, out], with an odd number of taps around each frame."""
    inputs, _, outputs = _transforms(taps)
    (points, channels, out), step, before = spectra.shape, outputs.shape[1], taps // 2 * dilation
    count = ceil_div(len(x), step * dilation)
    padded = F.pad(x, (0, 0, before, before + count * step * dilation - len(x)))
    # A dilated convolution is a plain one over rows of `dilation` frames.
    tiles = padded.view(-1, dilation * channels).unfold(0, TILE, step).permute(2, 0, 1)
    result, blocks = x.new_empty(count, step, dilation, out), ceil_div(count * dilation, BLOCK)
    for block, target in zip(tiles.chunk(blocks, 1), result.chunk(blocks)):
        products = (inputs @ block.flatten(1)).view(points, -1, channels) @ spectra
        frames = outputs.T @ products.flatten(1)
        torch.add(frames.view(step, -1, dilation, out).transpose(0, 1), bias, out=target)
    return result.view(-1, out)[: len(x)]
