"""What an evaluation leaves in its folder, and reports read."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from qspt.core.config import build_settings
from qspt.core.errors import InputError
from qspt.core.files import read_versioned_json, write_json
from qspt.eval.metrics import Column

FORMAT_VERSION = 1
RESULTS = "results.json"
UTTERANCES = "utterances.jsonl"
SAMPLES = "samples"
GROUND_TRUTH = "Ground truth"
WORD_COLUMNS = ("wer", "asr_wer", "tts_wer")  # Those whose hypotheses a report shows.

Task = Literal["codec", "slm", "audio"]


class Record(BaseModel):
    """Unknown keys are kept, so that a key can be added without a new format version."""

    model_config = ConfigDict(extra="allow", frozen=True, allow_inf_nan=False)


class Estimate(Record):
    """A value with its 95% interval. `scored` and `failed` add up to the number of utterances."""

    value: float | None
    low: float | None
    high: float | None
    scored: int
    failed: int


class System(Record):
    """One row of results. The file has the keys after `metrics` only where they apply."""

    name: str
    n_q: int | None
    metrics: dict[str, Estimate] = {}
    fingerprint: str | None = None
    frame_rate: float | None = None  # Hz.
    bitrate: float | None = None  # Bit/s.
    stated: bool = False  # Whether the user gave `n_q` and the two rates, for audio files.
    random_init: bool = False
    length_capped: int = 0  # TTS outputs that ran into the length limit.
    transcripts_capped: int = 0  # ASR outputs that did.
    trained_on: int = 0  # Utterances here that the model trained on.

    @property
    def label(self) -> str:
        return self.name if self.n_q is None else f"{self.name}, n_q = {self.n_q}"


class UtteranceSet(Record):
    """`digest` covers each utterance's id, text, speaker and samples."""

    source: str
    splits: list[str]
    count: int
    speakers: int
    seconds: float
    digest: str


class Protocol(Record):
    """How the numbers were made. `metrics` holds each metric's own settings."""

    task: Task
    utterances: UtteranceSet
    audio: dict[str, Any]
    metrics: dict[str, dict[str, Any]]
    intervals: dict[str, Any]
    sampling: dict[str, Any] | None = None
    voices: dict[str, Any] | None = None
    versions: dict[str, str]


class Results(Record):
    """The ground truth is the first system. `columns` describes the scores of a user's own metrics."""

    protocol: Protocol
    systems: list[System] = Field(min_length=1)
    columns: dict[str, Column] = {}


def write_results(folder: Path, results: Results) -> None:
    write_json(folder / RESULTS, {"format_version": FORMAT_VERSION, **results.model_dump(exclude_unset=True)})


def read_results(folder: str | Path) -> Results:
    path = Path(folder) / RESULTS
    if not path.is_file():
        raise InputError(f"{folder} is not a finished evaluation: it has no {RESULTS}")
    values = read_versioned_json(path, FORMAT_VERSION)
    del values["format_version"]
    return build_settings(Results, values, str(path))
