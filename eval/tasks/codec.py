"""Reconstruction scores: the paper's Tables 1 and 3."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from qspt.data.audio import AudioError
from qspt.data.corpus import Corpus
from qspt.data.utterance import Utterance
from qspt.eval.evaluation import Entry, Evaluation, Outcome, open_evaluation
from qspt.eval.outputs import Outputs
from qspt.eval.results import System
from qspt.eval.settings import Scoring

if TYPE_CHECKING:
    from qspt.codec import Codec, Tokens

BATCH_SECONDS = 200.0


def evaluate_codec(
    corpus: Corpus,
    codec: "Codec",
    out: str | Path,
    scoring: Scoring | None = None,
    name: str | None = None,
    n_q: Sequence[int] | None = None,
) -> Outcome:
    """Encode each utterance once, and score its decoding from each number of streams in `n_q`.

    The default is 1 and 8 streams, or 1 and all if there are fewer.
    """
    streams = sorted({codec.check_streams(count) for count in n_q or (1, None)})
    settings = {"codec": codec.fingerprint, "n_q": streams}
    with open_evaluation("codec", corpus, Path(out), scoring or Scoring(), settings) as run:
        outputs = {count: Outputs(run.out / "audio" / f"n_q{count}") for count in streams}
        _reconstruct(run, codec, outputs)
        rate = (codec.max_frame_length > 1 and _measured_frame_rate(run)) or codec.frame_rate
        entries = [Entry(_system(codec, name, count, rate), outputs[count].read) for count in streams]
        return run.finish(run.score(entries))


def _system(codec: "Codec", name: str | None, n_q: int, frame_rate: float) -> System:
    return System(
        name=name or codec.label,
        n_q=n_q,
        fingerprint=codec.fingerprint,
        frame_rate=frame_rate,
        bitrate=frame_rate * codec.record().bits_per_frame(n_q),
        random_init=codec.random_init,
    )


def _reconstruct(run: Evaluation, codec: "Codec", outputs: Mapping[int, Outputs]) -> None:
    def finished(row: Utterance) -> bool:
        return _frames(run, row) is not None and all(files.has(row) for files in outputs.values())

    def round_trip(rows: list[Utterance]) -> Iterator[tuple["Tokens", tuple[np.ndarray, ...]]]:
        tokens = codec.encode([row.read(codec.sample_rate) for row in rows], codec.sample_rate, max(outputs))
        return zip(tokens, zip(*(codec.decode(tokens, count) for count in outputs)))

    todo = [row for row in run.own_rows if not finished(row)]
    for row, result in run.recordings.through(round_trip, todo, "reconstruct", BATCH_SECONDS):
        if isinstance(result, AudioError):
            for files in outputs.values():
                files.fail(row, str(result))
            continue
        tokens, waves = result
        for files, wave in zip(outputs.values(), waves):
            files.write(row, wave, codec.sample_rate)
        run.journal.put(row.id, {"from": run.recordings.digests.get(row.id), "frames": tokens.codes.shape[1]})


def _frames(run: Evaluation, row: Utterance) -> int | None:
    """How many frames the row took, if its recording has been encoded as it is now."""
    note = run.journal.get(row.id)
    return note["frames"] if note and note["from"] == run.recordings.digests.get(row.id) else None


def _measured_frame_rate(run: Evaluation) -> float | None:
    """Over the rows that were encoded, so that failing on some doesn't lower the bitrate."""
    frames = run.processes.merged({row.id: count for row in run.own_rows if (count := _frames(run, row))})
    seconds = sum(run.recordings.seconds[row.id] for row in run.rows if row.id in frames)
    return sum(frames.values()) / seconds if seconds else None
