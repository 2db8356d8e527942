"""Time every feature beside its baseline, through each interface, on a large input and on a tenth of it.

    python benchmarks/everything.py SOURCE [--features NAME...] [--through python command accelerate]

Each arm is a whole command, with empty score and compiler caches. Its peak memory is its largest process's.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from features import FEATURES, script
from inputs import Inputs
from measuring import QSPT, TUNED_MALLOC, launched, timed

INTERFACES = ("python", "command", "accelerate")
SHARES = (0.1, 1)
HEADER = "Feature", "Arm", "Small: time, lead, peak", "Large", "Growth: time, peak", "Agreement on the large"


def commands(job, options):
    """Each arm's command and environment. The baseline is first."""
    arms = {"baseline": (job.baseline, {})}
    if options.tuned:
        arms["baseline, tuned malloc"] = job.baseline, TUNED_MALLOC
    ways = {"python": [*script("from_python"), *job.python], "command": [*QSPT, *job.words]}
    if job.processes:
        ways["accelerate"] = [*launched(min(options.processes, job.processes)), *job.words]
    return arms | {way: (command, {}) for way, command in ways.items() if way in options.through}


def run(command, environment, folder):
    folder.mkdir(parents=True)
    environment = {**environment, "TORCHINDUCTOR_CACHE_DIR": str(folder / "compiled")}
    with (folder / "printed").open("w") as printed, (folder / "log").open("w") as log:
        try:
            return timed(command, environment, cwd=folder, stdout=printed, stderr=log)
        except subprocess.CalledProcessError:
            print((folder / "log").read_text()[-3000:], file=sys.stderr)
            raise


def measure(job, options, folder):
    """Each arm's cost, and its agreement with the baseline."""
    costs = {arm: run(*how, folder / arm) for arm, how in commands(job, options).items()}
    return {
        arm: (cost, job.agreement(folder / "baseline", folder / arm) if arm in INTERFACES else "")
        for arm, cost in costs.items()
    }


def rows(feature, inputs):
    sizes, results = [], []
    for share in SHARES:
        job = FEATURES[feature](inputs, share * inputs.options.scale)
        sizes.append(job.size)
        results.append(measure(job, inputs.options, inputs.folder / "runs" / feature / str(share)))
    for arm in results[0]:
        (small, _), (large, agreement) = (result[arm] for result in results)
        cells = [
            f"{cost.seconds:.1f} s, {result['baseline'][0].seconds / cost.seconds:.2f}x, {cost.peak:.1f} GB"
            for cost, result in zip((small, large), results)
        ]
        growth = f"{large.seconds / small.seconds:.1f}x, {large.peak / small.peak:.2f}x"
        yield f"{feature} ({', '.join(sizes)})" if arm == "baseline" else "", arm, *cells, growth, agreement


def show(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", metavar="SOURCE", help="a corpus with text, in mono files of one utterance")
    parser.add_argument("--features", nargs="+", choices=FEATURES, metavar="NAME", help=", ".join(FEATURES))
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every input's size")
    parser.add_argument("--seed", type=int, default=0, help="chooses the files")
    parser.add_argument("--tuned", action="store_true", help="also time each baseline with a tuned malloc")
    parser.add_argument("--processes", type=int, choices=[1, 2], default=2, help="1 for a single GPU")
    parser.add_argument("--preset", default="paper", help="Q-SPT's size; its weights are random")
    parser.add_argument("--lm", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--asr-judge", default="facebook/wav2vec2-base-960h", help="a CTC model")
    parser.add_argument(
        "--versa", type=Path, metavar="CHECKOUT", help="VERSA's code, for the feature `versa`"
    )
    options = parser.parse_args()
    features = options.features or [name for name in FEATURES if name != "versa" or options.versa]
    if "versa" in features and not options.versa:
        parser.error("the feature `versa` needs --versa")
    show(HEADER)
    show(["---"] * len(HEADER))
    with tempfile.TemporaryDirectory() as temporary:
        inputs, status = Inputs(options, Path(temporary)), 0
        for feature in features:
            try:
                for row in rows(feature, inputs):
                    show(row)
            except subprocess.CalledProcessError as error:
                show([feature, f"An arm ended with status {error.returncode} (-9 is usually lack of memory)"])
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
