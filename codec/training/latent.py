"""The loss on a frozen pair's latent, which spares training a pass through the decoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from qspt.codec.qspt.sequences import Padded
from qspt.codec.qspt.waveform import WaveformPair
from qspt.codec.training.spectra import LogMel
from qspt.core.device import at_least_float32
from qspt.core.errors import InputError
from qspt.core.progress import progress

PROBE_FRAMES = 48  # Of each utterance, for measuring the decoder.
LOUDNESS_POWER = 0.46  # Loudness grows as this power of a band's magnitude (Zwicker's 0.23 of its energy).
BANDS, SPEECH_BANDS = 64, 56  # At 24 kHz, the lower 56 reach 8 kHz.
FLOOR = 0.02  # Of the mean sensitivity: no direction is free to drift.


def decoder_sensitivity(pair: WaveformPair, latents: Sequence[Tensor]) -> Tensor:
    """G [width, width]: a small error e in one frame changes the loudness spectrum by about e G e^T.

    G is the mean of J^T J for the Jacobian J, which the gradients of random projections estimate.
    """
    log_mel = LogMel(round(0.032 * pair.sample_rate), BANDS, pair.sample_rate).to(latents[0].device)
    random, gradients = torch.Generator().manual_seed(0), []
    for latent in progress(latents, "measure the decoder", unit=" clips", delay=2, leave=False):
        start = max(0, len(latent) - PROBE_FRAMES) // 2
        with torch.enable_grad():
            probe = latent[start : start + PROBE_FRAMES].clone().requires_grad_()
            loudness = 10 ** (LOUDNESS_POWER * log_mel(pair.decode([probe]))[0][:, :SPEECH_BANDS])
        direction = torch.randn(loudness.shape, generator=random).to(loudness) / loudness.detach().mean()
        gradients.append(torch.autograd.grad(loudness, probe, direction)[0])
    frames = torch.cat(gradients).double()
    norms = frames.norm(dim=1, keepdim=True).clamp(min=1e-30)
    frames = frames * (norms.quantile(0.9) / norms).clamp(max=1)  # A few frames would outweigh the rest.
    return frames.T @ frames / len(frames)


class LatentLoss(nn.Module):
    """Each item's squared error in F^a, as a share of F^a's variance, [batch].

    With acoustic streams, the error in each direction counts by the decoder's sensitivity to the `power`.
    With the first stream alone all count the same, since words lie in quiet directions too.
    """

    audible: Tensor
    variance: Tensor

    def __init__(self, width: int, power: float) -> None:
        super().__init__()
        self.power = power
        self.register_buffer("audible", torch.eye(width))
        self.register_buffer("variance", torch.ones(()))

    def fit(self, frames: Tensor, sensitivity: Tensor) -> None:
        variances = frames.var(0, correction=0)
        if not variances.any():
            raise InputError("the training audio has no variety: it may be silent")
        values, directions = torch.linalg.eigh(sensitivity)
        relative = values / values.mean().clamp(min=1e-30) + FLOOR
        weighting = (directions * relative ** (self.power / 2)).to(frames)
        self.variance.copy_(variances.mean())
        self.audible.copy_(
            weighting * (self.variance / (frames @ weighting).var(0, correction=0).mean()).sqrt()
        )

    def forward(self, predicted: Padded, target: Padded, n_q: Sequence[int]) -> Tensor:
        error = predicted.values[:, : target.values.shape[1]] - target.values
        plain, audible = (
            target.holding(at_least_float32(x).square()).means() for x in (error, error @ self.audible)
        )
        return torch.where(torch.tensor(n_q).to(error.device) == 1, plain, audible) / self.variance
