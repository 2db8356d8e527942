"""What a training run logs: `metrics.jsonl`, TensorBoard, and any other tracker that accelerate knows."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from qspt.core.errors import InputError
from qspt.core.files import exists, write_text


def check_trackers(names: Sequence[str]) -> None:
    """accelerate skips a tracker that isn't installed, which would lose a run's logs without a word."""
    from accelerate.tracking import get_available_trackers

    available = [str(tracker) for tracker in get_available_trackers()]
    if missing := [name for name in names if name not in available]:
        raise InputError(f"the tracker '{missing[0]}' is not installed. These are: {', '.join(available)}")


class Tracker:
    """Logs from the main process. What was logged after `resumed_at` is dropped, as it will be redone."""

    def __init__(self, accelerator: Any, folder: Path, names: Sequence[str], resumed_at: int) -> None:
        from accelerate.tracking import filter_trackers

        self.accelerator, self.path = accelerator, folder / "metrics.jsonl"
        self.board: Any = None
        if not accelerator.is_main_process:
            return
        lines = self.path.read_text().splitlines(keepends=True) if exists(self.path) else []
        kept = (line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= resumed_at)
        write_text(self.path, "".join(kept))
        accelerator.project_configuration.logging_dir = str(folder / "logs")
        accelerator.log_with = filter_trackers(list(names), str(folder / "logs"))
        accelerator.init_trackers("qspt", init_kwargs={"tensorboard": {"purge_step": resumed_at + 1}})
        if "tensorboard" in names:
            self.board = accelerator.get_tracker("tensorboard", unwrap=True)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        if self.accelerator.is_main_process:
            self.accelerator.log(dict(values), step=step)
            row = {name: value if math.isfinite(value) else None for name, value in values.items()}
            with self.path.open("a") as file:
                file.write(json.dumps({"step": step, **row}) + "\n")

    def audio(self, step: int, name: str, wave: np.ndarray, sample_rate: int) -> None:
        if self.board is not None:
            self.board.add_audio(name, wave.clip(-1, 1), step, sample_rate=sample_rate)

    def image(self, step: int, name: str, pixels: np.ndarray) -> None:
        """`pixels` is [height, width], from 0 to 1."""
        if self.board is not None:
            self.board.add_image(name, pixels, step, dataformats="HW")

    def close(self) -> None:
        for tracker in self.accelerator.trackers:
            tracker.finish()
