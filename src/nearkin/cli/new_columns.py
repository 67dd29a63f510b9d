"""The columns that a fitted estimator adds to a file."""

from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from nearkin.files.reading import Table
from nearkin.files.source import block_rows


def block_columns(estimator: Any, blocks: Iterable[Table]) -> Iterator[tuple[Table, pl.DataFrame]]:
    """Yield a file's rows, a part at a time, each with the estimator's new columns."""
    for block in blocks:
        # The new columns may far outnumber the file's.
        width = estimator.new_columns(block.inputs.clear()).width
        for part in block.parts(block_rows(width)):
            yield part, estimator.new_columns(part.inputs)
