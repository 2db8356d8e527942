import json
import string
from pathlib import Path

import pytest
import torch

from qspt.data import open_corpus


@pytest.fixture(scope="session")
def plugins():
    """Makes the codecs in `plugins/` importable, as a user's own would be."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent / "plugins")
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


@pytest.fixture(scope="session")
def scoring(hubert, judges):
    from qspt.eval.settings import Scoring

    models = dict.fromkeys(["asr_judge", "whisper_normalizer"], str(hubert))
    models |= dict.fromkeys(["sim_judge", "utmos_judge"], str(judges))
    return lambda *metrics, **options: Scoring(**{"metrics": metrics, **models, **options})


@pytest.fixture(scope="session")
def tones(make_corpus, tmp_path_factory):
    """Four clips by two speakers, with 1, 2, 3 and 1 words."""
    return make_corpus(tmp_path_factory.mktemp("tones"), [1.2, 1.5, 1.2, 1.8])


@pytest.fixture(scope="session")
def read_aloud(real_speech):
    """Recorded sentences, shortest first."""
    return sorted(open_corpus(real_speech / "LibriSpeech" / "test-clean"), key=lambda row: row.seconds())


@pytest.fixture(scope="session")
def lines():
    return lambda path: [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="session")
def results():
    return lambda folder: json.loads((folder / "results.json").read_text())
