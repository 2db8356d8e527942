"""Processes that run metrics, so that each has a core and a crash costs only the score in hand."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from qspt.core.allocator import keep_freed_memory
from qspt.core.errors import first_line
from qspt.eval.metrics import Metric
from qspt.eval.settings import Scoring

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class MetricError(Exception):
    """A metric has no score for one clip."""


class Workers:
    """Each thread that calls `measure` has a process of its own, which may remember its last recording.

    multiprocessing's pools won't do: a crash hangs them or fails every waiting job, and they import the
    user's script again.
    """

    def __init__(self) -> None:
        self._processes: dict[int, subprocess.Popen] = {}

    def measure(self, metric: Metric, wave: np.ndarray, reference: np.ndarray | None) -> Any:
        thread = threading.get_ident()
        process = self._processes[thread] = self._processes.get(thread) or _start()
        assert process.stdin and process.stdout
        try:
            pickle.dump((type(metric), metric.scoring, wave, reference), process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError) as error:
            status = _stop(self._processes.pop(thread))
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise MetricError(f"its process crashed ({cause})") from error
        if isinstance(answer, Exception):
            raise MetricError(str(answer))
        return answer

    def close(self) -> None:
        while self._processes:
            _, process = self._processes.popitem()
            process.kill()
            _stop(process)


def _start() -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **ONE_THREAD, "PYTHONPATH": os.pathsep.join(p or "." for p in sys.path)},
        process_group=0,  # Ctrl-C goes to the command alone. A worker ends when its input does.
    )


def _stop(process: subprocess.Popen) -> int:
    with suppress(BrokenPipeError), process:  # Leaving the block closes its pipes and waits for it.
        pass
    return process.wait()


@cache
def _built(kind: type[Metric], scoring: Scoring) -> Metric:
    return kind(scoring)


def _serve() -> None:
    keep_freed_memory()
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # What a library prints must not get among the answers.
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            kind, scoring, wave, reference = pickle.load(sys.stdin.buffer)
            try:
                answer = _built(kind, scoring).measure(wave, reference)
            except Exception as error:
                answer = ValueError(first_line(error))
            pickle.dump(answer, answers)


if __name__ == "__main__":
    _serve()
