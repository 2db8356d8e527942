"""DAC's activation, x + sin^2(alpha x) / alpha, with one alpha for each channel."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qspt.codec.qspt.kernels import fused
from qspt.codec.qspt.sequences import Packing
from qspt.core.device import at_least_float32

EPSILON = 1e-9


def _sine_in_place(x: Tensor) -> Tensor:
    """On one core, NumPy's takes less than half the time of torch's."""
    if torch.compiler.is_compiling() or not x.is_cpu or torch.get_num_threads() > 1:
        return x.sin_()
    with np.errstate(invalid="ignore"):
        np.sin(x.numpy(), out=x.numpy())
    return x


@fused
def _value(x: Tensor, alpha: Tensor, mask: Tensor) -> Tensor:
    wide = at_least_float32(x)
    y = _sine_in_place(alpha * wide).square_()
    return torch.addcmul(wide, y, (alpha + EPSILON).reciprocal(), out=y).mul_(mask[:, None]).to(x.dtype)


@fused
def _gradients(gradient: Tensor, x: Tensor, alpha: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """For `x`, and for `alpha` at each time. Compiled, a sum over time would cost five times the rest."""
    wide, gradient = at_least_float32(x), at_least_float32(gradient) * mask[:, None]
    ratio = torch.sin(alpha * wide) * (alpha + EPSILON).reciprocal()
    slope = 2 * ratio * torch.cos(alpha * wide)
    return (gradient * (1 + slope * alpha)).to(x.dtype), gradient * (slope * wide - ratio.square())


class _Snake(torch.autograd.Function):
    """x: [time, channels]; mask: [time]. Only `x` is kept for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, alpha: Tensor, mask: Tensor) -> Tensor:
        ctx.save_for_backward(x, alpha, mask)
        return _value(x, alpha, mask)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        for_input, for_alpha = _gradients(gradient.contiguous(), *ctx.saved_tensors)
        return for_input, for_alpha.sum(0), None


class Snake(nn.Module):
    """[1, time, channels] to the same, with zero in the gaps."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        return _Snake.apply(x.squeeze(0), self.alpha, packing.mask).unsqueeze(0)
