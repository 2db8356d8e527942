"""Kaldi data folders: `wav.scp`, and optionally `text`, `segments`, `utt2spk` and `utt2lang`."""

import re
from collections.abc import Iterator
from pathlib import Path

from qspt.core.errors import InputError
from qspt.core.files import exists
from qspt.data.corpora.fields import seconds_of, segment_of
from qspt.data.corpora.layout import files_named, grouped, recipe_paths
from qspt.data.corpora.lines import bad_row, numbered_lines
from qspt.data.utterance import Split, Utterance


def find_splits(path: Path) -> dict[str, Split]:
    """One data folder, or a folder of them, each of which is a split."""
    return grouped(files_named(path, ("wav.scp",), 1), lambda scp: scp.parent.name, _read)


def _read(scp: Path) -> Iterator[Utterance]:
    texts, speakers, languages = (_mapping(scp.with_name(name)) for name in ("text", "utt2spk", "utt2lang"))
    resolve, segments = recipe_paths(scp), scp.with_name("segments")
    whole = ((name, file, None, None) for name, file in _recordings(scp))
    for name, file, offset, duration in _segments(segments, scp) if exists(segments) else whole:
        yield Utterance(
            name, resolve(file), texts.get(name), speakers.get(name), offset, duration, languages.get(name)
        )


def _entries(path: Path) -> Iterator[tuple[int, str, str]]:
    seen = set()
    for number, line in numbered_lines(path):
        key, *value = line.split(maxsplit=1)
        if key in seen:
            raise InputError(f"{path}, line {number}: the id '{key}' occurs more than once")
        seen.add(key)
        yield number, key, "".join(value)


def _mapping(path: Path) -> dict[str, str]:
    return {key: value for _, key, value in _entries(path)} if exists(path) else {}


def _recordings(scp: Path) -> Iterator[tuple[str, str]]:
    for number, name, file in _entries(scp):
        place = f"{scp}, line {number}: '{name}'"
        if file.endswith("|"):
            raise InputError(f"{place} is a shell command, which qspt never runs. Give a file's path.")
        if not file or re.search(r"\.ark:\d+$", file):
            raise InputError(f"{place} names no audio file")
        yield name, file.strip('"')


def _segments(segments: Path, scp: Path) -> Iterator[tuple[str, str, float | None, float | None]]:
    files = dict(_recordings(scp))
    for number, name, rest in _entries(segments):
        try:
            if len(words := rest.split()) != 3:
                raise ValueError("expected an id, a recording, a start and an end")
            recording, start, end = words
            if recording not in files:
                raise ValueError(f"the recording '{recording}' is not in wav.scp")
            times = {"start": start, "end": end}
            to_the_end = re.fullmatch(r"-1(\.0*)?", end)
            span = (seconds_of(times, "start"), None) if to_the_end else segment_of(times, "start", "end")
        except ValueError as error:
            raise bad_row(segments, f"line {number}", error) from error
        yield name, files[recording], span[0], span[1]
