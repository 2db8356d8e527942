"""Mimi's encoder and decoder, wherever this version of transformers keeps their parts."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Half(NamedTuple):
    """`rate` changes between 25 Hz and the codes' 12.5. `cache` is the transformer's word for its cache."""

    layers: list[nn.Module]
    transformer: nn.Module
    rate: nn.Module
    cache: str

    def attend(self, x: Tensor, stretch: int) -> Tensor:
        """Its attention looks back a fixed number of frames, which the cache carries between stretches."""
        outputs, cache = [], None
        for part in x.split(stretch):
            output = self.transformer(part[None], use_cache=len(x) > stretch, **{self.cache: cache})
            outputs.append(output.last_hidden_state[0])
            cache = output.get(self.cache)
        return torch.cat(outputs)


def halves(model: Any) -> tuple[Half, Half]:
    encoder, decoder = model.encoder, model.decoder
    if hasattr(encoder, "encoder_seanet"):
        return (
            Half(
                list(encoder.encoder_seanet.layers), encoder.encoder_transformer, encoder.downsample, "cache"
            ),
            Half(list(decoder.decoder_seanet.layers), decoder.decoder_transformer, decoder.upsample, "cache"),
        )
    return (  # As in transformers 5.17.
        Half(list(encoder.layers), model.encoder_transformer, model.downsample, "past_key_values"),
        Half(list(decoder.layers), model.decoder_transformer, model.upsample, "past_key_values"),
    )
