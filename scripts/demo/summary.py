"""What the demo prints when it ends."""

import argparse
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from qspt.codec.loading import NAMED
from qspt.core.run import FAILURES
from qspt.eval.results import System, read_results
from qspt.scripts.demo.corpus import EXAMPLE, Selection
from qspt.scripts.demo.stages import EVALUATIONS, corpus_folder

CODEC_COLUMNS = {"wer": "WER %", "pesq_wb": "PESQ-WB", "stoi": "STOI", "dnsmos": "DNSMOS"}
SLM_COLUMNS = {"asr_wer": "ASR WER %", "tts_wer": "TTS WER %", "dnsmos": "DNSMOS"}


def summary(args: argparse.Namespace, selection: Selection, seconds: Mapping[str, float]) -> Iterator[str]:
    out = args.out
    pretrained, *others, slm = (read_results(out / name).systems for name in EVALUATIONS)
    kind = "held-out utterances" if args.data else "held-out utterances of synthetic speech"
    yield f"\nCodecs, on {len(selection.listen)} {kind}"
    yield from _table([*pretrained, *(row for systems in others for row in systems[1:])], CODEC_COLUMNS)
    yield f"  demo-codec is a tiny Q-SPT after {args.codec_steps} steps. A usable codec takes far longer."
    words = sum(len((row.text or "").split()) for row in selection.test)
    yield f"\nSpeech LM on {args.codec} tokens, on {len(selection.test)} {kind} ({words} words)"
    yield from _table(slm, SLM_COLUMNS)
    for name in seconds:
        if (out / name / FAILURES).exists():
            yield f"Items that failed in {name} are listed in {out / name / FAILURES}"
    yield "\nSeconds"
    yield from (
        f"  {name:<16}{value:5.0f}" for name, value in {**seconds, "all": sum(seconds.values())}.items()
    )
    yield f"\nReport: {out / 'report' / 'index.html'}\n\nTry next"
    yield from _next_steps(args, selection)


def _table(systems: list[System], columns: Mapping[str, str]) -> Iterator[str]:
    width = max(len(system.label) for system in systems)
    yield "  " + " " * width + "".join(f"{title:>12}" for title in columns.values())
    for system in systems:
        yield f"  {system.label:<{width}}" + "".join(f"{_cell(system, name):>12}" for name in columns)
    if any(_cell(system, name).endswith("*") for system in systems for name in columns):
        yield "  * Some utterances could not be scored."


def _cell(system: System, metric: str) -> str:
    if (score := system.metrics.get(metric)) is None:
        return "- "
    return ("-" if score.value is None else f"{score.value:.2f}") + ("*" if score.failed else " ")


def _next_steps(args: argparse.Namespace, selection: Selection) -> Iterator[str]:
    # `make demo` leaves the environment inactive, where a bare `qspt` is not found.
    program = "qspt" if shutil.which("qspt") else str(Path(sys.executable).with_name("qspt"))
    model = args.out / "slm"
    codec = [] if args.codec in NAMED else ["--codec", args.codec]
    for words in (
        ["transcribe", model, corpus_folder(args) / EXAMPLE, *codec],
        ["speak", model, selection.test[0].text, *codec, "--out", args.out / "spoken.wav"],
        ["info", args.out / "tokens"],
        ["demo", "--data", "YOUR_CORPUS", "--out", "runs/mine"],
    ):
        yield f"  {shlex.join(map(str, [program, *words]))}"
