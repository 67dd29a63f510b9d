import multiprocessing
import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from errors import refused
from nearkin.runtime import threads
from nearkin.runtime.threads import count_threads, run_blocks, serial_blas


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


def test_n_jobs_counts_as_in_scikit_learn():
    n_cores = joblib.cpu_count()
    assert [count_threads(n) for n in (None, 1, 7, -1, -n_cores - 5)] == [1, 1, 7, n_cores, 1]
    with joblib.parallel_config(n_jobs=3):
        assert [count_threads(None), count_threads(2)] == [3, 2]
    for bad in (0, 1.5):
        with refused(setting="n_jobs"):
            count_threads(bad)


def threads_used(n_jobs):
    """How many threads take a block each, and the warnings that they give."""
    everyone = threading.Barrier(n_jobs)
    workers = set()

    def work(start, stop):
        workers.add(threading.current_thread())
        everyone.wait(20)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run_blocks(work, n_jobs, n_jobs, smallest=1, largest=1)
    return len(workers), [str(each.message) for each in caught]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_worker_of_a_process_pool_gets_the_threads_that_it_asks_for():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(threads_used, [3]) == (3, [])


def blas_threads():
    """Of the libraries that `serial_blas` knows: those that were loaded at its first use."""
    known = {library.filepath for library in threads._thread_pools().lib_controllers}
    found = [each for each in threadpool_info() if each["filepath"] in known]
    return {each["num_threads"] for each in found if each["user_api"] == "blas"}


def overlap(count, caller_is_first):
    """What `count` gives in the thread that leaves `serial_blas` last, and then in both."""
    with ThreadPoolExecutor(1) as pool, ExitStack() as early, ExitStack() as late:

        def in_worker(function, *arguments):
            return pool.submit(function, *arguments).result()

        def in_caller(function, *arguments):
            return function(*arguments)

        first, last = (in_caller, in_worker) if caller_is_first else (in_worker, in_caller)
        first(early.enter_context, serial_blas())
        last(late.enter_context, serial_blas())
        first(early.close)
        inside = last(count)
        last(late.close)
        return inside, first(count), last(count)


@pytest.mark.parametrize("caller_is_first", [True, False])
def test_blas_is_serial_until_the_last_thread_leaves_and_is_then_restored(caller_is_first):
    if not blas_threads():
        pytest.skip("threadpoolctl cannot control this BLAS")
    with threadpool_limits(3, "blas"):
        assert overlap(blas_threads, caller_is_first) == ({1}, {3}, {3})


@pytest.mark.parametrize("caller_is_first", [True, False])
def test_a_blas_with_a_limit_for_each_thread_is_restored_in_each(caller_is_first, monkeypatch):
    class Library(threading.local):
        n_threads = 3

        def get_num_threads(self):
            return self.n_threads

        def set_num_threads(self, n_threads):
            self.n_threads = n_threads

    own = Library()
    library = SimpleNamespace(
        get_num_threads=own.get_num_threads, set_num_threads=own.set_num_threads
    )
    pools = SimpleNamespace(select=lambda user_api: SimpleNamespace(lib_controllers=[library]))
    monkeypatch.setattr(threads, "_thread_pools", lambda: pools)
    libraries = threads._blas_libraries.__wrapped__()
    monkeypatch.setattr(threads, "_blas_libraries", lambda: libraries)
    assert overlap(own.get_num_threads, caller_is_first) == (1, 3, 3)
