"""Saved models as commands use them: an estimator, and how to type the files that it is given."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from nearkin.cli.frame_typing import as_fitted, typing_of
from nearkin.cli.supervised import require_roles
from nearkin.files.choices import Typing
from nearkin.files.options import ReadOptions
from nearkin.files.reading import Table, read_blocks
from nearkin.runtime.messages import FileError
from nearkin.storage import load_with_extras, save
from nearkin.supervised.features import NeighborFeatures
from nearkin.table.estimator import ColumnMaker

_TYPING = "nearkin.columns"


def save_model(estimator: ColumnMaker, table: Table, path: Path) -> None:
    """Save an estimator with the choices that typed its training file."""
    save(estimator, path, extras={_TYPING: table.typing.to_json()})


@dataclass(frozen=True)
class SavedModel:
    """An estimator that adds columns to rows, and the typing for its files.

    `from_frame` says that it was saved from Python, so that the typing follows from its columns.
    """

    estimator: ColumnMaker
    typing: Typing
    from_frame: bool

    @classmethod
    def open(cls, path: Path, jobs: int) -> "SavedModel":
        """Load a model, to run on `jobs` threads."""
        if not path.is_file():
            problem = "is not a plain file" if path.exists() else "does not exist"
            raise FileError(
                f"{path} {problem}. Give a model that --save wrote, and then the table."
            )
        estimator, extras = load_with_extras(path)
        if not isinstance(estimator, ColumnMaker):
            raise FileError(
                f"{path} holds a {type(estimator).__name__}, which adds no columns to a row. Open "
                "it in Python with nearkin.load, or match two files with nearkin similar --query."
            )
        estimator.set_params(n_jobs=jobs)
        if _TYPING in extras:
            return cls(estimator, Typing.from_json(extras[_TYPING]), from_frame=False)
        return cls(estimator, typing_of(estimator, path), from_frame=True)

    def blocks(self, path: Path, reading: ReadOptions) -> Iterator[Table]:
        """Yield a file's rows in blocks, whose `inputs` are ready for the estimator."""
        for block in read_blocks(path, self.typing, reading):
            require_roles(block)
            if self.from_frame:
                yield replace(block, typed=as_fitted(block, self.estimator))
            else:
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
