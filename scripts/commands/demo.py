"""Run the whole chain at small scale: train a codec, dump tokens, train a speech LM, score both, report."""

import argparse
from pathlib import Path

from qspt.scripts.arguments import CODEC_HELP, add_corpus_options, filters_from, positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("--data", metavar="SOURCE", help="a corpus with text (default: synthetic spoken digits)")
    add_corpus_options(parser)
    option("--out", type=Path, default=Path("runs/demo"), metavar="DIR", help="default: %(default)s")
    option("--codec", default="qspt-mini", help=f"the speech LM's: {CODEC_HELP} (default: %(default)s)")
    option("--asr-judge", default="facebook/wav2vec2-base-960h", metavar="MODEL", help="default: %(default)s")
    option("--codec-steps", type=positive_int, default=20, metavar="N", help="default: %(default)s")
    option("--slm-steps", type=positive_int, metavar="N", help="default: as in the demo's preset")


def run(args: argparse.Namespace) -> int:
    from qspt.core.progress import log
    from qspt.core.run import claim_folder, record_settings
    from qspt.scripts.demo.corpus import BUNDLED, select
    from qspt.scripts.demo.stages import command_lines, corpus_folder
    from qspt.scripts.stages import run_stages

    selection = select(args.data or BUNDLED, args.split, filters_from(args))
    models, has_vectors = _check_models(args)
    with claim_folder(args.out):
        # More steps would train on, only for the finished evaluations to refuse the new weights.
        steps = {"codec_steps": args.codec_steps, "slm_steps": args.slm_steps}
        record_settings(args.out, "demo", {"utterances": selection.digest(), **models, **steps})
        log.info(selection.describe(args.data or "the bundled synthetic corpus"))
        selection.write(corpus_folder(args))
        seconds = run_stages(command_lines(args, selection, has_vectors), args.out)

    from qspt.scripts.demo.summary import summary

    print("\n".join(summary(args, selection, seconds)))
    return 0


def _check_models(args: argparse.Namespace) -> tuple[dict[str, str], bool]:
    """Load what later stages need, so that a model that can't be had stops the demo before it trains.

    Returns what identifies the models, and whether the codec gives its code vectors.
    """
    from qspt.codec import load_codec
    from qspt.eval.metrics.wer import Wer
    from qspt.eval.settings import Scoring
    from qspt.scripts.demo.stages import MINI

    codec = load_codec(args.codec, "cpu")
    if args.codec != MINI:
        load_codec(MINI, "cpu")
    Wer(Scoring(asr_judge=args.asr_judge))
    return {"codec": codec.fingerprint, "asr_judge": args.asr_judge}, codec.code_vectors() is not None
