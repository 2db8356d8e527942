"""The bridge and its guards, through the real FlexiCodec adapter and a fake package."""

import ast
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from qspt.codec import load_codec, load_recorded_codec
from qspt.codec.dump import dump_tokens
from qspt.codec.peers.child import ADAPTERS
from qspt.codec.peers.options import LOCATIONS, PEERS
from qspt.core.errors import InputError
from qspt.data.audio import AudioError
from qspt.data.corpus import open_corpus
from qspt.data.token_dataset import TokenDataset

RAISES, CRASHES, HANGS = 0.25, 0.5, 0.75


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    """An interpreter that has the fake package, and files for it."""
    folder = tmp_path_factory.mktemp("a peer")
    for package in ("flexicodec", "funasr", "funasr/utils"):
        (folder / package).mkdir()
        (folder / package / "__init__.py").touch()
    shutil.copy(Path(__file__).with_name("fake_flexicodec.py"), folder / "flexicodec" / "infer.py")
    (folder / "funasr/utils/install_model_requirements.py").write_text("install_requirements = None")
    (folder / "config.yaml").write_text("model: {layers: 2}")
    torch.save({"gain": torch.ones(3)}, folder / "codec.pt")
    torch.save({}, folder / "model.pt")
    python = program(folder / "python", f"PYTHONPATH='{folder}' exec '{sys.executable}' \"$@\"")
    files = {"checkpoint": folder / "codec.pt", "config": folder / "config.yaml", "sensevoice": folder}
    return {key: str(path) for key, path in {"python": python, **files}.items()}


@pytest.fixture(scope="module")
def codec(options):
    loaded = load_codec("flexicodec", **options, threshold="0.867")
    yield loaded
    loaded.close()


def program(path, line):
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
    return path


def level(value, frames=5):
    return np.full(frames * 1280, value, np.float32)


def words(options):
    return [f"{key}={value}" for key, value in options.items()]


def test_codes_lengths_and_sound_cross_whatever_the_peer_prints(codec):
    tokens, tiny = codec.encode([level(0.2), level(0.9)[:1]], 16_000)
    assert tokens.codes.tolist() == [[3] * 3, [4] * 3, [5] * 3] and tokens.frame_lengths.tolist() == [2, 2, 1]
    for n_q in (1, 3):
        wave, sample = codec.decode([tokens, tiny], n_q)
        np.testing.assert_array_equal(wave, level(3 / 16 / n_q))
        assert len(sample) == 1
    assert (codec.frame_rate, codec.record().bitrate(1), codec.parameter_count()) == (6.25, 6.25 * 7, 3)
    assert codec.label == "flexicodec threshold=0.867"


def test_long_audio_is_cut_and_joined(codec):
    [tokens] = codec.encode([level(0.2, 601)], 16_000, n_q=1)
    assert tokens.frame_lengths.sum() == 601
    np.testing.assert_allclose(codec.decode([tokens])[0], level(3 / 16, 601), atol=1e-6)


def test_an_error_or_a_crash_costs_one_clip(codec, tmp_path, make_corpus):
    with pytest.raises(AudioError, match=r"failed to encode: RuntimeError: shapes differ \(.*infer.py:\d+\)"):
        codec.encode([level(RAISES)], 16_000)
    corpus = make_corpus(tmp_path / "corpus", [0.4, 0.35])
    soundfile.write(tmp_path / "corpus" / "clip0.wav", level(CRASHES), 16_000)
    [failure] = dump_tokens(open_corpus(corpus), codec, tmp_path / "tokens", batch_seconds=0.1)
    assert re.search("clip0.*ended by signal 9.*last words", str(failure))
    assert [row.id for row in TokenDataset(tmp_path / "tokens")] == ["clip1"]


def test_from_a_corpus_to_a_model_that_speaks(qspt, codec, options, tmp_path, make_corpus):
    corpus, tokens, slm = make_corpus(tmp_path / "corpus", [0.5, 0.7]), tmp_path / "tokens", tmp_path / "slm"
    assert (
        qspt("tokenize", corpus, "--codec", "flexicodec", *words(options), "threshold=1", "--out", tokens)[0]
        == 0
    )
    assert TokenDataset(tokens).info.codec.fingerprint != codec.fingerprint
    assert "a peer" not in (tokens / "README.md").read_text()

    status, _, err = qspt("decode", tokens, "--out", tmp_path / "audio")
    assert status == 2 and "Give python=, checkpoint=, config=, sensevoice= again" in err
    assert (
        qspt("decode", tokens, "--out", tmp_path / "audio", *shlex.split(err.partition("add: ")[2]))[0] == 0
    )
    assert soundfile.info(tmp_path / "audio" / "clip1.wav").frames == 11_200

    assert qspt("train-slm", "tiny", "--data", tokens, "--out", slm, "--steps", 1)[0] == 0
    status, _, err = qspt("transcribe", slm, tmp_path / "corpus" / "clip0.wav")
    assert status == 2 and "--codec 'flexicodec " in err
    assert qspt("speak", slm, "one", "--out", tmp_path / "one.wav", *words(options))[0] == 0
    assert soundfile.info(tmp_path / "one.wav").samplerate == 16_000


