"""FlexiCodec, from the `flexicodec` package."""

from __future__ import annotations

from pathlib import Path
from unittest import mock

from peer_server import Adapter, serve, split_streams, stack_streams
from peer_weights import check_none_missing, read_checkpoint, weights_of
from torch import Tensor

PUBLISHED, SENSEVOICE = "jiaqili3/flexicodec", "FunAudioLLM/SenseVoiceSmall"
HALVING_THRESHOLD = 0.867  # It merges the published model's 12.5 Hz to about 6.25. At 1, nothing merges.


class FlexiCodec(Adapter):
    def __init__(
        self,
        device: str,
        checkpoint: str | None,
        config: str | None,
        sensevoice: str | None,
        threshold: float,
    ) -> None:
        import yaml
        from flexicodec.infer import encode_flexicodec, prepare_model
        from huggingface_hub import hf_hub_download, snapshot_download

        checkpoint = checkpoint or hf_hub_download(PUBLISHED, "12hz_v1_half.safetensors")
        config = config or hf_hub_download(PUBLISHED, "12hz_v1_half_config.yaml")
        sensevoice = sensevoice or snapshot_download(SENSEVOICE)
        # FlexiCodec trusts the SenseVoice folder, and funasr then runs pip on any requirements.txt in it.
        with mock.patch("funasr.utils.install_model_requirements.install_requirements"):
            self.parts = prepare_model(sensevoice, device, checkpoint, config)
        self.parts["feature_extractor"].frontend.dither = 0.0
        self.model = model = self.parts["model"]
        self.encoder, self.threshold = encode_flexicodec, threshold
        if not (model.use_similarity_alignment and model.max_tokens_per_group):
            raise ValueError(f"{config} must set use_similarity_alignment and max_tokens_per_group")

        self.weights = weights_of(model, ("semantic_model.", "semantic_mean", "semantic_std"))
        self.frozen = weights_of(model.semantic_model, ("ctc.",))
        self._check_loaded(checkpoint, Path(sensevoice) / "model.pt")
        settings = yaml.safe_load(Path(config).read_bytes())["model"]
        self.config = {key: value for key, value in settings.items() if key != "semantic_model_path"}
        self.sample_rate, self.hop = model.sample_rate, int(model.dac.hop_length)
        acoustic = [model.dac.codebook_size] * model.dac.n_codebooks
        self.codebook_sizes = [int(model.semantic_vq.fsq.codebook_size), *acoustic]
        self.max_frame_length = model.max_tokens_per_group
        kept = max(1 - 0.5 * (1 - threshold) / (1 - HALVING_THRESHOLD), 1 / self.max_frame_length)
        self.frame_rate = kept * self.sample_rate / self.hop

    def _check_loaded(self, checkpoint: str, sensevoice: Path) -> None:
        """FlexiCodec skips weights that are missing, and funasr also those of another shape."""
        saved, pretrained = set(read_checkpoint(checkpoint)), read_checkpoint(sensevoice)
        check_none_missing(set(self.weights) - saved, checkpoint)
        fitting = {k for k, v in self.frozen.items() if k in pretrained and pretrained[k].shape == v.shape}
        check_none_missing(
            (k for k in set(self.frozen) - fitting if f"semantic_model.{k}" not in saved), sensevoice
        )

    def encode(self, wave: Tensor, n_q: int) -> tuple[Tensor, Tensor]:
        found = self.encoder(wave[None], self.parts, self.sample_rate, n_q, merging_threshold=self.threshold)
        return stack_streams(found["semantic_codes"], found["acoustic_codes"]), found["token_lengths"][0]

    def decode(self, codes: Tensor, lengths: Tensor) -> Tensor:
        return self.model.decode_from_codes(*split_streams(codes), token_lengths=lengths[None])


if __name__ == "__main__":
    serve(FlexiCodec)
