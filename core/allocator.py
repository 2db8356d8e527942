"""Telling glibc's allocator when to keep freed memory, and when to give it back."""

import ctypes
import mmap
import os
import platform
from functools import cache

M_MXFAST, M_TRIM_THRESHOLD, M_MMAP_MAX = 1, -1, -4  # From glibc's malloc.h.


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def release_freed_memory() -> None:
    """Tensors of ever new sizes leave holes in the heap that are never filled again."""
    if libc := _glibc():
        libc.malloc_trim(0)


@cache
def keep_freed_memory() -> None:
    """From now on the process keeps what it frees, which otherwise comes back one page fault at a time."""
    if not (libc := _glibc()):
        return
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    libc.mallopt(M_MXFAST, 0)  # Small blocks that wait for reuse keep large free ones from joining.
    # The heap's next stretch gets huge pages. It takes no memory until it is written to.
    size = os.sysconf("SC_PHYS_PAGES") // 2 * mmap.PAGESIZE
    libc.valloc.restype = ctypes.c_void_p
    stretch = ctypes.c_void_p(libc.valloc(ctypes.c_size_t(size)))
    if stretch:
        libc.madvise(stretch, ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
        libc.free(stretch)
