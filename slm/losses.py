"""Cross-entropy over a large vocabulary, without a float32 copy of all the logits."""

from typing import Any

import torch
from torch import Tensor

from qspt.core.device import at_least_float32

LOGITS_AT_ONCE = {"cpu": 2**18, "gpu": 2**25}


class _CrossEntropy(torch.autograd.Function):
    """Only the gradient is kept for the backward pass, in the logits' own precision."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> Tensor:
        rows = max(1, LOGITS_AT_ONCE["cpu" if logits.is_cpu else "gpu"] // logits.shape[1])
        gradient, chosen = torch.empty_like(logits), []
        for part, wanted, into in zip(logits.split(rows), targets[:, None].split(rows), gradient.split(rows)):
            logs = at_least_float32(part).log_softmax(1)
            chosen.append(logs.gather(1, wanted))
            into.copy_(logs.exp_().scatter_(1, wanted, chosen[-1].expm1()))
        ctx.save_for_backward(gradient)
        return -torch.cat(chosen).sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0].mul_(scale), None


def summed_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """logits: [positions, classes]; targets: [positions]. There may be no positions."""
    return _CrossEntropy.apply(logits, targets)
