"""What the three tasks share: the folder, the ground-truth row, scoring, and writing the results."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qspt.core.errors import InputError
from qspt.core.files import write_jsonl
from qspt.core.run import Failure, claim_folder, record_settings, write_failures
from qspt.data.audio import AudioError, write_wav
from qspt.data.corpus import Corpus
from qspt.data.utterance import Utterance
from qspt.eval import statistics
from qspt.eval.cache import Cache, default_cache
from qspt.eval.metrics import COLUMNS, SAMPLE_RATE, choose_metrics, load_metrics
from qspt.eval.processes import Processes, launched_processes
from qspt.eval.recordings import Recordings
from qspt.eval.results import (
    GROUND_TRUTH,
    RESULTS,
    SAMPLES,
    UTTERANCES,
    WORD_COLUMNS,
    Protocol,
    Results,
    System,
    Task,
    write_results,
)
from qspt.eval.scorer import SILENCE, Reader, Scorer, Scores, Trial, read_recording
from qspt.eval.settings import Scoring
from qspt.eval.utterances import Line, Mark, worst_rows

SAMPLE_COUNT = 4
PACKAGES = ("qspt", "torch", "transformers", "onnxruntime", "soxr")


class Outcome(NamedTuple):
    """What a task wrote to `results.json` and `failures.jsonl`."""

    results: Results
    failures: list[Failure]


@dataclass
class Entry:
    """A system, how to read its audio, and its scores so far by utterance id."""

    system: System
    read: Reader
    scores: dict[str, Scores] = field(default_factory=dict)


class Evaluation:
    """A claimed folder, with its judges loaded. This process works on `own_rows`."""

    def __init__(
        self,
        task: Task,
        recordings: Recordings,
        scorer: Scorer,
        out: Path,
        cache: Cache,
        processes: Processes,
    ) -> None:
        self.task, self.recordings, self.scorer, self.out = task, recordings, scorer, out
        self.processes, self.rows = processes, recordings.rows
        # Longest first, so that the processes, and the cores of each, finish together.
        self.own_rows = processes.share(sorted(self.rows, key=recordings.length, reverse=True))
        self.journal = Cache(out / ".outputs")  # A task's notes on the outputs that it has made.
        self._cache = cache

    def score(self, entries: Sequence[Entry], voices: Mapping[str, Utterance] | None = None) -> list[Entry]:
        """Score each entry's audio, and return them with the ground truth in front."""
        entries = [Entry(System(name=GROUND_TRUTH, n_q=None), read_recording), *entries]
        outputs = [entry.read for entry in entries]
        trials = [Trial(row, outputs, voices[row.id] if voices else None) for row in self.own_rows]
        scored = zip((row.id for row in self.own_rows), self.scorer.score(trials, self._cache))
        for row_id, scores in self.processes.merged(dict(scored)).items():
            for entry, own in zip(entries, scores):
                entry.scores[row_id] = own
        return entries

    def finish(self, entries: Sequence[Entry], **protocol: Any) -> Outcome:
        """Write everything, `results.json` last. `protocol` holds the task's own keys."""
        clusters, unit = statistics.clusters_of(self.rows)
        systems = [self._summary(entry, clusters) for entry in entries]
        own = {c.name: asdict(c) for m in self.scorer.metrics for c in m.columns if c.name not in COLUMNS}
        columns: dict[str, Any] = {"columns": own} if own else {}
        results = Results(protocol=self._protocol(unit, protocol), systems=systems, **columns)
        failures = [f for entry in entries for row in self.rows if (f := _failure(entry, row))]
        if self.processes.rank == 0:
            (self.out / RESULTS).unlink(missing_ok=True)
            shutil.rmtree(self.out / SAMPLES, ignore_errors=True)
            write_jsonl(
                self.out / UTTERANCES, (x.model_dump(exclude_unset=True) for x in self._lines(entries))
            )
            write_failures(self.out, failures)
            write_results(self.out, results)
        return Outcome(results, failures)

    def _summary(self, entry: Entry, clusters: np.ndarray) -> System:
        scored = [entry.scores[row.id] for row in self.rows]
        metrics = {name: statistics.estimate([s[name] for s in scored], clusters) for name in scored[0]}
        return entry.system.model_copy(update={"metrics": metrics})

    def _protocol(self, unit: str, extra: Mapping[str, Any]) -> Protocol:
        return Protocol(
            task=self.task,
            utterances=self.recordings.describe(),
            audio={"sample_rate": SAMPLE_RATE, "resampler": "soxr HQ", "silent_below": SILENCE},
            metrics=self.scorer.protocols,
            intervals={
                "level": statistics.LEVEL,
                "resampled_by": unit,
                "resamples": statistics.RESAMPLES,
                "seed": statistics.SEED,
            },
            versions={package: version(package) for package in PACKAGES},
            **extra,
        )

    def _lines(self, entries: Sequence[Entry]) -> Iterator[Line]:
        """With audio for a few rows spread over the ids, and for each system's worst."""
        marks = [
            [{name: Mark.of(score) for name, score in entry.scores[row.id].items()} for row in self.rows]
            for entry in entries
        ]
        sampled = {len(self.rows) * step // SAMPLE_COUNT for step in range(SAMPLE_COUNT)}
        worst = [{p for column in WORD_COLUMNS for p in worst_rows(own, marks[0], column)} for own in marks]
        worst[0] = set().union(*worst)
        for number, entry in enumerate(entries):
            for place, row in enumerate(self.rows):
                file = self._keep(entry, number, place) if place in sampled | worst[number] else None
                yield Line(
                    system=number,
                    name=entry.system.name,
                    n_q=entry.system.n_q,
                    id=row.id,
                    speaker=row.speaker,
                    text=row.text,
                    scores=marks[number][place],
                    sample=file if place in sampled else None,
                    worst=file if place in worst[number] else None,
                )

    def _keep(self, entry: Entry, number: int, place: int) -> str | None:
        try:
            wave = entry.read(self.rows[place])
        except AudioError:  # It is among the failures already.
            return None
        name = f"{SAMPLES}/{place}-{number}.wav"
        write_wav(self.out / name, wave, SAMPLE_RATE)
        return name


@contextmanager
def open_evaluation(
    task: Task,
    corpus: Corpus,
    out: Path,
    scoring: Scoring,
    system: Mapping[str, Any],
    voiced: bool = True,
) -> Iterator[Evaluation]:
    """Check the input, load the judges and claim `out`. `system` is all else that decides the result."""
    kinds = choose_metrics(scoring.metrics, aligned=task != "slm", voiced=voiced)
    _, digest = corpus.summary()
    for kind in kinds:
        if kind.reference == "text" and (row := next((r for r in corpus if r.text is None), None)):
            raise InputError(
                f"{corpus.source} has no text for '{row.id}'. Leave {kind.name} out of --metrics."
            )
    with ExitStack() as stack:
        processes = stack.enter_context(launched_processes())
        if processes.rank == 0:
            stack.enter_context(claim_folder(out))
        scorer = Scorer(load_metrics(kinds, scoring), scoring.workers)
        cache, recordings = Cache(scoring.cache or default_cache(digest)), Recordings(corpus)
        if processes.rank == 0:
            settings = {"corpus": digest, **system, "metrics": list(scorer.protocols), **scorer.protocols}
            record_settings(out, f"eval {task}", settings)
        processes.wait()
        yield Evaluation(task, recordings, scorer, out, cache, processes)


def _failure(entry: Entry, row: Utterance) -> Failure | None:
    columns: dict[str, list[str]] = {}
    for name, score in entry.scores[row.id].items():
        if score.failure is not None:
            columns.setdefault(score.failure, []).append(name)
    causes = "; ".join(f"{cause} [{', '.join(names)}]" for cause, names in columns.items())
    return Failure(row.id, f"{entry.system.label}: {causes}") if causes else None
