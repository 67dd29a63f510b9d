"""`nearkin columns`, which waits for no kernel."""

from nearkin.cli.commands import Columns
from nearkin.cli.options import worded
from nearkin.cli.reading import read_options
from nearkin.cli.skeleton import Command
from nearkin.cli.terminal import plain, progress, show, show_error, show_notices, show_table
from nearkin.files.reading import FileProblems, inspect_file
from nearkin.runtime.messages import counted


class ColumnsCommand(Command[Columns]):
    task = "Describing the columns"

    def read(self) -> None:
        options = self.options
        try:
            with progress(f"Reading {options.file.name}"):
                self.table = inspect_file(options.file, read_options(options), **options.roles)
        except FileProblems as refusal:
            *others, last = refusal.problems
            for problem in others:
                show_error(worded(problem))
            raise last from None

    def work(self) -> None:
        self.described = self.table.describe()

    def show(self) -> None:
        show(f"{counted(len(self.table), 'row')}, {counted(self.table.cells.width, 'column')}")
        rows = [
            [plain(name, 60), kind, f"{missing:,}", plain(values, 80), plain(reason, 120)]
            for name, kind, missing, values, reason in zip(*self.described.values(), strict=True)
        ]
        header = ["column", "kind", "missing", "range or levels", "reason"]
        show_table(header, rows, right=["missing"])
        show_notices(self.table.notices)
