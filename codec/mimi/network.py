"""transformers' Mimi, run in pieces. It is causal, so any length gives the result of one whole pass."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import torch
from torch import Tensor, nn

from qspt.codec.mimi.halves import halves
from qspt.codec.mimi.layers import speed_up
from qspt.codec.pieces import Pieces
from qspt.core.device import cast_parameters
from qspt.core.hub import load_pretrained

STRETCH = 500  # Frames at 25 Hz. Memory follows this, and not the audio's length.
PIECE = 6000  # Samples. In pieces of this size, the layers nearest the wave stay in a processor's cache.
FINE_LAYERS = 7  # Those layers: the outermost convolution and two stages.
REACH = 12  # More frames than any run of convolutions looks back, at its lowest rate.


class MimiNetwork(nn.Module):
    """One utterance at a time, with time as dimension 0."""

    def __init__(self, name: str) -> None:
        from transformers import MimiModel

        super().__init__()
        self.model = load_pretrained(MimiModel, name, dtype=torch.float32).requires_grad_(False)
        config = self.model.config
        if not config.use_causal_conv or (config.num_residual_layers, config.audio_channels) != (1, 1):
            raise ValueError("it is not of the published Mimi's design: causal, mono, one block a stage")
        ratios = config.upsampling_ratios
        self.hop, self.fine_hop = math.prod(ratios), ratios[-1] * ratios[-2]
        speed_up(self.model)
        self.eval()

    def encode_in_bfloat16(self) -> None:
        """Faster, but with other fine codes. The quantizer and the decoder stay as they are."""
        encoder, _ = halves(self.model)
        for part in (*encoder.layers, encoder.transformer, encoder.rate):
            cast_parameters(part, torch.bfloat16)
        if self.model.device.type == "cpu":
            self.model.set_attn_implementation("eager")  # The fused kernel is slow in bf16 there.

    def codes(self, wave: Tensor, n_q: int | None = None) -> Tensor:
        """[samples] to [n_q, frames]."""
        encoder, _ = halves(self.model)
        layers = encoder.layers
        fine, coarse = self._finely(layers[:FINE_LAYERS], self.fine_hop), _chain(layers[FINE_LAYERS:])
        x = wave[:, None].to(next(layers[0].parameters()).dtype)
        x = Pieces(STRETCH, REACH, 0, self.hop).run(lambda piece: coarse(fine(piece)), x)
        latent = _chain([encoder.rate])(encoder.attend(x, STRETCH))
        latent = latent.to(next(self.model.quantizer.parameters()).dtype)
        return torch.cat(
            [self.model.quantizer.encode(part.T[None], n_q)[:, 0] for part in latent.split(STRETCH)], 1
        )

    def latent(self, codes: Tensor) -> Tensor:
        """[n_q, frames] to [frames, width]."""
        return self.model.quantizer.decode(codes[None])[0].T

    def wave(self, latent: Tensor) -> Tensor:
        """[frames, width] to [samples]."""
        _, decoder = halves(self.model)
        layers = decoder.layers
        # Here an activation comes before each convolution, so the fine layers start one earlier.
        coarse, fine = _chain(layers[: -FINE_LAYERS - 1]), self._finely(layers[-FINE_LAYERS - 1 :], 1)
        x = decoder.attend(_chain([decoder.rate])(latent), STRETCH)
        return Pieces(STRETCH, REACH, 0).run(lambda piece: fine(coarse(piece)), x)[:, 0]

    def _finely(self, layers: Sequence[nn.Module], hop: int) -> Callable[[Tensor], Tensor]:
        run, pieces = _chain(layers), Pieces(PIECE // self.fine_hop, REACH, 0, hop)
        return lambda x: pieces.run(run, x) if x.is_cpu and not x.requires_grad else run(x)


def _chain(layers: Sequence[nn.Module]) -> Callable[[Tensor], Tensor]:
    """Layers on [1, channels, time] as one function on [time, channels]."""
    return lambda x: reduce(lambda y, layer: layer(y), layers, x[None].transpose(1, 2))[0].T
