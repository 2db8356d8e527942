"""Turn a token dataset into DIR/<id>.wav, each as long as its original."""

import argparse

from qspt.scripts.arguments import add_codec, add_out, add_split, codec_options, exit_status, positive_int
from qspt.scripts.dump_arguments import add_batch_seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tokens", metavar="TOKENS", help="a token dataset")
    add_codec(parser, recorded=True)
    add_out(parser)
    add_split(parser)
    parser.add_argument("--n-q", type=positive_int, metavar="N", help="streams to use (default: all)")
    add_batch_seconds(parser)


def run(args: argparse.Namespace) -> int:
    from qspt.data.token_dataset import TokenDataset

    dataset = TokenDataset(args.tokens, args.split)

    from qspt.codec import load_recorded_codec
    from qspt.codec.resynthesis import decode_dataset

    codec = load_recorded_codec(dataset.info.codec, args.codec, **codec_options(args))
    failures = decode_dataset(dataset, codec, args.out, args.n_q, args.batch_seconds)
    return exit_status(failures, args.out)
