import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml
from launching import two_processes

from qspt.core.errors import InputError
from qspt.scripts import stages
from qspt.scripts.recipes.plan import Plan
from qspt.scripts.recipes.recipe import SHIPPED, load_recipe

pytestmark = pytest.mark.usefixtures("plugins")
SMALL_LM = {"scratch": {"width": 32, "layers": 1, "heads": 2}, "loop": {"steps": 1, "trackers": []}}


@pytest.fixture(scope="module")
def corpora(make_corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpora")
    sizes = {"train": [0.7, 0.9, 1.0], "test": [0.9, 1.0]}
    return {name: str(make_corpus(folder / name, seconds, prefix=name)) for name, seconds in sizes.items()}


@pytest.fixture(scope="module")
def judging(judged):
    return {flag[2:].replace("-", "_"): str(value) for flag, value in zip(judged[::2], judged[1::2])}


@pytest.fixture
def ran(monkeypatch):
    """The name of each command that runs, but for the report."""
    names, run_stage = [], stages.run_stage

    def recording(words, launch=None):
        if words[0] != "report":
            names.append(" ".join(words[: 1 + (words[0] == "eval")]))
        run_stage(words, launch)

    monkeypatch.setattr(stages, "run_stage", recording)
    return names


@pytest.fixture
def recipe(corpora, judging, tmp_path):
    values = {
        "corpora": corpora,
        "codecs": {"tones": "companding:Loudness"},
        "slms": {"lm": {"train": "tiny", "codec": "tones", "data": "train", "set": SMALL_LM}},
        "evaluations": {"all": {"corpus": "test", "options": {"metrics": ["wer"], **judging}}},
    }
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(values))
    return tmp_path / "recipe.yaml"


def systems(out):
    text = (out / "report/leaderboard.csv").read_text()
    return list(dict.fromkeys(line.split(",")[3] for line in text.splitlines()[1:]))


def test_only_what_a_change_affects_runs_again(qspt, recipe, corpora, ran, tmp_path):
    def run(*words):
        ran.clear()
        status, printed, error = qspt("run", recipe, *words, "--out", tmp_path / "out")
        assert (status, printed.strip()) == (0, str(tmp_path / "out/report/index.html")), error
        return list(ran)

    assert run() == ["eval codec", "tokenize", "train-slm", "eval slm"]
    assert systems(tmp_path / "out") == ["Ground truth", "tones", "lm"]
    assert run() == run("slms.lm.set.loop.log_every=3", "evaluations.all.options.workers=1") == []
    moved = shutil.copytree(Path(corpora["train"]).parent, tmp_path / "moved") / "manifest.jsonl"
    assert run(f"corpora.train={moved}") == []
    assert run("slms.lm.set.optim.lr=0.1") == ["train-slm", "eval slm"] and run() == []
    moved.write_text(moved.read_text().replace("one", "six"))
    assert run(f"corpora.train={moved}") == ["tokenize", "train-slm", "eval slm"]
    assert run("codecs.tones=null", "codecs.new=companding:Loudness", "slms.lm.codec=new") == ["eval codec"]
    assert systems(tmp_path / "out") == ["Ground truth", "new", "lm"]

    models = sorted((tmp_path / "out/slms").iterdir())
    assert run("slms.lm.set.loop.steps=2") == ["eval codec", "train-slm", "eval slm"]
    assert sorted((tmp_path / "out/slms").iterdir()) == models
    assert run() == ["train-slm"] and run("slms.lm.set.loop.steps=2") == []
    assert sorted(json.loads(p.read_text())["steps"] for p in tmp_path.glob("out/slms/*/config.json")) == [
        1,
        1,
        1,
        2,
    ]


def test_a_dry_run_writes_nothing_and_prints_commands_that_do_the_work(qspt, recipe, tmp_path):
    out = tmp_path / "my out"
    status, plan, _ = qspt("run", recipe, "--out", out, "--dry-run")
    assert status == 0 and plan.count(": to run") == 4 and not out.exists()
    for line in plan.splitlines():
        if words := shlex.split(line, comments=True):
            assert words[0] == "qspt" and qspt(*words[1:])[0] == 0
    assert qspt("run", recipe, "--out", out, "--dry-run")[1].count(": to resume") == 4
    assert qspt("run", recipe, "--out", out)[0] == 0
    assert qspt("run", recipe, "--out", out, "--dry-run")[1].count(": finished\n# qspt") == 4


