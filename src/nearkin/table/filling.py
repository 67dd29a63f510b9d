"""Putting cells into a column of any frame library, in the type that the column has.

A cell comes as text, a number, a boolean, a time in UTC without a zone, or a list. Where the
column's type cannot hold it, as a column of whole numbers cannot hold 2.5, the type widens.
"""

import datetime as dt
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np

from nearkin.runtime.arrays import Array, Ints
from nearkin.table.columns import is_missing


def with_cells(column: Any, positions: Ints, cells: list[Any]) -> Any:
    """A copy of a library's own series, or of an array, with these cells at these positions."""
    if isinstance(column, np.ndarray):
        return _in_array(column, positions, cells)
    if nw.dependencies.is_pandas_like_series(column):
        return _in_pandas(column, positions, cells)
    # These libraries' columns cannot change, so the cells are appended and then moved in place.
    order = np.arange(len(column))
    order[positions] = len(column) + np.arange(len(positions))
    if nw.dependencies.is_polars_series(column):
        return _polars_appended(column, cells).gather(order)
    return _arrow_appended(column, cells).take(order)


def _in_array(array: Array, positions: Ints, cells: list[Any]) -> Array:
    are_numbers = all(isinstance(cell, int | float) for cell in cells)
    if array.dtype.kind in "Mm" or (array.dtype.kind == "f" and are_numbers):
        array = array.copy()
        array[positions] = cells
        return array
    array = array.astype(object)
    example = next((cell for cell in array if np.ndim(cell) or not is_missing(cell)), None)
    array[positions] = np.fromiter((_like(example, cell) for cell in cells), object, len(cells))
    return array


def _like(example: Any, cell: Any) -> Any:
    """A cell as the same kind of Python object as another of its column."""
    match example, cell:
        case dt.datetime(tzinfo=dt.tzinfo() as zone), dt.datetime():
            return cell.replace(tzinfo=dt.UTC).astimezone(zone)
        case dt.date(), dt.datetime() if not isinstance(example, dt.datetime):
            return cell.date()
        case Decimal(), int() | float():
            return Decimal(repr(cell))
        case int(), float() if cell.is_integer():
            return type(example)(cell)
        case tuple() | set() | frozenset(), list():
            return type(example)(cell)
    return cell


def _in_pandas(series: Any, positions: Ints, cells: list[Any]) -> Any:
    pandas = nw.dependencies.get_pandas()
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        filled = _in_array(series.to_numpy(), positions, cells)
        result = pandas.Series(filled, series.index, filled.dtype, series.name)
        return result if dtype == np.object_ else result.infer_objects()
    new = pandas.Series(cells)
    if isinstance(dtype, pandas.CategoricalDtype):
        if len(dtype.categories):
            new = new.astype(dtype.categories.dtype)
        series = series.cat.add_categories(new[~new.isin(dtype.categories)].unique())
    elif isinstance(dtype, pandas.DatetimeTZDtype):
        new = new.dt.tz_localize("UTC")
    elif pandas.api.types.is_integer_dtype(dtype) and not _are_whole(cells):
        series = series.astype("Float64")
    result = series.copy()
    result.iloc[positions] = new.astype(series.dtype).array
    return result


def _polars_appended(series: Any, cells: list[Any]) -> Any:
    polars = nw.dependencies.get_polars()
    dtype = series.dtype
    new = polars.Series(cells, strict=False)
    if dtype == polars.Enum:
        dtype = polars.Enum(list(dict.fromkeys([*dtype.categories, *cells])))
    else:
        would_cut = dtype.is_integer() and not _are_whole(cells)
        if would_cut or dtype == polars.Null or new.cast(dtype, strict=False).has_nulls():
            dtype = new.dtype
    return polars.concat([series.cast(dtype), new.cast(dtype).alias(series.name)])


def _arrow_appended(column: Any, cells: list[Any]) -> Any:
    arrow = nw.dependencies.get_pyarrow()
    new = arrow.array(cells)
    try:
        new = new.cast(column.type)
    except (arrow.ArrowInvalid, arrow.ArrowNotImplementedError):
        column = column.cast(new.type)
    return arrow.chunked_array([*column.chunks, new])


def _are_whole(cells: list[Any]) -> bool:
    return not any(isinstance(cell, float) and cell % 1 for cell in cells)
