"""The token dataset: Parquet shards and a card that plain `datasets.load_dataset` opens."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from qspt.core.cards import listing
from qspt.core.config import Settings, build_settings
from qspt.core.errors import InputError, first_line
from qspt.core.files import atomic_file, exists, read_versioned_json, write_json, write_text
from qspt.data.splits import select_splits
from qspt.data.tokens import CodecRecord, Tokens

FORMAT_VERSION = 1
METADATA = "tokens.json"
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "text": pa.string(),
        "speaker": pa.string(),
        "duration": pa.float64(),
        "codes": pa.list_(pa.list_(pa.int32())),
        "samples": pa.int64(),
        "frame_lengths": pa.list_(pa.int32()),
    }
)


class TokenRow(NamedTuple):
    id: str
    text: str | None
    speaker: str | None
    duration: float
    tokens: Tokens


class SplitInfo(Settings):
    shards: tuple[str, ...]
    rows: int
    seconds: float
    frames: int


class DatasetInfo(Settings):
    """The contents of `tokens.json`."""

    format_version: int = FORMAT_VERSION
    source: str
    codec: CodecRecord
    n_q: int
    splits: dict[str, SplitInfo]


def token_table(rows: Sequence[TokenRow]) -> pa.Table:
    records = [
        (*row[:4], list(row.tokens.codes), row.tokens.samples, row.tokens.frame_lengths) for row in rows
    ]
    columns = [pa.array([record[n] for record in records], field.type) for n, field in enumerate(SCHEMA)]
    return pa.table(columns, SCHEMA.names)


def token_rows(batch: pa.RecordBatch) -> Iterator[TokenRow]:
    """The rows of `batch`. Codes go straight to arrays, never through Python's integers."""
    records = batch.drop_columns(["codes", "frame_lengths"]).to_pylist()
    for record, streams, lengths in zip(records, batch["codes"], batch["frame_lengths"]):
        tokens = Tokens(
            np.array(streams.values.flatten(), np.int64).reshape(len(streams), -1),
            record["samples"],
            np.array(lengths.values, np.int64) if lengths.is_valid else None,
        )
        yield TokenRow(record["id"], record["text"], record["speaker"], record["duration"], tokens)


def count_frames(table: pa.Table) -> int:
    return sum(len(streams[0]) for streams in table["codes"])


@contextmanager
def shard_writer(path: Path) -> Iterator[pq.ParquetWriter]:
    with atomic_file(path) as partial, pq.ParquetWriter(partial, SCHEMA, compression="zstd") as writer:
        yield writer


def write_shard(path: Path, rows: Sequence[TokenRow]) -> None:
    with shard_writer(path) as writer:
        writer.write_table(token_table(rows))


@contextmanager
def open_shard(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"can't read {path}: {first_line(error)}") from error


