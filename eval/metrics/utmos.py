"""UTMOS22's strong learner: a predicted opinion of naturalness, from 1 to 5."""

from typing import Any

import numpy as np

from qspt.eval.metrics.interface import Column, Metric
from qspt.eval.settings import Scoring


class Utmos(Metric):
    name = "utmos"
    columns = (Column(name, "UTMOS"),)
    reference = "nothing"
    in_worker = False

    def __init__(self, scoring: Scoring) -> None:
        from qspt.eval.judges.utmos import load_utmos

        super().__init__(scoring)
        self.judge = load_utmos(scoring.utmos_judge)

    def protocol(self) -> dict[str, Any]:
        return self.judge.protocol()

    def measure(self, wave: np.ndarray, reference: np.ndarray | None) -> list[float]:
        return [float(self.judge(wave))]
