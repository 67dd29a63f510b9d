"""Writing a command's new columns and its model, and saying what was written."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from nearkin.cli.reading import NAMES_SHOWN
from nearkin.cli.terminal import plain, show_notices, show_status
from nearkin.files.outputs import Outputs, TableOutput
from nearkin.files.reading import FileTable
from nearkin.files.source import block_rows
from nearkin.runtime.messages import counted


def block_columns(
    estimator: Any, blocks: Iterable[FileTable]
) -> Iterator[tuple[FileTable, pl.DataFrame]]:
    """Yield a file's rows, a part at a time, each with the estimator's new columns."""
    for block in blocks:
        # The new columns may far outnumber the file's.
        width = estimator.new_columns(block.inputs.clear()).width
        for part in block.parts(block_rows(width)):
            yield part, estimator.new_columns(part.inputs)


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
