import pytest
import torch

from qspt.codec.qspt.sequences import Padded
from qspt.codec.training.latent import LatentLoss, decoder_sensitivity


class Tones:
    """A decoder whose first two features set the levels of a loud and a quiet tone. It ignores the third."""

    sample_rate = 24_000

    def decode(self, features):
        [levels] = (item.repeat_interleave(240, dim=0).exp() for item in features)
        time = torch.arange(len(levels)) / self.sample_rate
        return [levels[:, 0] * torch.sin(3000 * time) + 0.01 * levels[:, 1] * torch.sin(20_000 * time)]


def test_sensitivity_follows_what_the_decoder_makes_audible():
    torch.manual_seed(0)
    loud, quiet, unused = decoder_sensitivity(
        Tones(), [0.01 * torch.randn(60, 3) for _ in range(8)]
    ).diagonal()
    assert loud > 10 * quiet > 0 == unused


def test_the_loss_is_a_share_of_variance_and_is_weighted_only_with_acoustic_streams():
    torch.manual_seed(0)
    frames, loss = 3 * torch.randn(20_000, 2), LatentLoss(2, 0.5)
    loss.fit(frames, torch.diag(torch.tensor([1.98, 0.02])).double())
    weights = torch.tensor([2.0, 0.04]).sqrt()  # With the floor.
    weights /= weights.mean()

    target = Padded.of([frames[:5], frames[5:8]])
    error = torch.randn(2, 6, 2)  # A frame longer, as after an odd number of frames.
    predicted = Padded(torch.nn.functional.pad(target.values, (0, 0, 0, 1)) + error, [6, 4])
    wanted = [error[0, :5].square().mean() / 9, (error[1, :3].square() * weights).mean() / 9]
    assert loss(predicted, target, [1, 2]).tolist() == pytest.approx(list(map(float, wanted)), rel=0.03)
