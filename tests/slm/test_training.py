import json
import math
import shutil
from copy import deepcopy
from pathlib import Path

import jiwer
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig

from qspt.core.config import load_preset
from qspt.data.token_dataset import TokenDataset
from qspt.eval.metrics.wer import plain_text
from qspt.slm import SpeechLM, describe_model
from qspt.slm.backbone import lm_from_config, published_shape
from qspt.slm.layout import Layout
from qspt.slm.memory import expected_bytes, memory_report
from qspt.slm.network import SpeechNetwork
from qspt.slm.optimizer import MasterAdamW, plain_adamw
from qspt.slm.settings import PRESETS, OptimSettings, TrainSettings


@pytest.fixture
def train(qspt, tokens, small):
    return lambda out, *words, data=tokens: qspt(
        "train-slm", "tiny", "--data", data, "--out", out, *small, *words
    )


def test_paper_preset_is_the_papers_recipe():
    paper = load_preset(TrainSettings, PRESETS, "paper")
    assert (paper.lm, paper.loop.steps, paper.batch_size, paper.optim.lr) == (
        "Qwen/Qwen3.5-4B",
        20_000,
        128,
        2e-4,
    )
    assert (paper.noise.drop, paper.noise.replace, paper.tts_weight) == (0, 0, 1)
    assert (paper.lora, paper.code_features, paper.voice) == (None, None, None)


def test_the_memory_report_says_which_configs_fit_the_4b():
    paper = load_preset(TrainSettings, PRESETS, "paper")
    with torch.device("meta"):
        layout = Layout(codebook_sizes=(32_768, *[4096] * 7), text_end=0)
        network = SpeechNetwork(lm_from_config(published_shape(paper.lm)), layout)
    states = expected_bytes(network, paper, 0, 1)["plain"]
    assert states == pytest.approx(16 * sum(weight.numel() for weight in network.parameters()), rel=0.02)
    expected = expected_bytes(network, paper, 1200, 8)
    assert "enough for: zero2.yaml, zero3.yaml, zero3-offload.yaml." in memory_report(
        expected, "zero2.yaml", 48e9
    )
    assert "enough for: none of them. More GPUs" in memory_report(expected, "zero2.yaml", 8e9)


def test_validation_logs_word_errors_and_speech(train, tokens, level_codec, tmp_path, metrics):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    words = ["--steps", 2, "--valid", tokens, "--codec", level_codec, "loop.trackers=[tensorboard]"]
    status, _, err = train(tmp_path, *words, "loop.valid_clips=2")
    assert status == 0 and "Expected memory per GPU" in err
    trained, validated = metrics(tmp_path)
    assert trained["train/positions_per_second"] > trained["train/samples_per_second"] > 0
    rows = list(TokenDataset(tokens))
    heard = SpeechLM.from_pretrained(tmp_path, level_codec).transcribe_tokens([row.tokens for row in rows])
    texts = [[plain_text(row.text) for row in side] for side in (rows, heard)]
    assert validated["valid/asr_wer"] == pytest.approx(100 * jiwer.wer(*texts)) != 0
    assert EventAccumulator(str(tmp_path / "logs" / "qspt")).Reload().Tags()["audio"] == ["tts/0", "tts/1"]


def test_rate_warms_up_decays_and_stays():
    optim = OptimSettings(lr=1, warmup_steps=10, decay_steps=110)
    assert [optim.lr_at(step) for step in (1, 10, 60, 110, 999)] == pytest.approx([0.1, 1, 0.55, 0.1, 0.1])


def test_first_losses_are_those_of_guessing_each_stream(train, tmp_path, metrics):
    assert train(tmp_path, "--steps", 1, "tts_weight=0.5", "first_stream_weight=3")[:2] == (0, "")
    [row] = metrics(tmp_path)
    guesses = {
        "stream_1": math.log(51),
        "stream_2": math.log(11),
        "stream_3": math.log(7),
        "duration": math.log(4),
    }
    assert {name: row[f"train/tts_loss/{name}"] for name in guesses} == pytest.approx(guesses)
    speech = (sum(guesses.values()) + 2 * guesses["stream_1"]) / 6
    assert row["train/loss"] == pytest.approx(row["train/asr_loss"] + 0.5 * speech)


