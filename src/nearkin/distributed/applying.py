"""A fitted estimator over the partitions of a table."""

import threading
from typing import Any

from nearkin.distributed.partitions import check_frame
from nearkin.distributed.tasks import Parcel, send
from nearkin.table.estimator import METHODS, ColumnMaker
from nearkin.table.frames import Table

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
        dict(empty.dtypes),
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


def _apply(frame: Any, parcel: Parcel[WorkerCopy], method: str, dtypes: dict[str, Any]) -> Any:
    copy = parcel.open()
    return with_kept_columns(copy.estimator, frame, copy.new_columns(frame, method).astype(dtypes))
