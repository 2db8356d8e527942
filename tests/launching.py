"""Starting two processes on this machine, as users do."""

import os
import socket
import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[1] / "scripts"


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def two_processes():
    """The options of `accelerate launch`."""
    address = ["--main_process_ip", "127.0.0.1", "--main_process_port", str(free_port())]
    return ["--multi_gpu", "--num_processes", "2", *address]


def launch_two(script, *words, **variables):
    command = [sys.executable, "-m", "accelerate.commands.launch", *two_processes(), SCRIPTS / script, *words]
    env = {**os.environ, "OMP_NUM_THREADS": "1", **{name: str(value) for name, value in variables.items()}}
    return subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=600)
