"""The inner functions of Qwen3.5's DeltaNet layers, with transformers' signatures.

The state S of one head, [key size, value size], follows the gated delta rule:

    S <- exp(g) S;    u = beta (v - k S);    S <- S + k^T u;    output = q S

transformers' version works in chunks of 64 and carries S between them. Most utterances fit one chunk of
`CHUNK`, which needs no state at all.
"""

from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from qspt.core.compiling import fused
from qspt.core.counting import ceil_div
from qspt.core.device import at_least_float32
from qspt.slm.kernels.triangular import solve

CHUNK = 320
ALIGNMENT = 8  # A GPU's products are far slower at other lengths.
ACTIVATIONS = {"silu": F.silu, "swish": F.silu}


def causal_convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None, **_: Any
) -> Tensor:
    """x: [rows, channels, time]; weight: [channels, taps]. Channels stay last in memory."""
    taps, time, weight = weight.shape[1], x.shape[2], weight.to(x.dtype)
    x = F.pad(x.mT, (0, 0, taps - 1, 0))
    y = x[:, :time] * weight[:, 0]
    for tap in range(1, taps):
        y = torch.addcmul(y, x[:, tap : tap + time], weight[:, tap])
    return _activated(y, bias, activation).mT


@partial(fused, rows_only=True)
def _shifted_in(x: Tensor, state: Tensor, weight: Tensor) -> Tensor:
    window = torch.cat([state, x], dim=2)
    state.copy_(window[..., 1:])
    return reduce(torch.add, (window[..., tap] * weight[:, tap] for tap in range(-weight.shape[1], 0)))


def causal_convolution_step(
    x: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None
) -> Tensor:
    """For one step of generation. `state`, the latest inputs, is changed in place."""
    return _activated(_shifted_in(x, state, weight), bias, activation)[..., None]


def _activated(y: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
    y = y if bias is None else y + bias
    return ACTIVATIONS[activation](y) if activation else y


def _unit(x: Tensor) -> Tensor:
    x = at_least_float32(x)
    return x * torch.rsqrt(x.square().sum(-1, keepdim=True) + 1e-6)


def delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    **_: Any,
) -> tuple[Tensor, Tensor | None]:
    """query, key, value: [rows, time, heads, size]. g, beta: [rows, time, heads].

    Each head of the keys may serve several of the values. Products run in the values' precision.
    """
    time, key_heads, size = key.shape[1:]
    padding = ceil_div(time, ALIGNMENT) * ALIGNMENT - time  # With beta and g at 0, it changes no state.

    def arranged(x: Tensor) -> Tensor:
        """To [rows, key heads, heads that share one, time, size]."""
        return F.pad(x, (0, 0, 0, 0, 0, padding)).unflatten(2, (key_heads, -1)).movedim(1, 3).contiguous()

    query, key = (_unit(query) * size**-0.5).to(value.dtype), _unit(key).to(value.dtype)
    inputs = [arranged(x) for x in (query, key, value, at_least_float32(g)[..., None], beta[..., None])]
    state = None if initial_state is None else initial_state.unflatten(1, (key_heads, -1))
    outputs, chunks = [], [inputs] if time <= CHUNK else list(zip(*(x.split(CHUNK, 3) for x in inputs)))
    with torch.autocast(value.device.type, enabled=False):
        for number, (q, k, v, log_decay, rate) in enumerate(chunks, 1):
            total = log_decay.cumsum(3)
            output, updates = _chunk(q, k, v, total, rate, state)
            outputs.append(output)
            if output_final_state or number < len(chunks):
                end = total[..., -1:, :]
                added = (k * (end - total).exp()).mT @ updates.to(total.dtype)
                state = added if state is None else state * end.exp() + added
    output = torch.cat(outputs, 3).movedim(3, 1).flatten(2, 3)[:, :time]
    return output, state.flatten(1, 2) if output_final_state and state is not None else None


def _chunk(
    q: Tensor, k: Tensor, v: Tensor, total: Tensor, beta: Tensor, state: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The outputs, and each step's u. `total` is the sum of g up to each step."""
    steps = torch.arange(q.shape[3], device=q.device)
    decay = (total - total.mT).masked_fill(steps[:, None] < steps, -torch.inf).exp().to(v.dtype)
    if state is not None:
        v = (v - total.exp() * (k.to(state.dtype) @ state)).to(v.dtype)
    # Each u depends on the earlier ones, through a triangular system.
    updates = solve(k @ k.mT * decay * beta, beta * v)
    output = (q @ k.mT * decay) @ updates
    if state is not None:
        output = (output + total.exp() * (q.to(state.dtype) @ state)).to(v.dtype)
    return output, updates


def delta_rule_step(
    query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor, initial_state: Tensor, **_: Any
) -> tuple[Tensor, Tensor]:
    """`delta_rule` for one step of generation. The state is changed in place."""
    output = _step(query[:, 0], key[:, 0], value[:, 0], g[:, 0], beta[:, 0], initial_state)
    return output[:, None], initial_state


@partial(fused, rows_only=True)
def _step(query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor, state: Tensor) -> Tensor:
    sharing = value.shape[1] // key.shape[1]
    q, k = (_unit(x).repeat_interleave(sharing, 1) for x in (query, key))
    decay = g.exp()[..., None]
    if torch.compiler.is_compiling():  # Compiled, these are one pass over the state, and a product is slow.
        read, known = ((x[..., None] * state).sum(2) for x in (q, k))
    else:
        read, known = (torch.stack([q, k], 2) @ state).unbind(2)
    update = beta[..., None] * (value - decay * known)
    state.mul_(decay[..., None]).addcmul_(k[..., None], update[:, :, None])
    output = decay * read + (q * k).sum(-1, keepdim=True) * update
    return (output * key.shape[-1] ** -0.5).to(value.dtype)
