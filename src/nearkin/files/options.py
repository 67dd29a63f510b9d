"""What the user says about how files are to be read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

Kind: TypeAlias = str | list[str]
"""The name of a kind, or the levels of an ordinal column from lowest to highest."""

SECOND = "second:"
"""Put before an option's value, this aims it at a command's second file."""


@dataclass(frozen=True)
class Layout:
    """Where the table is in one file. What is None is found from the file.

    Attributes
    ----------
    sheet : str or None
        A sheet's name, or its number from 1.
    separator, encoding : str or None
        Of a text file.
    header_line : int or None
        The line of the column names, from 1; 0 if there are none.
    skip_lines : tuple of int
        Lines to leave out.
    usual_sheet : str or None
        The sheet to prefer, if the workbook has it and `sheet` is None.
    prefix : str
        What an option's value must start with to reach this file.
    """

    sheet: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    skip_lines: tuple[int, ...] = ()
    usual_sheet: str | None = None
    prefix: str = ""


@dataclass(frozen=True)
class ReadOptions:
    """The reading options of a command; each attribute is described in docs/files.md."""

    layout: Layout = Layout()
    second_layout: Layout = Layout()
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["day", "month"] | None = None
    ragged: Literal["pad", "skip"] | None = None
    totals: Literal["keep", "skip"] | None = None
    holes: tuple[str, ...] = ()
    not_holes: tuple[str, ...] = ()
    coerce: tuple[str, ...] = ()
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    set_separator: str | None = None
    merge_labels: bool = True

    def for_second_file(self) -> "ReadOptions":
        """Return the options for a command's second file, which has a layout of its own."""
        layout = replace(self.second_layout, usual_sheet=self.layout.sheet, prefix=SECOND)
        return replace(self, layout=layout)
