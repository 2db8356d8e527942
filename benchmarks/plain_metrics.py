"""The baseline for evaluation: a sequential loop over the libraries that define the metrics.

    python benchmarks/plain_metrics.py MANIFEST FOLDER JUDGE OUT

It scores the recordings and FOLDER/<id>.wav, on every DNSMOS window. torch and onnxruntime use every core.
"""

import json
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace

import jiwer
import numpy as np
import soundfile
import soxr
import torch
from pesq import pesq
from pystoi import stoi
from speechmos import dnsmos
from transformers import AutoModelForCTC, AutoProcessor

from qspt.data.audio import fit_length, read_audio
from qspt.eval.metrics.wer import plain_text

RATE = 16_000
WINDOW = 144_160


def windows(wave):
    while len(wave) < WINDOW:
        wave = np.tile(wave, 2)
    for start in range(max(1, len(wave) // RATE - 9)):
        yield wave[start * RATE :][:WINDOW].clip(-1, 1)


def mcd(recording, wave):
    """pymcd reads files. Both are at 16 kHz, as for every other metric."""
    sys.modules.setdefault("pkg_resources", SimpleNamespace(get_distribution=distribution))  # For pyworld.
    from pymcd.mcd import Calculate_MCD

    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{name}.wav" for name in ("recording", "output")]
        for path, signal in zip(paths, (recording, wave)):
            soundfile.write(path, signal, RATE, "FLOAT")
        return Calculate_MCD("plain").calculate_mcd(*paths)


def signal_scores(recording, wave):
    pair = recording, fit_length(wave, len(recording))
    narrow = [fit_length(soxr.resample(signal, RATE, 8000), (len(signal) + 1) // 2) for signal in pair]
    opinions = [dnsmos.run(window, RATE) for window in windows(wave)]
    return {
        "pesq_nb": pesq(8000, *narrow, "nb"),
        "pesq_nb_16k": pesq(RATE, *pair, "nb"),
        "pesq_wb": pesq(RATE, *pair, "wb"),
        "stoi": stoi(*pair, RATE),
        "mcd": mcd(recording, wave),
        "dnsmos": np.mean([opinion["ovrl_mos"] for opinion in opinions]),
        "dnsmos_p808": np.mean([opinion["p808_mos"] for opinion in opinions]),
    }


def main(manifest, folder, judge, out):
    processor, model = AutoProcessor.from_pretrained(judge), AutoModelForCTC.from_pretrained(judge)
    rows, values = [json.loads(line) for line in Path(manifest).read_text().splitlines()], []
    for is_truth in (True, False):
        heard, scores = [], []
        for row in rows:
            recording = read_audio(row["audio_filepath"], RATE)
            wave = recording if is_truth else read_audio(Path(folder, f"{row['id']}.wav"), RATE)
            with torch.inference_mode():
                logits = model(**processor(wave, sampling_rate=RATE, return_tensors="pt")).logits
            heard.append(plain_text(processor.decode(logits[0].argmax(-1))))
            scores.append(signal_scores(recording, wave))
        wer = 100 * jiwer.wer([plain_text(row["text"]) for row in rows], heard)
        values.append({"wer": wer, **{key: float(np.mean([s[key] for s in scores])) for key in scores[0]}})
    Path(out).write_text(json.dumps(values))


if __name__ == "__main__":
    main(*sys.argv[1:])
