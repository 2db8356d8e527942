"""The LSGAN and feature-matching losses. Each is one value per item, summed over the discriminators."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from qspt.codec.qspt.kernels import fused
from qspt.codec.training.config import DiscriminatorSettings
from qspt.codec.training.discriminators import FeatureMap, PeriodDiscriminator, ResolutionDiscriminator
from qspt.core.device import at_least_float32


def levelled(waves: Sequence[Tensor]) -> list[Tensor]:
    """Each wave with no DC and a peak of 0.8, so that loudness alone tells the discriminators nothing."""
    centred = [wave - wave.mean() for wave in waves]
    return [0.8 * wave / (wave.abs().max() + 1e-9) for wave in centred]


def least_squares(scores: FeatureMap, target: float) -> Tensor:
    return scores.packing.means((at_least_float32(scores.values).flatten(2) - target).square().mean((0, 2)))


@fused
def _distance_by_frame(a: Tensor, b: Tensor) -> Tensor:
    return at_least_float32(a - b).abs().mean(1)


def feature_distance(real: FeatureMap, fake: FeatureMap) -> Tensor:
    frames = (side.values.flatten(2).flatten(0, 1) for side in (real, fake))
    return fake.packing.means(_distance_by_frame(*frames).view(len(fake.values), -1).mean(0))


class Discriminators(nn.Module):
    def __init__(self, settings: DiscriminatorSettings) -> None:
        super().__init__()
        periods = [PeriodDiscriminator(period, settings.period_channels) for period in settings.periods]
        spectra = [ResolutionDiscriminator(size, settings.spectrum_channels) for size in settings.fft_sizes]
        self.members = nn.ModuleList([*periods, *spectra])

    def forward(self, real: Sequence[Tensor], fake: Sequence[Tensor]) -> Tensor:
        """The discriminators' own loss: real speech should score 1 and reconstructions 0."""
        both, count = levelled([*real, *(wave.detach() for wave in fake)]), len(real)
        losses = []
        for member in self.members:
            *_, scores = member(both)
            losses.append(least_squares(scores, 1)[:count] + least_squares(scores, 0)[count:])
        return torch.stack(losses).sum(0)

    def generator_losses(self, real: Sequence[Tensor], fake: Sequence[Tensor]) -> dict[str, Tensor]:
        """L_adv and L_fm. Their gradients reach `fake` only, which saves a third of the backward pass."""
        real, fake = levelled(real), levelled(fake)
        adversarial: list[Tensor] = []
        matching: list[Tensor] = []
        self.requires_grad_(False)
        try:
            for member in self.members:
                with nn.utils.parametrize.cached():
                    *wanted, _ = member(real)
                    *made, scores = member(fake)
                adversarial.append(least_squares(scores, 1))
                matching += map(feature_distance, wanted, made)
        finally:
            self.requires_grad_(True)
        return {
            "adversarial": torch.stack(adversarial).sum(0),
            "feature_matching": torch.stack(matching).sum(0),
        }
