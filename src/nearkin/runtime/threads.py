"""Threads: serial kernels over blocks of rows, with other libraries held to one thread."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

from nearkin.runtime.messages import InputError, Setting

T = TypeVar("T")
R = TypeVar("R")

# Blocks grow towards this duration: long enough to hide Python, short enough for Ctrl-C.
_BLOCK_SECONDS = 0.02
_MAX_THREADS_AHEAD = 8  # each holds two items in memory


def check_jobs(n_jobs: int | None) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(
            Setting("n_jobs"), f" must be a number of threads, or -1 for all; got {n_jobs!r}."
        )


def count_threads(n_jobs: int | None) -> int:
    """The threads that `n_jobs` asks for, as in scikit-learn: -1 is every core, -2 all but one.

    None is one thread, unless `joblib.parallel_config` says otherwise.
    """
    check_jobs(n_jobs)
    if n_jobs is None:
        # joblib's default backend counts processes, of which a pool's worker may start none.
        with joblib.parallel_config(backend="threading"):
            return int(joblib.effective_n_jobs(None))
    if n_jobs < 0:
        return max(1, int(joblib.cpu_count() + 1 + n_jobs))
    return int(n_jobs)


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
    n_threads = min(count_threads(n_jobs), math.ceil(n_rows / smallest))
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
                    stop = min(start + size, n_rows)
                    taken = stop
                if start == stop:
                    return
                began = time.perf_counter()
                work(start, stop)
                seconds = max(time.perf_counter() - began, 1e-9)
                growth = min(8.0, _BLOCK_SECONDS / seconds)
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


def map_ahead(
    work: Callable[[T], R], items: Iterable[T], n_threads: int
) -> Generator[R, None, None]:
    """Yield `work(item)` in order, while threads work on the next few items.

    A caller that may stop early must close it, so that the threads end at once.
    """
    n_threads = min(n_threads, _MAX_THREADS_AHEAD)
    started: deque[Future[R]] = deque()
    with ThreadPoolExecutor(n_threads) as pool:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > 2 * n_threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()


_thread_pools = cache(ThreadpoolController)  # Looking for the libraries takes milliseconds.

_lock = threading.Lock()
_process_limit = ExitStack()
_n_holders = 0


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, since its rounding depends on their number and ours run beside it.

    Where the limit is the whole process's, the first thread to enter sets it and the last to leave
    lifts it.
    """
    global _n_holders
    with _lock:
        process_wide, per_thread = _blas_libraries()
        if _n_holders == 0:
            _process_limit.enter_context(_one_thread(process_wide))
        _n_holders += 1
    try:
        with _one_thread(per_thread):
            yield
    finally:
        with _lock:
            _n_holders -= 1
            if _n_holders == 0:
                _process_limit.close()


@cache
def _blas_libraries() -> tuple[list[Any], list[Any]]:
    """Those whose limit holds for the whole process, and those where each thread has its own."""
    process_wide = []
    per_thread = []
    for library in _thread_pools().select(user_api="blas").lib_controllers:
        with _one_thread([library]), ThreadPoolExecutor(1) as pool:
            seen_elsewhere = pool.submit(library.get_num_threads).result()
        if seen_elsewhere == 1:
            process_wide.append(library)
        else:
            per_thread.append(library)
    return process_wide, per_thread


@contextmanager
def _one_thread(libraries: list[Any]) -> Iterator[None]:
    """Unlike threadpoolctl's own limit, this may be left by another thread than entered it."""
    originals = [library.get_num_threads() for library in libraries]
    try:
        for library in libraries:
            _set_threads(library, 1)
        yield
    finally:
        for library, original in zip(libraries, originals, strict=True):
            _set_threads(library, original)


def _set_threads(library: Any, n_threads: int) -> None:
    # threadpoolctl 3.8 gives control of OpenBLAS to the first thread that sets it, and silently
    # ignores all others. So we take control for this one call, and then give it up.
    has_controlling_thread = hasattr(library, "clear_controlling_thread")
    if has_controlling_thread:
        library.clear_controlling_thread(force=True)
    library.set_num_threads(n_threads)
    if has_controlling_thread:
        library.clear_controlling_thread()


@contextmanager
def serial_libraries() -> Iterator[None]:
    """Also OpenMP, whose limit holds for the calling thread alone."""
    with serial_blas(), _thread_pools().select(user_api="openmp").limit(limits=1):
        yield
