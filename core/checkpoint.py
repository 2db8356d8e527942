"""Resumable checkpoints. One has its final name only when it is whole, and only then are old ones pruned."""

import shutil
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from qspt.core.errors import InputError, TrainingError, first_line
from qspt.core.files import read_versioned_json, sync, write_json

FORMAT_VERSION = 1


def saved_checkpoints(folder: Path) -> list[Path]:
    """The whole checkpoints in `folder`, oldest first."""
    steps = (path for path in folder.glob("step-*") if path.name[5:].isdigit())
    return sorted(steps, key=checkpoint_step)


def checkpoint_step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("step-"))


class Checkpoints:
    """`folder/step-N` holds accelerate's state and `trainer.json`. All processes call each method."""

    def __init__(self, accelerator: Any, folder: Path, keep: int) -> None:
        self.accelerator, self.folder, self.keep = accelerator, folder, keep

    def save(self, step: int, state: dict[str, Any]) -> None:
        try:
            self._save(step, state)
        except (OSError, RuntimeError, SafetensorError) as error:  # Each library's word for a full disk.
            raise TrainingError(
                f"can't save step {step} in {self.folder}: {first_line(error)}. "
                "The same command resumes from the last whole checkpoint."
            ) from error

    def _save(self, step: int, state: dict[str, Any]) -> None:
        partial, trash = self.folder / ".partial", self.folder / ".pruned"
        if self.accelerator.is_main_process:
            for leftover in (partial, trash):
                shutil.rmtree(leftover, ignore_errors=True)
            partial.mkdir(parents=True)
        self.accelerator.wait_for_everyone()
        self.accelerator.save_state(str(partial))
        self.accelerator.wait_for_everyone()
        if self.accelerator.is_main_process:
            write_json(partial / "trainer.json", {"format_version": FORMAT_VERSION, "step": step, **state})
            for path in [*partial.rglob("*"), partial]:
                sync(path)
            partial.rename(self.folder / f"step-{step:08d}")
            sync(self.folder)
            for old in saved_checkpoints(self.folder)[: -self.keep]:
                # Renamed first, so that a half-deleted checkpoint is never taken for a whole one.
                shutil.rmtree(old.rename(trash))
        self.accelerator.wait_for_everyone()

    def restore(self) -> dict[str, Any] | None:
        """Load the newest checkpoint, if there is one, and return its step and state."""
        saved = saved_checkpoints(self.folder)
        if not saved:
            return None
        state = read_versioned_json(saved[-1] / "trainer.json", FORMAT_VERSION)
        try:
            # Otherwise a GPU must hold the optimiser's state twice.
            options = {} if self.accelerator.state.deepspeed_plugin else {"map_location": "cpu"}
            self.accelerator.load_state(str(saved[-1]), **options)
        except Exception as error:
            raise InputError(
                f"can't resume from {saved[-1]}: {first_line(error)}. "
                "Move it away to resume from the checkpoint before it."
            ) from error
        return state
