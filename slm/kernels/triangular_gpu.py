"""The triangular solve on tensor cores, which cuBLAS's doesn't use."""

import torch
import triton
import triton.language as tl
from torch import Tensor

LEVELS = 5  # A block has 2^5 rows.


@triton.jit(do_not_specialize=["time"])
def _kernel(  # type: ignore[no-untyped-def]
    matrix,
    right,
    out,
    time,
    SIZE: tl.constexpr,
    COLUMNS: tl.constexpr,
    LEVELS: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """One system, by substitution a block at a time. The transposed one goes from the last block back."""
    BLOCK: tl.constexpr = 1 << LEVELS
    item = tl.program_id(0).to(tl.int64)
    matrix, right, out = matrix + item * time * time, right + item * time * SIZE, out + item * time * SIZE
    steps, columns, blocks = tl.arange(0, BLOCK), tl.arange(0, COLUMNS)[None, :], tl.cdiv(time, BLOCK)
    for number in range(blocks):
        rows = (blocks - 1 - number if TRANSPOSED else number) * BLOCK + steps
        inside = (rows[:, None] < time) & (columns < SIZE)
        rest = tl.load(right + rows[:, None] * SIZE + columns, inside, 0).to(tl.float32)
        for earlier in range(number):
            others = (blocks - 1 - earlier if TRANSPOSED else earlier) * BLOCK + steps
            solved = tl.load(
                out + others[:, None] * SIZE + columns, (others[:, None] < time) & (columns < SIZE), 0
            )
            rest -= tl.dot(_block(matrix, rows, others, time, TRANSPOSED), solved, input_precision=PRECISION)
        # The diagonal block's inverse, from those of its halves, their halves, and so on.
        diagonal = _block(matrix, rows, rows, time, TRANSPOSED).to(tl.float32)
        inverse = (steps[:, None] == steps[None, :]).to(tl.float32)
        for level in tl.static_range(LEVELS):
            corners = tl.where((steps[:, None] ^ steps[None, :]) >> level == 1, diagonal, 0)
            half = tl.dot(inverse, corners, input_precision=PRECISION)
            inverse -= tl.dot(half, inverse, input_precision=PRECISION)
        solution = tl.dot(inverse, rest, input_precision=PRECISION)
        tl.store(out + rows[:, None] * SIZE + columns, solution.to(out.dtype.element_ty), inside)
        tl.debug_barrier()  # Other threads read these rows next.


@triton.jit
def _block(matrix, rows, columns, time, TRANSPOSED: tl.constexpr):  # type: ignore[no-untyped-def]
    """Of L or its transpose, with zeros outside L."""
    if TRANSPOSED:
        i, j = columns[None, :], rows[:, None]
    else:
        i, j = rows[:, None], columns[None, :]
    return tl.load(matrix + i * time + j, (j < i) & (i < time), 0)


def solve_in_blocks(matrix: Tensor, right: Tensor, transposed: bool) -> Tensor:
    out, (time, size) = torch.empty_like(right), right.shape[-2:]
    columns, precision = max(16, triton.next_power_of_2(size)), "ieee" if right.itemsize == 4 else "tf32"
    # With one stage, no load is issued before the barrier that it must follow.
    _kernel[(right.shape[:-2].numel(),)](
        matrix, right, out, time, size, columns, LEVELS, transposed, precision, num_stages=1
    )
    return out
