"""Arguments and the ending that the three `eval` commands share."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from qspt.core.config import build_settings
from qspt.eval.settings import Scoring
from qspt.scripts.arguments import add_corpus_options, add_out, exit_status, positive_int

if TYPE_CHECKING:
    from qspt.eval.tasks import Outcome


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def add_evaluation(parser: argparse.ArgumentParser) -> None:
    from qspt.eval.metrics import METRICS

    parser.add_argument("source", metavar="SOURCE", help="a corpus")
    add_out(parser)
    add_corpus_options(parser)
    parser.add_argument("--name", help="the system's name in results and reports")
    parser.add_argument(
        "--metrics",
        type=_names,
        metavar="NAMES",
        help=f"of {', '.join(METRICS)}, or module:Class (default: all that suit)",
    )
    for option, metavar, meaning in (
        ("asr_judge", "MODEL", "any CTC or Whisper model, as a hub id or folder"),
        ("sim_judge", "MODEL", "UniSpeech's WavLM verifier or speechbrain's ECAPA: a hub id, folder or file"),
        ("utmos_judge", "MODEL", "UTMOS22 strong: a hub id, folder or file"),
        ("whisper_language", "CODE", "the language, if the judge is a Whisper"),
        ("whisper_normalizer", "MODEL", "whose normalizer.json wer_whisper uses"),
    ):
        parser.add_argument(
            f"--{option.replace('_', '-')}",
            default=Scoring.model_fields[option].default,
            metavar=metavar,
            help=f"{meaning} (default: %(default)s)",
        )
    parser.add_argument(
        "--workers", type=positive_int, metavar="N", help="clips at once (default: the cores)"
    )
    parser.add_argument(
        "--cache", type=Path, metavar="DIR", help="where evaluations share scores (default: under HF_HOME)"
    )


def scoring_from(args: argparse.Namespace, *, aligned: bool = True, voiced: bool = True) -> Scoring:
    """The settings, with the metrics' names checked before any model is loaded."""
    from qspt.eval.metrics import choose_metrics

    choose_metrics(args.metrics, aligned=aligned, voiced=voiced)
    return build_settings(Scoring, {key: getattr(args, key) for key in Scoring.model_fields}, "options")


def conclude(outcome: "Outcome", out: Path) -> int:
    """Print the scores, and return the exit status.

    Of several processes only the first speaks, since a launcher ends them all when any one exits with 3.
    """
    from qspt.eval.report.summary import summary

    if int(os.environ.get("RANK", "0")):
        return 0
    print(summary(outcome.results))
    return exit_status(outcome.failures, out)
