"""What a later stage would refuse must stop a recipe at once, and not after days of training."""

import argparse
from collections.abc import Collection, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from qspt.codec import load_codec
from qspt.core.errors import InputError, require
from qspt.data.audio import audio_duration
from qspt.eval.metrics import choose_metrics, load_metrics
from qspt.eval.voices import SAME_SPEAKER
from qspt.scripts.arguments import codec_options, sampling_from
from qspt.scripts.cli import parse
from qspt.scripts.eval_arguments import scoring_from
from qspt.scripts.recipes.folders import Stage
from qspt.scripts.recipes.words import uses_deepspeed


def check_stages(stages: Sequence[Stage], made_here: Collection[str]) -> None:
    """Load each judge and codec once. The first stage checks itself, and `made_here` don't exist yet."""
    if any(uses_deepspeed(stage.launch or ()) for stage in stages) and not find_spec("deepspeed"):
        require("deepspeed", "deepspeed")  # Only for its error: importing DeepSpeed takes seconds.
    judges, codecs = dict[Any, None](), dict[tuple[str, ...], list[argparse.Namespace]]()
    for stage in stages[1:]:
        _, args = parse(stage.words)
        if stage.words[0] == "eval":
            suits = _check_task(stage.words[1], args)
            scoring = scoring_from(args, **suits)
            judges[scoring, tuple(choose_metrics(scoring.metrics, **suits))] = None
        if stage.words[0] in ("eval", "tokenize") and getattr(args, "codec", None) not in (None, *made_here):
            codecs.setdefault((args.codec, *args.options), []).append(args)
        if getattr(args, "init", None) not in (None, *made_here):
            load_codec(args.init, "cpu")
    for scoring, kinds in judges:
        load_metrics(kinds, scoring)
    for uses in codecs.values():
        _check_codec(uses)
    torch.cuda.empty_cache()


def _check_task(task: str, args: argparse.Namespace) -> dict[str, bool]:
    """Returns what decides the metrics that suit it."""
    if task == "audio" and not Path(args.audio).is_dir():
        raise InputError(f"{args.audio}: no such folder")
    if task != "slm":
        return {}
    sampling_from(args)
    if args.voice not in (None, SAME_SPEAKER):
        audio_duration(args.voice)
    return {"aligned": False, "voiced": bool(args.voice)}


def _check_codec(uses: Sequence[argparse.Namespace]) -> None:
    codec = load_codec(uses[0].codec, "cpu", **codec_options(uses[0]))
    for streams in (getattr(args, "n_q", None) for args in uses):
        for count in streams if isinstance(streams, list) else [streams]:
            codec.check_streams(count)
