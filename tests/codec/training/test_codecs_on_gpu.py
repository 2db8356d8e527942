"""Codecs and their training on a GPU, against the same on a processor. Frozen parts are small and random."""

import numpy as np
import pytest
import torch

from qspt.codec import load_codec
from qspt.codec.training.config import PRESETS, TrainSettings
from qspt.codec.training.run import new_codec
from qspt.core.config import load_preset
from qspt.data import open_corpus

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def random_mimi(tmp_path_factory):
    from transformers import MimiConfig, MimiModel

    torch.manual_seed(0)
    model = MimiModel(MimiConfig(num_hidden_layers=2, num_filters=8, num_quantizers=8, codebook_size=64))
    for name, buffer in model.named_buffers():
        if name.endswith("embed_sum"):
            buffer.copy_(torch.nn.functional.normalize(torch.randn_like(buffer)))
    model.save_pretrained(folder := tmp_path_factory.mktemp("mimi"))
    return folder


def assert_same_on_both(folder, waves):
    on_gpu, on_cpu = (load_codec(folder, device) for device in ("cuda", "cpu"))
    assert on_gpu.fingerprint == on_cpu.fingerprint
    exact = on_cpu.encode(waves, 16_000)
    wanted = np.hstack([item.codes for item in exact])
    assert len(np.unique(wanted)) > 20
    # Enough copies make a pass that is compiled.
    for copies in (1, 6):
        made = on_gpu.encode(waves * copies, 16_000)[-len(waves) :]
        assert (np.hstack([item.codes for item in made]) == wanted).mean() >= 0.995
    for ours, theirs in zip(on_gpu.decode(exact), on_cpu.decode(exact)):
        assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs)


@pytest.fixture(scope="module")
def waves(make_corpus, tmp_path_factory):
    return [
        row.read(16_000)
        for row in open_corpus(make_corpus(tmp_path_factory.mktemp("waves"), [0.1, 3.3, 9, 43]))
    ]


def test_the_papers_codec_gives_the_processors_tokens(waves, tmp_path):
    new_codec(load_preset(TrainSettings, PRESETS, "paper"), random_init=True).save_pretrained(tmp_path)
    assert_same_on_both(tmp_path, waves)


def test_mimi_gives_the_processors_tokens(random_mimi, waves):
    assert_same_on_both(random_mimi, waves)


@pytest.mark.parametrize("overlay", ["", "+similarity-merging", "+average-pooling+short-crops"])
def test_training_in_bf16_resumes_and_follows_fp32(train, held_out, metrics, tmp_path, overlay):
    words = ["--valid", held_out, "loop.valid_clips=1"]
    assert train(tmp_path / "fp32", *words, "--steps", 4, overlay=overlay)[0] == 0
    for steps in (2, 4):
        assert train(tmp_path / "bf16", *words, "--steps", steps, "precision=bf16", overlay=overlay)[0] == 0
    exact, low = (
        [row["train/mel"] for row in metrics(tmp_path / run) if "train/mel" in row]
        for run in ("fp32", "bf16")
    )
    assert len(low) == 4 and low == pytest.approx(exact, rel=0.1)


def test_mini_trains_on_cached_features(qspt, micro_mini, random_mimi, speech, waves, metrics, tmp_path):
    words = [
        f"model.waveform.model={random_mimi}",
        "precision=auto",
        "--steps",
        30,
        "optimizer.decay_steps=30",
    ]
    status, _, err = qspt("train-codec", micro_mini, "--data", speech, "--out", tmp_path, *words)
    assert status == 0, err
    first, *_, last = metrics(tmp_path)
    assert last["train/latent"] < first["train/latent"]
    assert_same_on_both(tmp_path, waves)
