"""A file's own cells, for showing rows to the user."""

import polars as pl

from nearkin.cli.terminal import plain
from nearkin.files.column import as_text, strip
from nearkin.files.names import Names
from nearkin.files.reading import Table


def cells_of(table: Table, name: str | None) -> pl.Series | None:
    """Return the cells of one of the first file's columns, if this file has it."""
    if name is None:
        return None
    own = table.found.get(name) or Names(table.source.names, str(table.source.path)).get(name)
    return None if own is None else table.cells.get_column(own)


def label_name(table: Table) -> str | None:
    """Return the column that names the rows: that of --label, or else an identifier."""
    if "label" in table.typing.roles:
        return table.typing.roles["label"]
    for column in table.typing.columns:
        cells = cells_of(table, column.name) if column.is_identifier else None
        # One that runs from 1 to the last row would only repeat the rows' numbers.
        if cells is not None and as_text(cells[[0, -1]]).to_list() != ["1", str(len(cells))]:
            return column.name
    return None


def cell_text(table: Table, name: str | None, position: int, most: int = 30) -> str | None:
    """Return a cell as a short line, or None if it is a hole or the file lacks its column."""
    cells = cells_of(table, name)
    if cells is None or (name in table.found and table.typed[name][position] is None):
        return None
    text = strip(as_text(cells.slice(position, 1)))[0]
    return None if text is None else plain(text, most)


def row_title(table: Table, position: int) -> str:
    """Return a row's number, from 1, with its label if it has one."""
    label = cell_text(table, label_name(table), position, 60)
    return f"row {position + 1}" + (f" ({label})" if label else "")


def row_text(table: Table, position: int, most: int = 8) -> str:
    """Return a row's target and the first few of the cells that are compared."""
    names = [*filter(None, [table.typing.roles.get("target")]), *table.kinds]
    names = [name for name in names if name in table.found]
    cells = [f"{plain(n, 30)} {cell_text(table, n, position) or 'missing'}" for n in names[:most]]
    return ", ".join(cells) + (f" and {len(names) - most:,} more" if len(names) > most else "")
