"""Tables made cell by cell: from dicts, and from the cells of other tables."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.messages import InputError
from nearkin.table.columns import COLLECTIONS, Column, is_missing
from nearkin.table.frames import Table, as_table


class Records(Table):
    """Dicts as rows, which no frame library has converted. A key that one lacks is missing."""

    def __init__(self, rows: Sequence[Mapping[Hashable, Any]]) -> None:
        names = list(dict.fromkeys(name for row in rows for name in row))
        if not names:
            raise InputError("The rows are empty dicts. Give each column's name and its value.")
        cells = np.fromiter((row.get(name) for row in rows for name in names), object)
        cells = cells.reshape(len(rows), len(names))
        super().__init__(cells)
        self.names = names
        self._columns = {name: Column(name, cells[:, j]) for j, name in enumerate(names)}


def as_rows(X: Any) -> Table:
    """As `as_table`, but a dict is one row, and a list of dicts is several."""
    if isinstance(X, Mapping):
        return Records([X])
    is_listed = isinstance(X, list | tuple) and len(X) > 0
    if is_listed and all(isinstance(row, Mapping) for row in X):
        return Records(X)
    return as_table(X)


def number_column(table: Table, values: Floats) -> Any:
    """A column for the table's `new_frame`, in which NaN is that library's missing value."""
    if table.library == "pandas" or not np.isnan(values).any():
        return values
    backend: Any = table.library
    return nw.new_series("", cells_of_column(Column("", values)), nw.Float64, backend=backend)


def cells_of_column(column: Column) -> list[Any]:
    """As Python's own values, with None for a missing one."""
    native = column.native
    if not isinstance(native, np.ndarray):
        cells = nw.from_native(native, series_only=True).to_list()
    elif native.dtype.kind in "mM":  # NumPy would turn nanoseconds into bare integers.
        cells = native.astype(f"{native.dtype.kind}8[us]").tolist()
    else:
        cells = native.tolist()
    return [None if _is_gap(cell) else cell for cell in cells]


def _is_gap(cell: Any) -> bool:
    return not isinstance(cell, COLLECTIONS) and is_missing(cell)


def stacked_table(first: Table, second: Table) -> Table:
    """The rows of both, as a table of the first one's library and columns."""
    by_name = first.has_names and second.has_names
    names = first.names if by_name else second.names
    columns = [
        cells_of_column(first[own]) + cells_of_column(second[name])
        for own, name in zip(first.names, names, strict=True)
    ]
    sample = first.take(np.arange(1))
    if not first.is_frame:
        return Table(np.array(columns, float if sample.dtype.kind in "biuf" else object).T)
    dtypes = nw.from_native(sample).schema.dtypes()
    backend: Any = first.library
    series = {
        name: _series(name, cells, dtype, backend)
        for name, cells, dtype in zip(first.names, columns, dtypes, strict=True)
    }
    return Table(first.new_frame(series))


def _series(name: Hashable, cells: list[Any], like: Any, backend: Any) -> Any:
    """A column of these cells, as near to a dtype as they allow."""
    try:
        is_whole = like.is_integer() and all(cell is None or cell % 1 == 0 for cell in cells)
        if like.is_numeric() and not is_whole:
            cells = [None if cell is None else float(cell) for cell in cells]
        elif is_whole:
            cells = [None if cell is None else int(cell) for cell in cells]
        series = nw.new_series("", cells, backend=backend)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Your model takes the table as it is, so {name!r} must hold what it held in fit "
            f"({like}).",
            column=name,
        ) from error
    if isinstance(like, nw.Categorical | nw.Enum):
        return series.cast(nw.Categorical)
    return series


def recombined_table(table: Table, sources: Ints) -> Table:
    """New rows, whose cell (i, j) is the one that row `sources[i, j]` has in column j."""
    whole = table.take(np.arange(table.n_rows))
    if not table.is_frame:
        return Table(np.take_along_axis(whole, sources, axis=0))
    columns = {}
    for name, series, rows in zip(
        table.names, nw.from_native(whole).iter_columns(), sources.T, strict=True
    ):
        columns[name] = nw.maybe_reset_index(series[np.ascontiguousarray(rows)])
    return Table(table.new_frame(columns))
