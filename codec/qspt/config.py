"""The shape of a Q-SPT model. The defaults are the paper's."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from qspt.core.config import Settings, merge
from qspt.core.errors import InputError

AtLeastTwo = Annotated[int, Field(ge=2)]


class SenseVoiceConfig(Settings):
    kind: Literal["sensevoice"] = "sensevoice"
    model: str = "FunAudioLLM/SenseVoiceSmall"


class WhisperConfig(Settings):
    kind: Literal["whisper"]
    model: str
    pool: PositiveInt = 3  # Averages Whisper's 50 Hz frames. Three gives SenseVoice's 16.7 Hz.


class DacConfig(Settings):
    kind: Literal["dac"] = "dac"
    encoder_width: PositiveInt = 32  # Doubles at each stride.
    decoder_width: PositiveInt = 1536  # Halves at each stride.
    strides: tuple[AtLeastTwo, ...] = Field(default=(4, 4, 5, 8, 2), min_length=1)

    @model_validator(mode="after")
    def _halves(self) -> Self:
        if self.decoder_width % 2 ** len(self.strides):
            raise ValueError(f"decoder_width must be a multiple of {2 ** len(self.strides)}")
        return self


class MimiPairConfig(Settings):
    kind: Literal["mimi"]
    model: str = "kyutai/mimi"


class AdapterConfig(Settings):
    """ConvNeXt blocks at the acoustic rate, inside a frozen waveform pair."""

    before: NonNegativeInt  # Blocks before the acoustic compressor, at its width.
    after: NonNegativeInt  # Blocks after the upsampler, at `width`.
    width: PositiveInt
    inner_width: PositiveInt


class QueryConfig(Settings):
    kind: Literal["query"] = "query"
    layers: PositiveInt = 3
    semantic_window: PositiveInt = 16
    acoustic_window: PositiveInt = 3
    shared_weights: bool = False  # One stack of twice the layers serves both streams.
    focused: bool = False  # Each head starts out looking at one nearby frame, not at its whole window.


class AverageConfig(Settings):
    kind: Literal["average"]


class MergeConfig(Settings):
    kind: Literal["merge"]
    layers: PositiveInt = 3
    upsampler_layers: PositiveInt = 1
    max_frame_length: AtLeastTwo = 8
    frame_rate: float = Field(6.25, gt=0)  # The threshold is calibrated to this on the training data.


class TransformerConfig(Settings):
    dim: PositiveInt = 512
    heads: PositiveInt = 8
    ffn_dim: PositiveInt = 2048
    reach: PositiveInt | None = None  # The furthest step that self-attention sees. None means all.

    @model_validator(mode="after")
    def _divides(self) -> Self:
        if self.dim % (2 * self.heads):
            raise ValueError("dim must be a multiple of twice the number of heads")
        return self


class FsqConfig(Settings):
    levels: tuple[Annotated[int, Field(ge=3)], ...] = Field(default=(8, 8, 8, 8, 8), min_length=1)
    blocks: PositiveInt = 4  # ConvNeXt blocks on each side of the quantizer.
    width: PositiveInt = 768
    inner_width: PositiveInt = 2048
    normalize: bool = False  # A layer norm before the digits, so that a high rate can't saturate them.


class RvqConfig(Settings):
    stages: PositiveInt = 7
    codebook_size: AtLeastTwo = 4096
    code_dim: PositiveInt = 8
    spherical: bool = False  # Inputs and codes have length 1, as the cosine search takes them to.


class QsptConfig(Settings):
    semantic_encoder: SenseVoiceConfig | WhisperConfig = Field(SenseVoiceConfig(), discriminator="kind")
    # Scale each semantic feature by its mean and deviation in the training data.
    standardize: bool = False
    waveform: DacConfig | MimiPairConfig = Field(DacConfig(), discriminator="kind")
    adapters: AdapterConfig | None = None
    # Pad each wave with silence to whole tokens, so that the two streams' windows never drift apart.
    whole_tokens: bool = False
    half_weights: bool = False  # Save the weights as float16. They are loaded and run as float32.
    compression: QueryConfig | AverageConfig | MergeConfig = Field(QueryConfig(), discriminator="kind")
    transformer: TransformerConfig = TransformerConfig()
    fsq: FsqConfig = FsqConfig()
    rvq: RvqConfig = RvqConfig()

    @model_validator(mode="after")
    def _adapts_a_frozen_pair(self) -> Self:
        if self.adapters and self.waveform.kind == "dac":
            raise ValueError("adapters are for a frozen waveform pair. Set model.adapters=null")
        return self

    def frozen_parts(self) -> dict[str, str]:
        """The hub id or folder of each pretrained part."""
        parts = {"semantic_encoder": self.semantic_encoder, "waveform": self.waveform}
        return {key: part.model for key, part in parts.items() if hasattr(part, "model")}

    def with_locations(self, locations: dict[str, str]) -> "QsptConfig":
        moved = {key: {"model": location} for key, location in locations.items()}
        return QsptConfig.model_validate(merge(self.model_dump(), moved))

    def without_locations(self, exclude_defaults: bool = False) -> dict[str, Any]:
        """The settings, less the names of the frozen parts: their weights identify them."""
        names = {"semantic_encoder": {"model"}, "waveform": {"model"}}
        settings = self.model_dump(mode="json", exclude=names, exclude_defaults=exclude_defaults)
        return {key: value for key, value in settings.items() if value != {}}


class SavedConfig(Settings):
    """A codec folder's `config.json`."""

    VERSION: ClassVar[int] = 1

    format_version: int = VERSION
    model_type: Literal["qspt"] = "qspt"
    model: QsptConfig
    frozen_digest: str
    random_seed: int | None = None  # Set if the semantic encoder has random weights.
    training: dict[str, Any] = {}  # For people to read. It doesn't affect the codec.


class InferenceOptions(Settings):
    """The `key=value` words that a Q-SPT codec takes."""

    shared_boundaries: bool = False
    threshold: float | None = Field(default=None, ge=-1, le=1)
    precision: Literal["fp32", "bf16"] = "fp32"  # Of encoding. The quantizers and decoding stay in fp32.
    # Where the frozen parts are now. They must hold the weights that the codec was trained with.
    semantic_encoder: str | None = None
    waveform: str | None = None

    def relocate(self, config: QsptConfig) -> QsptConfig:
        given = self.model_dump(include={"semantic_encoder", "waveform"}, exclude_none=True)
        if given.keys() - config.frozen_parts().keys():
            raise InputError("the option `waveform` is only for a codec with a frozen waveform pair")
        return config.with_locations(given)
