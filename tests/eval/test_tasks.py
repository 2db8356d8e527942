import json
import shutil
import subprocess
import sys

import jiwer
import numpy as np
import pytest
import soundfile
from pystoi import stoi

from qspt.codec import load_codec
from qspt.data import open_corpus, read_audio
from qspt.data.audio import AudioError
from qspt.eval.judges.running import WaveJudge
from qspt.eval.metrics.wer import Wer, plain_text
from qspt.eval.tasks import evaluate_audio, evaluate_codec

pytestmark = pytest.mark.usefixtures("plugins")
CODEC = "companding:Companding"


@pytest.fixture
def heard(monkeypatch):
    """The length of each clip that the judge listens to."""
    lengths, measure = [], Wer.measure

    def counting(self, wave, reference):
        lengths.append(len(wave))
        return measure(self, wave, reference)

    monkeypatch.setattr(Wer, "measure", counting)
    return lengths


@pytest.fixture
def audio(tones, tmp_path):
    """A system that halves each recording's level."""
    (tmp_path / "quiet").mkdir()
    for row in open_corpus(tones):
        soundfile.write(tmp_path / "quiet" / f"{row.id}.wav", row.read(24_000) / 2, 24_000)
    return tmp_path / "quiet"


def test_eval_codec_gives_every_metric_by_default(qspt, make_corpus, judged, tmp_path, results, lines):
    corpus, out = make_corpus(tmp_path / "corpus", [1.2, 1.2]), tmp_path / "out"
    status, printed, _ = qspt(
        "eval", "codec", corpus, "--codec", CODEC, "--name", "bits", "--out", out, *judged
    )
    assert status == 0 and "bits, n_q = 8" in printed and not (out / "failures.jsonl").exists()
    assert list(results(out)) == ["format_version", "protocol", "systems"]
    truth, one, eight = systems = results(out)["systems"]
    assert [(s["name"], s["n_q"]) for s in systems] == [("Ground truth", None), ("bits", 1), ("bits", 8)]
    assert (one["bitrate"], eight["bitrate"], eight["frame_rate"]) == (16_000, 128_000, 16_000)
    assert list(truth["metrics"]) == [
        *("wer", "wer_whisper", "pesq_nb", "pesq_nb_16k", "pesq_wb", "stoi", "mcd", "sim", "utmos"),
        *("dnsmos", "dnsmos_sig", "dnsmos_bak", "dnsmos_p808"),
    ]
    for score in eight["metrics"].values():
        assert list(score) == ["value", "low", "high", "scored", "failed"]
        assert score["low"] <= score["value"] <= score["high"] and (score["scored"], score["failed"]) == (
            2,
            0,
        )
    assert one["metrics"]["pesq_wb"]["value"] < eight["metrics"]["pesq_wb"]["value"]
    pairs = [
        (row.read(16_000), read_audio(out / "audio/n_q1" / f"{row.id}.wav", 16_000))
        for row in open_corpus(corpus)
    ]
    assert one["metrics"]["stoi"]["value"] == pytest.approx(np.mean([stoi(*pair, 16_000) for pair in pairs]))
    rows = [line for line in lines(out / "utterances.jsonl") if line["n_q"] == 8]
    hypotheses = [plain_text(row["scores"]["wer"]["hypothesis"]) for row in rows]
    expected = 100 * jiwer.wer([row["text"] for row in rows], hypotheses)
    assert eight["metrics"]["wer"]["value"] == pytest.approx(expected)


def test_a_variable_rate_is_measured_from_the_tokens(tones, scoring, tmp_path):
    for _ in ("fresh", "resumed"):
        outcome = evaluate_codec(
            open_corpus(tones), load_codec("companding:Loudness"), tmp_path, scoring("wer")
        )
        _, one, two = outcome.results.systems
        assert one.frame_rate == pytest.approx(2 / 0.3)
        assert (one.bitrate, two.bitrate) == pytest.approx((5 * 2 / 0.3, 7 * 2 / 0.3))


def test_an_interrupted_run_resumes_without_redoing_work(
    tones, scoring, tmp_path, heard, monkeypatch, results
):
    corpus, codec, options = open_corpus(tones), load_codec(CODEC), scoring("wer", workers=1)
    counting = Wer.measure

    def interrupting(*arguments):
        if len(heard) == 5:
            raise KeyboardInterrupt
        return counting(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Wer, "measure", interrupting)
        evaluate_codec(corpus, codec, tmp_path / "out", options)
    assert not (tmp_path / "out/results.json").exists()
    evaluate_codec(corpus, codec, tmp_path / "out", options)
    assert (codec.encoded, len(heard)) == (4, 12)
    evaluate_codec(corpus, codec, tmp_path / "whole", scoring("wer", workers=3, cache=tmp_path / "empty"))
    assert results(tmp_path / "out") == results(tmp_path / "whole")


