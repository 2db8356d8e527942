"""A whole `train-codec` run: check the input, build the parts, and hand them to the loop."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate import DistributedDataParallelKwargs
from accelerate.utils import broadcast

from qspt.codec.qspt.codec import QsptCodec, build_parts, frozen_digest
from qspt.codec.qspt.config import SavedConfig
from qspt.codec.training.adversarial import Discriminators
from qspt.codec.training.batches import BatchMaker, Recordings, Source
from qspt.codec.training.calibration import (
    calibrate,
    calibrate_latents,
    encode_sample,
    needs_calibration,
    sample_latents,
)
from qspt.codec.training.config import TrainSettings
from qspt.codec.training.corpora import TRAIN_INDEX, VALID_INDEX, index_corpora
from qspt.codec.training.crops import Crops
from qspt.codec.training.feature_cache import FeatureCache
from qspt.codec.training.finetuning import reuse_training_parts, start_from
from qspt.codec.training.generator import Generator
from qspt.codec.training.step import Updater
from qspt.codec.training.text import TextTokenizer
from qspt.codec.training.trainer import CodecTrainer
from qspt.codec.training.validation import Scorer
from qspt.core.checkpoint import saved_checkpoints
from qspt.core.device import accelerator_for, chosen_precision
from qspt.core.errors import InputError
from qspt.core.loop import claim_folder_once, on_main_process, run_loop
from qspt.core.progress import log
from qspt.core.run import Failure, check_settings, record_settings, recorded_settings, without_later_defaults
from qspt.core.tracking import check_trackers
from qspt.data.batching import spread
from qspt.data.corpus import Corpus
from qspt.data.index import CorpusIndex

COMMAND = "train-codec"
CALIBRATION_CLIPS = 100
FEATURES = ".features"  # Hidden, as it is filled before the folder is recorded as a run's.


def build_updater(
    accelerator: Any, codec: QsptCodec, tokenizer: TextTokenizer | None, settings: TrainSettings
) -> tuple[Updater, BatchMaker]:
    """Add the training-only parts to `codec`."""
    model, encoder = codec.model.train(), codec.semantic_encoder
    generator = Generator(model, encoder, settings, tokenizer.size if tokenizer else 0)
    discriminators = Discriminators(settings.discriminators) if settings.loss.needs_discriminators else None
    streams, odds = len(codec.codebook_sizes), settings.data.stream_odds
    maker = BatchMaker(encoder, tokenizer, codec.sample_rate, streams, odds, model.padded)
    return Updater(accelerator, generator, discriminators, encoder, settings), maker


def new_codec(settings: TrainSettings, random_init: bool = False) -> QsptCodec:
    """An untrained codec, whose weights follow from `settings.seed`."""
    folders = {
        k: str(Path(v).resolve()) for k, v in settings.model.frozen_parts().items() if Path(v).is_dir()
    }
    config, random_seed = settings.model.with_locations(folders), settings.seed if random_init else None
    torch.manual_seed(settings.seed)
    model, encoder = build_parts(config, random_seed)
    saved = SavedConfig(model=config, frozen_digest=frozen_digest(model, encoder), random_seed=random_seed)
    return QsptCodec(model, encoder, saved)


def train_codec(
    settings: TrainSettings,
    corpora: Sequence[Corpus],
    out: Path,
    *,
    valid: Corpus | None = None,
    init: str | None = None,
    random_init: bool = False,
    score: Scorer | None = None,
) -> list[Failure]:
    """Train on all of `corpora`, shuffled together, and leave a codec in `out`. Called again, it resumes."""
    check_trackers(settings.loop.trackers)
    # The buffers are the same on all processes, and sending them would stall on validation's unequal shares.
    sharing = DistributedDataParallelKwargs(broadcast_buffers=False, gradient_as_bucket_view=True)
    precision = chosen_precision(settings.precision, out)
    with accelerator_for(precision, kwargs_handlers=[sharing]) as accelerator:
        if accelerator.distributed_type in ("DEEPSPEED", "FSDP"):
            raise InputError(
                "the codec trains with plain data parallelism. Launch it without DeepSpeed or FSDP."
            )
        tokenizer = TextTokenizer(settings.text) if settings.loss.text else None
        codec = new_codec(settings, random_init)
        origin = start_from(init, codec) if init else None
        updater, maker = build_updater(accelerator, codec, tokenizer, settings)

        record: dict[str, Any] = settings.deciding() | {"precision": precision}
        del record["text"]["tokenizer"]  # Like the frozen parts, it is known by its content.
        record |= {"model": {**codec.saved.model.without_locations(), "frozen": codec.saved.frozen_digest}}
        record |= {"tokenizer": tokenizer and tokenizer.digest()}
        record |= {"init": origin, "random_init": random_init}
        once = partial(on_main_process, accelerator)

        with claim_folder_once(accelerator, out), _removing_indexes(accelerator, out):
            earlier, chosen = once(lambda: recorded_settings(out)), settings.deciding(chosen_only=True)
            record = without_later_defaults(record, earlier, chosen)
            once(lambda: check_settings(out, COMMAND, record, unknown=["corpora"]))
            summary, unreadable = once(lambda: index_corpora(settings, corpora, valid, out))
            index = CorpusIndex(out / TRAIN_INDEX)
            source, unusable = _source(updater, codec, maker, index, out)
            if not saved_checkpoints(out / "checkpoints"):
                _first_start(updater, codec, index, source, init)
            once(lambda: record_settings(out, COMMAND, {**record, "corpora": summary.digest}))

            facts: dict[str, Any] = {"data": [Path(corpus.source).resolve().name for corpus in corpora]}
            facts |= {"hours": round(summary.seconds / 3600, 2)}
            facts |= {"fine-tuned from": origin} if origin else {}
            facts |= {"text normalizer": settings.text.normalizer} if tokenizer else {}
            codec.saved = codec.saved.model_copy(update={"training": facts})
            if random_init and accelerator.is_main_process:
                log.warning("The semantic encoder has random weights (--random-init, seed %d)", settings.seed)

            held_out = CorpusIndex(out / VALID_INDEX) if valid else None
            with closing(CodecTrainer(codec, updater, maker, source, held_out, score, out)) as trainer:
                trainer.note(unreadable, announce=False)
                trainer.note(unusable)
                run_loop(accelerator, trainer, settings.loop, out, settings.seed)
    return list(trainer.failures.values())


@contextmanager
def _removing_indexes(accelerator: Any, out: Path) -> Iterator[None]:
    """They can take gigabytes, and each start builds them again."""
    try:
        yield
    finally:
        if accelerator.is_main_process:
            for name in (TRAIN_INDEX, VALID_INDEX):
                (out / name).unlink(missing_ok=True)


def _source(
    updater: Updater, codec: QsptCodec, maker: BatchMaker, index: CorpusIndex, out: Path
) -> tuple[Source, list[Failure]]:
    """The training items, and the rows that gave none."""
    accelerator, settings = updater.accelerator, updater.settings.features
    if settings is None:
        return Recordings(index, maker), []
    folder = settings.cache or out / FEATURES
    cache = FeatureCache(folder, codec, settings.speeds, accelerator.mixed_precision == "bf16")
    entries, failures = cache.fill(index, accelerator)
    return Crops(entries, index, maker, settings, codec.model.acoustic_rate), failures


def _first_start(
    updater: Updater, codec: QsptCodec, index: CorpusIndex, source: Source, init: str | None
) -> None:
    latent_loss, rows = updater.generator.latent_loss, index.rows(spread(len(index), CALIBRATION_CLIPS))

    def measure() -> None:
        cached = (
            source.sample(CALIBRATION_CLIPS, updater.accelerator.device) if isinstance(source, Crops) else []
        )
        if not init and needs_calibration(codec):
            calibrate(codec, [(s, len(a)) for s, a in cached] or encode_sample(codec, rows))
        if latent_loss or codec.model.adapters:
            latents = [features.acoustic for features in cached] or sample_latents(codec, rows)
            calibrate_latents(codec, latent_loss, latents, new=not init)

    if init:
        reuse_training_parts(init, updater.generator, updater.discriminators)
    on_main_process(updater.accelerator, measure)
    broadcast([*codec.model.buffers(), *(latent_loss.buffers() if latent_loss else ())])
