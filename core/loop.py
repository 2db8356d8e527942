"""The loop that both trainers run: step, log, validate, save, and stop cleanly when asked to."""

import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

import numpy as np
import torch
from pydantic import PositiveInt

from qspt.core.checkpoint import Checkpoints
from qspt.core.config import Settings
from qspt.core.errors import InputError, Stopped
from qspt.core.progress import log, progress
from qspt.core.run import claim_folder
from qspt.core.tracking import Tracker


class LoopSettings(Settings):
    """None of these changes the weights at any given step, so all may differ when a run resumes."""

    steps: PositiveInt
    log_every: PositiveInt = 50
    valid_every: PositiveInt = 1000
    save_every: PositiveInt = 1000
    keep_checkpoints: PositiveInt = 2
    trackers: tuple[str, ...] = ("tensorboard",)


class Trainer(Protocol):
    """A model's side of the loop. Every process calls every method, in the same order."""

    def train_step(self, step: int) -> Mapping[str, float]:
        """Make update number `step`, counted from 1. The progress bar shows the value named `loss`."""

    def validate(self, step: int, tracker: Tracker) -> Mapping[str, float]:
        """Score held-out data, if there is any."""

    def state(self) -> dict[str, Any]:
        """As JSON, what accelerate does not save, such as the position in the data."""

    def load_state(self, state: Mapping[str, Any]) -> None: ...

    def export(self, step: int) -> None:
        """Write the model for inference into the run's folder."""


def on_main_process[T](accelerator: Any, work: Callable[[], T]) -> T:
    """Do `work` once. Every process gets its result, or its `InputError`, so that none is left waiting."""
    from accelerate.utils import broadcast_object_list

    outcome: Any = None
    if accelerator.is_main_process:
        try:
            outcome = work()
        except InputError as error:
            outcome = error
    [outcome] = broadcast_object_list([outcome])
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


@contextmanager
def claim_folder_once(accelerator: Any, folder: Path) -> Iterator[None]:
    """`claim_folder` on behalf of all of a job's processes."""
    with ExitStack() as held:
        on_main_process(accelerator, lambda: held.enter_context(claim_folder(folder)))
        yield


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if main else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _agreed_signal(accelerator: Any, received: list[int]) -> int:
    """The signal that any process has had, or 0. All must stop at the same step."""
    mine = torch.tensor([received[0] if received else 0], device=accelerator.device)
    return int(accelerator.gather(mine).max())


def run_loop(accelerator: Any, trainer: Trainer, settings: LoopSettings, folder: Path, seed: int) -> None:
    """Train up to `settings.steps`, from the last checkpoint in `folder` if there is one."""
    checkpoints = Checkpoints(accelerator, folder / "checkpoints", settings.keep_checkpoints)
    done = 0
    history: dict[str, list[float]] = defaultdict(list)  # Each step's values since the last logged mean.
    if saved := checkpoints.restore():
        done = saved["step"]
        if done > settings.steps:
            raise InputError(f"{folder} has already trained for {done} steps, more than {settings.steps}")
        trainer.load_state(saved["trainer"])
        history.update(saved.get("history", {}))
        if accelerator.is_main_process:
            log.info("Resuming after step %d", done)
    tracker = Tracker(accelerator, folder, settings.trackers, done)
    bar = progress(None, "train", total=settings.steps, initial=done, disable=not accelerator.is_main_process)
    try:
        with _noting_signals() as received, bar:
            for step in range(done + 1, settings.steps + 1):
                # Each step's random state follows from its number, so a resumed run can't lose it.
                entropy = np.random.SeedSequence([seed, step, accelerator.process_index])
                torch.manual_seed(int(entropy.generate_state(1, np.uint64)[0]))
                start = time.perf_counter()
                values = trainer.train_step(step)
                for name, value in {**values, "step_seconds": time.perf_counter() - start}.items():
                    history[name].append(value)
                if "loss" in values:
                    bar.set_postfix(loss=f"{values['loss']:.3f}", refresh=False)
                bar.update()

                last = step == settings.steps
                if last or step % settings.log_every == 0:
                    tracker.scalars(step, {f"train/{name}": fmean(v) for name, v in history.items()})
                    history.clear()
                if (last or step % settings.valid_every == 0) and (scores := trainer.validate(step, tracker)):
                    tracker.scalars(step, {f"valid/{name}": value for name, value in scores.items()})
                stop = _agreed_signal(accelerator, received)
                if last or stop or step % settings.save_every == 0:
                    checkpoints.save(step, {"trainer": trainer.state(), "history": history})
                    if not last:
                        trainer.export(step)
                if stop and not last:
                    raise Stopped(stop, step)
            # Outside the loop, so that a run killed after its last checkpoint still gets its export.
            trainer.export(settings.steps)
    finally:
        tracker.close()
