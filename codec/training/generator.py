"""The codec with its training-only parts, and every loss that doesn't need the discriminators."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from qspt.codec.qspt.compression import Boundaries, Compressed
from qspt.codec.qspt.merging import SimilarityMerging
from qspt.codec.qspt.model import QsptModel
from qspt.codec.qspt.queries import QueryCompression
from qspt.codec.qspt.semantic import SemanticEncoder
from qspt.codec.qspt.sequences import Padded
from qspt.codec.qspt.windows import FRAMES_PER_QUERY
from qspt.codec.training import losses
from qspt.codec.training.batches import Batch
from qspt.codec.training.config import TrainSettings
from qspt.codec.training.latent import LatentLoss
from qspt.codec.training.spectra import MelLoss
from qspt.codec.training.text import TextDecoder, text_loss
from qspt.codec.training.usage import RecentUsage

# Training thresholds reach this many times as far below 1 as the calibrated one. At FlexiCodec's 0.867
# that is its own range, 0.8 to 1.
THRESHOLD_REACH = 1.5


class Reconstruction(NamedTuple):
    losses: dict[str, Tensor]  # Each [batch], under its name in `LossWeights`.
    waves: list[Tensor]  # As long as the originals. Empty in a training step that has no loss on them.
    codes: Tensor  # [frames of all items, streams]


class Generator(nn.Module):
    def __init__(
        self, model: QsptModel, encoder: SemanticEncoder, settings: TrainSettings, vocabulary: int
    ) -> None:
        super().__init__()
        weights, shape = settings.loss, model.config.transformer
        self.model, self.weights = model, weights
        self.latent_loss = (
            LatentLoss(model.waveform.width, settings.sensitivity_power) if weights.latent else None
        )
        self.mel_loss = MelLoss(model.waveform.sample_rate)
        self.recent_usage = RecentUsage(model.codebook_sizes)
        self.text_decoder, self.feature_decoder = None, None
        if weights.text:
            assert isinstance(model.compression, QueryCompression)
            self.text_decoder = TextDecoder(shape, len(model.compression.semantic_layers.ffn), vocabulary)
        if weights.feature_reconstruction:
            ratio = encoder.frame_rate * FRAMES_PER_QUERY / model.acoustic_rate
            self.feature_decoder = losses.FeatureDecoder(
                shape.dim, shape.ffn_dim, encoder.width, ratio, settings.feature_decoder_blocks
            )
        if not weights.codebook:
            for stage in model.rvq.stages:
                stage.codebook.requires_grad_(False)

    def forward(self, batch: Batch, encoded: list[Tensor]) -> Reconstruction:
        """`encoded` is the frozen encoder's output for each item."""
        model, weights = self.model, self.weights
        features, acoustic, compressed = self._compress(batch, encoded)
        quantized = model.quantize(compressed, batch.n_q)
        expanded = model.expand(quantized.latent(), compressed.frame_lengths)

        values, waves = {}, []
        if weights.needs_waves or not self.training:
            waves = model.waveform.decode(expanded.items())
            waves = [wave[: len(original)] for wave, original in zip(waves, batch.waves)]
            values["mel"] = self.mel_loss(batch.waves, waves)
        if self.latent_loss:
            values["latent"] = self.latent_loss(expanded, acoustic, batch.n_q)
        semantic, active = quantized.semantic, model.active_stages(batch.n_q)
        if weights.codebook:
            values["codebook"] = losses.codebook_loss(quantized.acoustic, active, semantic.lengths)
        if weights.commitment:
            values["commitment"] = losses.commitment_loss(quantized.acoustic, active, semantic.lengths)
        if self.text_decoder:
            values["text"] = self._text_loss(batch, compressed)
        if weights.query_reconstruction:
            values["query_reconstruction"] = losses.query_reconstruction_loss(semantic, compressed.target)
        if self.feature_decoder:
            values["feature_reconstruction"] = losses.feature_reconstruction_loss(
                self.feature_decoder, semantic, features
            )
        return Reconstruction(values, waves, torch.cat(quantized.codes().items()))

    def _compress(self, batch: Batch, encoded: list[Tensor]) -> tuple[Padded, Padded, Compressed]:
        """F^s, F^a and what the compressors make of them."""
        semantic = self.model.semantic_features(encoded)
        if batch.cached:
            acoustic = Padded.of([item.to(semantic.values) for item in batch.cached])
        else:
            acoustic = self.model.acoustic_features(batch.waves)
        return semantic, acoustic, self.model.compress(semantic, acoustic, self._boundaries(batch))

    def _text_loss(self, batch: Batch, compressed: Compressed) -> Tensor:
        """A crop has no transcript, so each gets the mean loss of the batch's whole utterances."""
        if whole := batch.transcribed:
            _, _, compressed = self._compress(whole, [example.encoder_input for example in whole.examples])
            return self._text_loss(whole, compressed).mean().expand(len(batch.examples))
        layers = self.model.compression.semantic_layers
        return text_loss(self.text_decoder, layers, compressed, batch.transcripts)  # type: ignore[arg-type]

    def _boundaries(self, batch: Batch) -> Boundaries:
        merging = self.model.compression
        if not self.training or not isinstance(merging, SimilarityMerging):
            return Boundaries()
        reach = THRESHOLD_REACH * (1 - merging.default_threshold())
        return Boundaries(thresholds=tuple(1 - reach * example.threshold_draw for example in batch.examples))
