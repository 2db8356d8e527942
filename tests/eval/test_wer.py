import shutil

import jiwer
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import HubertForCTC, Wav2Vec2Processor

from qspt.core.errors import InputError
from qspt.eval.judges.asr import AsrJudge
from qspt.eval.metrics.wer import Wer, plain_text
from qspt.eval.statistics import estimate


@pytest.fixture(scope="module")
def wer(scoring):
    return Wer(scoring("wer"))


@pytest.fixture(scope="module")
def whisper():
    return AsrJudge("openai/whisper-tiny", "en")


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("“Well,” she said—'GO!'", "well she said go"),
        ("We\u2019re well-known; they were.", "we're well known they were"),
        ("Café 42 + नमस्ते", "café 42 + नमस्ते"),
    ],
)
def test_only_case_and_punctuation_are_ignored(text, plain):
    assert plain_text(text) == plain


def sentences(least):
    return st.lists(st.sampled_from(["red", "green", "blue"]), min_size=least, max_size=6).map(" ".join)


@given(st.lists(st.tuples(sentences(1), sentences(0)), min_size=1, max_size=5))
def test_the_value_is_jiwers_corpus_level_rate(wer, pairs):
    scores = [wer.scores(heard.upper(), f"{text}.")["wer"] for text, heard in pairs]
    expected = 100 * jiwer.wer(*map(list, zip(*pairs)))
    assert estimate(scores, np.zeros(len(pairs), int)).value == pytest.approx(expected)


def test_whispers_normaliser_also_forgives_spelling_and_numerals(wer):
    scores = wer.scores("Mr. Day's 20 color", "MISTER DAY'S TWENTY COLOUR")
    assert (scores["wer"].details["errors"], scores["wer"].weight) == (3, 4)
    assert scores["wer_whisper"].total == 0


def test_words_heard_in_a_clip_without_any_are_insertions(wer):
    scores = [wer.scores("a b", "")["wer"], wer.scores("c d", "c d")["wer"]]
    assert estimate(scores, np.arange(2)).value == 100


def test_a_hubert_judge_equals_transformers_on_a_whole_long_clip(wer, hubert):
    wave = np.random.default_rng(0).normal(0, 0.1, 33 * 16_000).astype(np.float32)
    processor, model = Wav2Vec2Processor.from_pretrained(hubert), HubertForCTC.from_pretrained(hubert)
    with torch.no_grad():
        ids = model(**processor(wave, sampling_rate=16_000, return_tensors="pt")).logits.argmax(-1)
    assert ids.shape[1] > 32 * 50
    assert wer.measure(wave, None) == processor.batch_decode(ids)[0] != ""


def test_the_fast_layers_give_transformers_logits(wer, hubert):
    wave = torch.randn(1, 24_000, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        expected = HubertForCTC.from_pretrained(hubert)(wave).logits
        torch.testing.assert_close(wer.judge.model(wave.to(wer.judge.device)).logits.cpu(), expected)


def test_a_judges_fingerprint_follows_its_weights(wer, hubert, tmp_path):
    copy = shutil.copytree(hubert, tmp_path / "copy")
    assert AsrJudge(str(copy), "en").protocol()["fingerprint"] == wer.protocol()["fingerprint"]
    weights = torch.load(copy / "pytorch_model.bin")
    torch.save({**weights, "lm_head.bias": weights["lm_head.bias"] + 1}, copy / "pytorch_model.bin")
    assert AsrJudge(str(copy), "en").protocol()["fingerprint"] != wer.protocol()["fingerprint"]


def test_a_judge_without_a_ctc_head_is_refused(hubert, tmp_path):
    copy = shutil.copytree(hubert, tmp_path / "copy")
    weights = torch.load(copy / "pytorch_model.bin")
    torch.save({k: v for k, v in weights.items() if "lm_head" not in k}, copy / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"lm_head.*--asr-judge"):
        AsrJudge(str(copy), "en")


def test_wav2vec2_and_whisper_understand_real_speech(read_aloud, whisper):
    rows = read_aloud[10:13]
    for judge, bound in [(AsrJudge("facebook/wav2vec2-base-960h", "en"), 0.15), (whisper, 0.3)]:
        heard = [plain_text(judge.transcribe(row.read(16_000))) for row in rows]
        assert jiwer.wer([plain_text(row.text) for row in rows], heard) < bound


def test_whisper_hears_what_comes_after_30_seconds(read_aloud, whisper):
    long, last = read_aloud[-1], read_aloud[11]
    assert long.seconds() > 30
    heard = plain_text(whisper.transcribe(np.concatenate([long.read(16_000), last.read(16_000)])))
    assert jiwer.wer(plain_text(f"{long.text} {last.text}"), heard) < 0.25
    assert heard.split()[-1] == plain_text(last.text).split()[-1]


def test_an_unknown_whisper_language_is_refused():
    with pytest.raises(InputError, match="--whisper-language 'elvish'"):
        AsrJudge("openai/whisper-tiny", "elvish")
