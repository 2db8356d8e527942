"""The metrics, by the names that `--metrics` takes. Importing them loads no heavy library."""

import importlib
from collections.abc import Sequence

from qspt.core.errors import InputError, loading
from qspt.eval.metrics.dnsmos import Dnsmos
from qspt.eval.metrics.interface import SAMPLE_RATE, Column, Metric, Score
from qspt.eval.metrics.mcd import Mcd
from qspt.eval.metrics.pesq import PesqNarrow, PesqNarrow16k, PesqWide
from qspt.eval.metrics.similarity import Similarity
from qspt.eval.metrics.stoi import Stoi
from qspt.eval.metrics.utmos import Utmos
from qspt.eval.metrics.wer import Wer
from qspt.eval.settings import Scoring

__all__ = ["COLUMNS", "METRICS", "SAMPLE_RATE", "Column", "Metric", "Score", "choose_metrics", "load_metrics"]

# In the order of the tables.
_KINDS = (Wer, PesqNarrow, PesqNarrow16k, PesqWide, Stoi, Mcd, Similarity, Utmos, Dnsmos)
METRICS: dict[str, type[Metric]] = {kind.name: kind for kind in _KINDS}
COLUMNS = {column.name: column for kind in METRICS.values() for column in kind.columns}


def choose_metrics(
    names: Sequence[str] | None, *, aligned: bool = True, voiced: bool = True
) -> list[type[Metric]]:
    """The metrics in `names`, or all that suit.

    `aligned` outputs keep time with the recording, and `voiced` ones were given a voice to keep.
    """

    def objection(kind: type[Metric]) -> str | None:
        if not aligned and (kind.needs_timing or kind.reference == "aligned wave"):
            return "needs audio that follows the recording in time, unlike TTS"
        return "needs a voice prompt: give --voice" if kind.reference == "voice" and not voiced else None

    suitable = [name for name, kind in METRICS.items() if not objection(kind)]
    choices = f"Choose from: {', '.join(suitable)}"
    wanted = list(dict.fromkeys(suitable if names is None else names))
    if not wanted:
        raise InputError(f"no metric was named. {choices}")
    if unknown := [name for name in wanted if name not in METRICS and ":" not in name]:
        raise InputError(f"there is no metric '{unknown[0]}'. {choices}, or module:Class for your own")
    if PesqNarrow.name in wanted:  # Papers mean either rate by this name, so both are reported.
        wanted.append(PesqNarrow16k.name)
    kinds = [kind for name, kind in METRICS.items() if name in wanted]
    for name in wanted:
        if name not in METRICS:
            kinds.append(_own_metric(name, [*METRICS.values(), *kinds]))
    for kind in kinds:
        if reason := objection(kind):
            raise InputError(f"{kind.name} {reason}. {choices}")
    return kinds


def load_metrics(kinds: Sequence[type[Metric]], scoring: Scoring) -> list[Metric]:
    """Build each metric. One error names every judge that can't be had."""
    metrics, faults = [], []
    for kind in kinds:
        try:
            metrics.append(kind(scoring))
        except InputError as error:
            faults.append(f"{error} Or leave {kind.name} out of --metrics.")
    if faults:
        raise InputError("\n".join(faults))
    return metrics


def _own_metric(path: str, others: Sequence[type[Metric]]) -> type[Metric]:
    with loading("metric", path, "--metrics"):
        module, _, name = path.partition(":")
        kind = getattr(importlib.import_module(module), name)
        if not (isinstance(kind, type) and issubclass(kind, Metric)):
            raise TypeError("it is not a subclass of qspt.eval.metrics.Metric")
        if missing := sorted(kind.__abstractmethods__):
            raise TypeError(f"it lacks the method `{missing[0]}`")
        taken = {name for other in others for name in _names(other)}
        if clashes := taken & _names(kind):
            raise ValueError(f"another metric has the name '{min(clashes)}'")
        if kind.reference == "voice" and kind.describe is Metric.describe:
            raise TypeError("a metric with a voice as its reference needs `describe`")
    return kind


def _names(kind: type[Metric]) -> set[str]:
    return {kind.name, *(column.name for column in kind.columns)}
