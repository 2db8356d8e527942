"""Whisper's encoder, run on the utterance and one second of silence instead of a padded 30 s."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from qspt.codec.qspt.config import WhisperConfig
from qspt.codec.qspt.semantic import SAMPLE_RATE, SemanticEncoder
from qspt.core.counting import ceil_div
from qspt.core.device import cast_parameters
from qspt.core.hub import load_pretrained, model_file
from qspt.data.audio import fit_length

HOP = 320  # Samples per encoder frame, which is two mel frames.
SILENCE = 50  # Encoder frames. Whisper always heard silence after the speech when it was trained.


class Whisper(SemanticEncoder):
    def __init__(self, config: WhisperConfig, random_init: bool) -> None:
        from transformers import WhisperConfig as Shape
        from transformers import WhisperFeatureExtractor, WhisperModel

        super().__init__()
        if random_init:
            whisper = WhisperModel(Shape.from_json_file(model_file(config.model, "config.json")))
        else:
            whisper = load_pretrained(WhisperModel, config.model, dtype=torch.float32)
        self.encoder, self.pool = whisper.encoder, config.pool
        self.width, self.frame_rate = whisper.config.d_model, SAMPLE_RATE / HOP / config.pool
        self.extractor = WhisperFeatureExtractor(feature_size=whisper.config.num_mel_bins)

    def frontend(self, wave: np.ndarray) -> Tensor:
        frames = ceil_div(len(wave), HOP * self.pool) * self.pool + SILENCE
        options = {"sampling_rate": SAMPLE_RATE, "padding": "longest", "truncation": False}
        mel = self.extractor(fit_length(wave, frames * HOP), return_tensors="pt", **options)
        return mel.input_features[0].T

    @torch.no_grad()
    def forward(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        return [self._encode(mel).unflatten(0, (-1, self.pool)).mean(1) for mel in prepared]

    def encode_in_bfloat16(self) -> None:
        cast_parameters(self, torch.bfloat16)
        if self.encoder.device.type == "cpu":
            self.encoder.set_attn_implementation("eager")  # The fused kernel is slow in bf16 there.

    def _encode(self, mel: Tensor) -> Tensor:
        """Whisper has positions for 30 s, so a longer utterance goes through in equal pieces."""
        frames = len(mel) // 2 - SILENCE
        size = ceil_div(frames, ceil_div(frames, len(self.encoder.embed_positions.weight) - SILENCE))
        pieces = [mel[2 * start : 2 * (start + size + SILENCE)] for start in range(0, frames, size)]
        return torch.cat([self._layers(piece)[:-SILENCE] for piece in pieces])

    def _layers(self, mel: Tensor) -> Tensor:
        # The encoder's own forward pass refuses anything but 30 s.
        encoder, positions = self.encoder, self.encoder.embed_positions.weight
        x = F.gelu(encoder.conv2(F.gelu(encoder.conv1(mel.to(positions).T[None])))).transpose(1, 2)
        x = x + positions[: x.shape[1]]
        for layer in encoder.layers:
            x = layer(x, None)
        return encoder.layer_norm(x)[0].to(positions.dtype)
