"""Time `qspt tokenize` and `qspt decode` as whole processes, against the loops in `plain_codecs.py`.

    python benchmarks/tokens.py SOURCE [--codec mimi paper] [--minutes 30]

`paper` is a Q-SPT of the paper's size with random weights. It also times one short clip through Python.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import soundfile
from measuring import QSPT, choose, timed

from qspt.data.token_dataset import TokenDataset

PLAIN = [sys.executable, str(Path(__file__).with_name("plain_codecs.py"))]
TUNED = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}


def save_paper_codec(folder):
    from qspt.codec.training.config import PRESETS, TrainSettings
    from qspt.codec.training.run import new_codec
    from qspt.core.config import load_preset

    new_codec(load_preset(TrainSettings, PRESETS, "paper"), random_init=True).save_pretrained(folder)


def one_clip(name, path, plain):
    """Seconds to encode and decode it with a loaded codec: the first time, and the best of five more."""
    import plain_codecs
    import torch

    from qspt.codec import load_codec

    codec = plain_codecs.load(name) if plain else load_codec(name)
    wave, times = plain_codecs.read(path, codec.sample_rate), []
    for _ in range(6):
        start = time.perf_counter()
        with torch.inference_mode():
            codec.decode(codec.encode(wave) if plain else codec.encode([wave], codec.sample_rate))
        times.append(time.perf_counter() - start)
    return f"{times[0]:.2f} s at first, then {min(times[1:]):.2f} s"


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as child:
        return child.submit(function, *arguments).result()


def agreement(job, plain, ours):
    if job == "encode":
        wanted = np.load(plain / "codes.npz")
        same = [(row.tokens.codes == wanted[row.id]).ravel() for row in TokenDataset(ours)]
        return f"{np.concatenate(same).mean():.3%} of codes equal"
    pairs = [(soundfile.read(path)[0], soundfile.read(plain / path.name)[0]) for path in ours.glob("*.wav")]
    return f"samples within {max(np.abs(a - b[: len(a)]).max() for a, b in pairs):.0e}"


def a_tenth(label, name, source, minutes, folder):
    """A dump of a tenth of the corpus, to show how time and memory grow."""
    choose(source, minutes / 10, folder / "tenth.jsonl")
    seconds, peak = timed(
        [*QSPT, "tokenize", folder / "tenth.jsonl", "--codec", name, "--out", folder / "tenth"]
    )
    print(f"{label} encode, a tenth of it: qspt {seconds:.0f} s ({peak:.1f} GB)", flush=True)


def compare(label, name, manifest, seconds, folder, tuned, jobs):
    for job in jobs:
        plain, ours, tokens = folder / f"plain-{job}", folder / job, folder / "encode"
        if job == "encode":
            source, words = manifest, ["tokenize", manifest, "--codec", name]
        else:  # Both decode the same codes.
            source, words = folder / "codes.npz", ["decode", tokens]
            np.savez(source, **{row.id: row.tokens.codes for row in TokenDataset(tokens)})
        arms = {"plain": timed([*PLAIN, job, name, source, plain])}
        if tuned:
            arms["tuned malloc"] = timed([*PLAIN, job, name, source, folder / f"tuned-{job}"], TUNED)
        arms["qspt"] = timed([*QSPT, *words, "--out", ours])
        cells = [
            f"{arm} {s:.0f} s ({seconds / s:.0f}x real time, {gb:.1f} GB)" for arm, (s, gb) in arms.items()
        ]
        ratio = arms["plain"][0] / arms["qspt"][0]
        print(f"{label} {job}: {', '.join(cells)}; {ratio:.2f}x; {agreement(job, plain, ours)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", help="a corpus of mono files, one for each utterance")
    parser.add_argument("--codec", nargs="+", default=["mimi", "paper"], help="mimi, paper or a folder")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--tuned", action="store_true", help="also time the baseline with a tuned malloc")
    parser.add_argument("--no-decode", action="store_true", help="time only the dump")
    args = parser.parse_args()
    jobs = ["encode"] if args.no_decode else ["encode", "decode"]
    for label in args.codec:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            rows = choose(args.source, args.minutes, folder / "manifest.jsonl")
            seconds = sum(row.seconds() for row in rows)
            clip = min(rows, key=lambda row: abs(row.seconds() - 3)).path
            name = str(folder / "paper") if label == "paper" else label
            if label == "paper":
                apart(save_paper_codec, name)
            compare(label, name, folder / "manifest.jsonl", seconds, folder, args.tuned, jobs)
            a_tenth(label, name, args.source, args.minutes, folder)
            plain, ours = (apart(one_clip, name, clip, plain) for plain in (True, False))
            print(f"{label}, one clip of 3 s: plain {plain}; qspt {ours}", flush=True)


if __name__ == "__main__":
    main()
