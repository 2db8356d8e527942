"""Arguments of the commands that run a codec over a whole corpus or dataset."""

import argparse
import re

from qspt.scripts.arguments import positive_int


def add_batch_seconds(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--batch-seconds",
        type=positive_int,
        metavar="S",
        help="audio in one batch (default: 200, or 1200 for Q-SPT on a GPU); it may change on resume",
    )


def shard_of(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"'{text}' is not I/N with I from 0 to N-1")
    return int(match[1]), int(match[2])
