"""The files of a dump: pieces that are saved often, merged into shards, and published when all are whole."""

import hashlib
import os
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from qspt.codec.dump.layout import Layout, Shard
from qspt.codec.dump.parts import Part, merged_rows, outcome, read_part, write_part
from qspt.core.errors import InputError
from qspt.core.files import exists, remove_partial_files, sync
from qspt.core.locks import locked
from qspt.core.run import RECORD, Failure, write_failures
from qspt.data.token_dataset import (
    METADATA,
    DatasetInfo,
    SplitInfo,
    TokenDataset,
    TokenRow,
    token_table,
    write_card,
    write_metadata,
)

# Hidden, so that `datasets` finds no rows in a dump that is not finished.
UNFINISHED = ".unfinished"
DATA = "data"


class Store:
    """What is done is known from the files' own footers, so no kill can leave a record that disagrees."""

    def __init__(self, out: Path, layout: Layout) -> None:
        self.out, self.work, self.layout = out, out / UNFINISHED, layout

    def is_finished(self) -> bool:
        """Whether the dataset is published and lacks no row."""
        if not exists(self.out / METADATA):
            return False
        dataset = TokenDataset(self.out)
        return len(dataset) == self.layout.rows and all(map(exists, dataset.shards))

    def held(self, shard: Shard) -> np.ndarray:
        """Whether each row of `shard` is saved."""
        with locked(self.work / f"{shard.name}.lock"):
            return outcome(shard, self._parts(shard))[0]

    def save(self, shard: Shard, results: Mapping[int, TokenRow | Failure]) -> None:
        rows = {n: result for n in sorted(results) if isinstance(result := results[n], TokenRow)}
        failures = {n: result for n, result in results.items() if isinstance(result, Failure)}
        path = self.work / shard.name / f"{time.time_ns()}-{os.urandom(4).hex()}.parquet"
        write_part(path, np.array(list(rows)), [token_table(list(rows.values()))], failures, shard.group)

    def merge(self, shard: Shard) -> bool:
        """If every row of `shard` is saved or has failed, make one file of its pieces and return true."""
        with locked(self.work / f"{shard.name}.lock"):
            parts = self._parts(shard)
            held, failures = outcome(shard, parts)
            if held.sum() + len(failures) < len(held):
                return False
            if parts[0].path != self._whole(shard) or parts[0].failures != failures:
                numbers, target = np.flatnonzero(held) + shard.rows.start, self.work / _file(shard)
                write_part(target, numbers, merged_rows(shard, parts), failures, shard.group)
                sync(target.parent)
            for part in parts:
                if part.path.parent == self.work / shard.name:
                    part.path.unlink()
        return True

    def publish(self, info: DatasetInfo) -> list[Failure]:
        """Turn the merged shards into a dataset, with `info` for all but its splits. Return what failed."""
        splits: dict[str, SplitInfo] = {}
        failures: list[Failure] = []
        checksum = hashlib.sha256()
        for shard in self.layout.shards():
            part = read_part(self._whole(shard))
            failures += part.failures.values()
            checksum.update(part.checksum.encode())
            if len(part.numbers):  # `datasets` can't open a file or a split without rows.
                old = splits.get(shard.split, SplitInfo(shards=(), rows=0, seconds=0, frames=0))
                splits[shard.split] = SplitInfo(
                    shards=(*old.shards, _file(shard)),
                    rows=old.rows + len(part.numbers),
                    seconds=old.seconds + part.seconds,
                    frames=old.frames + part.frames,
                )
        if not splits:
            self.clean()
            (self.out / RECORD).unlink()  # Nothing was written, so a corrected corpus may use this folder.
            raise InputError(f"no audio in {info.source} could be encoded. The first: {failures[0].cause}")
        info = info.model_copy(update={"splits": splits})
        if exists(self.work / DATA):
            (self.out / METADATA).unlink(missing_ok=True)
            self._move_shards()
        write_card(self.out, info, checksum.hexdigest()[:16])
        write_failures(self.out, failures)  # Before the card, `datasets` might take these for the rows.
        write_metadata(self.out, info)
        self.clean()
        return failures

    def clean(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)
        remove_partial_files(self.out)

    def _move_shards(self) -> None:
        """The first time they appear at once. After a retry each replaces one that has fewer rows."""
        if exists(self.out / DATA):
            for path in (self.work / DATA).glob("[!.]*"):
                path.replace(self.out / DATA / path.name)
        else:
            (self.work / DATA).rename(self.out / DATA)
        sync(self.out / DATA)
        sync(self.out)

    def _whole(self, shard: Shard) -> Path:
        staged = self.work / _file(shard)
        return staged if exists(staged) else self.out / _file(shard)

    def _parts(self, shard: Shard) -> list[Part]:
        """Oldest first."""
        paths = [self._whole(shard), *sorted((self.work / shard.name).glob("[0-9]*.parquet"))]
        return [read_part(path) for path in paths if exists(path)]


def _file(shard: Shard) -> str:
    return f"{DATA}/{shard.name}.parquet"
