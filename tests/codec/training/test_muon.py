import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

from qspt.codec.training.muon import Muon, hidden_matrices


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_steps_match_torchs_own_muon(dtype):
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(40, 64), (40, 64), (96, 32), (48, 48)]]
    ours, theirs = ([nn.Parameter(weight.clone()) for weight in start] for _ in range(2))
    optimizers = [
        Muon(ours, 0.01, 0.1, 4, dtype),
        torch.optim.Muon(theirs, 0.01, weight_decay=0.1, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(3):
        for scale, (mine, other) in enumerate(zip(ours, theirs)):
            mine.grad = torch.randn_like(mine) * 100.0**scale
            other.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for before, mine, other in zip(start, ours, theirs):
        assert (mine - other).norm() < 0.03 * (other - before).norm()  # torch's rounds to bf16.


def test_it_takes_hidden_matrices_and_leaves_tables_bottlenecks_and_frozen_layers():
    plain, normed = nn.Linear(64, 128), weight_norm(nn.Linear(64, 64))
    others = nn.Embedding(100, 64), nn.Linear(64, 8), nn.Linear(64, 30_000), nn.Conv1d(64, 64, 1)
    model = nn.Sequential(plain, normed, nn.Linear(64, 64).requires_grad_(False), *others)
    wanted = [plain.weight, normed.parametrizations.weight.original1]
    assert list(map(id, hidden_matrices(model))) == list(map(id, wanted))
