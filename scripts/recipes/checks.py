"""A judge or a given codec that can't be had must stop a recipe at once, and not after days of training."""

from collections.abc import Collection, Sequence

from qspt.eval.metrics import choose_metrics, load_metrics
from qspt.scripts.arguments import codec_options
from qspt.scripts.cli import parse
from qspt.scripts.eval_arguments import scoring_from
from qspt.scripts.recipes.folders import Stage


def check_models(stages: Sequence[Stage], made_here: Collection[str]) -> None:
    """Load each once. The first stage loads its own soon enough, and `made_here` don't exist yet."""
    judges, codecs = {}, {}
    for stage in stages[1:]:
        command, task, *_ = stage.words
        _, args = parse(stage.words)
        if command == "eval":
            suits = {"aligned": False, "voiced": bool(args.voice)} if task == "slm" else {}
            scoring = scoring_from(args, **suits)
            judges[scoring, tuple(choose_metrics(scoring.metrics, **suits))] = None
        if command in ("eval", "tokenize") and getattr(args, "codec", None) not in (None, *made_here):
            codecs[args.codec, *args.options] = codec_options(args)
    for scoring, kinds in judges:
        load_metrics(kinds, scoring)
    for (name, *_), options in codecs.items():
        from qspt.codec import load_codec

        load_codec(name, "cpu", **options)
