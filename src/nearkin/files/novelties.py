"""Notices of what a later file has that the first did not, which may mean a changed export."""

from collections.abc import Mapping

import polars as pl

from nearkin.files.choices import ColumnType, Typing
from nearkin.files.source import Source
from nearkin.runtime.messages import quoted

_FEW_ROWS = 10  # fewer may well all have a hole in one column


class Novelties:
    """Watches the compared columns of one file, block by block."""

    def __init__(self, typing: Typing, source: Source) -> None:
        self._source = source
        compared = {name for name, kind in typing.kinds.items() if kind != "ignore"}
        self._columns = [column for column in typing.columns if column.name in compared]
        self._examples: dict[str, str] = {}

    def note(self, typed: Mapping[str, pl.Series]) -> None:
        """Add the notices of one block."""
        for column in self._columns:
            values = typed[column.name]
            if values.null_count() == len(values) >= _FEW_ROWS:
                self._source.note(f"found only holes in {quoted(column.name)}", len(values), "row")
            elif column.kind == "categorical" and column.form in ("label", "code"):
                self._note_new_labels(column, values)

    def _note_new_labels(self, column: ColumnType, values: pl.Series) -> None:
        new = values.filter(~values.is_in(column.labels))
        if column.form == "label":  # those with digits are not recorded
            new = new.filter(~new.str.contains(r"\d"))
        if len(new):
            example = self._examples.setdefault(column.name, new[0])
            self._source.note(
                f"{quoted(column.name)} has labels that the first file lacks, such as "
                f"{quoted(example)}; they match none of its rows",
                len(new),
                "cell",
            )
