"""What is measured on speech instead of learned: statistics, loss weights and the merging threshold."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from qspt.codec.qspt.codec import QsptCodec
from qspt.codec.qspt.merging import SimilarityMerging, threshold_for
from qspt.codec.training.latent import LatentLoss, decoder_sensitivity
from qspt.codec.windowing import cut_wave
from qspt.core.counting import ceil_div
from qspt.core.errors import InputError
from qspt.core.progress import log, progress
from qspt.data.audio import AudioError
from qspt.data.utterance import Utterance

# A frozen encoder's output, [T_s, width], and the number of acoustic frames beside it.
Sample = tuple[Tensor, int]


def needs_calibration(codec: QsptCodec) -> bool:
    return codec.model.config.standardize or isinstance(codec.model.compression, SimilarityMerging)


def _waves(codec: QsptCodec, rows: Iterable[Utterance]) -> Iterator[np.ndarray]:
    for row in progress(rows, "calibrate", unit=" clips", delay=2, leave=False):
        try:
            yield codec.model.padded(cut_wave(row.read(codec.sample_rate), codec.windowing)[0])
        except AudioError as error:
            log.warning("Not calibrating on %s: %s", row.id, error)


def _at_least_one(samples: list) -> list:
    if not samples:
        raise InputError("none of the audio to calibrate on could be read")
    return samples


def sample_latents(codec: QsptCodec, rows: Iterable[Utterance]) -> list[Tensor]:
    """F^a of a frozen waveform pair."""
    device = codec.model.standardize.mean.device
    latents = codec.model.waveform.encode([torch.tensor(wave).to(device) for wave in _waves(codec, rows)])
    return _at_least_one([latent for latent in latents if latent.isfinite().all()])


def encode_sample(codec: QsptCodec, rows: Iterable[Utterance]) -> list[Sample]:
    samples = []
    for wave in _waves(codec, rows):
        features = codec.encoder_output([wave])[0]
        if features.isfinite().all():
            samples.append((features, ceil_div(len(wave), codec.model.waveform.hop)))
    return _at_least_one(samples)


@torch.no_grad()
def _rate_curve(codec: QsptCodec, merging: SimilarityMerging, samples: list[Sample]) -> Tensor:
    semantic = [codec.model.semantic_in(codec.model.standardize(features)) for features, _ in samples]
    return merging.measure_curve(semantic, [frames for _, frames in samples])


def calibrate(codec: QsptCodec, samples: list[Sample]) -> None:
    """Fit an untrained codec to a sample of its training data."""
    model = codec.model
    if model.config.standardize:
        model.standardize.fit(torch.cat([features for features, _ in samples]))
    if isinstance(merging := model.compression, SimilarityMerging):
        merging.curve.copy_(_rate_curve(codec, merging, samples))
        log.info("A threshold of %.4f gives %g Hz", merging.default_threshold(), merging.config.frame_rate)


def calibrate_latents(codec: QsptCodec, loss: LatentLoss | None, latents: list[Tensor], *, new: bool) -> None:
    """Fit the latent loss, and the adapters if the codec is `new`."""
    if new and codec.model.adapters:
        codec.model.adapters.standardize.fit(torch.cat(latents))
    if loss:
        loss.fit(torch.cat(latents), decoder_sensitivity(codec.model.waveform, latents))


def find_threshold(codec: object, rows: Iterable[Utterance], frame_rate: float) -> float:
    """The `threshold` option with which a merging codec averages `frame_rate` tokens a second on `rows`."""
    if not isinstance(codec, QsptCodec) or not isinstance(codec.model.compression, SimilarityMerging):
        raise InputError("this codec has a fixed frame rate. Only similarity merging has a threshold.")
    codec.model.compression.check_rate(frame_rate)
    return threshold_for(_rate_curve(codec, codec.model.compression, encode_sample(codec, rows)), frame_rate)
