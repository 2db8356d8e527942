import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from torch.testing import assert_close

from qspt.codec.qspt.codec import build_parts
from qspt.codec.qspt.funasr_parts import contained
from qspt.core.errors import InputError

SHAPE = {"output_size": 16, "attention_heads": 2, "linear_units": 24, "num_blocks": 3, "tp_blocks": 2}
CONFIG = {
    "encoder": "SenseVoiceEncoderSmall",
    "encoder_conf": {**SHAPE, "dropout_rate": 0.1, "input_layer": "pe", "kernel_size": 11, "sanm_shfit": 0},
    "frontend_conf": {
        **{"fs": 16_000, "window": "hamming", "n_mels": 80, "frame_length": 25, "frame_shift": 10},
        **{"lfr_m": 7, "lfr_n": 6},
    },
}


def kaldi_cmvn(width):
    random, lines = np.random.default_rng(0), ["<Nnet>", f"<Splice> {width} {width}", "[ 0 ]"]
    for name, low, high in [("<AddShift>", -14, -8), ("<Rescale>", 0.1, 0.2)]:
        values = " ".join(map(str, random.uniform(low, high, width)))
        lines += [f"{name} {width} {width}", f"<LearnRateCoef> 0 [ {values} ]"]
    return "\n".join([*lines, "</Nnet>\n"])


@pytest.fixture(scope="module")
def funasr_model(shaken):
    with contained():
        from funasr.models.sense_voice.model import SenseVoiceSmall

    torch.manual_seed(0)
    return shaken(SenseVoiceSmall(**CONFIG, input_size=560, vocab_size=9)).eval()


@pytest.fixture(scope="module")
def published(funasr_model, tmp_path_factory):
    """A folder in the published layout."""
    folder = tmp_path_factory.mktemp("sensevoice")
    (folder / "config.yaml").write_text(yaml.safe_dump(CONFIG))
    (folder / "am.mvn").write_text(kaldi_cmvn(560))
    torch.save(funasr_model.state_dict(), folder / "model.pt")
    return folder


@pytest.fixture(scope="module")
def on_folder(small):
    words = ["model.semantic_encoder.kind=sensevoice"]
    return lambda folder: small("tiny", *words, f"model.semantic_encoder.model={folder}")


@pytest.fixture
def encoder(on_folder, published):
    return build_parts(on_folder(published).model, None)[1]


def features(encoder, waves):
    return encoder([encoder.prepare(wave, 16_000) for wave in waves])


@pytest.mark.parametrize("samples", [400, 1_359, 1_360, 16_000])
def test_the_features_are_funasrs_own_below_its_top_layers(
    samples, encoder, funasr_model, published, make_wave
):
    from funasr.frontends.wav_frontend import WavFrontend

    class Silent:
        def decode(self, ids):
            return ""

    wave, heard = make_wave(samples), []
    frontend = WavFrontend(str(published / "am.mvn"), **CONFIG["frontend_conf"], dither=0)
    hook = funasr_model.encoder.after_norm.register_forward_hook(lambda *call: heard.append(call[2]))
    with hook, torch.no_grad():
        funasr_model.inference([torch.tensor(wave)], tokenizer=Silent(), frontend=frontend, device="cpu")
    [made] = features(encoder, [wave])
    assert len(made) == (samples - 400) // 960 + 1
    assert_close(made, heard[0][0, 4:], rtol=0, atol=1e-4)  # Two filterbanks, each in float32.


def test_a_padded_batch_gives_the_features_of_single_files(encoder, make_wave):
    waves = [make_wave(samples) for samples in (16_000, 400, 14_000, 3_000, 17_000, 1_400)]
    encoder.double()
    # funasr's layer norm computes in float32 whatever it is given.
    assert_close(features(encoder, waves), [features(encoder, [w])[0] for w in waves], rtol=0, atol=1e-5)


