"""Word error rate over the whole corpus, in percent."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qspt.core.errors import loading
from qspt.core.hub import model_file
from qspt.data.text import normalize_text
from qspt.eval.metrics.interface import Column, Metric, Score, library
from qspt.eval.settings import Scoring

_OUTER_APOSTROPHE = re.compile(r"(?<!\w)'|'(?!\w)")


def plain_text(text: str) -> str:
    """Lower case, with punctuation as spaces. An apostrophe inside a word is spelling, and stays."""
    text = _OUTER_APOSTROPHE.sub(" ", normalize_text(text))
    kept = (" " if c != "'" and unicodedata.category(c).startswith("P") else c for c in text)
    return " ".join("".join(kept).split())


def corpus_wer(references: Sequence[str], hypotheses: Sequence[str]) -> float:
    """The column `wer` for texts that are at hand."""
    import jiwer

    return 100 * jiwer.wer(list(map(plain_text, references)), list(map(plain_text, hypotheses)))


class Wer(Metric):
    name = "wer"
    columns = (
        Column("wer", "WER", lower_is_better=True),
        Column("wer_whisper", "WER (Whisper norm.)", lower_is_better=True, headline=False),
    )
    reference = "text"
    in_worker = False

    def __init__(self, scoring: Scoring) -> None:
        from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

        from qspt.eval.judges.asr import AsrJudge

        super().__init__(scoring)
        self.judge = AsrJudge(scoring.asr_judge, scoring.whisper_language)
        with loading("Whisper normaliser", scoring.whisper_normalizer, "--whisper-normalizer"):
            self._spellings = model_file(scoring.whisper_normalizer, "normalizer.json").read_bytes()
            whisper_text = EnglishTextNormalizer(json.loads(self._spellings))
        self._normalizers: dict[str, Callable[[str], str]] = {"wer": plain_text, "wer_whisper": whisper_text}

    def protocol(self) -> dict[str, Any]:
        return {
            **self.judge.protocol(),
            "library": library("jiwer"),
            "normalizer": "lower case, no punctuation",
            "whisper_spellings": hashlib.sha256(self._spellings).hexdigest()[:16],
        }

    def measure(self, wave: np.ndarray, reference: np.ndarray | None) -> str:
        return self.judge.transcribe(wave)

    def scores(self, measured: str, text: str) -> dict[str, Score]:
        import jiwer

        scores = {}
        for name, normalize in self._normalizers.items():
            edits = jiwer.process_words(normalize(text), normalize(measured))
            errors = edits.substitutions + edits.deletions + edits.insertions
            words = edits.substitutions + edits.deletions + edits.hits
            scores[name] = Score(100 * errors, words, {"errors": errors, "hypothesis": measured})
        return scores

    def failed(self, cause: str, text: str) -> dict[str, Score]:
        """Every word counts as deleted, so that failing on a hard clip never helps."""
        return {name: replace(score, failure=cause) for name, score in self.scores("", text).items()}
