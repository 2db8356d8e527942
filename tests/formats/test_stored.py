"""What a release stored opens in this one. The samples are never written again."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import pytest
import soundfile
from datasets import load_dataset

from qspt.codec import load_codec
from qspt.core.run import Failure, read_failures
from qspt.data import open_corpus
from qspt.data.token_dataset import TokenDataset
from qspt.eval.report import write_report
from qspt.slm import Sampling, SpeechLM


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("v1"), tmp_path / "v1"))
    return lambda pattern: next(Path("run").glob(pattern))


def test_the_codec_gives_the_tokens_that_the_dataset_holds(qspt, stored, tmp_path):
    codec, folder = load_codec(stored("codecs/*")), stored("tokens/*")
    plain = load_dataset(str(folder), split="train", cache_dir=tmp_path / "cache")
    for source, row, record in zip(open_corpus("speech.jsonl"), TokenDataset(folder), plain, strict=True):
        [tokens] = codec.encode([source.read(16_000)], 16_000)
        assert tokens.codes.tolist() == row.tokens.codes.tolist() == record["codes"]
        assert (row.id, row.text) == (source.id, source.text)
    assert qspt("decode", folder, "--codec", stored("codecs/*"), "--out", "wavs")[0] == 0
    assert soundfile.info("wavs/john.wav").duration == soundfile.info("john.flac").duration


@pytest.mark.parametrize("folder", ["dump-unfinished", "dump-with-failures"])
def test_a_dump_that_lacks_a_row_gains_it_and_keeps_the_other(qspt, stored, folder):
    Path("ljspeech.flac").unlink()  # So its row can only be the stored one.
    assert qspt("tokenize", "speech.jsonl", "--codec", stored("codecs/*"), "--out", folder)[0] == 0
    ours, whole = (
        [(row.id, row.tokens.codes.tolist()) for row in TokenDataset(path)]
        for path in (folder, stored("tokens/*"))
    )
    assert ours == whole and not read_failures(Path(folder))


def test_the_failures_name_their_row_and_cause(stored):
    assert read_failures(Path("dump-with-failures")) == [Failure("john", "john.flac: no such file")]


def test_the_speech_lm_speaks_and_knows_its_training_data(stored):
    model = SpeechLM.from_pretrained(stored("slms/*"), stored("codecs/*"))
    assert model.trained_on(open_corpus("speech.jsonl")) == ["ljspeech", "john"]
    assert model.speak(["six two one"])[0].tokens.codes.shape == (2, 3)


def test_the_results_make_a_report(stored, tmp_path):
    write_report([stored("evaluations/codec-*"), stored("evaluations/lm-*")], tmp_path / "report")
    with (tmp_path / "report/leaderboard.csv").open() as file:
        values = {(row["system"], row["metric"]): float(row["value"]) for row in csv.DictReader(file)}
    kept = json.loads((stored("evaluations/lm-*") / "results.json").read_text())["systems"][1]["metrics"]
    assert values["lm", "dnsmos"] == kept["dnsmos"]["value"]
    assert values["Ground truth", "stoi"] == pytest.approx(1)


def test_the_recipe_is_finished_and_both_checkpoints_train_on(qspt, stored):
    assert qspt("run", "recipe.yaml", "--out", "run", "--dry-run")[1].count(": finished") == 5
    for word, folder in [("slms.lm", "slms/*"), ("codecs.codec", "codecs/*")]:
        plan = qspt("run", "recipe.yaml", f"{word}.set.loop.steps=2", "--out", "run", "--dry-run")[1]
        line = next(line for line in plan.splitlines() if line.startswith("qspt train-"))
        assert qspt(*shlex.split(line)[1:])[0] == 0
        steps = [
            json.loads(row)["step"] for row in (stored(folder) / "metrics.jsonl").read_text().splitlines()
        ]
        assert steps == [1, 2]


@pytest.mark.parametrize("merge", [True, False])
def test_the_lora_model_still_knows_its_rows_by_heart(stored, merge):
    """It is 150 steps of `tiny+lora` on the stored tokens, from a random Llama of one layer."""
    model = SpeechLM.from_pretrained("lora", stored("codecs/*"), merge_lora=merge)
    rows = list(TokenDataset(stored("tokens/*")))
    spoken = model.speak([row.text for row in rows], Sampling(temperature=0))
    assert [item.tokens.codes.tolist() for item in spoken] == [row.tokens.codes.tolist() for row in rows]
