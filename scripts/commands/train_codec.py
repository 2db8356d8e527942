"""Train a Q-SPT codec. Presets: paper, mini and tiny. Overlays, added with +: no-text-loss, shared-weights,
average-pooling, similarity-merging, short-crops and second-stage."""

import argparse
import re
from contextlib import closing
from pathlib import Path

from qspt.scripts.arguments import (
    add_filters,
    add_training,
    exit_status,
    filters_from,
    open_validation,
    training_overrides,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_training(parser)
    add_filters(parser)
    parser.add_argument(
        "--data",
        nargs="+",
        action="extend",
        required=True,
        metavar="SOURCE",
        help="corpora, mixed in one run",
    )
    parser.add_argument("--valid", metavar="SOURCE", help="held-out speech to validate on")
    parser.add_argument("--init", metavar="CODEC", help="fine-tune this Q-SPT codec")


def run(args: argparse.Namespace) -> int:
    from qspt.data.corpus import open_corpora, open_corpus

    # `--data` takes every word after it, so trailing overrides end up there.
    words = [word for word in args.data if re.match(r"[\w.]+=", word) and not Path(word).exists()]
    args.overrides = [*words, *args.overrides]
    corpora = open_corpora(
        [source for source in args.data if source not in words], args.split, filters_from(args)
    )
    valid = open_validation(args, open_corpus)

    from qspt.codec.training.config import PRESETS, TrainSettings
    from qspt.core.config import load_preset

    settings = load_preset(TrainSettings, PRESETS, args.preset, training_overrides(args))

    from qspt.codec.training.run import train_codec
    from qspt.scripts.validation_scores import ValidationScores

    with closing(ValidationScores()) as score:
        failures = train_codec(
            settings,
            corpora,
            args.out,
            valid=valid,
            init=args.init,
            random_init=args.random_init,
            score=score,
        )
    return exit_status(failures, args.out)
