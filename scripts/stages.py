"""Running `qspt` command lines one after another, as the demo and recipes do."""

import io
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path

from qspt.core.errors import StageError
from qspt.core.progress import log
from qspt.scripts import cli

LAUNCHED = ("-m", "qspt.scripts.launched")


def shell_line(words: Sequence[str], launch: Sequence[str] | None = None) -> str:
    """`launch` holds the options of `accelerate launch`, if that starts the command."""
    return shlex.join(
        ["qspt", *words] if launch is None else ["accelerate", "launch", *launch, *LAUNCHED, *words]
    )


def run_stage(words: Sequence[str], launch: Sequence[str] | None = None) -> None:
    """Items that fail don't stop it. They stay listed in its folder."""
    if launch is None:
        with redirect_stdout(io.StringIO()):  # The report has the scores.
            cli.run(words)
        return
    import torch

    torch.cuda.empty_cache()  # What earlier stages used in this process.
    command = [sys.executable, "-m", "accelerate.commands.launch", *launch, *LAUNCHED, *words]
    signals: list[int] = []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        # A scheduler's SIGTERM must reach the trainers, and leave them time to save.
        def forward(number: int, _: object) -> None:
            signals.append(number)
            child.send_signal(number)

        before = signal.signal(signal.SIGTERM, forward)
        try:
            status = child.wait()
        finally:
            signal.signal(signal.SIGTERM, before)
    if status or signals:
        message = f"`qspt {words[0]}` did not finish under accelerate. The same command resumes it."
        raise StageError(message, 128 + signals[0] if signals else 1)


def run_stages(lines: Mapping[str, Sequence[object]], out: Path) -> dict[str, float]:
    """Run each line with the folder of its name as `--out`, and return its seconds."""
    seconds = {}
    for number, (name, line) in enumerate(lines.items(), 1):
        words = [*map(str, line), "--out", str(out / name)]
        log.info("\n[%d/%d] %s", number, len(lines), shell_line(words))
        start = time.perf_counter()
        run_stage(words)
        seconds[name] = time.perf_counter() - start
    return seconds
