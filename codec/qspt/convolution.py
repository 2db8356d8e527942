"""Weight-normed convolutions on channels-last tensors."""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from qspt.codec.qspt.kernels import Geometry, convolve, fourier
from qspt.core.counting import ceil_div
from qspt.core.onednn import convolution, inferring, prepare


class _Convolution(nn.Module):
    def __init__(
        self, shape: tuple[int, int, int, int], out: int, geometry: Geometry, gain: float = 1
    ) -> None:
        super().__init__()
        bound = math.prod(shape[1:]) ** -0.5  # As torch's own layers start.
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(out).uniform_(-bound, bound))
        self.geometry, self.kernel_size, self.out_channels = geometry, shape[1:3], out
        weight_norm(self)
        self.get_parameter("parametrizations.weight.original0").data *= gain

    def forward(self, x: Tensor) -> Tensor:
        if inferring(self, x):
            return convolution(self, x, lambda: self.weight.permute(0, 3, 1, 2), self.geometry)
        return convolve(x, self.weight, self.bias, self.geometry)


class _SequenceConvolution(_Convolution):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.unsqueeze(1)).squeeze(1)


class Conv(_SequenceConvolution):
    """[n, time, channels] to [n, time / stride, out]. Time must be a multiple of the stride."""

    def __init__(
        self, channels: int, out: int, kernel: int, stride: int = 1, dilation: int = 1, gain: float = 1
    ) -> None:
        padding = dilation * (kernel // 2) if kernel % 2 else ceil_div(kernel - stride, 2)
        super().__init__(
            (out, 1, kernel, channels), out, Geometry((1, stride), (0, padding), (1, dilation)), gain
        )

    def forward(self, x: Tensor) -> Tensor:
        taps, stride, dilation = self.kernel_size[1], self.geometry.stride[1], self.geometry.dilation[1]
        if stride == 1 and inferring(self, x) and fourier.suits(x, taps, self.out_channels):
            spectra = prepare(self, "spectra", lambda: fourier.kernel_spectra(self.weight[:, 0]), lambda s: s)
            return fourier.convolve(x[0], spectra, self.bias, taps, dilation)[None]
        return super().forward(x)


class UpConv(_SequenceConvolution):
    """[n, time, channels] to exactly [n, time * stride, out]."""

    def __init__(self, channels: int, out: int, stride: int) -> None:
        geometry = Geometry((1, stride), (0, ceil_div(stride, 2)), (1, 1), True, (0, stride % 2))
        super().__init__((channels, 1, 2 * stride, out), out, geometry)


class SpectrumConv(_Convolution):
    """[n, time, frequency, channels] to the same, with a stride on frequency only."""

    def __init__(self, channels: int, out: int, kernel: tuple[int, int], stride: int = 1) -> None:
        super().__init__(
            (out, *kernel, channels), out, Geometry((1, stride), (kernel[0] // 2, kernel[1] // 2))
        )


def zero_biases(model: nn.Module) -> None:
    """Start with no constant term, which would drown the small signal that untrained layers pass on."""
    for module in model.modules():
        if isinstance(bias := getattr(module, "bias", None), torch.Tensor):
            nn.init.zeros_(bias)
