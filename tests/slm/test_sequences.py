from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qspt.slm.batches import add_noise, count_targets, micro_batches, rows_at
from qspt.slm.delay import EMPTY, apply_delay, undo_delay
from qspt.slm.layout import SPEECH, Layout
from qspt.slm.settings import NoiseSettings
from qspt.slm.tokenizer import train_tokenizer

LAYOUT = Layout(codebook_sizes=(100, 50), text_end=7)
_ = EMPTY


@given(st.integers(1, 9), st.integers(1, 12))
def test_delay_pattern_equals_a_plain_loop_and_comes_back(streams, frames):
    codes = np.arange(streams * frames).reshape(streams, frames)
    delayed = apply_delay(codes, end=999)
    for step in range(len(delayed)):
        for stream in range(streams):
            frame = step - stream
            outside = 999 if (stream, frame) == (0, frames) else EMPTY
            assert delayed[step, stream] == (codes[stream, frame] if 0 <= frame < frames else outside)
    assert (delayed[-1] != EMPTY).any()
    assert np.array_equal(undo_delay(delayed), codes)


def test_asr_reads_the_first_stream_and_scores_only_the_text():
    inputs, targets = LAYOUT.asr_sample([3], np.array([[10, 11], [20, 21]]))
    assert inputs.tolist() == [[0, _, _, _], [_, _, 10, _], [_, _, 11, _], [1, _, _, _], [_, 3, _, _]]
    assert targets.tolist() == [[_] * 4] * 3 + [[_, 3, _, _], [_, 7, _, _]]


def test_tts_scores_only_the_delayed_streams():
    inputs, targets = LAYOUT.tts_sample([3], np.array([[10, 11], [20, 21]]))
    assert inputs.tolist() == [[2, _, _, _], [_, 3, _, _], [3, _, _, _], [_, _, 10, _], [_, _, 11, 20]]
    assert targets.tolist() == [[_] * 4] * 2 + [[_, _, 10, _], [_, _, 11, 20], [_, _, 100, 21]]


@given(st.integers(1, 30), st.integers(1, 40))
def test_every_epoch_holds_every_row_once(size, count):
    stream = [row for step in range(1, 2 * size + 1) for row in rows_at(step, count, size, [0])]
    assert (np.sort(np.reshape(stream, (-1, size))) == np.arange(size)).all()


def test_epochs_differ_in_order():
    assert rows_at(1, 20, 20, [0]) != rows_at(2, 20, 20, [0])


@given(st.lists(st.integers(1, 30), min_size=1, max_size=20), st.integers(1, 6), st.integers(1, 5))
def test_processes_make_equally_many_passes_and_score_each_sample_once(lengths, size, processes):
    samples = [LAYOUT.asr_sample([1], np.zeros((2, length), int)) for length in lengths]
    shares = [micro_batches(samples, size, rank, processes) for rank in range(processes)]
    assert len({len(share) for share in shares}) == 1
    groups = [group for one_pass in zip(*shares) for group in one_pass]
    assert all(1 <= len(group) * len(group[0].inputs) <= size * (max(lengths) + 3) for group in groups)
    scored = [sample for group in groups for sample in group if count_targets([sample]).any()]
    assert Counter(map(id, scored)) == Counter(map(id, samples))
    assert [len(sample.inputs) - 3 for sample in scored] == sorted(lengths, reverse=True)


def test_noise_changes_its_share_of_input_codes_and_nothing_else():
    clean = LAYOUT.tts_sample([3, 4], np.zeros((2, 2000), int))
    noisy = add_noise(clean, LAYOUT, NoiseSettings(drop=0.2, replace=0.5), np.random.default_rng(0))
    codes = (clean.inputs == 0) & (np.arange(4) >= SPEECH)
    assert np.array_equal(noisy.inputs[~codes], clean.inputs[~codes])
    assert np.array_equal(noisy.targets, LAYOUT.tts_sample([3, 4], np.zeros((2, 2000), int)).targets)
    assert (noisy.inputs[codes] == EMPTY).mean() == pytest.approx(0.2, abs=0.03)
    assert (noisy.inputs[codes] > 0).mean() == pytest.approx(0.4, abs=0.03)
    assert noisy.inputs[:, SPEECH:].max(axis=0).tolist() == [99, 49]


@given(st.text())
def test_a_trained_tokenizer_spells_any_text(text):
    tokenizer = train_tokenizer(["one two", "two one"], 300)
    text = " ".join(f"{text} <|end|>".split())
    [tokens] = tokenizer.encode([text])
    assert tokenizer.end not in tokens
    assert tokenizer.decode(tokens) == text
