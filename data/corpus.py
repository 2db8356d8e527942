"""The one interface to every corpus format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from qspt.core.errors import InputError
from qspt.core.files import exists
from qspt.data.corpora import FORMATS, hub
from qspt.data.digest import digest_rows
from qspt.data.filters import EVERY_ROW, Filters
from qspt.data.splits import select_splits, split_name
from qspt.data.utterance import Split, Utterance


@dataclass(frozen=True)
class Corpus:
    """Utterances that are read from disk on each pass, so that a corpus of any size fits in memory."""

    source: str
    format: str
    splits: dict[str, Split]

    def __iter__(self) -> Iterator[Utterance]:
        for read in self.splits.values():
            yield from read()

    def summary(self) -> tuple[int, str]:
        """The number of rows, and a hash of them that survives a move. An id that occurs twice is refused."""
        rows, digest, repeated = digest_rows(self)
        if repeated is not None:
            raise duplicate_id(self.source, repeated)
        return rows, digest


def duplicate_id(source: str, utterance_id: str) -> InputError:
    return InputError(f"{source}: the id '{utterance_id}' occurs more than once")


def open_corpus(
    source: str | Path, split: str | None = None, *, require_split: bool = False, filters: Filters = EVERY_ROW
) -> Corpus:
    """Open `source`, whose format is recognised from the path.

    `split` is one name, or several joined by commas. Trainers set `require_split`, which refuses a corpus
    of several splits unless some are named. Splits without rows are left out.
    """
    whole = _recognise(str(source))
    return _narrow(
        [_choose(whole, split, require_split and not filters.subset)], filters, require_split and not split
    )[0]


def open_corpora(sources: Sequence[str], split: str | None, filters: Filters = EVERY_ROW) -> list[Corpus]:
    """Corpora to train on together. One that has several splits gives those of them that `split` names."""
    if not sources:
        raise InputError("--data names no corpus")
    corpora, names = [], split.split(",") if split else []
    for whole in map(_recognise, sources):
        offered = {split_name(name) for name in whole.splits}
        wanted = [name for name in names if split_name(name) in offered]
        chosen = wanted or (names if len(offered) > 1 else [])
        corpora.append(_choose(whole, ",".join(chosen) or None, not filters.subset))
    found = [name for corpus in corpora for name in corpus.splits]
    if missing := [name for name in names if split_name(name) not in map(split_name, found)]:
        raise InputError(f"no corpus has the split '{missing[0]}'. They have: {', '.join(found)}")
    return _narrow(corpora, filters, not split)


def _recognise(source: str) -> Corpus:
    path = Path(source)
    if not exists(path):
        if not hub.is_id(source):
            raise InputError(f"{source}: no such file or folder")
        return Corpus(source, "Hugging Face dataset", hub.find_splits(source))
    for name, find_splits in FORMATS.items():
        if splits := find_splits(path):
            return Corpus(source, name, splits)
    raise InputError(f"{source} has no utterances in a format that qspt reads ({', '.join(FORMATS)})")


def _choose(corpus: Corpus, split: str | None, required: bool) -> Corpus:
    return replace(corpus, splits=select_splits(corpus.splits, split, corpus.source, required))


def _narrow(corpora: Sequence[Corpus], filters: Filters, one_split: bool) -> list[Corpus]:
    """The rows that pass `filters`. With `one_split`, each corpus must be left with just one."""
    narrowed = []
    for corpus, splits in zip(corpora, filters.apply([corpus.splits for corpus in corpora])):
        filled = {name: read for name, read in splits.items() if next(read(), None)}
        if not filled:
            passing = "" if filters == EVERY_ROW else f" that pass {filters}"
            raise InputError(f"{corpus.source} has no utterances{passing}")
        narrowed.append(_choose(replace(corpus, splits=filled), None, one_split))
    return narrowed
