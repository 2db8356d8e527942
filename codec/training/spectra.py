"""Short-time spectra of packed utterances, and the multi-scale mel loss."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from qspt.codec.qspt.sequences import Packing
from qspt.core.device import at_least_float32

# DAC's scales: window length to number of mel bands.
MEL_BANDS = {32: 5, 64: 10, 128: 20, 256: 40, 512: 80, 1024: 160, 2048: 320}
MEL_FLOOR = 1e-5


def packed_stft(waves: Sequence[Tensor], size: int) -> tuple[Tensor, Packing]:
    """Waves [n, samples] to one complex tensor [n, frames, size / 2 + 1], with zeros in the gaps.

    Hann windows, centred on every `size / 4`th sample of each wave, which is taken as silent outside.
    """
    hop = size // 4
    packing = Packing.plan(waves, gap=size // 2, align=hop)
    joined = at_least_float32(packing.join(waves))
    window = torch.hann_window(size, dtype=joined.dtype, device=joined.device)
    spectrum = torch.stft(joined, size, hop, window=window, pad_mode="constant", return_complex=True)
    frames = packing.downsampled(hop)
    return spectrum.transpose(1, 2)[:, :-1] * frames.mask[:, None], frames


class LogMel(nn.Module):
    filters: Tensor

    def __init__(self, size: int, bands: int, sample_rate: int) -> None:
        from transformers.audio_utils import mel_filter_bank

        super().__init__()
        self.size = size
        filters = mel_filter_bank(size // 2 + 1, bands, 0, sample_rate / 2, sample_rate, "slaney", "slaney")
        self.register_buffer("filters", torch.from_numpy(filters.astype(np.float32)), persistent=False)

    def forward(self, waves: Sequence[Tensor]) -> tuple[Tensor, Packing]:
        """log10 of the mel magnitudes, [frames, bands], for waves [samples]."""
        spectrum, frames = packed_stft([wave[None] for wave in waves], self.size)
        with torch.autocast(spectrum.device.type, enabled=False):
            return (spectrum[0].abs() @ self.filters).clamp(min=MEL_FLOOR).log10(), frames


class MelLoss(nn.Module):
    """L_mel for each item, [batch]: the mean absolute log-mel difference, summed over the scales."""

    def __init__(self, sample_rate: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList(LogMel(size, bands, sample_rate) for size, bands in MEL_BANDS.items())

    def forward(self, real: Sequence[Tensor], fake: Sequence[Tensor]) -> Tensor:
        losses = []
        for log_mel in self.scales:
            (wanted, frames), (made, _) = log_mel(real), log_mel(fake)
            losses.append(frames.means((made - wanted).abs().mean(1)))
        return torch.stack(losses).sum(0)
