"""LibriSpeech: `<subset>/<speaker>/<chapter>/<id>.flac`, with `<speaker>-<chapter>.trans.txt` beside them."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from qspt.core.errors import InputError
from qspt.data.corpora.layout import listing
from qspt.data.corpora.lines import numbered_lines
from qspt.data.utterance import Split, Utterance

DEEPEST = 4  # A chapter, a speaker, a subset, the corpus, or the folder that it was unpacked in.


def find_splits(path: Path) -> dict[str, Split]:
    subsets: dict[str, list[Path]] = defaultdict(list)
    for transcript in _transcripts(path.resolve()) if path.is_dir() else []:
        subsets[transcript.parent.parent.parent.name].append(transcript)
    return {name: partial(_read, transcripts) for name, transcripts in subsets.items()}


def _transcripts(root: Path) -> list[Path]:
    """At the least depth that has any. `glob` would pass over a folder that it can't list, and its rows."""
    folders, errors = [root], list[InputError]()
    for _ in range(DEEPEST + 1):
        found, below = list[Path](), list[Path]()
        for folder in folders:
            try:
                inner, names = listing(folder)
            except InputError as error:  # It matters only if this turns out to be LibriSpeech.
                errors.append(error)
                continue
            found += (folder / name for name in names if name.endswith(".trans.txt"))
            below += (folder / name for name in inner)
        if found and errors:
            raise errors[0]
        if found:
            return sorted(found)
        folders = below
    return []


def _read(transcripts: list[Path]) -> Iterator[Utterance]:
    for transcript in transcripts:
        for _, line in numbered_lines(transcript):
            name, *text = line.split(maxsplit=1)
            yield Utterance(name, f"{transcript.parent / name}.flac", "".join(text), name.partition("-")[0])
