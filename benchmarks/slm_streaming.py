"""Time the first audio of `SpeechLM.stream` against `speak`, with the model loaded and warm.

python benchmarks/slm_streaming.py MODEL SOURCE [--rows 20]
"""

import argparse
import time
from itertools import islice

import numpy as np

from qspt.data import open_corpus
from qspt.slm import SpeechLM


def measure(model, text):
    start = time.perf_counter()
    [whole] = model.speak([text])
    spoken, stream = time.perf_counter(), model.stream(text)
    chunks, times = zip(*((chunk, time.perf_counter() - spoken) for chunk in stream))
    # Playback starts with the first chunk, and must wait for any that comes after its turn.
    due = times[0] + np.cumsum([0, *map(len, chunks[:-1])]) / stream.sample_rate
    error = np.square(np.concatenate(chunks) - whole.wave).sum() / np.square(whole.wave).sum()
    return {
        "speech, s": len(whole.wave) / whole.sample_rate,
        "speak, s": spoken - start,
        "first audio, s": times[0],
        "stalls, s": (times - due).max(),
        "difference from speak, dB": 10 * np.log10(max(error, 1e-12)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("source", help="a corpus with text")
    parser.add_argument("--rows", type=int, default=20)
    args = parser.parse_args()
    model = SpeechLM.from_pretrained(args.model)
    _, *rows = (measure(model, row.text) for row in islice(open_corpus(args.source), args.rows + 1))
    for name in rows[0]:
        values = [row[name] for row in rows]
        print(f"{name}: median {np.median(values):.2f}, most {max(values):.2f}")


if __name__ == "__main__":
    main()
