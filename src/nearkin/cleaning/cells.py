"""From an encoded fill back to a cell, exactly as the training table held it.

Encoding loses a label's spelling, a price's currency, the order of a list, and the last digits of
a long integer, a decimal or a time in nanoseconds. So such a column's own cells are kept.
"""

import datetime as dt
from contextlib import suppress
from decimal import Decimal
from typing import Any, Self

import numpy as np

from nearkin.cleaning.gaussian import TableModel
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.state import Node, read_value, write_value
from nearkin.table.columns import Column, as_label, family_of, is_missing
from nearkin.table.fields import Field, written
from nearkin.table.filling import integer_limits
from nearkin.table.frames import Table
from nearkin.table.imitation import written_like
from nearkin.table.prose import is_free_text


class ColumnCells:
    """A column's cell for each of its distinct values, or None if the values say as much."""

    def __init__(self, model: TableModel, j: int, cells: list[Any] | None) -> None:
        self._model = model
        self._j = j
        self._field = model.space.schema.used[j]
        self._cells = cells

    @classmethod
    def of(cls, model: TableModel, j: int, table: Table, positions: Ints) -> Self:
        """`positions` are those of the reference rows in the table."""
        field = model.space.schema.used[j]
        if is_free_text(field):
            return cls(model, j, None)
        donors = model.donors(j)
        values, firsts = np.unique(model.rows.values[donors, j], return_index=True)
        own = table.cells_at(field.name, positions[donors[firsts]])
        if field.is_amount and set(map(type, own)) <= {int, float} and own == values.tolist():
            return cls(model, j, None)
        cells = list(map(_plain, own))
        if field.is_rankable and _are_decoded(field, values, cells):
            return cls(model, j, None)
        if field.is_label and field.family == "text":
            # A label may be spelled in several ways, and its level has the usual one.
            for i, value in enumerate(values.tolist()):
                level = field.cell(value)
                if type(level) is type(cells[i]):
                    cells[i] = level
        return cls(model, j, cells)

    def decode(self, values: Floats, column: Column) -> list[Any]:
        """As cells that suit this column, which may be text where that of `fit` was not."""
        field = self._field
        wants_text = column.holds_text and column.families <= {"text"}
        wants_list = field.is_set and column.families == {"set"}
        may_hold_text = column.holds_text or column.is_empty or field.family == "text"
        distinct, _ = self._model.distinct_values(self._j)
        if field.is_amount:  # A sum that the type cannot hold gives way to a value that it had.
            low, high = integer_limits(column.native)
            fits = (low <= values) & (values <= high)
            values = np.where(fits, values, values.clip(distinct[0], distinct[-1]))
        wanted, codes = np.unique(values, return_inverse=True)
        places = np.searchsorted(distinct, wanted).clip(max=len(distinct) - 1)
        cells = []
        for value, at in zip(wanted.tolist(), places.tolist(), strict=True):
            # A value that an equation gave may be none of the training table's.
            cell = self._cells[at] if self._cells and distinct[at] == value else None
            is_unwanted_text = isinstance(cell, str) and not may_hold_text
            is_unlisted = wants_list and not isinstance(cell, list)
            if cell is None or is_unwanted_text or is_unlisted:
                cell = self._typed(value)
            cells.append(cell)
        if wants_text:
            cells = self._as_text(cells, wanted, distinct)
        return [cells[code] for code in codes.tolist()]

    def _typed(self, value: float) -> Any:
        if self._field.is_set:
            codes = self._model.rows.sets.get(int(value))
            return [self._field.cell(code) for code in codes.tolist()]
        return self._field.cell(value)

    def _as_text(self, cells: list[Any], values: Floats, distinct: Floats) -> list[str]:
        field = self._field
        texts = [_text(field, cell) for cell in cells]
        new = [i for i, cell in enumerate(cells) if not isinstance(cell, str)]
        if field.is_rankable and new and self._cells:
            alike = written_like(field, values[new], self._cells, distinct)
            for i, text in zip(new, alike, strict=True):
                texts[i] = text or texts[i]
        return texts

    def save(self) -> Any:
        return self._cells and list(map(_saved, self._cells))

    @classmethod
    def load(cls, node: Node, model: TableModel, j: int) -> Self:
        if node.data is None:
            return cls(model, j, None)
        distinct, _ = model.distinct_values(j)
        return cls(model, j, list(map(_loaded, node.entries(len(distinct)))))


def _are_decoded(field: Field, values: Floats, cells: list[Any]) -> bool:
    """Whether the values give back these very cells."""
    with suppress(OverflowError):  # As a float, the last date of all rounds up to one beyond it.
        return list(map(field.cell, values.tolist())) == cells
    return False


def _plain(cell: Any) -> Any:
    """In Python's own types where those hold all of it, and with a time in UTC."""
    if hasattr(cell, "to_timestamp"):  # It is a pandas Period.
        cell = cell.to_timestamp()
    family = family_of(cell)
    if family == "set":
        members = sorted(cell, key=repr) if isinstance(cell, set | frozenset) else cell
        return [None if is_missing(member) else _plain(member) for member in members]
    if family in ("date", "duration"):
        return _plain_time(cell)
    if isinstance(cell, Decimal):
        return cell
    is_label = isinstance(cell, str) or family in ("number", "boolean")
    return as_label(cell) if is_label else cell


def _plain_time(cell: Any) -> Any:
    if hasattr(cell, "to_numpy"):  # pandas' own scalars carry nanoseconds.
        cell = cell.to_numpy()
    if isinstance(cell, np.generic):
        whole = cell.astype(f"{cell.dtype.kind}8[us]")
        return whole.item() if whole == cell else cell
    if isinstance(cell, dt.datetime):
        return cell.replace(tzinfo=None) - (cell.utcoffset() or dt.timedelta())
    return dt.datetime.combine(cell, dt.time()) if isinstance(cell, dt.date) else cell


def _text(field: Field, cell: Any) -> str:
    if isinstance(cell, list):
        members = [written(member) for member in cell if member is not None]
        return (field.notation.set_separator or ";").join(members)
    return written(cell)


def _saved(cell: Any) -> Any:
    """An object that a model file cannot hold is saved as its label."""
    if isinstance(cell, np.datetime64 | np.timedelta64):
        nanoseconds = cell.astype(f"{cell.dtype.kind}8[ns]").view(np.int64)
        return {"nanoseconds": int(nanoseconds), "family": family_of(cell)}
    with suppress(TypeError):
        return write_value(cell)
    return list(map(as_label, cell)) if isinstance(cell, list) else as_label(cell)


def _loaded(node: Node) -> Any:
    if isinstance(node.data, dict) and "nanoseconds" in node.data:
        is_date = node["family"].choice(("date", "duration")) == "date"
        nanoseconds = node["nanoseconds"].integer(1 - 2**63, 2**63 - 1)
        return (np.datetime64 if is_date else np.timedelta64)(nanoseconds, "ns")
    cell = read_value(node)
    is_cell = cell is not None and not isinstance(cell, dict | tuple | frozenset)
    node.require(is_cell, "be a cell")
    return cell
