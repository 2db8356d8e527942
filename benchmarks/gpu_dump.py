"""Time a `paper`-size Q-SPT dump on a GPU against the loop in `plain_codecs.py`, in fp32 and in bf16.

    python benchmarks/gpu_dump.py SOURCE [--hours 50]

SOURCE's files are listed again and again, up to `--hours`. `qspt tokenize` is timed as a whole process, first
on `--baseline-hours`, which also fills the compiler's cache. The baseline is timed with its model loaded.
"""

import argparse
import json
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np
from inputs import save_random_codec
from measuring import QSPT, apart, timed

from qspt.data import open_corpus
from qspt.data.token_dataset import TokenDataset


def listed(source, hours, manifest):
    """Returns the seconds. Each copy is cut a little shorter, so that the lengths vary as in a corpus."""
    rows, lines, seconds = [(row, row.seconds()) for row in open_corpus(source)], [], 0
    random = np.random.default_rng(0)
    for row, length in cycle(rows):
        if seconds >= 3600 * hours:
            break
        duration = round(length * random.uniform(0.9, 1) * 200) / 200
        lines.append({"id": f"u{len(lines)}", "audio_filepath": str(Path(row.path).resolve())})
        lines[-1] |= {"offset": 0, "duration": duration}
        seconds += duration
    manifest.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return seconds


def baseline(name, manifest, precision):
    import plain_codecs
    import torch

    codec, rows = plain_codecs.load(name, precision), list(open_corpus(manifest))
    with torch.inference_mode():
        codec.encode(rows[0].read(16_000))
        start = time.perf_counter()
        codes = {row.id: codec.encode(row.read(16_000)) for row in rows}
    return time.perf_counter() - start, codes


def agreement(folder, wanted):
    same = np.hstack([row.tokens.codes == wanted[row.id] for row in TokenDataset(folder)])
    return f"{same.mean():.3%} of codes equal to plain fp32's ({same[0].mean():.3%} of the first stream)"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", help="a corpus of mono files, one for each utterance")
    parser.add_argument("--hours", type=float, default=50, help="in bf16; fp32 gets a third of it")
    parser.add_argument("--baseline-hours", type=float, default=0.5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, exact = Path(temporary), None
        apart(save_random_codec, name := str(folder / "paper"))
        short = listed(args.source, args.baseline_hours, folder / "short.jsonl")
        for precision, hours in (("fp32", args.hours / 3), ("bf16", args.hours)):
            long = listed(args.source, hours, folder / "long.jsonl")
            plain, codes = apart(baseline, name, folder / "short.jsonl", precision)
            exact, runs = exact or codes, {}
            for size in ("short", "long"):
                words = ["tokenize", folder / f"{size}.jsonl", "--codec", name, f"precision={precision}"]
                runs[size] = timed([*QSPT, *words, "--out", folder / f"{precision}-{size}"])
            (little, _), (much, memory) = runs.values()
            print(
                f"{precision}: plain {short / plain:.0f}x real time. "
                f"qspt {little:.0f} s for {short / 3600:.1f} h and {much:.0f} s for {long / 3600:.0f} h "
                f"({long / much:.0f}x real time, {memory:.1f} GB on the host); "
                f"{agreement(folder / f'{precision}-short', exact)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
