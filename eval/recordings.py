"""The utterances that systems are scored on."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from qspt.core.errors import InputError
from qspt.core.progress import progress
from qspt.data.audio import AudioError
from qspt.data.batching import batch_by_duration
from qspt.data.corpus import Corpus
from qspt.data.utterance import Utterance
from qspt.eval.cache import json_digest, wave_digest
from qspt.eval.metrics import SAMPLE_RATE
from qspt.eval.results import UtteranceSet
from qspt.eval.scorer import read_recording

LONGEST = 300  # Seconds. A judge hears a clip whole, and its memory grows with the length.


def _refuse_if_long(row: Utterance) -> None:
    if (seconds := row.seconds()) > LONGEST:
        raise InputError(
            f"'{row.id}' lasts {seconds:g} s, but at most {LONGEST} s can be scored. "
            f"Cut it into segments, or leave it out with --max-duration {LONGEST}."
        )


class Recordings:
    """A corpus's rows in order of id. `digests` and `seconds` cover those whose audio can be read."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self.rows = sorted(corpus, key=lambda row: row.id)
        self.digests: dict[str, str] = {}
        self.seconds: dict[str, float] = {}
        causes = []
        for row in progress(self.rows, "read", unit=" clips", delay=2, leave=False):
            try:
                _refuse_if_long(row)
                wave = read_recording(row)
            except AudioError as error:
                causes.append(str(error))
                continue
            self.digests[row.id], self.seconds[row.id] = wave_digest(wave), len(wave) / SAMPLE_RATE
        if not self.digests:
            raise InputError(f"no audio in {corpus.source} could be read. The first: {causes[0]}")

    def length(self, row: Utterance) -> float:
        return self.seconds.get(row.id, 0)

    def through[T](
        self,
        work: Callable[[list[Utterance]], Iterable[T]],
        rows: Sequence[Utterance],
        label: str,
        seconds: float,
    ) -> Iterator[tuple[Utterance, T | AudioError]]:
        """Each row with its result, from batches of like length. One that `work` fails on costs no other."""
        from qspt.codec.batches import isolating

        with progress(None, label, total=len(rows), unit=" clips", disable=not rows) as bar:
            for batch in batch_by_duration(sorted(rows, key=self.length), self.length, seconds):
                yield from zip(batch, isolating(work, batch, self.length), strict=True)
                bar.update(len(batch))

    def describe(self) -> UtteranceSet:
        content = [(row.id, row.text, row.speaker, self.digests.get(row.id)) for row in self.rows]
        return UtteranceSet(
            source=self.corpus.source,
            splits=list(self.corpus.splits),
            count=len(self.rows),
            speakers=len({row.speaker for row in self.rows} - {None}),
            seconds=round(sum(self.seconds.values()), 2),
            digest=json_digest(content)[:16],
        )
