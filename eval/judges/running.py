"""How every judge runs: in float32, on one whole clip at a time, since padding changes what it hears."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import nn

from qspt.core.device import default_device, true_float32
from qspt.core.hashing import by_content, hash_weights
from qspt.core.onednn import use_onednn

_gpu = threading.Lock()


def prepared(network: nn.Module) -> nn.Module:
    """`network` on this process's device, ready for inference."""
    use_onednn(network)
    return network.to(default_device()).eval()


@contextmanager
def listening(device: torch.device) -> Iterator[None]:
    """Threads share the cores, but take turns on a GPU, whose memory may hold only one long clip."""
    with nullcontext() if device.type == "cpu" else _gpu, true_float32(), torch.inference_mode():
        yield


class WaveJudge:
    """A network from a wave [1, samples] at 16 kHz to a vector or a number."""

    SHORTEST = 1600  # Samples. The networks' convolutions and norms need a few frames.

    def __init__(self, name: str, design: str, network: nn.Module) -> None:
        self.name, self.design = name, design
        self.network, self.device = prepared(network), default_device()

    def protocol(self) -> dict[str, Any]:
        fingerprint = hash_weights(by_content(self.network.state_dict()))
        return {"judge": self.name, "design": self.design, "fingerprint": fingerprint}

    def __call__(self, wave: np.ndarray) -> np.ndarray:
        if len(wave) < self.SHORTEST:
            raise ValueError("the audio is under 0.1 s long")
        with listening(self.device):
            return self.network(torch.tensor(wave[None], device=self.device))[0].cpu().numpy()
