"""UTMOS22's strong learner, from either of its published layouts: SpeechMOS's or UTMOS-PyTorch's."""

import torch
from torch import Tensor, nn

from qspt.core.errors import loading
from qspt.eval.judges.checkpoints import Weights, fill, read_checkpoint, renamed, shape_of, under
from qspt.eval.judges.fairseq_layout import wav2vec2
from qspt.eval.judges.running import WaveJudge

FILES = ("mos/utmos22_strong_step7459_v1.pt", "utmos22_strong_step7459_v1.pt", "utmos_state_dict.pt")
# From UTMOS-PyTorch's keys, which are the original's, to SpeechMOS's.
NAMES = {
    r"^feature_extractors\.0\.ssl_model\.": "wav2vec2.",
    r"^output_layers\.0\.decoder_rnn\.": "blstm.",
    r"^output_layers\.1\.net\.0\.": "projection.0.",
    r"^output_layers\.1\.net\.3\.": "projection.2.",
}
# The original keeps whole tables. Inference uses the main track's domain and the mean listener.
ROWS = {
    "domain_emb": ("feature_extractors.1.embedding.weight", 0),
    "judge_emb": ("output_layers.0.judge_embedding.weight", 288),
}


class Opinion(nn.Module):
    """Frames [1, time, width] to a score [1]."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.domain_emb = nn.Parameter(torch.empty(shape_of(weights, "domain_emb")))
        self.judge_emb = nn.Parameter(torch.empty(shape_of(weights, "judge_emb")))
        inner, both_ways = shape_of(weights, "projection.0.weight")
        inputs = shape_of(weights, "blstm.weight_ih_l0")[1]
        self.blstm = nn.LSTM(inputs, both_ways // 2, batch_first=True, bidirectional=True)
        self.projection = nn.Sequential(nn.Linear(both_ways, inner), nn.ReLU(), nn.Linear(inner, 1))
        fill(self, weights)

    def forward(self, frames: Tensor) -> Tensor:
        context = [vector.expand(1, frames.shape[1], -1) for vector in (self.domain_emb, self.judge_emb)]
        heard, _ = self.blstm(torch.cat([frames, *context], dim=2))
        return 2 * self.projection(heard).mean(dim=(1, 2)) + 3


class UtmosStrong(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.trunk, self.head = wav2vec2(under(weights, "wav2vec2.")), Opinion(weights)

    def forward(self, wave: Tensor) -> Tensor:
        return self.head(self.trunk(wave).last_hidden_state)


def load_utmos(model: str) -> WaveJudge:
    with loading("UTMOS judge", model, "--utmos-judge"):
        weights = renamed(read_checkpoint(model, FILES), NAMES)
        weights |= {name: weights[key][row, None] for name, (key, row) in ROWS.items() if key in weights}
        return WaveJudge(model, "UTMOS22 strong", UtmosStrong(weights))
