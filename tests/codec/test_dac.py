"""DAC against transformers, on a small random checkpoint with the 16 kHz model's strides."""

import json

import numpy as np
import pytest
import torch

from qspt.codec import Tokens, load_codec
from qspt.core.errors import InputError


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    from transformers import DacConfig, DacModel

    torch.manual_seed(0)
    sizes = {"encoder_hidden_size": 2, "decoder_hidden_size": 16, "n_codebooks": 12, "codebook_size": 64}
    model = DacModel(DacConfig(downsampling_ratios=[2, 4, 5, 8], **sizes)).eval().requires_grad_(False)
    for weight in model.parameters():
        if weight.ndim == 3 and weight.shape[0] * weight.shape[2] > 1:
            weight.normal_(0, 0.7 * weight[0].numel() ** -0.5)  # So that distant samples matter.
    folder = tmp_path_factory.mktemp("dac")
    model.save_pretrained(folder)
    return folder, model


def noise(samples):
    return np.random.default_rng(samples).normal(0, 0.2, samples).astype(np.float32)


def test_codes_and_sound_are_those_of_transformers_on_each_padded_clip(saved):
    codec, model, waves = load_codec(saved[0], "cpu"), saved[1], [noise(n) for n in (1, 320, 321, 5000)]
    tokens = codec.encode(waves, 16_000)
    assert [item.codes.shape for item in tokens] == [(8, 1), (8, 1), (8, 2), (8, 16)]
    for wave, item, decoded in zip(waves, tokens, codec.decode(tokens, n_q=3)):
        codes = model.encode(torch.tensor(np.pad(wave, (0, -len(wave) % 320)))[None, None]).audio_codes
        np.testing.assert_array_equal(item.codes, codes[0, :8])
        direct = model.decode(audio_codes=codes[:, :3]).audio_values[0, : len(wave)]
        assert len(decoded) == len(wave)
        np.testing.assert_allclose(decoded[: len(direct)], direct, atol=1e-6)
    assert len(codec.decode([Tokens(tokens[-1].codes)])[0]) == 16 * 320


def test_long_audio_in_windows_equals_one_pass(saved):
    codec, model, wave = load_codec(saved[0], "cpu"), saved[1], noise(41 * 16_000)
    [tokens] = codec.encode([wave], 16_000, n_q=2)
    whole = model.encode(torch.tensor(wave)[None, None], n_quantizers=2).audio_codes
    assert codec.windowing.whole < whole.shape[2] and len(whole[0, 0].unique()) > 10
    np.testing.assert_array_equal(tokens.codes, whole[0])
    direct = model.decode(audio_codes=whole).audio_values[0]
    np.testing.assert_allclose(codec.decode([tokens])[0][: len(direct)], direct, atol=1e-4)


def test_its_facts_and_vectors(saved, qspt):
    facts = json.loads(qspt("info", saved[0], "--json")[1])
    assert (facts["frame_rate"], facts["bitrate"]) == (50, 50 * 12 * 6)
    assert facts["parameters"] == sum(weight.numel() for weight in saved[1].parameters())
    vectors = load_codec(saved[0], "cpu").code_vectors()
    assert len(vectors) == 12 and vectors[3].equal(saved[1].quantizer.quantizers[3].codebook.weight)
    with pytest.raises(InputError, match="unknown key 'gain': DAC has no options"):
        load_codec(saved[0], gain=2)
