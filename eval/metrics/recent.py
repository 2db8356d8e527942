"""Analysing a recording once, though every system's output is compared with it."""

import threading
from collections.abc import Callable

import numpy as np


class Recent[T]:
    """`analyse`, remembering each thread's last two waves. A thread scores all systems of one utterance."""

    def __init__(self, analyse: Callable[[np.ndarray], T]) -> None:
        self._analyse, self._thread = analyse, threading.local()

    def __call__(self, wave: np.ndarray) -> T:
        known: list[tuple[np.ndarray, T]] = getattr(self._thread, "known", [])
        found = next((pair for pair in known if np.array_equal(pair[0], wave)), None)
        pair = found or (wave.copy(), self._analyse(wave))
        self._thread.known = [pair, *(other for other in known if other is not pair)][:2]
        return pair[1]
