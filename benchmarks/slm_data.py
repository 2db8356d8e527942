"""What the speech-LM benchmarks run on: a corpus's text and lengths, with random codes in Q-SPT's format."""

import argparse
import json
import math

import numpy as np

from qspt.core.config import load_preset
from qspt.data import open_corpus
from qspt.data.token_dataset import (
    DatasetInfo,
    TokenDataset,
    TokenRow,
    describe_split,
    write_metadata,
    write_shard,
)
from qspt.data.tokens import CodecRecord, Tokens
from qspt.slm.backbone import SHAPES
from qspt.slm.settings import PRESETS, TrainSettings

CODEC = CodecRecord(
    name="random", fingerprint="0", sample_rate=16_000, frame_rate=6.25, codebook_sizes=(32_768, *[4096] * 7)
)
# Qwen3.5's design and head sizes, at about a tenth of the 0.8B's size, with SmolLM2's vocabulary size.
SMALL_QWEN = {
    **SHAPES["Qwen/Qwen3.5-0.8B"],
    "vocab_size": 49_152,
    "hidden_size": 512,
    "intermediate_size": 1792,
    "num_hidden_layers": 12,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
}
LMS = {"smol": "HuggingFaceTB/SmolLM2-135M-Instruct", "small-qwen": None, "4b": "Qwen/Qwen3.5-4B"}


def parser_for(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", help="a corpus with text; only the audio's lengths are read")
    parser.add_argument(
        "--lm", default="small-qwen", help=f"{', '.join(LMS)}, or any other, with random weights"
    )
    return parser


def token_dataset(source, folder):
    random, rows = np.random.default_rng(0), []
    for row in open_corpus(source):
        frames = math.ceil(row.seconds() * CODEC.frame_rate)
        codes = random.integers(CODEC.codebook_sizes, size=(frames, 8)).T
        rows.append(TokenRow(row.id, row.text, row.speaker, row.seconds(), Tokens(codes)))
    write_shard(folder / "train.parquet", rows)
    splits = {"train": describe_split(folder, [folder / "train.parquet"])}
    write_metadata(folder, DatasetInfo(source="lengths", codec=CODEC, n_q=8, splits=splits))
    return TokenDataset(folder)


def paper_settings(lm, folder, words=()):
    """The preset `paper` on this LM, and whether its weights are random."""
    if lm == "small-qwen":
        (folder / "config.json").write_text(json.dumps(SMALL_QWEN))
    name = LMS.get(lm, lm) or folder
    return load_preset(TrainSettings, PRESETS, "paper", [f"lm={name}", *words]), lm != "smol"
