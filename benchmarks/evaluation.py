"""Time `eval audio` against the loop in `plain_metrics.py`, and against VERSA.

    python benchmarks/evaluation.py SOURCE FOLDER [--minutes 5] [--versa CHECKOUT]

Each arm is a whole process with an empty cache, and scores the recordings and FOLDER/<id>.wav.
"""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import QSPT, choose, timed

from qspt.eval.processes import own_cores
from qspt.eval.results import read_results

PLAIN = [sys.executable, Path(__file__).with_name("plain_metrics.py")]
FROM_PYTHON = """
import sys
from qspt.data import open_corpus
from qspt.eval.tasks import Scoring, evaluate_audio
manifest, audio, metrics, judge, out = sys.argv[1:]
scoring = Scoring(metrics=metrics.split(","), asr_judge=judge, cache=out + "-cache")
evaluate_audio(open_corpus(manifest), audio, out, scoring)
"""
VERSA_CONFIG = [
    {"name": "pesq"},
    {"name": "stoi"},
    {"name": "pseudo_mos", "predictor_types": ["dnsmos"], "predictor_args": {"dnsmos": {"fs": 16_000}}},
]
VERSA_NAMES = {"pesq_wb": "pesq", "stoi": "stoi", "dnsmos": "dns_overall"}


def launcher():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = ["--multi_gpu", "--num_processes", own_cores(), "--main_process_port", port]
    return [sys.executable, "-m", "accelerate.commands.launch", *options, "-m", "qspt.scripts"]


def toolkit(interface, metrics, args, folder):
    """Seconds, peak memory, and the values of the ground truth and the system."""
    manifest, out = folder / "manifest.jsonl", folder / f"{interface}-{len(metrics)}"
    words = ["eval", "audio", manifest, "--audio", args.folder, "--metrics", metrics]
    words += ["--asr-judge", args.asr_judge, "--cache", f"{out}-cache", "--out", out]
    commands = {
        "command": [*QSPT, *words],
        "python": [sys.executable, "-c", FROM_PYTHON, manifest, args.folder, metrics, args.asr_judge, out],
        "accelerate": [*launcher(), *words],
    }
    cost = timed(commands[interface], stdout=subprocess.DEVNULL)
    return *cost, [
        {key: s.value for key, s in system.metrics.items()} for system in read_results(out).systems
    ]


def plain(args, folder):
    cost = timed([*PLAIN, folder / "manifest.jsonl", args.folder, args.asr_judge, folder / "plain.json"])
    return *cost, json.loads((folder / "plain.json").read_text())


def versa(args, rows, folder):
    """Both rows in one call, so that it starts only once."""
    recordings = [Path(row.path).resolve() for row in rows]
    outputs = [args.folder.resolve() / f"{row.id}.wav" for row in rows]
    for name, paths in (("gt.scp", recordings * 2), ("pred.scp", recordings + outputs)):
        (folder / name).write_text("".join(f"u{number} {path}\n" for number, path in enumerate(paths)))
    (folder / "versa.yaml").write_text(json.dumps(VERSA_CONFIG))
    words = ["--gt", "gt.scp", "--pred", "pred.scp", "--score_config", "versa.yaml", "--io", "soundfile"]
    command = [
        sys.executable,
        "-m",
        "versa.bin.scorer",
        *words,
        "--output_file",
        "versa.jsonl",
        "--verbose",
        0,
    ]
    cost = timed(command, {"PYTHONPATH": args.versa}, cwd=folder)
    lines = [json.loads(line) for line in (folder / "versa.jsonl").read_text().splitlines()]
    halves = lines[: len(rows)], lines[len(rows) :]
    return *cost, [
        {ours: np.mean([x[key] for x in half]) for ours, key in VERSA_NAMES.items()} for half in halves
    ]


def show(arms):
    """The first arm is the baseline."""
    (first, _, expected), *_ = arms.values()
    print(f"\n{'':<26}" + "".join(f"{arm:>12}" for arm in arms))
    for number, system in enumerate(("ground truth", "system")):
        for key in expected[number]:
            print(f"{system + ' ' + key:<26}" + "".join(f"{v[number][key]:12.5f}" for *_, v in arms.values()))
    print(f"{'largest process, GB':<26}" + "".join(f"{peak:12.1f}" for _, peak, _ in arms.values()))
    print(f"{'seconds':<26}" + "".join(f"{seconds:12.1f}" for seconds, *_ in arms.values()))
    print(f"{'lead':<26}" + "".join(f"{first / seconds:11.2f}x" for seconds, *_ in arms.values()), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", metavar="SOURCE", help="a corpus of mono files, one for each utterance")
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--asr-judge", default="facebook/wav2vec2-base-960h", help="a CTC model")
    parser.add_argument(
        "--through", nargs="*", default=["command"], choices=["command", "python", "accelerate"]
    )
    parser.add_argument("--versa", metavar="CHECKOUT", help="its absolute path; for PESQ-WB, STOI and DNSMOS")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        rows = choose(args.source, args.minutes, folder / "manifest.jsonl")
        print(f"{len(rows)} utterances, {sum(row.seconds() for row in rows):.0f} s")
        if args.through:
            metrics = "wer,pesq_nb,pesq_wb,stoi,mcd,dnsmos"
            show(
                {"plain loop": plain(args, folder)}
                | {way: toolkit(way, metrics, args, folder) for way in args.through}
            )
        if args.versa:
            show(
                {
                    "VERSA": versa(args, rows, folder),
                    "command": toolkit("command", ",".join(VERSA_NAMES), args, folder),
                }
            )


if __name__ == "__main__":
    main()
