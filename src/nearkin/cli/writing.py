"""Writing a command's results and saying what was written; and `nearkin apply`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from nearkin.cli.commands import Apply
from nearkin.cli.estimators import working
from nearkin.cli.reading import read_options
from nearkin.cli.terminal import NAMES_SHOWN, plain, show_notices, show_status
from nearkin.files.applying import block_columns, model_blocks, open_model
from nearkin.files.outputs import Outputs
from nearkin.runtime.messages import counted
from nearkin.storage import save


class Results(Outputs):
    """A command's tables and its model."""

    _model: Path | None = None

    def model(self, path: Path | None) -> Callable[[object], None]:
        """Claim the path of --save, and return the function that saves there, if one was given."""
        self._model = path
        return partial(save, path=self.file(path, "--save")) if path else lambda _: None

    def show(self) -> None:
        """Print the notices of the writing and what each file holds, once all are in place."""
        show_notices(self.notices.warnings())
        for table in self.tables:
            show_written(table.path, table.rows, table.added)
        if self._model:
            show_status(
                f"Saved the model to {self._model}. It holds training rows: share it with care."
            )


def show_written(path: Path, n_rows: int, added: list[str]) -> None:
    """Print what one file or folder holds."""
    names = [plain(name, 40) for name in added]
    if len(names) > NAMES_SHOWN:
        names = [f"{len(names):,} columns from {names[0]} to {names[-1]}"]
    adding = f", adding {', '.join(names)}" if names else ""
    show_status(f"Wrote {counted(n_rows, 'row')} to {path}{adding}.")


def apply(options: Apply) -> None:
    reading = read_options(options)
    with Results(options.model, options.file, keep_formulas=options.keep_formulas) as outputs:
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
    outputs.show()
