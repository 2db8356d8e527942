"""The speech and models that `everything.py` runs on. Each is made once, and that is not timed."""

import json
import subprocess
from pathlib import Path

import numpy as np
from measuring import QSPT, apart, timed

from qspt.data import open_corpus


def save_random_codec(folder, preset="paper"):
    from qspt.codec.training.config import PRESETS, TrainSettings
    from qspt.codec.training.run import new_codec
    from qspt.core.config import load_preset

    new_codec(load_preset(TrainSettings, PRESETS, preset), random_init=True).save_pretrained(folder)


def save_endless_slm(folder, source, lm, task):
    """A speech LM on Mimi that never ends a row, and whose caps for `task` are about the real lengths."""
    import torch
    from slm_data import endless_network, token_dataset

    from qspt.codec import load_codec
    from qspt.slm.folder import ModelConfig, ModelParts, save_model
    from qspt.slm.token_model import CAP_FACTOR

    codec = load_codec("mimi").record()
    data = token_dataset(source, folder.with_suffix(".tokens"), codec)
    network, tokenizer = endless_network(lm, data, torch.float32)
    frames = sum(row.tokens.codes.shape[1] for row in data)
    pace = frames / sum(map(len, tokenizer.encode([row.text.lower() for row in data])))
    config = ModelConfig(
        base_lm=lm,
        random_init=False,
        seed=0,
        normalizer="lower",
        layout=network.layout,
        codec=codec,
        frames_per_token=pace * CAP_FACTOR if task == "transcribe" else pace / CAP_FACTOR,
        longest_frames=round(40 * codec.frame_rate),
        longest_text=30,
    )
    folder.mkdir()
    save_model(folder, ModelParts(config, network, tokenizer, np.zeros(0, np.uint64)), network.state_dict())


class Inputs:
    def __init__(self, options, folder):
        self.options, self.folder, rows = options, folder, list(open_corpus(options.source))
        self.rows = [rows[number] for number in np.random.default_rng(options.seed).permutation(len(rows))]

    def _made(self, name, make, *arguments):
        if not (out := self.folder / name).exists():
            apart(make, out, *arguments)
        return out

    def speech(self, minutes):
        """Whole files from all over the corpus, a tenth over `minutes` at most: a manifest, and its rows."""
        rows, seconds = [], 0
        for row in self.rows:
            if seconds < 60 * minutes and seconds + row.seconds() <= 1.1 * 60 * minutes:
                rows.append(row)
                seconds += row.seconds()
        rows = rows or [min(self.rows, key=lambda row: row.seconds())]
        lines = (
            {"id": r.id, "audio_filepath": str(Path(r.path).resolve()), "text": r.text, "speaker": r.speaker}
            for r in rows
        )
        manifest = self.folder / f"{minutes}-minutes.jsonl"
        manifest.write_text("".join(json.dumps(line) + "\n" for line in lines))
        return manifest, rows

    def codec(self, name):
        """`mimi`, or `qspt` with random weights."""
        return name if name == "mimi" else self._made(name, save_random_codec, self.options.preset)

    def tokens(self, name, minutes):
        words = "tokenize", self.speech(minutes)[0], "--codec", self.codec(name)
        return self._made(f"{name}-{minutes}-tokens", _run_qspt, *words)

    def keep_tokens(self, dump, name, minutes):
        """Let a timed dump serve as `tokens`."""
        if not (link := self.folder / f"{name}-{minutes}-tokens").exists():
            link.symlink_to(dump)

    def resynthesis(self, minutes):
        return self._made(f"{minutes}-audio", _run_qspt, "decode", self.tokens("mimi", minutes))

    def random_tokens(self):
        return self._made("random-tokens", _save_random_tokens, self.options.source)

    def slm(self, task):
        return self._made(f"{task}-model", save_endless_slm, self.speech(30)[0], self.options.lm, task)


def _run_qspt(out, *words):
    timed([*QSPT, *words, "--out", out], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _save_random_tokens(out, source):
    from slm_data import token_dataset

    token_dataset(source, out)
