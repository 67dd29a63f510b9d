"""A file's table as the report takes it: with every column that is not hidden."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from nearkin.cli.options import worded
from nearkin.cli.reading import label_name
from nearkin.files.column import as_text, strip
from nearkin.files.reading import FileTable
from nearkin.metrics.base import Metric
from nearkin.reporting.subject import Origin
from nearkin.runtime.arrays import Ints
from nearkin.runtime.messages import quoted
from nearkin.table import frames


class ShownTable:
    """A table without the columns given to --hide."""

    def __init__(self, table: FileTable, hide: Iterable[str]) -> None:
        hidden = {table.column_name(name, "--hide") for name in hide}
        for role, name in table.roles.items():
            if name in hidden:
                raise ValueError(
                    f"Column {quoted(name)} is given to --{role} and --hide. Keep one."
                )
        self._table = table
        self._columns = [field for field in table.schema.fields if field.name not in hidden]
        self.label = None if (label := label_name(table)) in hidden else label

    def values(self) -> frames.Table:
        """The typed columns, and the ignored ones, in the file's order."""
        return frames.Table(
            pl.DataFrame([self._table.shown(str(each.name)) for each in self._columns])
        )

    def adapt(self, metric: Metric) -> Metric:
        """Make a metric for the table's inputs leave out the further columns of `values`."""
        # The report keeps the target out itself, and orders its colours by its declared levels.
        kinds: dict[Any, Any] = {each.name: "ignore" for each in self._columns}
        for each in self._columns:
            if each.name == self._table.roles.get("target") and each.kind == "ordinal":
                kinds[each.name] = each.declaration
        metric.kinds = kinds | self._table.kinds
        return metric

    def origin(self) -> Origin:
        """How the file was read, and its cells as they were."""
        reasons = {each.name: self._table.schema.explanation(each) for each in self._columns}
        return Origin(self._written, reasons, list(map(worded, self._table.notices)), first_row=1)

    def _written(self, name: str, positions: Ints) -> list[str]:
        return strip(as_text(self._table.cells.get_column(name).gather(positions))).to_list()
