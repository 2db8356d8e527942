"""Each feature of `everything.py` on one input: its arms' commands, and how their results are compared."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from qspt.data.token_dataset import TokenDataset
from qspt.eval.results import read_results

OUT = "out"  # Each arm runs in a folder of its own, where `printed` holds its standard output.
SHARING = 2  # Processes for a job that they can share out.
VERSA_CONFIG = [
    {"name": "pesq"},
    {"name": "stoi"},
    {"name": "pseudo_mos", "predictor_types": ["dnsmos"], "predictor_args": {"dnsmos": {"fs": 16_000}}},
]
# Its DNSMOS has other values, since it normalises the level and skips some windows.
VERSA_NAMES = {"pesq_wb": "pesq", "stoi": "stoi"}


class Job(NamedTuple):
    size: str
    baseline: list
    words: list  # Of the `qspt` command.
    python: list  # For `from_python.py`.
    agreement: Callable[[Path, Path], str]  # Of the baseline's folder and another arm's.
    processes: int = 0  # Under `accelerate launch`. 0 if the feature has no use for it.


def script(name):
    return [sys.executable, Path(__file__).with_name(f"{name}.py").resolve()]


def _length(rows):
    return f"{sum(row.seconds() for row in rows) / 60:.1f} min"


def _wave_difference(pairs):
    waves = ([soundfile.read(path)[0] for path in pair] for pair in pairs)
    return f"samples within {max(np.abs(ours - plain[: len(ours)]).max() for plain, ours in waves):.0e}"


def dump(name, inputs, share):
    def agreement(plain, ours):
        inputs.keep_tokens(ours / OUT, name, minutes)
        wanted = np.load(plain / OUT / "codes.npz")
        same = [(row.tokens.codes == wanted[row.id]).ravel() for row in TokenDataset(ours / OUT)]
        return f"{np.concatenate(same).mean():.3%} of codes"

    (manifest, rows), codec = inputs.speech(minutes := 30 * share), inputs.codec(name)
    return Job(
        _length(rows),
        [*script("plain_codecs"), "encode", codec, manifest, OUT],
        ["tokenize", manifest, "--codec", codec, "--out", OUT],
        ["dump", manifest, codec, OUT],
        agreement,
        SHARING,
    )


def decode(name, inputs, share):
    def agreement(plain, ours):
        return _wave_difference((path, ours / OUT / path.name) for path in (plain / OUT).iterdir())

    tokens, codec, codes = inputs.tokens(name, 30 * share), inputs.codec(name), inputs.folder / "codes.npz"
    np.savez(codes, **{row.id: row.tokens.codes for row in TokenDataset(tokens)})
    return Job(
        _length(inputs.speech(30 * share)[1]),
        [*script("plain_codecs"), "decode", codec, codes, OUT],
        ["decode", tokens, "--out", OUT],
        ["decode", tokens, codec, OUT],
        agreement,
    )


def _evaluation(inputs, minutes, metrics, baseline, read):
    """`read` gives the baseline's values for the recordings, and for Mimi's resynthesis of them."""

    def agreement(plain, ours):
        pairs = zip(read(plain / OUT), read_results(ours / OUT).systems, strict=True)
        gap, key = max((abs(x - system.metrics[k].value), k) for row, system in pairs for k, x in row.items())
        return f"values within {gap:.0e} ({key})"

    (manifest, rows), audio = inputs.speech(minutes), inputs.resynthesis(minutes)
    judge = inputs.options.asr_judge
    options = ["--metrics", metrics, "--asr-judge", judge, "--cache", f"{OUT}-cache", "--out", OUT]
    words = ["eval", "audio", manifest, "--audio", audio, *options]
    python = ["evaluate", manifest, audio, metrics, judge, OUT]
    return Job(_length(rows), baseline, words, python, agreement, SHARING)


def evaluation(inputs, share):
    minutes, metrics = 5 * share, "wer,pesq_nb,pesq_wb,stoi,mcd,dnsmos"
    given = inputs.speech(minutes)[0], inputs.resynthesis(minutes), inputs.options.asr_judge
    baseline = [*script("plain_metrics"), *given, OUT]
    return _evaluation(inputs, minutes, metrics, baseline, lambda path: json.loads(path.read_text()))


def versa(inputs, share):
    """It scores both rows in one call, so that it starts only once."""

    def read(path):
        lines = [json.loads(line) for line in path.read_text().splitlines()]
        halves = lines[: len(rows)], lines[len(rows) :]
        return [
            {ours: np.mean([x[key] for x in half]) for ours, key in VERSA_NAMES.items()} for half in halves
        ]

    rows, audio = inputs.speech(minutes := 5 * share)[1], inputs.resynthesis(minutes)
    recordings, outputs = [Path(row.path).resolve() for row in rows], [audio / f"{r.id}.wav" for r in rows]
    baseline = [
        "env",
        f"PYTHONPATH={inputs.options.versa.resolve()}",
        sys.executable,
        "-m",
        "versa.bin.scorer",
    ]
    for option, paths in (("gt", recordings * 2), ("pred", recordings + outputs)):
        (listed := inputs.folder / f"{option}.scp").write_text(
            "".join(f"u{n} {p}\n" for n, p in enumerate(paths))
        )
        baseline += [f"--{option}", listed]
    (config := inputs.folder / "versa.yaml").write_text(json.dumps(VERSA_CONFIG))
    baseline += ["--score_config", config, "--io", "soundfile", "--verbose", 0, "--output_file", OUT]
    return _evaluation(inputs, minutes, "pesq_wb,stoi,dnsmos", baseline, read)


def codec_training(inputs, share):
    def agreement(*folders):
        plain, ours = (json.loads((f / OUT / "metrics.jsonl").read_text().splitlines()[-1]) for f in folders)
        return f"loss within {abs(ours['train/loss'] / plain['train/loss'] - 1):.0e}"

    steps, (manifest, _), preset = max(1, round(10 * share)), inputs.speech(30), inputs.options.preset
    # The baseline needs over 23 GB for the preset's 30 s.
    changes = [f"loop.steps={steps}", "data.batch_seconds=15", "data.max_seconds=15"]
    changes.append("discriminators.crop_seconds=null")  # It never crops.
    words = [preset, "--random-init", "--data", manifest, "--out", OUT, *changes]
    python = ["train_codec", preset, manifest, OUT, *changes]
    return Job(
        f"{steps} steps", [*script("plain_step"), *words], ["train-codec", *words], python, agreement, 1
    )


def slm_training(inputs, share):
    """Trainer writes no checkpoint or export here, and its passes have other samples, so losses differ."""
    steps, tokens = max(1, round(10 * share)), inputs.random_tokens()
    changes = [f"lm={inputs.options.lm}", "batch_size=32", "micro_batch_size=4", "precision=auto"]
    baseline = [*script("slm_training"), tokens, "--tokens", "--arm", "kernels", "--steps", steps - 1]
    return Job(
        f"{steps} steps",
        [*baseline, "--lm", inputs.options.lm, *changes[1:]],
        ["train-slm", "paper", "--data", tokens, "--out", OUT, f"loop.steps={steps}", *changes],
        ["train_slm", tokens, OUT, f"loop.steps={steps}", *changes],
        lambda *_: "",
        1,
    )


def transcribe(inputs, share):
    def agreement(*folders):
        plain, ours = ((folder / "printed").read_text().split() for folder in folders)
        return "the same text" if plain == ours else "other text"

    rows = inputs.speech(5 * share)[1]
    words = ["transcribe", inputs.slm("transcribe"), *(Path(row.path).resolve() for row in rows)]
    return Job(_length(rows), [*script("plain_generation"), *words], words, words, agreement)


def speak(inputs, share):
    text = " ".join(f"{row.text}." for row in inputs.speech(2 * share)[1])
    words, out = ["speak", inputs.slm("speak"), text], f"{OUT}.wav"
    return Job(
        f"{len(text.split())} words",
        [*script("plain_generation"), *words, out],
        [*words, "--temperature", 0, "--out", out],
        [*words, out],
        lambda plain, ours: _wave_difference([(plain / out, ours / out)]),
    )


FEATURES = {
    "mimi-dump": partial(dump, "mimi"),
    "mimi-decode": partial(decode, "mimi"),
    "qspt-dump": partial(dump, "qspt"),
    "qspt-decode": partial(decode, "qspt"),
    "evaluation": evaluation,
    "versa": versa,
    "codec-training": codec_training,
    "slm-training": slm_training,
    "transcribe": transcribe,
    "speak": speak,
}
