"""Mimi behind the codec interface."""

from collections.abc import Mapping

import numpy as np
import torch

from qspt.codec.interface import Codec
from qspt.codec.mimi.network import MimiNetwork
from qspt.core.hashing import by_content
from qspt.data.tokens import Tokens

PUBLISHED = "kyutai/mimi"


class Mimi(Codec):
    """One file at a time: transformers' encoder ignores padding masks, so a batch would change the codes."""

    pass_seconds = 0

    def __init__(self, model: str, device: torch.device) -> None:
        self.device, self.concurrent = device, device.type == "cpu"
        self.network = MimiNetwork(model).to(device)
        config = self.network.model.config
        self.sample_rate = config.sampling_rate
        self.frame_rate = config.frame_rate
        self.codebook_sizes = (config.codebook_size,) * config.num_quantizers

    def encode_waves(self, waves: list[np.ndarray], n_q: int) -> list[Tokens]:
        tensors = (torch.from_numpy(np.require(wave, requirements="W")) for wave in waves)
        return [Tokens(self.network.codes(x.to(self.device), n_q).cpu().numpy()) for x in tensors]

    def decode_tokens(self, tokens: list[Tokens]) -> list[np.ndarray]:
        latents = (self.network.latent(torch.tensor(item.codes, device=self.device)) for item in tokens)
        return [self.network.wave(latent).cpu().numpy() for latent in latents]

    def weights(self) -> Mapping[str, torch.Tensor]:
        return by_content(self.network.state_dict())

    def code_vectors(self) -> list[torch.Tensor]:
        quantizer = self.network.model.quantizer
        stacks = quantizer.semantic_residual_vector_quantizer, quantizer.acoustic_residual_vector_quantizer
        return [layer.codebook.embed for stack in stacks for layer in stack.layers]

    def parameter_count(self) -> int:
        return self.network.model.num_parameters()
