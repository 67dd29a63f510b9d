"""Fitting features on a Dask DataFrame, and applying any fitted estimator to one."""

import threading
from collections.abc import Hashable
from itertools import pairwise
from typing import Any

import dask

from nearkin.distributed.tasks import (
    Broadcast,
    DaskExecutor,
    broadcast,
    check_frame,
    concat_partitions,
    from_partitions,
    partition_offsets,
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
        It is copied at the call, so a later `fit` does not change the result.
    ddf : dask.dataframe.DataFrame
        The rows, with the columns on which the estimator was fitted.
    method : {"transform", "predict", "predict_proba", "predict_interval"}, optional
        By default the first of these that the estimator has.

    Returns
    -------
    dask.dataframe.DataFrame
        With the index of `ddf`. A transformer's columns are `get_feature_names_out()`; the others
        are `kin_prediction` or `kin_cluster`, `kin_probability_CLASS` for each class, or `kin_low`
        and `kin_high`.

    See Also
    --------
    fit_transform : Fit neighbour features on the workers.
    local_cluster : Start workers on this machine.

    Examples
    --------
    >>> import dask.dataframe as dd
    >>> import nearkin as nk
    >>> from nearkin.distributed import transform
    >>> cars = nk.datasets.load_auto_mpg(library="pandas")[["weight", "year", "origin"]]
    >>> embedding = nk.LandmarkEmbedding(2).fit(cars[:50])
    >>> vectors = transform(embedding, dd.from_pandas(cars, npartitions=2))
    >>> list(vectors.columns)
    ['kin_landmark_0', 'kin_landmark_1']
    >>> vectors.compute().shape
    (398, 2)
    """
    if not isinstance(estimator, ColumnMaker):
        raise TypeError(
            f"transform takes a transformer or predictor of nearkin, not a "
            f"{type(estimator).__name__}. Apply a pipeline step by step; search with kneighbors."
        )
    if not method:
        method = next(name for name in METHODS if hasattr(estimator, name))
    check_frame("ddf", ddf)
    empty = estimator.new_columns(ddf._meta, method)
    new_dtypes = {name: dtype for name, dtype in empty.dtypes.items() if name not in ddf.columns}
    # Dask guesses the Parquet type of objects from rows that it makes up, and guesses wrong.
    new_dtypes |= {name: "string" for name, dtype in new_dtypes.items() if dtype.kind == "O"}
    empty = empty.astype(new_dtypes)
    return ddf.map_partitions(
        _apply,
        broadcast(WorkerCopy(estimator)),
        method,
        new_dtypes,
        meta=_with_kept_columns(estimator, ddf._meta, empty),
        enforce_metadata=False,
        transform_divisions=False,
    )


class WorkerCopy:
    """An estimator on a worker, whose tasks Dask runs one to a thread."""

    def __init__(self, estimator: ColumnMaker) -> None:
        self.estimator = estimator
        self._is_ready = False

    def new_columns(self, X: Any, method: str | None = None) -> Any:
        """The estimator's `new_columns`, on one thread."""
        with _preparing:
            if not self._is_ready and len(X):
                self._prepare(X.head(1), method)
        return self.estimator.new_columns(X, method)

    def _prepare(self, first_row: Any, method: str | None) -> None:
        single_threaded = {
            name: 1 for name in self.estimator.get_params() if name.endswith("n_jobs")
        }
        self.estimator.set_params(**single_threaded)
        # One row builds the search index, or else each of the worker's threads would build its own.
        self.estimator.new_columns(first_row, method)
        self._is_ready = True


def _with_kept_columns(estimator: Any, frame: Any, new: Any) -> Any:
    """A partition's new columns, after its own if the estimator keeps those."""
    if not getattr(estimator, "keep_columns", False):
        return new
    fitted_names = list(getattr(estimator, "feature_names_in_", ()))
    return Table(frame).beside(list(new.columns), new.to_numpy(), first=fitted_names)


def _apply(frame: Any, shared: Broadcast[WorkerCopy], method: str, dtypes: dict[str, Any]) -> Any:
    copy = shared.open()
    new = copy.new_columns(frame, method).astype(dtypes)
    return _with_kept_columns(copy.estimator, frame, new)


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
        The column of `ddf` that the features are to predict.

    Returns
    -------
    dask.dataframe.DataFrame
        With the index and the partitions of `ddf`, and with `keep_columns` its columns too.

    See Also
    --------
    transform : The features of new rows, from the fitted estimator.
    nearkin.NeighborFeatures : The estimator, and what each feature means.

    Examples
    --------
    >>> import dask.dataframe as dd
    >>> import nearkin as nk
    >>> from nearkin.distributed import fit_transform
    >>> cars = nk.datasets.load_auto_mpg(library="pandas")[["weight", "year", "mpg"]]
    >>> ddf = dd.from_pandas(cars[:60], npartitions=2)
    >>> features = nk.NeighborFeatures(("nearest", "mean"), weights="metric")
    >>> new = fit_transform(features, ddf, "mpg").compute()
    >>> list(new.columns), len(new)
    (['kin_nearest', 'kin_mean_5'], 60)
    """
    if not isinstance(features, NeighborFeatures):
        raise TypeError(f"features must be a NeighborFeatures; got {features!r}.")
    if not isinstance(target, str | int | tuple):
        raise TypeError(
            f"target must be the name of a column, not a {type(target).__name__}. "
            "Add the target to the table with assign."
        )
    columns = check_frame("ddf", ddf)
    require_column(target, columns.names, "target")
    frames = dask.compute(*ddf.to_delayed())
    starts = partition_offsets([len(frame) for frame in frames]).tolist()
    whole = concat_partitions(frames)
    del frames  # Otherwise the table would be held twice during the fit.
    new = features.fit_new_columns(
        whole.drop(columns=[target]), whole[target], "transform", executor=DaskExecutor()
    )
    result = _with_kept_columns(features, whole, new)
    parts = [broadcast(result.iloc[start:stop]) for start, stop in pairwise(starts)]
    opened = [dask.delayed(Broadcast.open)(part) for part in parts]
    return from_partitions(opened, result.iloc[:0], ddf.optimize().divisions)
