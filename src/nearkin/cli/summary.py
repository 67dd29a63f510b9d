"""The few lines in which a command says what it read and wrote."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from nearkin.cli.terminal import plain, show_notices, show_status
from nearkin.runtime.messages import counted

if TYPE_CHECKING:
    from nearkin.files.outputs import Outputs, TableOutput
    from nearkin.files.reading import Table

_NAMES_SHOWN = 6


def show_reading(table: "Table") -> None:
    """Print a first file's size, its columns by kind, and its notices."""
    show_status(f"Read {counted(len(table), 'row')} from {table.source.path}.")
    groups = defaultdict(list)
    # The columns that are compared come first.
    compared = {name for name, kind in table.kinds.items() if kind != "ignore"}
    for column in sorted(table.typing.columns, key=lambda each: each.name not in compared):
        kind = "ignored" if column.kind == "ignore" else column.kind
        groups[", ".join(table.typing.roles_of(column.name)) or kind].append(column.name)
    for group, names in groups.items():
        shown = ", ".join(plain(name, 30) for name in names[:_NAMES_SHOWN])
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        show_status(f"  {group}: {shown}{more}")
    show_notices(table.notices)


def show_second_reading(table: "Table") -> None:
    """Print a second file's size and its notices."""
    show_status(f"Read {counted(len(table), 'row')} from {table.source.path}.")
    show_notices(table.notices)


def show_writing(
    outputs: "Outputs", *tables: "TableOutput | None", model: Path | None = None
) -> None:
    """Print the notices of the writing and what each file holds, once all are in place."""
    show_notices(outputs.notices.texts())
    for table in filter(None, tables):
        show_written(table.path, table.rows, table.added)
    if model is not None:
        show_status(f"Saved the model to {model}. It holds training rows: share it with care.")


def show_written(path: Path, n_rows: int, added: list[str]) -> None:
    """Print what one file or folder holds."""
    names = [plain(name, 40) for name in added]
    if len(names) > _NAMES_SHOWN:
        names = [f"{len(names):,} columns from {names[0]} to {names[-1]}"]
    adding = f", adding {', '.join(names)}" if names else ""
    show_status(f"Wrote {counted(n_rows, 'row')} to {path}{adding}.")
