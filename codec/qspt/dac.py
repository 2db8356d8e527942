"""The DAC encoder and decoder. Between stages an utterance is [1, time, channels]."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from qspt.codec.pieces import Pieces
from qspt.codec.qspt.config import DacConfig
from qspt.codec.qspt.convolution import Conv, UpConv
from qspt.codec.qspt.sequences import Packing
from qspt.codec.qspt.snake import Snake
from qspt.codec.qspt.waveform import WaveformPair
from qspt.core.device import at_least_float32

KERNEL = 7
DILATIONS = (1, 3, 9)
REACH = KERNEL // 2 * max(DILATIONS)  # The widest padding of any convolution.
INPUT_GAIN = 30  # At the start. It brings speech to about unit size, or the biases soon drown it.
FINE_STAGES = 2
PIECE = 8192  # Samples.


class ResidualUnit(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.snake1, self.conv1 = Snake(channels), Conv(channels, channels, KERNEL, dilation=dilation)
        self.snake2, self.conv2 = Snake(channels), Conv(channels, channels, 1)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        y = self.conv2(self.snake2(self.conv1(self.snake1(x, packing)), packing))
        return y.add_(x) if y.is_inference() else y + x


class EncoderStage(nn.Module):
    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.units = nn.ModuleList(ResidualUnit(channels, dilation) for dilation in DILATIONS)
        self.snake, self.down = Snake(channels), Conv(channels, 2 * channels, 2 * stride, stride)

    def forward(self, items: list[Tensor]) -> list[Tensor]:
        packing = Packing.plan(items, max(REACH, self.stride), align=self.stride)
        x = packing.join(items)
        for unit in self.units:
            x = unit(x, packing)
        return packing.downsampled(self.stride).split(self.down(self.snake(x, packing)))


class DecoderStage(nn.Module):
    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.snake, self.up = Snake(channels), UpConv(channels, channels // 2, stride)
        self.units = nn.ModuleList(ResidualUnit(channels // 2, dilation) for dilation in DILATIONS)

    def forward(self, items: list[Tensor]) -> list[Tensor]:
        packing = Packing.plan(items, math.ceil(REACH / self.stride))
        x = self.up(self.snake(packing.join(items), packing))
        packing = packing.upsampled(self.stride)
        for unit in self.units:
            x = unit(x, packing)
        return packing.split(x)


class EdgeConv(nn.Module):
    """The first or last convolution of a stack. The last has a Snake before it."""

    def __init__(self, channels: int, out: int, kernel: int, last: bool = False, gain: float = 1) -> None:
        super().__init__()
        self.snake, self.conv = Snake(channels) if last else None, Conv(channels, out, kernel, gain=gain)

    def forward(self, items: list[Tensor]) -> list[Tensor]:
        packing = Packing.plan(items, KERNEL // 2)
        x = packing.join(items)
        return packing.split(self.conv(self.snake(x, packing) if self.snake else x))


def _inferring_on_processor(items: list[Tensor]) -> bool:
    return items[0].is_cpu and torch.is_inference_mode_enabled()


class DacPair(WaveformPair):
    sample_rate = 16_000

    def __init__(self, config: DacConfig, width: int) -> None:
        super().__init__()
        self.hop, self.width = math.prod(config.strides), width
        narrow, wide, depth = config.encoder_width, config.decoder_width, len(config.strides)
        fine = config.strides[:FINE_STAGES]
        self.fine_stages, self.fine_hop = len(fine), math.prod(fine)
        # How far those stages see to each side, in samples and then in their last frames.
        hops = [math.prod(fine[:level]) for level in range(len(fine))]
        reach = KERNEL // 2 + sum(
            hop * (KERNEL // 2 * sum(DILATIONS) + stride) for hop, stride in zip(hops, fine)
        )
        self.fine_reach = math.ceil(reach / self.fine_hop)
        self.encoder = nn.Sequential(
            EdgeConv(1, narrow, KERNEL, gain=INPUT_GAIN),
            *(EncoderStage(narrow << level, stride) for level, stride in enumerate(config.strides)),
            EdgeConv(narrow << depth, width, 3, last=True),
        )
        self.decoder = nn.Sequential(
            EdgeConv(width, wide, KERNEL),
            *(DecoderStage(wide >> level, stride) for level, stride in enumerate(reversed(config.strides))),
            EdgeConv(wide >> depth, 1, KERNEL, last=True),
        )

    def encode(self, waves: Sequence[Tensor]) -> list[Tensor]:
        items = [self.whole_frames(wave)[None, :, None] for wave in waves]
        fine, coarse = self.encoder[: 1 + self.fine_stages], self.encoder[1 + self.fine_stages :]
        return [item[0] for item in self._coarsely(coarse, self._finely(fine, items, self.fine_hop))]

    def decode(self, features: Sequence[Tensor]) -> list[Tensor]:
        coarse, fine = self.decoder[: -1 - self.fine_stages], self.decoder[-1 - self.fine_stages :]
        items = self._finely(fine, self._coarsely(coarse, [item[None] for item in features]), 1)
        return [at_least_float32(item).flatten().tanh() for item in items]

    def _coarsely(self, layers: nn.Module, items: list[Tensor]) -> list[Tensor]:
        """A tile of `fourier` is wider than a gap, and would pass a loud item's rounding on to the next."""
        return [layers([item])[0] for item in items] if _inferring_on_processor(items) else layers(items)

    def _finely(self, layers: nn.Module, items: list[Tensor], hop: int) -> list[Tensor]:
        """The layers nearest the wave hold most of the activations, which a processor keeps in its cache."""
        if not _inferring_on_processor(items):
            return layers(items)
        pieces = Pieces(
            max(PIECE // self.fine_hop, 4 * self.fine_reach), self.fine_reach, self.fine_reach, hop
        )
        return [pieces.run(lambda x: layers([x[None]])[0][0], item[0])[None] for item in items]
