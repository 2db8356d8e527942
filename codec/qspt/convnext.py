"""Temporal ConvNeXt blocks, which look three frames each way."""

from torch import Tensor, nn
from torch.nn import functional as F

from qspt.codec.qspt.sequences import Padded


class ConvNeXtBlock(nn.Module):
    def __init__(self, width: int, inner_width: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv1d(width, width, 7, padding=3, groups=width)
        self.norm = nn.LayerNorm(width, eps=1e-6)
        self.up, self.down = nn.Linear(width, inner_width), nn.Linear(inner_width, width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        # As an image with its channels last, which is how `x` lies in memory.
        image, layer = (x * mask)[:, None].permute(0, 3, 1, 2), self.depthwise
        mixed = F.conv2d(image, layer.weight[:, :, None], layer.bias, padding=(0, 3), groups=layer.groups)
        mixed = mixed.permute(0, 2, 3, 1).squeeze(1)
        return x + self.down(F.gelu(self.up(self.norm(mixed))))


class ConvNeXt(nn.Module):
    """[batch, time, width] to the same."""

    def __init__(self, width: int, inner_width: int, blocks: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(ConvNeXtBlock(width, inner_width) for _ in range(blocks))

    def forward(self, frames: Padded) -> Tensor:
        x, mask = frames.values, frames.mask()[..., None]
        for block in self.blocks:
            x = block(x, mask)
        return x
