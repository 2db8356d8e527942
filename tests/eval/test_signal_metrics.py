import sys
from importlib.metadata import distribution
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr
from pesq import pesq
from pystoi import stoi

from qspt.data import Utterance, open_corpus
from qspt.eval.cache import Cache
from qspt.eval.metrics import METRICS
from qspt.eval.scorer import Scorer, Trial, read_recording
from qspt.eval.settings import Scoring

DNSMOS = ["ovrl_mos", "sig_mos", "bak_mos", "p808_mos"]


def score(names, clips, folder, workers=1):
    """`clips` are pairs of a row and how to read the output for it."""
    scorer = Scorer([METRICS.get(name, name)(Scoring()) for name in names], workers)
    return [scores for [scores] in scorer.score([Trial(row, [read]) for row, read in clips], Cache(folder))]


@pytest.fixture
def babble(plugins):
    from published_layouts import babble

    return babble


def noisy(row):
    wave = read_recording(row)
    return wave + np.random.default_rng(0).normal(0, 0.02, len(wave)).astype(np.float32)


def test_pesq_and_stoi_equal_their_libraries(tones, tmp_path):
    rows = list(open_corpus(tones))
    names = ["pesq_wb", "pesq_nb", "pesq_nb_16k", "stoi"]
    for row, scores in zip(rows, score(names, [(row, noisy) for row in rows], tmp_path, workers=2)):
        pair = read_recording(row), noisy(row)
        narrow = [soxr.resample(wave, 16_000, 8000) for wave in pair]
        expected = [pesq(16_000, *pair, "wb"), pesq(8000, *narrow, "nb"), pesq(16_000, *pair, "nb")]
        assert [scores[name].total for name in names] == pytest.approx([*expected, stoi(*pair, 16_000)])


def test_a_short_output_is_padded_and_a_short_recording_is_a_failure(tones, make_corpus, tmp_path):
    row, brief = next(iter(open_corpus(tones))), next(iter(open_corpus(make_corpus(tmp_path, [0.2]))))
    clips = [(row, lambda row: read_recording(row)[:9600]), (brief, noisy)]
    halved, failed = score(["pesq_wb", "stoi"], clips, tmp_path / "cache")
    wave = read_recording(row)
    assert halved["stoi"].total == pytest.approx(stoi(wave, np.pad(wave[:9600], (0, 9600)), 16_000))
    assert "1/4 of a second" in failed["pesq_wb"].failure
    assert "0.4 s" in failed["stoi"].failure


@pytest.mark.parametrize("seconds", [1.5, 1.1, 1.9])
def test_mcd_equals_pymcd_whichever_clip_is_longer(babble, seconds, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pkg_resources", SimpleNamespace(get_distribution=distribution))
    from pymcd.mcd import Calculate_MCD

    paths = [str(tmp_path / name) for name in ("recording.wav", "output.wav")]
    soundfile.write(paths[0], babble(1.5), 16_000)
    soundfile.write(paths[1], babble(seconds) + babble(seconds, seed=2) / 4, 16_000)
    recording, output = (Utterance("clip", path) for path in paths)
    [scores] = score(["mcd"], [(recording, lambda _: read_recording(output))], tmp_path / "cache")
    assert scores["mcd"].total == pytest.approx(Calculate_MCD("plain").calculate_mcd(*paths), rel=1e-6)


def test_long_audio_that_overruns_pesqs_arrays_costs_one_score(tones, tmp_path):
    time = np.arange(70 * 20_000) / 16_000
    soundfile.write(tmp_path / "long.wav", 0.3 * np.sin(2 * np.pi * 440 * time) * (time % 1.25 < 0.6), 16_000)
    rows = [Utterance("long", str(tmp_path / "long.wav")), next(iter(open_corpus(tones)))]
    long, after = score(["pesq_nb"], [(row, read_recording) for row in rows], tmp_path / "cache")
    # What the overrun does depends on the compiler.
    assert long["pesq_nb"].failure is None or "crashed" in long["pesq_nb"].failure
    assert after["pesq_nb"].total == pytest.approx(4.549, abs=1e-3)


def test_a_crash_or_a_nan_fails_one_clip_and_is_tried_again_next_time(plugins, tones, tmp_path):
    from fragile import Fragile

    clips = [(row, read_recording) for row in open_corpus(tones)]
    scores = [s["fragile"] for s in score([Fragile], clips, tmp_path)]
    causes = [None, "its process crashed (Killed)", None, "the score is not a number"]
    assert [s.failure and s.failure.replace(": 9", "") for s in scores] == causes
    assert scores[2].total == 1.2
    assert sum(len(file.read_text().splitlines()) for file in tmp_path.iterdir()) == 2


def test_a_measure_of_the_wrong_form_fails_and_is_not_cached_but_numpys_numbers_serve(
    plugins, tones, tmp_path
):
    from fragile import Fragile

    clips, answers = [(next(iter(open_corpus(tones))), read_recording)], [0.5, [np.float32(0.5)]]
    kind = type("Own", (Fragile,), {"in_worker": False, "measure": lambda *_: answers.pop(0)})
    first, second = (score([kind], clips, tmp_path)[0]["fragile"] for _ in range(2))
    assert "must return a list" in first.failure and (second.total, second.failure) == (0.5, None)


@pytest.fixture(scope="module")
def dnsmos():
    return METRICS["dnsmos"](Scoring())


@pytest.mark.parametrize("seconds", [3.3, 9.5])
def test_dnsmos_equals_speechmos(dnsmos, babble, seconds):
    from speechmos.dnsmos import run

    expected = run(babble(seconds), 16_000)
    assert dnsmos.measure(babble(seconds), None) == pytest.approx([expected[k] for k in DNSMOS], abs=1e-4)


def test_dnsmos_scores_the_windows_that_speechmos_drops(dnsmos, babble):
    from speechmos.dnsmos import run

    wave = babble(18.2)
    windows = [run(wave[16_000 * start :][:144_160], 16_000) for start in range(9)]
    expected = [np.mean([window[key] for window in windows]) for key in DNSMOS]
    assert dnsmos.measure(wave, None) == pytest.approx(expected, abs=1e-4)


def test_dnsmos_equals_speechmos_on_real_speech(dnsmos, read_aloud):
    from speechmos.dnsmos import run

    wave = next(row for row in read_aloud if row.seconds() > 5.5).read(16_000)
    expected = run(wave, 16_000)
    assert dnsmos.measure(wave, None) == pytest.approx([expected[key] for key in DNSMOS], abs=1e-4)
