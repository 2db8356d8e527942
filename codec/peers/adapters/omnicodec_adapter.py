"""OmniCodec, from a checkout of its repository."""

from __future__ import annotations

import sys
from pathlib import Path
from unittest import mock

from peer_server import Adapter, serve, stack_streams
from peer_weights import check_none_missing, read_checkpoint, strict_from_pretrained, weights_of
from torch import Tensor

# Where OmniCodec's own scripts look, from the top of the checkout.
CONFIG, CHECKPOINT = "config/config_omnicodec.yaml", "pretrained_model/omnicodec.pth"
QWEN = "ckpt/pretrain_model/Qwen3AuTEncoder"
# The sections of its config that `build_model` takes, in order.
ARGUMENTS = (
    "sample_rate", "frame_rate", "q_dimension", "semantic_dimension",
    "seanet", "transformer", "semantic_quantizer", "acoustic_quantizer",
)  # fmt: skip
TRAINING_ONLY = ("proj_wavlm.", "proj_se_q_gt.", "semantic_decoder.", "transform.")


class OmniCodec(Adapter):
    def __init__(
        self, device: str, checkout: str, checkpoint: str | None, config: str | None, qwen: str | None
    ) -> None:
        config = _located("config", config, checkout, CONFIG)
        checkpoint = _located("checkpoint", checkpoint, checkout, CHECKPOINT)
        qwen = _located("qwen", qwen, checkout, QWEN)
        sys.path.insert(0, checkout)
        import yaml
        from models import compression_omnicodec as source

        settings = yaml.safe_load(Path(config).read_bytes())["model"]
        self.config = [settings[key] for key in ARGUMENTS]
        features = source.WhisperFeatureExtractor.from_pretrained(qwen)
        redirect = mock.patch.object(source.WhisperFeatureExtractor, "from_pretrained", return_value=features)
        with redirect, strict_from_pretrained(source.Qwen3OmniMoeAudioEncoder, qwen):
            self.model = model = source.build_model(*self.config)
        missing = model.load_state_dict(read_checkpoint(checkpoint), strict=False).missing_keys
        model.to(device).eval()

        self.weights = weights_of(model, ("qwen_encoder.", *TRAINING_ONLY))
        self.frozen = weights_of(model.qwen_encoder)
        check_none_missing(set(missing) & set(self.weights), checkpoint)
        self.sample_rate, self.hop = model.sample_rate, round(model.sample_rate / model.frame_rate)
        acoustic = model.acoustic_quantizer
        self.codebook_sizes = [model.semantic_quantizer.codebook_size, *[acoustic.bins] * acoustic.n_q]
        # Past this its features stop, and it would stretch them over the whole clip.
        self.longest_seconds = features.n_samples / features.sampling_rate

    def encode(self, wave: Tensor, n_q: int) -> tuple[Tensor, None]:
        semantic, acoustic = self.model.get_tokens(wave[None, None])
        return stack_streams(semantic[:, None], acoustic), None

    def decode(self, codes: Tensor, lengths: None) -> Tensor:
        if len(codes) == 1:
            return self.model.decode_semantic(codes)
        return self.model.get_wav(codes[:1], codes[None, 1:])


def _located(option: str, given: str | None, checkout: str, usual: str) -> str:
    if not given and not Path(checkout, usual).exists():
        raise FileNotFoundError(f"{checkout} has no {usual}. Say where that is with {option}=")
    return given or str(Path(checkout, usual))


if __name__ == "__main__":
    serve(OmniCodec)
