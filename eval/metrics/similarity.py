"""Speaker similarity: the cosine between a speaker verifier's embeddings of two whole clips."""

from typing import Any

import numpy as np

from qspt.eval.metrics.interface import Column, Metric
from qspt.eval.metrics.recent import Recent
from qspt.eval.settings import Scoring


class Similarity(Metric):
    name = "sim"
    columns = (Column(name, "SIM", digits=3, leak=True),)
    reference = "voice"
    in_worker = False

    def __init__(self, scoring: Scoring) -> None:
        from qspt.eval.judges.speaker import load_verifier

        super().__init__(scoring)
        self.judge = load_verifier(scoring.sim_judge)
        self._embed = Recent(self.judge)

    def protocol(self) -> dict[str, Any]:
        return self.judge.protocol()

    def describe(self, voice: np.ndarray) -> list[float]:
        return self._embed(voice).tolist()

    def measure(self, wave: np.ndarray, reference: np.ndarray | None) -> list[float]:
        assert reference is not None
        heard = self._embed(wave).astype(np.float64)
        return [float(heard @ reference / (np.linalg.norm(heard) * np.linalg.norm(reference)))]