def read_shard(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    with open_shard(path) as file:
        return file.read(columns)


def describe_split(folder: Path, shards: Sequence[Path]) -> SplitInfo:
    rows, seconds, frames = 0, 0.0, 0
    for shard in shards:
        table = read_shard(shard, ["duration", "codes"])
        rows += table.num_rows
        seconds += sum(table["duration"].to_pylist())
        frames += count_frames(table)
    names = tuple(shard.relative_to(folder).as_posix() for shard in shards)
    return SplitInfo(shards=names, rows=rows, seconds=seconds, frames=frames)


def write_card(folder: Path, info: DatasetInfo, checksum: str) -> None:
    """Write the card, which tells `datasets` where each split is. It names no local folder."""
    files = [{"split": name, "path": list(split.shards)} for name, split in info.splits.items()]
    # `datasets` knows its cached copy by the folder's name and this header, which must tell rows apart.
    config = {"config_name": "default", "description": f"checksum {checksum}", "data_files": files}
    header = {"tags": ["qspt", "speech-tokens"], "configs": [config]}
    codec = info.codec
    seconds = sum(split.seconds for split in info.splits.values())
    frame_rate = sum(split.frames for split in info.splits.values()) / seconds
    codec_name = Path(codec.name).name if Path(codec.name).is_absolute() else codec.name
    facts = {
        "source": info.source,
        "codec": codec_name + (" (built on random weights)" if codec.random_init else ""),
        "fingerprint": codec.fingerprint,
        "options": {k: v for k, v in codec.options.items() if "/" not in str(v)},
        "windowing": codec.model_dump(mode="json").get("windowing"),
        "sample rate": codec.sample_rate,
        "codebook sizes": str(list(codec.codebook_sizes[: info.n_q])),
        "nominal bit/s": round(codec.bitrate(info.n_q), 2),
        "measured bit/s": round(frame_rate * codec.bits_per_frame(info.n_q), 2),
        "frames per second": round(frame_rate, 2),
        "hours": round(seconds / 3600, 3),
        "splits": {n: {"rows": s.rows, "hours": round(s.seconds / 3600, 3)} for n, s in info.splits.items()},
    }
    listed = listing({name: value for name, value in facts.items() if value not in (None, {})})
    write_text(
        folder / "README.md",
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n\n# Speech tokens\n\n{listed}\n"
        "`codes` has one list per stream, the semantic stream first. `duration` is in seconds, and `samples` "
        "is that length at the codec's rate. Only a variable-rate codec has `frame_lengths`.\n",
    )


def write_metadata(folder: Path, info: DatasetInfo) -> None:
    """Write `tokens.json`, which marks the dataset as finished."""
    write_json(folder / METADATA, info.model_dump(mode="json"))


class TokenDataset:
    """A finished dump. `split` and `require_split` work as in `open_corpus`."""

    def __init__(self, folder: str | Path, split: str | None = None, *, require_split: bool = False) -> None:
        self.folder = Path(folder)
        if not exists(self.folder):
            raise InputError(f"{folder}: no such folder")
        if not exists(self.folder / METADATA):
            raise InputError(
                f"{folder} is not a finished token dataset: it has no {METADATA}. `qspt tokenize` makes one."
            )
        path = self.folder / METADATA
        self.info = build_settings(DatasetInfo, read_versioned_json(path, FORMAT_VERSION), str(path))
        self.splits = select_splits(self.info.splits, split, str(folder), require_split)
        self.shards = [self.folder / shard for part in self.splits.values() for shard in part.shards]

    @property
    def codebook_sizes(self) -> tuple[int, ...]:
        """Of the streams that were dumped."""
        return self.info.codec.codebook_sizes[: self.info.n_q]

    def __len__(self) -> int:
        return sum(split.rows for split in self.splits.values())

    def __iter__(self) -> Iterator[TokenRow]:
        for batch in self.batches():
            yield from token_rows(batch)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """The rows as Arrow data, without holding more than a row group."""
        for shard in self.shards:
            with open_shard(shard) as file:
                for group in range(file.num_row_groups):
                    yield from file.read_row_group(group, columns).to_batches(256)

    def digest(self) -> str:
        """A hash of the chosen splits' shards, by which a run knows that it resumes on the same rows."""
        digest = hashlib.sha256()
        for shard in self.shards:
            try:
                with shard.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            except OSError as error:
                raise InputError(f"can't read {shard}: {error.strerror}") from error
        return digest.hexdigest()[:16]

    def describe(self) -> dict[str, Any]:
        """Facts about the chosen splits. `frame_rate` and `bitrate` are measured on their rows."""
        seconds = sum(split.seconds for split in self.splits.values())
        frame_rate = sum(split.frames for split in self.splits.values()) / seconds
        codec = self.info.codec
        return {
            "source": self.info.source,
            "utterances": len(self),
            "hours": seconds / 3600,
            "splits": {n: {"utterances": s.rows, "hours": s.seconds / 3600} for n, s in self.splits.items()},
            "codec": codec.name,
            "fingerprint": codec.fingerprint,
            "random_init": codec.random_init,
            "codebook_sizes": list(self.codebook_sizes),
            "frame_rate": frame_rate,
            "bitrate": frame_rate * codec.bits_per_frame(self.info.n_q),
        }
