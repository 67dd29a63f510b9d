"""A file's table as the report takes it: with every column that is not hidden."""

from collections.abc import Iterable

import polars as pl

from nearkin.cli.columns import reason
from nearkin.cli.reading import label_name
from nearkin.files.column import as_text, is_hole_word, strip
from nearkin.files.options import Kind
from nearkin.files.reading import Table
from nearkin.metrics.base import Metric
from nearkin.reporting.subject import Origin
from nearkin.runtime.arrays import Ints
from nearkin.runtime.messages import quoted
from nearkin.table import frames


class ShownTable:
    """A table without the columns given to --hide."""

    def __init__(self, table: Table, hide: Iterable[str]) -> None:
        hidden = {table.column_name(name, "--hide") for name in hide}
        for role, name in table.typing.roles.items():
            if name in hidden:
                raise ValueError(
                    f"Column {quoted(name)} is given to --{role} and --hide. Keep one."
                )
        self._table = table
        self._columns = [column for column in table.typing.columns if column.name not in hidden]
        self.label = None if (label := label_name(table)) in hidden else label

    def values(self) -> frames.Table:
        """The typed columns, and the ignored ones, in the file's order."""
        return frames.Table(pl.DataFrame([self._values(each.name) for each in self._columns]))

    def adapt(self, metric: Metric) -> Metric:
        """Make a metric for the table's inputs leave out the further columns of `values`."""
        kinds: dict[str, Kind] = {each.name: "ignore" for each in self._columns}
        # The report keeps the target out itself, and orders its colours by these levels.
        target = self._table.typing.roles.get("target")
        kinds |= {
            e.name: list(e.labels) for e in self._columns if e.name == target and e.has_levels
        }
        metric.kinds = kinds | self._table.kinds
        return metric

    def origin(self) -> Origin:
        """How the file was read, and its cells as they were."""
        reasons = {each.name: reason(self._table, each) for each in self._columns}
        return Origin(self._written, reasons, self._table.notices, first_row=1)

    def _written(self, name: str, positions: Ints) -> list[str]:
        return strip(as_text(self._table.cells.get_column(name).gather(positions))).to_list()

    def _values(self, name: str) -> pl.Series:
        if name in self._table.typed.columns:
            return self._table.typed.get_column(name)
        cells = self._table.cells.get_column(name)
        if cells.dtype.is_numeric() or cells.dtype.is_temporal():
            return cells
        # Nothing has typed an ignored column, but plain numbers should still colour as numbers.
        text = strip(as_text(cells))
        numbers = text.cast(pl.Float64, strict=False)
        is_plain = numbers.is_finite().fill_null(is_hole_word(text)).all() and numbers.count() > 0
        return numbers if is_plain and not text.str.contains(r"^0\d|\d{16}").any() else text
