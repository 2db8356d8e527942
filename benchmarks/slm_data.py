"""What the speech-LM benchmarks run on: a corpus's text and lengths, with random codes in Q-SPT's format."""

import argparse
import json
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from qspt.core.config import load_preset
from qspt.core.device import chosen_precision, default_device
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
from qspt.slm.backbone import SHAPES, build_backbone
from qspt.slm.examples import transcripts
from qspt.slm.layout import Layout
from qspt.slm.network import SpeechNetwork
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
        "--lm",
        default="small-qwen",
        help=f"{', '.join(LMS)}, or any other. The two Qwens have random weights",
    )
    return parser


def token_dataset(source, folder, codec=CODEC):
    random, rows = np.random.default_rng(0), []
    for row in open_corpus(source):
        frames = math.ceil(row.seconds() * codec.frame_rate)
        codes = random.integers(codec.codebook_sizes[:8], size=(frames, 8)).T
        rows.append(TokenRow(row.id, row.text, row.speaker, row.seconds(), Tokens(codes)))
    write_shard(folder / "train.parquet", rows)
    splits = {"train": describe_split(folder, [folder / "train.parquet"])}
    write_metadata(folder, DatasetInfo(source="lengths", codec=codec, n_q=8, splits=splits))
    return TokenDataset(folder)


def paper_settings(lm, folder, words=()):
    """The preset `paper` on this LM, and whether its weights are random."""
    if lm == "small-qwen":
        (folder / "config.json").write_text(json.dumps(SMALL_QWEN))
    name = LMS.get(lm, lm) or folder
    settings = load_preset(TrainSettings, PRESETS, "paper", [f"lm={name}", *words])
    precision = chosen_precision(settings.precision, folder)
    return settings.model_copy(update={"precision": precision}), lm in ("small-qwen", "4b")


def endless_network(lm, data, dtype):
    """A network with random speech heads that never ends a row, and its tokenizer."""
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder, default_device():
        settings, random_init = paper_settings(lm, Path(folder))
        backbone, tokenizer = build_backbone(settings, transcripts(data, "lower"), random_init, dtype)
        layout = Layout(codebook_sizes=data.codebook_sizes, text_end=sys.maxsize)
        network = SpeechNetwork(backbone, layout).eval()
    network.init_speech_weights()
    for head in network.audio_heads:
        head.reset_parameters()
    network.audio_heads[0].bias.data[layout.speech_end] = -1e4
    network.cast(dtype)
    return network, tokenizer
