"""Time a `paper`-size training step against the plain eager step in `plain_step.py`.

    python benchmarks/codec_step.py SOURCE [--precision bf16] [--steps N]

Each arm runs in its own process, from the same weights, on the same batches of real speech. No two batches
have one shape, as in a real run. The first step is timed apart, because it compiles.
"""

import argparse
import json
import resource
import sys
import time
from itertools import islice

import numpy as np
from measuring import TUNED_MALLOC, each_arm

# name: (preset, environment)
ARMS = {
    "plain": ("paper", {}),
    "plain, tuned malloc": ("paper", TUNED_MALLOC),
    "qspt": ("paper", {}),
    "qspt, short crops": ("paper+short-crops", {}),
}
EQUAL, TRAINER = "equal lengths", "the trainer's batches"
PAPER_STEPS, PAPER_GPUS = 950_000, 8


def make_batches(source, maker, limit, steps):
    """A warm-up batch, `steps` with no padding, and twice as many as the trainer fills them."""
    from qspt.data import open_corpus
    from qspt.data.batching import fill_batches

    rows = [row for row in islice(open_corpus(source), 5000) if row.seconds() <= limit]
    rows = [rows[n] for n in np.random.default_rng(0).permutation(len(rows))[:400]]

    def batch(chosen, seconds=limit):
        waves = [row.read(maker.sample_rate)[: round(seconds * maker.sample_rate)] for row in chosen]
        return maker.batch(
            [maker.example(r.id, w, r.text, [n]) for n, (r, w) in enumerate(zip(chosen, waves))]
        )

    long = sorted(rows, key=lambda row: -row.seconds())
    for step in range(steps + 1):
        pair = long[2 * step : 2 * step + 2]
        yield EQUAL if step else "first", batch(pair, min(limit / 2 - 0.2 * step, pair[1].seconds()))
    groups = fill_batches([row.seconds() for row in rows], limit)
    for number in np.random.default_rng(0).permutation(len(groups))[: 2 * steps]:
        yield TRAINER, batch([rows[n] for n in groups[number]])


def run_arm(args):
    import torch
    from plain_step import PlainStep

    from qspt.codec.training.config import PRESETS, TrainSettings
    from qspt.codec.training.run import build_updater, new_codec
    from qspt.codec.training.text import TextTokenizer
    from qspt.core.config import load_preset
    from qspt.core.device import accelerator_for

    words = [f"precision={args.precision}", f"data.batch_seconds={args.seconds}"]
    words += ["loop.fast_kernels=false"] if args.arm.startswith("plain") else []
    settings = load_preset(TrainSettings, PRESETS, ARMS[args.arm][0], words)
    with accelerator_for(settings.precision) as accelerator:
        codec = new_codec(settings, random_init=True)
        updater, maker = build_updater(accelerator, codec, TextTokenizer(settings.text), settings)
        plain, steps = PlainStep(updater) if args.arm.startswith("plain") else None, []
        for step, (kind, batch) in enumerate(make_batches(args.source, maker, args.seconds, args.steps), 1):
            batch, start = batch.to(accelerator.device), time.perf_counter()
            values = plain(batch, step) if plain else updater(batch, step).values  # Both wait for the GPU.
            seconds = time.perf_counter() - start
            steps.append(
                {"kind": kind, "audio": batch.seconds.sum().item(), "time": seconds, "values": values}
            )
            steps[-1]["peak"] = (
                torch.cuda.max_memory_reserved()
                if torch.cuda.is_available()
                else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
            )
            print(args.arm, kind, batch.seconds.tolist(), f"{seconds:.1f} s", file=sys.stderr)
    print(json.dumps({"gpu": torch.cuda.is_available(), "steps": steps}))


def report(results):
    def speed(arm, kind):
        steps = [step for step in results[arm]["steps"] if step["kind"] == kind]
        return sum(step["audio"] for step in steps) / sum(step["time"] for step in steps)

    def difference(arm):
        if "crops" in arm:
            return "other losses"
        pairs = [
            (ours["values"][name], value)
            for ours, plain in zip(results[arm]["steps"], results["plain"]["steps"])
            for name, value in plain["values"].items()
            if not name.endswith("gradient")
        ]
        return f"{max(abs(a - b) / max(abs(b), 1e-9) for a, b in pairs):.0e}"

    print(
        "| Arm | Trainer's batches, audio s/s | Equal lengths | First step | Peak memory | Loss difference |"
    )
    print("|---|---|---|---|---|---|")
    for arm, result in results.items():
        kinds = (TRAINER, EQUAL)
        speeds = [
            f"{speed(arm, kind):.2f} ({speed(arm, kind) / speed('plain', kind):.2f}x)" for kind in kinds
        ]
        first, last = result["steps"][0], result["steps"][-1]
        cells = [arm, *speeds, f"{first['time']:.0f} s", f"{last['peak'] / 1e9:.1f} GB", difference(arm)]
        print(f"| {' | '.join(cells)} |")
    if results["qspt"]["gpu"]:
        hours = PAPER_STEPS * PAPER_GPUS * 30 / speed("qspt", TRAINER) / 3600
        print(
            f"\n{hours:,.0f} GPU-hours for {PAPER_STEPS:,} steps on {PAPER_GPUS} GPUs, without communication"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", help="a corpus with transcripts and some utterances of 15 s or more")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument(
        "--steps", type=int, default=3, help="timed steps with no padding; twice as many have it"
    )
    parser.add_argument("--seconds", type=float, default=30, help="audio in a batch")
    parser.add_argument("--arm", choices=ARMS, help="run one arm and print its steps as JSON")
    args = parser.parse_args()
    if args.arm:
        return run_arm(args)
    report(each_arm({arm: environment for arm, (_, environment) in ARMS.items()}))


if __name__ == "__main__":
    main()
