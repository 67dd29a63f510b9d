"""The training rows' out-of-fold features, a chunk of one view's rows to a task."""

import threading
from dataclasses import replace
from functools import cached_property
from typing import Any

import dask
import numpy as np
from distributed import futures_of, get_worker

from nearkin.distributed.partitions import starts_of
from nearkin.distributed.tasks import Delayed, Parcel, run
from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.model import NeighborModel

_LEAST_CHUNK = 5000
_MOST_CHUNKS = 2000
# What a worker holds at its peak: the table, its points, and one view's index.
_CELL_BYTES, _ROW_BYTES = 65, 150


class FoldWork:
    """A learned model on a worker. An index is as large as the table, so one view is kept."""

    def __init__(self, model: NeighborModel) -> None:
        self.model = model
        self._lock = threading.Lock()
        self._current: tuple[int, NeighborModel, Ints] | None = None

    def __reduce__(self) -> Any:
        return FoldWork, (self.model,)

    @cached_property
    def views(self) -> Ints:
        """The view of each training row."""
        folds = self.model.folds
        return folds.views(folds.folds, folds.times)

    def features(self, view: int, start: int, stop: int) -> Floats:
        """The features of the view's rows from `start` to `stop`."""
        with self._lock:
            if self._current is None or self._current[0] != view:
                self._current = None  # freed before the next is built
                self._current = view, self._with_view(view), np.flatnonzero(self.views == view)
            _, model, members = self._current
        return model.training_features(members[start:stop], 1, lambda steps: None)

    def _with_view(self, view: int) -> NeighborModel:
        model = replace(self.model)
        vars(model)["training"] = self.model.training
        model.view(view)
        return model


def require_room(n_rows: int, n_columns: int) -> None:
    """Refuse at once a training table on which workers would stall or be killed."""
    needed = n_rows * (n_columns * _CELL_BYTES + _ROW_BYTES)
    limit = dask.delayed(_memory_limit)().compute()
    if limit and needed > limit:
        raise MemoryError(
            f"Each worker needs about {needed / 1e9:,.1f} GB for {n_rows:,} training rows, and has "
            f"{limit / 1e9:,.1f} GB. Use fewer workers with more memory each, or fit on a sample."
        )


def _memory_limit() -> int | None:
    try:
        limit: int | None = get_worker().memory_manager.memory_limit
    except ValueError:  # there is no cluster
        return None
    return limit


def out_of_fold(work: Delayed, *, verbose: bool = False) -> Delayed:
    """Every training row's features, from a parcel of `FoldWork`. They stay on a worker."""
    sizes = dask.delayed(_view_sizes)(work).compute()
    step = max(_LEAST_CHUNK, int(sizes.sum()) // _MOST_CHUNKS)
    homes, chunks = _homes(work), []
    for view, first in enumerate(starts_of(sizes.tolist())[:-1].tolist()):
        for start in range(0, sizes[view], step):
            # Each worker is offered a run of chunks, in order, so that it builds few views, once.
            home = homes[(first + start) * len(homes) // sizes.sum()]
            with dask.annotate(priority=-view, **home):
                chunks.append(dask.delayed(_chunk_features)(work, view, start, start + step))
    chunks = run("Features of the training rows", chunks, verbose=verbose)
    return dask.delayed(_in_row_order)(work, *chunks).persist()


def _homes(work: Delayed) -> list[dict[str, Any]]:
    """For each thread of the cluster, a preference for its worker, which others may overrule."""
    threads = futures[0].client.nthreads() if (futures := futures_of(work)) else {}
    workers = [worker for worker, count in threads.items() for _ in range(count)]
    return [{"workers": worker, "allow_other_workers": True} for worker in workers] or [{}]


def _view_sizes(work: Parcel[FoldWork]) -> Ints:
    return np.bincount(work.open().views)


def _chunk_features(work: Parcel[FoldWork], view: int, start: int, stop: int) -> Floats:
    return work.open().features(view, start, stop)


def _in_row_order(work: Parcel[FoldWork], *chunks: Floats) -> Floats:
    by_view = np.concatenate(chunks)
    values = np.empty_like(by_view)
    values[np.argsort(work.open().views, kind="stable")] = by_view
    return values
