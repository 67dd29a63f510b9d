"""Threads: serial kernels over blocks of rows, with other libraries held to one thread."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from numbers import Integral
from typing import TypeVar

from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

# Blocks grow towards this duration: long enough to hide Python, short enough for Ctrl-C.
_BLOCK_SECONDS = 0.02
_MAX_THREADS_AHEAD = 8  # each holds two items in memory


def check_jobs(n_jobs: int | None) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a number of threads, or -1 for all; got {n_jobs!r}.")


def run_blocks(
    work: Callable[[int, int], object],
    n_rows: int,
    n_jobs: int | None,
    *,
    smallest: int = 32,
    largest: int = 2048,
) -> None:
    """Call `work(start, stop)` until every row is covered once.

    Block edges depend on timing, so a row's result must not depend on its block. The pool lives
    for one call, which keeps it safe across forks and between concurrent callers.
    """
    if n_rows <= smallest:
        if n_rows:
            work(0, n_rows)
        return
    check_jobs(n_jobs)
    n_threads = 1 if n_jobs == 1 else min(effective_n_jobs(n_jobs), -(-n_rows // smallest))
    lock = threading.Lock()
    taken = 0

    def drain() -> None:
        nonlocal taken
        size = smallest
        try:
            while True:
                with lock:
                    start = taken
                    if n_threads > 1:  # shrink towards the end, so that threads finish together
                        size = min(size, max(smallest, (n_rows - start) // (2 * n_threads)))
                    taken = stop = min(start + size, n_rows)
                if start == stop:
                    return
                began = time.perf_counter()
                work(start, stop)
                growth = min(8.0, _BLOCK_SECONDS / max(time.perf_counter() - began, 1e-9))
                size = max(smallest, min(largest, int(size * growth)))
        finally:
            with lock:  # after an error or Ctrl-C the other threads stop too
                taken = n_rows

    if n_threads == 1:
        drain()
        return
    with ThreadPoolExecutor(n_threads - 1) as pool:
        others = [pool.submit(drain) for _ in range(n_threads - 1)]
        drain()
        for other in others:
            other.result()


def map_ahead(work: Callable[[T], R], items: Iterable[T], n_threads: int) -> Iterator[R]:
    """Yield `work(item)` in order, while threads work on the next few items."""
    n_threads = min(n_threads, _MAX_THREADS_AHEAD)
    started: deque[Future[R]] = deque()
    with ThreadPoolExecutor(n_threads) as pool:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > 2 * n_threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()


# Other libraries' rounding depends on their number of threads, and ours run beside them.
_thread_pools = cache(ThreadpoolController)  # looking for them takes milliseconds

_lock = threading.Lock()
_limit = ExitStack()
_n_holders = 0


@contextmanager
def serial_blas() -> Iterator[None]:
    """The limit is the whole process's, so the first caller sets it and the last one lifts it."""
    global _n_holders
    with _lock:
        if not _n_holders:
            _limit.enter_context(_thread_pools().select(user_api="blas").limit(limits=1))
        _n_holders += 1
    try:
        yield
    finally:
        with _lock:
            _n_holders -= 1
            if not _n_holders:
                _limit.close()


@contextmanager
def serial_libraries() -> Iterator[None]:
    """Also OpenMP, whose limit holds for the calling thread alone."""
    with serial_blas(), _thread_pools().select(user_api="openmp").limit(limits=1):
        yield