def test_a_launched_stage_with_failures_goes_on_and_is_retried(qspt, recipe, corpora, ran, tmp_path):
    launch = " ".join(two_processes())
    (tmp_path / "files").mkdir()
    shutil.copy(Path(corpora["test"]).with_name("test0.wav"), tmp_path / "files")
    words = [f"evaluations.all.audio.mine={tmp_path / 'files'}", "evaluations.all.options.metrics=stoi"]
    status, _, error = qspt(
        "run", recipe, *words, f"evaluations.all.launch={launch}", "--out", tmp_path / "out"
    )
    assert status == 3 and "1 failed" in error and systems(tmp_path / "out") == ["Ground truth", "mine"]
    assert json.loads((tmp_path / "out/failures.jsonl").read_text())["id"] == "test1"
    assert qspt("run", recipe, *words, "--out", tmp_path / "out")[0] == 3
    shutil.copy(Path(corpora["test"]).with_name("test1.wav"), tmp_path / "files")
    assert qspt("run", recipe, *words, "--out", tmp_path / "out")[0] == 0 and ran == ["eval audio"] * 3


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("slms.lm.codec=mimi", "the recipe has no codec 'mimi'. It has: tones"),
        ("slms.lm.set.optim.rate=1", "unknown key 'optim.rate'"),
        ("slms.lm.trian=tiny", "unknown key 'slms.lm.trian'"),
        ("evaluations.all.options.metric=wer", "unrecognized arguments: --metric=wer"),
        ("evaluations.all.options.metrics=stoi", "unlike TTS"),
        ("evaluations.all.options.asr_judge=./absent", "can't load the ASR judge"),
        ("evaluations.all.options.out=elsewhere", "can't hold 'out'"),
        ("codecs.z=absent:Codec", "can't load the codec 'absent:Codec'"),
        ("codecs={a: b, b: a}", "is made from itself"),
        ("codecs={../up: mimi}", "should match pattern"),
        ("codecs.z={train: tiny}", "`train` needs `data`"),
        ("evaluations.more={corpus: test, audio: {mine: absent}}", "absent: no such folder"),
        ("evaluations.more={corpus: test, slms: lm, options: {temperature: hot}}", "sampling: temperature"),
        ("corpora.train.options.split=dev", "has no split 'dev'"),
        ("corpora.train=absent", "no such file"),
        ("slms.lm.launch=zero9", "one of multi-node, zero2"),
    ],
)
def test_a_fault_stops_a_recipe_before_any_stage(qspt, recipe, ran, tmp_path, word, message):
    status, _, error = qspt("run", recipe, word, "--out", tmp_path / "out")
    assert status == 2 and message in error and not ran


def test_so_does_a_missing_deepspeed(qspt, recipe, ran, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "deepspeed", None)
    (own := tmp_path / "own.yaml").write_text("distributed_type: DEEPSPEED\n")
    for launch in ("zero2", f"--config_file={own}"):
        status, _, error = qspt("run", recipe, f"slms.lm.launch={launch}", "--out", tmp_path / "out")
        assert status == 2 and "pip install 'qspt[deepspeed]'" in error and not ran


def test_a_folder_with_a_codecs_name_changes_no_stage(recipe, tmp_path, monkeypatch):
    def folders():
        return [
            stage.folder for stage in Plan(load_recipe(str(recipe), ["codecs.tones=mimi"]), tmp_path).stages
        ]

    monkeypatch.chdir(tmp_path)
    before = folders()
    Path("mimi").mkdir()
    Path("mimi/notes.txt").touch()
    assert folders() == before


def test_a_noisy_copy_is_another_corpus(recipe, corpora, tmp_path):
    noisy = shutil.copytree(Path(corpora["test"]).parent, tmp_path / "noisy")
    for path in noisy.glob("*.wav"):
        wave, rate = soundfile.read(path)
        soundfile.write(path, wave + np.random.default_rng(0).normal(0, 0.01, len(wave)), rate)
    words = [f"corpora.noisy={noisy / 'manifest.jsonl'}", "slms.lm=null"]
    recipe.write_text(
        recipe.read_text()
        .replace("  all:", "  all: &all")
        .replace("slms:", "  noisy: {<<: *all, corpus: noisy}\nslms:")
    )
    assert len(Plan(load_recipe(str(recipe), words), tmp_path).stages) == 2


