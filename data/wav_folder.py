"""A folder of `<id>.wav` files, written for ids that can't be trusted."""

import errno
import sqlite3
import unicodedata
from pathlib import Path

import numpy as np
import soundfile

from qspt.core.errors import first_line
from qspt.core.files import file_size
from qspt.core.run import FAILURES, LOCK, RECORD
from qspt.data.audio import AudioError, write_wav
from qspt.data.utterance import wav_path

# The system's errors that are the fault of one name, unlike a full disk.
BAD_NAME = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL)


class WavFolder:
    """Gives each id a file of its own inside a run folder whose settings have been recorded."""

    def __init__(self, folder: Path, names: sqlite3.Connection) -> None:
        """`names` is an empty database, for the names that are taken."""
        self.folder, self.names = folder, names
        self.ignores_case = (folder / RECORD.upper()).exists()
        self.names.execute("CREATE TABLE names (name TEXT PRIMARY KEY, is_file, owner) WITHOUT ROWID")
        for name in (FAILURES, LOCK, RECORD):
            self._take(name, True, "qspt")

    def reserve(self, utterance_id: str) -> Path | None:
        """Where to write the id's file, or None if an earlier run did. Raises `AudioError`."""
        path = wav_path(self.folder, utterance_id)
        name = path.relative_to(self.folder)
        try:
            for step in [*reversed(name.parents[:-1]), name]:
                if (self.folder / step).is_symlink():
                    raise AudioError(f"{step} is a symbolic link, which may lead out of the folder")
                self._take(step.as_posix(), step == name, f"the id {utterance_id!r}")
            return path if file_size(path) is None else None
        except OSError as error:
            raise _blame(error) from None

    def write(self, path: Path, wave: np.ndarray, sample_rate: int) -> None:
        """Raises `AudioError` if this file can't be written, and `OSError` if none can."""
        try:
            write_wav(path, wave, sample_rate)
        except OSError as error:
            raise _blame(error) from None
        except (soundfile.LibsndfileError, AssertionError) as error:  # soundfile's words for a short write.
            raise OSError(f"can't write {path}. Is the disk full? ({first_line(error)})") from error

    def _take(self, name: str, is_file: bool, owner: str) -> None:
        key = unicodedata.normalize("NFC", name).casefold() if self.ignores_case else name
        taken = self.names.execute("SELECT is_file, owner FROM names WHERE name = ?", [key]).fetchone()
        if taken is None:
            self.names.execute("INSERT INTO names VALUES (?, ?, ?)", [key, is_file, owner])
        elif is_file or taken[0]:
            raise AudioError(f"{name} is already used by {taken[1]}")


def _blame(error: OSError) -> Exception:
    if error.errno in BAD_NAME:
        return AudioError(f"the id can't be used as a file name here: {error.strerror}")
    return error
