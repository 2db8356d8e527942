"""`utterances.jsonl`: each system's scores on each utterance."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from qspt.core.errors import InputError
from qspt.eval.metrics import Score
from qspt.eval.results import UTTERANCES, Record

WORST_COUNT = 5


class Mark(Record):
    """One score. `value` is None if it has no weight."""

    value: float | None
    weight: float
    errors: int | None = None
    hypothesis: str | None = None
    failure: str | None = None

    @classmethod
    def of(cls, score: Score) -> "Mark":
        failure: dict[str, Any] = {} if score.failure is None else {"failure": score.failure}
        value = score.total / score.weight if score.weight else None
        return cls(value=value, weight=score.weight, **score.details, **failure)

    def as_score(self) -> Score:
        # Words heard in a clip that has none are errors with no weight.
        total = (self.value or 0) * self.weight if self.errors is None else 100 * self.errors
        return Score(total, self.weight, failure=self.failure)


class Line(Record):
    """`sample` and `worst` are audio files, in the folder, for the report's two lists of utterances."""

    system: int
    name: str
    n_q: int | None
    id: str
    speaker: str | None
    text: str | None
    scores: dict[str, Mark]
    sample: str | None = None
    worst: str | None = None


def read_lines(folder: Path, systems: int, rows: int) -> list[list[Line]]:
    """Each system's lines, in order of id. Empty if the file is absent: the tables do without it."""
    path = folder / UTTERANCES
    if not path.is_file():
        return []
    with path.open("rb") as file:
        try:
            lines = [Line.model_validate_json(text) for text in file if text.strip()]
        except ValidationError as error:
            raise InputError(f"{path} is damaged: {error.errors()[0]['msg']}") from error
    grouped = [sorted((x for x in lines if x.system == n), key=lambda x: x.id) for n in range(systems)]
    if any(len(own) != rows or [x.id for x in own] != [x.id for x in grouped[0]] for own in grouped):
        raise InputError(f"{path} is damaged: it does not have {rows} utterances for each system")
    return grouped


def worst_rows(
    system: Sequence[Mapping[str, Mark]], truth: Sequence[Mapping[str, Mark]], column: str
) -> list[int]:
    """The places of the rows with the most word errors beyond those that the judge makes on the recording."""

    def errors(scores: Mapping[str, Mark]) -> int:
        return (scores[column].errors or 0) if column in scores else 0

    excess = [errors(own) - errors(recorded) for own, recorded in zip(system, truth, strict=True)]
    places = sorted(
        (place for place, count in enumerate(excess) if count > 0), key=lambda place: -excess[place]
    )
    return places[:WORST_COUNT]
