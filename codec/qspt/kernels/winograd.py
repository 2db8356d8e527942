"""Convolutions with fewer multiplications, by Winograd's minimal filtering along time.

A tile of 8 frames and the kernel are evaluated as polynomials at 8 points, multiplied there, and
interpolated back. A kernel of 5 taps then takes 2 products for each output instead of 5, and one of 3 takes
1.33. A "product" here is the rest of the convolution: over channels, and over frequency if there is any.
"""

from functools import cache, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from qspt.codec.qspt.kernels.geometry import Geometry
from qspt.core.compiling import fused
from qspt.core.counting import ceil_div
from qspt.core.onednn import product

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # And infinity. More points would save more, but lose precision.
TILE = len(POINTS) + 1


class Transforms(NamedTuple):
    """Each is [points, places in a tile], with zeros for the places that it doesn't use."""

    inputs: Tensor
    kernel: Tensor
    outputs: Tensor


@cache
def _transforms(taps: int, backward: bool) -> Transforms:
    """Going backward is the same convolution with time reversed, so it shares the kernel's values."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])

    order = -1 if backward else 1
    inputs, outputs = np.linalg.inv(evaluation(TILE)).T[:, ::order], evaluation(TILE - taps + 1)[:, ::order]
    matrices = (np.pad(m, [(0, 0), (0, TILE - m.shape[1])]) for m in (inputs, evaluation(taps), outputs))
    return Transforms(*(torch.tensor(matrix, dtype=torch.float32).contiguous() for matrix in matrices))


@fused
def _mix_into_points(x: Tensor, matrix: Tensor, starts: Tensor) -> list[Tensor]:
    places = [starts + place for place in range(TILE)]
    frames = [x[at.clamp(0, len(x) - 1)] * ((at >= 0) & (at < len(x)))[:, None] for at in places]
    return [reduce(add, [row[n] * frames[n] for n in range(TILE)]) for row in matrix.unbind()]


@fused
def _mix_into_frames(points: list[Tensor], matrix: Tensor, bias: Tensor) -> Tensor:
    return sum((matrix[n, :, None] * points[n][:, None] for n in range(TILE)), bias)


def _evaluate(x: Tensor, matrix: Tensor, step: int, padding: int = 0) -> list[Tensor]:
    """[time, ...] to [tiles, ...] at each point. Tiles start `step` apart, the first `padding` early."""
    starts = torch.arange(ceil_div(len(x), step)) * step - padding
    return [v.view(-1, *x.shape[1:]) for v in _mix_into_points(x.flatten(1), matrix, starts)]


def _interpolate(points: list[Tensor], matrix: Tensor, step: int, bias: Tensor | None = None) -> Tensor:
    """[tiles, ..., channels] at each point to [tiles * step, ..., channels]."""
    shape = points[0].shape[1:]
    offset = (torch.zeros(shape) if bias is None else bias.expand(shape)).flatten()
    flat = [values.flatten(1) for values in points]
    return _mix_into_frames(flat, matrix[:, :step].contiguous(), offset).view(-1, *shape)


class _Channels:
    """The product at one point when frames have no frequency axis. It mirrors `Geometry`."""

    def forward(self, x: Tensor, weight: Tensor) -> Tensor:
        return product(x, weight.flatten(1))

    def input_gradient(self, gradient: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        return product(gradient, weight.flatten(1).T)

    def weight_gradient(self, gradient: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        return product(gradient[0, :, 0].T, x[0, :, 0].T).view_as(weight)


class _Winograd(torch.autograd.Function):
    """x: [time, frequency, channels]; weight: [out, taps, frequency, channels]. Time keeps its length."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, padding: int, rest: Any) -> Tensor:
        taps = weight.shape[1]
        step, transforms = TILE - taps + 1, _transforms(taps, False)
        kernels = [k[:, None] for k in _evaluate(weight.flatten(0, 1), transforms.kernel, taps)]
        values = _evaluate(x, transforms.inputs, step, padding)
        products = [rest.forward(value[None], kernel)[0] for value, kernel in zip(values, kernels)]
        ctx.save_for_backward(x, *kernels)
        ctx.layout = taps, padding, rest
        return _interpolate(products, transforms.outputs, step, bias)[: len(x)]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, *kernels), (taps, padding, rest) = ctx.saved_tensors, ctx.layout
        step, transforms = TILE - taps + 1, _transforms(taps, True)
        values = _evaluate(gradient.contiguous(), transforms.inputs, step, taps - 1 - padding)
        for_input, for_weight, for_bias = None, None, None
        if ctx.needs_input_grad[0]:
            like = x[None, : len(values[0])]
            products = [rest.input_gradient(v[None], like, kernel)[0] for v, kernel in zip(values, kernels)]
            for_input = _interpolate(products, transforms.outputs, step)[: len(x)]
        if ctx.needs_input_grad[1]:
            heard = _evaluate(x, transforms.outputs, step)
            products = [
                rest.weight_gradient(v[None], h[None], k)[:, 0] for v, h, k in zip(values, heard, kernels)
            ]
            for_weight = _interpolate(products, transforms.kernel, taps).unflatten(0, (-1, taps))
        if ctx.needs_input_grad[2]:
            for_bias = gradient.sum(0).sum(0)
        return for_input, for_weight, for_bias, None, None


def along_height(x: Tensor, weight: Tensor, bias: Tensor, geometry: Geometry) -> Tensor:
    """For a spectrum [1, time, frequency, channels], with no stride in time."""
    rest = Geometry((1, geometry.stride[1]), (0, geometry.padding[1]))
    return _Winograd.apply(x.squeeze(0), weight, bias, geometry.padding[0], rest)[None]


def along_width(x: Tensor, weight: Tensor, bias: Tensor, geometry: Geometry) -> Tensor:
    """For a sequence [1, 1, time, channels]. A stride is folded into the channels, for fewer taps."""
    stride, padding, folded = geometry.stride[1], geometry.padding[1], geometry.stride[1] * x.shape[3]
    if stride > 1:
        before = -padding % stride
        weight = F.pad(weight, (0, 0, before, -(before + weight.shape[2]) % stride))
    kernel = weight.reshape(len(weight), -1, 1, folded)
    y = _Winograd.apply(x.reshape(-1, 1, folded), kernel, bias, ceil_div(padding, stride), _Channels())
    return y.view(1, 1, len(y), -1)
