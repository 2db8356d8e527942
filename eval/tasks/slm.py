"""A speech LM's ASR and TTS scores: the paper's Table 2."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qspt.core.errors import InputError
from qspt.data.audio import AudioError
from qspt.data.corpus import Corpus
from qspt.data.utterance import Utterance
from qspt.eval.evaluation import Entry, Evaluation, Outcome, open_evaluation
from qspt.eval.metrics.wer import Wer
from qspt.eval.outputs import Outputs
from qspt.eval.results import System
from qspt.eval.scorer import Scores
from qspt.eval.settings import Scoring
from qspt.eval.voices import choose_voices

if TYPE_CHECKING:
    from qspt.slm import Sampling, Speech, SpeechLM, Transcript

BATCH_SECONDS = 1800.0  # Of recordings: enough rows for the model to refill its batch from.


def evaluate_slm(
    corpus: Corpus,
    model: "SpeechLM",
    out: str | Path,
    scoring: Scoring | None = None,
    name: str | None = None,
    sampling: "Sampling | None" = None,
    allow_trained: bool = False,
    voice: str | Path | None = None,
) -> Outcome:
    """Have `model` transcribe each recording and speak each text, and score both.

    `voice` is a file to prompt every text with, or "same-speaker" for another utterance of its speaker.
    """
    from qspt.slm import Sampling

    sampling = sampling or Sampling()
    trained = _check_utterances(corpus, model, allow_trained)
    protocol: dict[str, Any] = {"sampling": sampling.model_dump(mode="json")}
    prompts: dict[str, Utterance] = {}
    if voice is not None:
        model.check_takes_voice()
        prompts, protocol["voices"] = choose_voices(list(corpus), voice)
    settings = {"model": model.fingerprint, **protocol}
    with open_evaluation("slm", corpus, Path(out), scoring or Scoring(), settings, bool(prompts)) as run:
        wer = next((metric for metric in run.scorer.metrics if isinstance(metric, Wer)), None)
        heard = run.processes.merged(_transcribe(run, model, wer) if wer else {})
        outputs = Outputs(run.out / "audio" / "tts")
        capped = run.processes.merged(_speak(run, model, sampling, prompts, outputs))
        system = System(
            name=name or "slm",
            n_q=None,
            fingerprint=model.fingerprint,
            random_init=model.random_init,
            length_capped=sum(capped.values()),
            transcripts_capped=sum(cut_off for _, cut_off in heard.values()),
            trained_on=trained,
        )
        truth, spoken = run.score([Entry(system, outputs.read)], prompts)
        for row in run.rows:
            truth.scores[row.id] = _named("tts", truth.scores[row.id])
            asr = _named("asr", heard[row.id][0]) if heard else {}
            spoken.scores[row.id] = asr | _named("tts", spoken.scores[row.id])
        return run.finish([truth, spoken], **protocol)


def _check_utterances(corpus: Corpus, model: "SpeechLM", allow_trained: bool) -> int:
    """Refuse what can't be scored fairly, and return how many utterances the model trained on."""
    if blank := next((row for row in corpus if not (row.text or "").strip()), None):
        raise InputError(f"{corpus.source} has no text for '{blank.id}', and a speech LM is scored on text")
    trained = model.trained_on(corpus)
    if trained and not allow_trained:
        raise InputError(
            f"the model trained on {len(trained)} utterances of {corpus.source}, such as '{trained[0]}'. "
            "Score it on others, or give --allow-trained."
        )
    return len(trained)


def _named(side: str, scores: Scores) -> Scores:
    """Both sides have word error rates, so those take the side's name."""
    shared = {column.name for column in Wer.columns}
    return {f"{side}_{name}" if name in shared else name: score for name, score in scores.items()}


def _transcribe(run: Evaluation, model: "SpeechLM", wer: Wer) -> dict[str, tuple[Scores, bool]]:
    """Each row's scores, and whether its transcript was cut off."""

    def key(row: Utterance) -> list[str | None]:
        return ["asr", run.recordings.digests.get(row.id)]

    def transcribe(rows: list[Utterance]) -> list["Transcript"]:
        return model.transcripts([row.read(rate) for row in rows], rate)

    rate, heard = model.codec.sample_rate, dict[str, tuple[Scores, bool]]()
    todo = [row for row in run.own_rows if run.journal.get(key(row)) is None]
    for row, transcript in run.recordings.through(transcribe, todo, "transcribe", BATCH_SECONDS):
        if isinstance(transcript, AudioError):
            heard[row.id] = wer.failed(str(transcript), row.text or ""), False
        else:
            run.journal.put(key(row), transcript._asdict())
    for row in run.own_rows:
        if row.id not in heard:
            note = run.journal.get(key(row))
            heard[row.id] = wer.scores(note["text"], row.text or ""), note["stop_reason"] == "length"
    return heard


def _speak(
    run: Evaluation,
    model: "SpeechLM",
    sampling: "Sampling",
    prompts: Mapping[str, Utterance],
    outputs: Outputs,
) -> dict[str, bool]:
    """Whether each row's speech was cut off."""

    def key(row: Utterance) -> list[str | None]:
        return ["tts", row.id, *([run.recordings.digests.get(prompts[row.id].id)] if prompts else [])]

    def speak(rows: list[Utterance]) -> list["Speech"]:
        rate = model.codec.sample_rate
        waves = {prompt: prompt.read(rate) for prompt in {prompts[row.id] for row in rows if prompts}}
        voices = [waves[prompts[row.id]] if prompts else None for row in rows]
        return model.speak_as([row.text or "" for row in rows], voices, sampling, rate)

    todo = [row for row in run.own_rows if run.journal.get(key(row)) is None or not outputs.has(row)]
    for row, speech in run.recordings.through(speak, todo, "speak", BATCH_SECONDS):
        if isinstance(speech, AudioError):
            outputs.fail(row, str(speech))
        else:
            outputs.write(row, speech.wave, speech.sample_rate)
            run.journal.put(key(row), speech.stop_reason)
    return {row.id: run.journal.get(key(row)) == "length" for row in run.own_rows}
