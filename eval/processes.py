"""The processes that `accelerate launch` started for one evaluation. Each takes a share of the utterances."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple


class Processes(NamedTuple):
    rank: int = 0
    total: int = 1

    def share[T](self, items: Sequence[T]) -> list[T]:
        """Dealt there and back, so that of sorted items no process gets the larger one in every round."""
        lap = 2 * self.total
        return [item for n, item in enumerate(items) if n % lap in (self.rank, lap - 1 - self.rank)]

    def merged[K, T](self, own: Mapping[K, T]) -> dict[K, T]:
        """Every process's items, once all have come this far."""
        if self.total == 1:
            return dict(own)
        from accelerate.utils import gather_object

        return dict(gather_object(list(own.items())))

    def wait(self) -> None:
        self.merged({})


@contextmanager
def launched_processes() -> Iterator[Processes]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Processes()
        return
    from qspt.core.device import accelerator_for

    with accelerator_for("fp32") as accelerator:
        yield Processes(accelerator.process_index, accelerator.num_processes)


def own_cores() -> int:
    """This process's share of the machine."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
