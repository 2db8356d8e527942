"""Input that is longer than any training row, and speech that is streamed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qspt.codec import Codec
from qspt.data import open_corpus
from qspt.data.token_dataset import TokenDataset
from qspt.slm import Sampling, SpeechLM, SpeechStream
from qspt.slm.generation import Generated
from qspt.slm.layout import Layout
from qspt.slm.splitting import split_text, split_wave

GREEDY = Sampling(temperature=0)


@pytest.fixture
def model(memorised, level_codec):
    return SpeechLM.from_pretrained(memorised, level_codec)


def test_text_is_cut_between_sentences_then_clauses_then_words():
    text = "it rained. when the road was dry, we all went on to the old town"
    assert split_text(text, lambda piece: len(piece) <= 24) == [
        "it rained.",
        "when the road was dry,",
        "we all went on",
        "to the old town",
    ]


@given(st.text("ab .,!。", min_size=1, max_size=200), st.integers(1, 30))
def test_no_character_is_lost_and_every_piece_fits(text, most):
    text = " ".join(text.split()) or "a"
    pieces = split_text(text, lambda piece: len(piece) <= most)
    assert "".join(pieces).replace(" ", "") == text.replace(" ", "")
    assert all(0 < len(piece) <= most for piece in pieces)


@given(st.integers(1, 3000), st.integers(1, 400))
def test_no_sample_is_lost_and_every_piece_fits(samples, most):
    wave = np.random.default_rng(0).normal(size=samples)
    pieces = split_wave(wave, most, 100)
    assert np.array_equal(np.concatenate(pieces), wave)
    assert all(0 < len(piece) <= most for piece in pieces)


def test_audio_is_cut_in_its_pauses():
    wave = np.random.default_rng(0).normal(size=2500)
    wave[700:720] = wave[1610:1630] = 0
    cuts = np.cumsum([len(piece) for piece in split_wave(wave, 1000, 100)])
    assert len(cuts) == 3 and not wave[cuts[:2]].any()


def test_long_text_is_spoken_whole_in_order(model, tokens):
    rows = list(TokenDataset(tokens))
    model.config = model.config.model_copy(
        update={"longest_text": len(model.tokenizer.encode(["naïve café"])[0])}
    )
    [speech] = model.speak(["naïve café naïve café"], GREEDY)
    assert np.array_equal(speech.tokens.codes, np.hstack([rows[4].tokens.codes] * 2))
    assert speech.stop_reason == "end"


def test_long_tokens_and_long_audio_are_transcribed_whole_in_order(model, tokens, monkeypatch):
    rows = [row for row in TokenDataset(tokens) if row.tokens.codes.shape[1] >= 6]
    layout, longest = model.config.layout, max(rows, key=lambda row: row.tokens.codes.shape[1])
    thrice = layout.to_tokens(np.hstack([layout.to_streams(longest.tokens)] * 3))
    assert model.transcribe_tokens([thrice])[0].text == " ".join([longest.text.lower()] * 3)

    waves, asked = model.codec.decode([row.tokens for row in rows]), []
    monkeypatch.setattr("qspt.slm.model.split_wave", lambda wave, most, rate: asked.append(most) or waves)
    assert model.transcribe([np.concatenate(waves)], 40) == [" ".join(row.text.lower() for row in rows)]
    assert asked == [4 * longest.tokens.codes.shape[1]]


def test_a_stream_is_the_speech_that_speak_gives(qspt, make_tokens, small, level_codec, tmp_path):
    data = make_tokens(tmp_path / "tokens", max_frame_length=1)
    assert qspt("train-slm", "tiny", "--data", data, "--out", tmp_path / "run", "--steps", 3, *small)[0] == 0
    model = SpeechLM.from_pretrained(tmp_path / "run", level_codec, max_frame_length=1)
    text, sampling = "three two one " * 6, Sampling(seed=4, top_k=99)  # Unseen codes tie for a lower rank.
    [whole], stream = model.speak([text], sampling), model.stream(text, sampling)
    first = next(stream)
    assert stream.stop_reason is None and len(first) < len(whole.wave) / 2
    np.testing.assert_allclose(np.concatenate([first, *stream]), whole.wave, atol=1e-6)
    assert stream.stop_reason == whole.stop_reason


def test_streamed_audio_starts_early_and_is_close_to_a_whole_decoding(make_corpus, mimi, tmp_path):
    [row] = open_corpus(make_corpus(tmp_path, [3.2]))
    [tokens], given_out = mimi.encode([row.read(24_000)], 24_000), []
    frames = (given_out.append(n) or Generated(tokens.codes[:, [n]], "end") for n in range(40))
    stream = SpeechStream(frames, mimi, Layout(codebook_sizes=(2048,) * 8, text_end=0))
    first = next(stream)
    assert (len(given_out), len(first)) == (8, 4 * 1920)
    streamed, [whole] = np.concatenate([first, *stream]), mimi.decode([tokens])
    assert np.linalg.norm(streamed - whole) < 0.1 * np.linalg.norm(whole)


def test_a_stream_follows_the_frames_lengths():
    class Stretching(Codec):
        sample_rate, frame_rate, codebook_sizes, max_frame_length = 100, 10.0, (64,), 4
        encode_waves = weights = None

        def decode_tokens(self, tokens):
            return [np.repeat(item.codes[0] / 64, 5 * item.frame_lengths) for item in tokens]

    layout = Layout(codebook_sizes=(64,), max_frame_length=4, text_end=0)
    streams = np.random.default_rng(0).integers([64, 4], size=(90, 2)).T
    chunks = list(
        SpeechStream((Generated(frame[:, None], "end") for frame in streams.T), Stretching(), layout)
    )
    assert len(chunks) > 3
    np.testing.assert_allclose(
        np.concatenate(chunks), np.repeat(streams[0] / 64, 5 * streams[1] + 5), atol=1e-6
    )
