"""Filling a file's missing cells, each written as the file writes that value elsewhere."""

from dataclasses import replace

import polars as pl

from nearkin.files.cells import as_text
from nearkin.files.reading import FileTable
from nearkin.table.filling import with_cells
from nearkin.table.notation import Notation


def with_values(table: FileTable, values: pl.DataFrame) -> FileTable:
    """Return the table with these typed values in its missing cells. No other cell changes."""
    cells, styles = table.cells, table.block.styles
    notations = {field.name: field.notation for field in table.schema.fields}
    for new in values.iter_columns():
        old, name = table.typed.get_column(new.name), table.found[new.name]
        positions = (old.is_null() & new.is_not_null()).arg_true()
        if positions.is_empty():
            continue
        wanted, own = new.gather(positions), cells.get_column(name)
        donors = _rows_holding(wanted, new, old.is_not_null())
        usual_style = None
        if styles is not None:
            looks = styles.get_column(name)
            usual_style = looks.filter(old.is_not_null()).drop_nulls().mode().sort().first()
            chosen = looks.gather(donors).scatter(donors.is_null().arg_true(), usual_style)
            styles = styles.with_columns(looks.clone().scatter(positions, chosen))
        if own.dtype == pl.String:
            # A sheet's styled cell is held as plain text, which its style turns back into a value.
            plain = as_text(wanted) if usual_style else _written(wanted, notations[new.name], table)
            wanted = own.gather(donors).fill_null(plain)
        cells = cells.with_columns(with_cells(own, positions.to_numpy(), wanted.to_list()))
    block = replace(table.block, cells=cells, styles=styles)
    return replace(table, block=block, typed=table.typed.with_columns(values))


def _rows_holding(wanted: pl.Series, values: pl.Series, is_given: pl.Series) -> pl.Series:
    """For each wanted value, the first row that came with it, or null."""
    given = values.to_frame("value").with_row_index().filter(is_given).unique("value", keep="first")
    return wanted.to_frame("value").join(given, "value", "left", maintain_order="left")["index"]


def _written(values: pl.Series, notation: Notation, table: FileTable) -> pl.Series:
    """For values that no cell shows how to write: text that is read back as them."""
    if values.dtype == pl.List:
        return values.cast(pl.List(pl.String)).list.join(notation.set_separator or ";")
    if not values.dtype.is_numeric():
        return as_text(values)
    is_percent = notation.unit == "%"
    text = as_text((100.0 * values).round_sig_figs(14)) + "%" if is_percent else as_text(values)
    is_inherited = notation.decimal == "comma" and notation.separator == table.source.separator
    return text.str.replace(".", ",", literal=True) if table.decimal_comma or is_inherited else text
