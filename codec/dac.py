"""The Descript Audio Codec, through transformers."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from qspt.codec.interface import Codec
from qspt.core.counting import ceil_div
from qspt.core.hashing import by_content
from qspt.core.hub import load_pretrained
from qspt.data.audio import fit_length
from qspt.data.tokens import Tokens, Windowing

PUBLISHED = "descript/dac_16khz"
WHOLE_SECONDS, CORE_SECONDS = 40, 20
CONTEXT_FRAMES = 32  # More than the convolutions see on either side, so windows change no code.


class Dac(Codec):
    """One clip at a time: the convolutions look ahead, so a batch's padding would change the last codes."""

    pass_seconds = 0

    def __init__(self, model: str, device: torch.device) -> None:
        from transformers import DacModel

        self.device, self.concurrent = device, device.type == "cpu"
        self.model = load_pretrained(DacModel, model, dtype=torch.float32).to(device).eval()
        config = self.model.config
        self.hop = math.prod(config.downsampling_ratios)
        self.sample_rate = config.sampling_rate
        self.frame_rate = self.sample_rate / self.hop  # The config's own is rounded up.
        self.codebook_sizes = (config.codebook_size,) * config.n_codebooks
        whole, core = (ceil_div(s * self.sample_rate, self.hop) for s in (WHOLE_SECONDS, CORE_SECONDS))
        self.windowing = Windowing(hop=self.hop, whole=whole, core=core, context=CONTEXT_FRAMES)

    def encode_waves(self, waves: list[np.ndarray], n_q: int) -> list[Tokens]:
        return [Tokens(self._codes(wave, n_q)) for wave in waves]

    def decode_tokens(self, tokens: list[Tokens]) -> list[np.ndarray]:
        return [self._wave(item.codes) for item in tokens]

    def _codes(self, wave: np.ndarray, n_q: int) -> np.ndarray:
        # Descript's own code pads to the hop. transformers would drop the last partial frame.
        padded = torch.tensor(np.pad(wave, (0, -len(wave) % self.hop)), device=self.device)
        return self.model.encode(padded[None, None], n_quantizers=n_q).audio_codes[0].cpu().numpy()

    def _wave(self, codes: np.ndarray) -> np.ndarray:
        decoded = self.model.decode(audio_codes=torch.tensor(codes, device=self.device).long()[None])
        # An odd stride leaves the decoder a few samples short.
        return fit_length(decoded.audio_values[0].cpu().numpy(), codes.shape[1] * self.hop)

    def weights(self) -> Mapping[str, torch.Tensor]:
        return by_content(self.model.state_dict())

    def code_vectors(self) -> list[torch.Tensor]:
        return [stage.codebook.weight for stage in self.model.quantizer.quantizers]

    def parameter_count(self) -> int:
        return self.model.num_parameters()
