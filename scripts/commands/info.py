"""Show facts about a corpus, codec, token dataset or model."""

import argparse
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from qspt.core.errors import InputError, first_line
from qspt.scripts.arguments import CODEC_HELP, add_corpus_options, codec_options, filters_from, open_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "thing", metavar="THING", help=f"a corpus, token dataset, model or codec: {CODEC_HELP}"
    )
    parser.add_argument("options", nargs="*", default=[], metavar="key=value", help="a codec's options")
    add_corpus_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    kind = "codec" if _is_peer(args) else _kind(Path(args.thing))
    if args.options and kind != "codec":
        raise InputError(f"'{args.options[0]}' is an option for a codec, but {args.thing} is a {kind}")
    if args.split and kind in ("codec", "model"):
        raise InputError(f"--split is for a corpus or token dataset, but {args.thing} is a {kind}")
    if (filters := str(filters_from(args))) and kind != "corpus":
        raise InputError(f"{filters} is for a corpus, but {args.thing} is a {kind}")
    describe = {"corpus": _corpus, "codec": _codec, "token dataset": _tokens, "model": _model}[kind]
    facts = {"kind": kind, **describe(args)}
    print(json.dumps(facts, indent=2, ensure_ascii=False) if args.json else "\n".join(_lines(facts)))
    return 0


def _is_peer(args: argparse.Namespace) -> bool:
    """A peer's checkout or environment may well be a folder of the peer's name, so `python=` decides."""
    if not any("python=" in word for word in [args.thing, *args.options]):
        return False
    from qspt.codec.peers.options import PEERS, split_options

    return split_options(args.thing)[0] in PEERS


def _kind(path: Path) -> str:
    from qspt.core.run import started_by
    from qspt.data.corpora.hub import is_dataset
    from qspt.data.token_dataset import METADATA

    if not path.exists():
        return "corpus" if is_dataset(path.as_posix()) else "codec"
    command = started_by(path)
    if (path / METADATA).is_file() or command == "tokenize":
        return "token dataset"
    if model_type := _model_type(path / "config.json"):
        return "model" if model_type == "qspt-slm" else "codec"
    if command:
        raise InputError(f"{path} is the folder of a `qspt {command}` run, and holds no codec or model")
    return "corpus"


def _model_type(config: Path) -> str | None:
    try:
        values = json.loads(config.read_bytes()) if config.is_file() else {}
    except (OSError, ValueError) as error:
        raise InputError(f"can't read {config}: {first_line(error)}") from error
    return values.get("model_type") if isinstance(values, dict) else None


def _corpus(args: argparse.Namespace) -> dict[str, Any]:
    from qspt.data.survey import describe_corpus

    return describe_corpus(open_source(args, args.thing))


def _tokens(args: argparse.Namespace) -> dict[str, Any]:
    from qspt.data.token_dataset import TokenDataset
    from qspt.data.usage import stream_usage

    tokens = TokenDataset(args.thing, args.split)
    streams = stream_usage((row.tokens.codes for row in tokens), tokens.codebook_sizes)
    return {**tokens.describe(), "streams": streams}


def _model(args: argparse.Namespace) -> dict[str, Any]:
    from qspt.slm import describe_model

    return describe_model(Path(args.thing))


def _codec(args: argparse.Namespace) -> dict[str, Any]:
    from qspt.codec.loading import NAMED, load_codec
    from qspt.codec.peers.options import PEERS

    options = codec_options(args)
    try:
        codec = load_codec(args.thing, "cpu", **options)
    except InputError as error:
        if args.thing in PEERS or _is_peer(args):
            raise
        # The loader's advice to name another with --codec does not fit this command.
        cause = first_line(error.__cause__ or error)
        if args.thing in NAMED or ":" in args.thing or Path(args.thing).exists():
            raise InputError(f"can't load the codec '{args.thing}': {cause}") from error
        raise InputError(f"{args.thing}: no such file, folder or codec ({cause})") from error
    record = codec.record()
    return {
        **record.model_dump(mode="json"),
        "bitrate": record.bitrate(),
        "parameters": codec.parameter_count(),
    }


def _lines(facts: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in facts.items():
        if isinstance(value, Mapping) and value:
            yield f"{indent}{key}:"
            yield from _lines(value, indent + "  ")
        elif key == "streams":
            yield f"{indent}{key}:"
            for number, stream in enumerate(value, 1):
                used = f"{stream['used']} codes used ({stream['usage']:.1%})"
                yield f"{indent}  {number}: {used}, entropy {stream['entropy']:.2f} bits"
        elif key == "examples":
            yield from (f"{indent}- {case}" for case in value)
        elif key == "random_init" and value:
            yield f"{indent}{key}: yes (pretrained parts have random weights, so scores mean nothing)"
        else:
            yield f"{indent}{key}: {_shown(value)}"


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(_shown, value)) or "none"
    return "none" if value is None or value == {} else str(value)
