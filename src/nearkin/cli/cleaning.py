"""`nearkin impute` and `outliers`."""

import polars as pl

from nearkin.cleaning.imputation import FILLED, NeighborImputer
from nearkin.cleaning.outliers import ODDNESS, NeighborOutlierDetector
from nearkin.cli.commands import Impute, Outliers
from nearkin.cli.estimators import metric_of, working
from nearkin.cli.reading import cell_text, label_name, read_first
from nearkin.cli.terminal import plain, show, show_notices, show_status, show_table
from nearkin.cli.writing import Results
from nearkin.files.applying import with_filled_cells
from nearkin.files.reading import FileTable
from nearkin.runtime.messages import counted, first_few, listed


def impute(options: Impute) -> None:
    with Results(options.file, keep_formulas=options.keep_formulas) as outputs:
        output = outputs.table(options.out)
        save = outputs.model(options.save)
        table = read_first(options.file, options)
        output.check(table, [FILLED] * options.mark)
        with working("Relating the columns"):
            metric = metric_of(options, table)
            imputer = NeighborImputer(metric, mark=options.mark, **options.running)
            new = imputer.fit(table.inputs).new_columns(table.inputs)
            filled, marks = with_filled_cells(table, new)
            output.write(filled, marks)
            save(imputer)
    _show_filled(table, filled)
    outputs.show()


def _show_filled(table: FileTable, filled: FileTable) -> None:
    counts = (table.inputs.null_count() - filled.inputs.null_count()).row(0, named=True)
    most = sorted(filter(counts.get, counts), key=counts.__getitem__, reverse=True)
    shown = [f"{counts[name]:,} in {plain(name, 30)}" for name in most]
    details = f": {first_few(shown)}" if most else ""
    show_status(f"Filled {counted(sum(counts.values()), 'cell')}{details}.")
    if empty := [column.name for column in filled.inputs if column.has_nulls()]:
        show_notices([f"left {listed(empty)} empty, having no value to fill in."])


def outliers(options: Outliers) -> None:
    with Results(options.file, keep_formulas=options.keep_formulas) as outputs:
        output = outputs.table(options.out) if options.out else None
        save = outputs.model(options.save)
        table = read_first(options.file, options)
        if output:
            output.check(table, [ODDNESS])
        with working("Relating the columns"):
            detector = NeighborOutlierDetector(metric_of(options, table), **options.running)
            new = detector.fit(table.inputs).new_columns(table.inputs)
            if output:
                output.write(table, new)
            save(detector)
    _show_oddest(table, new, options.top)
    outputs.show()


def _show_oddest(table: FileTable, new: pl.DataFrame, n_rows: int) -> None:
    label, rows = label_name(table), []
    oddest = new.with_row_index().sort(ODDNESS, descending=True, maintain_order=True).head(n_rows)
    for position, oddness, *names in oddest.iter_rows():
        cells = (f"{plain(n, 30)} {cell_text(table, n, position)}" for n in names if n is not None)
        named = [cell_text(table, label, position, 40)] if label else []
        rows.append([position + 1, *named, f"{oddness:.1f}", ", ".join(cells)])
    show()
    show(f"The oddest rows. The median row has the oddness {new[ODDNESS].median():.1f}.")  # type: ignore[str-bytes-safe]
    show()
    header = ["row", *([plain(label, 30)] if label else []), "oddness", "odd cells"]
    show_table(header, rows, right=["row", "oddness"])
