"""A fitted estimator over the partitions of a table."""

import threading
from collections.abc import Hashable, Sequence
from typing import Any

import dask
import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from nearkin.distributed.partitions import check_frame, joined
from nearkin.distributed.places import needs_places, part_values, training_starts
from nearkin.distributed.stacking import digest
from nearkin.distributed.tasks import Parcel, send
from nearkin.runtime.arrays import Array
from nearkin.runtime.checks import check_option
from nearkin.supervised.base import NeighborEstimator
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.twins import Identities
from nearkin.supervised.weight_search import WeightSearch
from nearkin.table.estimator import CLUSTER, PREDICTION, TableEstimator, probability_names
from nearkin.table.frames import Table

_METHODS = ("transform", "predict", "predict_proba")
_preparing = threading.Lock()


def transform(estimator: Any, ddf: Any, *, method: str | None = None) -> Any:
    """Apply a fitted transformer or predictor to every partition, lazily.

    The values are those that the estimator gives the whole table. It goes to each worker once.

    Parameters
    ----------
    estimator : fitted transformer or predictor of nearkin
    ddf : dask.dataframe.DataFrame
    method : {"transform", "predict", "predict_proba"}, optional
        By default the first of these that the estimator has.

    Returns
    -------
    dask.dataframe.DataFrame
        With the index of `ddf`. A transformer's columns are `get_feature_names_out()`; the others
        are `kin_prediction` or `kin_cluster`, or `kin_probability_CLASS` for each class.
    """
    job = _Job(estimator, _method(estimator, method))
    columns = check_frame("ddf", ddf)
    schema = getattr(job.first.metric_, "schema_", None)  # a function as the metric has none
    if schema is not None:
        schema.columns_of(columns, [field.name for field in schema.used], type(estimator).__name__)
    meta, has_places = job.frame(ddf._meta, np.empty((0, len(job.names)))), needs_places(job.first)
    parcel = send(job)
    options = {"meta": meta, "enforce_metadata": False, "transform_divisions": False}
    if not has_places:
        return ddf.map_partitions(_apply, parcel, **options)
    # Dask fuses this pass with a reading of its own, so the table is not held for the second.
    identities = send(Identities(job.first.metric_))
    marks = ddf.map_partitions(_mark, identities, meta={"length": np.int64, "digest": object})
    starts = dask.delayed(_starts)(parcel, *marks.to_delayed())
    # Dask may join small files, and does so alike only for readings that are used alike.
    again = ddf.map_partitions(_unchanged, **(options | {"meta": ddf._meta})).optimize()
    parts = [
        dask.delayed(_apply)(part, parcel, starts[i]) for i, part in enumerate(again.to_delayed())
    ]
    return joined(parts, meta, again.divisions)


def feature_frame(
    frame: Any, names: Sequence[str], values: Array, first: Sequence[Hashable] | None
) -> Any:
    """New columns for a partition's rows; after its own, led by `first`, unless that is None."""
    if first is None:
        return pd.DataFrame(values, index=frame.index, columns=names)
    return Table(frame).beside(names, values, first)


def prepare(estimator: Any) -> None:
    """Make a worker's copy ready for its tasks, which Dask runs one to a thread."""
    with _preparing:  # or each of a worker's threads would build an index of its own
        names = (name for name in estimator.get_params() if name.split("__")[-1] == "n_jobs")
        estimator.set_params(**dict.fromkeys(names, 1))
        if isinstance(estimator, NeighborEstimator):
            estimator.model_.view(estimator.model_.folds.full_view)


class _Job:
    """One method of an estimator. `first` reads the table, and `last`, if any, its output."""

    def __init__(self, estimator: Any, method: str) -> None:
        check_is_fitted(estimator)
        self.first, self.last, self._method = estimator, None, method
        if isinstance(estimator, WeightSearch):
            self.first, self.last = estimator.best_estimator_.named_steps.values()
        self._dtype: Any = np.float64
        if isinstance(estimator, NeighborFeatures):
            self.names = estimator.model_.column_names
        elif method == "transform":
            self.names = estimator.get_feature_names_out().tolist()
        elif method == "predict_proba":
            self.names = probability_names(estimator.classes_)
        elif hasattr(estimator, "cluster_centers_"):
            self.names, self._dtype = [CLUSTER], np.int64
        else:
            self.names = [PREDICTION]
            if is_classifier(estimator if self.last is None else self.last):
                self._dtype = pd.Series(estimator.classes_).dtype
        is_kept = getattr(estimator, "keep_columns", False)
        self._kept = estimator.metric_.schema_.names if is_kept else None

    def frame(self, frame: Any, values: Array) -> Any:
        result = feature_frame(frame, self.names, values, self._kept)
        return result if self._kept else result.astype(self._dtype)

    def values(self, frame: Any, start: int | None) -> Array:
        if not len(frame):
            return np.empty((0, len(self.names)))
        prepare(self.first)
        if not isinstance(self.first, NeighborFeatures):
            return np.asarray(getattr(self.first, self._method)(frame))
        table = Table(frame)
        values = part_values(self.first, table, start)
        if self.last is None:
            return values
        prepare(self.last)
        return np.asarray(getattr(self.last, self._method)(self.first.output(table, values)))


def _method(estimator: Any, method: str | None) -> str:
    offered = tuple(name for name in _METHODS if hasattr(estimator, name))
    if not isinstance(estimator, TableEstimator) or not offered:
        raise TypeError(
            f"transform takes a transformer or predictor of nearkin, not a "
            f"{type(estimator).__name__}. Apply a pipeline step by step; search with kneighbors."
        )
    if method is not None:
        check_option("method", method, offered)
    return method or offered[0]


def _unchanged(frame: Any) -> Any:
    return frame


def _mark(frame: Any, parcel: Parcel[Identities]) -> Any:
    identity = parcel.open().of_table(frame)
    return pd.DataFrame({"length": [len(frame)], "digest": [digest(identity)]})


def _starts(job: Parcel[_Job], *marks: Any) -> list[int | None]:
    whole = pd.concat(marks)
    return training_starts(job.open().first, whole["length"].tolist(), whole["digest"].tolist())


def _apply(frame: Any, parcel: Parcel[_Job], start: int | None = None) -> Any:
    job = parcel.open()
    return job.frame(frame, job.values(frame, start))
