import json
import shlex

import pytest

from qspt.core.errors import InputError
from qspt.data import open_corpus
from qspt.data.survey import describe_corpus
from qspt.scripts.demo import corpus
from qspt.scripts.demo.corpus import BUNDLED, select
from qspt.scripts.demo.stages import slm_batch_size


def ids(rows):
    return {row.id for row in rows}


def test_the_bundled_corpus_is_small_labelled_and_split_by_text():
    assert sum(path.stat().st_size for path in BUNDLED.iterdir()) <= 5_000_000
    assert "synthetic" in (BUNDLED / "README.md").read_text()
    assert describe_corpus(open_corpus(BUNDLED))["problems"] == {}
    train, test = (list(open_corpus(BUNDLED, split)) for split in ("train", "test"))
    assert not {row.text for row in train} & {row.text for row in test}
    assert not {row.path for row in train} & {row.path for row in test}
    assert sum(len(row.text.split()) for row in test) >= 150
    chosen = select(BUNDLED, None)
    assert (ids(chosen.train), ids(chosen.test)) == (ids(train), ids(test))
    assert slm_batch_size(chosen) == 32  # What the preset was tuned with.


def test_a_users_corpus_is_cut_down_and_partly_held_out(tmp_path, make_corpus, monkeypatch):
    monkeypatch.setattr(corpus, "TRAIN", (1000, 5.2))
    manifest = make_corpus(tmp_path, [21, 0.5, *[0.5] * 20])
    (tmp_path / "clip1.wav").unlink()
    chosen = select(manifest, None)
    assert (len(chosen.train), len(chosen.test)) == (10, 4)
    assert not ids(chosen.train) & ids(chosen.test)
    assert not ids(chosen.train + chosen.test) & {"clip0", "clip1"}

    (tmp_path / "test-clean.jsonl").write_text(manifest.read_text())
    with pytest.raises(InputError, match="Choose with --split"):
        select(tmp_path, None)


def test_a_judge_that_cannot_load_stops_the_demo_before_it_trains(qspt, tmp_path):
    status, _, err = qspt("demo", "--asr-judge", tmp_path, "--out", tmp_path / "out")
    assert status == 2 and "--asr-judge" in err
    assert not (tmp_path / "out").exists()


def test_the_demo_runs_every_stage_and_resumes(qspt, tmp_path, make_corpus):
    out, manifest = tmp_path / "demo", make_corpus(tmp_path / "corpus", [1.2] * 5)
    words = ["demo", "--data", manifest, "--out", out, "--codec-steps", 1, "--slm-steps", 2]
    status, printed, err = qspt(*words)
    assert status == 0, err
    assert "4 utterances (5 s) to train on, and 1 others (1 s) held out" in err
    assert str(out / "report" / "index.html") in printed
    page = (out / "report" / "index.html").read_text()
    assert all(name in page and name in printed for name in ("mimi", "qspt-mini", "demo-codec", "demo-slm"))
    scores = json.loads((out / "eval-slm" / "results.json").read_text())["systems"][1]["metrics"]
    row = next(line for line in printed.splitlines() if line.startswith("  demo-slm"))
    assert float(row.split()[1].rstrip("*")) == pytest.approx(scores["asr_wer"]["value"], abs=0.01)
    suggested = shlex.split(printed.partition("Try next\n")[2].splitlines()[0])
    assert suggested[1] == "transcribe" and qspt(*suggested[1:])[0] == 0
    model = json.loads(qspt("info", out / "slm", "--json")[1])
    assert (model["kind"], json.loads(qspt("info", out / "codec", "--json")[1])["kind"]) == ("model", "codec")

    status, again, err = qspt(*words)
    assert status == 0 and "Resuming after step 1" in err and "Resuming after step 2" in err
    assert again.partition("Seconds")[0] == printed.partition("Seconds")[0]
