"""The manual's examples and links."""

import ast
import importlib
import math
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile

from qspt.data import open_corpus
from qspt.eval.results import read_results
from qspt.scripts import cli
from qspt.scripts.recipes.plan import Plan
from qspt.scripts.recipes.recipe import load_recipe

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "codec/pretrained/qspt-mini/README.md"]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def commands(page):
    """The words after each `qspt`. A line with brackets is a synopsis, and one with "$@" is not whole."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    found = (
        re.match(r"(?:\w+=\S+ )*qspt (.*)", line) for line in lines if " [" not in line and "$@" not in line
    )
    return [shlex.split(re.sub(r"\$\w+", "1", match[1]), comments=True) for match in found if match]


@every_page
def test_commands_parse_and_python_imports_what_exists(page):
    for words in commands(page):
        assert cli.parse(words)
    for node in (node for code in blocks(page, "python") for node in ast.walk(ast.parse(code))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("qspt"):
            assert all(hasattr(importlib.import_module(node.module), alias.name) for alias in node.names)


@every_page
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[(\S+\.md)\]", (ROOT / "README.md").read_text(), re.M))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_tutorial_runs_as_written_but_for_its_steps(qspt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = ["train/first.wav", "train/third.wav", "test/second.flac", "test/fourth.wav"]
    for name, row in zip(files, open_corpus(ROOT / "scripts/demo_corpus/test.jsonl")):
        (path := tmp_path / "my-speech" / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, row.read(22_050), 22_050)
        path.with_suffix(".txt").write_text(row.text)
    Path("compare.yaml").write_text(*blocks("tutorial.md", "yaml"))
    for words in commands("tutorial.md"):
        status, _, error = qspt(*({"100": "1", "200": "2"}.get(word, word) for word in words))
        assert status == 0, error
    assert (tmp_path / "runs/slm/adapter_model.safetensors").is_file()
    [by_recipe] = tmp_path.glob("runs/compare/evaluations/mini-*")
    assert read_results(by_recipe).systems[2].metrics == read_results("runs/mini").systems[2].metrics
    assert "Paired differences from the best" in Path("runs/report/index.html").read_text()

    # With the models now cached, and a cache of scores that is empty.
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_ASSETS_CACHE": "empty"}
    command = [sys.executable, "-m", "qspt.scripts", "run", "compare.yaml", "--out", "runs/offline"]
    subprocess.run(command, env=offline, check=True)
    [again] = tmp_path.glob("runs/offline/evaluations/mini-*")
    assert read_results(again).systems[2].metrics["wer"] == read_results(by_recipe).systems[2].metrics["wer"]


def test_the_python_examples_run(qspt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    row = next(iter(open_corpus(ROOT / "scripts/demo_corpus/test.jsonl")))
    soundfile.write("clip.flac", wave := row.read(16_000), 16_000)
    for speaker, subset in enumerate(["train-clean-100", "test-clean"]):
        (chapter := Path(f"LibriSpeech/{subset}/{speaker}/2")).mkdir(parents=True)
        (chapter / f"{speaker}-2.trans.txt").write_text(f"{speaker}-2-3 {row.text}")
        soundfile.write(chapter / f"{speaker}-2-3.flac", wave, 16_000)
    played, data = [], ["--data", "tokens", "--split", "train-clean-100"]
    names = {
        "wave": wave,
        "first_wave": wave,
        "second_wave": wave[:999],
        "play": lambda x, _: played.append(x),
    }
    for page in ("codec.md", "tokens.md", "formats.md", "evaluation.md", "generation.md"):
        if page == "generation.md":
            assert qspt("train-slm", "tiny", *data, "--steps", 1, "--out", "runs/slm")[0] == 0
        for code in blocks(page, "python"):
            exec(code, names)
    assert [len(x) for x in names["waves"]] == [math.ceil(1.5 * len(wave)), 1499]
    assert names["rows"]["id"] == ["1-2-3"] and Path("wavs/1-2-3.wav").is_file()
    assert Path("runs/report/index.html").is_file() and len(names["texts"]) == 2
    assert sum(map(len, played)) == len(names["speech"].wave)


def test_the_documented_metric_scores(qspt, make_corpus, tmp_path, monkeypatch):
    (tmp_path / "loudness.py").write_text(*blocks("metrics.md", "python"))
    monkeypatch.syspath_prepend(tmp_path)
    corpus = make_corpus(tmp_path / "corpus", [0.5])
    soundfile.write(
        tmp_path / "clip0.wav", soundfile.read(corpus.with_name("clip0.wav"))[0] / 10, 16_000, "FLOAT"
    )
    words = ["--audio", tmp_path, "--metrics", "loudness:LevelError", "--out", tmp_path / "out"]
    assert qspt("eval", "audio", corpus, *words)[0] == 0
    assert read_results(tmp_path / "out").systems[1].metrics["level"].value == pytest.approx(20)


def test_the_documented_recipe_plans_as_described(tmp_path):
    (tmp_path / "mine.yaml").write_text(*blocks("recipes.md", "yaml"))
    first, second = (
        Plan(load_recipe(str(tmp_path / "mine.yaml"), words), tmp_path, allow_absent=True).stages
        for words in ([], ["slms.lm.set.optim.lr=1e-4"])
    )
    assert len(first) == 6
    assert [stage.words[:2] for stage in second if stage not in first] == [
        ("train-slm", "paper+lora"),
        ("eval", "slm"),
    ]
