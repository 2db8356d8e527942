"""The codec that ships in the package."""

import json
from pathlib import Path

import jiwer
import numpy as np
import pystoi
import pytest

from qspt.codec import load_codec
from qspt.codec.loading import NAMED
from qspt.codec.training.config import PRESETS, TrainSettings
from qspt.core.config import load_preset
from qspt.data import open_corpus
from qspt.eval.judges.asr import AsrJudge
from qspt.scripts.demo.corpus import BUNDLED

FOLDER = Path(NAMED["qspt-mini"])


@pytest.fixture(scope="module")
def mini():
    return load_codec("qspt-mini", "cpu")


def test_it_is_small_has_the_papers_format_and_is_what_its_card_and_preset_say(qspt, mini):
    assert (FOLDER / "model.safetensors").stat().st_size <= 25_000_000
    facts = json.loads(qspt("info", "qspt-mini", "--json")[1])
    assert (facts["frame_rate"], facts["bitrate"]) == (6.25, 618.75)
    assert facts["codebook_sizes"] == [32_768, *[4_096] * 7]
    # Datasets name this codec and hold its fingerprint, so other weights would lock them out.
    assert facts["fingerprint"] == "c4f76dee478a6e14"
    assert facts["fingerprint"] in (FOLDER / "README.md").read_text(encoding="utf-8")
    assert mini.saved.model == load_preset(TrainSettings, PRESETS, "mini").model


def test_speech_that_it_never_heard_survives_and_a_batch_changes_no_code(mini):
    rows = [row for row in open_corpus(BUNDLED, "test") if len(row.text.split()) == 3][:4]
    waves = [row.read(16_000) for row in rows]
    tokens = mini.encode(waves, 16_000)
    shortest = np.argmin(list(map(len, waves)))
    assert np.array_equal(mini.encode([waves[shortest]], 16_000)[0].codes, tokens[shortest].codes)
    decoded = mini.decode(tokens, sample_rate=16_000)
    original, made = np.concatenate(waves), np.concatenate([d[: len(w)] for d, w in zip(decoded, waves)])
    assert pystoi.stoi(original, made, 16_000) > 0.75


def test_the_first_stream_alone_carries_the_words(mini, real_speech):
    rows = [row for row in open_corpus(real_speech / "LibriSpeech" / "test-clean") if 4 < row.seconds() < 6][
        :4
    ]
    tokens = mini.encode([row.read(16_000) for row in rows], 16_000, n_q=1)
    judge = AsrJudge("facebook/wav2vec2-base-960h", "en")
    heard = [judge.transcribe(wave) for wave in mini.decode(tokens, sample_rate=16_000)]
    assert jiwer.wer([row.text for row in rows], heard) < 0.4  # Mimi's first stream gives about 1.
