"""Reading ahead of a loop and writing behind it, in threads and in bounded memory."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any


class _Budget:
    """Room for items that cost `limit` in all, or for one that costs more."""

    def __init__(self, limit: float) -> None:
        self.limit, self.closed = limit, False
        self.costs: deque[float] = deque()
        self.changed = threading.Condition()

    def take(self, cost: float) -> bool:
        with self.changed:
            self.changed.wait_for(
                lambda: self.closed or not self.costs or sum(self.costs) + cost <= self.limit
            )
            self.costs.append(cost)
            return not self.closed

    def free_oldest(self) -> None:
        with self.changed:
            self.costs.popleft()
            self.changed.notify()

    def close(self) -> None:
        with self.changed:
            self.closed = True
            self.changed.notify()


@contextmanager
def ahead[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int,
    limit: float,
    cost: Callable[[T], float] = lambda _: 1,
) -> Iterator[Iterator[R]]:
    """`map(function, items)`, worked out ahead of the caller. `items` is run in a thread too.

    The results that wait cost at most `limit`, or are one item. An error is raised at its place in the order.
    """
    budget, pool = _Budget(limit), ThreadPoolExecutor(threads)
    queue: SimpleQueue[Future[R] | BaseException | None] = SimpleQueue()

    def feed() -> None:
        try:
            for item in items:
                if not budget.take(cost(item)):
                    break
                queue.put(pool.submit(function, item))
        except BaseException as error:
            queue.put(error)
        queue.put(None)

    def results() -> Iterator[R]:
        while (entry := queue.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            result = entry.result()
            budget.free_oldest()
            yield result

    feeder = threading.Thread(target=feed, daemon=True)
    feeder.start()
    try:
        yield results()
    finally:
        budget.close()
        feeder.join()
        pool.shutdown(cancel_futures=True)


@contextmanager
def behind[T](
    function: Callable[[T], Any], threads: int, limit: float, cost: Callable[[T], float] = lambda _: 1
) -> Iterator[Callable[[T], None]]:
    """Yield a stand-in for `function` that waits only while earlier calls that cost `limit` are unfinished.

    An error is raised by a later call or at the end. Calls that were made are finished in any case.
    """
    calls: deque[tuple[Future[Any], float]] = deque()

    def call(item: T) -> None:
        while calls and (calls[0][0].done() or sum(price for _, price in calls) + cost(item) > limit):
            calls.popleft()[0].result()
        calls.append((pool.submit(function, item), cost(item)))

    with ThreadPoolExecutor(threads) as pool:
        yield call
        for future, _ in calls:
            future.result()
