"""The semantic quantizer: finite scalar quantization between two ConvNeXt stacks."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from qspt.codec.qspt.config import FsqConfig
from qspt.codec.qspt.convnext import ConvNeXt
from qspt.codec.qspt.sequences import Padded
from qspt.core.device import at_least_float32


class Fsq(nn.Module):
    """Rounds each of a few bounded values to one of its levels. The first is the code's lowest digit."""

    levels: Tensor
    places: Tensor

    def __init__(self, levels: Sequence[int]) -> None:
        super().__init__()
        places = [math.prod(levels[:digit]) for digit in range(len(levels))]
        self.register_buffer("levels", torch.tensor(levels), persistent=False)
        self.register_buffer("places", torch.tensor(places), persistent=False)

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """[..., digits] to rounded values from -1 to 1, with a straight-through gradient, and codes [...]."""
        reach = (self.levels - 1).to(z.dtype) * 0.999 / 2
        offset = (1 - self.levels % 2) / 2  # An even number of levels has one more below zero than above.
        bounded = torch.tanh(z + torch.atanh(offset / reach)) * reach - offset
        rounded = bounded.detach().round()
        # In integers: bf16 and fp16 can't count to 32,768.
        codes = ((rounded.nan_to_num().long() + self.levels // 2) * self.places).sum(-1)
        return (rounded + (bounded - bounded.detach())) / (self.levels // 2), codes

    def values(self, codes: Tensor, dtype: torch.dtype) -> Tensor:
        half = self.levels // 2
        return (codes[..., None] // self.places % self.levels - half).to(dtype) / half


class SemanticQuantizer(nn.Module):
    def __init__(self, config: FsqConfig, dim: int) -> None:
        super().__init__()
        width, digits = config.width, len(config.levels)
        self.widen = weight_norm(nn.Linear(dim, width))
        self.before = ConvNeXt(width, config.inner_width, config.blocks)
        self.norm = nn.LayerNorm(width, elementwise_affine=False) if config.normalize else nn.Identity()
        self.to_digits, self.from_digits = nn.Linear(width, digits), nn.Linear(digits, width)
        self.fsq = Fsq(config.levels)
        self.after = ConvNeXt(width, config.inner_width, config.blocks)
        self.narrow = weight_norm(nn.Linear(width, dim))

    def forward(self, semantic: Padded) -> tuple[Tensor, Tensor]:
        """H^s [batch, T, dim] to its quantized form and its codes [batch, T]."""
        x = self.before(semantic.holding(at_least_float32(self.widen(semantic.values))))
        with torch.autocast(x.device.type, enabled=False):
            values, codes = self.fsq(self.to_digits(self.norm(x)))
        return self._restore(semantic.holding(values)), codes

    def embed(self, codes: Padded) -> Tensor:
        return self._restore(codes.holding(self.fsq.values(codes.values, self.from_digits.weight.dtype)))

    def _restore(self, values: Padded) -> Tensor:
        return self.narrow(self.after(values.holding(at_least_float32(self.from_digits(values.values)))))
