import json

import pytest
import torch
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
