"""Dask's plumbing: how large objects travel, how tasks are run, and frames as partitions.

Pass a task's result to another as an argument of its own. Given a list of them, Dask copies their
graphs and lets go of the results that are persisted on the workers.
"""

import pickle
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, Generic, TypeAlias, TypeVar
from uuid import uuid4

import cloudpickle  # type: ignore[import-untyped]
import dask
import dask.dataframe as dd
import numpy as np
from dask.dataframe.dispatch import concat
from distributed import get_worker

from nearkin.runtime.arrays import Ints, blocks
from nearkin.table.frames import Table

Content = TypeVar("Content")
Delayed: TypeAlias = Any

_FAN_IN = 4  # A merge holds this many results at once.
# With a model's points and one index, a worker needs this many times the pickled model's size.
_PEAK_FACTOR = 4


class Broadcast(Generic[Content]):
    """A snapshot of an object, which each worker unpacks once and its threads then share.

    Only the snapshot travels or is spilled, never the indexes that a worker has built on it.
    """

    def __init__(self, content: Content) -> None:
        self.__setstate__(cloudpickle.dumps(content))

    def __getstate__(self) -> bytes:
        return self._packed

    def __setstate__(self, packed: bytes) -> None:
        self._packed = packed
        self._lock = threading.Lock()
        self._content: Content | None = None

    @property
    def size(self) -> int:
        """In bytes, as it travels."""
        return len(self._packed)

    def __sizeof__(self) -> int:
        """Dask plans its memory by this, so it counts the unpacked object too."""
        return 2 * self.size

    def open(self) -> Content:
        """The object, which is unpacked on the first call."""
        with self._lock:
            if self._content is None:
                self._content = pickle.loads(self._packed)
            return self._content


def broadcast(content: object) -> Delayed:
    """A `Broadcast` of the content as one task of the graph, however many tasks use it.

    Unlike scattered data, the scheduler can restore it when the workers that hold it die.
    """
    return _as_task(Broadcast(content))


def _as_task(shared: Broadcast[Any]) -> Delayed:
    return dask.delayed(shared, name=f"broadcast-{uuid4().hex}", traverse=False)


def tree_reduce(merge: Callable[..., Any], parts: Sequence[Delayed], *arguments: Any) -> Delayed:
    """`merge(*arguments, *parts)`, a few at a time and in order, so that no task holds them all."""
    while len(parts) > 1:
        groups = [parts[block] for block in blocks(len(parts), _FAN_IN)]
        parts = [dask.delayed(merge)(*arguments, *group) for group in groups]
    return parts[0]


class DaskExecutor(Executor):
    """Runs tasks, such as a fit's folds, on the cluster, or without one on Dask's local scheduler.

    Unlike `Client.get_executor`, it sends the function, which holds the table, once to a worker.
    """

    def map(self, fn: Callable[..., Any], *iterables: Iterable[Any], **_: Any) -> Iterator[Any]:
        shared = Broadcast(fn)
        _check_worker_memory(_PEAK_FACTOR * shared.size)
        function = _as_task(shared)
        tasks = [
            dask.delayed(_call)(function, broadcast(arguments))
            for arguments in zip(*iterables, strict=True)
        ]
        # A task leaves the queue when its result is fetched, so that the workers can free it.
        running = deque(dask.persist(*tasks))
        while running:
            yield running.popleft().compute()


def _call(function: Broadcast[Callable[..., Any]], arguments: Broadcast[tuple[Any, ...]]) -> Any:
    return function.open()(*arguments.open())


def _check_worker_memory(needed: int) -> None:
    """Refuse at once a training table on which workers would stall or be killed."""
    limit = dask.delayed(_memory_limit)().compute()
    if limit and needed > limit:
        raise MemoryError(
            f"Each worker needs about {needed / 1e9:,.1f} GB for the training table, and has "
            f"{limit / 1e9:,.1f} GB. Use fewer workers with more memory each, or fit on a sample."
        )


def _memory_limit() -> int | None:
    try:
        limit: int | None = get_worker().memory_manager.memory_limit
    except ValueError:  # There is no cluster.
        return None
    return limit


def check_frame(name: str, ddf: Any) -> Table:
    """Refuse anything but a Dask DataFrame, and return its columns without rows."""
    if not isinstance(ddf, dd.DataFrame):
        raise TypeError(
            f"{name} must be a Dask DataFrame, not a {type(ddf).__name__}. Make one with "
            "dask.dataframe.read_parquet or from_pandas, or call the estimator itself."
        )
    return Table(ddf._meta)


def partition_offsets(lengths: Sequence[int]) -> Ints:
    """The position of each partition's first row, and then the number of rows."""
    return np.cumsum([0, *lengths], dtype=np.int64)


def check_same_length(n_rows: int, expected: int) -> None:
    """Results are matched to rows by position, so they would go to the wrong rows otherwise."""
    if n_rows != expected:
        raise ValueError(
            "The table gave other rows, or another order, when it was read again, as it can "
            "after a shuffle or a merge. Write it to Parquet and read that, or persist it."
        )


def concat_partitions(frames: Sequence[Any]) -> Any:
    """Partitions as one frame, with the categories of all. An empty one has no say in the types."""
    with_rows = [frame for frame in frames if len(frame)]
    return concat(with_rows or frames[:1], uniform=True)


def from_partitions(parts: Sequence[Delayed], meta: Any, divisions: Any = None) -> Any:
    """A Dask DataFrame of these partitions."""
    with dask.config.set({"dataframe.convert-string": False}):  # It would make text of lists.
        return dd.from_delayed(parts, meta=meta, divisions=divisions, verify_meta=False)
