import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from launching import free_port
from safetensors.torch import load_file

from qspt.codec import Codec, Tokens
from qspt.data.token_dataset import DatasetInfo, TokenRow, describe_split, write_metadata, write_shard
from qspt.scripts.cli import main

SCRIPTS = Path(__file__).parents[2] / "scripts"
TEXTS = ["One two", "three", "four five six", "seven <|end|> eight", "naïve café", "two one"]
# Small enough to train in a moment, and without noise, so that it can learn rows by heart.
SMALL = [
    *("scratch.width=32", "scratch.layers=2", "scratch.heads=2", "scratch.mlp_width=64"),
    *("noise.drop=0", "noise.replace=0", "optim.warmup_steps=2", "loop.trackers=[]"),
]


class LevelCodec(Codec):
    """A frame is four samples: three codes and a length, each as a level. Decoding loses nothing."""

    sample_rate, frame_rate, codebook_sizes = 40, 10.0, (50, 11, 7)

    def __init__(self, max_frame_length=4):
        self.max_frame_length = int(max_frame_length)

    def encode_waves(self, waves, n_q):
        waves = [np.pad(wave, (0, -len(wave) % 4)) for wave in waves]
        levels = [np.rint(wave.reshape(-1, 4).T * 64).astype(np.int64) for wave in waves]
        return [Tokens(rows[:3], None, rows[3] if self.max_frame_length > 1 else None) for rows in levels]

    def decode_tokens(self, tokens):
        lengths = [np.ones(t.codes.shape[1]) if t.frame_lengths is None else t.frame_lengths for t in tokens]
        return [np.vstack([t.codes, length]).T.ravel() / 64 for t, length in zip(tokens, lengths)]

    def code_vectors(self):
        return [torch.arange(size)[:, None] for size in self.codebook_sizes]

    def weights(self):
        return {}

    def settings(self):
        return {}


@pytest.fixture(scope="session")
def small():
    return SMALL


@pytest.fixture(scope="session")
def level_codec(tmp_path_factory):
    """The `module:factory` name of `LevelCodec`, which works in new processes too."""
    folder = tmp_path_factory.mktemp("factory")
    (folder / "level_codec.py").symlink_to(__file__)
    (folder / "launching.py").symlink_to(Path(__file__).parents[1] / "launching.py")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", str(folder), prepend=":")
        yield "level_codec:LevelCodec"


@pytest.fixture(scope="session")
def write_tokens(level_codec):
    """Write rows as a token dataset of `LevelCodec`, and return its folder."""

    def write(folder, rows, splits=("train",), max_frame_length=4):
        codec, described = LevelCodec(max_frame_length), {}
        codec.name = level_codec
        for split in splits:
            write_shard(folder / f"{split}.parquet", rows)
            described[split] = describe_split(folder, [folder / f"{split}.parquet"])
        n_q = len(rows[0].tokens.codes)
        write_metadata(folder, DatasetInfo(source="levels", codec=codec.record(), n_q=n_q, splits=described))
        return folder

    return write


@pytest.fixture(scope="session")
def make_tokens(write_tokens):
    """The same, with random codes for `texts`."""

    def make(folder, texts=TEXTS, splits=("train",), max_frame_length=4, n_q=3, seed=0):
        generator, rows = np.random.default_rng(seed), []
        for number, text in enumerate(texts):
            frames = 1 + 5 * number % 9
            codes = np.stack(
                [generator.integers(size, size=frames) for size in LevelCodec.codebook_sizes[:n_q]]
            )
            lengths = generator.integers(max_frame_length, size=frames) + 1 if max_frame_length > 1 else None
            rows.append(
                TokenRow(str(number), text, "ab"[number % 2], frames / 10, Tokens(codes, 4 * frames, lengths))
            )
        return write_tokens(folder, rows, splits, max_frame_length)

    return make


@pytest.fixture(scope="session")
def tokens(make_tokens, tmp_path_factory):
    return make_tokens(tmp_path_factory.mktemp("tokens"))


