"""`nearkin apply`."""

from pathlib import Path
from typing import Annotated

import typer

from nearkin.cli.dask_options import Cluster, InputFileOrFolder, check_inputs
from nearkin.cli.options import FileReading, KeepFormulas, OutFile
from nearkin.cli.summary import show_writing
from nearkin.cli.terminal import show_notices
from nearkin.cli.work import Jobs, working


def apply(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A file that --save or nearkin.save wrote.")
    ],
    file: InputFileOrFolder,
    out: OutFile,
    keep_formulas: KeepFormulas = False,
    jobs: Jobs = -1,
    *,
    reading: FileReading,
    cluster: Cluster,
) -> None:
    """Add a saved model's columns to another file, of any length."""
    from nearkin.cli.new_columns import block_columns
    from nearkin.cli.saved import SavedModel
    from nearkin.files.outputs import Outputs

    check_inputs(cluster, file)
    if cluster:
        from nearkin.cli.dask_commands import apply_on_cluster

        apply_on_cluster(cluster, model, file, out, reading)
        return
    with Outputs(model, file, keep_formulas=keep_formulas) as outputs:
        output = outputs.table(out)
        with working(f"Reading {model.name}", stages=False) as bar:
            saved = SavedModel.open(model, jobs)
            bar.describe(f"Reading {file.name}")
            for block, new in block_columns(saved.estimator, saved.blocks(file, reading)):
                output.write(block, new)
                bar.describe(f"{output.rows:,} rows done")
    show_notices([*saved.notices, *block.notices])
    show_writing(outputs, output)
