"""Writing a command's new columns and its model, and saying what was written."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import polars as pl

from nearkin.cleaning.imputation import NeighborImputer
from nearkin.cli.terminal import NAMES_SHOWN, plain, show_notices, show_status
from nearkin.files.filling import with_values
from nearkin.files.outputs import Outputs, TableOutput
from nearkin.files.reading import FileTable
from nearkin.files.source import block_rows
from nearkin.runtime.messages import counted
from nearkin.table.estimator import ColumnMaker


def block_columns(
    estimator: ColumnMaker,
    blocks: Iterable[FileTable],
    new_columns: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
) -> Iterator[tuple[FileTable, pl.DataFrame]]:
    """Yield a file's rows, a part at a time, each with the estimator's `new_columns`."""
    new_columns = new_columns or estimator.new_columns
    for block in blocks:
        # The new columns may far outnumber the file's.
        for part in block.parts(block_rows(new_columns(block.inputs.clear()).width)):
            yield with_new_columns(estimator, part, new_columns(part.inputs))


def with_new_columns(
    estimator: ColumnMaker, table: FileTable, new: pl.DataFrame
) -> tuple[FileTable, pl.DataFrame]:
    """Return the rows to write, and the columns to add. An imputer's others go into the rows."""
    if not isinstance(estimator, NeighborImputer):
        return table, new
    names = table.inputs.columns
    added = [new.get_column(name) for name in new.columns[len(names) :]]
    return with_values(table, pl.DataFrame(map(new.get_column, names))), pl.DataFrame(added)


def show_writing(outputs: Outputs, *tables: TableOutput | None, model: Path | None = None) -> None:
    """Print the notices of the writing and what each file holds, once all are in place."""
    show_notices(outputs.notices.warnings())
    for table in filter(None, tables):
        show_written(table.path, table.rows, table.added)
    if model is not None:
        show_status(f"Saved the model to {model}. It holds training rows: share it with care.")


def show_written(path: Path, n_rows: int, added: list[str]) -> None:
    """Print what one file or folder holds."""
    names = [plain(name, 40) for name in added]
    if len(names) > NAMES_SHOWN:
        names = [f"{len(names):,} columns from {names[0]} to {names[-1]}"]
    adding = f", adding {', '.join(names)}" if names else ""
    show_status(f"Wrote {counted(n_rows, 'row')} to {path}{adding}.")
