"""Putting the lean functions in the place of transformers' own, and compiling an LM's layers."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.fx.experimental import _config as shapes
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

from qspt.slm.kernels import delta

QWEN = "transformers.models.qwen3_5.modeling_qwen3_5"
# cuDNN's attention is left out: it takes longer to plan for each new length than to run.
ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@contextmanager
def lean_kernels(fused_attention: bool = True) -> Iterator[None]:
    """A backward pass that recomputes activations must lie inside this block too."""
    with ExitStack() as stack:
        stack.enter_context(sdpa_kernel(ATTENTION if fused_attention else [SDPBackend.MATH]))
        if QWEN in sys.modules:
            functions: dict[str, Any] = {
                "causal_conv1d_fn": delta.causal_convolution,
                "torch_chunk_gated_delta_rule": delta.delta_rule,
                "torch_recurrent_gated_delta_rule": delta.delta_rule_step,
            }
            stack.enter_context(patch.multiple(sys.modules[QWEN], **functions))
        yield


def compile_layers(lm: Any) -> None:
    """Layers of one kind share one compilation, for any number of rows and positions."""
    from transformers.modeling_layers import GradientCheckpointingLayer

    for layer in lm.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = _compiled(layer.forward)


def _compiled(forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    compiled = torch.compile(forward)

    def run(*arguments: Any, **options: Any) -> Tensor:
        if not torch.is_grad_enabled():  # Validation is too short to repay a compilation of its own.
            return forward(*arguments, **options)
        for value in tree_leaves((arguments, options)):
            if isinstance(value, Tensor):
                torch._dynamo.maybe_mark_dynamic(value, list(range(min(value.ndim, 2))))
        with shapes.patch(use_duck_shape=False):  # type: ignore[attr-defined]
            return compiled(*arguments, **options)

    return run
