"""SIM and UTMOS, on random weights in the published layouts, against other implementations."""

import os
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from qspt.core.errors import InputError
from qspt.eval.judges.speaker import load_verifier
from qspt.eval.judges.utmos import load_utmos
from qspt.eval.metrics import METRICS


@pytest.fixture(scope="module")
def layouts(plugins):
    import published_layouts

    return published_layouts


def test_the_wavlm_verifier_gives_unispeechs_embeddings(layouts, scoring):
    # What UniSpeech's WavLM.py and ecapa_tdnn.py give for this checkpoint. The longer clip reaches past
    # WavLM's farthest relative position.
    short, long = layouts.babble(1.3, seed=1), layouts.babble(18, seed=2)
    sim = METRICS["sim"](scoring("sim"))
    assert sim.judge(short)[:4] == pytest.approx([-6.3623, 6.3735, -5.0663, -1.9539], abs=1e-3)
    assert sim.judge(long)[:4] == pytest.approx([-6.6212, 4.3230, -3.4408, -2.6625], abs=1e-3)
    assert sim.measure(short, np.array(sim.describe(long))) == pytest.approx([0.990081], abs=1e-5)


SPEECHBRAIN = """
compute_features: !new:speechbrain.lobes.features.Fbank {n_mels: 80}
mean_var_norm: !new:speechbrain.processing.features.InputNormalization {norm_type: sentence, std_norm: False}
embedding_model: !new:speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN
    input_size: 80
    channels: [32, 32, 32, 32, 96]
    kernel_sizes: [5, 3, 3, 3, 1]
    dilations: [1, 2, 3, 4, 1]
    attention_channels: 128
    lin_neurons: 192
"""


@pytest.fixture
def speechbrain():
    """Its lazy modules raise when hypothesis looks through `sys.modules`, so none may stay there."""
    yield
    for name in [name for name in sys.modules if name.startswith("speechbrain")]:
        del sys.modules[name]


def test_speechbrains_ecapa_equals_its_own_pipeline_and_its_yaml_is_not_run(layouts, speechbrain, tmp_path):
    from hyperpyyaml import load_hyperpyyaml
    from speechbrain.inference.classifiers import EncoderClassifier

    torch.manual_seed(0)
    modules = load_hyperpyyaml(SPEECHBRAIN)
    torch.save(modules["embedding_model"].state_dict(), tmp_path / "embedding_model.ckpt")
    (tmp_path / "hyperparams.yaml").write_text(f"x: !apply:os.mkdir ['{tmp_path}/ran']")
    wave = layouts.babble(2)
    expected = EncoderClassifier(modules, {}).encode_batch(torch.tensor(wave)[None])[0, 0]
    assert load_verifier(str(tmp_path))(wave) == pytest.approx(expected.numpy(), abs=1e-5)
    assert not (tmp_path / "ran").exists()


def test_utmos_equals_utmos_pytorch_at_full_size(layouts, tmp_path):
    from utmos_pytorch.utmos_torch import UTMOSModel, UTMOSScoreTorch

    torch.manual_seed(0)
    weights = UTMOSModel().state_dict()
    weights["output_layers.1.net.3.weight"] *= 50  # Otherwise every clip scores about the same.
    torch.save(weights, tmp_path / "utmos_state_dict.pt")
    theirs, ours = UTMOSScoreTorch(str(tmp_path / "utmos_state_dict.pt")), load_utmos(str(tmp_path))
    (tmp_path / "utmos_state_dict.pt").unlink()
    waves = layouts.babble(0.7), layouts.babble(1.1, seed=2) / 3
    expected = [theirs.score(torch.tensor(wave)).item() for wave in waves]
    assert [float(ours(wave)) for wave in waves] == pytest.approx(expected, abs=1e-4)
    assert abs(expected[0] - expected[1]) > 0.005


def test_both_utmos_layouts_and_safetensors_are_one_judge(layouts, judges, tmp_path):
    weights, original = layouts.speechmos_utmos(), {}
    prefixes = {
        "wav2vec2.": "feature_extractors.0.ssl_model.",
        "blstm.": "output_layers.0.decoder_rnn.",
        "projection.0.": "output_layers.1.net.0.",
        "projection.2.": "output_layers.1.net.3.",
    }
    for short, long in prefixes.items():
        original |= {long + key.removeprefix(short): t for key, t in weights.items() if key.startswith(short)}
    domains, listeners = torch.ones(3, 128), torch.ones(3000, 128)
    domains[0], listeners[288] = weights["domain_emb"], weights["judge_emb"]
    original["feature_extractors.1.embedding.weight"] = domains
    original["output_layers.0.judge_embedding.weight"] = listeners
    save_file(original, tmp_path / "utmos.safetensors")
    first, second = load_utmos(str(judges)), load_utmos(str(tmp_path / "utmos.safetensors"))
    assert first(layouts.babble(1)) == second(layouts.babble(1))
    assert first.protocol()["fingerprint"] == second.protocol()["fingerprint"]
    save_file(weights | {"judge_emb": weights["domain_emb"].clone()}, tmp_path / "other.safetensors")
    assert load_utmos(str(tmp_path / "other.safetensors")).protocol() != first.protocol()


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("layer3.SE_Connect.linear1.bias", None, r"lacks weights.*gate\.0\.bias \(1 in all\)"),
        ("feature_extract.model.encoder.layers.2.fc2.weight", None, r"lacks weights.*\(1 in all\)"),
        ("feature_weight", torch.zeros(25), "wrong shape, such as feature_weight"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(layouts, tmp_path, key, change, message):
    weights = layouts.wavlm_verifier()["model"] | {key: change}
    torch.save({"model": weights}, tmp_path / "w.pth")
    with pytest.raises(InputError, match=f"{message}.*--sim-judge"):
        load_verifier(str(tmp_path / "w.pth"))


def test_other_files_are_refused_and_a_pickles_code_is_not_run(judges, tmp_path):
    class Program:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Program()}, tmp_path / "program.pt")
    for model, message in [
        (tmp_path / "program.pt", "program.pt is damaged, or holds more than tensors.*--sim-judge"),
        (tmp_path, "none of .*wavlm_large_finetune.pth"),
        (judges / "mos/utmos22_strong_step7459_v1.pt", "neither"),
    ]:
        with pytest.raises(InputError, match=message):
            load_verifier(str(model))
    assert not (tmp_path / "ran").exists()
