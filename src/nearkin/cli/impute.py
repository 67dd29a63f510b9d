"""`nearkin impute`."""

from nearkin.cleaning.imputation import FILLED, NeighborImputer
from nearkin.cli.commands import Impute
from nearkin.cli.estimators import metric_of, working
from nearkin.cli.reading import read_first
from nearkin.cli.terminal import first_few, plain, show_notices, show_status
from nearkin.cli.writing import show_writing, with_new_columns
from nearkin.files.outputs import Outputs
from nearkin.files.reading import FileTable
from nearkin.runtime.messages import counted, listed
from nearkin.storage import save


def impute(options: Impute) -> None:
    with Outputs(options.file, keep_formulas=options.keep_formulas) as outputs:
        output = outputs.table(options.out)
        model_draft = outputs.file(options.save, "--save") if options.save else None
        table = read_first(options.file, options)
        output.check(table, [FILLED] * options.mark)
        with working("Relating the columns"):
            metric = metric_of(options, table)
            imputer = NeighborImputer(metric, mark=options.mark, **options.running)
            new = imputer.fit(table.inputs).new_columns(table.inputs)
            filled, marks = with_new_columns(imputer, table, new)
            output.write(filled, marks)
            if model_draft:
                save(imputer, model_draft)
    _show_filled(table, filled)
    show_writing(outputs, output, model=options.save)


def _show_filled(table: FileTable, filled: FileTable) -> None:
    counts = (table.inputs.null_count() - filled.inputs.null_count()).row(0, named=True)
    most = sorted(filter(counts.get, counts), key=counts.__getitem__, reverse=True)
    shown = [f"{counts[name]:,} in {plain(name, 30)}" for name in most]
    details = f": {first_few(shown)}" if most else ""
    show_status(f"Filled {counted(sum(counts.values()), 'cell')}{details}.")
    if empty := [column.name for column in filled.inputs if column.has_nulls()]:
        show_notices([f"left {listed(empty)} empty, having no value to fill in."])