def test_short_input_is_padded_with_silence_to_one_frame(encoder, make_wave):
    for wave in map(make_wave, (1, 399)):
        [short], [padded] = (features(encoder, [w]) for w in (wave, np.pad(wave, (0, 400 - len(wave)))))
        assert short.shape == (1, 16) and torch.equal(short, padded)


def test_nothing_is_random_even_in_training_or_on_digital_silence(encoder):
    torch.nn.Sequential(encoder).train()
    assert not any(module.training for module in encoder.modules())
    assert not any(weight.requires_grad for weight in encoder.parameters())
    prepared = encoder.prepare(np.zeros(5_000, np.float32), 16_000)
    [first], [again] = encoder([prepared]), encoder([prepared])
    assert first.isfinite().all() and torch.equal(first, again)
    assert torch.equal(first, features(encoder, [np.zeros(5_000, np.float32)])[0])


def test_a_codec_on_sensevoice_knows_its_normalisation_too(
    on_folder, published, make_codec, make_wave, tmp_path
):
    codec, waves = make_codec(on_folder(published)), [make_wave(9_000)]
    codec.save_pretrained(tmp_path / "codec")
    moved = shutil.copytree(published, tmp_path / "moved")
    loaded = codec.from_pretrained(tmp_path / "codec", semantic_encoder=str(moved))
    np.testing.assert_array_equal(*(each.encode(waves, 16_000)[0].codes for each in (codec, loaded)))
    (moved / "am.mvn").write_text(kaldi_cmvn(560).replace(" 0.1", " 0.2"))
    with pytest.raises(InputError, match="don't hold the weights"):
        codec.from_pretrained(tmp_path / "codec", semantic_encoder=str(moved))


def edit_weights(change):
    return lambda path: torch.save(change(torch.load(path)), path)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("am.mvn", Path.unlink, "the folder has no am.mvn"),
        ("am.mvn", lambda path: path.write_text(kaldi_cmvn(80)), "does not hold 560 shifts and scales"),
        ("config.yaml", lambda path: path.write_text("model: other"), "config.yaml has no encoder_conf"),
        ("model.pt", lambda path: path.write_text("version https"), "model.pt is damaged"),
        ("model.pt", lambda path: path.write_bytes(path.read_bytes()[:999]), "model.pt is damaged"),
        ("model.pt", edit_weights(lambda w: dict(list(w.items())[1:])), "lacks weights, such as encoder"),
        ("model.pt", edit_weights(lambda w: w | {"x": torch.ones(1)}), "unknown weights, such as x"),
        ("model.pt", edit_weights(lambda w: w | {"embed.weight": torch.ones(1)}), "shape, such as embed"),
    ],
)
def test_a_checkpoint_that_doesnt_fit_is_refused(name, damage, message, on_folder, published, tmp_path):
    folder = shutil.copytree(published, tmp_path / "copy")
    damage(folder / name)
    with pytest.raises(InputError, match=f"{message}.*Name another with model.semantic_encoder.model="):
        build_parts(on_folder(folder).model, None)


def test_code_in_a_checkpoint_does_not_run(on_folder, published, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    folder = shutil.copytree(published, tmp_path / "copy")
    torch.save({"embed.weight": Trap()}, folder / "model.pt")
    with pytest.raises(InputError, match="holds more than tensors"):
        build_parts(on_folder(folder).model, None)
    assert not (tmp_path / "ran").exists()


def test_without_funasr_the_message_names_the_extra(on_folder, published, monkeypatch):
    monkeypatch.setitem(sys.modules, "funasr.models.sense_voice.model", None)
    with pytest.raises(InputError, match=r"pip install 'qspt\[sensevoice\]'"):
        build_parts(on_folder(published).model, None)


def test_importing_funasr_leaves_output_logging_and_warnings_alone(published):
    program = f"""
import logging, sys, warnings
from qspt.codec.qspt.sensevoice import SenseVoice
filters = list(warnings.filters)
SenseVoice.from_pretrained({str(published)!r})
assert (logging.root.handlers, logging.root.level, warnings.filters) == ([], logging.WARNING, filters)
assert not [name for name in sys.modules if name.startswith("funasr")]
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
