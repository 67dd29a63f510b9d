"""Dask DataFrames as lists of partitions, and back."""

from collections.abc import Sequence
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np

from nearkin.distributed.tasks import Delayed
from nearkin.runtime.arrays import Ints
from nearkin.table.frames import Table


def check_frame(name: str, ddf: Any) -> Table:
    """The frame's columns, without rows."""
    if not isinstance(ddf, dd.DataFrame):
        raise TypeError(
            f"{name} must be a Dask DataFrame, not a {type(ddf).__name__}. Make one with "
            "dask.dataframe.read_parquet or from_pandas, or call the estimator itself."
        )
    return Table(ddf._meta)


def starts_of(lengths: Sequence[int]) -> Ints:
    """The position of each partition's first row, and then the number of rows."""
    return np.cumsum([0, *lengths], dtype=np.int64)


def require_repeated(is_same: bool) -> None:
    """Results are matched to rows by position, so they would go to the wrong rows otherwise."""
    if not is_same:
        raise ValueError(
            "The table gave other rows, or another order, when it was read again, as it can "
            "after a shuffle or a merge. Write it to Parquet and read that, or persist it."
        )


def joined(parts: Sequence[Delayed], meta: Any, divisions: Any = None) -> Any:
    """A Dask DataFrame of these partitions."""
    with dask.config.set({"dataframe.convert-string": False}):  # it would make text of lists
        return dd.from_delayed(parts, meta=meta, divisions=divisions, verify_meta=False)
