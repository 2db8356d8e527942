"""What the benchmarks share: choosing speech, and timing a whole process."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from qspt.data import open_corpus

QSPT = [sys.executable, "-m", "qspt.scripts"]


def choose(source, minutes, manifest):
    """List whole files from all over the corpus in `manifest`, and return their rows."""
    rows, chosen, seconds = list(open_corpus(source)), [], 0
    for number in np.random.default_rng(0).permutation(len(rows)):
        if seconds < 60 * minutes:
            chosen.append(rows[number])
            seconds += rows[number].seconds()
    lines = [
        {
            "id": row.id,
            "audio_filepath": str(Path(row.path).resolve()),
            "text": row.text,
            "speaker": row.speaker,
        }
        for row in chosen
    ]
    manifest.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return chosen


def timed(command, environment=None, **options):
    """A process's seconds, and in GB the peak memory of the largest process that it was or started."""
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), env=os.environ | (environment or {}), **options)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9
