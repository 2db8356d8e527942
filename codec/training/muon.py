"""Muon: momentum whose update is made nearly orthogonal, so that every direction of a matrix learns."""

import math
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
QUINTIC = (3.4445, -4.775, 2.0315)  # Of the Newton-Schulz iteration, from Jordan et al. (2024).
ADAM_RMS = 0.2  # Updates are scaled to the usual size of AdamW's, so that one learning rate serves both.
NARROWEST, WIDEST = 32, 4096  # Beyond these, a matrix is a bottleneck or has a row for each word.


def hidden_matrices(module: nn.Module) -> list[nn.Parameter]:
    """The weights that Muon suits: those of linear layers between hidden states."""
    weights = (
        weight
        for layer in module.modules()
        if isinstance(layer, nn.Linear)
        for weight in layer.parameters()
        if weight.ndim == 2 and weight.requires_grad
    )
    return [weight for weight in weights if min(weight.shape) >= NARROWEST and max(weight.shape) <= WIDEST]


def orthogonalize(x: Tensor, iterations: int) -> Tensor:
    """[matrices, rows, columns], with no more rows than columns. Moves the singular values towards 1."""
    a, b, c = QUINTIC
    x = x / torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(iterations):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon` always iterates in bf16, which many laptops emulate. This one takes a `dtype`."""

    def __init__(
        self, matrices: Iterable[Tensor], lr: float, weight_decay: float, iterations: int, dtype: torch.dtype
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self.iterations, self.dtype = iterations, dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        [group] = self.param_groups
        by_shape = defaultdict(list)
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            if not (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            ahead = weight.grad.lerp_(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
            by_shape[weight.shape].append((weight, ahead.to(self.dtype)))
        for (rows, columns), pairs in by_shape.items():
            weights, ahead = zip(*pairs)
            if rows > columns:
                updates = orthogonalize(torch.stack(ahead).mT, self.iterations).mT
            else:
                updates = orthogonalize(torch.stack(ahead), self.iterations)
            size = group["lr"] * ADAM_RMS * math.sqrt(max(rows, columns))
            for weight, update in zip(weights, updates):
                weight.mul_(1 - group["lr"] * group["weight_decay"]).add_(update, alpha=-size)
