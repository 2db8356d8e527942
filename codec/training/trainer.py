"""The codec's side of the training loop."""

from collections.abc import Generator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object

from qspt.codec.qspt.codec import QsptCodec
from qspt.codec.training.batches import Batch, BatchMaker, Source, sample_batches, training_batches
from qspt.codec.training.step import Updater
from qspt.codec.training.usage import count_codes
from qspt.codec.training.validation import Scorer, validate
from qspt.core.errors import TrainingError
from qspt.core.progress import log
from qspt.core.run import Failure, write_failures
from qspt.core.tracking import Tracker
from qspt.data.batching import Position
from qspt.data.index import CorpusIndex

MAX_SKIPPED = 10  # Steps in a row. More means that the run has diverged or the audio is gone.


@dataclass
class CodecTrainer:
    codec: QsptCodec
    updater: Updater
    maker: BatchMaker
    source: Source
    valid_index: CorpusIndex | None
    score: Scorer | None
    out: Path
    failures: dict[str, Failure] = field(default_factory=dict)  # By id.
    position: Position = field(default_factory=Position)
    skipped: int = 0
    _batches: Generator[tuple[Batch, Position], None, None] | None = None

    def _next_batch(self) -> Batch:
        accelerator, settings = self.updater.accelerator, self.updater.settings
        if self._batches is None:
            place = accelerator.process_index, accelerator.num_processes
            self._batches = training_batches(
                self.source,
                settings.data.batch_seconds,
                settings.seed,
                self.position,
                *place,
            )
        batch, self.position = next(self._batches)
        return batch.to(accelerator.device)

    def train_step(self, step: int) -> Mapping[str, float]:
        accelerator, batch = self.updater.accelerator, self._next_batch()
        result = self.updater(batch, step)
        self.note(gather_object(batch.failures))
        if not result.applied:
            self._note_skipped(step, [example.id for example in batch.examples if example.id], result.finite)
            return {"skipped": 1}
        self.skipped = 0
        codes = result.codes if batch.seconds.any() else result.codes[:0]
        counts = accelerator.reduce(count_codes(codes, self.codec.codebook_sizes), "sum")
        usage = self.updater.generator.recent_usage.update(counts, step)
        return {**result.values, **usage, "skipped": 0}

    def _note_skipped(self, step: int, ids: list[str], finite: bool) -> None:
        batches = gather_object([(finite, ids)])
        # A gradient that is not finite has spread to all processes, so then any batch may be the cause.
        blamed = [name for ok, names in batches if not ok or all(ok for ok, _ in batches) for name in names]
        cause = (
            f"the loss or gradient of step {step} was not finite" if blamed else "its audio could not be read"
        )
        self.note([Failure(name, cause) for name in blamed], announce=False)
        self.skipped += 1
        if self.updater.accelerator.is_main_process:
            log.warning(
                "Skipped step %d: %s. %s", step, cause, f"Its batch: {', '.join(blamed)}" if blamed else ""
            )
            write_failures(self.out, list(self.failures.values()))
        if self.skipped >= MAX_SKIPPED:
            raise TrainingError(
                f"{MAX_SKIPPED} steps in a row were skipped, the last because {cause}. "
                f"See {self.out / 'failures.jsonl'}. The last checkpoint is unharmed."
            )

    def note(self, failures: list[Failure], announce: bool = True) -> None:
        for failure in failures:
            if announce and failure.id not in self.failures and self.updater.accelerator.is_main_process:
                log.warning("Left out %s: %s", failure.id, failure.cause)
            self.failures.setdefault(failure.id, failure)

    def validate(self, step: int, tracker: Tracker) -> Mapping[str, float]:
        if self.valid_index is None:
            return {}
        accelerator, settings = self.updater.accelerator, self.updater.settings
        share = slice(accelerator.process_index, None, accelerator.num_processes)
        seconds, clips = settings.data.batch_seconds, settings.loop.valid_clips
        batches = sample_batches(self.valid_index, self.maker, seconds, clips, share)
        values, failures = validate(self.updater, batches, self.score, tracker, step)
        self.note(failures)
        if accelerator.is_main_process and "mel" in values:
            log.info("Step %d: validation mel loss %.3f", step, values["mel"])
        return values

    def state(self) -> dict[str, Any]:
        failures = [asdict(failure) for failure in self.failures.values()]
        return {"position": list(self.position), "skipped": self.skipped, "failures": failures}

    def load_state(self, state: Mapping[str, Any]) -> None:
        self.position, self.skipped = Position(*state["position"]), state["skipped"]
        self.note([Failure(**failure) for failure in state["failures"]], announce=False)

    def export(self, step: int) -> None:
        if self.updater.accelerator.is_main_process:
            saved = self.codec.saved.model_copy(
                update={"training": {**self.codec.saved.training, "steps": step}}
            )
            QsptCodec(self.codec.model, self.codec.semantic_encoder, saved).save_pretrained(self.out)
            write_failures(self.out, list(self.failures.values()))

    def close(self) -> None:
        if self._batches is not None:
            self._batches.close()
