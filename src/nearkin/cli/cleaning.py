"""`nearkin impute` and `outliers`."""

import polars as pl

from nearkin.cleaning.imputation import FILLED, NeighborImputer
from nearkin.cleaning.outliers import ODDNESS, NeighborOutlierDetector
from nearkin.cli.commands import Impute, Outliers
from nearkin.cli.estimators import EstimatorCommand, metric_of
from nearkin.cli.reading import cell_text, label_name, read_first
from nearkin.cli.terminal import plain, show, show_notices, show_status, show_table
from nearkin.files.applying import with_filled_cells
from nearkin.files.reading import FileTable
from nearkin.runtime.messages import counted, first_few, listed


class ImputeCommand(EstimatorCommand[Impute]):
    task = "Relating the columns"

    def open(self) -> None:
        self.open_outputs(self.options.file, keep_formulas=self.options.keep_formulas)
        self.output = self.outputs.table(self.options.out)
        self.open_model_file(self.options.save)

    def read(self) -> None:
        self.table = read_first(self.options.file, self.options)
        self.output.check(self.table, [FILLED] if self.options.mark else [])

    def work(self) -> None:
        metric = metric_of(self.options, self.table)
        self.model = NeighborImputer(metric, mark=self.options.mark, **self.options.running)
        rows = self.table.training_table
        imputed = self.model.fit(rows).new_columns(rows)
        self.filled, self.marks = with_filled_cells(self.table, imputed)

    def write(self) -> None:
        self.output.write(self.filled, self.marks)
        self.write_model(self.model)

    def show(self) -> None:
        n_filled = self.table.inputs.null_count() - self.filled.inputs.null_count()
        counts = {name: count for name, count in n_filled.row(0, named=True).items() if count}
        most_first = sorted(counts, key=counts.__getitem__, reverse=True)
        shown = [f"{counts[name]:,} in {plain(name, 30)}" for name in most_first]
        details = f": {first_few(shown)}" if shown else ""
        show_status(f"Filled {counted(sum(counts.values()), 'cell')}{details}.")
        empty = [column.name for column in self.filled.inputs if column.has_nulls()]
        if empty:
            show_notices([f"left {listed(empty)} empty, having no value to fill in."])


class OutliersCommand(EstimatorCommand[Outliers]):
    task = "Relating the columns"

    def open(self) -> None:
        self.open_outputs(self.options.file, keep_formulas=self.options.keep_formulas)
        self.output = self.outputs.table(self.options.out) if self.options.out else None
        self.open_model_file(self.options.save)

    def read(self) -> None:
        self.table = read_first(self.options.file, self.options)
        if self.output:
            self.output.check(self.table, [ODDNESS])

    def work(self) -> None:
        metric = metric_of(self.options, self.table)
        self.model = NeighborOutlierDetector(metric, **self.options.running)
        rows = self.table.training_table
        self.new = self.model.fit(rows).new_columns(rows)

    def write(self) -> None:
        if self.output:
            self.output.write(self.table, self.new)
        self.write_model(self.model)

    def show(self) -> None:
        show()
        show(f"The oddest rows. The median row has the oddness {self.new[ODDNESS].median():.1f}.")
        show()
        _show_oddest(self.table, self.new, self.options.top)


def _show_oddest(table: FileTable, new: pl.DataFrame, n_rows: int) -> None:
    label = label_name(table)
    oddest = new.with_row_index().sort(ODDNESS, descending=True, maintain_order=True).head(n_rows)
    rows = []
    for position, oddness, *names in oddest.iter_rows():
        cells = [
            f"{plain(name, 30)} {cell_text(table, name, position)}"
            for name in names
            if name is not None
        ]
        named = [cell_text(table, label, position, 40)] if label else []
        rows.append([position + 1, *named, f"{oddness:.1f}", ", ".join(cells)])
    label_title = [plain(label, 30)] if label else []
    show_table(["row", *label_title, "oddness", "odd cells"], rows, right=["row", "oddness"])
