"""Scores for audio files that any system made."""

from pathlib import Path
from typing import Any

from qspt.core.errors import InputError
from qspt.data.corpus import Corpus
from qspt.eval.evaluation import Entry, Outcome, open_evaluation
from qspt.eval.outputs import Outputs
from qspt.eval.results import System
from qspt.eval.settings import Scoring


def evaluate_audio(
    corpus: Corpus,
    audio: str | Path,
    out: str | Path,
    scoring: Scoring | None = None,
    name: str | None = None,
    n_q: int | None = None,
    frame_rate: float | None = None,
    bitrate: float | None = None,
) -> Outcome:
    """Score `audio/<id>.wav` for each utterance. Called again, it scores only the files that changed.

    With `n_q`, the files are a codec's reconstructions, and reports put them in the codecs' table.
    """
    if n_q is None and (frame_rate or bitrate):
        raise InputError("--frame-rate and --bitrate describe a codec, so they need --n-q")
    outputs, folder = Outputs(Path(audio)), Path(audio).resolve()
    if not folder.is_dir():
        raise InputError(f"{audio}: no such folder")
    if not any(map(outputs.has, corpus)):
        example = next(iter(corpus)).id
        raise InputError(f"{audio} has no file for any utterance of {corpus.source}, such as {example}.wav")
    with open_evaluation("audio", corpus, Path(out), scoring or Scoring(), {"audio": str(folder)}) as run:
        facts: dict[str, Any] = {"frame_rate": frame_rate, "bitrate": bitrate, "stated": True} if n_q else {}
        return run.finish(
            run.score([Entry(System(name=name or folder.name, n_q=n_q, **facts), outputs.read)])
        )
