"""LibriSpeech: `<subset>/<speaker>/<chapter>/<id>.flac`, with `<speaker>-<chapter>.trans.txt` beside them."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from qspt.data.corpora.layout import is_visible, refuse_unlisted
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
    folders, errors = [root], list[OSError]()
    for _ in range(DEEPEST + 1):
        found, below = list[Path](), list[Path]()
        for folder in folders:
            for _, inner, names in islice(os.walk(folder, onerror=errors.append), 1):
                found += (folder / n for n in filter(is_visible, names) if n.endswith(".trans.txt"))
                below += (folder / n for n in filter(is_visible, inner))
        if found and errors:
            refuse_unlisted(errors[0])
        if found:
            return sorted(found)
        folders = below
    return []


def _read(transcripts: list[Path]) -> Iterator[Utterance]:
    for transcript in transcripts:
        for _, line in numbered_lines(transcript):
            name, *text = line.split(maxsplit=1)
            yield Utterance(name, f"{transcript.parent / name}.flac", "".join(text), name.partition("-")[0])
