"""The baselines for the speech-LM benchmarks, as a researcher's own script would have them."""

from contextlib import ExitStack

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from qspt.core.compiling import fast_kernels
from qspt.slm.backbone import cache_name
from qspt.slm.delay import EMPTY, delayed_length, undo_delay
from qspt.slm.kernels import lean_kernels
from qspt.slm.layout import SPEECH, TEXT, pad


class ExtendedLM(nn.Module):
    """The LM with one vocabulary for text, codes and markers, and one row of logits for every position.

    Each stream is scored on its own slice of that row, so the loss is qspt's. It takes over `network`'s LM.
    """

    def __init__(self, network):
        super().__init__()
        self.lm, tables = network.lm, [*network.audio_tables, network.markers]
        self.sizes = [self.lm.get_input_embeddings().num_embeddings, *(t.num_embeddings for t in tables)]
        ours = slice(self.sizes[0], sum(self.sizes))
        self.sizes.append(-ours.stop % 64)  # A GPU's products are slow at an odd size.
        self.lm.resize_token_embeddings(sum(self.sizes), mean_resizing=False)
        self.lm.get_input_embeddings().weight.data[ours] = torch.cat([t.weight.data for t in tables])
        starts = np.cumsum([0, *self.sizes[:-2]])
        self.register_buffer("starts", torch.tensor(np.roll(starts, 1), device=network.device))

    def forward(self, inputs, labels):
        present = inputs != EMPTY
        embedded = (
            self.lm.get_input_embeddings()(inputs.clamp(min=0) + self.starts) * present[..., None]
        ).sum(2)
        output = self.lm(
            inputs_embeds=embedded.to(self.lm.dtype), attention_mask=present.any(-1).long(), use_cache=False
        )
        means = [
            F.cross_entropy(logits.float(), wanted, ignore_index=EMPTY, reduction="sum")
            / (wanted != EMPTY).sum().clamp(min=1)
            for logits, wanted in zip(
                output.logits.flatten(0, 1).split(self.sizes, 1), labels.flatten(0, 1).T[TEXT:]
            )
        ]
        return {"loss": means[0] + torch.stack(means[1:]).mean()}


def collate(samples):
    inputs, labels = (torch.from_numpy(pad(part)) for part in zip(*samples))
    return {"inputs": inputs, "labels": labels}


@torch.inference_mode()
def generate_batch(network, requests, speech):
    """Greedy, with the stock cache, until the last row has reached its cap. Nothing else ends a row."""
    lm, device, streams = network.lm, network.device, len(network.audio_heads)
    inputs = torch.from_numpy(pad([request.prompt for request in requests], left=True)).to(device)
    mask, caps = (
        (inputs != EMPTY).any(-1).long(),
        torch.tensor([r.cap for r in requests], device=device)[:, None],
    )
    lengths = [delayed_length(request.cap, streams) if speech else request.cap for request in requests]
    name, cache, steps = cache_name(lm), None, []
    for step in range(max(lengths)):
        output = lm.base_model(
            inputs_embeds=network.embed(inputs),
            attention_mask=mask,
            position_ids=(mask.cumsum(1) - 1).clamp(min=0)[:, -inputs.shape[1] :],
            use_cache=True,
            **{name: cache},
        )
        hidden, cache = output.last_hidden_state[:, -1], output[name]
        inputs = inputs.new_full((len(inputs), 1, inputs.shape[2]), EMPTY)
        if speech:
            frame = step - torch.arange(streams, device=device)
            codes = torch.stack([head(hidden).argmax(-1) for head in network.audio_heads], 1)
            codes = codes.masked_fill((frame < 0) | (frame >= caps), EMPTY)
            codes[:, :1].masked_fill_(caps == step, network.layout.speech_end)
            inputs[:, 0, SPEECH:] = codes
        else:
            inputs[:, 0, TEXT] = lm.get_output_embeddings()(hidden).argmax(-1)
        steps.append(inputs[:, 0])
        mask = F.pad(mask, (0, 1), value=1)
    rows = (row[:length] for row, length in zip(torch.stack(steps, 1).cpu().numpy(), lengths))
    return [undo_delay(row[:, SPEECH:]) if speech else row[:, TEXT] for row in rows]


def generate_all(network, requests, speech, size, by_length, kernels):
    """Batch after batch. With `kernels`, give `network` to `use_onednn` first."""
    order, results = list(range(len(requests))), {}
    if by_length:
        order.sort(key=lambda place: -len(requests[place].prompt))
    with ExitStack() as stack:
        if kernels:
            stack.enter_context(lean_kernels())
            stack.enter_context(fast_kernels(network.device.type == "cuda"))
        for start in range(0, len(order), size):
            places = order[start : start + size]
            results.update(zip(places, generate_batch(network, [requests[n] for n in places], speech)))
    return [results[place] for place in range(len(requests))]
