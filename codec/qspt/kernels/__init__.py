"""Faster convolutions, with the same results up to rounding. Compiled ones are behind one switch."""

from qspt.codec.qspt.kernels.dispatch import convolve
from qspt.codec.qspt.kernels.geometry import Geometry
from qspt.core.allocator import keep_freed_memory
from qspt.core.compiling import fast_kernels, fused

__all__ = ["Geometry", "convolve", "fast_kernels", "fused", "keep_freed_memory"]
