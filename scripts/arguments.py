"""Arguments and endings that several commands share."""

import argparse
import sys
from collections.abc import Callable, Sized
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qspt.core.errors import InputError
from qspt.scripts.cli import ITEMS_FAILED

if TYPE_CHECKING:
    from qspt.data.corpus import Corpus
    from qspt.data.filters import Filters
    from qspt.data.token_dataset import TokenDataset
    from qspt.slm import Sampling

CODEC_HELP = (
    "qspt-mini, mimi, dac, a folder, a hub id or module:factory; "
    "or, with python=INTERPRETER, flexicodec, dualcodec, lm-spt or omnicodec"
)


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _is_number(text: str) -> bool:
    return text.replace(".", "", 1).isdecimal()


def positive_number(text: str) -> float:
    if not _is_number(text) or not float(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a number above 0")
    return float(text)


def seconds(text: str) -> float:
    if not _is_number(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a number of seconds")
    return float(text)


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="where to write; the same DIR again resumes"
    )


def add_split(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--split", metavar="NAMES", help="the splits to use, joined by commas")


def add_filters(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("--min-duration", type=seconds, metavar="S", help="leave out shorter utterances")
    option("--max-duration", type=seconds, metavar="S", help="leave out longer utterances")
    option("--language", metavar="CODES", help="the languages to keep, joined by commas")
    option("--subset", metavar="NAMES", help="the subsets to keep, such as GigaSpeech's XL")


def add_corpus_options(parser: argparse.ArgumentParser) -> None:
    """What `open_source` reads: `--split` and the filters."""
    add_split(parser)
    add_filters(parser)


def filters_from(args: argparse.Namespace) -> "Filters":
    from qspt.data.filters import Filters

    return Filters(args.min_duration, args.max_duration, args.language, args.subset)


def open_source(args: argparse.Namespace, source: str) -> "Corpus":
    """The rows of `source` that the options of `add_corpus_options` choose."""
    from qspt.data.corpus import open_corpus

    return open_corpus(source, args.split, filters=filters_from(args))


def add_codec(parser: argparse.ArgumentParser, *, recorded: bool = False) -> None:
    """`--codec` and its trailing options. Call it after adding the other positional arguments.

    With `recorded`, the command's dataset or model names a codec, and `--codec` only says where it is.
    """
    note = "where the recorded codec is now: " if recorded else ""
    parser.add_argument("--codec", required=not recorded, help=note + CODEC_HELP)
    parser.add_argument("options", nargs="*", default=[], metavar="key=value", help="the codec's options")


def codec_options(args: argparse.Namespace) -> dict[str, Any]:
    from qspt.core.config import parse_overrides

    options = parse_overrides(args.options)
    if "device" in options:
        raise InputError("unknown key 'device': choose a GPU with CUDA_VISIBLE_DEVICES")
    if "codec" in options:
        raise InputError("unknown key 'codec': name a codec with --codec")
    return options


def add_sampling(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--temperature", metavar="T", help="0 takes the likeliest code (default: 0.7)")
    parser.add_argument("--top-k", metavar="K", help="sample among this many codes (default: 30)")
    parser.add_argument("--seed", metavar="N", help="another seed gives another reading (default: 0)")


def sampling_from(args: argparse.Namespace) -> "Sampling":
    from qspt.core.config import build_settings
    from qspt.slm import Sampling

    given = {key: value for key in Sampling.model_fields if (value := getattr(args, key)) is not None}
    return build_settings(Sampling, given, "sampling")


def add_training(parser: argparse.ArgumentParser) -> None:
    """What both trainers take, apart from their data."""
    parser.add_argument("preset", metavar="PRESET", help="a name or a YAML file; join several with +")
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help="changes to the preset")
    add_out(parser)
    add_split(parser)
    parser.add_argument("--valid-split", metavar="NAMES", help="the splits of --valid to use")
    parser.add_argument("--steps", type=positive_int, metavar="N", help="train up to this step")
    parser.add_argument(
        "--random-init", action="store_true", help="build pretrained parts with random weights, for sizing"
    )


def training_overrides(args: argparse.Namespace) -> list[str]:
    """The trailing words, with `--steps` as one more."""
    return [*args.overrides, *([f"loop.steps={args.steps}"] if args.steps else [])]


def open_validation[Data: (Corpus, TokenDataset)](
    args: argparse.Namespace, open_data: Callable[[str, str | None], Data]
) -> Data | None:
    """What `--valid` and `--valid-split` name, if anything."""
    if not args.valid:
        if args.valid_split:
            raise InputError("--valid-split needs --valid")
        return None
    valid = open_data(args.valid, args.valid_split)
    if args.valid_split is None and len(valid.splits) > 1:
        raise InputError(
            f"{args.valid} has several splits ({', '.join(valid.splits)}). Choose with --valid-split."
        )
    return valid


def exit_status(failures: Sized, out: Path) -> int:
    """3 if any item failed, otherwise 0."""
    if not len(failures):
        return 0
    print(f"qspt: {len(failures)} failed; see {out / 'failures.jsonl'}", file=sys.stderr)
    return ITEMS_FAILED