def test_update_does_not_depend_on_the_micro_batch_size(train, tokens, tmp_path, assert_same_run):
    for size in (3, 16):
        words = ["--steps", 4, "--valid", tokens, "noise.drop=0.2", "loop.log_every=1"]
        assert train(tmp_path / str(size), *words, f"micro_batch_size={size}")[0] == 0
    assert_same_run(tmp_path / "3", tmp_path / "16")


def test_recomputed_activations_change_no_update(train, tmp_path, assert_same_run):
    for recompute in ("true", "false"):
        assert train(tmp_path / recompute, "--steps", 3, f"recompute={recompute}")[0] == 0
    assert_same_run(tmp_path / "true", tmp_path / "false")


def test_bf16_keeps_updates_that_are_too_small_for_it(make_network):
    config = AutoConfig.for_model("gpt2", vocab_size=8, n_embd=8, n_layer=1, n_head=1, n_positions=8)
    low, optim = make_network(lm_from_config(config)), OptimSettings(lr=1e-4, warmup_steps=0, decay_steps=1)
    exact = deepcopy(low)
    optimizers = {low: MasterAdamW(low, optim), exact: plain_adamw(exact, optim)}
    for _ in range(100):
        for network, optimizer in optimizers.items():
            for weight in network.parameters():
                weight.grad = torch.ones_like(weight)
            optimizer.step()
    assert low.lm.transformer.ln_f.weight[0] < 1  # One step of 1e-4 from 1 rounds back to 1.
    assert all(
        torch.equal(a, b.bfloat16()) for a, b in zip(low.parameters(), exact.parameters(), strict=True)
    )


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_resume_in_the_middle_of_a_later_epoch_is_exact(train, tmp_path, precision):
    words = ["batch_size=8", "noise.replace=0.3", "voice.seconds=0.3", f"precision={precision}"]
    assert train(tmp_path / "whole", "--steps", 7, *words)[0] == 0
    assert train(tmp_path / "parts", "--steps", 4, *words)[0] == 0
    halfway = describe_model(tmp_path / "parts")
    status, _, err = train(tmp_path / "parts", "--steps", 7, *words)
    assert status == 0 and "Resuming after step 4" in err
    whole, parts = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "parts"))
    assert whole == parts
    assert (
        describe_model(tmp_path / "whole")["fingerprint"] == describe_model(tmp_path / "parts")["fingerprint"]
    )
    assert halfway["fingerprint"] != describe_model(tmp_path / "parts")["fingerprint"]


def test_resume_refuses_other_settings_or_data(train, make_tokens, tmp_path):
    assert train(tmp_path / "run", "--steps", 1)[0] == 0
    status, _, err = train(tmp_path / "run", "--steps", 2, "optim.lr=0.5")
    assert status == 2 and "optim.lr was" in err
    status, _, err = train(tmp_path / "run", "--steps", 2, data=make_tokens(tmp_path / "other", seed=1))
    assert status == 2 and "tokens was" in err


@pytest.mark.parametrize("fault", ["loss", "gradient"])
def test_what_is_not_finite_never_reaches_the_weights(train, tmp_path, monkeypatch, fault):
    forward, networks = SpeechNetwork.forward, []

    def faulty(self, *batch):
        networks.append(self)
        sums = forward(self, *batch)
        if fault == "gradient":
            sums.register_hook(lambda gradient: gradient * math.inf)
        return sums * (math.nan if fault == "loss" else 1)

    assert train(tmp_path, "--steps", 2)[0] == 0
    monkeypatch.setattr(SpeechNetwork, "forward", faulty)
    status, _, err = train(tmp_path, "--steps", 3)
    assert status == 1 and f"the {fault} of step 3 is not finite" in err
    saved = load_file(tmp_path / "model.safetensors")
    assert all(torch.equal(weight, saved[name]) for name, weight in networks[0].named_parameters())


def test_a_fine_tuned_qwen_needs_none_of_its_base_files(
    qspt, qwen_checkpoint, make_tokens, level_codec, tmp_path, metrics
):
    base = shutil.copytree(qwen_checkpoint, tmp_path / "base")
    data = make_tokens(tmp_path / "tokens", max_frame_length=1)
    words = [f"lm={base}", "batch_size=4", "loop.trackers=[]"]
    assert qspt("train-slm", "paper", "--data", data, "--out", tmp_path / "run", "--steps", 2, *words)[0] == 0
    shutil.rmtree(base)
    model = SpeechLM.from_pretrained(tmp_path / "run", level_codec, max_frame_length=1)
    assert model.network.lm.lm_head.weight is model.network.lm.get_input_embeddings().weight
    [speech] = model.speak(["one"])
    assert len(speech.tokens.codes) == 3 and speech.tokens.frame_lengths is None
    assert "train/tts_loss/duration" not in metrics(tmp_path / "run")[0]
    model.save_pretrained(tmp_path / "copy")
    assert describe_model(tmp_path / "copy")["fingerprint"] == model.fingerprint


