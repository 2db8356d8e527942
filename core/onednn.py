"""Faster layers on x86 processors, with the same results up to rounding.

`torch.backends.mkldnn.enabled = False` turns them off.
"""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FEW_ROWS = 16  # Without a prepared weight, a product this small isn't worth oneDNN's set-up.
MANY_ROWS = 400  # From here on, a prepared copy of a linear layer's weight isn't worth its memory.
FEW_USES = 4  # Nor is it worth its time for a layer that runs no more often than this.
WINDOW_ROWS = 8  # For each output channel. Up to here a convolution's weight outweighs a copy of its windows.
AVAILABLE = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
# MKL never uses AVX-512 on AMD processors. Where there is none, its large products are the faster.
BEATS_MKL = torch.backends.cpu.get_cpu_capability() == "AVX512"
HAS_BFLOAT16 = AVAILABLE and torch.cpu._is_avx512_bf16_supported()

# Each thread keeps this many kernels of each kind, one for each shape. With torch's 1,024, clips of ever new
# lengths would add to a job's memory for hours. It is read at a thread's first kernel.
os.environ.setdefault("LRU_CACHE_CAPACITY", "128")

Pair = tuple[int, int]
# As `torch.convolution` takes them, from the stride on.
ConvolutionShape = tuple[Pair, Pair, Pair, bool, Pair]


def runs_on_onednn(x: Tensor, *, or_bfloat16: bool = False) -> bool:
    native = x.dtype == torch.float32 or (or_bfloat16 and HAS_BFLOAT16 and x.dtype == torch.bfloat16)
    plain = x.is_cpu and native and not torch.is_autocast_enabled("cpu")
    return AVAILABLE and plain and bool(torch.backends.mkldnn.enabled)


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` with no gradient. torch's own goes to MKL, which may be half as fast."""
    return _onednn_product(x, weight, bias) if BEATS_MKL else F.linear(x, weight, bias)


def _onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")


@dataclass
class _History:
    uses: int = 0
    last_shape: Any = None
    copies: dict[str, tuple[Any, Tensor]] = field(default_factory=dict)  # Each with what it was made for.


_histories: WeakKeyDictionary[nn.Module, _History] = WeakKeyDictionary()


def inferring(layer: nn.Module, x: Tensor) -> bool:
    """Whether `layer` may use a prepared weight. If not, it may be in training, so that one is dropped."""
    if torch.is_inference_mode_enabled() and runs_on_onednn(x, or_bfloat16=True):
        return True
    _histories.pop(layer, None)
    return False


def prepare(
    layer: nn.Module,
    kind: str,
    weight: Callable[[], Tensor],
    reorder: Callable[[Tensor], Tensor],
    shape: Any = None,
) -> Tensor:
    """The layer's weight. Once it is in steady use, a copy in the layout that oneDNN builds at every call.

    Where that layout follows the input's `shape`, the copy serves only a shape that recurs: converting one
    such layout to another takes as long as thousands of rows do.
    """
    history = _histories.get(layer) or _histories.setdefault(layer, _History())
    history.uses += 1
    if history.uses <= FEW_USES:
        return weight()
    state = shape, [(p.data_ptr(), p.is_inference() or p._version) for p in layer.parameters()]
    recurs = shape is None or history.last_shape == shape
    known, history.last_shape = history.copies.get(kind), shape
    if known is None or known[0] != state:
        if not recurs:
            return weight()
        known = history.copies[kind] = state, reorder(weight())
    return known[1]


def _linear(layer: nn.Module, x: Tensor, weight: Callable[[], Tensor], bias: Tensor | None) -> Tensor:
    reorder = torch.ops.mkldnn._reorder_linear_weight
    matrix = prepare(
        layer, "product", lambda: weight().flatten(1).contiguous(), lambda w: reorder(w, MANY_ROWS)
    )
    return _onednn_product(x, matrix, bias)  # Also before it is prepared, so that the rounding never changes.


def _windows(x: Tensor, kernel: Pair, shape: ConvolutionShape) -> Tensor:
    """[n, height, width, channels] to [n, new height, new width, each window's taps and channels]."""
    stride, padding, dilation = shape[:3]
    x = F.pad(x, (0, 0, padding[1], padding[1], padding[0], padding[0])) if any(padding) else x
    for axis, (taps, step, gap) in enumerate(zip(kernel, stride, dilation), 1):
        x = x.unfold(axis, gap * (taps - 1) + 1, step)[..., ::gap]
    return x.permute(0, 1, 2, 4, 5, 3).flatten(3)


def convolution(layer: Any, x: Tensor, weight: Callable[[], Tensor], shape: ConvolutionShape) -> Tensor:
    """`torch.convolution` of [n, height, width, channels] with one group, for a layer that is `inferring`.

    `weight` gives torch's layout, [out, channels, height, width].
    """
    stride, padding, dilation, transposed, extra = shape
    ops, image = torch.ops.mkldnn, x.contiguous().permute(0, 3, 1, 2)
    kernel: Any = (1, *layer.kernel_size)[-2:]
    rows = math.prod(x.shape[:3]) // math.prod(stride)
    if transposed:
        sizes = [padding, extra, stride, dilation, 1]
        reorder, run = ops._reorder_convolution_transpose_weight, ops._convolution_transpose_pointwise
    elif max(kernel) > 1 and rows > WINDOW_ROWS * layer.out_channels:
        sizes = [padding, stride, dilation, 1]
        reorder, run = ops._reorder_convolution_weight, ops._convolution_pointwise
    else:  # As a convolution, this would take longer to set up for each new length than to run.
        return _linear(layer, _windows(x, kernel, shape), lambda: weight().permute(0, 2, 3, 1), layer.bias)
    length = None if transposed else image.shape
    packed = prepare(layer, "convolution", weight, lambda plain: reorder(plain, *sizes, image.shape), length)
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
        if BEATS_MKL and rows >= FEW_ROWS and runs_on_onednn(x):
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
