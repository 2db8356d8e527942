"""From a `--sim-judge` argument to a speaker verifier."""

from torch import Tensor, nn

from qspt.core.errors import loading, require
from qspt.eval.judges.checkpoints import Weights, fill, read_checkpoint, shape_of
from qspt.eval.judges.running import WaveJudge
from qspt.eval.judges.wavlm_ecapa import TRUNK, WavLmEcapa

FILES = ("speaker_similarity/wavlm_large_finetune.pth", "wavlm_large_finetune.pth", "embedding_model.ckpt")


class SpeechbrainEcapa(nn.Module):
    """As in speechbrain/spkrec-ecapa-voxceleb. Its hyperparams.yaml is a program, so it is never read."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        ecapa = require("speechbrain.lobes.models.ECAPA_TDNN", "speaker")
        width, bands, _ = shape_of(weights, "blocks.0.conv.conv.weight")
        self.filterbank = require("speechbrain.lobes.features", "speaker").Fbank(n_mels=bands)
        self.ecapa = ecapa.ECAPA_TDNN(
            bands,
            lin_neurons=shape_of(weights, "fc.conv.weight")[0],
            channels=[width] * 4 + [shape_of(weights, "mfa.conv.conv.weight")[0]],
        )
        fill(self.ecapa, weights)

    def forward(self, wave: Tensor) -> Tensor:
        spectrum = self.filterbank(wave)
        return self.ecapa(spectrum - spectrum.mean(dim=1, keepdim=True))[:, 0]


def load_verifier(model: str) -> WaveJudge:
    with loading("speaker judge", model, "--sim-judge"):
        weights = read_checkpoint(model, FILES)
        if any(key.startswith(TRUNK) for key in weights):
            return WaveJudge(model, "WavLM with ECAPA-TDNN", WavLmEcapa(weights))
        if any(key.startswith("mfa.") for key in weights):
            return WaveJudge(model, "speechbrain's ECAPA-TDNN", SpeechbrainEcapa(weights))
        raise ValueError("it is neither UniSpeech's WavLM verifier nor speechbrain's ECAPA")