def test_random_init_reads_no_weights_and_later_outputs_say_so(
    qspt, qwen_checkpoint, tokens, level_codec, tmp_path
):
    (tmp_path / "shape").mkdir()
    shutil.copy(qwen_checkpoint / "config.json", tmp_path / "shape")
    run = tmp_path / "run"
    words = [
        "train-slm",
        "tiny",
        "--data",
        tokens,
        "--out",
        run,
        "--steps",
        1,
        f"lm={tmp_path / 'shape'}",
        "seed=5",
    ]
    assert qspt(*words)[0] == 2
    assert qspt(*words, "--random-init")[0] == 0
    assert describe_model(run)["random_init"] and "seed 5" in (run / "README.md").read_text()
    assert json.loads((run / "lm_config.json").read_text())["vocab_size"] == 320
    status, _, err = qspt("speak", run, "one", "--out", tmp_path / "one.wav", "--codec", level_codec)
    assert status == 0 and "--random-init, seed 5" in err


def test_rows_without_text_are_counted_and_left_out(train, make_tokens, tmp_path):
    data = make_tokens(tmp_path / "tokens", ["one", None, " ", "two"], n_q=1, max_frame_length=1)
    status, _, err = train(tmp_path / "run", "--steps", 1, data=data)
    assert status == 0 and "Left out 2 rows" in err and "on 2 utterances" in err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--data", "nowhere"], "no such folder"),
        (["--data", "splits"], "Choose with --split"),
        (["--data", "mute"], "has no text"),
        (["--valid", "splits"], "Choose with --valid-split"),
        (["--valid", "foreign"], "fingerprint"),
        (["--valid", "narrow"], "has 2 streams"),
        (["--valid-split", "dev"], "needs --valid"),
        (["optim.rate=1"], "unknown key 'optim.rate'"),
        (["batch_size=7"], "multiple of 2"),
        (["lm=./nowhere"], "can't load the LM './nowhere'"),
        (["lm=./short", "scratch.layers=1"], "need lm=scratch"),
        (["lm=./short", "--random-init"], "positions, but the LM has 8"),
        (["lm=./encoder", "--random-init"], "it is an encoder"),
        (["lm=./untokenized"], "can't load the LM './untokenized'"),
    ],
)
def test_bad_input_gets_one_message(
    qspt, tokens, make_tokens, qwen_checkpoint, tmp_path, monkeypatch, words, message
):
    monkeypatch.chdir(tmp_path)
    make_tokens(tmp_path / "splits", splits=("train", "test"))
    make_tokens(tmp_path / "mute", [None])
    make_tokens(tmp_path / "foreign", max_frame_length=2)
    make_tokens(tmp_path / "narrow", n_q=2)
    shutil.copytree(qwen_checkpoint, "untokenized", ignore=shutil.ignore_patterns("tokenizer*"))
    shape = {"hidden_size": 24, "num_hidden_layers": 1, "max_position_embeddings": 8}
    for name, kind in [("short", "gpt2"), ("encoder", "bert")]:
        Path(name).mkdir()
        Path(name, "config.json").write_text(json.dumps({"model_type": kind, **shape}))
    status, out, err = qspt("train-slm", "tiny", "--data", tokens, "--out", "run", *words)
    assert (status, out) == (2, "")
    assert message in err and len(err.splitlines()) == 1
    assert not Path("run/.run.json").exists()


def test_a_bf16_checkpoint_without_masters_resumes(train, tmp_path, metrics):
    """Such a checkpoint has float32 weights and plain AdamW's state, as one in fp32 has."""
    for run in ("exact", "low"):
        assert train(tmp_path / run, "--steps", 6)[0] == 0
    record = tmp_path / "low" / ".run.json"
    record.write_text(record.read_text().replace("fp32", "bf16"))
    assert train(tmp_path / "exact", "--steps", 9)[0] == 0
    assert train(tmp_path / "low", "--steps", 9, "precision=bf16")[0] == 0
    exact, low = (metrics(tmp_path / run)[-1]["train/loss"] for run in ("exact", "low"))
    assert low == pytest.approx(exact, rel=2e-3)