def test_a_changed_or_repaired_recording_is_done_again(tones, scoring, tmp_path, heard):
    folder = shutil.copytree(tones.parent, tmp_path / "corpus")
    corpus, codec = open_corpus(folder / tones.name), load_codec(CODEC)
    (folder / "clip1.wav").write_text("not audio")
    first = evaluate_codec(corpus, codec, tmp_path / "out", scoring("wer"), n_q=[8])
    assert [failure.id for failure in first.failures] == ["clip1", "clip1"]
    shutil.copy(tones.parent / "clip1.wav", folder)
    soundfile.write(folder / "clip3.wav", read_audio(folder / "clip3.wav", 16_000)[::-1], 16_000)
    heard.clear()
    second = evaluate_codec(corpus, codec, tmp_path / "out", scoring("wer"), n_q=[8])
    assert not second.failures and not (tmp_path / "out/failures.jsonl").exists()
    assert (codec.encoded, sorted(heard)) == (5, [24_000, 24_000, 28_800, 28_800])
    assert first.results.protocol.utterances.digest != second.results.protocol.utterances.digest


def test_another_system_costs_only_its_own_clips(tones, audio, scoring, tmp_path, heard, monkeypatch):
    corpus, options, embedded, embed = open_corpus(tones), scoring("wer", "sim"), [], WaveJudge.__call__
    monkeypatch.setattr(WaveJudge, "__call__", lambda judge, wave: embedded.append(1) or embed(judge, wave))
    codec = evaluate_codec(corpus, load_codec(CODEC), tmp_path / "codec", options, n_q=[8])
    evaluate_audio(corpus, audio, tmp_path / "audio", options)
    again = evaluate_audio(corpus, tmp_path / "codec/audio/n_q8", tmp_path / "again", options)
    assert len(heard) == len(embedded) == 12
    assert again.results.systems[1].metrics == codec.results.systems[1].metrics


def test_a_clip_scores_the_same_alone_and_among_others(tones, audio, scoring, tmp_path, lines):
    alone = tones.with_name("alone.jsonl")
    alone.write_text(tones.read_text().splitlines()[1])
    for corpus in (tones, alone):
        evaluate_audio(
            open_corpus(corpus), audio, tmp_path / corpus.stem, scoring("wer", "sim", "utmos", "mcd")
        )
    together = [
        line["scores"] for line in lines(tmp_path / "manifest/utterances.jsonl") if line["id"] == "clip1"
    ]
    alone.unlink()
    for scores, line in zip(together, lines(tmp_path / "alone/utterances.jsonl"), strict=True):
        assert {k: s["value"] for k, s in scores.items()} == pytest.approx(
            {k: s["value"] for k, s in line["scores"].items()}, abs=1e-5
        )


def test_missing_silent_and_unreadable_files_are_failures(
    qspt, tones, audio, judged, tmp_path, results, lines
):
    (audio / "clip0.wav").unlink()
    soundfile.write(audio / "clip1.wav", np.zeros(24_000), 16_000)
    (audio / "clip2.wav").write_text("not audio")
    out = tmp_path / "out"
    status, _, message = qspt(
        "eval", "audio", tones, "--audio", audio, "--metrics", "wer,pesq_wb", "--out", out, *judged
    )
    assert status == 3 and "3 failed" in message
    failures = lines(out / "failures.jsonl")
    assert [failure["id"] for failure in failures] == ["clip0", "clip1", "clip2"]
    assert all(word in f["cause"] for f, word in zip(failures, ["no such file", "silent", "decoded"]))
    scores = [line["scores"] for line in lines(out / "utterances.jsonl") if line["name"] == "quiet"]
    assert [score["wer"]["errors"] for score in scores[:3]] == [1, 2, 3]
    wer, _, pesq = results(out)["systems"][1]["metrics"].values()
    assert wer["value"] == pytest.approx(100 * (6 + scores[3]["wer"]["errors"]) / 7)
    assert (wer["scored"], wer["failed"], pesq["scored"], pesq["failed"]) == (1, 3, 1, 3)
    assert pesq["value"] == scores[3]["pesq_wb"]["value"] > 4


