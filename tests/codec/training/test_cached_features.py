"""The `mini` preset, a few units wide, on the published Mimi and a random Whisper."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from qspt.codec import load_codec
from qspt.codec.training import feature_cache
from qspt.codec.training.batches import BatchMaker
from qspt.codec.training.config import FeatureSettings
from qspt.codec.training.crops import Crops
from qspt.codec.training.feature_cache import Entry
from qspt.data import open_corpus
from qspt.data.index import CorpusIndex, build_index
from qspt.scripts.cli import main


@pytest.fixture(scope="module", autouse=True)
def short_calibration():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("qspt.codec.training.run.CALIBRATION_CLIPS", 3)
        yield


@pytest.fixture(scope="module")
def run(micro_mini, speech, held_out, tmp_path_factory):
    out = tmp_path_factory.mktemp("mini") / "run"
    words = [micro_mini, "--data", speech, "--valid", held_out, "--out", out, "--steps", 3]
    assert main(["train-codec", *map(str, words), "loop.save_every=2", "loop.valid_clips=1"]) == 0
    return out


@pytest.fixture
def train_again(qspt, micro_mini, speech, run):
    """Another run that shares the first one's cache."""

    def train(out, *words, overlay="", data=speech):
        cache = f"features.cache={run / '.features'}"
        return qspt("train-codec", f"{micro_mini}{overlay}", "--data", data, "--out", out, cache, *words)

    return train


@pytest.fixture
def computed(monkeypatch):
    """The lengths of the waves whose features are computed."""
    compute, lengths = feature_cache.FeatureCache._compute, []
    monkeypatch.setattr(
        feature_cache.FeatureCache, "_compute", lambda self, w: lengths.append(len(w)) or compute(self, w)
    )
    return lengths


def test_it_trains_every_loss_and_exports_half_weights(run, metrics):
    *_, trained, validated = metrics(run)
    losses = {"latent", "text", "query_reconstruction", "feature_reconstruction", "codebook", "commitment"}
    assert {f"train/{name}" for name in losses} <= trained.keys() and "train/mel" not in trained
    assert {f"valid/{name}" for name in [*losses, "mel", "latent_first_stream"]} <= validated.keys()
    weights, codec = load_file(run / "model.safetensors"), load_codec(run)
    assert weights["adapters.out.weight"].dtype == torch.float16
    assert codec.model.adapters.out.weight.dtype == torch.float32
    assert codec.fingerprint in (run / "README.md").read_text()


def test_cached_features_are_those_that_inference_computes(run, speech):
    codec, cached = load_codec(run), [load_file(path) for path in (run / ".features").glob("*/*")]
    rows = list(open_corpus(speech))
    assert len(cached) == 2 * len(rows), "each utterance as it is, and at one other speed"
    wave = codec.model.padded(rows[1].read(24_000))
    with torch.inference_mode():
        [semantic], [acoustic] = (
            codec.encoder_output([wave]),
            codec.model.waveform.encode([torch.tensor(wave)]),
        )
    assert (len(semantic), len(acoustic)) == (24, 12)
    same = [
        f for f in cached if len(f["acoustic"]) == 12 and f["acoustic"].allclose(acoustic.half(), atol=1e-3)
    ]
    [found] = same
    torch.testing.assert_close(found["semantic"].float(), semantic, atol=2e-3, rtol=2e-3)


def test_a_resumed_run_computes_only_damaged_features_and_ends_the_same(run, train_again, computed, tmp_path):
    out = shutil.copytree(run, tmp_path / "run")
    shutil.rmtree(out / "checkpoints" / "step-00000003")
    damaged = min((run / ".features").glob("*/*"))
    damaged.write_bytes(damaged.read_bytes()[:-10])
    status, _, err = train_again(out, "--steps", 3)
    assert status == 0 and "Resuming after step 2" in err and len(computed) == 1
    ours, theirs = (load_file(f / "checkpoints" / "step-00000003" / "model.safetensors") for f in (out, run))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_changed_audio_is_computed_again_and_missing_audio_is_listed(
    train_again, computed, speech_rows, write_rows, read_rows, tmp_path
):
    rows = [{**speech_rows[1], "offset": 0.1, "duration": 0.5}, {**speech_rows[2], "id": "renamed"}]
    data = write_rows(
        tmp_path / "data.jsonl", [*rows, {**rows[0], "id": "gone", "audio_filepath": "gone.wav"}]
    )
    assert train_again(tmp_path / "run", "--steps", 1, data=data)[0] == 3
    assert computed[0] == 12_000 and len(computed) == 2 and computed[1] != 12_000
    assert [row["id"] for row in read_rows(tmp_path / "run" / "failures.jsonl")] == ["gone"]


