"""The switch for optional acceleration, and the compilation of elementwise work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.fx.experimental import _config as shapes
from torch.utils._pytree import tree_map_only

from qspt.core.errors import InputError, first_line

Result = TypeVar("Result")
_enabled = False


@contextmanager
def fast_kernels(enabled: bool = True) -> Iterator[None]:
    """Inside this block `fused` functions are compiled, which takes about a minute the first time."""
    global _enabled
    before, _enabled = _enabled, enabled
    try:
        yield
    finally:
        _enabled = before


def is_enabled() -> bool:
    return _enabled


def fused(function: Callable[..., Result]) -> Callable[..., Result]:
    """Mark elementwise work that can run as one pass over memory. One compilation serves all sizes."""
    compiled = cache(lambda: torch.compile(function, dynamic=True))

    @wraps(function)
    def run(*arguments: Any) -> Result:
        if not _enabled:
            return function(*arguments)
        try:
            # Otherwise two sizes that happen to be equal at the first call are taken to be one.
            with shapes.patch(use_duck_shape=False):  # type: ignore[attr-defined]
                return compiled()(*tree_map_only(Tensor, _anonymous, arguments))
        except torch._dynamo.exc.BackendCompilerFailed as error:
            raise InputError(
                f"torch.compile failed ({first_line(error.inner_exception)}). It needs a C++ compiler and "
                "Python's headers. To do without it, set TORCH_COMPILE_DISABLE=1, or train with "
                "loop.fast_kernels=false."
            ) from error

    return run


def _anonymous(x: Tensor) -> Tensor:
    """torch.compile starts again for each size of a parameter, and for each kind of tensor behind a view."""
    return x if x.requires_grad and torch.is_grad_enabled() else x.data
