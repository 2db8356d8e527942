import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from torch.nn import functional as F
from transformers import AutoConfig, Qwen3_5ForConditionalGeneration

from qspt.core.config import load_preset
from qspt.slm import Sampling
from qspt.slm.backbone import lm_from_config, published_shape
from qspt.slm.batches import count_targets
from qspt.slm.delay import EMPTY, apply_delay
from qspt.slm.generation import Request, generate_speech, generate_text
from qspt.slm.kernels import lean_kernels
from qspt.slm.layout import SPEECH, TEXT, pad
from qspt.slm.settings import PRESETS, TrainSettings
from qspt.slm.trainer import joint_loss

PLAIN = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "plain_slm.py"))
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.3}
OTHERS = {
    "gpt2": {"num_attention_heads": 2, "bos_token_id": 0, "eos_token_id": 0},  # Absolute positions.
    # Scaled embeddings, capped logits and a sliding window.
    "gemma2": {"intermediate_size": 32, "head_dim": 8, "final_logit_softcapping": 2.0, "sliding_window": 4},
    "mamba": {},  # No attention at all.
    "qwen2": {"intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 4},
    "qwen3": {"intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8},
}


@pytest.fixture(scope="module", params=["qwen", "smol", *OTHERS])
def network(request, qwen_checkpoint, pretrained, make_network):
    if request.param in OTHERS:
        torch.manual_seed(0)
        return make_network(
            lm_from_config(AutoConfig.for_model(request.param, **SMALL, **OTHERS[request.param]))
        )
    lm, tokenizer = pretrained({"qwen": qwen_checkpoint, "smol": SMOL}[request.param])
    return make_network(lm, tokenizer.end)


def examples(layout):
    generator = np.random.default_rng(0)
    return [
        (
            generator.integers(3, 60, tokens).tolist(),
            generator.integers(layout.stream_sizes, size=(frames, 4)).T,
        )
        for tokens, frames in [(2, 9), (7, 1), (4, 5)]
    ]


@torch.no_grad()
def plain_logits(network, sequence):
    """Every head's logits at every position of one sequence, with no batch, padding or cache."""
    tables = [network.markers, network.lm.get_input_embeddings(), *network.audio_tables]
    embedded = [
        sum(table(torch.tensor(value)) for table, value in zip(tables, position) if value != EMPTY)
        for position in sequence.tolist()
    ]
    output = network.lm(inputs_embeds=torch.stack(embedded)[None], output_hidden_states=True, use_cache=False)
    return [output.logits[0], *(head(output.hidden_states[-1][0]) for head in network.audio_heads)]


def test_batched_loss_equals_a_plain_loop_over_samples(network):
    layout = network.layout
    samples = [build(*row) for row in examples(layout) for build in (layout.asr_sample, layout.tts_sample)]
    expected = torch.zeros(5)
    for inputs, targets in samples:
        for head, logits in enumerate(plain_logits(network, inputs)):
            for position, target in enumerate(targets[:, TEXT + head]):
                if target != EMPTY:
                    expected[head] -= F.log_softmax(logits[position], dim=0)[target]
    with torch.no_grad(), lean_kernels():
        sums = network(*(torch.from_numpy(pad(part)) for part in zip(*samples)))
    torch.testing.assert_close(sums, expected, rtol=1e-4, atol=0)


def test_batched_cached_text_is_each_prompts_likeliest(network):
    layout = network.layout
    requests = [
        Request(layout.asr_prompt(codes), cap) for (_, codes), cap in zip(examples(layout), [2, 5, 3])
    ]
    for request, (tokens, reason) in zip(requests, generate_text(network, requests, vocabulary=60)):
        sequence = np.concatenate([request.prompt, layout.positions(TEXT, tokens)])
        *likeliest, after = (
            plain_logits(network, sequence)[0][len(request.prompt) - 1 :, :60].argmax(-1).tolist()
        )
        assert tokens.tolist() == likeliest
        assert reason == ("end" if after == layout.text_end else "length")
        assert reason == "end" or len(tokens) == request.cap


def test_batched_cached_speech_is_each_prompts_likeliest(network):
    layout = network.layout
    requests = [Request(layout.tts_prompt(text), cap) for (text, _), cap in zip(examples(layout), [5, 1, 3])]
    for request, (codes, _) in zip(requests, generate_speech(network, requests, Sampling(temperature=0))):
        steps = layout.positions(SPEECH, apply_delay(codes, layout.speech_end))
        _, *heads = plain_logits(network, np.concatenate([request.prompt, steps]))
        for stream, (logits, size) in enumerate(zip(heads, layout.stream_sizes)):
            likeliest = logits[len(request.prompt) - 1 + stream :, :size].argmax(-1)
            assert codes[stream].tolist() == likeliest[: codes.shape[1]].tolist()


@pytest.mark.parametrize("size", [1, 4, 9])
def test_rows_that_refill_a_batch_get_what_the_plain_loop_gives(
    qwen_checkpoint, pretrained, make_network, monkeypatch, size
):
    monkeypatch.setattr("qspt.slm.decoding.slots.COLUMNS", 8)
    network, random = make_network(pretrained(qwen_checkpoint)[0], text_end=999), np.random.default_rng(0)
    layout, sizes = network.layout, random.integers(1, 12, (14, 2)).tolist()
    network.audio_heads[0].bias.data[layout.speech_end] = -1e4
    asr = [Request(layout.asr_prompt(random.integers(9, size=(1, count))), cap) for count, cap in sizes]
    tts = [Request(layout.tts_prompt(random.integers(300, size=count)), cap) for count, cap in sizes]
    expected = PLAIN["generate_batch"](network, asr, False) + PLAIN["generate_batch"](network, tts, True)
    rows = []
    network.lm.register_forward_pre_hook(
        lambda _, __, given: rows.append(given["inputs_embeds"].shape[:2]), with_kwargs=True
    )
    made = generate_text(network, asr, 320, size) + generate_speech(
        network, tts, Sampling(temperature=0), size
    )
    assert [result.values.tolist() for result in made] == [values.tolist() for values in expected]
    steps = [count for count, positions in rows if positions == 1]
    assert max(steps) <= size and sum(steps) == sum(
        2 * cap + 2 for _, cap in sizes
    )  # None for a finished row.
    if size == 4:  # Without refilling, these batches would be under two thirds full.
        assert np.mean(steps) > 0.8 * size


def test_the_benchmarks_extended_vocabulary_has_the_same_loss(qwen_checkpoint, pretrained, make_network):
    network = make_network(pretrained(qwen_checkpoint)[0])
    for table, head in zip(network.audio_tables, network.audio_heads):
        head.weight, head.bias = table.weight, None  # As the LM ties its own.
    layout = network.layout
    samples = [build(*row) for row in examples(layout) for build in (layout.asr_sample, layout.tts_sample)]
    batch = PLAIN["collate"](samples)
    with lean_kernels():
        means = network(*batch.values()) / torch.tensor(count_targets(samples))
    ours = joint_loss(means, load_preset(TrainSettings, PRESETS, "paper"))
    torch.testing.assert_close(ours, PLAIN["ExtendedLM"](network)(**batch)["loss"])


def test_sampled_speech_does_not_depend_on_its_batch(network):
    requests = [Request(network.layout.tts_prompt(text), 4) for text, _ in examples(network.layout)]
    sampling = Sampling(temperature=1, seed=3)
    for request, together in zip(requests, generate_speech(network, requests, sampling)):
        [alone] = generate_speech(network, [request], sampling)
        assert np.array_equal(together.values, alone.values)
        assert together.stop_reason == alone.stop_reason


@pytest.mark.parametrize(("bias", "frames", "reason"), [(1e4, 1, "end"), (-1e4, 6, "length")])
def test_speech_has_valid_codes_and_from_one_frame_to_the_cap(
    qwen_checkpoint, pretrained, make_network, bias, frames, reason
):
    network = make_network(pretrained(qwen_checkpoint)[0])
    layout = network.layout
    network.audio_heads[0].bias.data[layout.speech_end] = bias
    request = Request(layout.tts_prompt([5]), 6)
    results = [
        generate_speech(network, [request], Sampling(temperature=5, seed=seed))[0] for seed in range(3)
    ]
    for codes, stop_reason in results:
        assert (codes.shape, stop_reason) == ((4, frames), reason)
        assert ((codes.T >= 0) & (layout.stream_sizes > codes.T)).all()
    assert len({codes.tobytes() for codes, _ in results}) == 3


def test_sampling_follows_the_tempered_top_k_distribution():
    logits = torch.tensor([1.0, -torch.inf, 2.0, 0.5, 0.0])
    draws = torch.arange(1000, dtype=torch.float64) / 1000
    chosen = Sampling(temperature=0.5, top_k=3).choose(logits.expand(1000, -1), draws)
    expected = torch.tensor([2.0, -torch.inf, 4.0, 1.0, -torch.inf]).softmax(0)
    torch.testing.assert_close(chosen.bincount(minlength=5) / 1000, expected, atol=1e-3, rtol=0)


def test_the_text_model_of_a_multimodal_qwen_checkpoint_is_loaded_whole(qwen_checkpoint, pretrained):
    with safe_open(qwen_checkpoint / "model.safetensors", "pt") as file:
        assert {name.split(".")[1] for name in list(file.keys())} == {"language_model", "visual"}
    lm, _ = pretrained(qwen_checkpoint)
    ids = torch.arange(5, 25)[None]
    expected = Qwen3_5ForConditionalGeneration.from_pretrained(qwen_checkpoint)(ids).logits
    torch.testing.assert_close(lm(ids).logits, expected)
    assert not any("visual" in name for name in lm.state_dict())


@pytest.mark.parametrize(("size", "parameters"), [("4B", 4_205_751_296), ("0.8B", 752_393_024)])
def test_built_in_qwen_shapes_have_the_published_sizes(size, parameters):
    with torch.device("meta"):
        assert lm_from_config(published_shape(f"Qwen/Qwen3.5-{size}")).num_parameters() == parameters


def test_text_that_looks_like_a_pretrained_special_token_stays_text():
    from qspt.slm.tokenizer import load_tokenizer

    tokenizer = load_tokenizer(SMOL)
    [tokens] = tokenizer.encode(["say <|im_end|> and <|endoftext|>"])
    assert not set(tokens) & set(tokenizer.backend.get_added_tokens_decoder())
    assert tokenizer.decode(tokens) == "say <|im_end|> and <|endoftext|>"
