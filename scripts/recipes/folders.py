"""A stage's folder is named by a hash of all that decides its result, so a change gives a new one."""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qspt.core.checkpoint import checkpoint_step, saved_checkpoints
from qspt.core.files import exists, read_versioned_json, write_json

FORMAT_VERSION = 1
RECORD = ".stage.json"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:10]


def stamp(location: str) -> Any:
    """What changes when a file, or one in a folder, is replaced. Any other name stands for itself."""
    path = Path(location)
    if not path.exists():
        return location
    files = [path] if path.is_file() else sorted(path.rglob("[!.]*"))
    return [(str(f.relative_to(path)), f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file()]


@dataclass(frozen=True)
class Stage:
    """`result` identifies what it leaves in `folder`: the folder's hash, and what may change within one."""

    words: tuple[str, ...]
    launch: tuple[str, ...] | None
    folder: Path
    result: str
    steps: int = 0

    def is_finished(self) -> bool:
        return _record(self.folder).get("result") == self.result

    def start(self) -> None:
        (self.folder / RECORD).unlink(missing_ok=True)

    def finish(self) -> None:
        write_json(
            self.folder / RECORD,
            {"format_version": FORMAT_VERSION, "result": self.result, "steps": self.steps},
        )


def folder_for(parent: Path, name: str, key: str, result: str, steps: int, taken: Collection[Path]) -> Path:
    """An earlier run's folder under any name, or a new one.

    Results with one `key` can follow each other in a folder, as more steps follow fewer. One that can't, or
    whose folder another stage has `taken`, gets a folder of its own.
    """
    own, shared = (min(parent.glob(f"*-{ending}"), default=None) for ending in (result, key))
    in_use = any(folder.parent == parent and folder.name.endswith(key) for folder in taken)
    if own or in_use or (shared and _steps_done(shared) > steps):
        return own or parent / f"{name}-{result}"
    return shared or parent / f"{name}-{key}"


def _steps_done(folder: Path) -> int:
    saved = [checkpoint_step(path) for path in saved_checkpoints(folder / "checkpoints")]
    return max([_record(folder).get("steps", 0), *saved])


def _record(folder: Path) -> dict[str, Any]:
    return read_versioned_json(folder / RECORD, FORMAT_VERSION) if exists(folder / RECORD) else {}
