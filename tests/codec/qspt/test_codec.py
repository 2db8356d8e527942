import json
import math

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from qspt.codec import load_codec
from qspt.codec.dump import Worker, dump_tokens
from qspt.codec.qspt.codec import QsptCodec
from qspt.codec.qspt.compression import Boundaries
from qspt.core.errors import InputError
from qspt.data import open_corpus
from qspt.data.token_dataset import TokenDataset

PRESETS = ["tiny", "tiny+shared-weights", "tiny+average-pooling", "tiny+similarity-merging"]
LENGTHS = [1, 399, 1_280, 2_560, 2_561, 3_841, 20_000]


@pytest.fixture
def codec(small, make_codec):
    return make_codec(small())


@pytest.fixture
def folder(codec, tmp_path):
    codec.save_pretrained(tmp_path / "codec")
    return tmp_path / "codec"


@pytest.mark.parametrize("preset", PRESETS)
def test_a_batch_gives_the_tokens_and_sound_of_single_files(preset, small, make_codec, make_wave):
    codec, waves = make_codec(small(preset), torch.float64), [make_wave(length) for length in LENGTHS]
    batch = codec.encode(waves, 16_000)
    for wave, tokens, sound in zip(waves, batch, codec.decode(batch)):
        [alone] = codec.encode([wave], 16_000)
        np.testing.assert_array_equal(tokens.codes, alone.codes)
        np.testing.assert_array_equal(tokens.frame_lengths, alone.frame_lengths)
        np.testing.assert_allclose(sound, codec.decode([alone])[0], atol=1e-7)
        assert sound.shape == wave.shape and np.isfinite(sound).all()
        if tokens.frame_lengths is None:
            assert tokens.codes.shape == (8, math.ceil(len(wave) / 2560))
    assert len(set(batch[-1].codes[0])) > 1, "equal codes would prove nothing"


def test_a_dump_in_shards_and_in_another_order_has_the_same_tokens(small, make_codec, make_corpus, tmp_path):
    codec, forward = (
        make_codec(small(), torch.float64),
        make_corpus(tmp_path / "in", [0.3, 1.1, 0.7, 0.2, 0.9]),
    )
    backward = forward.with_name("backward.jsonl")
    backward.write_text("\n".join(reversed(forward.read_text().splitlines())))
    dump_tokens(open_corpus(forward), codec, tmp_path / "whole")
    for job in range(2):
        dump_tokens(open_corpus(backward), codec, tmp_path / "shards", worker=Worker(job, 2))
    whole, shards = (
        {row.id: row.tokens.codes.tolist() for row in TokenDataset(tmp_path / name)}
        for name in ("whole", "shards")
    )
    assert len(whole) == 5 and whole == shards


@pytest.mark.parametrize("preset", ["tiny", "tiny+similarity-merging"])
def test_order_and_threads_change_no_tokens_even_of_silence(preset, small, make_codec, make_wave):
    codec, before = make_codec(small(preset), torch.float64), torch.get_num_threads()
    waves = [*map(make_wave, LENGTHS), np.zeros(1, np.float32), np.zeros(8_000, np.float32)]
    try:
        torch.set_num_threads(1)
        wanted = codec.encode(waves, 16_000)
        torch.set_num_threads(2)
        codec.pass_seconds = 0.2
        ours = codec.encode(waves[::-1], 16_000)[::-1]
        sounds = codec.decode(ours)
    finally:
        torch.set_num_threads(before)
    for wave, tokens, other, sound in zip(waves, ours, wanted, sounds, strict=True):
        np.testing.assert_array_equal(tokens.codes, other.codes)
        np.testing.assert_array_equal(tokens.frame_lengths, other.frame_lengths)
        assert sound.shape == wave.shape and np.isfinite(sound).all()


@pytest.mark.parametrize("preset", PRESETS)
@torch.no_grad()
def test_every_number_of_streams_decodes_to_the_wave_that_training_hears(
    preset, small, make_codec, make_generator, make_wave, reconstruct
):
    codec, wave, streams = make_codec(small(preset), torch.float64), make_wave(6_000), range(1, 9)
    trained = reconstruct(make_generator(codec, small(preset)).eval(), codec, [wave] * 8, streams).waves
    [tokens] = codec.encode([wave], 16_000)
    decoded = codec.decode([tokens.first_streams(n_q) for n_q in streams])
    np.testing.assert_allclose(decoded, torch.stack(trained), atol=1e-7)
    assert len({sound.tobytes() for sound in decoded}) == 8
    np.testing.assert_array_equal(codec.encode([wave], 16_000, n_q=3)[0].codes, tokens.codes[:3])


@pytest.mark.parametrize("preset", PRESETS)
def test_a_saved_codec_comes_back_the_same(preset, small, make_codec, make_wave, tmp_path):
    codec, waves = make_codec(small(preset)), [make_wave(9_000)]
    codec.save_pretrained(tmp_path)
    state = torch.get_rng_state()
    loaded = load_codec(tmp_path, "cpu")
    assert torch.equal(torch.get_rng_state(), state)
    assert loaded.fingerprint == codec.fingerprint
    before, after = codec.encode(waves, 16_000), loaded.encode(waves, 16_000)
    np.testing.assert_array_equal(after[0].codes, before[0].codes)
    np.testing.assert_allclose(loaded.decode(after), codec.decode(before), atol=1e-5)
    card = (tmp_path / "README.md").read_text()
    assert codec.fingerprint in card
    assert ("not the published model" in card) == (codec.saved.model.compression.kind != "query")


