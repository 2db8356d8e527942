"""Between the features of frozen parts and the compressors' own width and scale."""

import torch
from torch import Tensor, nn

from qspt.codec.qspt.config import AdapterConfig
from qspt.codec.qspt.convnext import ConvNeXt
from qspt.codec.qspt.sequences import Padded
from qspt.core.device import at_least_float32


class Standardize(nn.Module):
    """Does nothing until `fit` has been called."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def fit(self, frames: Tensor) -> None:
        self.mean.copy_(frames.mean(0))
        self.deviation.copy_(frames.std(0, correction=0).clamp(min=1e-3))

    def forward(self, frames: Tensor) -> Tensor:
        return (frames - self.mean) / self.deviation

    def undo(self, frames: Tensor) -> Tensor:
        return frames * self.deviation + self.mean


def projection(width: int, out: int) -> nn.Module:
    """The paper's parts all have one width. Other frozen parts need a projection."""
    return nn.Identity() if width == out else nn.Linear(width, out)


class LatentAdapters(nn.Module):
    """A trained waveform pair suits its features to the quantizers. For a frozen pair, these blocks do."""

    def __init__(self, config: AdapterConfig, width: int, dim: int) -> None:
        super().__init__()
        self.standardize = Standardize(width)
        self.narrow, self.encoder = nn.Linear(width, dim), ConvNeXt(dim, config.inner_width, config.before)
        self.widen, self.out = nn.Linear(dim, config.width), nn.Linear(config.width, width)
        self.decoder = ConvNeXt(config.width, config.inner_width, config.after)

    def encode(self, features: Padded) -> Tensor:
        """F^a [batch, T_a, width] to [batch, T_a, dim]."""
        x = at_least_float32(self.narrow(self.standardize(features.values)))
        return self.encoder(features.holding(x))

    def decode(self, frames: Padded) -> Tensor:
        """The upsampler's output [batch, T_a, dim] to [batch, T_a, width]."""
        x = self.decoder(frames.holding(at_least_float32(self.widen(frames.values))))
        return self.standardize.undo(self.out(x))
