"""The paper's speaker verifier: a fine-tuned WavLM-Large under an ECAPA-TDNN, in UniSpeech's file layout."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from qspt.eval.judges.checkpoints import Weights, fill, renamed, shape_of, under
from qspt.eval.judges.fairseq_layout import wavlm

TRUNK = "feature_extract.model."
GROUPS = 8
DILATIONS = (2, 3, 4)
NAMES = {
    r"^layer1\.": "first.",
    **{rf"^layer{number + 2}\.": f"blocks.{number}." for number in range(len(DILATIONS))},
    r"Res2Conv1dReluBn\.convs\.(\d)": r"groups.\1.conv",
    r"Res2Conv1dReluBn\.bns\.(\d)": r"groups.\1.bn",
    r"Conv1dReluBn1": "before",
    r"Conv1dReluBn2": "after",
    r"SE_Connect\.linear1": "gate.0",
    r"SE_Connect\.linear2": "gate.2",
    r"^pooling\.linear1": "attention.0",
    r"^pooling\.linear2": "attention.2",
}


class Unit(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation)
        self.bn = nn.BatchNorm1d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn(self.conv(x).relu())


class Block(nn.Module):
    """Res2Net with squeeze and excitation, on [1, width, time]."""

    def __init__(self, width: int, narrow: int, dilation: int) -> None:
        super().__init__()
        self.before, self.after = Unit(width, width), Unit(width, width)
        self.groups = nn.ModuleList(
            Unit(width // GROUPS, width // GROUPS, 3, dilation) for _ in range(GROUPS - 1)
        )
        self.gate = nn.Sequential(nn.Linear(width, narrow), nn.ReLU(), nn.Linear(narrow, width), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.before(x).chunk(GROUPS, dim=1))
        for number, unit in enumerate(self.groups):  # The last part passes unchanged.
            parts[number] = unit(parts[number] + parts[number - 1] if number else parts[0])
        y = self.after(torch.cat(parts, dim=1))
        return x + y * self.gate(y.mean(dim=2))[..., None]


class Ecapa(nn.Module):
    """Every layer's states, each [1, time, features], to an embedding [1, size]."""

    def __init__(self, weights: Weights, layers: int) -> None:
        super().__init__()
        width, features, kernel = shape_of(weights, "first.conv.weight")
        narrow, wide, _ = shape_of(weights, "attention.0.weight")
        self.feature_weight = nn.Parameter(torch.empty(layers + 1))
        self.first = Unit(features, width, kernel)
        self.blocks = nn.ModuleList(Block(width, narrow, dilation) for dilation in DILATIONS)
        self.conv = nn.Conv1d(len(DILATIONS) * width, wide, 1)
        self.attention = nn.Sequential(nn.Conv1d(wide, narrow, 1), nn.Tanh(), nn.Conv1d(narrow, wide, 1))
        self.bn = nn.BatchNorm1d(2 * wide)
        self.linear = nn.Linear(2 * wide, shape_of(weights, "linear.weight")[0])
        fill(self, weights)

    def forward(self, states: list[Tensor]) -> Tensor:
        mixed = torch.stack(states, dim=-1) @ self.feature_weight.softmax(dim=0)
        outputs = [self.first(F.instance_norm(mixed.transpose(1, 2) + 1e-6))]
        for block in self.blocks:
            outputs.append(block(outputs[-1]))
        x = self.conv(torch.cat(outputs[1:], dim=1)).relu()
        share = self.attention(x).softmax(dim=2)
        mean = (share * x).sum(dim=2)
        deviation = ((share * x**2).sum(dim=2) - mean**2).clamp(min=1e-9).sqrt()
        return self.linear(self.bn(torch.cat([mean, deviation], dim=1)))


class WavLmEcapa(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.trunk = wavlm(under(weights, TRUNK))
        self.head = Ecapa(renamed(weights, NAMES), self.trunk.config.num_hidden_layers)

    def forward(self, wave: Tensor) -> Tensor:
        out = self.trunk(F.layer_norm(wave, wave.shape[1:]), output_hidden_states=True)
        # The last of `hidden_states` comes before the encoder's final norm, and the head wants it after.
        return self.head([*out.hidden_states[:-1], out.last_hidden_state])
