"""The demo's stages, each an ordinary `qspt` command line."""

import argparse
import math
from pathlib import Path
from statistics import fmean

from qspt.scripts.demo.corpus import Selection

SLM_PRESET = Path(__file__).with_name("slm.yaml")
SECONDS_PER_TASK = 17.0  # Of speech in one step.
MINI = "qspt-mini"
EVALUATIONS = ("eval-pretrained", "eval-mini", "eval-trained", "eval-slm")


def corpus_folder(args: argparse.Namespace) -> Path:
    """Where the chosen utterances are listed. The report shows this name, so it carries the label."""
    return args.out / ("corpus" if args.data else "synthetic-corpus")


def slm_batch_size(selection: Selection) -> int:
    """Half for ASR and half for TTS. Longer utterances get fewer, so that a step costs about the same."""
    mean = fmean(row.seconds() for row in selection.train)
    return 2 * min(16, math.ceil(SECONDS_PER_TASK / mean))


def command_lines(args: argparse.Namespace, selection: Selection, has_vectors: bool) -> dict[str, list]:
    """Each stage's words, by the name of the folder that it writes."""
    out = args.out
    train, test, listen = (corpus_folder(args) / f"{part}.jsonl" for part in ("train", "test", "listen"))
    codec = ["--codec", args.codec]
    # With one cache, the recordings themselves are scored once.
    judge = ["--asr-judge", args.asr_judge, "--cache", out / ".scores"]
    eval_codec = ["eval", "codec", listen, *judge, "--metrics", "wer,pesq_wb,stoi,dnsmos"]
    eval_slm = ["eval", "slm", test, *judge, "--metrics", "wer,dnsmos"]
    settings = [f"batch_size={slm_batch_size(selection)}", *([] if has_vectors else ["code_features=null"])]
    slm_steps = ["--steps", args.slm_steps] if args.slm_steps else []
    return {
        "codec": ["train-codec", "tiny", "--data", train, "--steps", args.codec_steps],
        "tokens": ["tokenize", train, *codec],
        "slm": ["train-slm", SLM_PRESET, *settings, "--data", out / "tokens", *codec, *slm_steps],
        "eval-pretrained": [*eval_codec, "--codec", "mimi" if args.codec == MINI else args.codec],
        "eval-mini": [*eval_codec, "--codec", MINI],
        "eval-trained": [*eval_codec, "--codec", out / "codec", "--name", "demo-codec"],
        "eval-slm": [*eval_slm, "--model", out / "slm", *codec, "--name", "demo-slm"],
        "report": ["report", *(out / name for name in EVALUATIONS)],
    }
