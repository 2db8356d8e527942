"""Sorting evaluations into boards. Only systems on one board are ever ranked against each other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from qspt.eval.metrics import Column
from qspt.eval.results import Protocol, Results, System, read_results
from qspt.eval.utterances import Line, read_lines

TITLES = {"codec": "Speech reconstruction", "slm": "Speech LM: ASR and TTS", "audio": "Audio files"}


@dataclass(frozen=True, eq=False)
class Entrant:
    """One system, with its lines in order of id. It has none if its folder has only `results.json`."""

    system: System
    folder: Path
    lines: list[Line]

    def repeats(self, other: "Entrant") -> bool:
        """Whether the two are one system, which they give equal scores wherever both give one."""
        mine, theirs = self.system, other.system
        same = mine.fingerprint and (mine.label, mine.fingerprint) == (theirs.label, theirs.fingerprint)
        return bool(same) and all(
            theirs.metrics.get(key, score) == score for key, score in mine.metrics.items()
        )

    def with_scores_of(self, other: "Entrant") -> "Entrant":
        system = self.system.model_copy(update={"metrics": other.system.metrics | self.system.metrics})
        lines = [
            a.model_copy(update={"scores": b.scores | a.scores}) for a, b in zip(self.lines, other.lines)
        ]
        return Entrant(system, self.folder, lines or self.lines)


@dataclass
class Run:
    """One evaluation. `name` tells it apart from the others on its board."""

    name: str
    results: Results
    truth: Entrant
    entrants: list[Entrant]


@dataclass
class Board:
    """Evaluations with one protocol. They may have measured different metrics, but each in the same way."""

    protocol: Protocol
    truth: System
    runs: list[Run] = field(default_factory=list)
    own_columns: dict[str, Column] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return TITLES[self.protocol.task]

    @property
    def subtitle(self) -> str:
        rows = self.protocol.utterances
        speakers = f", {rows.speakers} speakers" if rows.speakers > 1 else ""
        sentences = [f"{rows.source}: {rows.count} utterances{speakers}, {rows.seconds / 60:.1f} min."]
        judges = [
            f"{name.upper()} by {each['judge']}"
            for name, each in self.protocol.metrics.items()
            if "judge" in each
        ]
        if judges:
            sentences.append(f"Judges: {', '.join(judges)}.")
        if self.protocol.sampling:
            sentences.append(f"Sampled with {', '.join(_words(self.protocol.sampling))}.")
        if self.protocol.voices:
            sentences.append(f"Voice prompts: {self.protocol.voices.get('choice')}.")
        return " ".join(sentences)

    @property
    def entrants(self) -> list[Entrant]:
        return [entrant for run in self.runs for entrant in run.entrants]

    @property
    def systems(self) -> list[System]:
        """All but the ground truth."""
        return [entrant.system for entrant in self.entrants]

    def accepts(self, protocol: Protocol) -> bool:
        shared = self.protocol.metrics.keys() & protocol.metrics.keys()
        return _conditions(self.protocol) == _conditions(protocol) and all(
            _settings(self.protocol, name) == _settings(protocol, name) for name in shared
        )

    def add(self, folder: Path, results: Results) -> None:
        """A codec's other metrics and numbers of streams join its row. Another system gets another name."""
        lines = read_lines(folder, len(results.systems), results.protocol.utterances.count)
        truth, *entrants = (
            Entrant(s, folder, lines[n] if lines else []) for n, s in enumerate(results.systems)
        )
        entrants = [entrant for entrant in entrants if not self._absorb(entrant, truth)]
        name = results.systems[-1].name
        pairs = [(old, new.system) for old in self.systems if old.name == name for new in entrants]
        if any(old.n_q == new.n_q or old.fingerprint != new.fingerprint for old, new in pairs):
            name = f"{name} ({folder})"
            entrants = [replace(e, system=e.system.model_copy(update={"name": name})) for e in entrants]
        self.runs.append(Run(name, results, truth, entrants))
        self.own_columns |= results.columns
        metrics = results.protocol.metrics | self.protocol.metrics
        self.protocol = self.protocol.model_copy(update={"metrics": metrics})
        self.truth = self.truth.model_copy(update={"metrics": truth.system.metrics | self.truth.metrics})

    def _absorb(self, entrant: Entrant, truth: Entrant) -> bool:
        for run in self.runs:
            for place, known in enumerate(run.entrants):
                if known.repeats(entrant):
                    run.entrants[place], run.truth = (
                        known.with_scores_of(entrant),
                        run.truth.with_scores_of(truth),
                    )
                    return True
        return False

    def protocol_lines(self) -> list[tuple[str, str]]:
        """The protocol as pairs of a heading and its settings, with each run's library versions."""
        parts = self.protocol.model_dump(exclude_none=True, exclude={"versions"})
        metrics = parts.pop("metrics")
        versions = {f"versions for {run.name}": run.results.protocol.versions for run in self.runs}
        return [(key, ", ".join(_words(value))) for key, value in (parts | metrics | versions).items()]


def _conditions(protocol: Protocol) -> tuple[Any, ...]:
    """What must be equal apart from the metrics. A corpus is known by its content, wherever it lies."""
    return protocol.utterances.digest, protocol.model_dump(exclude={"utterances", "metrics", "versions"})


def _settings(protocol: Protocol, metric: str) -> dict[str, Any]:
    """A judge is known by its fingerprint, under any name."""
    settings = protocol.metrics[metric]
    return {key: value for key, value in settings.items() if key != "judge" or "fingerprint" not in settings}


def _words(value: Any) -> Iterator[str]:
    if not isinstance(value, dict):
        yield str(value)
        return
    for key, item in value.items():
        yield f"{key}: {' '.join(map(str, item)) if isinstance(item, list) else item}"


def read_boards(folders: Sequence[Path]) -> list[Board]:
    boards: list[Board] = []
    for folder in {folder.resolve(): folder for folder in folders}.values():
        results = read_results(folder)
        protocol = results.protocol
        if results.systems[-1].stated:  # Files that are said to be a codec's reconstructions.
            protocol = protocol.model_copy(update={"task": "codec"})
        board = next((board for board in boards if board.accepts(protocol)), None)
        if board is None:
            boards.append(board := Board(protocol, results.systems[0]))
        board.add(folder, results)
    return boards
