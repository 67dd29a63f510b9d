import threading

import numpy as np
import pytest

from nearkin.runtime.threads import run_blocks


@pytest.mark.parametrize("n_jobs", [None, 1, 3, -1])
@pytest.mark.parametrize("n_rows", [0, 1, 32, 33, 10_001])
def test_every_row_is_covered_once_in_bounded_blocks(n_rows, n_jobs):
    blocks = []
    run_blocks(lambda start, stop: blocks.append(range(start, stop)), n_rows, n_jobs, largest=500)
    assert sorted(row for block in blocks for row in block) == list(range(n_rows))
    assert all(0 < len(block) <= 500 for block in blocks)


def test_blocks_run_side_by_side_and_leave_no_thread_behind():
    everyone, workers = threading.Barrier(3), set()

    def work(start, stop):
        workers.add(threading.current_thread())
        everyone.wait(60)

    run_blocks(work, 3, 3, smallest=1, largest=1)
    assert [thread for thread in workers if thread.is_alive()] == [threading.current_thread()]
    assert len(workers) == 3


def test_an_error_in_another_thread_reaches_the_caller_and_stops_the_work():
    caller, failed, done = threading.current_thread(), threading.Event(), []

    def work(start, stop):
        if threading.current_thread() is not caller:
            failed.set()
            raise LookupError(start)
        failed.wait(60)
        done.append(stop - start)

    with pytest.raises(LookupError):
        run_blocks(work, 10**10, 2)
    assert np.sum(done) < 10**9