@pytest.mark.parametrize("overlay", ["shared-weights", "average-pooling", "similarity-merging"])
def test_an_overlay_trains_from_the_same_cache(train_again, computed, tmp_path, overlay):
    status, _, err = train_again(tmp_path, "--steps", 1, overlay=f"+{overlay}")
    assert status == 0 and not computed, err
    codec, lengths = load_codec(tmp_path), [1, 3_841, 9_000]
    waves = [np.random.default_rng(n).normal(0, 0.1, n).astype(np.float32) for n in lengths]
    assert [len(wave) for wave in codec.decode(codec.encode(waves, 24_000))] == lengths


def test_bf16_has_features_of_its_own_close_to_the_exact_ones(
    run, train_again, speech_rows, write_rows, tmp_path
):
    exact = {path: load_file(path) for path in (run / ".features").glob("*/*")}
    data = write_rows(tmp_path / "data.jsonl", speech_rows[1:2])
    status, _, err = train_again(
        tmp_path / "run", "--steps", 1, "precision=bf16", "features.speeds=[]", data=data
    )
    assert status == 0, err
    [new] = set((run / ".features").glob("*/*")) - exact.keys()
    for name, rounded in load_file(new).items():
        others = [f[name].float() for f in exact.values() if f[name].shape == rounded.shape]
        assert min((rounded - other).square().mean() / other.var() for other in others) < 0.1
    new.unlink()


def test_the_mel_loss_fine_tunes_it_through_the_frozen_decoder(run, train_again, metrics, tmp_path):
    status, _, err = train_again(tmp_path, "--steps", 1, "--init", run, "features=null", "loss.mel=1")
    assert status == 0, err
    assert {"train/mel", "train/latent"} <= metrics(tmp_path)[0].keys()
    before, after = (load_file(f / "model.safetensors")["adapters.standardize.mean"] for f in (run, tmp_path))
    assert before.any() and before.equal(after)


def test_crops_are_aligned_and_cover_each_utterance_evenly(speech, tmp_path):
    build_index(tmp_path / "index", [open_corpus(speech)])
    entries = []
    for row, frames in enumerate([100, 20, 4]):
        time = torch.arange(frames).half()[:, None]
        save_file({"acoustic": time, "semantic": time.repeat_interleave(2, 0)}, tmp_path / f"{row}")
        entries.append(Entry(row, f"clip{row}", tmp_path / f"{row}", frames))
    maker = BatchMaker(None, None, 24_000, 3, (1, 0, 3), None)
    crops = Crops(entries, CorpusIndex(tmp_path / "index"), maker, FeatureSettings(crop_seconds=0.8), 12.5)
    numbers = list(range(len(crops)))
    examples = [e for epoch in range(60) for e in crops.read(numbers, [[epoch, n] for n in numbers]).examples]

    assert Counter((e.id, len(e.acoustic)) for e in examples) == {
        ("clip0", 10): 600,
        ("clip1", 10): 120,
        ("clip2", 4): 60,
    }
    assert all(e.encoder_input.equal(e.acoustic.repeat_interleave(2, 0)) for e in examples)
    heard = torch.cat([e.acoustic for e in examples if e.id == "clip0"]).long().ravel().bincount() / 60
    assert len(heard) == 100 and heard.min() > 0.35 and heard.max() < 1.6
    streams = Counter(e.n_q for e in examples)
    assert streams.keys() == {1, 3} and streams[3] / len(examples) == pytest.approx(0.75, abs=0.05)


def test_a_run_from_before_these_settings_resumes_and_keeps_its_fingerprint(train, tmp_path):
    def forget(model):
        del model["adapters"], model["whole_tokens"], model["half_weights"], model["compression"]["focused"]
        del model["transformer"]["reach"], model["fsq"]["normalize"], model["rvq"]["spherical"]

    assert train(tmp_path, "--steps", 1)[0] == 0
    fingerprint = load_codec(tmp_path).fingerprint
    record, config = (json.loads((tmp_path / name).read_text()) for name in (".run.json", "config.json"))
    forget(record["model"]), forget(config["model"])
    del record["features"], record["feature_decoder_blocks"], record["loss"]["latent"]
    del record["data"]["stream_odds"], record["optimizer"]["muon"]
    for name, values in ((".run.json", record), ("config.json", config)):
        (tmp_path / name).write_text(json.dumps(values))

    assert load_codec(tmp_path).fingerprint == fingerprint
    status, _, err = train(tmp_path, "--steps", 2, "model.rvq.spherical=true")
    assert status == 2 and "model.rvq.spherical" in err
    status, _, err = train(tmp_path, "--steps", 2)
    assert status == 0 and "Resuming after step 1" in err
