"""The keys of `results.json` as columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from qspt.core.errors import InputError
from qspt.eval.metrics import COLUMNS, Column
from qspt.eval.results import System

SIDES = ("asr", "tts")  # An SLM's word error rates start with one of these.


def columns_of(systems: Sequence[System], own: Mapping[str, Column]) -> list[Column]:
    """Every column that any system has: ASR first, then in the metrics' own order, then the user's `own`."""
    known = {**COLUMNS, **own}
    found = {}
    for name in dict.fromkeys(name for system in systems for name in system.metrics):
        side, _, rest = name.partition("_")
        if (plain := rest if side in SIDES and name not in known else name) not in known:
            raise InputError(f"the results hold '{name}', which is not a metric of this qspt")
        found[replace(known[plain], name=name)] = (plain == name or side != "asr", list(known).index(plain))
    return sorted(found, key=found.__getitem__)


def full_label(column: Column) -> str:
    """The label, with the side if it has one."""
    side, _, rest = column.name.partition("_")
    return f"{side.upper()} {column.label}" if side in SIDES and rest in COLUMNS else column.label
