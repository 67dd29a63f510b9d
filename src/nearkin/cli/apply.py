"""`nearkin apply`: a saved estimator on a file of any length."""

from collections.abc import Iterator
from pathlib import Path

from nearkin.cli.commands import Apply
from nearkin.cli.estimators import working
from nearkin.cli.reading import read_options, require_roles
from nearkin.cli.terminal import show_notices
from nearkin.cli.writing import block_columns, show_writing
from nearkin.files.options import ReadOptions
from nearkin.files.outputs import Outputs
from nearkin.files.reading import FileTable, read_blocks
from nearkin.runtime.messages import FileError
from nearkin.storage import load
from nearkin.table.estimator import ColumnMaker


def apply(options: Apply) -> None:
    reading = read_options(options)
    with Outputs(options.model, options.file, keep_formulas=options.keep_formulas) as outputs:
        output = outputs.table(options.out)
        with working(f"Reading {options.model.name}", stages=False) as bar:
            estimator = open_model(options.model)
            # The threads that it was saved with suited another machine.
            estimator.set_params(n_jobs=options.jobs or -1)
            bar.describe(f"Reading {options.file.name}")
            blocks = model_blocks(estimator, options.file, reading)
            for block, new in block_columns(estimator, blocks):
                output.write(block, new)
                bar.describe(f"{output.rows:,} rows done")
    show_notices(block.notices)
    show_writing(outputs, output)


def open_model(path: Path) -> ColumnMaker:
    """Load a model that can be applied to a file."""
    if not path.is_file():
        problem = "is not a plain file" if path.exists() else "does not exist"
        raise FileError(f"{path} {problem}. Give a model that --save wrote, and then the table.")
    estimator = load(path)
    if not isinstance(estimator, ColumnMaker):
        raise FileError(
            f"{path} holds a {type(estimator).__name__}, which adds no columns to a row. Open "
            "it in Python with nearkin.load, or match two files with nearkin similar --query."
        )
    if not all(isinstance(name, str) for name in estimator._input_schema.names):
        raise FileError(
            f"{path} was fitted on columns without names, which cannot be matched with a "
            "file's. Fit it on a frame with named columns, or use it from Python."
        )
    return estimator


def model_blocks(estimator: ColumnMaker, path: Path, reading: ReadOptions) -> Iterator[FileTable]:
    """Yield a file's rows in blocks, whose `inputs` are ready for the estimator."""
    for block in read_blocks(path, estimator._input_schema, reading):
        require_roles(block)
        yield block
