"""Hold other libraries to one thread: their rounding depends on the count, and ours run too."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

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
