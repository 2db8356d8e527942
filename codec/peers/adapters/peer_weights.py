"""Hashing a peer's weights, and catching those that its loader would leave random."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor


def hash_tensors(tensors: Iterable[Tensor]) -> str:
    """Names are left out, since they change between versions of torch and transformers."""
    flat = (tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy() for tensor in tensors)
    return hashlib.sha256(
        b"".join(sorted(hashlib.sha256(values.data).digest() for values in flat))
    ).hexdigest()


def weights_of(module: torch.nn.Module, without: tuple[str, ...] = ()) -> dict[str, Tensor]:
    """The state of `module`, less the keys that start with one of `without`."""
    state = module.state_dict(keep_vars=True)
    return {key: tensor for key, tensor in state.items() if not key.startswith(without)}


def read_checkpoint(path: Any) -> dict[str, Tensor]:
    """The tensors of a safetensors or torch file, which may be a trainer's."""
    if str(path).endswith(".safetensors"):
        from safetensors.torch import load_file

        return load_file(path)
    state = torch.load(path, map_location="cpu", weights_only=True)
    return next((state[key] for key in ("state_dict", "model") if key in state), state)


def check_none_missing(missing: Iterable[str], origin: Any) -> None:
    if keys := sorted(missing):
        raise ValueError(f"{origin} lacks {len(keys)} weights, such as {keys[0]}")


@contextmanager
def strict_from_pretrained(kind: Any, folder: Any = None, unused: tuple[str, ...] = ()) -> Iterator[None]:
    """Have the peer's own load of a transformers model refuse missing weights, and use any `folder`."""
    original = kind.from_pretrained

    def load(path: Any, **options: Any) -> Any:
        model, report = original(str(folder or path), output_loading_info=True, **options)
        check_none_missing((k for k in report["missing_keys"] if not k.startswith(unused)), folder or path)
        return model

    with mock.patch.object(kind, "from_pretrained", load):
        yield
