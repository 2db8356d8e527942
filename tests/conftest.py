import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import settings

from qspt.scripts.cli import main

# Tests compare runs bit for bit and start two processes, which a machine's one GPU would not allow.
# `make gpu-test` runs those that are written for one.
if not os.environ.get("QSPT_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

# For fixtures that outlive one test. See `score_cache`.
ASSETS = tempfile.TemporaryDirectory()
os.environ["HF_ASSETS_CACHE"] = ASSETS.name

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = ["small_models"]

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(autouse=True)
def score_cache(tmp_path_factory, monkeypatch):
    """Each test starts with an empty default cache of scores, and leaves the user's alone."""
    folder = str(tmp_path_factory.mktemp("assets"))
    monkeypatch.setenv("HF_ASSETS_CACHE", folder)
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", folder)


@pytest.fixture(scope="session")
def real_speech():
    """The folder of recorded speech beside the checkout, if there is one."""
    if not (SHARED / "LibriSpeech" / "test-clean").is_dir():
        pytest.skip("no recorded speech beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def mimi():
    from qspt.codec import load_codec

    return load_codec("mimi", "cpu")


@pytest.fixture
def qspt(capsys):
    """Run a command line in this process. Returns its exit status, standard output and standard error."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def make_corpus():
    """Write a manifest of voiced tones with the given lengths in seconds, and return its path."""

    def make(folder, seconds, rate=16_000, prefix="clip"):
        folder.mkdir(parents=True, exist_ok=True)
        words = ["one", "two", "three", "four", "five"]
        rows = []
        for number, length in enumerate(seconds):
            time = np.arange(round(length * rate)) / rate
            wave = sum(np.sin(2 * np.pi * (110 + 23 * number) * k * time) / k for k in range(1, 6))
            noise = np.random.default_rng(number).normal(0, 0.01, len(time))
            name = f"{prefix}{number}"
            soundfile.write(folder / f"{name}.wav", 0.15 * wave * np.sin(5 * time + 0.3) + noise, rate)
            text = " ".join(words[(number + k) % 5] for k in range(1 + number % 3))
            rows.append(
                {"id": name, "audio_filepath": f"{name}.wav", "text": text, "speaker": f"s{number % 2}"}
            )
        (folder / "manifest.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return folder / "manifest.jsonl"

    return make


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            (pytest.fail if os.environ.get("QSPT_TEST_GPU") else pytest.skip)("no GPU")
