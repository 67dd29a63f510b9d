"""Tables of Python's own values, such as dicts, and the way from those to a frame."""

import datetime as dt
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from nearkin.runtime.arrays import Array, Floats
from nearkin.runtime.messages import InputError
from nearkin.table.columns import COLLECTIONS, Coded, Column, is_missing
from nearkin.table.filling import taken, with_cells
from nearkin.table.frames import Table, as_table
from nearkin.table.schema import Schema


class Records(Table):
    """Named columns of objects, which no frame library has converted."""

    def __init__(self, names: Sequence[Hashable], cells: Array) -> None:
        super().__init__(cells)
        self.names = list(names)
        self._columns = {name: Column(name, cells[:, j]) for j, name in enumerate(names)}


def as_rows(X: Any) -> Table:
    """As `as_table`, but a dict is one row, and a list of dicts is several."""
    if isinstance(X, Mapping):
        if len(X) > 1 and all(isinstance(cell, COLLECTIONS) for cell in X.values()):
            raise InputError(
                "A dict is one row, but this one holds whole columns. Make a frame of it, or pass "
                "a list with a dict for each row."
            )
        X = [X]
    if not isinstance(X, list | tuple) or not all(isinstance(row, Mapping) for row in X):
        return as_table(X)
    names = list(dict.fromkeys(name for row in X for name in row))
    if not names:
        raise InputError("There is no row with a cell. Give a dict of names and values for each.")
    cells = np.fromiter((row.get(name) for row in X for name in names), object)
    return Records(names, cells.reshape(len(X), len(names)))


def number_column(table: Table, values: Floats) -> Any:
    """A column for the table's `new_frame`, in which NaN is that library's missing value."""
    if table.library == "pandas" or not np.isnan(values).any():
        return values
    backend: Any = table.library
    return nw.new_series("", cells_of_column(Column("", values)), nw.Float64, backend=backend)


def cells_of_column(column: Column) -> list[Any]:
    """As Python's own values, with None for a missing one."""
    native = column.native
    if isinstance(native, Coded):
        cells = [native.cells[code] if code >= 0 else None for code in native.codes.tolist()]
    elif not isinstance(native, np.ndarray):
        cells = nw.from_native(native, series_only=True).to_list()
    elif native.dtype.kind in "mM":  # NumPy would turn nanoseconds into bare integers.
        cells = native.astype(f"{native.dtype.kind}8[us]").tolist()
    else:
        cells = native.tolist()
    return [None if _is_gap(cell) else cell for cell in cells]


def _is_gap(cell: Any) -> bool:
    return not isinstance(cell, COLLECTIONS) and is_missing(cell)


def cell_matrix(table: Table, schema: Schema, example: Table) -> Array:
    """The cells of all the schema's columns, with text read where the `example` rows hold none."""
    columns = schema.columns_of(table, schema.names, "Your model")
    matrix = np.empty((table.n_rows, len(columns)), object)
    for j, (field, column) in enumerate(zip(schema.fields, columns, strict=True)):
        if column.holds_text and field.is_used and not example[field.name].holds_text:
            column = field.typed(column)
        matrix[:, j] = np.fromiter(cells_of_column(column), object)
    return matrix


def table_like(example: Table, cells: Array) -> Table:
    """A `cell_matrix` as a table of the example's library, with its columns and their dtypes."""
    first = example.take(np.zeros(len(cells), np.int64))
    if not example.is_frame:
        return Table(cells.astype(float if first.dtype.kind in "biuf" else object))
    columns = {}
    for name, series, own in zip(
        example.names, nw.from_native(first).iter_columns(), cells.T, strict=True
    ):
        native = nw.maybe_reset_index(series).to_native()
        is_present = np.array([cell is not None for cell in own])
        present = np.flatnonzero(is_present)
        if not is_present.all():
            native = taken(native, np.where(is_present, 0, -1))
        if len(present):
            native = with_cells(native, present, [_in_utc(cell) for cell in own[present]])
        columns[name] = native
    return Table(example.new_frame(columns))


def _in_utc(cell: Any) -> Any:
    if isinstance(cell, dt.datetime) and cell.tzinfo is not None:
        return cell.astimezone(dt.UTC).replace(tzinfo=None)
    return cell
