"""The utterances that the page shows: a few from every system side by side, and each system's worst."""

from dataclasses import dataclass
from pathlib import Path

from qspt.core.progress import log
from qspt.data.audio import AudioError, read_audio, write_wav
from qspt.data.utterance import wav_path
from qspt.eval.metrics import SAMPLE_RATE
from qspt.eval.report.boards import Board, Entrant
from qspt.eval.report.spectrogram import write_spectrogram
from qspt.eval.report.words import Stretch, word_differences
from qspt.eval.results import WORD_COLUMNS
from qspt.eval.utterances import Line, worst_rows

ASR = "asr_wer"  # The one column whose hypothesis is the system's own, made from the recording.


@dataclass(frozen=True)
class Heard:
    who: str
    words: list[Stretch]


@dataclass(frozen=True)
class Take:
    """One system's version of an utterance. `file` lacks its suffix, and is None if there is no audio."""

    system: str
    file: str | None
    heard: list[Heard]
    failure: str | None


@dataclass(frozen=True)
class Sample:
    id: str
    text: str | None
    takes: list[Take]


class Gallery:
    """Copies each clip that it shows into `report/subfolder`, with its spectrogram."""

    def __init__(self, board: Board, report: Path, subfolder: str) -> None:
        self._board, self._report, self._subfolder = board, report, subfolder
        self._copies: dict[tuple[Path, str], str | None] = {}

    def side_by_side(self) -> list[Sample]:
        runs = [run for run in self._board.runs if run.truth.lines]
        entrants = [run.truth for run in runs[:1]] + [entrant for run in runs for entrant in run.entrants]
        places = sorted({place for e in entrants for place, line in enumerate(e.lines) if line.sample})
        return [self._sample(entrants, place, WORD_COLUMNS) for place in places]

    def worst(self) -> dict[str, list[Sample]]:
        """For each system and word error rate, its worst utterances beside their recordings."""
        found = {}
        for run in self._board.runs:
            for entrant in run.entrants:
                own, recorded = ([line.scores for line in e.lines] for e in (entrant, run.truth))
                for column in WORD_COLUMNS:
                    side = "" if column == "wer" else f", {column[:3].upper()}"
                    if places := worst_rows(own, recorded, column):
                        found[entrant.system.label + side] = [
                            self._misheard(run.truth, entrant, place)
                            if column == ASR
                            else self._sample([run.truth, entrant], place, (column,))
                            for place in places
                        ]
        return found

    def _sample(self, entrants: list[Entrant], place: int, columns: tuple[str, ...]) -> Sample:
        takes = [self._take(entrant, entrant.lines[place], columns) for entrant in entrants]
        return Sample(entrants[0].lines[place].id, entrants[0].lines[place].text, takes)

    def _misheard(self, truth: Entrant, entrant: Entrant, place: int) -> Sample:
        line = entrant.lines[place]
        file = self._copy(truth, truth.lines[place])
        return Sample(
            line.id, line.text, [Take("Recording", file, _heard(line, (ASR,)), line.scores[ASR].failure)]
        )

    def _take(self, entrant: Entrant, line: Line, columns: tuple[str, ...]) -> Take:
        failure = next((mark.failure for mark in line.scores.values() if mark.failure), None)
        return Take(entrant.system.label, self._copy(entrant, line), _heard(line, columns), failure)

    def _copy(self, entrant: Entrant, line: Line) -> str | None:
        if (name := line.sample or line.worst) is None:
            return None
        if (key := (entrant.folder, name)) not in self._copies:
            try:
                wave = read_audio(wav_path(entrant.folder, name.removesuffix(".wav")), SAMPLE_RATE)
            except AudioError as error:
                log.warning("a sample is left out: %s", error)
                self._copies[key] = None
            else:
                self._copies[key] = file = f"{self._subfolder}/{len(self._copies)}"
                write_wav(self._report / f"{file}.wav", wave, SAMPLE_RATE)
                write_spectrogram(self._report / f"{file}.png", wave)
        return self._copies[key]


def _heard(line: Line, columns: tuple[str, ...]) -> list[Heard]:
    marks = {name: line.scores[name] for name in columns if name in line.scores}
    return [
        Heard(
            "The model's ASR of the recording" if name == ASR else "Judge heard",
            word_differences(line.text or "", mark.hypothesis or ""),
        )
        for name, mark in marks.items()
        if mark.failure is None
    ]