def test_a_codec_trains_on_the_chosen_splits_once_and_on_no_others(recipe, corpora, tmp_path):
    for copy in "ab":
        for split, manifest in corpora.items():
            shutil.copytree(
                Path(manifest).parent, tmp_path / copy / split, ignore=shutil.ignore_patterns("*.jsonl")
            )

    def words(*sources):
        entries = [
            f"corpora.c{n}={{source: {tmp_path / s}, options: {{split: {split}}}}}"
            for n, (s, split) in enumerate(sources)
        ]
        codec = f"codecs.ours={{train: tiny, data: [{', '.join(f'c{n}' for n in range(len(sources)))}]}}"
        stages = Plan(load_recipe(str(recipe), [*entries, codec]), tmp_path).stages
        return next(stage.words for stage in stages if stage.words[0] == "train-codec")[2:-1]

    assert words(("a", "train"), ("a", "test")) == ("--split=train,test", f"--data={tmp_path / 'a'}")
    with pytest.raises(InputError, match="would also choose 'test'"):
        words(("a", "train"), ("b", "test"))
    with pytest.raises(InputError, match="has several splits"):
        words(("a", "null"))


def test_the_papers_tables_share_four_codecs_and_launch_every_stage(tmp_path):
    plan = Plan(load_recipe("table1+table2+table3"), tmp_path, allow_absent=True)
    commands = [stage.words[0] for stage in plan.stages]
    assert [commands.count(name) for name in ("train-codec", "tokenize", "train-slm", "eval")] == [
        4,
        8,
        4,
        15,
    ]
    assert len(Plan(load_recipe("table2", ["codecs.flexicodec=null"]), tmp_path, True).evaluations) == 3
    assert all(stage.launch for stage in plan.stages)
    assert all(Path(stage.launch[1]).is_file() for stage in plan.stages if stage.words[0] == "train-slm")


@pytest.fixture(scope="module")
def shrunk(make_corpus, judging, tmp_path_factory):
    """A shipped recipe with a small preset, small corpora, no launcher, and a toy in each peer's place."""
    folder = tmp_path_factory.mktemp("shrunk")

    def small(corpus):
        """A folder of manifests with the splits that the recipe names, and one that it must not use."""
        source, split = folder / Path(corpus["source"]).name, corpus.get("options", {}).get("split")
        for name in [*split.split(","), "unused"] if split else [source.name]:
            make_corpus(source, [0.9, 1.0], prefix=f"{source.name}-{name}").rename(source / f"{name}.jsonl")
        return {"source": str(source), "options": {"split": split}}

    def shrink(name, preset):
        values = load_recipe(name).model_dump(mode="json", exclude_defaults=True)
        values["corpora"] = {key: small(corpus) for key, corpus in values["corpora"].items()}
        for key, codec in values["codecs"].items():
            if "train" in codec:
                overlays = codec["train"].split("+")[1:]
                codec.update(train="+".join([str(preset), *overlays]), launch=None)
                codec["set"] = codec.get("set", {}) | {"loop": {"steps": 1, "valid_clips": 1}}
            elif codec["use"] == key:
                values["codecs"][key] = "companding:Loudness"
        for slm in values.get("slms", {}).values():
            slm.update(train="tiny", set=SMALL_LM, launch=None, tokenize={})
        for evaluation in values["evaluations"].values():
            evaluation.update(launch=None, options=evaluation["options"] | judging)
            evaluation["options"] |= {"n_q": [1, 2]} if "n_q" in evaluation["options"] else {}
            evaluation["options"]["cache"] = str(folder / "scores")
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(values, sort_keys=False))
        return folder / f"{name}.yaml"

    return shrink


@pytest.mark.parametrize(("name", "rows"), [("table1", 7), ("table2", 4), ("table3", 4), ("ablation", 4)])
def test_a_shipped_recipe_runs_to_its_report(qspt, shrunk, micro, micro_mini, name, rows):
    path = shrunk(name, micro_mini if name == "ablation" else micro)
    status, _, error = qspt("run", path, "--out", path.parent / "out")
    assert status in (0, 3), error  # A model that trained for one step may be silent.
    assert len(systems(path.parent / "out")) == 1 + rows


def test_the_slurm_script_lets_the_run_save_and_then_requeues(tmp_path):
    programs = {
        "qspt": "trap 'sleep 0.2; echo saved >> log; exit' TERM; echo $@ > log; while sleep 0.05; do :; done",
        "scontrol": 'echo "$@" >> log',
    }
    for name, code in programs.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{code}\n")
        (tmp_path / name).chmod(0o755)
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    with subprocess.Popen(["bash", SHIPPED / "recipe.sbatch", "table3"], cwd=tmp_path, env=env) as job:
        while not (tmp_path / "log").exists() and job.poll() is None:
            time.sleep(0.02)
        job.send_signal(signal.SIGUSR1)
    assert (tmp_path / "log").read_text().splitlines() == ["run table3", "saved", "requeue 7"]
