"""`nearkin impute` and `outliers`."""

from collections.abc import Iterator

import polars as pl

from nearkin.cleaning.imputation import FILLED, NeighborImputer
from nearkin.cleaning.outliers import ODDNESS, NeighborOutlierDetector
from nearkin.cli.commands import Impute, Outliers
from nearkin.cli.estimators import EstimatorCommand, metric_of
from nearkin.cli.reading import cell_text, label_name, read_first
from nearkin.cli.terminal import plain, show, show_notices, show_status, show_table
from nearkin.files.applying import with_filled_cells
from nearkin.files.reading import FileTable
from nearkin.runtime.messages import FileError, counted, figure, first_few, listed, option, quoted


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
        options = self.options
        only = [self.table.source.columns.find(name, "--only") for name in options.only or ()]
        self.model = NeighborImputer(
            metric_of(options, self.table),
            columns=self._fillable(only) or None,
            inapplicable=options.inapplicable,
            mark=options.mark,
            **options.running,
        )
        rows = self.table.training_table
        imputed = self.model.fit(rows).new_columns(rows)
        self.filled, self.marks = with_filled_cells(self.table, imputed)
        n_filled = self.table.inputs.null_count() - self.filled.inputs.null_count()
        self.counts = {name: count for name, count in n_filled.row(0, named=True).items() if count}
        self.scores = self.model.column_scores(self.counts)

    def _fillable(self, names: list[str]) -> list[str]:
        for name in names:
            if name not in self.table.compared:
                raise FileError(
                    f"Column {quoted(name)} is ignored, or is the label or the target, so it is "
                    f"not filled. Leave out its --only, or use {option('--kind', f'{name}=KIND')}."
                )
        return names

    def write(self) -> None:
        self.output.write(self.filled, self.marks)
        self.write_model(self.model)

    def show(self) -> None:
        counts = self.counts
        most_first = sorted(counts, key=counts.__getitem__, reverse=True)
        shown = [f"{counts[name]:,} in {plain(name, 30)}" for name in most_first]
        details = f": {first_few(shown)}" if shown else ""
        show_status(f"Filled {counted(sum(counts.values()), 'cell')}{details}.")
        if self.scores:
            self._show_scores([name for name in most_first if name in self.scores])
        show_notices(self._notices())

    def _show_scores(self, names: list[str]) -> None:
        rows = []
        for name in names:
            score = self.scores[name]
            errors = [figure(score[key], 3) for key in ("error", "baseline")]
            rows.append([plain(name, 30), f"{self.counts[name]:,}", score["measure"], *errors])
        header = ["column", "filled", "measure", "these fills", "median or mode"]
        show()
        show("Errors on known cells that were hidden for a test:")
        show()
        show_table(header, rows, right=["filled", "these fills", "median or mode"])

    def _notices(self) -> Iterator[str]:
        n_left = self.filled.inputs.null_count().row(0, named=True)
        skipped = self.model.inapplicable_ if self.options.inapplicable == "leave" else {}
        for name, condition in skipped.items():
            if not n_left[str(name)]:
                continue
            yield (
                f"left {counted(n_left[str(name)], 'cell')} of {quoted(name)} empty: it seems "
                f"not to apply where {condition}. Use --inapplicable fill to fill them."
            )
        wanted = self.model.columns or n_left
        empty = [name for name in wanted if n_left[name] and name not in skipped]
        if empty:
            yield f"left {listed(empty)} empty, having no value to fill in."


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
