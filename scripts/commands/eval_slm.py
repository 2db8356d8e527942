"""Score a speech LM: it transcribes each recording of a corpus, and speaks each text."""

import argparse
from pathlib import Path

from qspt.scripts.arguments import add_codec, add_sampling, codec_options, open_source, sampling_from
from qspt.scripts.eval_arguments import add_evaluation, conclude, scoring_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_evaluation(parser)
    parser.add_argument("--model", required=True, help="a folder from train-slm")
    add_codec(parser, recorded=True)
    add_sampling(parser)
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
    from qspt.slm import SpeechLM

    sampling = sampling_from(args)
    use_own_gpu()
    model = SpeechLM.from_pretrained(args.model, args.codec, **codec_options(args))
    name = args.name or Path(args.model).resolve().name
    outcome = evaluate_slm(corpus, model, args.out, scoring, name, sampling, args.allow_trained, args.voice)
    return conclude(outcome, args.out)
