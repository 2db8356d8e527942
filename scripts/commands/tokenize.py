"""Turn a corpus into a token dataset that `datasets.load_dataset` opens."""

import argparse

from qspt.scripts.arguments import (
    add_codec,
    add_corpus_options,
    add_out,
    codec_options,
    exit_status,
    open_source,
    positive_int,
)
from qspt.scripts.dump_arguments import add_batch_seconds, shard_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a corpus")
    add_codec(parser)
    add_out(parser)
    add_corpus_options(parser)
    parser.add_argument("--n-q", type=positive_int, metavar="N", help="streams to keep (default: 8)")
    add_batch_seconds(parser)
    parser.add_argument(
        "--shard",
        type=shard_of,
        default=(0, 1),
        metavar="I/N",
        help="do part I of N, counted from 0; the last part to finish seals the dataset",
    )


def run(args: argparse.Namespace) -> int:
    corpus = open_source(args, args.source)

    from qspt.codec import load_codec
    from qspt.codec.dump import Worker, dump_tokens
    from qspt.core.device import use_own_gpu

    use_own_gpu()
    codec = load_codec(args.codec, **codec_options(args))
    worker = Worker.launched(*args.shard)
    return exit_status(dump_tokens(corpus, codec, args.out, args.n_q, args.batch_seconds, worker), args.out)
