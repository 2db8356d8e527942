"""Finding a corpus's files, and grouping them into splits."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path, PurePath

from qspt.core.errors import InputError
from qspt.data.utterance import Split, Utterance

AUDIO = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".au", ".sph", ".w64", ".caf")
SPLIT_WORD = re.compile(r"(train(ing)?|dev|val(id(ation)?)?|test(ing)?|eval)(?![a-z])", re.IGNORECASE)


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "lost+found")


def listing(folder: Path) -> tuple[list[str], list[str]]:
    """The names of its folders and of its files, but for hidden ones such as macOS's `._name`."""
    folders, files = list[str](), list[str]()
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_visible(entry.name):  # `os.walk` would take a link that it can't follow for a file.
                    (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise InputError(f"can't list {error.filename}: {error.strerror}") from error
    return folders, files


def files_in(path: Path, endings: tuple[str, ...], deepest: int = 0) -> list[Path]:
    """`path` itself, or the files up to `deepest` folders below it, whose names end so in any case."""
    if not path.is_dir():
        return [path.parent.resolve() / path.name] if path.name.lower().endswith(endings) else []
    folders, files = listing(path := path.resolve())
    found = [path / name for name in files if name.lower().endswith(endings)]
    for name in folders if deepest else ():
        found += files_in(path / name, endings, deepest - 1)
    return sorted(found)


def files_named(path: Path, names: tuple[str, ...], deepest: int = 0) -> list[Path]:
    """The files with one of `names`, at the least depth that has any."""
    for depth in range(deepest + 1):
        if found := [file for file in files_in(path, names, depth) if file.name.lower() in names]:
            return found
    return []


def stem(file: PurePath) -> str:
    return PurePath(re.sub(r"(?i)\.gz$", "", file.name)).stem


def shard_split(file: PurePath) -> str:
    """`train` for `train-00001-of-00009.parquet`, `train/0001.parquet` or `train/data-00001.arrow`."""
    name = re.sub(r"-\d+-of-\d+.*$|(^|[-_.])B?\d{4,}$|^\d+$", "", stem(file))
    return name if name not in ("", "data", "shard", "part") else file.parent.name or "train"


def grouped[P: PurePath](
    files: Iterable[P], name: Callable[[P], str], read: Callable[[P], Iterator[Utterance]]
) -> dict[str, Split]:
    """A split for each name, which reads its files in turn."""
    groups = defaultdict(list)
    for file in files:
        groups[name(file)].append(file)
    return {split: partial(_chained, read, group) for split, group in groups.items()}


def _chained[P: PurePath](
    read: Callable[[P], Iterator[Utterance]], files: Sequence[P]
) -> Iterator[Utterance]:
    for file in files:
        yield from read(file)


def audio_path(folder: str, file: str) -> str:
    """`file` below `folder`. macOS and Windows store accents differently, so the disk's form is taken."""
    path = posixpath.join(folder, file)
    if file.isascii():
        return path
    forms = (posixpath.join(folder, unicodedata.normalize(form, file)) for form in ("NFC", "NFD"))
    return next(filter(posixpath.exists, (path, *forms)), path)


def recipe_paths(listing: Path) -> Callable[[str], str]:
    """Resolves paths that are relative to where a recipe ran: at or above `listing`, or here."""
    bases = [folder.as_posix() for folder in (*listing.parents, Path.cwd())]

    @lru_cache(1024)
    def resolve(file: str) -> str:
        paths = [audio_path(base, file.replace("\\", "/")) for base in bases]
        return next(filter(posixpath.exists, paths), paths[0])

    return resolve
