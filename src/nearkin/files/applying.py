"""A fitted model's work on a file: typed by the model, in blocks, with columns added or filled."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import polars as pl

from nearkin.files.cells import as_text
from nearkin.files.formats import require_file
from nearkin.files.options import ReadOptions
from nearkin.files.reading import FileTable, read_blocks
from nearkin.files.source import block_rows
from nearkin.runtime.messages import FileError
from nearkin.storage import load
from nearkin.table.estimator import ColumnMaker
from nearkin.table.fields import Field
from nearkin.table.filling import with_cells
from nearkin.table.frames import as_column
from nearkin.table.imitation import written_like
from nearkin.table.notation import Notation


def open_model(path: Path) -> ColumnMaker:
    """Load a model that can be applied to a file."""
    require_file(path, "Give a model that --save wrote, and then the table.")
    estimator = load(path)
    if not isinstance(estimator, ColumnMaker):
        raise FileError(
            f"{path} holds a {type(estimator).__name__}, which adds no columns to a row. Open "
            "it in Python with nearkin.load, or match two files with nearkin similar --query."
        )
    if not all(isinstance(name, str) for name in estimator.input_schema().names):
        raise FileError(
            f"{path} was fitted on columns without names, which cannot be matched with a "
            "file's. Fit it on a frame with named columns, or use it from Python."
        )
    return estimator


def model_blocks(estimator: ColumnMaker, path: Path, options: ReadOptions) -> Iterator[FileTable]:
    """Yield a file's rows in blocks, whose `inputs` are ready for the estimator."""
    return read_blocks(path, estimator.input_schema(), options)


def block_columns(
    estimator: ColumnMaker,
    blocks: Iterable[FileTable],
    new_columns: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
) -> Iterator[tuple[FileTable, pl.DataFrame]]:
    """Yield the rows to write, a part at a time, each with the columns to add."""
    new_columns = new_columns or estimator.new_columns
    blocks = iter(blocks)
    first = _first_blocks(blocks, estimator.rows_together)
    if 0 < sum(map(len, first)) == estimator.rows_together:
        new = new_columns(pl.concat([block.inputs for block in first], how="vertical_relaxed"))
        for block in first:
            yield block, new.head(len(block))
            new = new.slice(len(block))
        return
    for block in chain(first, blocks):
        # The new columns may far outnumber the file's.
        n_added = new_columns(block.inputs.clear()).width
        for part in block.parts(block_rows(n_added)):
            new = new_columns(part.inputs)
            if estimator.fills_cells:
                yield with_filled_cells(part, new)
            else:
                yield part, new


def _first_blocks(blocks: Iterator[FileTable], n_rows: int) -> list[FileTable]:
    """Take blocks until they hold more than so many rows."""
    first = []
    for block in blocks:
        first.append(block)
        if sum(map(len, first)) > n_rows:
            break
    return first


def with_filled_cells(table: FileTable, imputed: pl.DataFrame) -> tuple[FileTable, pl.DataFrame]:
    """Return the table with an imputer's values in its missing cells, and the imputer's marks.

    Each value is written as the file writes it elsewhere. No other cell changes.
    """
    columns = imputed.get_columns()
    n_inputs = table.inputs.width
    values = pl.DataFrame(columns[:n_inputs])
    marks = pl.DataFrame(columns[n_inputs:])
    fields = {field.name: field for field in table.schema.fields}
    for new in values.iter_columns():
        table = _with_filled_column(table, new, fields[new.name])
    return replace(table, typed=table.typed.with_columns(values)), marks


def _with_filled_column(table: FileTable, new: pl.Series, field: Field) -> FileTable:
    """Return the table with one column's new values among its cells as they were written."""
    is_given = table.typed.get_column(new.name).is_not_null()
    positions = (~is_given & new.is_not_null()).arg_true()
    if positions.is_empty():
        return table
    name = table.found[new.name]
    wanted = new.gather(positions)
    # A row that came with the same value shows how to write it.
    donors = _rows_holding(wanted, new, is_given)
    styles = table.block.styles
    usual_style = None
    if styles is not None and name in styles:
        own_styles = styles.get_column(name)
        usual_style = own_styles.filter(is_given).drop_nulls().mode().sort().first()
        chosen = own_styles.gather(donors).scatter(donors.is_null().arg_true(), usual_style)
        styles = styles.with_columns(own_styles.clone().scatter(positions, chosen))
    own = table.cells.get_column(name)
    if own.dtype == pl.String:
        # A sheet's styled cell is held as plain text, which its style turns back into a value.
        plain = as_text(wanted) if usual_style else _written(wanted, field.notation, table)
        texts = own.gather(donors)
        if texts.has_nulls() and field.is_rankable and not usual_style:
            given = (each.filter(is_given) for each in (own, new))
            texts = texts.fill_null(_imitated(wanted, field, *given))
        wanted = texts.fill_null(plain)
    elif own.dtype == pl.Time and wanted.dtype == pl.Duration:  # These are a sheet's running times.
        wanted = wanted.dt.total_nanoseconds().cast(pl.Time)
    cells = table.cells.with_columns(with_cells(own, positions.to_numpy(), wanted.to_list()))
    return replace(table, block=replace(table.block, cells=cells, styles=styles))


def _rows_holding(wanted: pl.Series, values: pl.Series, is_given: pl.Series) -> pl.Series:
    """For each wanted value, the first row that came with it, or null."""
    given = values.to_frame("value").with_row_index().filter(is_given).unique("value", keep="first")
    return wanted.to_frame("value").join(given, "value", "left", maintain_order="left")["index"]


def _imitated(wanted: pl.Series, field: Field, cells: pl.Series, values: pl.Series) -> pl.Series:
    """The wanted values, written as these cells write theirs; null where they do not show how."""
    order = values.arg_sort()
    new, known = (as_column(each, "values").numbers() for each in (wanted, values.gather(order)))
    return pl.Series(
        written_like(field, new, cells.gather(order).to_list(), known), dtype=pl.String
    )


def _written(values: pl.Series, notation: Notation, table: FileTable) -> pl.Series:
    """For values that no cell shows how to write: text that is read back as them."""
    if values.dtype == pl.List:
        return values.cast(pl.List(pl.String)).list.join(notation.set_separator or ";")
    if not values.dtype.is_numeric():
        return as_text(values)
    if notation.unit == "%":
        text = as_text((100.0 * values).round_sig_figs(14)) + "%"
    else:
        text = as_text(values)
    is_inherited = notation.decimal == "comma" and notation.separator == table.source.separator
    return text.str.replace(".", ",", literal=True) if table.decimal_comma or is_inherited else text
