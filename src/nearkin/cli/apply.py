"""`nearkin apply`: a saved estimator, and how to type the files that it is given."""

from collections.abc import Iterator
from dataclasses import dataclass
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
from nearkin.supervised.base import NeighborEstimator
from nearkin.supervised.features import NeighborFeatures
from nearkin.table.estimator import ColumnMaker
from nearkin.table.schema import Schema


def apply(options: Apply) -> None:
    reading = read_options(options)
    with Outputs(options.model, options.file, keep_formulas=options.keep_formulas) as outputs:
        output = outputs.table(options.out)
        with working(f"Reading {options.model.name}", stages=False) as bar:
            saved = SavedModel.open(options.model)
            # The threads that it was saved with suited another machine.
            saved.estimator.set_params(n_jobs=options.jobs or -1)
            bar.describe(f"Reading {options.file.name}")
            for block, new in block_columns(saved.estimator, saved.blocks(options.file, reading)):
                output.write(block, new)
                bar.describe(f"{output.rows:,} rows done")
    show_notices([*saved.notices, *block.notices])
    show_writing(outputs, output)


@dataclass(frozen=True)
class SavedModel:
    """An estimator that adds columns to rows, and the schema by which its files are read."""

    estimator: ColumnMaker
    schema: Schema

    @classmethod
    def open(cls, path: Path) -> "SavedModel":
        """Load a model."""
        if not path.is_file():
            problem = "is not a plain file" if path.exists() else "does not exist"
            raise FileError(
                f"{path} {problem}. Give a model that --save wrote, and then the table."
            )
        estimator = load(path)
        if not isinstance(estimator, ColumnMaker):
            raise FileError(
                f"{path} holds a {type(estimator).__name__}, which adds no columns to a row. Open "
                "it in Python with nearkin.load, or match two files with nearkin similar --query."
            )
        schema = _schema_of(estimator)
        if not all(isinstance(name, str) for name in schema.names):
            raise FileError(
                f"{path} was fitted on columns without names, which cannot be matched with a "
                "file's. Fit it on a frame with named columns, or use it from Python."
            )
        return cls(estimator, schema)

    def blocks(self, path: Path, reading: ReadOptions) -> Iterator[FileTable]:
        """Yield a file's rows in blocks, whose `inputs` are ready for the estimator."""
        for block in read_blocks(path, self.schema, reading):
            require_roles(block)
            yield block

    @property
    def notices(self) -> list[str]:
        """What the user should know before relying on the new columns."""
        estimator = self.estimator
        if not isinstance(estimator, NeighborFeatures):
            return []
        if estimator.model_.folds.group_field is not None and estimator.group_column is None:
            return [
                "the model's groups were given apart from its table, so a new row may see rows of "
                "its own group; to prevent that, fit it with group_column."
            ]
        if estimator.known_rows == "new" and estimator.model_.folds.is_plain:
            return ["the model has known_rows='new', so a training row would see its own target."]
        return []


def _schema_of(estimator: ColumnMaker) -> Schema:
    """The columns that an estimator reads, and those of them that have a role."""
    fields, roles = {field.name: field for field in estimator.metric_.schema_.used}, {}
    if isinstance(estimator, NeighborEstimator):
        folds = estimator.model_.folds
        # A predictor may use rows of a row's own group.
        group = estimator.group_column if isinstance(estimator, NeighborFeatures) else None
        for role, name, field in (
            ("group", group, folds.group_field),
            ("time", estimator.time_column, folds.time_field),
        ):
            if name is not None and field is not None:
                fields[name], roles[role] = field, name
    return Schema(tuple(fields.values()), roles)