def test_saving_again_after_more_training_records_the_new_fingerprint(codec, folder, shaken):
    shaken(codec.model)
    codec.save_pretrained(folder)
    assert load_codec(folder, "cpu").fingerprint in (folder / "README.md").read_text()


def test_a_trained_folder_holds_only_weights_that_inference_uses(
    qspt, small_words, make_corpus, make_wave, tmp_path
):
    corpus, out = make_corpus(tmp_path / "corpus", [0.4, 0.3]), tmp_path / "codec"
    words = ["--data", corpus, "--out", out, "--steps", 1, *small_words, "loop.trackers=[]"]
    assert qspt("train-codec", "tiny", *words)[0] == 0
    codec, saved = load_codec(out, "cpu"), load_file(out / "model.safetensors")
    model, wave = codec.model, make_wave(9_000)
    semantic = model.semantic_features(codec.encoder_output([wave]))
    compressed = model.compress(semantic, model.acoustic_features([torch.tensor(wave)]), Boundaries())
    quantized = model.quantize(compressed, [8])
    [sound] = model.synthesize(model.embed([quantized.codes().values[0].T]), None)
    (quantized.latent().values.sum() + sound.sum()).backward()
    used = {name for name, weight in model.named_parameters() if weight.grad is not None}
    assert saved.keys() - used == {"standardize.mean", "standardize.deviation"}


def test_shared_boundaries_change_the_acoustic_tokens_and_the_fingerprint_only(folder, make_wave):
    plain, shared = (load_codec(folder, "cpu", shared_boundaries=word) for word in ("false", "true"))
    [before], [after] = (codec.encode([make_wave(20_000)], 16_000) for codec in (plain, shared))
    np.testing.assert_array_equal(after.codes[0], before.codes[0])
    assert (after.codes[1:] != before.codes[1:]).any()
    np.testing.assert_array_equal(shared.decode([before]), plain.decode([before]))
    assert shared.fingerprint != plain.fingerprint == load_codec(folder, "cpu").fingerprint


@pytest.mark.parametrize(
    ("preset", "options", "message"),
    [
        ("tiny", {"threshold": 0.9}, "only for a codec that uses similarity merging"),
        ("tiny", {"waveform": "kyutai/mimi"}, "only for a codec with a frozen waveform pair"),
        ("tiny", {"shared": True}, "unknown key 'shared'. The keys there are: shared_boundaries"),
        ("tiny+average-pooling", {"shared_boundaries": True}, "only for a codec that uses queries"),
        ("tiny+similarity-merging", {"threshold": 2}, "threshold: Input should be less than or equal to 1"),
    ],
)
def test_options_that_dont_apply_are_refused(preset, options, message, small, make_codec, tmp_path):
    make_codec(small(preset)).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=message):
        load_codec(tmp_path, "cpu", **options)


def test_a_frozen_part_may_move_but_not_change(codec, folder, make_whisper, tmp_path):
    moved, other = make_whisper(tmp_path / "moved"), make_whisper(tmp_path / "other", seed=1)
    assert QsptCodec.from_pretrained(folder, semantic_encoder=str(moved)).fingerprint == codec.fingerprint
    with pytest.raises(InputError, match=r"don't hold the weights that it was trained with.*encoder=\.$"):
        load_codec(folder, "cpu", semantic_encoder=str(other))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:200])


def edit_config(**changes):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(change):
    return lambda path: save_file(change({k: v.clone() for k, v in load_file(path).items()}), path)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("config.json", lambda path: path.unlink(), "the folder has no config.json"),
        ("config.json", cut_short, "config.json is not valid JSON"),
        ("config.json", lambda path: path.write_text("[]"), "its model_type is None"),
        ("config.json", edit_config(format_version=9), "has format version 9"),
        ("config.json", edit_config(colour="red"), "unknown key 'colour'"),
        (
            "config.json",
            edit_config(model={"semantic_encoder": {"kind": "whisper", "model": "./gone"}}),
            "semantic encoder './gone': there is no such folder. Name another with semantic_encoder=",
        ),
        ("model.safetensors", lambda path: path.unlink(), "the folder has no model.safetensors"),
        ("model.safetensors", cut_short, "model.safetensors is damaged"),
        ("model.safetensors", edit_weights(lambda w: dict(list(w.items())[1:])), "lacks weights, such as"),
        ("model.safetensors", edit_weights(lambda w: w | {"x": torch.ones(1)}), "unknown weights, such as x"),
        (
            "model.safetensors",
            edit_weights(lambda w: w | {"standardize.mean": torch.ones(1)}),
            "wrong shape, such as standardize.mean",
        ),
    ],
)
def test_a_damaged_folder_gets_one_message(name, damage, message, folder, qspt, make_corpus, tmp_path):
    corpus, out = make_corpus(tmp_path / "corpus", [0.1]), tmp_path / "tokens"
    damage(folder / name)
    status, printed, errors = qspt("tokenize", corpus, "--codec", folder, "--out", out)
    assert (status, printed, errors.count("\n")) == (2, "", 1)
    assert message in errors and not out.exists()


def test_bf16_is_a_named_setting_that_gives_mostly_the_same_codes(small, make_codec, make_wave, tmp_path):
    make_codec(small()).save_pretrained(tmp_path)
    exact, low = load_codec(tmp_path), load_codec(tmp_path, precision="bf16")
    assert load_codec(tmp_path, precision="fp32").fingerprint == exact.fingerprint != low.fingerprint
    assert low.record().options == {"precision": "bf16"}
    [one], [other] = (codec.encode([make_wave(200_000)], 16_000) for codec in (exact, low))
    assert 0.5 < (one.codes == other.codes).mean() < 1
    np.testing.assert_array_equal(*(codec.decode([one])[0] for codec in (exact, low)))
