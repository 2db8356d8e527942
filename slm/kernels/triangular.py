"""Solving (I + L) U = B for many small, strictly lower triangular L."""

from typing import Any

import torch
from torch import Tensor

from qspt.core.compiling import is_enabled
from qspt.core.device import at_least_float32


def solve(matrix: Tensor, right: Tensor) -> Tensor:
    """matrix: [..., time, time], of which only L is read. right: [..., time, size]."""
    return _solve(matrix.contiguous(), right.contiguous(), False)


@torch.library.custom_op("qspt::solve", mutates_args=())
def _solve(matrix: Tensor, right: Tensor, transposed: bool) -> Tensor:
    if is_enabled() and right.is_cuda and right.dtype != torch.float64:
        from qspt.slm.kernels.triangular_gpu import solve_in_blocks

        return solve_in_blocks(matrix.contiguous(), right.contiguous(), transposed)
    matrix = at_least_float32(matrix)
    # As U^T (I + L)^T = B^T, so that LAPACK, which reads columns, needs no copy of either.
    solution = torch.linalg.solve_triangular(
        matrix if transposed else matrix.mT,
        right.to(matrix.dtype).mT,
        upper=not transposed,
        left=False,
        unitriangular=True,
    )
    return solution.mT.to(right.dtype).contiguous()


@_solve.register_fake
def _shape(matrix: Tensor, right: Tensor, transposed: bool) -> Tensor:
    return right.new_empty(right.shape)


def _keep(ctx: Any, inputs: tuple[Tensor, Tensor, bool], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], output)


def _gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
    matrix, solution = ctx.saved_tensors
    for_right = _solve(matrix, gradient.contiguous(), True)
    return -(for_right @ solution.mT).tril(-1), for_right, None


_solve.register_autograd(_gradients, setup_context=_keep)
