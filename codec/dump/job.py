"""One process's part in a dump: join, encode what is missing, and seal the dataset if it is the last."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any

from qspt.codec.batches import batch_seconds_for
from qspt.codec.dump.encoding import Result, Task, encoding
from qspt.codec.dump.layout import Block, Layout, plan, with_dataset_splits
from qspt.codec.dump.saving import Saver
from qspt.codec.dump.store import Store
from qspt.codec.dump.workers import Crew, Worker
from qspt.codec.interface import Codec
from qspt.core.files import remove_partial_files
from qspt.core.progress import log, progress, resize
from qspt.core.run import Failure, check_settings, claim_folder, record_settings, recorded_settings
from qspt.data.corpus import Corpus
from qspt.data.token_dataset import DatasetInfo

ALONE = Worker()


def dump_tokens(
    corpus: Corpus,
    codec: Codec,
    out: str | Path,
    n_q: int | None = None,
    batch_seconds: float | None = None,
    worker: Worker = ALONE,
) -> list[Failure]:
    """Write a token dataset. Called again, it encodes only the rows that are missing or failed.

    Of several workers, the last to finish seals the dataset and returns the failures of all.
    """
    n_q, batch_seconds = codec.check_streams(n_q), batch_seconds_for(codec, batch_seconds)
    corpus, out = with_dataset_splits(corpus), Path(out)
    settings: dict[str, Any] = {"splits": list(corpus.splits), "codec": codec.fingerprint, "n_q": n_q}
    check_settings(out, "tokenize", settings, unknown=["corpus", "layout"])
    layout, settings["corpus"] = plan(corpus, codec.frame_rate * n_q)
    with ExitStack() as presence:
        with claim_folder(out, wait=True):
            store = Store(out, _record(out, settings, layout))
            crew = Crew(store.work, worker)
            alone = not crew.present()
            if store.is_finished():
                log.info("%s is already finished", out)
                if alone:
                    store.clean()
                return []
            if alone:
                remove_partial_files(out)
            presence.enter_context(crew.joined())
        _encode_share(corpus, codec, n_q, batch_seconds, store, crew)
        with claim_folder(out, wait=True):
            presence.close()
            if crew.present():
                return []
            return _seal(
                store, worker, DatasetInfo(source=_name(corpus), codec=codec.record(), n_q=n_q, splits={})
            )


def _record(out: Path, settings: dict[str, Any], layout: Layout) -> Layout:
    """The first worker's layout holds, since a later one's estimates change when audio is repaired."""
    recorded = recorded_settings(out).get("layout", layout.model_dump())
    record_settings(out, "tokenize", {**settings, "layout": recorded})
    return Layout(**recorded)


def _encode_share(
    corpus: Corpus, codec: Codec, n_q: int, batch_seconds: float, store: Store, crew: Crew
) -> None:
    """Do this worker's own blocks, then any of its job's that a slower process has not reached."""
    worker, saver = crew.worker, Saver(store)
    total = sum(len(block.rows) for block in store.layout.blocks() if worker.owns(block))
    with progress(None, "tokenize", total=total, unit=" clips", delay=1, disable=worker.rank > 0) as bar:

        def counted(batches: Iterable[list[Result]]) -> Iterator[list[Result]]:
            for batch in batches:
                resize(bar, max(0, int(bar.n + len(batch) - (bar.total or 0))))  # Rows taken over.
                bar.update(len(batch))
                yield batch

        def skip(block: Block, rows: int) -> None:
            resize(bar, -rows if worker.owns(block) else 0)

        for wanted in [worker.owns, worker.in_job][: worker.ranks]:
            tasks = _missing(corpus, filter(wanted, store.layout.blocks()), store, crew, skip)
            with encoding(tasks, codec, n_q, batch_seconds) as batches:
                saver.save_all(counted(batches))


def _missing(
    corpus: Corpus, blocks: Iterable[Block], store: Store, crew: Crew, skip: Callable[[Block, int], None]
) -> Iterator[Task]:
    """The unsaved rows of the blocks that this worker can claim. The corpus is read no further than those."""
    held = lru_cache(1)(store.held)
    rows = lru_cache(1)(lambda split: enumerate(corpus.splits[split]()))
    for block in filter(crew.is_free, blocks):
        shard, first = block.shard, block.shard.rows.start
        saved = held(shard)[block.rows.start - first : block.rows.stop - first]
        skip(block, int(saved.sum()))
        if saved.all() or not crew.claim(block):
            continue
        for number, row in rows(shard.split):
            if number in block.rows and not saved[number - block.rows.start]:
                yield Task(shard, number, row)
            if number == block.rows[-1]:
                break


def _seal(store: Store, worker: Worker, info: DatasetInfo) -> list[Failure]:
    if all(map(store.merge, store.layout.shards())):
        return store.publish(info)
    if worker.jobs == 1:
        raise OSError("rows are missing: a process died or the corpus changed. Run the same command again.")
    log.info("shard %d/%d is done. The last shard to finish seals %s", worker.job, worker.jobs, store.out)
    return []


def _name(corpus: Corpus) -> str:
    """A hub id, or a path's last part: the folders above it are nobody else's business."""
    return Path(corpus.source).resolve().name if Path(corpus.source).exists() else corpus.source
