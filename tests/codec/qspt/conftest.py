import numpy as np
import pytest
import torch

from qspt.codec.qspt.codec import QsptCodec, build_parts, frozen_digest
from qspt.codec.qspt.config import SavedConfig
from qspt.codec.training.batches import Batch, Example
from qspt.codec.training.calibration import calibrate
from qspt.codec.training.config import PRESETS, TrainSettings
from qspt.codec.training.generator import Generator
from qspt.core.config import load_preset

# The paper's strides, windows and token format, on the narrowest layers.
SMALL = [
    "model.waveform={kind: dac, encoder_width: 1, decoder_width: 64}",
    "model.transformer={dim: 16, heads: 2, ffn_dim: 24}",
    "model.fsq={blocks: 1, width: 12, inner_width: 20}",
    "discriminators={periods: [2, 5], period_channels: [2, 4, 4], fft_sizes: [512], spectrum_channels: 2}",
]
VOCABULARY = 23


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shaken():
    """Move every parameter off its starting value: zero biases and queries would hide leaks from padding."""

    @torch.no_grad()
    def shake(module):
        for parameter in module.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        return module

    return shake


@pytest.fixture(scope="session")
def make_wave():
    """Noise whose colour and level change every 0.1 s, so that frames differ."""

    def make(samples, seed=0):
        random = np.random.default_rng([samples, seed])
        pitch, level = np.repeat(random.uniform(0.02, 1, (2, samples // 1600 + 1)), 1600, axis=1)[:, :samples]
        return (level * (0.3 * np.cos(pitch.cumsum()) + random.normal(0, 0.02, samples))).astype(np.float32)

    return make


@pytest.fixture(scope="session")
def make_whisper(shaken):
    """Save a small random Whisper with positions for 4 s."""
    from transformers import WhisperConfig, WhisperModel

    def make(folder, seed=0):
        torch.manual_seed(seed)
        sizes = {"d_model": 12, "max_source_positions": 200, "max_target_positions": 4, "vocab_size": 4}
        for side in ("encoder", "decoder"):
            sizes |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 16}
        special = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0)
        shaken(WhisperModel(WhisperConfig(**sizes, **special))).save_pretrained(folder)
        return folder

    return make


@pytest.fixture(scope="session")
def whisper(make_whisper, tmp_path_factory):
    return make_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="session")
def small_words(whisper):
    return [*SMALL, f"model.semantic_encoder.model={whisper}"]


@pytest.fixture(scope="session")
def small(small_words):
    """The settings of a preset that starts from `tiny`, made smaller still."""
    return lambda preset="tiny", *words: load_preset(TrainSettings, PRESETS, preset, [*small_words, *words])


@pytest.fixture(scope="session")
def make_codec(shaken, make_wave):
    """A calibrated codec with random weights."""

    def make(settings, dtype=torch.float32):
        torch.manual_seed(0)
        model, encoder = build_parts(settings.model, None)
        saved = SavedConfig(model=settings.model, frozen_digest=frozen_digest(model, encoder))
        codec = QsptCodec(shaken(model).to(dtype).eval(), encoder.to(dtype), saved)
        calibrate(codec, [(features, 32) for features in codec.encoder_output([make_wave(32 * 1280)])])
        return codec

    return make


@pytest.fixture(scope="session")
def make_generator(shaken):
    def make(codec, settings):
        generator = Generator(codec.model, codec.semantic_encoder, settings, VOCABULARY)
        for part in filter(None, [generator.text_decoder, generator.feature_decoder]):
            shaken(part)
        return generator.to(codec.model.standardize.mean.dtype)

    return make


@pytest.fixture(scope="session")
def reconstruct():
    """Run a generator on waves. Each wave's transcript and merging threshold follow from its length."""

    def run(generator, codec, waves, n_q):
        examples = []
        for wave, streams in zip(waves, n_q, strict=True):
            random = np.random.default_rng(len(wave))
            transcript = torch.tensor(random.integers(VOCABULARY, size=2 + len(wave) // 2000))
            samples = torch.tensor(wave).to(codec.model.standardize.mean)
            examples.append(Example("", samples, torch.empty(0), transcript, streams, 0, random.random()))
        return generator(Batch(examples, torch.ones(len(waves)), []), codec.encoder_output(waves))

    return run