def test_the_fingerprint_follows_the_weights_and_not_the_paths(qspt, codec, options, tmp_path, monkeypatch):
    moved = shutil.copytree(options["sensevoice"], tmp_path / "flexicodec")
    elsewhere = {key: path.replace(options["sensevoice"], "flexicodec") for key, path in options.items()}
    monkeypatch.chdir(tmp_path)
    assert (
        json.loads(qspt("info", "flexicodec", *words(elsewhere), "--json")[1])["fingerprint"]
        == codec.fingerprint
    )
    torch.save({"gain": torch.zeros(3)}, moved / "codec.pt")
    with pytest.raises(InputError, match=f"these tokens come from {codec.fingerprint}"):
        load_recorded_codec(codec.record(), **elsewhere)


def test_nothing_that_a_record_names_is_run(codec, options, tmp_path):
    trap = str(program(tmp_path / "python", f"touch '{tmp_path}/ran'"))
    for changes, given, message in [
        ({"options": {"python": trap}}, {}, "Give python= again"),
        ({"options": {"python": trap}, "name": "mimi"}, {"codec": "lm-spt"}, "Give python= again"),
        ({"options": {}, "name": f"lm-spt python={trap}"}, {}, "unknown codec"),
        ({"options": options}, {"python": trap}, "Give checkpoint=, config=, sensevoice= again"),
        ({"options": {"checkout": "."}, "name": "omnicodec"}, {"python": trap}, "Give checkout= again"),
    ]:
        with pytest.raises(InputError, match=message):
            load_recorded_codec(codec.record().model_copy(update=changes), **given)
    assert not (tmp_path / "ran").exists()


def test_every_path_option_is_guarded():
    fields = [item for kind in PEERS.values() for item in kind.model_fields.items()]
    assert {key for key, field in fields if "Path" in str(field.annotation)} == set(LOCATIONS)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dualcodec", "Add python=/"),
        ("dualcodec python=./gone", "python: there is no program at gone"),
        ("dualcodec python=./python threshold=1", "unknown key 'threshold'. The keys there are: python,"),
        ("flexicodec python=./python threshold=2", "threshold: Input should be less than or equal to 1"),
        ("lm-spt python=./python checkpoint=gone", "checkpoint: there is no file or folder at gone"),
        ("omnicodec python=./python", "checkout: Field required"),
        ("lm-spt python=./python", "exited with status 1 after printing: No module named torch"),
        ("lm-spt python=./empty", "Exec format error"),
    ],
)
def test_bad_input_is_named(qspt, tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    program(tmp_path / "python", "echo No module named torch >&2; exit 1")
    (tmp_path / "empty").touch(0o755)
    status, _, err = qspt("info", *line.split())
    assert status == 2 and message in err


def test_a_missing_package_or_weight_is_named(options, tmp_path):
    with pytest.raises(InputError, match=r"can't load lm-spt under .*: No module named 'lmspt'"):
        load_codec("lm-spt", python=options["python"])
    torch.save({"renamed": torch.ones(3)}, tmp_path / "other.pt")
    with pytest.raises(InputError, match=r"other\.pt lacks 1 weights, such as gain"):
        load_codec("flexicodec", **{**options, "checkpoint": tmp_path / "other.pt"})


def test_a_busy_child_ends_when_its_parent_is_killed(options, tmp_path):
    # The parent needs only the module of `Child`, and the package's import of torch would double the time.
    script = f"""
import sys, types, numpy
sys.modules["qspt.codec"] = package = types.ModuleType("qspt.codec")
package.__path__ = [{str(ADAPTERS.parents[1])!r}]
from qspt.codec.peers.child import Child
options = {options!r}
child = Child(options.pop("python"), "flexicodec_adapter.py")
child.ask({{"options": {{**options, "threshold": 1}}, "devices": ["cpu"]}})
print(child._process.pid, flush=True)
child.ask({{"call": "encode", "wave": numpy.full(9, {HANGS}), "n_q": 1}})
"""
    environment = {**os.environ, "FAKE_PEER_BUSY": str(tmp_path / "busy")}
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, env=environment) as parent:
        pid = int(parent.stdout.readline())
        assert soon((tmp_path / "busy").exists) and is_running(pid)
        parent.kill()
    assert soon(lambda: not is_running(pid))


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def soon(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_adapters_suit_an_old_python_without_qspt_and_shadow_nothing():
    assert {kind.adapter for kind in PEERS.values()} <= {path.name for path in ADAPTERS.iterdir()}
    for path in ADAPTERS.glob("[!_]*.py"):
        ast.parse(path.read_text(), feature_version=(3, 9))
        assert not re.search(r"^\s*(from|import) (qspt|\.)", path.read_text(), re.M)
        assert re.fullmatch(r"peer_\w+|\w+_adapter", path.stem)
