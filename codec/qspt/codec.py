"""Q-SPT behind the codec interface, and its folder on disk."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

from qspt.codec.interface import Codec
from qspt.codec.qspt.card import model_card
from qspt.codec.qspt.compression import Boundaries
from qspt.codec.qspt.config import InferenceOptions, QsptConfig, SavedConfig
from qspt.codec.qspt.merging import SimilarityMerging
from qspt.codec.qspt.model import QsptModel
from qspt.codec.qspt.semantic import SemanticEncoder
from qspt.codec.qspt.sensevoice import SenseVoice
from qspt.codec.qspt.whisper import Whisper
from qspt.codec.qspt.windows import FRAMES_PER_QUERY
from qspt.core.compiling import fast_kernels
from qspt.core.config import build_settings
from qspt.core.errors import InputError, loading
from qspt.core.files import read_versioned_json, staged_files, write_json
from qspt.core.hashing import by_content, hash_weights
from qspt.core.hub import model_file
from qspt.core.onednn import use_onednn
from qspt.core.progress import log
from qspt.core.weights import load_strictly, read_weights
from qspt.data.tokens import Tokens, Windowing

WEIGHTS = "model.safetensors"
PASS_SECONDS = {"cpu": 15.0, "gpu": 1200.0}  # A processor's threads wait for a batch's last pass.
FUSED_SECONDS = 300  # On a GPU, a pass this long means a job that repays compiling.
# In pairs of acoustic frames. So 40 s go whole, and a window is just under the 30 s of training.
WHOLE, CORE, CONTEXT = 250, 144, 20


def build_parts(
    config: QsptConfig, random_seed: int | None, option: str = "model.{}.model="
) -> tuple[QsptModel, SemanticEncoder]:
    """An untrained model and its frozen encoder, which has random weights if there is a `random_seed`.

    `option` is how the user names another frozen part, for the error if one can't be loaded.
    """
    part, random_init = config.semantic_encoder, random_seed is not None
    encoder: SemanticEncoder
    with (
        loading("semantic encoder", part.model, option.format("semantic_encoder")),
        torch.random.fork_rng(devices=[]),
    ):
        torch.default_generator.manual_seed(random_seed or 0)
        if part.kind == "whisper":
            encoder = Whisper(part, random_init)
        else:
            encoder = SenseVoice() if random_init else SenseVoice.from_pretrained(part.model)
    with loading("waveform pair", getattr(config.waveform, "model", "dac"), option.format("waveform")):
        return QsptModel(config, encoder.width), encoder.requires_grad_(False).eval()


def read_config(folder: str) -> SavedConfig:
    path = model_file(folder, "config.json")
    return build_settings(SavedConfig, read_versioned_json(path, SavedConfig.VERSION), str(path))


def frozen_digest(model: QsptModel, encoder: SemanticEncoder) -> str:
    return hash_weights(
        by_content({**encoder.state_dict(prefix="semantic."), **model.waveform.frozen_weights()})
    )


def _windowing(model: QsptModel) -> Windowing:
    units = 1 if model.compression.max_frame_length == 1 else FRAMES_PER_QUERY
    hop = model.waveform.hop * FRAMES_PER_QUERY // units
    return Windowing(hop=hop, whole=WHOLE * units, core=CORE * units, context=CONTEXT * units)


class QsptCodec(Codec):
    def __init__(
        self,
        model: QsptModel,
        encoder: SemanticEncoder,
        saved: SavedConfig,
        options: InferenceOptions | None = None,
    ) -> None:
        self.model, self.semantic_encoder, self.saved = model, encoder, saved
        self.inference = options or InferenceOptions()
        self.sample_rate, self.codebook_sizes = model.waveform.sample_rate, model.codebook_sizes
        self.max_frame_length = model.compression.max_frame_length
        self.random_init = saved.random_seed is not None
        self.frame_rate, threshold = model.acoustic_rate / FRAMES_PER_QUERY, self.inference.threshold
        if isinstance(merging := model.compression, SimilarityMerging):
            self.frame_rate = (
                merging.config.frame_rate if threshold is None else merging.frame_rate(threshold)
            )
        elif threshold is not None:
            raise InputError("the option `threshold` is only for a codec that uses similarity merging")
        self.windowing = _windowing(model)
        on_processor = model.standardize.mean.is_cpu
        self.concurrent, self.pass_seconds = on_processor, PASS_SECONDS["cpu" if on_processor else "gpu"]
        if self.inference.shared_boundaries and model.config.compression.kind != "query":
            raise InputError("the option `shared_boundaries` is only for a codec that uses queries")

    @classmethod
    def from_pretrained(
        cls, folder: str | Path, device: str | torch.device = "cpu", **options: Any
    ) -> "QsptCodec":
        """From a folder or hub id. `options` are those of `InferenceOptions`."""
        saved = read_config(str(folder))
        inference = build_settings(InferenceOptions, options, "codec options")
        with torch.random.fork_rng(devices=[]):
            model, encoder = build_parts(inference.relocate(saved.model), saved.random_seed, "{}=")
        if frozen_digest(model, encoder) != saved.frozen_digest:
            parts = model.config.frozen_parts()
            raise InputError(
                f"the frozen parts of {folder} ({', '.join(parts.values())}) don't hold the weights that it "
                f"was trained with. Say where those are with {' or '.join(f'{key}=' for key in parts)}."
            )
        load_strictly(model, read_weights(model_file(str(folder), WEIGHTS)), WEIGHTS)
        use_onednn(model)
        use_onednn(encoder)
        codec = cls(model.to(device).eval(), encoder.to(device), saved, inference)
        if codec.random_init:
            log.warning("%s is built on a semantic encoder with random weights (--random-init)", folder)
        return codec

    def save_pretrained(self, folder: str | Path) -> None:
        """Write what inference needs. The frozen parts are named, not copied."""
        vars(self).pop("fingerprint", None)  # Training may have changed the weights since it was cached.
        with staged_files(Path(folder), last="config.json") as stage:
            save_file({k: v.contiguous().cpu() for k, v in self.weights().items()}, stage / WEIGHTS)
            (stage / "README.md").write_text(model_card(self, self.saved), encoding="utf-8")
            write_json(stage / "config.json", self.saved.model_dump(mode="json"))

    def weights(self) -> Mapping[str, Tensor]:
        halved = dict(self.model.named_parameters()) if self.saved.model.half_weights else {}
        return {
            **self.model.state_dict(),
            **{name: weight.detach().half() for name, weight in halved.items()},
        }

    def settings(self) -> Mapping[str, Any]:
        chosen = self.inference.model_dump(exclude={"semantic_encoder", "waveform"}, exclude_defaults=True)
        # Without the defaults, so that a setting which a later version adds leaves the fingerprint alone.
        shape = self.saved.model.without_locations(exclude_defaults=True)
        return {**shape, "frozen": self.saved.frozen_digest, **chosen}

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.model.parameters())

    def code_vectors(self) -> list[Tensor]:
        fsq = self.model.semantic_quantizer.fsq
        digits = fsq.values(torch.arange(self.codebook_sizes[0], device=fsq.levels.device), torch.float32)
        return [digits, *(stage.scaled(stage.codebook.weight) for stage in self.model.rvq.stages)]

    def encoder_output(self, waves: Sequence[np.ndarray]) -> list[Tensor]:
        """The frozen encoder's features for waves at `sample_rate`."""
        return self.semantic_encoder(
            [self.semantic_encoder.prepare(wave, self.sample_rate) for wave in waves]
        )

    def encode_waves(self, waves: list[np.ndarray], n_q: int) -> list[Tokens]:
        model, threshold = self.model, self.inference.threshold
        waves = [model.padded(wave) for wave in waves]
        like = model.standardize.mean
        samples = [torch.from_numpy(np.require(wave, requirements="W")).to(like) for wave in waves]
        thresholds = None if threshold is None else (threshold,) * len(waves)
        with (
            self._fusing(sum(map(len, waves)) / self.sample_rate),
            torch.autocast(like.device.type, torch.bfloat16, self.inference.precision == "bf16"),
        ):
            semantic = model.semantic_features(self.encoder_output(waves))
            boundaries = Boundaries(self.inference.shared_boundaries, thresholds)
            compressed = model.compress(semantic, model.acoustic_features(samples), boundaries)
            codes = model.quantize(compressed, [n_q] * len(waves)).codes()
        lengths = compressed.frame_lengths
        return [
            Tokens(item.T.numpy(), frame_lengths=lengths[n].cpu().numpy() if lengths else None)
            for n, item in enumerate(codes.holding(codes.values.cpu()).items())
        ]

    def decode_tokens(self, tokens: list[Tokens]) -> list[np.ndarray]:
        def tensor(values: np.ndarray | None) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=self.model.standardize.mean.device)

        latent = self.model.embed([tensor(item.codes) for item in tokens])
        lengths = [tensor(item.frame_lengths) for item in tokens] if self.max_frame_length > 1 else None
        with self._fusing(sum(latent.lengths) / self.frame_rate):
            return [wave.cpu().numpy() for wave in self.model.synthesize(latent, lengths)]

    def _fusing(self, seconds: float) -> AbstractContextManager[None]:
        return fast_kernels() if not self.concurrent and seconds >= FUSED_SECONDS else nullcontext()
