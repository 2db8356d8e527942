"""LM-SPT, from the `lmspt` package."""

from __future__ import annotations

import math

from peer_server import Adapter, serve
from peer_weights import weights_of
from torch import Tensor

PUBLISHED = "hf://kakaocorp/lmspt"


class LmSpt(Adapter):
    def __init__(self, device: str, checkpoint: str | None) -> None:
        from lmspt.infer import get_model

        self.model = model = get_model("12d5hz_v1", checkpoint or PUBLISHED).to(device)
        self.weights = weights_of(model, ("aux_decoder.",))
        self.sample_rate, self.hop = model.sample_rate, math.prod(model.encoder_rates)
        quantizer = model.quantizer
        acoustic = [quantizer.acoustic_codebook_size] * quantizer.n_q_acoustic
        self.codebook_sizes = [int(quantizer.semantic_codebook_size), *acoustic]

    def encode(self, wave: Tensor, n_q: int) -> tuple[Tensor, None]:
        return self.model.encode(wave[None, None])[:, 0], None  # Its codes are [streams, batch, frames].

    def decode(self, codes: Tensor, lengths: None) -> Tensor:
        return self.model.decode(codes[:, None])


if __name__ == "__main__":
    serve(LmSpt)
