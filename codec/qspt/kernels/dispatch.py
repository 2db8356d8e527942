"""Which method computes a convolution."""

from torch import Tensor

from qspt.codec.qspt.kernels import winograd
from qspt.codec.qspt.kernels.blocked import BlockedConvolution
from qspt.codec.qspt.kernels.geometry import Geometry
from qspt.core.compiling import is_enabled
from qspt.core.onednn import runs_on_onednn

# Below these sizes, Winograd's extra passes over memory cost more than the products that it saves.
WIDE_SEQUENCE = 1024  # Channels out.
WIDE_SPECTRUM = 288  # Values that a kernel reads from one frame.
LONG = 256  # Frames out.


def convolve(x: Tensor, weight: Tensor, bias: Tensor, geometry: Geometry) -> Tensor:
    """A sequence [n, 1, time, channels] or a spectrum [n, time, frequency, channels], channels last.

    Only fp32 on a processor has faster methods: with bf16 or tensor cores, products are not the limit.
    Winograd's pays only when compiled, so it follows `fast_kernels`.
    """
    if not (runs_on_onednn(x) and len(x) == 1):
        return geometry.forward(x, weight, bias)
    out, height, width, channels = weight.shape
    if height > 1:
        if is_enabled() and width * channels >= WIDE_SPECTRUM:
            return winograd.along_height(x, weight, bias, geometry)
        return geometry.forward(x, weight, bias)
    large = out >= WIDE_SEQUENCE and x.shape[2] >= LONG * geometry.stride[1]
    if is_enabled() and large and width == 5 and geometry.dilation == (1, 1):
        return winograd.along_width(x, weight, bias, geometry)
    return BlockedConvolution.apply(x, weight, bias, geometry)
