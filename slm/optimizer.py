"""AdamW, for float32 weights or for bf16 weights with float32 masters."""

from typing import Any

import torch
from torch import Tensor

from qspt.data.batching import batch_by_duration
from qspt.slm.network import SpeechNetwork
from qspt.slm.settings import OptimSettings

VALUES_AT_ONCE = 2**28  # So that the gradients are never all in float32 together.


def _groups(weights: list[Tensor], optim: OptimSettings) -> list[dict[str, Any]]:
    return [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": optim.weight_decay},
        {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
    ]


def _trained(network: SpeechNetwork) -> list[Tensor]:
    return [weight for weight in network.parameters() if weight.requires_grad]


def plain_adamw(network: SpeechNetwork, optim: OptimSettings) -> torch.optim.AdamW:
    # ZeRO fails on a group without weights.
    groups = [group for group in _groups(_trained(network), optim) if group["params"]]
    return torch.optim.AdamW(groups, optim.lr, optim.betas, fused=True)


class MasterAdamW(torch.optim.AdamW):
    """Takes over a network's float32 weights, and leaves it bf16 copies to compute with, as ZeRO does.

    Updates are too small for bf16 to hold. Autocast would make those copies anew in every pass, on top of
    float32 gradients.
    """

    def __init__(self, network: SpeechNetwork, optim: OptimSettings) -> None:
        self.pairs = [(weight, weight.data) for weight in _trained(network)]
        super().__init__(
            _groups([master for _, master in self.pairs], optim), optim.lr, optim.betas, fused=True
        )
        network.cast(torch.bfloat16)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        used = [pair for pair in self.pairs if pair[0].grad is not None]
        for pairs in batch_by_duration(used, lambda pair: pair[0].numel(), VALUES_AT_ONCE):
            for weight, master in pairs:
                master.grad, weight.grad = weight.grad.float(), None  # type: ignore[union-attr]
            super().step()
            for weight, master in pairs:
                weight.copy_(master)
                master.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "masters": [master for _, master in self.pairs]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        # A checkpoint without masters has given its weights to the network.
        for (_, master), saved in zip(
            self.pairs, state_dict.get("masters") or [w.data for w, _ in self.pairs]
        ):
            master.copy_(saved)
