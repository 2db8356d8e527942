"""A token dataset made ready for training: checked, tokenized, and mapped from one Arrow file."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from qspt.core.errors import InputError
from qspt.core.files import atomic_file
from qspt.core.progress import log
from qspt.data.text import Normalizer, normalize_text
from qspt.data.token_dataset import TokenDataset, TokenRow, read_shard
from qspt.slm.delay import delayed_length
from qspt.slm.layout import Layout
from qspt.slm.seen import utterance_key
from qspt.slm.tokenizer import TextTokenizer

SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "key": pa.int64(),
        "speaker": pa.int64(),  # A hash of the name, or NOBODY.
        "text": pa.list_(pa.int32()),
        "text_tokens": pa.int32(),
        "streams": pa.list_(pa.int32()),  # [streams, frames], flattened.
        "frames": pa.int32(),
    }
)
ROWS_AT_ONCE = 1024
NOBODY = -1


def transcripts(dataset: TokenDataset, normalizer: Normalizer) -> Iterator[str]:
    for shard in dataset.shards:
        for text in read_shard(shard, ["text"])["text"].to_pylist():
            if text := normalize_text(text or "", normalizer):
                yield text


def write_examples(
    path: Path, dataset: TokenDataset, layout: Layout, tokenizer: TextTokenizer, normalizer: Normalizer
) -> None:
    """Rows without text or without frames are left out, and counted in the log."""
    usable = (row for row in dataset if normalize_text(row.text or "") and row.tokens.codes.size)
    written = 0
    with atomic_file(path) as partial, pa.ipc.new_file(str(partial), SCHEMA) as writer:
        while rows := list(islice(usable, ROWS_AT_ONCE)):
            texts = tokenizer.encode([normalize_text(row.text or "", normalizer) for row in rows])
            records = [_record(row, text, layout, dataset.folder) for row, text in zip(rows, texts)]
            writer.write_batch(pa.RecordBatch.from_pylist(records, SCHEMA))
            written += len(rows)
    if not written:
        raise InputError(f"{dataset.folder} has no row with both text and speech")
    if written < len(dataset):
        log.warning(
            "Left out %d rows of %s that have no text or no speech", len(dataset) - written, dataset.folder
        )


def _record(row: TokenRow, text: list[int], layout: Layout, folder: Path) -> dict[str, object]:
    streams, sizes = layout.to_streams(row.tokens), np.array(layout.stream_sizes)[:, None]
    if len(streams) != len(sizes) or ((streams < 0) | (streams >= sizes)).any():
        raise InputError(f"the row '{row.id}' of {folder} has codes or lengths that don't fit its codec")
    return {
        "id": row.id,
        "key": utterance_key(row.id, row.text or ""),
        "speaker": utterance_key(row.speaker, "") if row.speaker else NOBODY,
        "text": text,
        "text_tokens": len(text),
        "streams": streams.astype(np.int32).ravel(),
        "frames": streams.shape[1],
    }


class Examples:
    """Rows are read from the file as they are asked for."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self.table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        self.streams = len(layout.stream_sizes)

    def __len__(self) -> int:
        return self.table.num_rows

    def __getitem__(self, row: int) -> tuple[list[int], np.ndarray]:
        """The text's tokens, and codes [streams, frames]."""
        streams = self.table["streams"][row].values.to_numpy()
        return self.table["text"][row].as_py(), streams.reshape(self.streams, -1)

    def keys(self) -> np.ndarray:
        return np.unique(self.table["key"].to_numpy())

    def frames_per_token(self) -> float:
        return float(self.table["frames"].to_numpy().sum() / self.table["text_tokens"].to_numpy().sum())

    def longest(self, column: str) -> int:
        return int(self.table[column].to_numpy().max())

    def mean_positions(self) -> float:
        """Of an ASR and a TTS sample."""
        tokens, frames = (self.table[column].to_numpy().mean() for column in ("text_tokens", "frames"))
        return float(tokens + frames + (3 + delayed_length(0, self.streams)) / 2)

    @cached_property
    def _speakers(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows in the order of their speakers, and those speakers."""
        speakers = self.table["speaker"].to_numpy()
        order = np.argsort(speakers, kind="stable")
        return order, speakers[order]

    def has_pairs(self) -> bool:
        _, speakers = self._speakers
        return bool(((speakers[1:] == speakers[:-1]) & (speakers[1:] != NOBODY)).any())

    def voice(self, row: int, frames: int, random: np.random.Generator) -> np.ndarray | None:
        """Up to `frames` from another row by this row's speaker, if there is one."""
        (order, speakers), speaker = self._speakers, self.table["speaker"][row].as_py()
        rows = order[speakers.searchsorted(speaker) : speakers.searchsorted(speaker, "right")]
        if speaker == NOBODY or len(rows) < 2:
            return None
        _, streams = self[int(rows[(rows.searchsorted(row) + random.integers(1, len(rows))) % len(rows)])]
        start = random.integers(max(streams.shape[1] - frames, 0) + 1)
        return streams[:, start : start + frames]

    def check_fits(self, context: int, voice_frames: int = 0) -> None:
        # TTS is the longer task: two markers, the text, and every delayed step but the last.
        lengths = self.table["text_tokens"].to_numpy() + self.table["frames"].to_numpy()
        longest, voice = int(lengths.argmax()), voice_frames + bool(voice_frames)
        if (needed := voice + lengths[longest] + 1 + delayed_length(0, self.streams)) > context:
            raise InputError(
                f"the row '{self.table['id'][longest]}' needs {needed} positions, but the LM has {context}"
            )
