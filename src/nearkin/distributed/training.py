"""`fit_transform` of a partitioned table."""

from collections.abc import Hashable
from itertools import pairwise
from typing import Any

import dask
from dask.dataframe.dispatch import concat

from nearkin.distributed.applying import with_kept_columns
from nearkin.distributed.partitions import check_frame, joined, starts_of
from nearkin.distributed.tasks import DaskExecutor, Parcel, send
from nearkin.supervised.features import NeighborFeatures
from nearkin.table.frames import require_column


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
    starts = starts_of([len(frame) for frame in frames]).tolist()
    whole = concat([frame for frame in frames if len(frame)] or frames[:1], uniform=True)
    del frames
    new = features.fit_new_columns(
        whole.drop(columns=[target]), whole[target], "transform", executor=DaskExecutor()
    )
    result = with_kept_columns(features, whole, new)
    parts = [send(result.iloc[start:stop]) for start, stop in pairwise(starts)]
    opened = [dask.delayed(Parcel.open)(part) for part in parts]
    return joined(opened, result.iloc[:0], ddf.optimize().divisions)
