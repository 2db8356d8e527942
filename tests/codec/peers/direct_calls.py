"""Run under a peer's interpreter: write random weights in its published layout, and call it directly.

Usage: direct_calls.py PEER FOLDER [CHECKOUT]. FOLDER holds wave.npy, and gets the weights and expected.npz.
"""

import os
import sys
from pathlib import Path

import numpy as np
import torch
import yaml
from safetensors.torch import save_file, save_model


def flexicodec(wave):
    import flexicodec
    from flexicodec.customized_sensevoice.model import SenseVoiceSmall
    from flexicodec.infer import encode_flexicodec, prepare_model
    from flexicodec.modeling_flexicodec import FlexiCodec

    sizes = {"output_size": 512, "linear_units": 32, "num_blocks": 2, "tp_blocks": 1}
    small = {"encoder": "SenseVoiceEncoderSmall", "encoder_conf": sizes, "ctc_conf": {"extra_linear": False}}
    Path("sensevoice").mkdir()
    torch.save(SenseVoiceSmall(input_size=560, **small).state_dict(), "sensevoice/model.pt")
    frontend = {"frontend": "WavFrontend", "frontend_conf": {"n_mels": 80, "lfr_m": 7, "lfr_n": 6}}
    Path("sensevoice/config.yaml").write_text(yaml.dump({"model": "SenseVoiceSmall", **small, **frontend}))
    config = yaml.safe_load((Path(flexicodec.__file__).parent / "conf/model_config.yaml").read_text())
    config["model"].update(encoder_dim=4, decoder_dim=64, convnext_dim=32, convnext_layers=1)
    config["model"].update(transformer_num_layers=1, agg_transformer_num_layers=1)
    Path("config.yaml").write_text(yaml.dump(config))
    state = FlexiCodec(**{**config["model"], "semantic_model_path": "sensevoice"}).state_dict()
    state = {key: value.half() for key, value in state.items() if not key.startswith("semantic_model.")}
    for key in filter(lambda key: key.endswith(".bias"), state):
        state[key].zero_()  # Or they drown the signal, and later streams have one code.
    save_file(state, "codec.safetensors")

    parts = prepare_model("sensevoice", "cpu", "codec.safetensors", "config.yaml")
    parts["feature_extractor"].frontend.dither = 0.0
    # Random features need a threshold of their own for tokens of several lengths.
    threshold = round(encode_flexicodec(wave[None], parts)["sim_matrix"].mean().item(), 4)
    found = encode_flexicodec(wave[None], parts, 16_000, num_quantizers=8, merging_threshold=threshold)
    semantic, acoustic, lengths = found["semantic_codes"], found["acoustic_codes"], found["token_lengths"]
    return {
        "codes": torch.cat([semantic, acoustic], 1)[0],
        "lengths": lengths[0],
        "threshold": threshold,
        "from_one": parts["model"].decode_from_codes(semantic, None, lengths),
        "from_eight": parts["model"].decode_from_codes(semantic, acoustic, lengths),
    }


def dualcodec(wave):
    import dualcodec
    import hydra
    from omegaconf import OmegaConf
    from transformers import SeamlessM4TFeatureExtractor, Wav2Vec2BertConfig, Wav2Vec2BertModel

    # The package fixes the codec's size, and w2v-BERT's width and 17 layers.
    config = OmegaConf.load(Path(dualcodec.__file__).parent / "conf/model/dualcodec_12hz_16384_4096_8vq.yaml")
    save_model(hydra.utils.instantiate(config.model), "dualcodec_12hz_16384_4096.safetensors")
    torch.save(
        {"mean": torch.randn(1024), "var": torch.rand(1024) + 0.5}, "w2vbert2_mean_var_stats_emilia.pt"
    )
    Wav2Vec2BertModel(Wav2Vec2BertConfig(num_hidden_layers=17, intermediate_size=8)).save_pretrained("w2v")
    SeamlessM4TFeatureExtractor().save_pretrained("w2v")

    model = dualcodec.get_model("12hz_v1", ".")
    inference = dualcodec.Inference(model, dualcodec_path=".", w2v_path="w2v", device="cpu", autocast=False)
    semantic, acoustic = inference.encode(wave[None, None], n_quantizers=8)
    return {
        "codes": torch.cat([semantic, acoustic], 1)[0],
        "from_one": inference.decode(semantic, None),
        "from_eight": inference.decode(semantic, acoustic),
    }


def lm_spt(wave):
    from lmspt.infer import get_model, model_id_to_fname

    save_model(get_model("12d5hz_v1", None), model_id_to_fname["12d5hz_v1"])
    model = get_model("12d5hz_v1", ".")
    codes = model.encode(wave[None, None])
    return {"codes": codes[:, 0], "from_one": model.decode(codes[:1]), "from_eight": model.decode(codes)}


def omnicodec(wave, checkout):
    sys.path.insert(0, checkout)
    from models.compression_omnicodec import Qwen3OmniMoeAudioEncoder, WhisperFeatureExtractor, build_model

    qwen = "ckpt/pretrain_model/Qwen3AuTEncoder"
    sizes = {"d_model": 32, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 32}
    sizes["initializer_range"] = 0.3  # At the usual one, every frame gets the same semantic code.
    shape = {"output_dim": 2048, "downsample_hidden_size": 8, "n_window": 50, "n_window_infer": 800}
    Qwen3OmniMoeAudioEncoder(Qwen3OmniMoeAudioEncoder.config_class(**sizes, **shape)).save_pretrained(qwen)
    WhisperFeatureExtractor(feature_size=128).save_pretrained(qwen)
    config = yaml.safe_load(Path(checkout, "config/config_omnicodec.yaml").read_text(encoding="utf-8"))[
        "model"
    ]
    config["seanet"].update(n_filters=4, n_residual_layers=1)
    config["transformer"].update(num_layers=1, dim_feedforward=32)
    config["acoustic_quantizer"].update(n_q=7)  # So that its forward pass, which uses all, decodes eight.
    Path("config.yaml").write_text(yaml.dump({"model": config}))
    keys = "sample_rate frame_rate q_dimension semantic_dimension seanet transformer"
    arguments = [config[key] for key in [*keys.split(), "semantic_quantizer", "acoustic_quantizer"]]
    state = {k: v for k, v in build_model(*arguments).state_dict().items() if "qwen_encoder." not in k}
    for key, value in state.items():
        if key.endswith("embedding_sum"):
            value.normal_(0, 0.02)  # Codebooks start as zeros.
        elif key.endswith("_initialized"):
            value.fill_(1)
    torch.save(state, "omnicodec.pth")

    model = build_model(*arguments).eval()
    model.load_state_dict(torch.load("omnicodec.pth"), strict=False)
    semantic, acoustic, *_ = model(wave[None, None])
    return {
        "codes": torch.cat([semantic.codes, acoustic.codes[0]]),
        "from_one": model.decode_semantic(semantic.codes),
        "from_eight": acoustic.x,
    }


if __name__ == "__main__":
    name, folder, *more = sys.argv[1:]
    os.chdir(folder)
    torch.manual_seed(0)
    with torch.no_grad():
        results = globals()[name.replace("-", "_")](torch.tensor(np.load("wave.npy")), *more)
    np.savez("expected.npz", **{key: np.asarray(value) for key, value in results.items()})
