"""A column of lists as one long column of their members, without a Python object for each row."""

from importlib import import_module
from itertools import chain, compress
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from nearkin.runtime.arrays import Array, Bools, Ints

_LISTS = {list, tuple, set, frozenset, np.ndarray}


class Flattened(NamedTuple):
    is_present: Bools  # of each row
    sizes: Ints  # of the lists that are present
    members: "nw.Series[Any] | Array"


def flattened(data: "nw.Series[Any] | Array", is_forked: bool) -> Flattened | None:
    """None unless there are lists, no list holds another, and all other cells are missing.

    None too for what has no quick way: arrays of a fixed size, Arrow's lists within pandas, and
    frames in a forked process, where Polars would hang.
    """
    if isinstance(data, np.ndarray):
        return _of_objects(data.tolist()) if data.dtype.kind == "O" else None
    dtype = data.dtype
    if not isinstance(dtype, nw.List) or dtype.inner.is_nested() or is_forked:
        return None
    if data.null_count() == len(data) or data.implementation.is_pandas_like():
        return None
    is_present = ~data.is_null().to_numpy()
    sizes = data.list.len()
    if data.implementation.is_polars():
        members = data.filter(sizes > 0).to_native().explode()  # An empty list would give a null.
    else:
        members = import_module("pyarrow.compute").list_flatten(data.to_native())
    members = nw.from_native(members, series_only=True)
    return Flattened(is_present, sizes.drop_nulls().to_numpy().astype(np.int64), members)


def _of_objects(cells: list[Any]) -> Flattened | None:
    if _LISTS.isdisjoint(map(type, cells)):
        return None
    is_present = [type(cell) in _LISTS for cell in cells]
    others = (cell for cell, is_list in zip(cells, is_present, strict=True) if not is_list)
    if not all(cell is None or (isinstance(cell, float) and cell != cell) for cell in others):
        return None
    lists = list(compress(cells, is_present))
    if any(cell.ndim != 1 for cell in lists if type(cell) is np.ndarray):
        return None
    sizes = np.fromiter(map(len, lists), np.int64)
    members = np.fromiter(chain.from_iterable(lists), object, sizes.sum())
    if not _LISTS.isdisjoint(map(type, members)):
        return None
    return Flattened(np.array(is_present), sizes, members)
