"""`nearkin outliers`."""

import polars as pl

from nearkin.cleaning.outliers import ODDNESS, NeighborOutlierDetector
from nearkin.cli.commands import Outliers
from nearkin.cli.estimators import metric_of, working
from nearkin.cli.reading import cell_text, label_name, read_first
from nearkin.cli.terminal import plain, show, show_table
from nearkin.cli.writing import show_writing
from nearkin.files.outputs import Outputs
from nearkin.files.reading import FileTable
from nearkin.storage import save


def outliers(options: Outliers) -> None:
    with Outputs(options.file, keep_formulas=options.keep_formulas) as outputs:
        output = outputs.table(options.out) if options.out else None
        model_draft = outputs.file(options.save, "--save") if options.save else None
        table = read_first(options.file, options)
        if output:
            output.check(table, [ODDNESS])
        with working("Relating the columns"):
            detector = NeighborOutlierDetector(metric_of(options, table), **options.running)
            new = detector.fit(table.inputs).new_columns(table.inputs)
            if output:
                output.write(table, new)
            if model_draft:
                save(detector, model_draft)
    _show_oddest(table, new, options.top)
    show_writing(outputs, output, model=options.save)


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
