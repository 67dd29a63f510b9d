"""Putting cells into a column of any frame library, in the type that the column has.

A cell comes as text, a number, a boolean, a time in UTC without a zone, a list, or any object that
serves as a label. Only where the column's type cannot hold it, as a column of whole numbers cannot
hold 2.5, does the type widen.
"""

import datetime as dt
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np

from nearkin.runtime.arrays import Array, Ints
from nearkin.table.columns import as_label, is_missing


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
    return taken(_arrow_appended(column, cells), order)


def taken(series: Any, positions: Ints) -> Any:
    """A library's own series at these positions, with a missing cell for each -1."""
    if nw.dependencies.is_pandas_like_series(series):
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iub":
            series = series.convert_dtypes()  # As floats, long integers would change.
        cells = series.array.take(positions, allow_fill=True)
        return nw.dependencies.get_pandas().Series(cells, dtype=cells.dtype)
    if nw.dependencies.is_polars_series(series):
        return series.gather(nw.dependencies.get_polars().Series(positions).replace(-1, None))
    arrow = nw.dependencies.get_pyarrow()
    indices = arrow.array(positions, mask=positions < 0)
    # Arrow cannot take from views.
    plain = {"string_view": arrow.large_string(), "binary_view": arrow.large_binary()}
    if str(series.type) in plain:
        return series.cast(plain[str(series.type)]).take(indices).cast(series.type)
    return series.take(indices)


def integer_limits(column: Any) -> tuple[float, float]:
    """The least and the most that a column can hold, which is no limit unless it has integers."""
    if nw.dependencies.is_into_series(column):
        dtype = nw.from_native(column, series_only=True).dtype
        if dtype.is_integer() and not isinstance(dtype, nw.Int128 | nw.UInt128):
            limits = np.iinfo(str(dtype).lower())
            return limits.min, limits.max
    return -np.inf, np.inf


def _in_array(array: Array, positions: Ints, cells: list[Any]) -> Array:
    are_numbers = all(isinstance(cell, int | float | Decimal) for cell in cells)
    if array.dtype.kind in "Mm" or (array.dtype.kind == "f" and are_numbers):
        array = array.copy()
        array[positions] = np.array(cells, array.dtype)
        return array
    array = array.astype(object)
    example = next((cell for cell in array if np.ndim(cell) or not is_missing(cell)), None)
    array[positions] = _objects([_like(example, cell) for cell in cells])
    return array


def _objects(cells: list[Any]) -> Array:
    return np.fromiter(cells, object, len(cells))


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
        case float(), int() | Decimal():
            return float(cell)
        case tuple() | set() | frozenset(), list():
            return type(example)(cell)
        case np.ndarray(), list():
            return np.array(cell)
    return cell


def _in_pandas(series: Any, positions: Ints, cells: list[Any]) -> Any:
    pandas = nw.dependencies.get_pandas()
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        filled = _in_array(series.to_numpy(), positions, cells)
        result = pandas.Series(filled, series.index, filled.dtype, series.name)
        return result if dtype == np.object_ else result.infer_objects()
    if isinstance(dtype, pandas.SparseDtype):  # Its cells cannot be set.
        dense = _in_pandas(series.sparse.to_dense(), positions, cells)
        return dense.astype(dtype) if dtype.subtype in (dense.dtype, np.object_) else dense
    if isinstance(dtype, pandas.ArrowDtype):
        column = with_cells(series.array.__arrow_array__(), positions, cells)
        return pandas.Series(
            pandas.arrays.ArrowExtensionArray(column), series.index, name=series.name
        )
    if isinstance(dtype, pandas.CategoricalDtype):
        categories = {as_label(category): category for category in dtype.categories}
        cells = [categories.get(as_label(cell), cell) for cell in cells]
        unseen = dict.fromkeys(cell for cell in cells if as_label(cell) not in categories)
        series = series.cat.add_categories(list(unseen)) if unseen else series
    elif isinstance(dtype, pandas.DatetimeTZDtype):
        cells = [pandas.Timestamp(cell, tz="UTC") for cell in cells]
    elif pandas.api.types.is_integer_dtype(dtype):
        limits = np.iinfo(dtype.numpy_dtype)
        if not _are_whole(cells):
            series = series.astype("Float64")
        elif not limits.min <= min(cells) <= max(cells) <= limits.max:
            series = series.astype("Int64")
        cells = _whole_as_int(cells)
    result = series.copy()
    result.iloc[positions] = pandas.array(_objects(cells), series.dtype)
    return result


def _polars_appended(series: Any, cells: list[Any]) -> Any:
    polars = nw.dependencies.get_polars()
    dtype = series.dtype
    if dtype == polars.Enum:
        dtype = polars.Enum(list(dict.fromkeys([*dtype.categories, *cells])))
    if dtype.is_integer() and _are_whole(cells):
        new = polars.Series(_whole_as_int(cells), dtype=dtype, strict=False)
        if new.has_nulls():
            new = polars.Series(_whole_as_int(cells))
            dtype = new.dtype
    elif dtype == polars.Object:
        new = polars.Series(cells, dtype=dtype)
    else:
        new = polars.Series(_uniform(cells), strict=False)
        if dtype.is_integer() or dtype == polars.Null or new.cast(dtype, strict=False).has_nulls():
            dtype = new.dtype
    return polars.concat([series.cast(dtype), new.cast(dtype).alias(series.name)])


def _arrow_appended(column: Any, cells: list[Any]) -> Any:
    arrow = nw.dependencies.get_pyarrow()
    wanted = column.type.value_type if arrow.types.is_dictionary(column.type) else column.type
    try:
        if arrow.types.is_integer(wanted) and _are_whole(cells):
            new = arrow.array(_whole_as_int(cells), wanted)
        else:
            new = arrow.array(_uniform(cells)).cast(wanted)
        if wanted != column.type:
            new = new.dictionary_encode().cast(column.type)
    except (arrow.ArrowInvalid, arrow.ArrowNotImplementedError, OverflowError):
        new = arrow.array(_uniform(cells))
        column = column.cast(new.type)
    return arrow.chunked_array([*column.chunks, new])


def _uniform(cells: list[Any]) -> Any:
    """The cells in one type, which holds all their digits."""
    for cell in cells:
        if isinstance(cell, np.datetime64 | np.timedelta64):
            return np.array(cells, cell.dtype)
        if isinstance(cell, Decimal):
            return [_like(cell, each) for each in cells]
    return cells


def _are_whole(cells: list[Any]) -> bool:
    return all(isinstance(cell, int | float | Decimal) and cell == int(cell) for cell in cells)


def _whole_as_int(cells: list[Any]) -> list[Any]:
    return list(map(int, cells)) if _are_whole(cells) else cells
