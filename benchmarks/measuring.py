"""Running the arms of a benchmark in processes of their own."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

from qspt.eval.processes import own_cores

QSPT = [sys.executable, "-m", "qspt.scripts"]
TUNED_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "64000000000"}


class Cost(NamedTuple):
    seconds: float
    peak: float  # In GB, of the largest process.


def timed(command, environment=None, **options):
    """Run `command`. Its peak counts this process's too, so keep that small."""
    command, start = list(map(str, command)), time.perf_counter()
    child = subprocess.Popen(command, env=os.environ | (environment or {}), **options)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


def launched(processes):
    """`qspt` under `accelerate launch`, on this machine."""
    options = [
        "--num_processes",
        processes,
        "--num_cpu_threads_per_process",
        max(1, own_cores() // processes),
    ]
    if processes > 1:
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            options += ["--multi_gpu", "--main_process_port", free.getsockname()[1]]
    return [sys.executable, "-m", "accelerate.commands.launch", *options, "-m", "qspt.scripts"]


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as child:
        return child.submit(function, *arguments).result()


def each_arm(environments):
    """Run this script again with `--arm NAME` for each name, and gather the JSON that it prints last."""
    results = {}
    for arm, environment in environments.items():
        command = [sys.executable, *sys.argv, "--arm", arm]
        done = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE)
        if done.returncode:
            print(f"{arm}: ended with status {done.returncode} (-9 is usually lack of memory)")
        else:
            results[arm] = json.loads(done.stdout.splitlines()[-1])
    return results
