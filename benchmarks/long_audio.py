"""Peak memory on a one-hour file, and what the seams between its windows do to the sound.

    python benchmarks/long_audio.py SOURCE [--codec paper] [--minutes 60]
    python benchmarks/long_audio.py SOURCE --codec qspt-mini --minutes 5 --seams

The file is SOURCE's utterances end to end. `--seams` compares the decoded wave's spectral error within a
quarter second of each seam with that in all other stretches of the same length. It needs a trained codec.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch
from inputs import save_random_codec
from measuring import QSPT, apart, timed

from qspt.codec.training.spectra import LogMel
from qspt.data import open_corpus, read_audio
from qspt.data.token_dataset import TokenDataset

RATE = 16_000


def write_long(source, minutes, path):
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for row in open_corpus(source):
            file.write(row.read(RATE)[: max(0, round(minutes * 60 * RATE) - file.frames)])
            if file.frames >= minutes * 60 * RATE:
                break
        return file.frames / RATE / 60


def seams(original, decoded, codec):
    mel = LogMel(512, 64, RATE)
    ours, theirs = (mel([torch.tensor(read_audio(path, RATE))])[0] for path in (decoded, original))
    errors = (ours[: len(theirs)] - theirs[: len(ours)]).abs().mean(1).numpy()
    per_second = len(theirs) / soundfile.info(original).duration
    around = np.convolve(errors, np.ones(span := round(per_second / 2)) / span, "same")
    period = codec.windowing.core * codec.windowing.hop / codec.sample_rate * per_second
    at = around[np.arange(period, len(around) - 1, period).round().astype(int)]
    print(
        f"log-mel error at {len(at)} seams: mean {at.mean():.3f}, most {at.max():.3f}. "
        f"Everywhere: mean {around.mean():.3f}, 95th percentile {np.percentile(around, 95):.3f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--codec", default="paper", help="`paper` has random weights")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seams", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, name = Path(temporary), args.codec
        minutes = write_long(args.source, args.minutes, folder / "long.flac")
        (folder / "long.jsonl").write_text(json.dumps({"id": "long", "audio_filepath": "long.flac"}))
        if name == "paper":
            apart(save_random_codec, name := str(folder / "paper"))
        for words in (
            ["tokenize", folder / "long.jsonl", "--codec", name, "--out", folder / "tokens"],
            ["decode", folder / "tokens", "--out", folder / "waves"],
        ):
            seconds, memory = timed([*QSPT, *words])
            print(f"{words[0]} {minutes:.0f} minutes: {seconds:.0f} s, {memory:.1f} GB", flush=True)
        if args.seams:
            seams(
                folder / "long.flac",
                folder / "waves" / "long.wav",
                TokenDataset(folder / "tokens").info.codec,
            )


if __name__ == "__main__":
    main()
