"""`nearkin columns`."""

import polars as pl

from nearkin.cli.commands import Columns
from nearkin.cli.reading import read_options
from nearkin.cli.terminal import plain, progress, show, show_notices, show_table
from nearkin.files.choices import ColumnType
from nearkin.files.column import Column, as_text
from nearkin.files.conventions import WORDING
from nearkin.files.labels import members_of
from nearkin.files.reading import Table, read_table
from nearkin.runtime.messages import counted

_LEVELS_SHOWN = 3


def columns(options: Columns) -> None:
    with progress(f"Reading {options.file.name}"):
        table = read_table(options.file, read_options(options), target=options.target)
    show(f"{counted(len(table), 'row')}, {counted(table.cells.width, 'column')}")
    show_table(
        ["column", "kind", "holes", "range or levels", "reason"],
        [_row(table, column) for column in table.typing.columns],
        right=["holes"],
    )
    show_notices(table.notices)


def _row(table: Table, column: ColumnType) -> list[object]:
    values = _values(table, column)
    holes, extent = f"{values.null_count():,}", _extent(values.drop_nulls(), column)
    return [plain(column.name, 60), column.kind, holes, extent, reason(table, column)]


def _values(table: Table, column: ColumnType) -> pl.Series:
    values = table.typed.get_column(column.name, default=None)
    return Column(column.name, table.block, table.source).text if values is None else values


def reason(table: Table, column: ColumnType) -> str:
    """Return why a column has its kind, and how its cells were read."""
    reasons = [column.reason]
    if column.unit:
        reasons.append("percentages as fractions" if column.unit == "%" else f"in {column.unit}")
    if (
        column.convention in ("comma", "day", "month")
        and table.cells[column.name].dtype != _values(table, column).dtype
    ):
        reasons.append(f"with {WORDING[column.convention]}")
    if column.separator and not table.cells[column.name].dtype.is_nested():
        reasons.append(f"split at {column.separator!r}")
    reasons += [f"the {role}" for role in table.typing.roles_of(column.name)]
    return ", ".join(reasons)


def _extent(values: pl.Series, column: ColumnType) -> str:
    if column.has_levels:
        return plain(" < ".join(column.labels), 60)
    if values.is_empty():
        return ""
    if values.dtype.is_numeric() or values.dtype.is_temporal():
        return " to ".join(as_text(values.gather([values.arg_min() or 0, values.arg_max() or 0])))
    noun = "level"
    if column.kind == "set":
        values, noun = members_of(values), "member"
    elif column.kind == "words":
        values, noun = members_of(values.str.to_lowercase().str.extract_all(r"\w+")), "word"
    counts = as_text(values).drop_nulls().alias("level").value_counts()
    levels = counts.sort("count", "level", descending=[True, False])["level"]
    shown = [plain(level, 20) for level in levels.head(_LEVELS_SHOWN)]
    more = ["..."] if len(levels) > _LEVELS_SHOWN else []
    return f"{counted(len(levels), noun)}: {', '.join(shown + more)}"
