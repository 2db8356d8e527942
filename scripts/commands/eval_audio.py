"""Score FOLDER/<id>.wav for each utterance of a corpus, whatever system made the files."""

import argparse

from qspt.scripts.arguments import open_source, positive_int, positive_number
from qspt.scripts.eval_arguments import add_evaluation, conclude, scoring_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_evaluation(parser)
    parser.add_argument("--audio", required=True, metavar="FOLDER", help="the system's files, at any rate")
    parser.add_argument("--n-q", type=positive_int, metavar="N", help="rank them with codecs, at N streams")
    parser.add_argument("--frame-rate", type=positive_number, metavar="HZ", help="that codec's frame rate")
    parser.add_argument("--bitrate", type=positive_number, metavar="BIT/S", help="and its bitrate at --n-q")


def run(args: argparse.Namespace) -> int:
    from qspt.eval.tasks import evaluate_audio

    corpus, scoring = open_source(args, args.source), scoring_from(args)
    stated = args.n_q, args.frame_rate, args.bitrate
    return conclude(evaluate_audio(corpus, args.audio, args.out, scoring, args.name, *stated), args.out)
