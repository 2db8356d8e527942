"""A fixed description of each code, from the codec's own vector for it. Similar codes get similar rows."""

import math

import torch
from torch import Tensor, nn

from qspt.codec import Codec
from qspt.core.errors import InputError

# Of the cosines, for vectors of length 1: from a slope across the codebook to a bump around a few codes.
FREQUENCIES = (1.0, 3.0)


def describe_codes(vectors: Tensor, count: int) -> Tensor:
    """[codes, any] to [codes, count], with entries of about unit size.

    The vectors' main directions and squared length let a head prefer codes near any one point. The rest are
    cosines of random projections, with which it can prefer several places at once.
    """
    vectors = vectors.double().cpu()
    centred = vectors - vectors.mean(0)
    directions = torch.linalg.eigh(centred.T @ centred).eigenvectors.flip(1)[:, : count // 2]
    points = centred @ directions
    points = points / points.square().sum(1).mean().sqrt().clamp(min=1e-30)
    waves, random = count - points.shape[1] - 1, torch.Generator().manual_seed(0)
    slopes = torch.randn(points.shape[1], waves, generator=random) * torch.linspace(*FREQUENCIES, waves)
    cosines = (points @ slopes.double() + 2 * math.pi * torch.rand(waves, generator=random)).cos()
    squared = points.square().sum(1, keepdim=True) - 1
    return torch.cat([points * points.shape[1] ** 0.5, squared, cosines * 2**0.5], dim=1).float()


class CodeFeatures(nn.Module):
    """One stream's features, [classes, count]. The last feature marks the end of speech, and no code."""

    values: Tensor

    def __init__(self, classes: int, count: int) -> None:
        super().__init__()
        self.register_buffer("values", torch.zeros(classes, count))

    def fill(self, vectors: Tensor) -> None:
        count = self.values.shape[1]
        self.values[: len(vectors), :-1] = describe_codes(vectors, count - 1)
        self.values[len(vectors) :, -1] = count**0.5
        self.values /= count**0.25  # Between what suits a table, a length of 1, and what suits a head.


def code_vectors(codec: Codec, streams: int) -> list[Tensor]:
    if (vectors := codec.code_vectors()) is None:
        raise InputError(f"code_features needs the vectors of the codes, and '{codec.name}' gives none")
    if tuple(map(len, vectors[:streams])) != codec.codebook_sizes[:streams]:
        raise InputError(f"'{codec.name}' does not give one vector for each code of each stream")
    return [stream.detach() for stream in vectors[:streams]]
