"""Train a speech LM jointly on ASR and TTS. The presets are `paper` and `tiny`.
Overlays, added with +: lora, code-features and voice."""

import argparse
from functools import partial

from qspt.scripts.arguments import CODEC_HELP, add_training, open_validation, training_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_training(parser)
    parser.add_argument("--data", required=True, metavar="TOKENS", help="a token dataset with text")
    parser.add_argument("--valid", metavar="TOKENS", help="held-out tokens of the same codec")
    parser.add_argument("--codec", help=f"where the data's codec is now: {CODEC_HELP}")


def run(args: argparse.Namespace) -> int:
    from qspt.data.token_dataset import TokenDataset

    data = TokenDataset(args.data, args.split, require_split=True)
    valid = open_validation(args, TokenDataset)

    from qspt.codec import load_recorded_codec
    from qspt.core.config import load_preset
    from qspt.eval.metrics.wer import corpus_wer
    from qspt.slm.settings import PRESETS, TrainSettings
    from qspt.slm.training import train_slm

    settings = load_preset(TrainSettings, PRESETS, args.preset, training_overrides(args))
    codec = args.codec and partial(load_recorded_codec, data.info.codec, args.codec, "cpu")
    train_slm(settings, data, args.out, valid, args.random_init, codec=codec, wer=corpus_wer)
    return 0
