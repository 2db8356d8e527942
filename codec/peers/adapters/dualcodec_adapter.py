"""DualCodec, from the `dualcodec` package."""

from __future__ import annotations

from peer_server import Adapter, serve, split_streams, stack_streams
from peer_weights import strict_from_pretrained, weights_of
from torch import Tensor

PUBLISHED, W2V = "hf://amphion/dualcodec", "hf://facebook/w2v-bert-2.0"
TRAINING_ONLY = ("masked_spec_embed",)


class DualCodec(Adapter):
    def __init__(
        self, device: str, checkpoint: str | None, w2v: str | None, model: str, autocast: bool
    ) -> None:
        import dualcodec
        from transformers import Wav2Vec2BertModel

        network = dualcodec.get_model(model, checkpoint or PUBLISHED)
        with strict_from_pretrained(Wav2Vec2BertModel, unused=TRAINING_ONLY):
            self.inference = dualcodec.Inference(
                network, checkpoint or PUBLISHED, w2v or W2V, device, autocast
            )
        semantic, dac = self.inference.semantic_cfg, network.dac
        self.weights = weights_of(network)
        statistics = {"mean": semantic.mean, "std": semantic.std}
        self.frozen = {**weights_of(semantic.semantic_model, TRAINING_ONLY), **statistics}
        self.sample_rate, self.hop = dac.sample_rate, int(dac.hop_length)
        self.codebook_sizes = [network.semantic_vq.codebook_size, *[dac.codebook_size] * dac.n_codebooks]

    def encode(self, wave: Tensor, n_q: int) -> tuple[Tensor, None]:
        return stack_streams(*self.inference.encode(wave[None, None], n_quantizers=n_q)), None

    def decode(self, codes: Tensor, lengths: None) -> Tensor:
        return self.inference.decode(*split_streams(codes))


if __name__ == "__main__":
    serve(DualCodec)
