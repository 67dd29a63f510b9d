"""Reading a command's files and showing their rows and what was read."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from nearkin.cli.options import ColumnOptions, DistanceOptions, FileOptions, LearningOptions
from nearkin.cli.terminal import plain, progress, show_notices, show_status
from nearkin.files.cells import as_text, strip
from nearkin.files.options import LAYOUT_TYPES, OPTION_TYPES, SECOND, ReadOptions, is_list_option
from nearkin.files.reading import FileTable, read_file, read_second
from nearkin.runtime.messages import counted, first_few, quoted
from nearkin.table.fields import KINDS, Kind
from nearkin.table.notation import Reason
from nearkin.table.text import folded

_DECLARATION = re.compile(rf"(.+?)=\s*({'|'.join(KINDS)})\s*(?::(.*))?", re.IGNORECASE | re.DOTALL)


def read_options(options: FileOptions) -> ReadOptions:
    """The reading options, as the library takes them."""
    first: dict[str, Any] = {}
    second: dict[str, Any] = {}
    for name in OPTION_TYPES:
        value = getattr(options, name, None)
        if name in LAYOUT_TYPES:
            first[name], second[name] = _by_file(name, value or [])
        elif value is not False:  # A flag that was not typed must not overrule a settings file.
            first[name] = value
    if isinstance(options, ColumnOptions):
        first["kinds"] = _kinds(options.kind or [])
    return ReadOptions.of(options.settings, second=second, **first)


def _by_file(name: str, texts: list[str]) -> tuple[Any, Any]:
    """A layout option's value for the first and the second file. Of two, the last one counts."""
    first = [text for text in texts if not text.startswith(SECOND)]
    second = [text.removeprefix(SECOND) for text in texts if text.startswith(SECOND)]
    if is_list_option(name):
        return first, second
    return (first[-1] if first else None), (second[-1] if second else None)


def _kinds(texts: list[str]) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for name, kind in map(_declaration, texts):
        if kinds.setdefault(name, kind) != kind:
            raise ValueError(f"Column {quoted(name)} is given two kinds. Keep one.")
    return kinds


def _declaration(text: str) -> tuple[str, Kind]:
    """The column and the kind of one COL=KIND."""
    match = _DECLARATION.fullmatch(text)
    if match is not None:
        name = match[1]
        kind = match[2].lower()
        argument = match[3]
        if argument is None:
            return name, kind
        if kind == "ordinal":
            return name, _levels(argument, text)
        if kind == "cyclic":
            with suppress(ValueError):
                return name, (kind, float(argument))
    raise ValueError(
        f"--kind needs COL=KIND, not {quoted(text)}. The kinds are {', '.join(KINDS)}; "
        "levels go in order, as in size=ordinal:S,M,L, and a period as in hour=cyclic:24."
    )


def _levels(argument: str, text: str) -> list[str]:
    separator = "|" if "|" in argument else ","
    levels = [level.strip() for level in argument.split(separator)]
    if not all(levels) or len(set(map(folded, levels))) < max(2, len(levels)):
        raise ValueError(f"--kind {quoted(text)} needs two or more levels, all different.")
    return levels


def read_first(path: Path, options: ColumnOptions) -> FileTable:
    """Read and type a command's first file, and say how."""
    with progress(f"Reading {path.name}"):
        factors = options.factors if isinstance(options, DistanceOptions) else []
        weighted = [name for name, factor in factors if factor]
        learns = isinstance(options, LearningOptions)
        reading = read_options(options)
        table = read_file(path, reading, keep=weighted, learns_target=learns, **options.roles)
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
        kind = "ignored" if field.is_ignored else field.kind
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
    """Return the column that names the rows: that of --label, or else the first that could."""
    if "label" in table.roles:
        return table.roles["label"]
    for field in table.schema.fields:
        is_name = field.reason in (Reason.IDENTIFIER, Reason.NEARLY_UNIQUE)
        is_name |= field.reason is Reason.WORDS and not field.form  # Its texts hardly repeat.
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
    return f"row {position + 1} ({label})" if label else f"row {position + 1}"


def row_text(table: FileTable, position: int, most: int = 8) -> str:
    """Return a row's target and the first few of the cells that are compared."""
    names = [name for name in (table.roles.get("target"), *table.kinds) if name in table.found]
    cells = [
        f"{plain(name, 30)} {cell_text(table, name, position) or 'missing'}"
        for name in names[:most]
    ]
    # The further names are only counted.
    return first_few([*cells, *map(str, names[most:])], most)
