"""A speech LM's ASR and TTS scores: the paper's Table 2."""

from pathlib import Path
from typing import TYPE_CHECKING

from qspt.core.errors import InputError
from qspt.data.corpus import Corpus
from qspt.data.utterance import Utterance
from qspt.eval.evaluation import Entry, Evaluation, Outcome, open_evaluation
from qspt.eval.metrics.wer import Wer
from qspt.eval.outputs import Outputs
from qspt.eval.recordings import read_waves
from qspt.eval.results import System
from qspt.eval.scorer import Scores
from qspt.eval.settings import Scoring

if TYPE_CHECKING:
    from qspt.slm import Sampling, SpeechLM

BATCH_SECONDS = 1800.0  # Of recordings: enough rows for the model to refill its batch from.


def evaluate_slm(
    corpus: Corpus,
    model: "SpeechLM",
    out: str | Path,
    scoring: Scoring | None = None,
    name: str | None = None,
    sampling: "Sampling | None" = None,
    allow_trained: bool = False,
) -> Outcome:
    """Have `model` transcribe each recording and speak each text, and score both."""
    from qspt.slm import Sampling

    sampling = sampling or Sampling()
    trained = _check_utterances(corpus, model, allow_trained)
    recorded = sampling.model_dump(mode="json")
    settings = {"model": model.fingerprint, "sampling": recorded}
    with open_evaluation("slm", corpus, Path(out), scoring or Scoring(), settings) as run:
        wer = next((metric for metric in run.scorer.metrics if isinstance(metric, Wer)), None)
        heard, cut_off = _transcribe(run, model, wer) if wer else ({}, 0)
        outputs = Outputs(run.out / "audio" / "tts")
        _speak(run, model, sampling, outputs)
        system = System(
            name=name or "slm",
            n_q=None,
            fingerprint=model.fingerprint,
            random_init=model.random_init,
            length_capped=sum(run.journal.get(["tts", row.id]) == "length" for row in run.rows),
            transcripts_capped=cut_off,
            trained_on=trained,
        )
        truth, spoken = run.score([Entry(system, outputs.read)])
        for row in run.rows:
            truth.scores[row.id] = _named("tts", truth.scores[row.id])
            spoken.scores[row.id] = _named("asr", heard.get(row.id, {})) | _named(
                "tts", spoken.scores[row.id]
            )
        return run.finish([truth, spoken], sampling=recorded)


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


def _transcribe(run: Evaluation, model: "SpeechLM", wer: Wer) -> tuple[dict[str, Scores], int]:
    """Each row's scores, and how many transcripts ran into the length cap."""

    def key(row: Utterance) -> list[str | None]:
        return ["asr", run.recordings.digests.get(row.id)]

    rate, scores = model.codec.sample_rate, dict[str, Scores]()
    todo = [row for row in run.rows if run.journal.get(key(row)) is None]
    for batch in run.recordings.batches(todo, "transcribe", BATCH_SECONDS):
        waves, causes = read_waves(batch, rate)
        scores |= {row.id: wer.failed(cause, row.text or "") for row, cause in causes.items()}
        for row, transcript in zip(waves, model.transcripts(list(waves.values()), rate), strict=True):
            run.journal.put(key(row), transcript._asdict())
    notes = {row: run.journal.get(key(row)) for row in run.rows if row.id not in scores}
    scores |= {row.id: wer.scores(note["text"], row.text or "") for row, note in notes.items()}
    return scores, sum(note["stop_reason"] == "length" for note in notes.values())


def _speak(run: Evaluation, model: "SpeechLM", sampling: "Sampling", outputs: Outputs) -> None:
    todo = [row for row in run.rows if run.journal.get(["tts", row.id]) is None or not outputs.has(row)]
    for batch in run.recordings.batches(todo, "speak", BATCH_SECONDS):
        for row, speech in zip(batch, model.speak([row.text or "" for row in batch], sampling), strict=True):
            outputs.write(row, speech.wave, speech.sample_rate)
            run.journal.put(["tts", row.id], speech.stop_reason)
