"""Stand-ins for Mimi's slowest layers in inference on a processor. No weight changes.

Tensors keep transformers' shape, [1, channels, time], but hold their channels last.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from qspt.core import onednn
from qspt.core.counting import ceil_div


class _Elu(nn.ELU):
    """torch's calls the C library once for each negative value."""

    def forward(self, x: Tensor) -> Tensor:
        if not onednn.inferring(self, x):
            return super().forward(x)
        # In float32, or taking 1 away would leave few digits of a small value.
        below = x.clamp(max=0).float().mul_(1 / math.log(2)).exp2_().sub_(1).to(x.dtype)
        return torch.maximum(x, below, out=below)


def _convolve(layer: Any, x: Tensor, padding: int) -> Tensor:
    conv, stride = layer.conv, layer.conv.stride[0]
    shape = (1, stride), (0, padding), (1, conv.dilation[0]), conv.transposed, (0, 0)
    y = onednn.convolution(conv, x.transpose(1, 2)[:, None], lambda: conv.weight[:, :, None], shape)
    return y[:, 0, : x.shape[2] * stride if conv.transposed else ceil_div(x.shape[2], stride)].transpose(1, 2)


def speed_up(model: Any) -> None:
    from transformers.models.mimi.modeling_mimi import MimiConv1d, MimiConvTranspose1d

    class Conv(MimiConv1d):
        """oneDNN pads both sides without a copy. What that adds on the right is cut off."""

        def forward(self, x: Tensor, padding_cache: Any = None) -> Tensor:
            if padding_cache is not None or not onednn.inferring(self.conv, x):
                return super().forward(x, padding_cache)
            (kernel,), (stride,), (dilation,) = self.conv.kernel_size, self.conv.stride, self.conv.dilation
            return _convolve(self, x, (kernel - 1) * dilation + 1 - stride)

    class UpConv(MimiConvTranspose1d):
        def forward(self, x: Tensor) -> Tensor:
            return _convolve(self, x, 0) if onednn.inferring(self.conv, x) else super().forward(x)

    for layer in model.modules():
        if type(layer) is nn.ELU:
            layer.__class__ = _Elu
        elif type(layer) is MimiConv1d and layer.pad_mode == "constant":
            layer.__class__ = Conv
        elif type(layer) is MimiConvTranspose1d and layer.conv.groups == 1 and layer.trim_right_ratio == 1:
            layer.__class__ = UpConv
    onednn.use_onednn(model)
