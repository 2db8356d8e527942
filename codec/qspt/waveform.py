"""The pair that turns a wave into 12.5 Hz acoustic features, and features back into a wave."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from qspt.codec.mimi.network import MimiNetwork


class WaveformPair(nn.Module, ABC):
    sample_rate: int
    hop: int  # Samples per feature frame.
    width: int

    @abstractmethod
    def encode(self, waves: Sequence[Tensor]) -> list[Tensor]:
        """Each [samples] to [ceil(samples / hop), width]."""

    @abstractmethod
    def decode(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Each [frames, width] to [frames * hop]."""

    def frozen_weights(self) -> dict[str, Tensor]:
        """Pretrained weights, which are neither trained nor saved with the codec."""
        return {}

    def encode_in_bfloat16(self) -> None:
        """For a frozen pair whose features only train: give up exact codes for speed."""
        raise NotImplementedError

    def whole_frames(self, wave: Tensor) -> Tensor:
        return F.pad(wave, (0, -len(wave) % self.hop))


class MimiPair(WaveformPair):
    """Mimi's frozen encoder and decoder. The features are its latent after all its codebooks."""

    mimi: MimiNetwork

    def __init__(self, model: str) -> None:
        super().__init__()
        # Not a submodule, so that optimisers, checkpoints and `train()` leave it alone.
        vars(self)["mimi"] = MimiNetwork(model)
        config = self.mimi.model.config
        self.sample_rate, self.hop, self.width = config.sampling_rate, config.frame_size, config.hidden_size

    def _apply(self, fn: Callable, recurse: bool = True) -> Self:
        self.mimi._apply(fn)
        return self

    def frozen_weights(self) -> dict[str, Tensor]:
        return self.mimi.state_dict()

    def encode_in_bfloat16(self) -> None:
        self.mimi.encode_in_bfloat16()

    @torch.no_grad()
    def encode(self, waves: Sequence[Tensor]) -> list[Tensor]:
        with torch.autocast(waves[0].device.type, enabled=False):
            return [self.mimi.latent(self.mimi.codes(self.whole_frames(wave))) for wave in waves]

    def decode(self, features: Sequence[Tensor]) -> list[Tensor]:
        return [self.mimi.wave(item) for item in features]
