"""wav2vec 2.0 and WavLM checkpoints with fairseq's key names, as transformers' models.

These checkpoints hold no configuration, so the sizes are read off the tensors.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from transformers import Wav2Vec2Config, Wav2Vec2Model, WavLMConfig, WavLMModel

from qspt.eval.judges.checkpoints import fill, renamed, shape_of

HEAD_WIDTH = 64  # In every published wav2vec 2.0.
NAMES = {
    r"(conv_layers\.\d+)\.0\.": r"\1.conv.",
    r"(conv_layers\.\d+)\.2(\.1)?\.": r"\1.layer_norm.",
    r"^layer_norm\.": "feature_projection.layer_norm.",
    r"^post_extract_proj\.": "feature_projection.projection.",
    r"pos_conv\.0\.": "pos_conv_embed.conv.",
    r"weight_g$": "parametrizations.weight.original0",
    r"weight_v$": "parametrizations.weight.original1",
    r"self_attn_layer_norm\.": "layer_norm.",
    r"self_attn\.": "attention.",
    r"grep_linear\.": "gru_rel_pos_linear.",
    r"grep_a$": "gru_rel_pos_const",
    r"relative_attention_bias\.": "rel_attn_embed.",
    r"fc1\.": "feed_forward.intermediate_dense.",
    r"fc2\.": "feed_forward.output_dense.",
}


def wav2vec2(weights: Mapping[str, Tensor]) -> Wav2Vec2Model:
    sizes = _sizes(weights)
    config = Wav2Vec2Config(num_attention_heads=sizes["hidden_size"] // HEAD_WIDTH, **sizes)
    return _built(Wav2Vec2Model, config, weights)


def wavlm(weights: Mapping[str, Tensor]) -> WavLMModel:
    buckets, heads = shape_of(weights, "encoder.layers.0.self_attn.relative_attention_bias.weight")
    config = WavLMConfig(num_attention_heads=heads, num_buckets=buckets, **_sizes(weights))
    return _built(WavLMModel, config, weights)


def _sizes(weights: Mapping[str, Tensor]) -> dict[str, Any]:
    front = [shape_of(weights, f"feature_extractor.conv_layers.{n}.0.weight") for n in range(7)]
    inner, width = shape_of(weights, "encoder.layers.0.fc1.weight")
    _, group_width, kernel = shape_of(weights, "encoder.pos_conv.0.weight_v")
    large = "feature_extractor.conv_layers.0.2.1.weight" in weights  # The large models also norm first.
    return {
        "conv_dim": [shape[0] for shape in front],
        "conv_bias": "feature_extractor.conv_layers.0.0.bias" in weights,
        "feat_extract_norm": "layer" if large else "group",
        "do_stable_layer_norm": large,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": 1
        + max(int(k.split(".")[2]) for k in weights if k.startswith("encoder.layers.")),
        "num_conv_pos_embeddings": kernel,
        "num_conv_pos_embedding_groups": width // group_width,
        "mask_time_prob": 0.0,  # Leaves out the mask vector, which only training uses.
    }


def _built(kind: Any, config: Any, weights: Mapping[str, Tensor]) -> Any:
    with torch.device("meta"):
        model = kind(config)
    fill(model, renamed(weights, NAMES))
    return model
