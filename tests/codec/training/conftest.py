import json

import pytest
import torch
import yaml
from safetensors.torch import load_file

from qspt.core.checkpoint import saved_checkpoints

# With batches of 1.2 s, an epoch is four steps.
SECONDS = [0.31, 0.9, 0.47, 0.62, 0.2, 1.0, 0.53]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Sums depend on the number of threads, and these tests compare processes bit for bit."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def micro(tmp_path_factory):
    """A preset with every part and loss of the paper's, a few units wide, and needing no download."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import WhisperConfig, WhisperModel

    folder = tmp_path_factory.mktemp("micro")
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    shape = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    torch.manual_seed(0)
    whisper = WhisperModel(WhisperConfig(d_model=12, max_source_positions=200, init_std=0.3, **shape))
    whisper.save_pretrained(folder / "whisper")

    words = ["[UNK]", "[CLS]", "[SEP]", "one", "two", "three", "four", "five"]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.save(str(folder / "tokenizer.json"))

    preset = {
        "extends": "paper",
        "model": {
            "semantic_encoder": {"kind": "whisper", "model": str(folder / "whisper")},
            "standardize": True,
            "waveform": {"encoder_width": 2, "decoder_width": 16, "strides": [10, 8, 16]},
            "compression": {"layers": 1},
            "transformer": {"dim": 16, "heads": 2, "ffn_dim": 16},
            "fsq": {"levels": [8, 8, 8], "blocks": 1, "width": 8, "inner_width": 8},
            "rvq": {"stages": 2, "codebook_size": 300, "code_dim": 4},
        },
        "text": {"tokenizer": str(folder)},
        "discriminators": {
            "periods": [3],
            "period_channels": [4, 4],
            "fft_sizes": [256],
            "spectrum_channels": 2,
        },
        "data": {"batch_seconds": 1.2},
        "optimizer": {"lr": 1e-3, "warmup_steps": 2, "decay_steps": 10, "discriminator_lr": 1e-3},
        "loop": {"steps": 2, "log_every": 1, "trackers": [], "fast_kernels": False},
    }
    (folder / "micro.yaml").write_text(yaml.safe_dump(preset))
    return folder / "micro.yaml"


@pytest.fixture(scope="session")
def micro_mini(micro):
    """`mini` likewise, but on the published Mimi."""
    preset = {
        "extends": "mini",
        "model": {
            "semantic_encoder": {"model": str(micro.with_name("whisper"))},
            "adapters": {"after": 1, "width": 32, "inner_width": 32},
            "transformer": {"dim": 32, "heads": 2, "ffn_dim": 32},
            "fsq": {"blocks": 1, "width": 8, "inner_width": 8},
            "rvq": {"codebook_size": 64},
        },
        "text": {"tokenizer": str(micro.parent)},
        "features": {"crop_seconds": 0.48},
        "data": {"batch_seconds": 2},
        "optimizer": {"warmup_steps": 2},
        "loop": {"log_every": 1, "trackers": [], "fast_kernels": False},
        "precision": "fp32",
    }
    micro.with_name("micro-mini.yaml").write_text(yaml.safe_dump(preset))
    return micro.with_name("micro-mini.yaml")


@pytest.fixture(scope="session")
def speech(make_corpus, tmp_path_factory):
    return make_corpus(tmp_path_factory.mktemp("speech"), SECONDS)


@pytest.fixture(scope="session")
def held_out(make_corpus, tmp_path_factory):
    """Three batches. The last clip is too short for STOI and PESQ."""
    return make_corpus(tmp_path_factory.mktemp("held_out"), [1.1, 1.15, 0.6, 0.1], prefix="held")


@pytest.fixture
def train(qspt, micro, speech):
    def run(out, *words, data=(speech,), overlay=""):
        return qspt("train-codec", f"{micro}{overlay}", "--data", *data, "--out", out, *words)

    return run


@pytest.fixture(scope="session")
def read_rows():
    return lambda path: [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="session")
def write_rows():
    def write(path, rows):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write


@pytest.fixture
def speech_rows(speech, read_rows):
    """The rows of `speech`, to be changed and written elsewhere."""
    return [
        {**row, "audio_filepath": str(speech.parent / row["audio_filepath"])} for row in read_rows(speech)
    ]


@pytest.fixture(scope="session")
def metrics(read_rows):
    """A run's logged rows, without their timings."""

    def read(run):
        rows = read_rows(run / "metrics.jsonl")
        return [{name: value for name, value in row.items() if name != "train/step_seconds"} for row in rows]

    return read


@pytest.fixture(scope="session")
def checkpoint():
    """Every tensor of the generator, the discriminators and their optimisers in a run's last checkpoint."""

    def read(run):
        folder, tensors = saved_checkpoints(run / "checkpoints")[-1], {}
        for part, suffix in (("generator", ""), ("discriminators", "_1")):
            weights = load_file(folder / f"model{suffix}.safetensors")
            tensors |= {f"{part}/{name}": weight.clone() for name, weight in weights.items()}
            for number, state in torch.load(folder / f"optimizer{suffix}.bin")["state"].items():
                tensors |= {f"{part}/optimizer/{number}/{name}": value for name, value in state.items()}
        return tensors

    return read
