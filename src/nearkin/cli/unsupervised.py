"""What the commands that need no target share: columns that are shown but not compared."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from nearkin.cli.frame import Shared
from nearkin.cli.options import Label, Reading
from nearkin.cli.summary import show_reading
from nearkin.cli.terminal import progress
from nearkin.files.options import ReadOptions

if TYPE_CHECKING:
    from nearkin.files.reading import Table


@dataclass(frozen=True)
class Comparing:
    """How to read a file whose target and label stay out of the distance."""

    options: ReadOptions
    target: str | None
    label: str | None

    def read(self, path: Path) -> "Table":
        """Read the file, and say how."""
        from nearkin.files.reading import read_table

        with progress(f"Reading {path.name}"):
            table = read_table(path, self.options, target=self.target, label=self.label)
        show_reading(table)
        return table


def _comparing_options(
    options: Reading,
    label: Label = None,
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="An outcome to keep out of the distance.")
    ] = None,
) -> Comparing:
    return Comparing(options, target, label)


ComparedReading: TypeAlias = Annotated[Comparing, Shared(_comparing_options)]
"""`Reading`, with --label and --target."""
