import math

import numpy as np
import pytest
import torch

from qspt.codec.qspt.codec import QsptCodec
from qspt.codec.qspt.config import QsptConfig, SavedConfig
from qspt.codec.qspt.model import QsptModel
from qspt.codec.qspt.sensevoice import PUBLISHED_SHAPE, SenseVoice
from qspt.codec.training.config import PRESETS, TrainSettings
from qspt.core.config import load_preset
from qspt.core.errors import InputError


def preset(name, *words):
    return load_preset(TrainSettings, PRESETS, name, words)


@pytest.fixture(scope="module")
def paper():
    """The paper's codec, on the first layer of a random SenseVoice."""
    torch.manual_seed(0)
    config, encoder = preset("paper").model, SenseVoice({**PUBLISHED_SHAPE, "num_blocks": 1}).eval()
    return QsptCodec(QsptModel(config, 512).eval(), encoder, SavedConfig(model=config, frozen_digest=""))


def test_the_paper_codec_has_the_papers_size_and_bitrates(paper):
    assert paper.parameter_count() == 104_061_159 == pytest.approx(104.1e6, rel=0.005)
    record = paper.record()
    assert (record.sample_rate, record.frame_rate) == (16_000, 6.25)
    assert record.codebook_sizes == (32_768, *[4_096] * 7)
    assert (record.bitrate(1), record.bitrate(8)) == (93.75, 618.75)


def test_the_paper_codec_gives_a_frame_per_2560_samples_and_decodes_to_the_exact_length(paper, make_wave):
    lengths = [1, 399, 2_560, 2_561, 6_500]
    tokens = paper.encode([make_wave(length) for length in lengths], 16_000)
    assert [item.codes.shape for item in tokens] == [(8, math.ceil(length / 2560)) for length in lengths]
    waves = paper.decode(tokens)
    assert [len(wave) for wave in waves] == lengths
    assert all(np.isfinite(wave).all() and wave[-1] for wave in waves), "the tail must be decoded, not padded"


def test_shared_weights_match_the_size_of_two_compressors(paper):
    with torch.device("meta"):
        shared = QsptModel(preset("paper+shared-weights").model, 512)
    assert sum(weight.numel() for weight in shared.parameters()) == paper.parameter_count()


def test_the_paper_preset_has_the_papers_values():
    settings = preset("paper")
    assert dict(settings.loss) == {
        **{"mel": 15, "adversarial": 1, "feature_matching": 2, "codebook": 1, "commitment": 0.25},
        **{"text": 20, "query_reconstruction": 15, "feature_reconstruction": 100, "latent": 0},
    }
    queries = settings.model.compression
    assert (queries.layers, queries.semantic_window, queries.acoustic_window) == (3, 16, 3)
    assert (settings.loop.steps, settings.optimizer.lr) == (950_000, 1e-4)
    assert (settings.data.batch_seconds, settings.data.max_seconds) == (30, 30)
    assert settings.discriminators.crop_seconds is None
    assert settings.model == QsptConfig()


@pytest.mark.parametrize(
    ("overlay", "groups", "dropped"),
    [
        ("no-text-loss", {"loss"}, {"text"}),
        ("shared-weights", {"loss", "model"}, {"text"}),
        ("average-pooling", {"loss", "model"}, {"text", "feature_reconstruction"}),
        ("similarity-merging", {"loss", "model"}, {"text", "feature_reconstruction"}),
        ("short-crops", {"discriminators"}, set()),
    ],
)
def test_an_overlay_changes_only_what_it_names(overlay, groups, dropped):
    base, changed = preset("paper"), preset(f"paper+{overlay}")
    assert {name for name, value in changed if value != getattr(base, name)} == groups
    assert dict(changed.loss) == dict(base.loss) | dict.fromkeys(dropped, 0)
    assert changed.model.model_copy(update={"compression": base.model.compression}) == base.model


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("model.compression.window=4", r"unknown key 'model\.compression\.window'\. .*: kind, layers"),
        ("model.waveform.width=4", r"unknown key 'model\.waveform\.width'"),
        ("model.semantic_encoder.pool=4", r"unknown key 'model\.semantic_encoder\.pool'"),
        ("model.fsq.level=4", r"unknown key 'model\.fsq\.level'\. The keys there are: levels, blocks"),
        ("model.compression.kind=pool", r"model\.compression: .*'pool'.*'query', 'average', 'merge'"),
        ("model.compression.kind=average", "Set loss.text=0"),
        ("model.compression.layers=0", "layers: Input should be greater than 0"),
        ("model.transformer.heads=7", "dim must be a multiple of twice the number of heads"),
        ("model.waveform.decoder_width=100", "decoder_width must be a multiple of 32"),
        ("loss.latent=1", "loss.latent needs a frozen waveform pair"),
        ("model.adapters={before: 1, after: 1, width: 8, inner_width: 8}", "adapters are for a frozen"),
        ("features.crop_seconds=4", "need waves, not cached features"),
        ("data.stream_odds=[1, 1]", "needs 8 numbers"),
    ],
)
def test_a_wrong_setting_is_named(word, message):
    with pytest.raises(InputError, match=message):
        preset("paper", word)
