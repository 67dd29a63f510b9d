"""Fitting features on a Dask DataFrame, and applying any fitted estimator to one."""

import threading
from collections.abc import Hashable
from itertools import pairwise
from typing import Any

import dask

from nearkin.distributed.tasks import (
    Broadcast,
    DaskExecutor,
    check_frame,
    joined,
    partition_offsets,
    send,
    stack,
)
from nearkin.supervised.features import NeighborFeatures
from nearkin.table.estimator import METHODS, ColumnMaker
from nearkin.table.frames import Table, require_column

_preparing = threading.Lock()


def transform(estimator: Any, ddf: Any, *, method: str | None = None) -> Any:
    """Apply a fitted transformer or predictor to every partition, lazily.

    The values are those that the estimator gives the whole table. It goes to each worker once.

    Parameters
    ----------
    estimator : fitted transformer or predictor of nearkin
    ddf : dask.dataframe.DataFrame
    method : {"transform", "predict", "predict_proba", "predict_interval"}, optional
        By default the first of these that the estimator has.

    Returns
    -------
    dask.dataframe.DataFrame
        With the index of `ddf`. A transformer's columns are `get_feature_names_out()`; the others
        are `kin_prediction` or `kin_cluster`, `kin_probability_CLASS` for each class, or `kin_low`
        and `kin_high`.
    """
    if not isinstance(estimator, ColumnMaker):
        raise TypeError(
            f"transform takes a transformer or predictor of nearkin, not a "
            f"{type(estimator).__name__}. Apply a pipeline step by step; search with kneighbors."
        )
    method = method or next(name for name in METHODS if hasattr(estimator, name))
    check_frame("ddf", ddf)
    empty = estimator.new_columns(ddf._meta, method)
    return ddf.map_partitions(
        _apply,
        send(WorkerCopy(estimator)),
        method,
        {name: dtype for name, dtype in empty.dtypes.items() if name not in ddf.columns},
        meta=with_kept_columns(estimator, ddf._meta, empty),
        enforce_metadata=False,
        transform_divisions=False,
    )


class WorkerCopy:
    """An estimator on a worker, whose tasks Dask runs one to a thread."""

    def __init__(self, estimator: ColumnMaker) -> None:
        self.estimator, self._is_ready = estimator, False

    def new_columns(self, X: Any, method: str | None = None) -> Any:
        """The estimator's `new_columns`, on one thread."""
        with _preparing:  # one row builds the index, or each thread would build its own
            if not self._is_ready and len(X):
                names = (name for name in self.estimator.get_params() if name.endswith("n_jobs"))
                self.estimator.set_params(**dict.fromkeys(names, 1))
                self.estimator.new_columns(X.head(1), method)
                self._is_ready = True
        return self.estimator.new_columns(X, method)


def with_kept_columns(estimator: Any, frame: Any, new: Any) -> Any:
    """A partition's new columns, after its own if the estimator keeps those."""
    if not getattr(estimator, "keep_columns", False):
        return new
    fitted = list(getattr(estimator, "feature_names_in_", ()))
    return Table(frame).beside(list(new.columns), new.to_numpy(), first=fitted)


def _apply(frame: Any, parcel: Broadcast[WorkerCopy], method: str, dtypes: dict[str, Any]) -> Any:
    copy = parcel.open()
    return with_kept_columns(copy.estimator, frame, copy.new_columns(frame, method).astype(dtypes))


def fit_transform(features: NeighborFeatures, ddf: Any, target: Hashable) -> Any:
    """Fit `features`, and return the training rows' out-of-fold features, computed by the workers.

    The values and the fitted estimator are those of `features.fit_transform` on the whole table.
    The table is read once. The caller holds it, and every worker holds its encoded form.

    Parameters
    ----------
    features : NeighborFeatures
        Fitted when the call returns.
    ddf : dask.dataframe.DataFrame
        The training table, with its target.
    target : column name

    Returns
    -------
    dask.dataframe.DataFrame
        With the index and the partitions of `ddf`, and with `keep_columns` its columns too.
    """
    if not isinstance(features, NeighborFeatures):
        raise TypeError(f"features must be a NeighborFeatures; got {features!r}.")
    if not isinstance(target, str | int | tuple):
        raise TypeError(
            f"target must be the name of a column, not a {type(target).__name__}. "
            "Add the target to the table with assign."
        )
    require_column(target, check_frame("ddf", ddf).names, "target")
    frames = dask.compute(*ddf.to_delayed())
    starts = partition_offsets([len(frame) for frame in frames]).tolist()
    whole = stack(frames)
    del frames
    new = features.fit_new_columns(
        whole.drop(columns=[target]), whole[target], "transform", executor=DaskExecutor()
    )
    result = with_kept_columns(features, whole, new)
    parts = [send(result.iloc[start:stop]) for start, stop in pairwise(starts)]
    opened = [dask.delayed(Broadcast.open)(part) for part in parts]
    return joined(opened, result.iloc[:0], ddf.optimize().divisions)
