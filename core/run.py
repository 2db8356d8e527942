"""The folder behind `--out`: one job at a time, and resumed only with the same settings."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from qspt.core.errors import InputError
from qspt.core.files import exists, read_versioned_json, write_json, write_jsonl
from qspt.core.locks import locked

FORMAT_VERSION = 1
# Hidden, so that `datasets` and the hub take no notice of it.
RECORD = ".run.json"
LOCK = ".lock"
FAILURES = "failures.jsonl"


@dataclass(frozen=True)
class Failure:
    """One item that could not be processed."""

    id: str
    cause: str


@contextmanager
def claim_folder(folder: Path, *, wait: bool = False, parts: Collection[str] = ()) -> Iterator[None]:
    """Keep other jobs out of `folder`, which must be new, an earlier run's, or empty but for `parts`."""
    held = ExitStack()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        foreign = (p for p in folder.iterdir() if not p.name.startswith(".") and p.name not in parts)
        if not exists(folder / RECORD) and any(foreign):
            raise InputError(f"{folder} holds files that qspt did not write. Choose another --out.")
        held.enter_context(locked(folder / LOCK, wait=wait))
    except BlockingIOError as error:
        raise folder_in_use(folder) from error
    except OSError as error:
        raise InputError(f"can't write to {folder}: {error.strerror}") from error
    with held:
        yield


def folder_in_use(folder: Path) -> InputError:
    return InputError(f"another job is writing to {folder}")


def record_settings(folder: Path, command: str, settings: Mapping[str, Any]) -> None:
    """Record all that decides a run's result, or refuse if `folder` was started with anything else.

    Call it once the input has been checked, so that a mistyped command leaves no record behind.
    """
    check_settings(folder, command, settings)
    if not exists(folder / RECORD):
        write_json(folder / RECORD, {"format_version": FORMAT_VERSION, "command": command, **settings})


def check_settings(
    folder: Path, command: str, settings: Mapping[str, Any], unknown: Collection[str] = ()
) -> None:
    """Refuse if `folder` was started with other settings. `unknown` names those that take long to find."""
    if not (earlier := recorded_settings(folder)):
        return
    if earlier["command"] != command:
        raise InputError(f"{folder} holds the output of `qspt {earlier['command']}`. Choose another --out.")
    known = {k: v for k, v in earlier.items() if k not in ("format_version", "command", *unknown)}
    if changes := list(differences(known, json.loads(json.dumps(settings)))):
        raise InputError(
            f"{folder} was started with other settings: {'; '.join(changes[:5])}. "
            "Repeat those to resume it, or choose another --out."
        )


def recorded_settings(folder: Path) -> dict[str, Any]:
    """What `record_settings` wrote, or nothing if the run has not started."""
    return read_versioned_json(folder / RECORD, FORMAT_VERSION) if exists(folder / RECORD) else {}


def without_later_defaults(
    settings: Mapping[str, Any], earlier: Mapping[str, Any], chosen: Mapping[str, Any]
) -> dict[str, Any]:
    """`settings` less the keys that the record `earlier` predates, unless they are `chosen`: not at default.

    A new setting's default is the behaviour that came before it, so an older version's run resumes.
    """
    kept = {key: value for key, value in settings.items() if not earlier or key in earlier or key in chosen}
    for key, value in kept.items():
        if isinstance(value, dict) and isinstance(earlier.get(key), dict):
            kept[key] = without_later_defaults(value, earlier[key], chosen.get(key) or {})
    return kept


def started_by(folder: Path) -> str | None:
    """The command whose `--out` this folder is, if it is one."""
    return recorded_settings(folder).get("command")


def differences(earlier: Any, current: Any, key: str = "") -> Iterator[str]:
    """Each dotted key whose value changed, with both values."""
    if isinstance(earlier, dict) and isinstance(current, dict):
        for name in {**earlier, **current}:
            yield from differences(earlier.get(name), current.get(name), f"{key}.{name}" if key else name)
    elif earlier != current:
        yield f"{key} was {earlier!r} and is now {current!r}"


def read_failures(folder: Path) -> list[Failure]:
    lines = (folder / FAILURES).read_bytes().splitlines() if exists(folder / FAILURES) else []
    return [Failure(row["id"], row["cause"]) for row in map(json.loads, lines)]


def write_failures(folder: Path, failures: Sequence[Failure]) -> None:
    """List `failures` in `failures.jsonl`, which exists only while there are any."""
    if failures:
        write_jsonl(folder / FAILURES, map(asdict, failures))
    else:
        (folder / FAILURES).unlink(missing_ok=True)
