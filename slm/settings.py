"""What a `train-slm` preset holds."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from qspt.core.config import Settings
from qspt.core.device import Precision
from qspt.core.loop import LoopSettings
from qspt.data.text import Normalizer

PRESETS = Path(__file__).parent / "presets"
SCRATCH = "scratch"
Fraction = Annotated[float, Field(ge=0, lt=1)]


class ScratchSettings(Settings):
    """The Llama-style LM that `lm: scratch` builds. Its tokenizer is trained on the data's text."""

    width: PositiveInt = 128
    layers: PositiveInt = 3
    heads: PositiveInt = 4
    mlp_width: PositiveInt = 384
    vocab_size: int = Field(default=512, gt=256)  # At most. Every byte and the end token are always there.

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the number of heads")
        return self


class OptimSettings(Settings):
    """AdamW. The rate rises linearly, falls along a cosine until `decay_steps`, and then stays."""

    lr: PositiveFloat
    warmup_steps: NonNegativeInt
    decay_steps: PositiveInt
    final_lr_ratio: float = Field(default=0.1, ge=0, le=1)
    betas: tuple[Fraction, Fraction] = (0.9, 0.95)
    weight_decay: NonNegativeFloat = 0.01
    clip_norm: PositiveFloat = 1.0

    def lr_at(self, step: int) -> float:
        if step <= self.warmup_steps:
            return self.lr * step / self.warmup_steps
        done = min(1, (step - self.warmup_steps) / max(1, self.decay_steps - self.warmup_steps))
        ratio = self.final_lr_ratio
        return self.lr * (ratio + (1 - ratio) * (1 + math.cos(math.pi * done)) / 2)


class NoiseSettings(Settings):
    """The chance that a speech code is hidden, or swapped for a random one, in the input. Targets stay."""

    drop: Fraction = 0.0
    replace: Fraction = 0.0


class LoraSettings(Settings):
    rank: PositiveInt = 16
    alpha: PositiveInt = 32  # An adapter's output is scaled by alpha / rank.


class VoiceSettings(Settings):
    """Some TTS samples begin with a stretch of another utterance by the same speaker."""

    seconds: PositiveFloat = 3.0
    probability: float = Field(default=0.5, gt=0, le=1)


class SlmLoopSettings(LoopSettings):
    valid_transcripts: NonNegativeInt = 64  # Held-out rows that are transcribed, for the word error rate.
    valid_clips: NonNegativeInt = 4  # Held-out texts that are spoken, for TensorBoard.
    fast_kernels: bool = False  # Compile the LM's layers on a GPU.


class TrainSettings(Settings):
    lm: str
    scratch: ScratchSettings = ScratchSettings()
    normalizer: Normalizer = "lower"
    batch_size: int = Field(gt=0, multiple_of=2)  # Samples per update over all processes: half ASR, half TTS.
    micro_batch_size: PositiveInt  # Samples in one forward pass, on average: more if they are short.
    recompute: bool = False  # Keep only each layer's input for the backward pass.
    lora: LoraSettings | None = None
    code_features: Annotated[int, Field(ge=8, le=4096)] | None = None
    voice: VoiceSettings | None = None
    tts_weight: PositiveFloat = 1.0
    first_stream_weight: PositiveFloat = 1.0  # Within the TTS loss, against each other stream.
    noise: NoiseSettings = NoiseSettings()
    precision: Literal[Precision, "auto"] = "fp32"  # auto is bf16 where the hardware has it.
    seed: int = Field(default=0, ge=0, lt=2**63)
    optim: OptimSettings
    loop: SlmLoopSettings

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.lm != SCRATCH and self.scratch != ScratchSettings():
            raise ValueError(f"the scratch settings have no effect on {self.lm}: they need lm={SCRATCH}")
        if self.lora and self.lm == SCRATCH:
            raise ValueError("lora would freeze an LM that knows nothing. Name a pretrained one with lm=NAME")
        return self

    def deciding(self, chosen_only: bool = False) -> dict[str, Any]:
        """The settings that decide the weights, and so may not change when a run resumes."""
        free = {"loop", "micro_batch_size", "recompute"}
        return self.model_dump(mode="json", exclude=free, exclude_defaults=chosen_only)
