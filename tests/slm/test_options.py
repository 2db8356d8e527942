"""What `paper` leaves off: LoRA, code features and voice prompts."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from qspt.codec import Tokens
from qspt.core.errors import InputError
from qspt.data import write_wav
from qspt.data.token_dataset import TokenDataset, TokenRow
from qspt.slm import Sampling, SpeechLM, describe_model
from qspt.slm.code_features import describe_codes
from qspt.slm.examples import Examples, write_examples
from qspt.slm.layout import Layout
from qspt.slm.tokenizer import train_tokenizer

GREEDY = Sampling(temperature=0)
BY_HEART = ["batch_size=12", "optim.lr=1e-2", "optim.decay_steps=150", "--steps", 150]


def test_lora_moves_only_adapters_and_speech_weights_and_opens_in_peft(
    qspt, qwen_checkpoint, pretrained, tokens, level_codec, tmp_path
):
    from peft import PeftModel

    run, words = tmp_path / "run", [f"lm={qwen_checkpoint}", "optim.warmup_steps=0", "loop.trackers=[]"]
    assert qspt("train-slm", "tiny+lora", "--data", tokens, "--out", run, "--steps", 4, *words)[0] == 0
    base, saved = pretrained(qwen_checkpoint)[0], load_file(run / "model.safetensors")
    assert all(torch.equal(saved[f"lm.{name}"], weight) for name, weight in base.named_parameters())
    assert saved["audio_heads.0.weight"].any() and describe_model(run)["lora_rank"] == 16
    adapted = {name.split(".")[-3] for name in load_file(run / "adapter_model.safetensors")}
    assert {"in_proj_qkv", "q_proj", "down_proj"} <= adapted and "lm_head" not in adapted

    merged, apart = (SpeechLM.from_pretrained(run, level_codec, merge_lora=merge) for merge in (True, False))
    assert not any("lora" in name for name in merged.network.state_dict())
    merged.save_pretrained(tmp_path / "merged")
    again, ids = SpeechLM.from_pretrained(tmp_path / "merged", level_codec), torch.arange(5, 25)[None]
    before = base(ids).logits
    expected = PeftModel.from_pretrained(base, run)(ids).logits
    assert (expected - before).abs().max() > 0.1
    for model in (merged, apart, again):
        assert_close(model.network.lm(ids).logits, expected, atol=1e-4, rtol=0)
    one, other = (model.speak(["one two"], Sampling(top_k=99))[0].tokens.codes for model in (again, apart))
    assert np.array_equal(one, other)


def test_codes_that_are_near_each_other_have_near_features():
    vectors = torch.randn(300, 6, generator=torch.Generator().manual_seed(0))
    features = describe_codes(torch.cat([vectors, vectors + 0.1]), 127)
    assert torch.cdist(features[300:], features[:300]).argmin(1).tolist() == list(range(300))


@pytest.mark.parametrize("overlay", ["", "+code-features"])
def test_only_code_features_give_unseen_codes_the_meaning_of_their_neighbours(
    qspt, write_tokens, small, level_codec, tmp_path, overlay
):
    def said(code):
        return Tokens(np.array([[code], [0], [0]]), 4, np.ones(1, np.int64))

    words = {
        code: ["one", "two", "three"][code // 16] for code in (*range(13), *range(17, 30), *range(34, 47))
    }
    rows = [TokenRow(str(code), word, None, 0.1, said(code)) for code, word in words.items() if code % 2]
    data = write_tokens(tmp_path / "tokens", rows)
    command = [f"tiny{overlay}", "--data", data, "--out", tmp_path / "run", "--codec", level_codec]
    assert qspt("train-slm", *command, *small, *BY_HEART)[0] == 0
    unseen = [code for code in words if not code % 2]
    model = SpeechLM.from_pretrained(tmp_path / "run", level_codec)
    heard = [text for text, _ in model.transcribe_tokens(list(map(said, unseen)))]
    assert (heard == [words[code] for code in unseen]) == bool(overlay)
    assert all(words.get(s.tokens.codes[0, 0]) == "two" for s in model.speak(["two"], GREEDY))


def test_the_shipped_codecs_give_the_vectors_that_they_decode_from(mimi):
    from qspt.codec import load_codec

    mini = load_codec("qspt-mini", "cpu")
    for codec in (mini, mimi):
        assert tuple(map(len, codec.code_vectors())) == codec.codebook_sizes
    layer = mimi.network.model.quantizer.acoustic_residual_vector_quantizer.layers[1]
    assert_close(mimi.code_vectors()[2][[5, 9]], layer.decode(torch.tensor([[5, 9]]))[0].T)
    first = mini.code_vectors()[0]
    assert len(first.unique(dim=0)) == 32_768 and (first[0] != first[1]).sum() == 1


def test_speech_takes_the_voice_of_its_prompt(qspt, write_tokens, small, level_codec, tmp_path):
    def said(word, voice):
        """The first stream is the word, and the second the voice."""
        return Tokens(np.array([[word] * 4, [voice] * 4, [0] * 4]), 16, np.ones(4, np.int64))

    texts = ["one", "two", "three"]
    rows = [
        TokenRow(f"{w}{v}", text, str(v), 0.4, said(w, v)) for w, text in enumerate(texts) for v in (3, 8)
    ]
    run, data = tmp_path / "run", write_tokens(tmp_path / "tokens", rows)
    words = ["tiny+voice", "voice.seconds=0.2", "--data", data, "--out", run]
    assert qspt("train-slm", *words, *small, *BY_HEART)[0] == 0
    model = SpeechLM.from_pretrained(run, level_codec)
    for voice in (3, 8):
        [prompt], [expected] = (model.codec.decode([said(word, voice)]) for word in (0, 1))
        assert np.array_equal(model.speak(["two"], GREEDY, prompt, 40)[0].wave, expected)
        write_wav(tmp_path / "voice.wav", prompt, 40)
        options = ["--voice", tmp_path / "voice.wav", "--out", tmp_path / "a.wav", "--codec", level_codec]
        assert qspt("speak", run, "two", *options, "--top-k", 1)[0] == 0
        assert np.array_equal(model._wave(tmp_path / "a.wav", None), expected)
    assert model.speak(["three"], GREEDY)[0].tokens.codes[0].tolist() == [2] * 4  # No prompt is needed.


def test_a_voice_prompt_comes_from_another_row_of_the_same_speaker(write_tokens, tmp_path):
    speakers = ["a", "b", "a", None, "c", None, "b", "a"]
    rows = [
        TokenRow(
            str(row),
            "one",
            speaker,
            0.5,
            Tokens(np.array([[row] * 5, range(5), [0] * 5]), 20, np.ones(5, int)),
        )
        for row, speaker in enumerate(speakers)
    ]
    layout, random = (
        Layout(codebook_sizes=(50, 11, 7), max_frame_length=4, text_end=0),
        np.random.default_rng(0),
    )
    data, path = TokenDataset(write_tokens(tmp_path / "tokens", rows)), tmp_path / "rows.arrow"
    write_examples(path, data, layout, train_tokenizer(["one"], 300), "lower")
    examples = Examples(path, layout)
    drawn = {row: [examples.voice(row, 2, random) for _ in range(40)] for row in range(8)}
    sources = {row: {None if v is None else v[0, 0] for v in voices} for row, voices in drawn.items()}
    assert sources == {0: {2, 7}, 1: {6}, 2: {0, 7}, 3: {None}, 4: {None}, 5: {None}, 6: {1}, 7: {0, 2}}
    assert {tuple(voice[1]) for voice in drawn[1]} == {(0, 1), (1, 2), (2, 3), (3, 4)}


def test_options_that_lack_their_input_are_refused(
    qspt, tokens, write_tokens, memorised, level_codec, tmp_path
):
    anonymous = write_tokens(
        tmp_path / "tokens", [row._replace(speaker=None) for row in TokenDataset(tokens)]
    )
    for preset, data, message in [
        ("tiny+voice", anonymous, "need speakers"),
        ("tiny+code-features", tokens, "give it again with --codec"),
        ("tiny+lora", tokens, "Name a pretrained one"),
    ]:
        status, _, err = qspt("train-slm", preset, "--data", data, "--out", tmp_path / "run")
        assert status == 2 and message in err
    with pytest.raises(InputError, match="takes no voice prompt"):
        SpeechLM.from_pretrained(memorised, level_codec).speak(["one"], voice=np.zeros(8), voice_rate=40)


def test_a_run_from_before_these_settings_resumes(qspt, tokens, small, level_codec, tmp_path):
    def forget(name, keys):
        values = json.loads((tmp_path / name).read_text())
        (tmp_path / name).write_text(
            json.dumps({key: value for key, value in values.items() if key not in keys})
        )

    words = ["train-slm", "tiny", "--data", tokens, "--out", tmp_path, *small]
    assert qspt(*words, "--steps", 1)[0] == 0
    forget(".run.json", ["lora", "voice", "code_features"])
    forget(
        "config.json",
        ["lora", "voice_frames", "code_features", "precision", "longest_frames", "longest_text"],
    )
    assert SpeechLM.from_pretrained(tmp_path, level_codec).speak(["one"])[0].wave.size
    assert qspt(*words, "--steps", 2, "voice.seconds=1")[0] == 2
    assert qspt(*words, "--steps", 2)[0] == 0
