"""Sharing a processor between items, which wastes less than sharing it within each small operation."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import torch

from qspt.core.allocator import release_freed_memory

MOST_THREADS = 8  # More would wait for Python's lock, and each holds its own activations.


@cache
def _pool(threads: int, cores_each: int, process: int) -> ThreadPoolExecutor:
    """The threads live on. New ones would get other malloc arenas, and each arena keeps what it once held.

    A forked `process` has none of its parent's threads.
    """

    def start() -> None:
        torch.get_num_threads()  # A thread's first call into torch resets its count.
        torch.set_num_threads(cores_each)

    return ThreadPoolExecutor(threads, initializer=start)


def share_cores[In, Out](work: Callable[[In], Out], items: Sequence[In]) -> list[Out]:
    """`work` on each item, in threads that divide torch's threads among them."""
    cores = torch.get_num_threads()
    threads = min(cores, len(items) // 2, MOST_THREADS)  # With fewer items, a thread would often stand idle.
    if threads < 2:
        return [work(item) for item in items]
    pool = _pool(threads, cores // threads, os.getpid())
    futures = [pool.submit(work, item) for item in items]
    try:
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])
        torch.set_num_threads(cores)
        release_freed_memory()
