"""Finished work, kept so that a killed evaluation resumes."""

import hashlib
import json
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from qspt.core.errors import InputError

FORMAT_VERSION = 1


def wave_digest(wave: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(wave).data).hexdigest()[:32]


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def default_cache(corpus_digest: str) -> Path:
    """Beside the hub's downloads, so `HF_HOME` moves it. A job reads only its own corpus's folder."""
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE) / "qspt" / "scores" / corpus_digest


class Cache:
    """JSON values under JSON keys. Each job appends to a file of its own, so jobs can share the folder."""

    def __init__(self, folder: Path) -> None:
        self._values: dict[str, Any] = {}
        self._file = folder / f"v{FORMAT_VERSION}-{time.time_ns()}-{uuid.uuid4().hex[:8]}.jsonl"
        self._lock = threading.Lock()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._file.touch()
            self._file.unlink()
            for path in sorted(folder.glob(f"v{FORMAT_VERSION}-*.jsonl")):
                self._read(path)
        except OSError as error:
            raise InputError(
                f"can't use {folder} as a cache: {error.strerror}. Name another with --cache."
            ) from error

    def _read(self, path: Path) -> None:
        # A file that is gone was another job's check that it can write here.
        with suppress(FileNotFoundError), path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError):  # A killed job may leave half a line.
                    digest, value = json.loads(line)
                    self._values[digest] = value

    def get(self, key: Any) -> Any:
        """The latest value under `key`, or None."""
        return self._values.get(json_digest(key))

    def put(self, key: Any, value: Any) -> None:
        """Raises `ValueError` if the value holds NaN or an infinity."""
        digest = json_digest(key)
        line = json.dumps([digest, value], allow_nan=False) + "\n"
        with self._lock, self._file.open("a", encoding="utf-8") as file:
            file.write(line)
            self._values[digest] = value
