"""A speech LM's folder, which holds all that inference needs except the codec that it names."""

import json
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from safetensors.torch import save_file
from tokenizers import Tokenizer

from qspt.core.cards import listing
from qspt.core.config import Settings, build_settings
from qspt.core.device import DTYPES, Precision
from qspt.core.errors import InputError, loading
from qspt.core.files import read_versioned_json, staged_files, write_json
from qspt.core.hashing import hash_weights
from qspt.core.weights import load_strictly, read_weights
from qspt.data.text import Normalizer
from qspt.data.tokens import CodecRecord
from qspt.slm.backbone import lm_from_config, read_lm_config
from qspt.slm.layout import Layout
from qspt.slm.lora import ADAPTER, add_lora, merge_lora, save_adapter_config, split_adapter
from qspt.slm.network import SpeechNetwork
from qspt.slm.settings import LoraSettings
from qspt.slm.tokenizer import TextTokenizer

FORMAT_VERSION = 1
CONFIG, LM_CONFIG, WEIGHTS = "config.json", "lm_config.json", "model.safetensors"
TOKENIZER, SEEN = "tokenizer.json", "trained_on.npy"
# What an LM's config says about where it came from, and not about what it computes.
_PROVENANCE = ("_name_or_path", "architectures", "dtype", "transformers_version")
_OPTIONAL = {"longest_frames", "longest_text", "voice_frames", "lora"}


class ModelConfig(Settings):
    """The contents of `config.json`. Saving fills in `parameters` and `fingerprint`."""

    format_version: int = FORMAT_VERSION
    model_type: Literal["qspt-slm"] = "qspt-slm"
    base_lm: str
    random_init: bool
    seed: int
    steps: int = 0
    normalizer: Normalizer
    layout: Layout
    codec: CodecRecord
    frames_per_token: PositiveFloat  # In the training data. Generation's length caps follow from it.
    # The longest training rows. Longer input goes in pieces.
    longest_frames: PositiveInt | None = None
    longest_text: PositiveInt | None = None
    voice_frames: NonNegativeInt = 0  # Of a voice prompt. 0 if the model takes none.
    code_features: NonNegativeInt = 0
    lora: LoraSettings | None = None
    precision: Precision = "fp32"  # Of training, and of the saved weights.
    parameters: int = 0
    fingerprint: str = ""

    def random_init_notice(self) -> str | None:
        if self.random_init:
            return f"This model's LM began with random weights (--random-init, seed {self.seed})."
        return "This model's codec was built on random weights." if self.codec.random_init else None


class ModelParts(NamedTuple):
    config: ModelConfig
    network: SpeechNetwork
    tokenizer: TextTokenizer
    seen: np.ndarray  # The sorted `utterance_key` of every training row.


def _tied_names(network: SpeechNetwork) -> dict[str, str]:
    """Each further name of a shared weight, with the name that it is stored under."""
    stored = {weight: name for name, weight in network.named_parameters()}
    names = network.named_parameters(remove_duplicate=False)
    return {name: stored[weight] for name, weight in names if name != stored[weight]}


def _fingerprint(parts: ModelParts, weights: Mapping[str, torch.Tensor]) -> str:
    lm_config = json.loads(parts.network.lm.config.to_json_string(use_diff=False))
    settings = [
        parts.config.model_dump(mode="json", include={"normalizer", "layout", "frames_per_token"}),
        parts.config.codec.fingerprint,
        json.loads(parts.tokenizer.backend.to_str()),
        {key: value for key, value in lm_config.items() if key not in _PROVENANCE},
    ]
    if optional := parts.config.model_dump(include=_OPTIONAL, exclude_defaults=True):
        settings.append(optional)
    return hash_weights(weights, settings)


def save_model(folder: Path, parts: ModelParts, weights: Mapping[str, torch.Tensor]) -> None:
    """`weights` is the network's whole state, which a sharded network does not hold itself."""
    tied, dtype = _tied_names(parts.network), DTYPES[parts.config.precision]
    weights = {
        name: tensor.detach().to("cpu", dtype if tensor.is_floating_point() else None).contiguous()
        for name, tensor in weights.items()
        if name not in tied
    }
    parameters = sum(weights[name].numel() for name, _ in parts.network.named_parameters())
    config = parts.config.model_copy(
        update={"parameters": parameters, "fingerprint": _fingerprint(parts, weights)}
    )
    with staged_files(folder, CONFIG) as stage:
        plain, adapter = split_adapter(weights)
        if config.lora:
            save_adapter_config(parts.network.lm, stage)
            save_file(adapter, stage / ADAPTER, {"format": "pt"})
        save_file(plain, stage / WEIGHTS, {"format": "pt"})
        parts.network.lm.config.to_json_file(stage / LM_CONFIG, use_diff=False)
        parts.tokenizer.backend.save(str(stage / TOKENIZER))
        np.save(stage / SEEN, parts.seen)
        (stage / "README.md").write_text(_card(config), encoding="utf-8")
        write_json(stage / CONFIG, config.model_dump(mode="json"))