def test_a_codec_that_puts_out_nan_fails_those_clips(tones, scoring, tmp_path):
    codec = load_codec(CODEC)
    codec.decode_tokens = lambda tokens: [np.full(t.samples, np.nan) for t in tokens]
    results, failures = evaluate_codec(open_corpus(tones), codec, tmp_path, scoring("wer"), n_q=[8])
    assert len(failures) == 4 and "NaN" in failures[0].cause
    assert results.systems[1].metrics["wer"].value == 100


def test_a_clip_that_a_codec_fails_on_costs_only_itself_and_no_bits(tones, scoring, tmp_path):
    codec = load_codec("companding:Loudness")
    encode = codec.encode_waves

    def fussy(waves, n_q):
        if any(len(wave) == 24_000 for wave in waves):
            raise AudioError("it crashed")
        return encode(waves, n_q)

    codec.encode_waves = fussy
    results, failures = evaluate_codec(open_corpus(tones), codec, tmp_path, scoring("wer"), n_q=[2])
    assert [(failure.id, "it crashed" in failure.cause) for failure in failures] == [("clip1", True)]
    assert results.systems[1].frame_rate == pytest.approx(2 / 0.3)


def test_random_weights_are_declared(qspt, tones, judged, tmp_path, results):
    words = ["--codec", CODEC, "random_init=true", "--metrics", "wer", "--out", tmp_path / "out", *judged]
    assert "random weights" in qspt("eval", "codec", tones, *words)[1]
    assert results(tmp_path / "out")["systems"][1]["random_init"] is True


@pytest.mark.parametrize(
    ("change", "named"),
    [(["--n-q", "2"], "n_q was"), (["--metrics", "stoi"], "metrics was"), (["random_init=1"], "codec was")],
)
def test_changed_settings_are_refused(qspt, tones, judged, tmp_path, change, named):
    words = ["eval", "codec", tones, "--codec", CODEC, "--metrics", "wer", "--out", tmp_path / "out", *judged]
    assert qspt(*words)[0] == qspt(*words, "--name", "renamed", "--workers", 1)[0] == 0
    status, _, message = qspt(*words, *change)
    assert status == 2 and named in message


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (
            ["--metrics", "wer,mos"],
            "no metric 'mos'. Choose from: wer, pesq_nb, pesq_nb_16k, pesq_wb, stoi",
        ),
        (["--metrics", ""], "no metric was named"),
        (["--n-q", "9"], "from 1 to 8"),
        (["--n-q", "1,x"], "whole number"),
        (
            ["--asr-judge", "./absent"],
            "judge './absent': there is no such folder. Name another with --asr-judge",
        ),
        (
            ["--sim-judge", "./a", "--utmos-judge", "./b"],
            "leave sim out of --metrics.\ncan't load the UTMOS judge",
        ),
        (["--metrics", "fragile:Missing"], "can't load the metric 'fragile:Missing'"),
        (["--metrics", "stoi,qspt.eval.metrics.stoi:Stoi"], "another metric has the name 'stoi'"),
        (["--whisper-normalizer", "./absent"], "Name another with --whisper-normalizer"),
        (["--split", "dev"], "no split 'dev'"),
        (["--cache", __file__], "as a cache"),
    ],
)
def test_bad_input_is_refused_before_any_work(qspt, tones, judged, tmp_path, words, message):
    status, _, error = qspt(
        "eval", "codec", tones, "--codec", CODEC, "--out", tmp_path / "out", *judged, *words
    )
    assert status == 2 and message in error
    assert not list(tmp_path.glob("out/[!.]*")) and not (tmp_path / "out/.run.json").exists()


def test_eval_audio_needs_files_and_wer_needs_text(qspt, tones, audio, tmp_path):
    untold = tmp_path / "untold.jsonl"
    untold.write_text(json.dumps({"id": "clip0", "audio_filepath": str(tones.parent / "clip0.wav")}))
    for source, folder, message in [
        (tones, tmp_path / "absent", "no such folder"),
        (tones, tmp_path, "such as clip0.wav"),
        (untold, audio, "Leave wer out of --metrics"),
    ]:
        status, _, error = qspt("eval", "audio", source, "--audio", folder, "--out", tmp_path / "out")
        assert status == 2 and message in error


def test_help_loads_no_heavy_library():
    code = (
        "import sys, contextlib; from qspt.scripts.cli import main\n"
        "for words in ('eval codec', 'eval slm', 'eval audio', 'report'):\n"
        "    with contextlib.suppress(SystemExit): main([*words.split(), '--help'])\n"
        "sys.exit(bool({'torch', 'transformers', 'onnxruntime', 'scipy'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("--asr-judge MODEL") >= 3
