"""Reading weights and loading them strictly, with a one-line account of any fault."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn


def read_weights(path: Path) -> dict[str, Any]:
    """A safetensors file, or a pickle of tensors. No code in a pickle is run."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, EOFError, RuntimeError) as error:
        # The libraries' messages name no file, and torch's advises loading it unsafely.
        raise ValueError(f"{path.name} is damaged, or holds more than tensors") from error


def load_strictly(module: nn.Module, state: Mapping[str, Tensor], file: str, assign: bool = False) -> None:
    """With `assign`, the module takes the tensors themselves, so it may be on the meta device."""
    wanted = module.state_dict()
    faults = {
        "lacks weights": wanted.keys() - state.keys(),
        "has unknown weights": state.keys() - wanted.keys(),
        "has weights of the wrong shape": {
            key for key in wanted.keys() & state.keys() if wanted[key].shape != state[key].shape
        },
    }
    for fault, keys in faults.items():
        if keys:
            raise ValueError(f"{file} {fault}, such as {min(keys)} ({len(keys)} in all)")
    module.load_state_dict(state, assign=assign)