def read_config(folder: str | Path) -> ModelConfig:
    path = Path(folder) / CONFIG
    if not Path(folder).is_dir():
        raise InputError(f"{folder}: no such folder")
    if not path.is_file():
        raise InputError(f"{folder} is not a speech LM: it has no {CONFIG}. `qspt train-slm` makes one.")
    values = read_versioned_json(path, FORMAT_VERSION)
    if (kind := values.get("model_type")) != "qspt-slm":
        raise InputError(f"{folder} is not a speech LM: its model_type is {kind!r}")
    return build_settings(ModelConfig, values, str(path))


def build_network(
    config: ModelConfig,
    lm_config: Any,
    weights: Mapping[str, torch.Tensor],
    device: torch.device,
    dtype: torch.dtype,
) -> SpeechNetwork:
    """For inference. `weights` are as `split_adapter` leaves them, and the adapter is not yet added."""
    from transformers.initialization import no_init_weights

    with no_init_weights(), device:
        network = SpeechNetwork(lm_from_config(lm_config, dtype), config.layout, config.code_features)
    network.lm.tie_weights()
    network.cast(dtype)
    tied = {name: weights[kept] for name, kept in _tied_names(network).items() if kept in weights}
    load_strictly(network, {**weights, **tied}, WEIGHTS)
    return network.eval()


def load_parts(
    folder: Path,
    config: ModelConfig,
    device: torch.device,
    dtype: torch.dtype | None = None,
    merge: bool | None = None,
) -> ModelParts:
    dtype = dtype or (torch.float32 if device.type == "cpu" else DTYPES[config.precision])
    if merge is None:
        merge = dtype == torch.float32  # bf16 would round small updates away.
    with loading("speech LM", str(folder), "MODEL"):
        for name in (LM_CONFIG, WEIGHTS, TOKENIZER, SEEN, *[ADAPTER] * bool(config.lora)):
            if not (folder / name).is_file():
                raise FileNotFoundError(f"the folder has no {name}")
        network = build_network(
            config, read_lm_config(folder / LM_CONFIG), read_weights(folder / WEIGHTS), device, dtype
        )
        if config.lora:
            add_lora(network.lm, config.lora, read_weights(folder / ADAPTER))
            if merge:
                merge_lora(network.lm)
                config = config.model_copy(update={"lora": None})
        tokenizer = TextTokenizer(Tokenizer.from_file(str(folder / TOKENIZER)), config.layout.text_end)
        return ModelParts(config, network.eval(), tokenizer, np.load(folder / SEEN, allow_pickle=False))


def copy_for_inference(
    parts: ModelParts, weights: Mapping[str, torch.Tensor], device: torch.device
) -> ModelParts:
    """A whole network, from the gathered `weights` of a sharded one."""
    config, (plain, adapter) = parts.config, split_adapter(weights)
    network = build_network(
        config, deepcopy(parts.network.lm.config), plain, device, DTYPES[config.precision]
    )
    if config.lora:
        add_lora(network.lm, config.lora, adapter)
    return parts._replace(network=network.eval())


def describe_model(folder: str | Path) -> dict[str, Any]:
    """Facts for `qspt info`, as JSON. No weights are read."""
    return _facts(read_config(folder))


def _facts(config: ModelConfig) -> dict[str, Any]:
    return {
        **config.model_dump(include={"base_lm", "parameters", "steps", "seed", "normalizer", "fingerprint"}),
        "random_init": config.random_init or config.codec.random_init,
        "codec": config.codec.name,
        "codec_fingerprint": config.codec.fingerprint,
        "frame_rate": config.codec.frame_rate,
        "codebook_sizes": list(config.layout.codebook_sizes),
        "duration_head": config.layout.max_frame_length > 1,
        "voice_prompts": bool(config.voice_frames),
        "code_features": config.code_features,
        "lora_rank": config.lora.rank if config.lora else 0,
        "precision": config.precision,
    }


def _card(config: ModelConfig) -> str:
    facts = _facts(config) | {"base_lm": Path(config.base_lm).name, "codec": Path(config.codec.name).name}
    listed = listing(facts)
    paragraphs = [
        "---\ntags: [qspt, automatic-speech-recognition, text-to-speech]\n---",
        "# Speech LM",
        "A language model trained jointly on ASR and TTS with qspt.",
        config.random_init_notice(),
        listed.rstrip(),
        'Run it with `qspt transcribe FOLDER clip.wav` or `qspt speak FOLDER "some text" --out speech.wav`.',
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"
