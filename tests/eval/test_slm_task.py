import jiwer
import numpy as np
import pytest
from scipy.spatial.distance import cosine

from qspt.data import open_corpus, read_audio
from qspt.eval.judges.speaker import load_verifier
from qspt.eval.metrics.wer import plain_text
from qspt.eval.tasks import evaluate_slm
from qspt.scripts.cli import main
from qspt.slm import Sampling, SpeechLM

CODEC = "companding:Loudness"


@pytest.fixture(scope="module")
def trained(plugins, make_corpus, tmp_path_factory):
    """A barely trained model's folder, and its training corpus."""
    folder = tmp_path_factory.mktemp("slm")
    corpus = make_corpus(folder / "corpus", [1.2, 1.5, 1.8], prefix="train")
    small = ["scratch.width=32", "scratch.layers=1", "scratch.heads=2", "loop.trackers=[]", "voice.seconds=1"]
    for words in [
        ["tokenize", corpus, "--codec", CODEC, "--out", folder / "tokens"],
        ["train-slm", "tiny", "--data", folder / "tokens", "--out", folder / "model", "--steps", 2, *small],
    ]:
        assert main(list(map(str, words))) == 0
    return folder / "model", corpus


@pytest.fixture
def command(qspt, trained, judged, tmp_path):
    options = [
        "--model",
        trained[0],
        "--codec",
        CODEC,
        "--metrics",
        "wer",
        "--out",
        tmp_path / "out",
        *judged,
    ]
    return lambda source, *words: qspt("eval", "slm", source, *options, *words)


def test_both_sides_are_scored_on_what_the_model_gives(command, trained, tones, tmp_path, results, lines):
    status, _, _ = command(tones, "--seed", 3, "--metrics", "wer,dnsmos")
    out, rows = tmp_path / "out", list(open_corpus(tones))
    model = SpeechLM.from_pretrained(trained[0], CODEC)
    texts = [row.text for row in rows]
    transcripts, spoken = model.transcribe([row.path for row in rows]), model.speak(texts, Sampling(seed=3))
    truth, system = results(out)["systems"]
    assert results(out)["protocol"]["sampling"] == Sampling(seed=3).model_dump()
    assert {"tts_wer", "dnsmos"} <= truth["metrics"].keys() < system["metrics"].keys()
    assert system["name"] == "model"
    expected = 100 * jiwer.wer(texts, list(map(plain_text, transcripts)))
    assert system["metrics"]["asr_wer"]["value"] == pytest.approx(expected)
    scores = [line["scores"] for line in lines(out / "utterances.jsonl") if line["system"] == 1]
    assert [score["asr_wer"]["hypothesis"] for score in scores] == transcripts
    assert system["length_capped"] == sum(speech.stop_reason == "length" for speech in spoken)
    tokens = model.codec.encode([row.read(16_000) for row in rows], 16_000)
    assert system["transcripts_capped"] == sum(
        t.stop_reason == "length" for t in model.transcribe_tokens(tokens)
    )
    assert status == 0
    for row, speech in zip(rows, spoken):
        assert read_audio(out / "audio/tts" / f"{row.id}.wav", 16_000) == pytest.approx(speech.wave, abs=1e-4)


def test_empty_and_capped_speech_is_counted_and_only_failures_are_redone(trained, tones, scoring, tmp_path):
    model = SpeechLM.from_pretrained(trained[0], CODEC)
    speak, asked = model.speak_as, []

    def faltering(texts, *options):
        asked.extend(texts)
        changes = {"one": {"wave": np.zeros(0), "stop_reason": "end"}}
        spoken = zip(texts, speak(texts, *options))
        return [speech._replace(**changes.get(text, {"stop_reason": "length"})) for text, speech in spoken]

    model.speak_as = faltering
    first = evaluate_slm(open_corpus(tones), model, tmp_path, scoring("wer"))
    system = first.results.systems[1]
    assert (system.length_capped, system.metrics["tts_wer"].failed, system.metrics["asr_wer"].failed) == (
        3,
        1,
        0,
    )
    assert [failure.id for failure in first.failures] == ["clip0"]
    model.transcribe_tokens = None
    assert evaluate_slm(open_corpus(tones), model, tmp_path, scoring("wer")) == first
    assert asked[4:] == ["one"]


def test_each_text_is_spoken_and_scored_in_another_utterances_voice(
    command, trained, tones, judges, tmp_path, results, lines
):
    assert command(tones, "--voice", "same-speaker", "--metrics", "sim")[0] == 0
    out, rows = tmp_path / "out", list(open_corpus(tones))
    model, embed = SpeechLM.from_pretrained(trained[0], CODEC), load_verifier(str(judges))
    scores = [line["scores"]["sim"]["value"] for line in lines(out / "utterances.jsonl")]
    for place, row in enumerate(rows):
        prompt = rows[(place + 2) % 4]  # Each of the two speakers has two clips.
        spoken = read_audio(out / "audio/tts" / f"{row.id}.wav", 16_000)
        assert spoken == pytest.approx(model.speak([row.text], voice=prompt.path)[0].wave, abs=1e-4)
        voice = embed(prompt.read(16_000))
        expected = [1 - cosine(embed(wave), voice) for wave in (row.read(16_000), spoken)]
        assert scores[place::4] == pytest.approx(expected, abs=1e-5)
    assert results(out)["protocol"]["voices"]["choice"] == "another utterance of the speaker"
    status, _, message = command(tones, "--voice", rows[0].path, "--metrics", "sim")
    assert status == 2 and "voices.choice was" in message
    status, _, message = command(trained[1], "--voice", "same-speaker", "--allow-trained")
    assert status == 2 and "'train1' is its speaker's only utterance" in message


def test_training_utterances_are_refused_unless_allowed(command, trained, tmp_path, results):
    status, _, message = command(trained[1])
    assert status == 2 and "trained on 3" in message and "--allow-trained" in message
    command(trained[1], "--allow-trained")
    assert results(tmp_path / "out")["systems"][1]["trained_on"] == 3
    status, _, message = command(trained[1], "--allow-trained", "--temperature", 0.1)
    assert status == 2 and "sampling.temperature was" in message


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--metrics", "mcd"], "Choose from: wer, utmos, dnsmos"),
        (["--metrics", "sim"], "needs a voice prompt"),
        (["--voice", "absent.wav"], "no such file"),
        (["--top-k", "0"], "top_k"),
    ],
)
def test_bad_options_are_refused(command, tones, words, message):
    status, _, error = command(tones, *words)
    assert status == 2 and message in error
