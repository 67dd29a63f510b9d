"""`nearkin columns`."""

from nearkin.cli.commands import Columns
from nearkin.cli.options import worded
from nearkin.cli.reading import read_options
from nearkin.cli.terminal import plain, progress, show, show_error, show_notices, show_table
from nearkin.files.reading import FileProblems, inspect_file
from nearkin.runtime.messages import counted


def columns(options: Columns) -> None:
    try:
        with progress(f"Reading {options.file.name}"):
            table = inspect_file(options.file, read_options(options), target=options.target)
            described = table.describe()
    except FileProblems as refusal:
        *others, last = refusal.problems
        for problem in others:
            show_error(worded(problem))
        raise last from None
    show(f"{counted(len(table), 'row')}, {counted(table.cells.width, 'column')}")
    rows = zip(*described.values(), strict=True)
    show_table(
        ["column", "kind", "missing", "range or levels", "reason"],
        [
            [plain(name, 60), kind, f"{missing:,}", plain(values, 80), plain(reason, 120)]
            for name, kind, missing, values, reason in rows
        ],
        right=["missing"],
    )
    show_notices(table.notices)
