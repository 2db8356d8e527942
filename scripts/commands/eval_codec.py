"""Score a codec's reconstructions of a corpus, beside the recordings themselves."""

import argparse

from qspt.scripts.arguments import add_codec, codec_options, open_source, positive_int
from qspt.scripts.eval_arguments import add_evaluation, conclude, scoring_from


def _counts(text: str) -> list[int]:
    return [positive_int(word.strip()) for word in text.split(",")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_evaluation(parser)
    add_codec(parser)
    parser.add_argument("--n-q", type=_counts, metavar="N,...", help="streams to decode from (default: 1,8)")


def run(args: argparse.Namespace) -> int:
    corpus, scoring = open_source(args, args.source), scoring_from(args)

    from qspt.codec import load_codec
    from qspt.core.device import use_own_gpu
    from qspt.eval.tasks import evaluate_codec

    use_own_gpu()
    codec = load_codec(args.codec, **codec_options(args))
    return conclude(evaluate_codec(corpus, codec, args.out, scoring, args.name, args.n_q), args.out)
