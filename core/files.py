"""Writing files so that nothing half-written has its final name, and reading them back."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISREG
from typing import Any

from qspt.core.errors import InputError

PARTIAL = ".partial-"


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def exists(path: Path) -> bool:
    """Unlike `Path.exists`, this raises if it can't tell, as when access is denied or a mount is stale."""
    return _status(path) is not None


def file_size(path: Path) -> int | None:
    """None if there is no regular file. Like `exists`, it raises if it can't tell."""
    status = _status(path)
    return status.st_size if status and S_ISREG(status.st_mode) else None


def sync(path: Path) -> None:
    """Put a file, or a folder's list of names, on the disk, so that a power cut can't undo a rename."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a hidden path with the same suffix, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(
        f"{PARTIAL}{os.urandom(8).hex()}{path.suffix}"
    )  # Threads and machines share pids.
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Remove what `atomic_file` left anywhere under `folder` when its process was killed."""
    for parent, _, names in os.walk(folder):
        for name in names:
            if name.startswith(PARTIAL):
                Path(parent, name).unlink(missing_ok=True)


@contextmanager
def staged_files(folder: Path, last: str) -> Iterator[Path]:
    """Yield an empty folder whose files move into `folder` if the block succeeds.

    `last` names the file that marks the folder as whole. It is absent while the others move.
    """
    stage = folder / ".partial"
    shutil.rmtree(stage, ignore_errors=True)
    stage.mkdir(parents=True)
    try:
        yield stage
        files = sorted((p for p in stage.rglob("*") if p.is_file()), key=lambda p: p == stage / last)
        for file in files:
            # safetensors makes files that only their owner can read. The new folder's mode follows the umask.
            with suppress(OSError):  # Some mounted drives have no modes.
                file.chmod(stage.stat().st_mode & 0o666)
            sync(file)
        (folder / last).unlink(missing_ok=True)
        for file in files:
            target = folder / file.relative_to(stage)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def write_jsonl(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with atomic_file(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def read_versioned_json(path: Path, version: int) -> dict[str, Any]:
    """Read one of our JSON files, refusing any `format_version` other than `version`."""
    try:
        value = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(value, dict) or "format_version" not in value:
        raise InputError(f"{path} was not written by qspt: it has no format_version")
    if value["format_version"] != version:
        raise InputError(
            f"{path} has format version {value['format_version']}, but this qspt reads version {version}"
        )
    return value
