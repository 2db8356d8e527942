"""The settings of `train-codec`. `presets/paper.yaml` has the paper's values, and the defaults suit it."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from qspt.codec.qspt.config import QsptConfig
from qspt.core.config import Settings
from qspt.core.device import Precision
from qspt.core.loop import LoopSettings
from qspt.data.text import Normalizer

PRESETS = Path(__file__).parents[1] / "presets"
Fraction = Annotated[float, Field(ge=0, lt=1)]
FftSize = Annotated[int, Field(ge=32, multiple_of=4)]


class LossWeights(Settings):
    """The lambdas of equations 4 and 5. A loss with weight 0 is not computed."""

    mel: NonNegativeFloat
    adversarial: NonNegativeFloat
    feature_matching: NonNegativeFloat
    codebook: NonNegativeFloat
    commitment: NonNegativeFloat
    text: NonNegativeFloat
    query_reconstruction: NonNegativeFloat
    feature_reconstruction: NonNegativeFloat
    latent: NonNegativeFloat = 0  # Not in the paper: the error in a frozen waveform pair's latent.

    @property
    def needs_discriminators(self) -> bool:
        return bool(self.adversarial or self.feature_matching)

    @property
    def needs_waves(self) -> bool:
        return bool(self.mel) or self.needs_discriminators


class TextSettings(Settings):
    tokenizer: str
    normalizer: Normalizer = "lower"


class DiscriminatorSettings(Settings):
    periods: tuple[PositiveInt, ...] = Field(min_length=1)
    period_channels: tuple[PositiveInt, ...] = Field(min_length=1)
    fft_sizes: tuple[FftSize, ...]
    spectrum_channels: PositiveInt
    # The discriminators hear this many seconds of each utterance, from a random start. None means all.
    crop_seconds: float | None = Field(None, ge=0.05)


class DataSettings(Settings):
    batch_seconds: PositiveFloat  # For each process.
    max_seconds: PositiveFloat  # Longer utterances are left out.
    # Quantizer dropout: the relative odds that the decoder gets 1, 2, ... streams. None means equal odds.
    stream_odds: tuple[NonNegativeFloat, ...] | None = None


class FeatureSettings(Settings):
    """Train on crops of the frozen parts' features, which are computed once."""

    crop_seconds: PositiveFloat
    speeds: tuple[
        Annotated[float, Field(ge=0.5, le=2)], ...
    ] = ()  # Each utterance also comes at one of these.
    transcribed: PositiveInt = 2  # Whole utterances in each batch, for the text loss.
    cache: Path | None = None  # Runs may share one. None means `.features` in the run's folder.


class MuonSettings(Settings):
    """Muon in place of AdamW for the generator's hidden matrices, at the same learning rate."""

    iterations: PositiveInt = 5
    weight_decay: NonNegativeFloat = 0


class OptimizerSettings(Settings):
    lr: PositiveFloat
    final_lr_ratio: float = Field(ge=0, le=1)
    warmup_steps: NonNegativeInt
    decay_steps: PositiveInt  # Apart from `loop.steps`, so that a run can be lengthened.
    discriminator_lr: PositiveFloat
    betas: tuple[Fraction, Fraction]
    weight_decay: NonNegativeFloat
    clip_norm: PositiveFloat
    muon: MuonSettings | None = None

    def generator_lr(self, step: int) -> float:
        """A linear warm-up times a cosine that ends at `final_lr_ratio`."""
        cosine = (1 + math.cos(math.pi * min(1, step / self.decay_steps))) / 2
        warm = min(1, step / max(1, self.warmup_steps))
        return self.lr * warm * (self.final_lr_ratio + (1 - self.final_lr_ratio) * cosine)


class CodecLoopSettings(LoopSettings):
    valid_clips: PositiveInt = 200  # Spread evenly over the validation data.
    fast_kernels: bool = False  # Changes rounding only, so it too may differ when a run resumes.


class TrainSettings(Settings):
    model: QsptConfig
    loss: LossWeights
    text: TextSettings
    discriminators: DiscriminatorSettings
    feature_decoder_blocks: NonNegativeInt = 2
    # How far the latent loss follows the frozen decoder's sensitivity. 0 weighs all directions the same.
    sensitivity_power: float = Field(0.5, ge=0, le=1)
    data: DataSettings
    features: FeatureSettings | None = None
    optimizer: OptimizerSettings
    loop: CodecLoopSettings
    precision: Literal[Precision, "auto"] = "fp32"  # auto is bf16 where the hardware has it.
    seed: int = Field(0, ge=0, lt=2**63)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.loss.text and self.model.compression.kind != "query":
            raise ValueError("the text loss runs through the query compressor. Set loss.text=0")
        if not self.loss.mel and not self.loss.latent:
            raise ValueError("loss.mel (or loss.latent) must be above 0, or nothing trains the decoder")
        if self.loss.latent and self.model.waveform.kind == "dac":
            raise ValueError("loss.latent needs a frozen waveform pair, such as model.waveform.kind=mimi")
        if self.features and self.loss.needs_waves:
            raise ValueError(
                "the mel and adversarial losses need waves, not cached features. Set features=null"
            )
        odds, streams = self.data.stream_odds, 1 + self.model.rvq.stages
        if odds is not None and (len(odds) != streams or not any(odds)):
            raise ValueError(f"data.stream_odds needs {streams} numbers, one for each stream, and not all 0")
        return self

    def deciding(self, chosen_only: bool = False) -> dict[str, Any]:
        """The settings that decide the weights, and so may not change when a run resumes."""
        free: Any = {"loop": True, "features": {"cache"}}
        return self.model_dump(mode="json", exclude=free, exclude_defaults=chosen_only)
