import json
import shutil

import numpy as np
import pytest
import torch

from qspt.codec import load_codec
from qspt.codec.training.batches import BatchMaker
from qspt.codec.training.config import PRESETS, LossWeights

ABSENT = {
    "second-stage": set(),
    "no-text-loss": {"text"},
    "shared-weights": {"text"},
    "average-pooling": {"text", "feature_reconstruction"},
    "similarity-merging": {"text", "feature_reconstruction"},
    "short-crops": set(),
}


@pytest.mark.parametrize("overlay", sorted(path.stem for path in (PRESETS / "overlays").glob("*.yaml")))
def test_each_overlay_trains_resumes_and_exports_a_codec(train, metrics, tmp_path, overlay):
    assert train(tmp_path, "--steps", 1, overlay=f"+{overlay}")[0] == 0
    assert train(tmp_path, "--steps", 2, overlay=f"+{overlay}")[0] == 0
    for row in metrics(tmp_path):
        absent = {name for name in LossWeights.model_fields if f"train/{name}" not in row}
        assert absent == {"latent", *ABSENT[overlay]}
    codec, wave = load_codec(tmp_path, "cpu"), np.random.default_rng(0).normal(0, 0.1, 7001)
    [decoded] = codec.decode(codec.encode([wave], 16_000))
    assert decoded.shape == wave.shape and np.isfinite(decoded).all()

    # With many processes, a weight that gets no gradient would stop the run.
    folder = tmp_path / "checkpoints" / "step-00000002"
    for state in (torch.load(path) for path in folder.glob("optimizer*.bin")):
        steps = [state["state"][number]["step"] for number in state["param_groups"][0]["params"]]
        assert all(count == 2 for count in steps)


def test_training_needs_no_discriminators(train, metrics, tmp_path):
    assert train(tmp_path, "loss.adversarial=0", "loss.feature_matching=0")[0] == 0
    assert "train/discriminator" not in metrics(tmp_path)[0]


def test_corpora_are_shuffled_together(train, make_corpus, tmp_path, monkeypatch):
    read, batches = BatchMaker.read, []

    def recording(self, rows, seeds):
        batches.append((seeds[0][1], [row.path for row in rows]))
        return read(self, rows, seeds)

    monkeypatch.setattr(BatchMaker, "read", recording)
    # The same ids, at two sample rates.
    data = [make_corpus(tmp_path / str(rate), [0.3] * 4, rate).parent for rate in (8_000, 44_100)]
    assert train(tmp_path / "run", data=data)[0] == 0
    first_epoch = [paths for epoch, paths in batches if epoch == 0]
    everything = sorted(str(path) for folder in data for path in folder.glob("*.wav"))
    assert sorted(path for paths in first_epoch for path in paths) == everything
    assert any(len({path.split("/")[-2] for path in paths}) == 2 for paths in first_epoch)
    assert load_codec(tmp_path / "run", "cpu").saved.training["data"] == ["8000", "44100"]


def test_fine_tuning_starts_from_the_codec_and_its_checkpoint(train, held_out, checkpoint, tmp_path):
    base = tmp_path / "base"
    assert train(base)[0] == 0
    still = ["--init", base, "--steps", 1, "seed=1", "optimizer.lr=1e-9", "optimizer.discriminator_lr=1e-9"]

    def kept(run):
        before, after = started, checkpoint(run)
        names = [name for name in before if "/optimizer/" not in name and "usage" not in name]
        return {name for name in names if torch.allclose(before[name], after[name], atol=1e-6)}, set(names)

    started = checkpoint(base)
    assert train(tmp_path / "tuned", *still, data=[held_out])[0] == 0
    same, everything = kept(tmp_path / "tuned")
    assert same == everything
    training = load_codec(tmp_path / "tuned", "cpu").saved.training
    assert (training["fine-tuned from"], training["steps"]) == (load_codec(base, "cpu").fingerprint, 1)

    shutil.rmtree(base / "checkpoints")
    status, _, err = train(tmp_path / "exported", *still, data=[held_out])
    same, everything = kept(tmp_path / "exported")
    assert status == 0 and "discriminators: new" in err and same != everything
    assert same >= {name for name in everything if name.startswith("generator/model.")}

    status, _, err = train(tmp_path / "wider", "--init", base, "model.transformer.dim=32")
    assert status == 2 and "model.transformer.dim was 16 and is now 32" in err
    status, _, err = train(tmp_path / "random", "--init", base, "--random-init", "seed=3")
    assert status == 2 and "frozen parts are not those of" in err


def test_random_init_reads_no_weights_and_later_outputs_say_so(train, qspt, micro, speech, tmp_path):
    (tmp_path / "shape").mkdir()
    shutil.copy(micro.parent / "whisper" / "config.json", tmp_path / "shape")
    run, words = tmp_path / "run", [f"model.semantic_encoder.model={tmp_path / 'shape'}", "seed=5"]
    assert train(run, *words)[0] == 2
    status, _, err = train(run, *words, "--random-init")
    assert status == 0 and "--random-init, seed 5" in err
    assert json.loads((run / "config.json").read_text())["random_seed"] == 5
    assert "random weights (seed 5)" in (run / "README.md").read_text()
    status, _, err = qspt("tokenize", speech, "--codec", run, "--out", tmp_path / "tokens")
    assert status == 0 and "--random-init" in err
    assert json.loads(qspt("info", run, "--json")[1])["random_init"]
    assert json.loads((tmp_path / "tokens" / "tokens.json").read_text())["codec"]["random_init"]
