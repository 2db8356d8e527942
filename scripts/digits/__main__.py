"""Train one speech LM on strings of spoken digits, and score it on strings of held-out recordings."""

import argparse
import sys
from functools import partial
from pathlib import Path

from qspt.core.errors import InputError
from qspt.core.progress import show_messages
from qspt.core.run import claim_folder, record_settings
from qspt.data import open_corpus
from qspt.data.token_dataset import TokenDataset
from qspt.scripts.cli import guarded
from qspt.scripts.digits.splicing import write_spliced
from qspt.scripts.digits.strings import write_strings
from qspt.scripts.stages import run_stages

PRESET = Path(__file__).with_name("slm.yaml")
CODEC, JUDGE = "qspt-mini", "facebook/wav2vec2-base-960h"
TEMPERATURE = 0.15  # The best of 0.15, 0.4 and 0.7 on the validation strings.
VALID_EVERY = 15  # One training recording in this many is held out for validation.
TRAIN_PASSES, TEST_PASSES, SPLICED_PASSES = 3, 2, 30


def run(source: str, out: Path, overrides: list[str], compare: bool) -> int:
    train, test = (list(open_corpus(source, split)) for split in ("train", "test"))
    if odd := next((row for row in train + test if len((row.text or "").split()) != 1), None):
        raise InputError(f"each recording must be of one word, but '{odd.id}' has the text {odd.text!r}")
    strings = out / "strings"
    models = {"slm": [], **({"slm-plain": ["code_features=null"]} if compare else {})}
    stages = partial(run_stages, out=out)

    with claim_folder(out):
        record_settings(out, "digits", {"recordings": [len(train), len(test)]})
        kept = [row for number, row in enumerate(train) if number % VALID_EVERY]
        cuts = write_strings(strings / "train.jsonl", kept, TRAIN_PASSES, vary_speed=True)
        write_strings(strings / "valid.jsonl", train[::VALID_EVERY], TEST_PASSES)
        write_strings(strings / "test.jsonl", test, TEST_PASSES)
        stages(
            {
                f"tokens-{part}": ["tokenize", strings / f"{part}.jsonl", "--codec", CODEC]
                for part in ("train", "valid")
            }
        )
        write_spliced(TokenDataset(out / "tokens-train"), cuts, SPLICED_PASSES, out / "tokens-spliced")

        data = ["--data", out / "tokens-spliced", "--valid", out / "tokens-valid"]
        scored = [
            strings / "test.jsonl",
            "--metrics",
            "wer",
            "--asr-judge",
            JUDGE,
            "--cache",
            out / ".scores",
        ]
        evaluations = {"eval-codec": ["eval", "codec", *scored, "--codec", CODEC, "--n-q", 8]}
        evaluations |= {
            f"eval-{name}": ["eval", "slm", *scored, "--model", out / name, "--temperature", TEMPERATURE]
            for name in models
        }
        stages({name: ["train-slm", PRESET, *overrides, *words, *data] for name, words in models.items()})
        stages(evaluations | {"report": ["report", *(out / name for name in evaluations)]})
    print(out / "report" / "index.html")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser("python -m qspt.scripts.digits", description=__doc__)
    parser.add_argument(
        "source", metavar="SOURCE", help="single digits with speakers, in splits train and test"
    )
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="key=value", help="changes to the LM's preset"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the same DIR again resumes")
    parser.add_argument("--compare", action="store_true", help="also train one without code features")
    args = parser.parse_intermixed_args()
    show_messages()
    return guarded(lambda: run(args.source, args.out, args.overrides, args.compare))


if __name__ == "__main__":
    sys.exit(main())
