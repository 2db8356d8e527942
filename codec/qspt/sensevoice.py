"""SenseVoice-Small, built from funasr's classes.

funasr's `AutoModel` is never used: it loads weights loosely, reseeds torch and can run a folder's code.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import yaml
from torch import Tensor, nn

from qspt.codec.qspt.filterbank import BANDS, STACK, WINDOW, stacked_filterbank
from qspt.codec.qspt.funasr_parts import sensevoice_modules
from qspt.codec.qspt.semantic import SemanticEncoder
from qspt.codec.qspt.sequences import Padded
from qspt.core.hub import model_file
from qspt.core.weights import load_strictly, read_weights
from qspt.data.audio import fit_length

INPUT_SIZE = BANDS * STACK
# How much padding may lengthen an item. On a GPU, one more pass costs more than padding does.
MOST_PADDING = {"cpu": 1.25, "gpu": 2.5}
PUBLISHED_SHAPE = {
    "output_size": 512,
    "attention_heads": 4,
    "linear_units": 2048,
    "num_blocks": 50,
    "kernel_size": 11,
    "sanm_shfit": 0,  # funasr's spelling.
    "normalize_before": True,
}
# Language "auto", the event and emotion slots, and "no inverse text normalisation".
PROMPT_ROWS = [0, 1, 2, 15]
UNUSED = ("encoder.tp_encoders.", "encoder.tp_norm.", "ctc.")


class SenseVoice(SemanticEncoder):
    """The output of layer 50 after its norm, as in FlexiCodec. The 20 layers above it are never built."""

    frame_rate = 100 / 6
    cmvn: Tensor

    def __init__(self, shape: Mapping[str, Any] = PUBLISHED_SHAPE, cmvn_file: str | None = None) -> None:
        super().__init__()
        classes, frontends = sensevoice_modules()
        self.width = shape["output_size"]
        self.embed = nn.Embedding(16, INPUT_SIZE)
        self.encoder = classes.SenseVoiceEncoderSmall(INPUT_SIZE, tp_blocks=0, **shape)
        self.encoder.tp_norm = nn.Identity()
        # Without a file, roughly speech's log energies, so that random layers get input of the usual size.
        usual = torch.tensor([[-12.0], [0.2]]).repeat(1, INPUT_SIZE)
        cmvn = usual if cmvn_file is None else frontends.load_cmvn(cmvn_file)
        if cmvn.shape != (2, INPUT_SIZE):
            raise ValueError(f"am.mvn does not hold {INPUT_SIZE} shifts and scales")
        self.register_buffer("cmvn", cmvn)

    @classmethod
    def from_pretrained(cls, model: str) -> "SenseVoice":
        """From a hub id or folder with the published `config.yaml`, `am.mvn` and `model.pt`."""
        config, cmvn, weights = (model_file(model, name) for name in ("config.yaml", "am.mvn", "model.pt"))
        settings = yaml.safe_load(config.read_bytes())
        if not isinstance(settings, dict) or not isinstance(given := settings.get("encoder_conf"), dict):
            raise ValueError("config.yaml has no encoder_conf")
        built = cls({key: given.get(key, value) for key, value in PUBLISHED_SHAPE.items()}, str(cmvn))
        saved = read_weights(weights)
        state = {k: v for k, v in saved.get("state_dict", saved).items() if not k.startswith(UNUSED)}
        load_strictly(built, {**state, "cmvn": built.cmvn}, weights.name)
        return built

    def frontend(self, wave: np.ndarray) -> Tensor:
        return torch.from_numpy(np.require(fit_length(wave, max(len(wave), WINDOW)), requirements="W"))

    @torch.no_grad()
    def forward(self, prepared: Sequence[Tensor]) -> list[Tensor]:
        prompt = self.embed.weight[PROMPT_ROWS]
        waves, features = [wave.to(prompt) for wave in prepared], dict[int, Tensor]()
        for group in _similar_lengths(list(map(len, waves)), MOST_PADDING["cpu" if prompt.is_cpu else "gpu"]):
            stacks = stacked_filterbank(Padded.of([waves[n] for n in group]))
            normalized = (stacks.values + self.cmvn[0]) * self.cmvn[1]
            batch = Padded(
                torch.cat([prompt.expand(len(group), -1, -1), normalized], dim=1),
                [len(prompt) + length for length in stacks.lengths],
            )
            output, _ = self.encoder(batch.values, batch.counts()[:, 0])
            features.update(zip(group, stacks.holding(output[:, len(prompt) :].to(prompt.dtype)).items()))
        return [features[n] for n in range(len(prepared))]


def _similar_lengths(lengths: list[int], ratio: float) -> Iterator[list[int]]:
    """Positions in `lengths`, in groups that padding lengthens by at most `ratio`."""
    group: list[int] = []
    for n in sorted(range(len(lengths)), key=lengths.__getitem__):
        if group and lengths[n] > ratio * lengths[group[0]]:
            yield group
            group = []
        group.append(n)
    yield group
