"""What a CUDA graph needs of a decoding step, checked without a GPU."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoConfig

from qspt.slm import Sampling
from qspt.slm.backbone import lm_from_config
from qspt.slm.decoding import slots
from qspt.slm.generation import Request, generate_speech

# These wait for the GPU, or copy to it from Python's memory.
FORBIDDEN = ("_local_scalar_dense", "item", "is_nonzero", "nonzero", "equal", "lift_fresh", "masked_select")


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        assert function.overloadpacket.__name__ not in FORBIDDEN
        self.calls.append((function, arguments, options or {}, function(*arguments, **options or {})))
        return self.calls[-1][-1]


class Replaying:
    """Like `Graphs`: after the first call only the step's operations run, on the same tensors."""

    replays = 0

    def __init__(self, device):
        self.known = {}

    def run(self, key, step, inputs):
        if key not in self.known:
            with Recording() as recording:
                self.known[key] = recording.calls, inputs, step(inputs)
            return self.known[key][2]
        calls, held, result = self.known[key]
        held.copy_(inputs)
        for function, arguments, options, old in calls:
            new = function(*arguments, **options)
            for into, values in zip(*map(tree_leaves, (old, new))):
                if isinstance(into, torch.Tensor) and into.data_ptr() != values.data_ptr():
                    into.copy_(values)
        Replaying.replays += 1
        return result


@pytest.mark.parametrize("family", ["qwen3_5", "llama"])
def test_replayed_steps_in_a_gpus_few_shapes_give_the_same_speech(
    family, qwen_checkpoint, pretrained, make_network, monkeypatch
):
    shape = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    llama = AutoConfig.for_model(
        "llama", **shape, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.3
    )
    network = make_network(lm_from_config(llama) if family == "llama" else pretrained(qwen_checkpoint)[0])
    random, sampling = np.random.default_rng(0), Sampling(top_k=99)
    sizes = random.integers(1, 15, (20, 2)).tolist()
    requests = [
        Request(network.layout.tts_prompt(random.integers(60, size=size)), cap) for size, cap in sizes
    ]
    expected = generate_speech(network, requests, sampling, 8)

    class AsOnGpu(slots.SlotDecoder):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.on_gpu = True

    monkeypatch.setattr("qspt.slm.decoding.SlotDecoder", AsOnGpu)
    for name, value in {"Graphs": Replaying, "COLUMNS": 8, "FEWEST_ROWS": 2}.items():
        monkeypatch.setattr(slots, name, value)
    monkeypatch.setattr(Replaying, "replays", 0)
    made = generate_speech(network, requests, sampling, 8)
    assert [result.values.tolist() for result in made] == [result.values.tolist() for result in expected]
    assert Replaying.replays > 10
