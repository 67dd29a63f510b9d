"""The steps that every command takes: open the outputs, read, work, write and show."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Generic, TypeVar

from nearkin.cli.options import Options
from nearkin.cli.terminal import NAMES_SHOWN, Bar, plain, progress, show_notices, show_status
from nearkin.files.outputs import Outputs
from nearkin.runtime.messages import counted

OwnOptions = TypeVar("OwnOptions", bound=Options)


class Command(Generic[OwnOptions]):
    """One run of a command. A subclass fills in the steps that it has, by calling the library.

    The outputs are claimed first, so that a wrong path costs no waiting. They are put in place
    together after `write`, and not at all after an error.

    Attributes
    ----------
    task : str
        What the progress bar says when `work` begins.
    options : Options
        What the user typed.
    claims : ExitStack
        Holds the outputs until they are put in place.
    outputs : Outputs
        The files that are being written.
    bar : Bar
        The progress bar, during `work` and `write`.
    """

    task = "Working"
    outputs: Outputs
    bar: Bar

    def __init__(self, options: OwnOptions) -> None:
        self.options = options
        self.claims = ExitStack()

    def run(self) -> None:
        with self.claims:
            self.open()
            self.read()
            with self.progress() as self.bar:
                self.work()
                self.write()
        self.show()
        self.show_outputs()

    def open(self) -> None:
        """Claim the output files."""
        self.open_outputs()

    def read(self) -> None:
        """Read the input, and refuse what would otherwise fail only after the work."""

    def work(self) -> None:
        """Fit or compute."""

    def write(self) -> None:
        """Write the results to the outputs."""

    def show(self) -> None:
        """Print the results. The outputs are in place by now."""

    def open_outputs(self, *inputs: Path | None, keep_formulas: bool = False) -> None:
        """Begin the `outputs`, none of which may be one of these inputs."""
        self.outputs = self.claims.enter_context(Outputs(*inputs, keep_formulas=keep_formulas))

    def progress(self) -> AbstractContextManager[Bar]:
        return progress(self.task)

    def show_outputs(self) -> None:
        """Print the notices of the writing, and what each table holds."""
        show_notices(self.outputs.notices.warnings())
        for table in self.outputs.tables:
            show_written(table.path, table.rows, table.added)


def show_written(path: Path, n_rows: int, added: Sequence[str]) -> None:
    """Print what one file or folder holds."""
    names = [plain(name, 40) for name in added]
    if len(names) > NAMES_SHOWN:
        names = [f"{len(names):,} columns from {names[0]} to {names[-1]}"]
    adding = f", adding {', '.join(names)}" if names else ""
    show_status(f"Wrote {counted(n_rows, 'row')} to {path}{adding}.")
