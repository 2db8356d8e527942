"""Equations 2 and 3 and the RVQ losses. Each gives a value per item, [batch], from its own frames only.

A squared norm is a mean over frames and dimensions, as in the codecs whose weights the paper follows.
"""

import math

from torch import Tensor, nn
from torch.nn import functional as F

from qspt.codec.qspt.convnext import ConvNeXt
from qspt.codec.qspt.rvq import RvqOutput
from qspt.codec.qspt.sequences import Padded, stretch
from qspt.core.device import at_least_float32


def _mean_square(frames: Padded, target: Tensor) -> Tensor:
    squares = F.mse_loss(at_least_float32(frames.values), at_least_float32(target), reduction="none")
    return frames.holding(squares).means()


def query_reconstruction_loss(quantized: Padded, unquantized: Tensor) -> Tensor:
    """L_QRec. Both are [batch, T, dim], and no gradient reaches `unquantized`."""
    return _mean_square(quantized, unquantized.detach())


class FeatureDecoder(nn.Module):
    """D: a transposed convolution to at least the features' rate, a stretch to their length, and ConvNeXt."""

    def __init__(
        self, dim: int, inner_width: int, width: int, features_per_token: float, blocks: int
    ) -> None:
        super().__init__()
        factor = math.ceil(features_per_token)
        self.up = nn.ConvTranspose1d(dim, dim, factor, stride=factor)
        self.blocks, self.out = ConvNeXt(dim, inner_width, blocks), nn.Linear(dim, width)

    def forward(self, tokens: Padded, lengths: list[int]) -> Padded:
        """[batch, T, dim] to [batch, T_s, width]."""
        # The kernel is as long as the stride, so the convolution is one product.
        fine = (tokens.values @ self.up.weight.mT.flatten(1)).view(len(lengths), -1, len(self.up.weight))
        fine = fine + self.up.get_parameter("bias")
        frames = Padded(fine, [count * self.up.stride[0] for count in tokens.lengths])
        if frames.lengths != lengths:
            frames = Padded.of([stretch(item, length) for item, length in zip(frames.items(), lengths)])
        return frames.holding(self.out(self.blocks(frames)))


def feature_reconstruction_loss(decoder: FeatureDecoder, quantized: Padded, features: Padded) -> Tensor:
    """L_FRec. quantized: [batch, T, dim]; features: F^s, [batch, T_s, width]."""
    return _mean_square(decoder(quantized, features.lengths), features.values)


def _over_active_stages(difference: Tensor, active: Tensor, lengths: list[int]) -> Tensor:
    return Padded((difference.square().mean(3) * active[:, None]).sum(2), lengths).means()


def codebook_loss(rvq: RvqOutput, active: Tensor, lengths: list[int]) -> Tensor:
    """L_cb: moves the chosen codes to their inputs. `active` is [batch, stages]."""
    return _over_active_stages(rvq.chosen - rvq.projected.detach(), active, lengths)


def commitment_loss(rvq: RvqOutput, active: Tensor, lengths: list[int]) -> Tensor:
    """L_cm: moves the inputs to their codes. Its value is always that of L_cb; only the gradient differs."""
    return _over_active_stages(rvq.projected - rvq.chosen.detach(), active, lengths)
