"""What only a GPU runs: CUDA graphs, the compiled step, and training with NCCL."""

import numpy as np
import pytest
import torch

from qspt.data.token_dataset import TokenDataset
from qspt.slm import Sampling, SpeechLM
from qspt.slm.generation import Request, generate_speech, generate_text

pytestmark = pytest.mark.gpu


def test_graphs_with_refilled_slots_give_what_a_processor_gives(
    qwen_checkpoint, pretrained, make_network, monkeypatch
):
    network, random = make_network(pretrained(qwen_checkpoint)[0]), np.random.default_rng(0)
    layout, sizes = network.layout, random.integers(1, 90, (70, 2)).tolist()
    network.audio_heads[0].bias.data[layout.speech_end] = -3
    asr = [Request(layout.asr_prompt(random.integers(9, size=(1, size))), cap) for size, cap in sizes]
    tts = [Request(layout.tts_prompt(random.integers(300, size=size)), cap) for size, cap in sizes]

    def generate(device):
        network.to(device)
        return generate_text(network, asr, 300, 32) + generate_speech(network, tts, Sampling(), 32)

    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    same = [np.array_equal(a.values, b.values) for a, b in zip(generate("cpu"), generate("cuda"))]
    assert sum(same) >= len(same) - 2  # Rounding may tip a near tie.
    assert len(replays) > 100


def test_bf16_training_learns_rows_by_heart_and_resumes(
    qspt, qwen_checkpoint, tokens, level_codec, tmp_path, metrics
):
    words = [
        "train-slm",
        "paper+voice",
        "--data",
        tokens,
        "--valid",
        tokens,
        "--out",
        tmp_path,
        "--codec",
        level_codec,
    ]
    words += [f"lm={qwen_checkpoint}", "batch_size=12", "micro_batch_size=6", "loop.fast_kernels=false"]
    words += ["optim={lr: 0.01, warmup_steps: 5, decay_steps: 150}", "voice.seconds=0.2", "recompute=true"]
    for steps in (20, 150):
        status, _, err = qspt(*words, "--steps", steps)
        assert status == 0 and "enough for: plain" in err, err
    assert metrics(tmp_path)[-1]["valid/asr_wer"] == 0
    model, rows = SpeechLM.from_pretrained(tmp_path, level_codec), list(TokenDataset(tokens))
    assert (model.network.device.type, model.network.lm.dtype) == ("cuda", torch.bfloat16)
    for row, speech in zip(rows, model.speak([row.text for row in rows], Sampling(temperature=0))):
        assert np.array_equal(speech.tokens.codes, row.tokens.codes)
    streamed = np.concatenate(list(model.stream(rows[1].text, Sampling(temperature=0))))
    np.testing.assert_allclose(streamed, model.codec.decode([rows[1].tokens])[0], atol=1e-6)


@pytest.mark.parametrize(("config", "overlay"), [("zero2", ""), ("zero3", "+lora"), ("zero3-offload", "")])
def test_zero_on_one_card_follows_plain_training(
    qspt, launch, qwen_checkpoint, tokens, tmp_path, metrics, config, overlay
):
    words = [f"paper{overlay}", "--data", tokens, "--valid", tokens, "--steps", 8, f"lm={qwen_checkpoint}"]
    words += ["batch_size=12", "micro_batch_size=4", "optim={lr: 0.003, warmup_steps: 0}", "loop.log_every=1"]
    words += ["loop.trackers=[]", "loop.valid_transcripts=2", f"loop.fast_kernels={config == 'zero2'}"]
    assert qspt("train-slm", *words, "loop.fast_kernels=false", "--out", tmp_path / "plain")[0] == 0
    launch(config, *words, "--out", tmp_path / "zero", processes=1)
    plain, zero = (
        [row.get("train/loss") or row["valid/loss"] for row in metrics(tmp_path / run)]
        for run in ("plain", "zero")
    )
    assert zero == pytest.approx(plain, rel=0.02) and zero[-1] < 0.95 * zero[0]
