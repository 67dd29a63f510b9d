"""`nearkin features`."""

from pathlib import Path
from typing import Annotated

import typer

from nearkin.cli.dask_options import Cluster, InputFileOrFolder, check_inputs
from nearkin.cli.options import KeepFormulas, OutFile, Reading, SaveFile
from nearkin.cli.summary import show_reading, show_second_reading, show_writing
from nearkin.cli.supervised import Learning, require_roles, show_learning
from nearkin.cli.terminal import progress
from nearkin.cli.work import working


def features(
    file: InputFileOrFolder,
    out: OutFile,
    test: Annotated[
        Path | None, typer.Option(metavar="FILE", help="New rows, which need no target.")
    ] = None,
    test_out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to write the rows of --test.")
    ] = None,
    save: SaveFile = None,
    keep_formulas: KeepFormulas = False,
    *,
    training: Learning,
    reading: Reading,
    cluster: Cluster,
) -> None:
    """Add features from the targets of similar rows, without leaking a row's own."""
    from nearkin.files.outputs import Outputs
    from nearkin.files.reading import read_second

    if (test is None) != (test_out is None):
        raise ValueError("--test and --test-out go together. Give both, or neither.")
    check_inputs(cluster, file, test)
    if cluster:
        from nearkin.cli.dask_commands import features_on_cluster

        features_on_cluster(cluster, (file, test), (out, test_out), save, training, reading)
        return
    with Outputs(file, test, keep_formulas=keep_formulas) as outputs:
        train_output = outputs.table(out)
        test_output = outputs.table(test_out, "--test-out") if test_out else None
        model_draft = outputs.file(save, "--save") if save else None
        with progress(f"Reading {file.name}"):
            table = training.read(file, reading)
            new_rows = read_second(test, table.typing, reading) if test else None
        show_reading(table)
        estimator, names = training.estimator(table), training.column_names(table)
        train_output.check(table, names)
        if new_rows and test_output:
            show_second_reading(new_rows)
            require_roles(new_rows)
            test_output.check(new_rows, names)
        with working("Learning from the target"):
            train_output.write(table, estimator.fit_new_columns(table.inputs, table.role("target")))
            if new_rows and test_output:
                test_output.write(new_rows, estimator.new_columns(new_rows.inputs))
            if model_draft:
                from nearkin.cli.saved import save_model

                save_model(estimator, table, model_draft)
    show_learning(estimator, table)
    show_writing(outputs, train_output, test_output, model=save)
