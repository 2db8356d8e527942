"""Score a speech LM: it transcribes each recording of a corpus, and speaks each text."""

import argparse
from pathlib import Path

from qspt.core.config import build_settings
from qspt.scripts.arguments import add_codec, codec_options, open_source
from qspt.scripts.eval_arguments import add_evaluation, conclude, scoring_from

SAMPLING = ("temperature", "top_k", "seed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_evaluation(parser)
    parser.add_argument("--model", required=True, help="a folder from train-slm")
    add_codec(parser, recorded=True)
    for key in SAMPLING:
        parser.add_argument(f"--{key.replace('_', '-')}", metavar="N", help="for TTS, as in `qspt speak`")
    parser.add_argument(
        "--voice", metavar="AUDIO", help="a voice prompt for every text, or same-speaker; adds the metric sim"
    )
    parser.add_argument(
        "--allow-trained", action="store_true", help="score utterances that it trained on too"
    )


def run(args: argparse.Namespace) -> int:
    corpus, scoring = (
        open_source(args, args.source),
        scoring_from(args, aligned=False, voiced=bool(args.voice)),
    )

    from qspt.core.device import use_own_gpu
    from qspt.eval.tasks import evaluate_slm
    from qspt.slm import Sampling, SpeechLM

    given = {key: getattr(args, key) for key in SAMPLING if getattr(args, key) is not None}
    sampling = build_settings(Sampling, given, "sampling")
    use_own_gpu()
    model = SpeechLM.from_pretrained(args.model, args.codec, **codec_options(args))
    name = args.name or Path(args.model).resolve().name
    outcome = evaluate_slm(corpus, model, args.out, scoring, name, sampling, args.allow_trained, args.voice)
    return conclude(outcome, args.out)
