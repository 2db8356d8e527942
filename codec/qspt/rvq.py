"""The acoustic quantizer: residual stages with DAC's low-dimensional codebooks, searched by cosine."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm

from qspt.codec.qspt.config import RvqConfig
from qspt.core.device import at_least_float32
from qspt.core.onednn import product, runs_on_onednn

SEARCH_ROWS = 256


class RvqOutput(NamedTuple):
    quantized: Tensor  # [batch, T, dim]: the sum over each item's active stages.
    codes: Tensor  # [batch, T, stages]
    projected: Tensor  # [batch, T, stages, code_dim]: what each stage had to quantize.
    chosen: Tensor  # The same shape: the code vectors that it chose.


class RvqStage(nn.Module):
    def __init__(self, config: RvqConfig, dim: int) -> None:
        super().__init__()
        self.spherical = config.spherical
        self.project = weight_norm(nn.Linear(dim, config.code_dim))
        self.codebook = nn.Embedding(config.codebook_size, config.code_dim)
        self.restore = weight_norm(nn.Linear(config.code_dim, dim))

    def scaled(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors, dim=-1) if self.spherical else vectors

    @torch.no_grad()
    def nearest(self, projected: Tensor) -> Tensor:
        codebook = F.normalize(self.codebook.weight, dim=1)
        if not runs_on_onednn(projected):
            return (projected @ codebook.T).argmax(-1)
        # In parts that stay in the processor's cache, and with numpy's argmax, which is vectorised.
        parts = projected.flatten(0, -2).split(SEARCH_ROWS)
        codes = np.concatenate([product(part, codebook).numpy().argmax(-1) for part in parts])
        return torch.from_numpy(codes).view(projected.shape[:-1])


class Rvq(nn.Module):
    def __init__(self, config: RvqConfig, dim: int) -> None:
        super().__init__()
        self.stages: list[RvqStage] = nn.ModuleList(RvqStage(config, dim) for _ in range(config.stages))  # type: ignore[assignment]

    def forward(self, residual: Tensor, active: Tensor) -> RvqOutput:
        """residual: [batch, T, dim]. active: [batch, stages], true for the stages that each item keeps."""
        residual = at_least_float32(residual)
        quantized, parts = torch.zeros_like(residual), []
        with torch.autocast(residual.device.type, enabled=False):
            for number, stage in enumerate(self.stages):
                projected = stage.scaled(stage.project(residual))
                codes = stage.nearest(projected)
                chosen = stage.scaled(stage.codebook(codes))
                restored = stage.restore(chosen.detach() + (projected - projected.detach()))
                # Masked rather than skipped, so that every process uses every parameter at every step.
                quantized = quantized + restored * active[:, number, None, None]
                residual = residual - restored
                parts.append((codes, projected, chosen))
        return RvqOutput(quantized, *(torch.stack(column, dim=2) for column in zip(*parts)))

    def embed(self, codes: Tensor, active: Tensor) -> Tensor:
        """codes: [batch, T, stages] to [batch, T, dim]."""
        restored = [
            stage.restore(stage.scaled(stage.codebook(codes[..., n]))) for n, stage in enumerate(self.stages)
        ]
        return (torch.stack(restored, dim=2) * active[:, None, :, None]).sum(2)
