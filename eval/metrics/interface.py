"""The interface that every metric meets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, ClassVar, Literal

import numpy as np

from qspt.eval.settings import Scoring

SAMPLE_RATE = 16_000  # Every metric is given audio at this rate.


@dataclass(frozen=True)
class Column:
    """One number that a metric reports. The paper's tables show the `headline` ones."""

    name: str
    label: str
    lower_is_better: bool = False
    digits: int = 2
    headline: bool = True
    leak: bool = False  # Whether it measures what the semantic stream alone should not hold.

    def wants_low(self, n_q: int | None) -> bool:
        """Whether lower is better for a system with `n_q` streams."""
        return self.lower_is_better or (self.leak and n_q == 1)


@dataclass(frozen=True)
class Score:
    """One utterance's part in a column, whose value is the sum of totals over the sum of weights."""

    total: float
    weight: float = 1
    details: Mapping[str, Any] = field(default_factory=dict)
    failure: str | None = None


class Metric(ABC):
    """Scores one clip at a time, so that no score depends on the other clips.

    Building a metric loads all that it needs. To add one, subclass this and name it in `--metrics`, as
    `module:Class`.
    """

    name: ClassVar[str]
    columns: ClassVar[tuple[Column, ...]]
    # What an output is compared with. "aligned wave" is the recording, with the output fitted to its length.
    # "voice" is the voice prompt, or else the recording, as `describe` gives it.
    reference: ClassVar[Literal["nothing", "text", "wave", "aligned wave", "voice"]]
    needs_timing: ClassVar[bool] = False  # Whether it compares frame with frame. "aligned wave" implies it.
    # Runs in a process of its own, where it has a core and may crash. The others run in threads.
    in_worker: ClassVar[bool] = True

    def __init__(self, scoring: Scoring) -> None:
        self.scoring = scoring

    @abstractmethod
    def protocol(self) -> dict[str, Any]:
        """As JSON, all that scores depend on apart from the audio and text."""

    @abstractmethod
    def measure(self, wave: np.ndarray, reference: np.ndarray | None) -> Any:
        """The costly part, as JSON. It is cached by audio and protocol. An exception fails this clip."""

    def describe(self, voice: np.ndarray) -> list[float]:
        """For a "voice" reference, its embedding. It is cached, and runs in a thread."""
        raise NotImplementedError

    def scores(self, measured: Any, text: str) -> dict[str, Score]:
        """A score for each column. By default, `measure` returned a list with one number for each."""
        if not isinstance(measured, list) or len(measured) != len(self.columns):
            raise ValueError("`measure` must return a list with a number for each column")
        return {column.name: Score(float(value)) for column, value in zip(self.columns, measured)}

    def failed(self, cause: str, text: str) -> dict[str, Score]:
        """The scores of a clip that couldn't be measured."""
        return {column.name: Score(0, 0, failure=cause) for column in self.columns}


def library(package: str) -> str:
    return f"{package} {version(package)}"
