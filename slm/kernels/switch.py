"""Putting the lean functions in the place of transformers' own, and compiling an LM's layers."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

from qspt.core.compiling import compiling, fast_kernels
from qspt.core.device import ATTENTION
from qspt.slm.kernels import delta

QWEN = "transformers.models.qwen3_5.modeling_qwen3_5"
_patching = threading.RLock()  # What is patched belongs to the whole process.


@contextmanager
def lean_kernels(fused_attention: bool = True) -> Iterator[None]:
    with _patching, ExitStack() as stack:
        stack.enter_context(sdpa_kernel(ATTENTION if fused_attention else [SDPBackend.MATH]))
        if QWEN in sys.modules:
            functions: dict[str, Any] = {
                "causal_conv1d_fn": delta.causal_convolution,
                "causal_conv1d_update": delta.causal_convolution_step,
                "torch_chunk_gated_delta_rule": delta.delta_rule,
                "torch_recurrent_gated_delta_rule": delta.delta_rule_step,
            }
            stack.enter_context(patch.multiple(sys.modules[QWEN], **functions))
        yield


@contextmanager
def training_kernels(device: torch.device, precision: str, fast: bool) -> Iterator[None]:
    """For a forward and a backward pass. On a processor, fused attention's backward pass is slow in bf16."""
    on_gpu = device.type != "cpu"
    with lean_kernels(on_gpu or precision != "bf16"), fast_kernels(on_gpu and fast):
        yield


def compile_layers(lm: Any) -> None:
    """Layers of one kind share one compilation, for any number of rows and positions."""
    from transformers.modeling_layers import GradientCheckpointingLayer

    for layer in lm.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = _compiled(layer.forward)


def _compiled(forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    # That reduction suits only some sizes, so passes on either side of its limit would each be compiled.
    compiled = torch.compile(forward, options={"triton.mix_order_reduction": False})

    def run(*arguments: Any, **options: Any) -> Tensor:
        if not torch.is_grad_enabled():  # Validation is too short to repay a compilation of its own.
            return forward(*arguments, **options)
        for value in tree_leaves((arguments, options)):
            if isinstance(value, Tensor):
                torch._dynamo.maybe_mark_dynamic(value, list(range(min(value.ndim, 2))))
        with compiling():
            return compiled(*arguments, **options)

    return run
