"""Fixtures: presets and judges that are a few units wide."""

import json
import string
from pathlib import Path

import pytest
import torch
import yaml


@pytest.fixture(scope="session")
def micro(tmp_path_factory):
    """A preset with every part and loss of the paper's, a few units wide, and needing no download."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import WhisperConfig, WhisperModel

    folder = tmp_path_factory.mktemp("micro")
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    shape = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    torch.manual_seed(0)
    whisper = WhisperModel(WhisperConfig(d_model=12, max_source_positions=200, init_std=0.3, **shape))
    whisper.save_pretrained(folder / "whisper")

    words = ["[UNK]", "[CLS]", "[SEP]", "one", "two", "three", "four", "five"]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.save(str(folder / "tokenizer.json"))

    preset = {
        "extends": "paper",
        "model": {
            "semantic_encoder": {"kind": "whisper", "model": str(folder / "whisper")},
            "standardize": True,
            "waveform": {"encoder_width": 2, "decoder_width": 16, "strides": [10, 8, 16]},
            "compression": {"layers": 1},
            "transformer": {"dim": 16, "heads": 2, "ffn_dim": 16},
            "fsq": {"levels": [8, 8, 8], "blocks": 1, "width": 8, "inner_width": 8},
            "rvq": {"stages": 2, "codebook_size": 300, "code_dim": 4},
        },
        "text": {"tokenizer": str(folder)},
        "discriminators": {
            "periods": [3],
            "period_channels": [4, 4],
            "fft_sizes": [256],
            "spectrum_channels": 2,
        },
        "data": {"batch_seconds": 1.2},
        "optimizer": {"lr": 1e-3, "warmup_steps": 2, "decay_steps": 10, "discriminator_lr": 1e-3},
        "loop": {"steps": 2, "log_every": 1, "trackers": [], "fast_kernels": False},
    }
    (folder / "micro.yaml").write_text(yaml.safe_dump(preset))
    return folder / "micro.yaml"


@pytest.fixture(scope="session")
def micro_mini(micro):
    """`mini` likewise, but on the published Mimi."""
    preset = {
        "extends": "mini",
        "model": {
            "semantic_encoder": {"model": str(micro.with_name("whisper"))},
            "adapters": {"after": 1, "width": 32, "inner_width": 32},
            "transformer": {"dim": 32, "heads": 2, "ffn_dim": 32},
            "fsq": {"blocks": 1, "width": 8, "inner_width": 8},
            "rvq": {"codebook_size": 64},
        },
        "text": {"tokenizer": str(micro.parent)},
        "features": {"crop_seconds": 0.48},
        "data": {"batch_seconds": 2},
        "optimizer": {"warmup_steps": 2},
        "loop": {"log_every": 1, "trackers": [], "fast_kernels": False},
        "precision": "fp32",
    }
    micro.with_name("micro-mini.yaml").write_text(yaml.safe_dump(preset))
    return micro.with_name("micro-mini.yaml")


@pytest.fixture(scope="session")
def plugins():
    """Makes the codecs in `eval/plugins/` importable, as a user's own would be."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent / "eval" / "plugins")
        yield


@pytest.fixture(scope="session")
def hubert(tmp_path_factory):
    """A small random judge, laid out like facebook/hubert-large-ls960-ft: a pickle with the old key names."""
    from transformers import HubertConfig, HubertForCTC

    folder = tmp_path_factory.mktemp("hubert")
    symbols = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *string.ascii_uppercase]
    config = HubertConfig(
        vocab_size=len(symbols),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=48,
        conv_dim=[16] * 7,
        conv_bias=True,
        feat_extract_norm="layer",
        do_stable_layer_norm=True,
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=2,
        architectures=["HubertForCTC"],
    )
    config.save_pretrained(folder)
    torch.manual_seed(0)
    weights = {
        key.replace("parametrizations.weight.original0", "weight_g").replace(
            "parametrizations.weight.original1", "weight_v"
        ): tensor
        for key, tensor in HubertForCTC(config).state_dict().items()
        if "masked_spec_embed" not in key
    }
    torch.save(weights, folder / "pytorch_model.bin")
    special = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
    files = {
        "vocab.json": {symbol: number for number, symbol in enumerate(symbols)},
        "special_tokens_map.json": special,
        "tokenizer_config.json": {**special, "do_lower_case": False, "word_delimiter_token": "|"},
        "preprocessor_config.json": {
            "feature_extractor_type": "Wav2Vec2FeatureExtractor",
            "do_normalize": True,
            "feature_size": 1,
            "return_attention_mask": True,
            "sampling_rate": 16_000,
        },
        "normalizer.json": {"colour": "color"},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


@pytest.fixture(scope="session")
def judges(plugins, tmp_path_factory):
    """Small random SIM and UTMOS judges, laid out like k2-fsa/TTS_eval_models."""
    from published_layouts import speechmos_utmos, wavlm_verifier

    folder = tmp_path_factory.mktemp("judges")
    for name, weights in [
        ("speaker_similarity/wavlm_large_finetune.pth", wavlm_verifier()),
        ("mos/utmos22_strong_step7459_v1.pt", speechmos_utmos()),
    ]:
        (folder / name).parent.mkdir()
        torch.save(weights, folder / name)
    return folder


@pytest.fixture(scope="session")
def judged(hubert, judges):
    """The options for a command that has the small judges, and downloads nothing."""
    return [
        "--asr-judge",
        hubert,
        "--whisper-normalizer",
        hubert,
        "--sim-judge",
        judges,
        "--utmos-judge",
        judges,
    ]
