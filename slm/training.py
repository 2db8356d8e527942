"""From a token dataset to a speech LM's folder."""

import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from accelerate import DistributedDataParallelKwargs

from qspt.codec import Codec, load_recorded_codec
from qspt.codec.loading import is_factory
from qspt.core.device import DTYPES, accelerator_for, chosen_precision
from qspt.core.errors import InputError
from qspt.core.loop import claim_folder_once, on_main_process, run_loop
from qspt.core.progress import log
from qspt.core.run import check_settings, record_settings, recorded_settings, without_later_defaults
from qspt.core.tracking import check_trackers
from qspt.data.token_dataset import TokenDataset
from qspt.slm.backbone import build_backbone
from qspt.slm.code_features import code_vectors
from qspt.slm.examples import Examples, transcripts, write_examples
from qspt.slm.folder import ModelConfig, ModelParts
from qspt.slm.layout import MARKERS, VOICE, Layout
from qspt.slm.memory import report_for
from qspt.slm.network import SpeechNetwork
from qspt.slm.settings import TrainSettings
from qspt.slm.tokenizer import TextTokenizer
from qspt.slm.trainer import SlmTrainer
from qspt.slm.validation import Samples, WordErrorRate


def train_slm(
    settings: TrainSettings,
    data: TokenDataset,
    out: Path,
    valid: TokenDataset | None = None,
    random_init: bool = False,
    **options: Any,
) -> None:
    """Train in `out`, or resume there. `options` are those of `trainer_for`."""
    with trainer_for(settings, data, out, valid, random_init, **options) as trainer:
        run_loop(trainer.accelerator, trainer, settings.loop, out, settings.seed)


@contextmanager
def trainer_for(
    settings: TrainSettings,
    data: TokenDataset,
    out: Path,
    valid: TokenDataset | None = None,
    random_init: bool = False,
    codec: Callable[[], Codec] | None = None,
    wer: WordErrorRate | None = None,
) -> Iterator[SlmTrainer]:
    """`codec` loads the data's codec, if that is not where it was. `wer` scores validation's transcripts."""
    _check_inputs(settings, data, valid)
    if "PYTORCH_ALLOC_CONF" not in os.environ:  # Passes of many shapes would fragment a nearly full card.
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    precision = chosen_precision(settings.precision, out)
    settings = settings.model_copy(update={"precision": precision})
    load_codec = cache(codec or partial(load_recorded_codec, data.info.codec, device="cpu"))
    record = {**settings.deciding(), "random_init": random_init, "tokens": data.digest()}
    record["codec"] = data.info.codec.fingerprint
    sharing = DistributedDataParallelKwargs(broadcast_buffers=False)  # No buffer changes in training.
    with (
        accelerator_for(precision, kwargs_handlers=[sharing]) as accelerator,
        claim_folder_once(accelerator, out),
    ):
        once = partial(on_main_process, accelerator)
        record = without_later_defaults(record, once(lambda: recorded_settings(out)), settings.deciding(True))
        once(lambda: check_settings(out, "train-slm", record))  # Before the LM takes its time to load.
        audible = bool(valid) and once(lambda: _can_listen(settings, data, codec is not None, load_codec))
        vectors = code_vectors(load_codec(), data.info.n_q) if settings.code_features else []
        network, tokenizer = _build_network(accelerator, settings, data, random_init, vectors)
        with _cache_folder(accelerator, out / ".examples") as folder:
            prepare = partial(_prepare, accelerator, network, tokenizer, settings)
            train = prepare(data, folder / "train.arrow")
            parts = ModelParts(
                _config(settings, data, network, train, random_init), network, tokenizer, train.keys()
            )
            train.check_fits(network.context, parts.config.voice_frames)
            held_out = None
            if valid is not None:
                speaker = load_codec() if audible and accelerator.is_main_process else None
                loop = settings.loop if audible else settings.loop.model_copy(update={"valid_clips": 0})
                held_out = Samples(prepare(valid, folder / "valid.arrow"), loop, wer, speaker)
                held_out.examples.check_fits(network.context)
            once(lambda: record_settings(out, "train-slm", record))
            if accelerator.is_main_process:
                _announce(accelerator, parts, settings, train)
            yield SlmTrainer(accelerator, parts, settings, train, held_out, out)


