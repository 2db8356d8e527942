"""A recipe's corpora, opened once."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from qspt.core.errors import InputError
from qspt.core.progress import log
from qspt.data.audio import AudioError
from qspt.data.corpus import Corpus, open_corpora, open_corpus
from qspt.scripts import cli
from qspt.scripts.arguments import filters_from
from qspt.scripts.recipes import recipe
from qspt.scripts.recipes.folders import digest
from qspt.scripts.recipes.words import flags

HEARD = 8  # The rows of each split whose audio enters a corpus's key.


class Source(NamedTuple):
    """`key` identifies it wherever it lies. `rows` is None if a dry run could not open it."""

    path: str
    options: dict[str, Any]
    split: str | None
    key: str
    rows: Corpus | None

    @property
    def has_several_splits(self) -> bool:
        return len(self.rows.splits) > 1 if self.rows else "," in (self.split or "")

    def check_split_is_chosen(self, user: str) -> None:
        """So that nobody trains on a test set by accident."""
        if self.has_several_splits and self.split is None:
            raise InputError(
                f"{user}: {self.path} has several splits. Choose with `options: {{split: ...}}`."
            )


def open_source(corpus: recipe.Corpus, allow_absent: bool) -> Source:
    _, args = cli.parse(["info", corpus.source, *flags(corpus.options)])
    try:
        rows = open_corpus(corpus.source, args.split, filters=filters_from(args))
        key = digest([rows.summary()[1], list(_levels(rows))])
    except InputError as error:
        if not allow_absent:
            raise
        log.warning("%s. The folders' names will differ once it can be read.", str(error).rstrip("."))
        return Source(corpus.source, corpus.options, args.split, digest(corpus.model_dump()), None)
    return Source(corpus.source, corpus.options, args.split, key, rows)


def _levels(corpus: Corpus) -> Iterator[str]:
    """What tells a noisy copy from the original, coarsely enough that another decoder's rounding doesn't."""
    for row in (row for read in corpus.splits.values() for row in islice(read(), HEARD)):
        with suppress(AudioError):
            wave = row.read(16_000).astype(np.float64)
            yield f"{wave.std():.3g} {np.diff(wave, prepend=0).std():.3g}"


def together(user: str, data: Sequence[Source]) -> list[str]:
    """`train-codec`'s words for several corpora. It takes one list of splits and filters for all."""
    filters = [{key: value for key, value in source.options.items() if key != "split"} for source in data]
    if any(each != filters[0] for each in filters):
        raise InputError(f"{user}: the corpora in a codec's `data` need the same filters")
    for source in data:
        source.check_split_is_chosen(user)
    paths = list(dict.fromkeys(source.path for source in data))
    split = ",".join(dict.fromkeys(name for s in data if s.split for name in s.split.split(","))) or None
    if len(paths) > 1 and all(source.rows for source in data):
        for path, opened in zip(paths, open_corpora(paths, split)):
            chosen = {name for s in data if s.path == path and s.rows for name in s.rows.splits}
            if extra := sorted(opened.splits.keys() - chosen):
                raise InputError(
                    f"{user}: another corpus's split would also choose '{extra[0]}' of {path}. "
                    "Give the folder or file of each split as its `source`."
                )
    return [*flags({**filters[0], "split": split}), *(f"--data={path}" for path in paths)]
