import threading

import pytest
import torch

from qspt.codec.threads import share_cores


@pytest.fixture(autouse=True)
def two_cores():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


def test_the_same_two_threads_take_a_core_each_at_every_call():
    both = threading.Barrier(2, timeout=30)

    def work(item):
        both.wait()
        return item, threading.current_thread(), torch.get_num_threads()

    items, threads, cores = zip(*share_cores(work, range(4)), *share_cores(work, range(4, 8)))
    assert items == tuple(range(8)) and len(set(threads)) == 2 and set(cores) == {1}
    assert torch.get_num_threads() == 2


def test_an_error_is_raised_once_no_work_is_running():
    running, both = set(), threading.Barrier(2, timeout=30)

    def work(item):
        if item < 2:
            both.wait()
        if item == 0:
            raise MemoryError
        running.add(item)
        torch.ones(300, 300) @ torch.ones(300, 300)
        running.remove(item)

    with pytest.raises(MemoryError):
        share_cores(work, range(6))
    assert not running and share_cores(abs, [-1, -2, 3, 4]) == [1, 2, 3, 4]