def _can_listen(settings: TrainSettings, data: TokenDataset, given: bool, load: Callable[[], Codec]) -> bool:
    """Whether validation speaks. If so the codec loads now, and not after hours of training."""
    if not settings.loop.valid_clips or "tensorboard" not in settings.loop.trackers:
        return False
    if is_factory(data.info.codec.name) and not given:
        log.warning("Validation will have no audio. For that, give the codec's factory again with --codec.")
        return False
    try:
        load()
    except InputError as error:
        raise InputError(f"{error} Or validate without audio: loop.valid_clips=0.") from error
    return True


def _config(
    settings: TrainSettings, data: TokenDataset, network: SpeechNetwork, train: Examples, random_init: bool
) -> ModelConfig:
    if settings.voice and not train.has_pairs():
        raise InputError(
            f"voice prompts need speakers with two utterances or more, and {data.folder} has none"
        )
    return ModelConfig(
        base_lm=settings.lm,
        random_init=random_init,
        seed=settings.seed,
        normalizer=settings.normalizer,
        layout=network.layout,
        codec=data.info.codec,
        frames_per_token=train.frames_per_token(),
        longest_frames=train.longest("frames"),
        longest_text=train.longest("text_tokens"),
        voice_frames=math.ceil(settings.voice.seconds * data.info.codec.frame_rate) if settings.voice else 0,
        code_features=settings.code_features or 0,
        lora=settings.lora,
        precision="bf16" if settings.precision == "bf16" else "fp32",
    )


def _check_inputs(settings: TrainSettings, data: TokenDataset, valid: TokenDataset | None) -> None:
    for dataset in (data,) if valid is None else (data, valid):
        if not any(transcripts(dataset, settings.normalizer)):
            raise InputError(f"{dataset.folder} has no text, which ASR and TTS both need")
    if valid is not None:
        ours, theirs = data.info.codec.fingerprint, valid.info.codec.fingerprint
        if ours != theirs:
            raise InputError(
                f"--valid comes from the codec with fingerprint {theirs}, but --data from {ours}"
            )
        if valid.info.n_q < data.info.n_q:
            raise InputError(f"--valid has {valid.info.n_q} streams, but --data has {data.info.n_q}")
    check_trackers(settings.loop.trackers)


def _build_network(
    accelerator: Any,
    settings: TrainSettings,
    data: TokenDataset,
    random_init: bool,
    vectors: list[torch.Tensor],
) -> tuple[SpeechNetwork, TextTokenizer]:
    from transformers.integrations.deepspeed import unset_hf_deepspeed_config

    # Under ZeRO-3 transformers would shard the LM at once, but the speech tables take their scale from it.
    unset_hf_deepspeed_config()
    torch.manual_seed(settings.seed)
    # ZeRO makes its own float32 masters, from weights that need not fit one GPU.
    zero = accelerator.state.deepspeed_plugin is not None
    dtype = DTYPES[settings.precision] if zero else torch.float32
    with accelerator.device if random_init and not zero else nullcontext():
        lm, tokenizer = build_backbone(settings, transcripts(data, settings.normalizer), random_init, dtype)
        layout = Layout(
            codebook_sizes=data.codebook_sizes,
            max_frame_length=data.info.codec.max_frame_length,
            text_end=tokenizer.end,
            markers=(*MARKERS, VOICE) if settings.voice else MARKERS,
        )
        network = SpeechNetwork(lm, layout, settings.code_features or 0)
    network.init_speech_weights(vectors)
    return network, tokenizer


@contextmanager
def _cache_folder(accelerator: Any, folder: Path) -> Iterator[Path]:
    try:
        yield folder
    finally:
        if accelerator.is_main_process:
            shutil.rmtree(folder, ignore_errors=True)


def _prepare(
    accelerator: Any,
    network: SpeechNetwork,
    tokenizer: TextTokenizer,
    settings: TrainSettings,
    dataset: TokenDataset,
    path: Path,
) -> Examples:
    on_main_process(
        accelerator, lambda: write_examples(path, dataset, network.layout, tokenizer, settings.normalizer)
    )
    return Examples(path, network.layout)


def _announce(accelerator: Any, parts: ModelParts, settings: TrainSettings, train: Examples) -> None:
    millions = sum(weight.numel() for weight in parts.network.parameters() if weight.requires_grad) / 1e6
    log.info("Training %.1fM parameters (LM: %s) on %d utterances", millions, settings.lm, len(train))
    length = train.mean_positions() + parts.config.voice_frames / 2
    log.info(report_for(accelerator, parts.network, settings, length))
    if notice := parts.config.random_init_notice():
        log.warning(notice)
