"""The lean kernels against the recurrence written out, and against transformers' own layers."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from qspt.core.compiling import fast_kernels
from qspt.slm.kernels import compile_layers, delta, lean_kernels, training_kernels
from qspt.slm.losses import summed_cross_entropy

GPU = pytest.mark.gpu
PLACES = [
    ("cpu", torch.float64, 1e-10),
    ("cpu", torch.bfloat16, 3e-2),
    pytest.param("cuda", torch.float32, 1e-4, marks=GPU),
    pytest.param("cuda", torch.bfloat16, 3e-2, marks=GPU),
]


def recurrence(query, key, value, g, beta, state):
    query, key = (
        (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt()).repeat_interleave(2, 2) for x in (query, key)
    )
    outputs = []
    for q, k, v, log_decay, rate in zip(*(x.unbind(1) for x in (query, key, value, g, beta))):
        state = state * log_decay.exp()[..., None, None]
        update = rate[..., None] * (v - torch.einsum("rhk,rhkv->rhv", k, state))
        state = state + torch.einsum("rhk,rhv->rhkv", k, update)
        outputs.append(torch.einsum("rhk,rhkv->rhv", q, state) / q.shape[-1] ** 0.5)
    return torch.stack(outputs, 1), state


def draw(time, size, device):
    """Keys that resemble each other and a slow decay, so that early steps still matter."""
    torch.manual_seed(time)
    query, key = torch.randn(2, 3, time, 2, size) + 1
    parts = [
        query,
        key,
        torch.randn(3, time, 4, size),
        -0.02 * torch.rand(3, time, 4),
        torch.rand(3, time, 4),
    ]
    return [
        x.bfloat16().to(device, torch.float64).requires_grad_()
        for x in (*parts, torch.randn(3, 4, size, size))
    ]


def error(ours, exact):
    return float((ours.detach() - exact.detach()).norm() / exact.detach().norm())


@pytest.mark.parametrize(("device", "dtype", "tolerance"), PLACES)
@pytest.mark.parametrize(("time", "fresh"), [(2, True), (77, True), (77, False), (delta.CHUNK + 11, True)])
def test_the_delta_rule_and_its_gradients_are_the_recurrences(
    device, dtype, tolerance, time, fresh, monkeypatch
):
    *inputs, state = draw(time, 128 if device == "cuda" else 12, device)
    query, key, value, g, beta = inputs
    wide = torch.promote_types(dtype, torch.float32)
    monkeypatch.setattr("qspt.slm.kernels.triangular.is_enabled", lambda: fresh)  # Triton, or cuBLAS.
    ours = delta.delta_rule(
        *(x.to(dtype) for x in (query, key, value)),
        g.to(wide),
        beta.to(dtype),
        None if fresh else state.to(wide),
        True,
    )
    exact = recurrence(*inputs, state * (not fresh))
    assert max(map(error, ours, exact)) < tolerance
    direction = torch.randn_like(exact[0])
    gradients = (torch.autograd.grad((result[0] * direction).sum(), inputs) for result in (ours, exact))
    assert max(map(error, *gradients)) < 2 * tolerance


def test_a_step_changes_the_state_in_place():
    *inputs, state = (x.detach() for x in draw(1, 12, "cpu"))
    expected = recurrence(*inputs, state)
    output, _ = delta.delta_rule_step(*inputs, initial_state=state)
    assert_close((output, state), expected)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=GPU)])
def test_qwen_has_the_same_gradients_as_with_transformers_own_functions(qwen_checkpoint, pretrained, device):
    stock = pretrained(qwen_checkpoint)[0].to(device)
    lean = deepcopy(stock)
    if device == "cuda":
        compile_layers(lean)
    for shape in [(3, 70), (5, 21)]:
        ids = torch.randint(300, shape, generator=torch.Generator().manual_seed(0)).to(device)
        with torch.backends.cudnn.flags(allow_tf32=False):
            stock(ids, labels=ids, use_cache=False).loss.backward()
        with training_kernels(torch.device(device), "fp32", True):
            lean(ids, labels=ids, use_cache=False).loss.backward()
    assert max(error(a.grad, b.grad) for a, b in zip(lean.parameters(), stock.parameters())) < 1e-3


def test_transformers_gets_its_functions_back(qwen_checkpoint):
    from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

    own = qwen.torch_chunk_gated_delta_rule
    with lean_kernels():
        assert qwen.torch_chunk_gated_delta_rule is delta.delta_rule
    assert qwen.torch_chunk_gated_delta_rule is own


@pytest.mark.parametrize("positions", [0, 1, 700])
def test_cross_entropy_in_parts_is_torchs(positions):
    torch.manual_seed(0)
    logits, targets = (5 * torch.randn(positions, 1000)).requires_grad_(), torch.randint(1000, [positions])
    ours, theirs = summed_cross_entropy(logits, targets), F.cross_entropy(logits, targets, reduction="sum")
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(0.3 * loss, logits) for loss in (ours, theirs)))


def test_compiled_steps_change_their_states_as_eager_ones_do(monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))

    def step(rows):
        *inputs, state = (x.detach()[:rows].float() for x in draw(1, 12, "cpu"))
        x, recent, weight = torch.randn(rows, 1, 6).mT, torch.randn(3, 6, 4), torch.randn(6, 4)
        convolved = delta.causal_convolution_step(x, recent[:rows], weight, None, "silu")
        return convolved, recent, *delta.delta_rule_step(*inputs, initial_state=state)

    for rows in (3, 2):
        with torch.inference_mode():
            eager = step(rows)
            with fast_kernels():
                assert_close(step(rows), eager)
