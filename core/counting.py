"""Whole-number arithmetic for samples, frames and batches."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
