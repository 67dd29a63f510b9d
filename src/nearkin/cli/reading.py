"""Reading a command's files and showing what was read; and `nearkin columns`."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from nearkin.cli.commands import Columns
from nearkin.cli.options import ColumnOptions, DistanceOptions, FileOptions, Texts, worded
from nearkin.cli.terminal import (
    plain,
    progress,
    show,
    show_error,
    show_notices,
    show_status,
    show_table,
)
from nearkin.files.cells import as_text, strip
from nearkin.files.options import SECOND, ReadOptions
from nearkin.files.reading import FileProblems, FileTable, inspect_file, read_file, read_second
from nearkin.runtime.messages import counted, first_few, quoted
from nearkin.table.fields import KINDS, Kind
from nearkin.table.notation import Reason
from nearkin.table.text import folded

_DECLARATION = re.compile(rf"(.+?)=\s*({'|'.join(KINDS)})\s*(?::(.*))?", re.IGNORECASE | re.DOTALL)


def read_options(options: FileOptions) -> ReadOptions:
    """The reading options, as the library takes them."""
    parameters: dict[str, Any] = {}
    if isinstance(options, ColumnOptions):
        kinds: dict[str, Kind] = {}
        for name, kind in map(_declaration, options.kind or ()):
            if kinds.setdefault(name, kind) != kind:
                raise ValueError(f"Column {quoted(name)} is given two kinds. Keep one.")
        parameters = {
            "kinds": kinds,
            "ignore": options.ignore,
            "set_separator": options.set_separator,
            "exact_labels": options.exact_labels or None,
        }
    return ReadOptions.of(
        options.settings,
        second=_layout(options, second=True),
        decimal=options.decimal,
        date_order=options.date_order,
        ragged=options.ragged,
        totals=options.totals,
        notes=options.notes,
        holes=options.hole,
        not_holes=options.not_hole,
        coerce=options.coerce,
        **_layout(options, second=False),
        **parameters,
    )


def _layout(options: FileOptions, *, second: bool) -> dict[str, Any]:
    """Where the table is in the first or the second file. Of two values, the last one counts."""

    def own(values: Texts) -> list[str]:
        return [v.removeprefix(SECOND) for v in values or () if v.startswith(SECOND) == second]

    names = ("sheet", "separator", "encoding", "header_line")
    last = {name: next(reversed(own(getattr(options, name))), None) for name in names}
    return last | {"skip_lines": own(options.skip_line)}


def _declaration(text: str) -> tuple[str, Kind]:
    match = _DECLARATION.fullmatch(text)
    if match and match[2].lower() == "cyclic" and match[3] is not None:
        with suppress(ValueError):
            return match[1], ("cyclic", float(match[3]))
    if match is None or (match[3] is not None and match[2].lower() != "ordinal"):
        raise ValueError(
            f"--kind needs COL=KIND, not {quoted(text)}. The kinds are {', '.join(KINDS)}; "
            "levels go in order, as in size=ordinal:S,M,L, and a period as in hour=cyclic:24."
        )
    if match[3] is None:
        return match[1], match[2].lower()
    levels = [level.strip() for level in match[3].split("|" if "|" in match[3] else ",")]
    if not all(levels) or len(set(map(folded, levels))) < max(2, len(levels)):
        raise ValueError(f"--kind {quoted(text)} needs two or more levels, all different.")
    return match[1], levels


def read_first(path: Path, options: ColumnOptions) -> FileTable:
    """Read and type a command's first file, and say how."""
    with progress(f"Reading {path.name}"):
        factors = options.factors if isinstance(options, DistanceOptions) else []
        weighted = [name for name, factor in factors if factor]
        table = read_file(path, read_options(options), keep=weighted, **options.roles)
    show_reading(table)
    return table


def read_like(
    path: Path, first: FileTable, options: ColumnOptions, *, partial: bool = False
) -> FileTable:
    """Read a second file, typed as the first was, and say how."""
    with progress(f"Reading {path.name}"):
        table = read_second(path, first.schema, read_options(options), partial=partial)
    show_status(f"Read {counted(len(table), 'row')} from {table.source.path}.")
    show_notices(table.notices)
    return table


def show_reading(table: FileTable) -> None:
    """Print a first file's size, its columns by kind, and its notices."""
    show_status(f"Read {counted(len(table), 'row')} from {table.source.path}.")
    groups = defaultdict(list)
    # The columns that are compared come first.
    compared = set(table.compared)
    for field in sorted(table.schema.fields, key=lambda each: each.name not in compared):
        kind = "ignored" if field.kind == "ignore" else field.kind
        groups[", ".join(table.schema.roles_of(field.name)) or kind].append(field.name)
    for group, names in groups.items():
        show_status(f"  {group}: {first_few([plain(name, 30) for name in names])}")
    show_notices(table.notices)


def cells_of(table: FileTable, name: str | None) -> pl.Series | None:
    """Return the cells of one of the first file's columns, if this file has it."""
    if name is None:
        return None
    own = table.found.get(name) or table.source.columns.get(name)
    return None if own is None else table.cells.get_column(own)


def label_name(table: FileTable) -> str | None:
    """Return the column that names the rows: that of --label, or else an identifier."""
    if "label" in table.roles:
        return table.roles["label"]
    for field in table.schema.fields:
        is_name = field.reason in (Reason.IDENTIFIER, Reason.NEARLY_UNIQUE)
        cells = cells_of(table, str(field.name)) if is_name else None
        # One that runs from 1 to the last row would only repeat the rows' numbers.
        if cells is not None and as_text(cells[[0, -1]]).to_list() != ["1", str(len(cells))]:
            return str(field.name)
    return None


def cell_text(table: FileTable, name: str | None, position: int, most: int = 30) -> str | None:
    """Return a cell as a short line, or None if it is missing or the file lacks its column."""
    cells = cells_of(table, name)
    if cells is None or (name in table.found and table.typed[name][position] is None):
        return None
    text = strip(as_text(cells.slice(position, 1)))[0]
    return None if text is None else plain(text, most)


def row_title(table: FileTable, position: int) -> str:
    """Return a row's number, from 1, with its label if it has one."""
    label = cell_text(table, label_name(table), position, 60)
    return f"row {position + 1}" + (f" ({label})" if label else "")


def row_text(table: FileTable, position: int, most: int = 8) -> str:
    """Return a row's target and the first few of the cells that are compared."""
    names = [*filter(None, [table.roles.get("target")]), *table.kinds]
    names = [name for name in names if name in table.found]
    cells = [f"{plain(n, 30)} {cell_text(table, n, position) or 'missing'}" for n in names[:most]]
    return first_few([*cells, *names[most:]], most)


def columns(options: Columns) -> None:
    try:
        with progress(f"Reading {options.file.name}"):
            table = inspect_file(options.file, read_options(options), target=options.target)
            described = table.describe()
    except FileProblems as refusal:
        *others, last = refusal.problems
        for problem in others:
            show_error(worded(problem))
        raise last from None
    show(f"{counted(len(table), 'row')}, {counted(table.cells.width, 'column')}")
    rows = zip(*described.values(), strict=True)
    show_table(
        ["column", "kind", "missing", "range or levels", "reason"],
        [
            [plain(name, 60), kind, f"{missing:,}", plain(values, 80), plain(reason, 120)]
            for name, kind, missing, values, reason in rows
        ],
        right=["missing"],
    )
    show_notices(table.notices)
