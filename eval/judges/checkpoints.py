"""Finding and reading the single-file checkpoints that judges are published as."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from huggingface_hub.errors import EntryNotFoundError
from torch import Tensor, nn

from qspt.core.hub import model_file
from qspt.core.weights import load_strictly, read_weights

Weights = dict[str, Tensor]


def read_checkpoint(model: str, names: Sequence[str]) -> Weights:
    """The tensors of the file `model`, or of the first of `names` that the folder or hub repository has."""
    stored = read_weights(Path(model) if Path(model).is_file() else _first_file(model, names))
    return {key: value for key, value in stored.get("model", stored).items() if isinstance(value, Tensor)}


def _first_file(model: str, names: Sequence[str]) -> Path:
    errors: list[Exception] = []
    for name in names:
        try:
            return model_file(model, name)
        except (FileNotFoundError, EntryNotFoundError) as error:
            errors.append(error)
    if Path(model).is_dir() or not isinstance(errors[0], FileNotFoundError):
        raise FileNotFoundError(f"it has none of {', '.join(names)}")
    raise errors[0]


def under(weights: Mapping[str, Tensor], prefix: str) -> Weights:
    return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}


def renamed(weights: Mapping[str, Tensor], rules: Mapping[str, str]) -> Weights:
    """Each key after every rule's regular expression has been replaced, in order."""

    def rename(key: str) -> str:
        for pattern, replacement in rules.items():
            key = re.sub(pattern, replacement, key)
        return key

    return {rename(key): value for key, value in weights.items()}


def shape_of(weights: Mapping[str, Tensor], key: str) -> torch.Size:
    if key not in weights:
        raise ValueError(f"its checkpoint lacks {key}")
    return weights[key].shape


def fill(network: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Give `network`, which may be on the meta device, every weight. Those only for training are left."""
    wanted = network.state_dict()
    used = {key: value.to(wanted[key].dtype) for key, value in weights.items() if key in wanted}
    load_strictly(network, used, "its checkpoint", assign=True)
