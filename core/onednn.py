"""Faster layers on x86 processors, with the same results up to rounding.

`torch.backends.mkldnn.enabled = False` turns them off.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FEW_ROWS = 16  # Without a prepared weight, a product this small isn't worth oneDNN's set-up.
MANY_ROWS = 400  # From here on, a prepared copy of a linear layer's weight isn't worth its memory.
FEW_USES = 4  # Nor is it worth its time for a layer that runs no more often than this.
AVAILABLE = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
HAS_BFLOAT16 = AVAILABLE and torch.cpu._is_avx512_bf16_supported()

Pair = tuple[int, int]
# As `torch.convolution` takes them, from the stride on.
ConvolutionShape = tuple[Pair, Pair, Pair, bool, Pair]


def runs_on_onednn(x: Tensor) -> bool:
    plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return AVAILABLE and plain and bool(torch.backends.mkldnn.enabled)


def _native_bfloat16(x: Tensor) -> bool:
    suits = x.is_cpu and x.dtype == torch.bfloat16 and not torch.is_autocast_enabled("cpu")
    return HAS_BFLOAT16 and suits and bool(torch.backends.mkldnn.enabled)


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` with no gradient. torch's own goes to MKL, which on AMD processors is half as fast."""
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")


_prepared: WeakKeyDictionary[nn.Module, tuple[Any, Tensor]] = WeakKeyDictionary()
_uses: WeakKeyDictionary[nn.Module, int] = WeakKeyDictionary()


def inferring(layer: nn.Module, x: Tensor) -> bool:
    """Whether `layer` may use a prepared weight. If not, it may be in training, so that one is dropped."""
    if torch.is_inference_mode_enabled() and (runs_on_onednn(x) or _native_bfloat16(x)):
        return True
    _prepared.pop(layer, None)
    return False


def _prepare(layer: nn.Module, weight: Callable[[], Tensor], reorder: Callable[[Tensor], Tensor]) -> Tensor:
    """The layer's weight. Once it is in steady use, a copy in the layout that oneDNN builds at every call."""
    _uses[layer] = uses = _uses.get(layer, 0) + 1
    if uses <= FEW_USES:
        return weight()
    state = [(p.data_ptr(), p.is_inference() or p._version) for p in layer.parameters()]
    known = _prepared.get(layer)
    if known is None or known[0] != state:
        known = _prepared[layer] = state, reorder(weight())
    return known[1]


def _linear(layer: nn.Module, x: Tensor, weight: Callable[[], Tensor], bias: Tensor | None) -> Tensor:
    reorder = torch.ops.mkldnn._reorder_linear_weight
    return product(
        x, _prepare(layer, lambda: weight().flatten(1).contiguous(), lambda w: reorder(w, MANY_ROWS)), bias
    )


def convolution(layer: Any, x: Tensor, weight: Callable[[], Tensor], shape: ConvolutionShape) -> Tensor:
    """`torch.convolution` of [n, height, width, channels] with one group, for a layer that is `inferring`.

    `weight` gives torch's layout, [out, channels, height, width].
    """
    stride, padding, dilation, transposed, extra = shape
    ops, image = torch.ops.mkldnn, x.contiguous().permute(0, 3, 1, 2)
    if transposed:
        sizes = [padding, extra, stride, dilation, 1]
        reorder, run = ops._reorder_convolution_transpose_weight, ops._convolution_transpose_pointwise
    elif max(layer.kernel_size) > 1:
        sizes = [padding, stride, dilation, 1]
        reorder, run = ops._reorder_convolution_weight, ops._convolution_pointwise
    else:  # As a convolution, this would take longer to set up for each new length than to run.
        return _linear(layer, x, weight, layer.bias)
    packed = _prepare(layer, weight, lambda plain: reorder(plain, *sizes, image.shape))
    return run(image, packed, layer.bias, *sizes, "none", [], "").permute(0, 2, 3, 1)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        rows = gradient.reshape(-1, gradient.shape[-1])
        return (
            product(gradient, weight.T) if wanted[0] else None,
            product(rows.T, x.reshape(len(rows), -1).T) if wanted[1] else None,
            rows.sum(0) if wanted[2] else None,
        )


class _Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        rows = x.numel() // self.in_features
        if inferring(self, x) and 1 < rows < MANY_ROWS:
            return _linear(self, x, lambda: self.weight, self.bias)
        if rows >= FEW_ROWS and runs_on_onednn(x):
            return _Product.apply(x, self.weight, self.bias)
        return super().forward(x)


class _Conv1d(nn.Conv1d):
    """oneDNN computes with channels last, and otherwise reorders each layer's input and output."""

    def forward(self, x: Tensor) -> Tensor:
        if not runs_on_onednn(x):
            return super().forward(x)
        x, weight = (t[:, :, None].contiguous(memory_format=torch.channels_last) for t in (x, self.weight))
        stride, padding, dilation = (1, *self.stride), (0, int(self.padding[0])), (1, *self.dilation)
        return F.conv2d(x, weight, self.bias, stride, padding, dilation, self.groups)[:, :, 0]


def use_onednn(model: nn.Module) -> None:
    """Route the plain layers of `model` through oneDNN whenever their input suits it. No weight changes."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = _Linear
        elif type(layer) is nn.Conv1d and layer.padding_mode == "zeros" and isinstance(layer.padding, tuple):
            layer.__class__ = _Conv1d