@pytest.fixture(scope="session")
def memorised(tokens, tmp_path_factory):
    """The folder of a model that knows `tokens` by heart."""
    out = tmp_path_factory.mktemp("memorised")
    words = ["train-slm", "tiny", "--data", tokens, "--valid", tokens, "--out", out, "--steps", 200]
    assert main([*map(str, words), *SMALL, "batch_size=12", "optim.lr=1e-2", "optim.decay_steps=200"]) == 0
    return out


@pytest.fixture(scope="session")
def qwen_checkpoint(tmp_path_factory):
    """A small random Qwen3.5, with both kinds of layer, in the published multimodal layout."""
    from transformers import PreTrainedTokenizerFast, Qwen3_5Config, Qwen3_5ForConditionalGeneration

    from qspt.slm.tokenizer import END, train_tokenizer

    folder = tmp_path_factory.mktemp("qwen")
    text = {
        "vocab_size": 320,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "layer_types": ["linear_attention", "full_attention"],
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "initializer_range": 0.2,
        "tie_word_embeddings": True,
    }
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    torch.manual_seed(0)
    model = Qwen3_5ForConditionalGeneration(
        Qwen3_5Config(text_config=text, vision_config=vision, tie_word_embeddings=True)
    )
    # A DeltaNet layer forgets quickly as initialised, which would hide a leak between samples.
    model.model.language_model.layers[0].linear_attn.A_log.data.fill_(-4)
    model.save_pretrained(folder)
    backend = train_tokenizer(TEXTS, 300).backend
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=END).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def make_network():
    """Speech tables and heads on `lm`, all random, so that every output depends on the input."""
    from qspt.slm.layout import Layout
    from qspt.slm.network import SpeechNetwork

    def make(lm, text_end=0):
        torch.manual_seed(0)
        network = SpeechNetwork(lm, Layout(codebook_sizes=(9, 11, 7), max_frame_length=4, text_end=text_end))
        network.init_speech_weights()
        for head in network.audio_heads:
            head.reset_parameters()
        return network.eval()

    return make


@pytest.fixture(scope="session")
def pretrained():
    """Load an LM and its tokenizer as `train-slm lm=NAME` does."""
    from qspt.core.config import load_preset
    from qspt.slm.backbone import build_backbone
    from qspt.slm.settings import PRESETS, TrainSettings

    return lambda name: build_backbone(
        load_preset(TrainSettings, PRESETS, "paper", [f"lm={name}"]), [], False
    )


@pytest.fixture(scope="session")
def metrics():
    return lambda folder: [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture(scope="session")
def assert_same_run(metrics):
    """Adam hides a gradient's scale, so the logged gradient norms must agree as well as the weights."""

    def check(first, second):
        one, other = (
            {name: x for file in folder.glob("*.safetensors") for name, x in load_file(file).items()}
            for folder in (first, second)
        )
        assert one.keys() == other.keys()
        # A step moves a weight by about 1e-3. Adam magnifies rounding where a gradient is 0, hence the mean.
        assert torch.cat([(one[name] - other[name]).ravel() for name in one]).abs().mean() < 1e-7
        for ours, theirs in zip(metrics(first), metrics(second), strict=True):
            ours = {name: value for name, value in ours.items() if "second" not in name}
            assert ours == pytest.approx({name: theirs[name] for name in ours}, rel=1e-4)

    return check


@pytest.fixture(scope="session")
def launch():
    """`accelerate launch scripts/train_slm.py`, with a shipped config's name or a list of options."""

    def run(config, *words, processes=2, port=None, rank=0, wait=True):
        options = (
            ["--config_file", SCRIPTS / "accelerate" / f"{config}.yaml"]
            if isinstance(config, str)
            else config
        )
        command = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes", processes]
        command += ["--main_process_ip", "127.0.0.1", "--main_process_port", port or free_port()]
        command += ["--machine_rank", rank, *options, SCRIPTS / "train_slm.py", *words]
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # DeepSpeed runs ninja.
        process = subprocess.Popen(
            list(map(str, command)), env={**os.environ, "PATH": path}, stderr=subprocess.PIPE, text=True
        )
        if not wait:
            return process
        _, err = process.communicate(timeout=600)
        assert process.returncode == 0, err
        return err

    return run
