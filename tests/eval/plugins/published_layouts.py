"""Small random checkpoints with the key names of the published judges, written out by hand."""

import zlib

import numpy as np
import torch


def filled(shapes):
    """Each tensor is drawn from its own key, so the values don't depend on torch's version."""
    weights = {}
    for key, shape in shapes.items():
        values = np.random.default_rng(zlib.crc32(key.encode())).standard_normal(shape)
        if key.endswith(("running_var", "weight_g", "grep_a")) or (
            len(shape) == 1 and key.endswith(".weight")
        ):
            values = 1 + 0.2 * values.clip(-3, 3)
        elif key.endswith(("bias", "running_mean")):
            values = 0.1 * values
        elif len(shape) > 1 and "relative_attention_bias" not in key:
            values = 1.4 * values / np.sqrt(np.prod(shape[1:]))
        weights[key] = torch.tensor(values, dtype=torch.float32)
        if key.endswith("running_var"):
            weights[key.replace("running_var", "num_batches_tracked")] = torch.tensor(7)
    return weights


def affine(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def batch_norm(name, width):
    return {f"{name}.{part}": (width,) for part in ("weight", "bias", "running_mean", "running_var")}


def fairseq_trunk(width, large, front=16, layers=2):
    shapes = {
        "mask_emb": (width,),
        **affine("layer_norm", front),
        **affine("post_extract_proj", width, front),
    }
    for n, kernel in enumerate([10, 3, 3, 3, 3, 2, 2]):
        shapes[f"feature_extractor.conv_layers.{n}.0.weight"] = (front, front if n else 1, kernel)
        if large or not n:
            shapes |= affine(f"feature_extractor.conv_layers.{n}.2" + ".1" * large, front)
    shapes |= {"encoder.pos_conv.0.bias": (width,), "encoder.pos_conv.0.weight_g": (1, 1, 16)}
    shapes |= {"encoder.pos_conv.0.weight_v": (width, width // 4, 16), **affine("encoder.layer_norm", width)}
    for layer in (f"encoder.layers.{n}" for n in range(layers)):
        for part in ("q", "k", "v", "out"):
            shapes |= affine(f"{layer}.self_attn.{part}_proj", width, width)
        shapes |= affine(f"{layer}.fc1", 96, width) | affine(f"{layer}.fc2", width, 96)
        shapes |= affine(f"{layer}.self_attn_layer_norm", width) | affine(f"{layer}.final_layer_norm", width)
    return shapes


def wavlm_verifier(width=32, heads=4, layers=3, channels=64):
    """UniSpeech's wavlm_large_finetune.pth."""
    trunk = fairseq_trunk(width, large=True, layers=layers)
    trunk["encoder.layers.0.self_attn.relative_attention_bias.weight"] = (320, heads)
    for attention in (f"encoder.layers.{n}.self_attn" for n in range(layers)):
        trunk |= {
            f"{attention}.grep_a": (1, heads, 1, 1),
            **affine(f"{attention}.grep_linear", 8, width // heads),
        }
    shapes = {f"feature_extract.model.{key}": shape for key, shape in trunk.items()}
    shapes |= {"feature_weight": (layers + 1,), "loss_calculator.projection.weight": (10, 256)}
    shapes |= affine("layer1.conv", channels, width, 5) | batch_norm("layer1.bn", channels)
    for block in ("layer2", "layer3", "layer4"):
        for unit in (f"{block}.Conv1dReluBn1", f"{block}.Conv1dReluBn2"):
            shapes |= affine(f"{unit}.conv", channels, channels, 1) | batch_norm(f"{unit}.bn", channels)
        for n in range(7):
            shapes |= affine(f"{block}.Res2Conv1dReluBn.convs.{n}", channels // 8, channels // 8, 3)
            shapes |= batch_norm(f"{block}.Res2Conv1dReluBn.bns.{n}", channels // 8)
        shapes |= affine(f"{block}.SE_Connect.linear1", 128, channels)
        shapes |= affine(f"{block}.SE_Connect.linear2", channels, 128)
    shapes |= affine("conv", 1536, 3 * channels, 1) | batch_norm("bn", 3072) | affine("linear", 256, 3072)
    shapes |= affine("pooling.linear1", 128, 1536, 1) | affine("pooling.linear2", 1536, 128, 1)
    return {"model": filled(shapes), "best_valid_eer": 1.0}


def speechmos_utmos(width=64, hidden=16):
    """SpeechMOS's utmos22_strong_step7459_v1.pt."""
    shapes = {f"wav2vec2.{key}": shape for key, shape in fairseq_trunk(width, large=False).items()}
    shapes |= {"domain_emb": (1, 128), "judge_emb": (1, 128)}
    for way in ("l0", "l0_reverse"):
        shapes |= {f"blstm.weight_ih_{way}": (4 * hidden, width + 256), f"blstm.bias_ih_{way}": (4 * hidden,)}
        shapes |= {f"blstm.weight_hh_{way}": (4 * hidden, hidden), f"blstm.bias_hh_{way}": (4 * hidden,)}
    return filled(shapes | affine("projection.0", 48, 2 * hidden) | affine("projection.2", 1, 48))


def babble(seconds, seed=1):
    """Bursts of tones that never repeat, so that each stretch scores differently."""
    random, time = np.random.default_rng(seed), np.arange(round(seconds * 16_000)) / 16_000
    pitch, level = (np.repeat(random.uniform(*ends, 400), 2000)[: len(time)] for ends in [(90, 260), (-1, 1)])
    voice = sum(np.sin(2 * np.pi * k * pitch * time) / k for k in range(1, 9)) * level.clip(0)
    return (0.2 * voice + random.normal(0, 0.001, len(time)) * time).astype(np.float32)
