"""The switch for optional acceleration, and the compilation of elementwise work."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental import _config as shapes
from torch.utils._pytree import tree_map_only

from qspt.core.errors import InputError, first_line

_enabled = False


@contextmanager
def fast_kernels(enabled: bool = True) -> Iterator[None]:
    """Inside this block `fused` functions are compiled, which takes about a minute the first time."""
    global _enabled
    before, _enabled = _enabled, enabled and os.environ.get("TORCH_COMPILE_DISABLE") != "1"
    try:
        yield
    finally:
        _enabled = before


def is_enabled() -> bool:
    return _enabled


@contextmanager
def compiling() -> Iterator[None]:
    """Around a call of a compiled function."""
    try:
        # Otherwise two sizes that happen to be equal at the first call are taken to be one.
        with shapes.patch(use_duck_shape=False):  # type: ignore[attr-defined]
            yield
    except torch._dynamo.exc.ShortenTraceback as error:
        raise InputError(
            f"torch.compile failed ({first_line(getattr(error, 'inner_exception', error))}). It needs a C++ "
            "compiler and Python's headers. To do without it, set TORCH_COMPILE_DISABLE=1, or train with "
            "loop.fast_kernels=false."
        ) from error


def fused[Result](function: Callable[..., Result], rows_only: bool = False) -> Callable[..., Result]:
    """Mark elementwise work that can run as one pass over memory.

    One compilation serves all sizes, or with `rows_only`, which is faster, all sizes of dimension 0.
    """
    compiled = cache(lambda: torch.compile(function, dynamic=True))

    def prepared(x: Tensor) -> Tensor:
        x = _anonymous(x)
        if rows_only:
            torch._dynamo.mark_static(x, list(range(1, x.ndim)))
        return x

    @wraps(function)
    def run(*arguments: Any) -> Result:
        if not _enabled:
            return function(*arguments)
        with compiling():
            return compiled()(*tree_map_only(Tensor, prepared, arguments))

    return run


def _anonymous(x: Tensor) -> Tensor:
    """torch.compile starts again for each size of a parameter, and for each kind of tensor behind a view."""
    return x if x.requires_grad and torch.is_grad_enabled() else x.data
