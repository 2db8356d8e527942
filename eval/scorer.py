"""Scoring clips on every core, with no clip measured twice."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager, nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from qspt.core.errors import first_line
from qspt.core.progress import progress
from qspt.data.audio import AudioError, fit_length
from qspt.data.utterance import Utterance
from qspt.eval.cache import Cache, wave_digest
from qspt.eval.metrics import SAMPLE_RATE, Metric, Score
from qspt.eval.processes import own_cores
from qspt.eval.workers import MetricError, Workers

SILENCE = 1e-4  # From the lowest sample to the highest: three steps of 16-bit audio.

Scores = dict[str, Score]  # One utterance's, by column.
Reader = Callable[[Utterance], np.ndarray]  # A system's output at `SAMPLE_RATE`, or an `AudioError`.


class Trial(NamedTuple):
    """Every system's output for `row`. Without a `voice`, they should sound like the recording."""

    row: Utterance
    outputs: Sequence[Reader]
    voice: Utterance | None = None


def read_recording(row: Utterance) -> np.ndarray:
    return row.read(SAMPLE_RATE)


class Scorer:
    """Loaded metrics. A trial has one core to itself, which is faster than sharing each clip among cores."""

    def __init__(self, metrics: Sequence[Metric], workers: int | None) -> None:
        self.metrics = metrics
        self.protocols = {metric.name: metric.protocol() for metric in metrics}
        self._threads = workers or own_cores()
        self._workers = Workers()

    def score(self, trials: Sequence[Trial], store: Cache) -> list[list[Scores]]:
        """For each trial, the scores of each of its outputs."""
        uses_torch = any(not metric.in_worker for metric in self.metrics)
        with closing(self._workers), _one_torch_thread() if uses_torch else nullcontext():
            pool = ThreadPoolExecutor(self._threads)
            try:
                futures = [pool.submit(self._score_trial, trial, store) for trial in trials]
                for future in progress(as_completed(futures), "score", total=len(trials), unit=" utterances"):
                    future.result()
                return [future.result() for future in futures]
            finally:
                pool.shutdown(cancel_futures=True)

    def _score_trial(self, trial: Trial, store: Cache) -> list[Scores]:
        row, text = trial.row, trial.row.text or ""
        recording = cache(partial(_load, read_recording, row, "recording"))
        voice = (
            recording if trial.voice is None else partial(_load, read_recording, trial.voice, "voice prompt")
        )
        references = {"wave": recording, "aligned wave": recording, "voice": cache(voice)}
        scored = []
        for read in trial.outputs:
            output, scores = cache(partial(_load, read, row, "audio")), dict[str, Score]()
            for metric in self.metrics:
                try:
                    wave, reference = output(), references.get(metric.reference, lambda: None)()
                    scores |= metric.scores(self._measure(metric, wave, reference, store), text)
                except MetricError as error:
                    scores |= metric.failed(str(error), text)
            scored.append(scores)
        return scored

    def _measure(self, metric: Metric, wave: np.ndarray, reference: np.ndarray | None, store: Cache) -> Any:
        if metric.reference == "aligned wave" and reference is not None:
            wave = fit_length(wave, len(reference))
        settings = [metric.name, self.protocols[metric.name]]

        def measure() -> Any:
            given = reference
            if metric.reference == "voice" and reference is not None:
                key = [*settings, "voice", wave_digest(reference)]
                given = np.array(_cached(store, key, lambda: _as_json(metric.describe(reference))))
            run = partial(self._workers.measure, metric) if metric.in_worker else metric.measure
            measured = _as_json(run(wave, given))
            metric.scores(measured, "")  # What gives no scores must not get into the cache.
            return measured

        heard = [wave_digest(signal) for signal in (wave, reference) if signal is not None]
        return _cached(store, [*settings, *heard], measure)


def _as_json(value: Any) -> Any:
    """NumPy's and torch's numbers become Python's."""
    return json.loads(json.dumps(value, default=lambda item: item.tolist()))


def _cached(store: Cache, key: Any, work: Callable[[], Any]) -> Any:
    if (value := store.get(key)) is not None:
        return value
    try:
        value = work()
    except Exception as error:
        raise MetricError(first_line(error)) from error
    try:
        store.put(key, value)
    except ValueError as error:
        raise MetricError("the score is not a number") from error
    return value


def _load(read: Reader, row: Utterance, role: str) -> np.ndarray:
    try:
        wave = read(row)
    except AudioError as error:
        raise MetricError(str(error)) from error
    if np.ptp(wave) < SILENCE:
        raise MetricError(f"the {role} is silent")
    return wave


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
