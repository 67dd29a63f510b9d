"""The options that commands share. A command takes a group by annotating one parameter with it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import typer

from nearkin.cli.frame import Shared
from nearkin.files.names import name_key
from nearkin.files.options import SECOND, Kind, Layout, ReadOptions
from nearkin.runtime.messages import quoted
from nearkin.table.kind_names import KINDS

_LAYOUT = f"Where the table is (for a second file, put {SECOND} before the value)"
_CELLS = "How cells are read"
_COLUMNS = "Columns"
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_DECLARATION = re.compile(rf"(.+?)=\s*({'|'.join(KINDS)})\s*(?::(.*))?", re.IGNORECASE | re.DOTALL)

Texts: TypeAlias = list[str] | None


def panel_option(panel: str, flag: str, metavar: str, text: str) -> Any:
    """Return an option that --help lists under the title `panel`."""
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def _file_options(
    sheet: Annotated[
        Texts, panel_option(_LAYOUT, "--sheet", "NAME", "A workbook's sheet, by name or number.")
    ] = None,
    header_line: Annotated[
        Texts, panel_option(_LAYOUT, "--header-line", "N", "The line of column names; 0 for none.")
    ] = None,
    skip_line: Annotated[
        Texts, panel_option(_LAYOUT, "--skip-line", "N", "Leave out this line. May be repeated.")
    ] = None,
    separator: Annotated[
        Texts, panel_option(_LAYOUT, "--separator", "CHAR", "What stands between cells, or 'tab'.")
    ] = None,
    encoding: Annotated[
        Texts,
        panel_option(_LAYOUT, "--encoding", "NAME", "A text file's encoding, such as cp1250."),
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None,
        panel_option(
            _CELLS, "--decimal", "point|comma", "The decimal mark, where 1,234 leaves it open."
        ),
    ] = None,
    date_order: Annotated[
        Literal["day", "month"] | None,
        panel_option(_CELLS, "--date-order", "day|month", "What comes first in 01/02/2024."),
    ] = None,
    hole: Annotated[
        Texts,
        panel_option(_CELLS, "--hole", "TEXT", "A text that means no value. May be repeated."),
    ] = None,
    not_hole: Annotated[
        Texts, panel_option(_CELLS, "--not-hole", "TEXT", "Keep a word such as NA in text columns.")
    ] = None,
    coerce: Annotated[
        Texts,
        panel_option(_CELLS, "--coerce", "COL", "Make holes of this column's unreadable cells."),
    ] = None,
    ragged: Annotated[
        Literal["pad", "skip"] | None,
        panel_option(_CELLS, "--ragged", "pad|skip", "What to do with a row of the wrong length."),
    ] = None,
    totals: Annotated[
        Literal["keep", "skip"] | None,
        panel_option(
            _CELLS, "--totals", "keep|skip", "What to do with a last row that looks like totals."
        ),
    ] = None,
) -> ReadOptions:
    def layout(*, second: bool) -> Layout:
        def own(values: Texts) -> list[str]:
            return [v.removeprefix(SECOND) for v in values or () if v.startswith(SECOND) == second]

        def last(values: Texts) -> str | None:
            return next(reversed(own(values)), None)

        return Layout(
            sheet=last(sheet),
            separator=_separator(last(separator)),
            encoding=last(encoding),
            header_line=next(reversed(_lines(own(header_line), "--header-line")), None),
            skip_lines=_lines(own(skip_line), "--skip-line"),
        )

    return ReadOptions(
        layout=layout(second=False),
        second_layout=layout(second=True),
        decimal=decimal,
        date_order=date_order,
        ragged=ragged,
        totals=totals,
        holes=tuple(text.strip() for text in hole or ()),
        not_holes=tuple(text.strip() for text in not_hole or ()),
        coerce=tuple(coerce or ()),
    )


FileReading: TypeAlias = Annotated[ReadOptions, Shared(_file_options)]
"""The options for a file whose columns a saved model types."""


def _column_options(
    options: FileReading,
    kind: Annotated[
        Texts,
        panel_option(
            _COLUMNS,
            "--kind",
            "COL=KIND",
            f"One of {', '.join(KINDS)}. Give levels in order, as in size=ordinal:S,M,L. "
            "May be repeated.",
        ),
    ] = None,
    ignore: Annotated[
        Texts,
        panel_option(_COLUMNS, "--ignore", "COL", "Leave out of the distance. May be repeated."),
    ] = None,
    set_separator: Annotated[
        str | None,
        panel_option(
            _COLUMNS, "--set-separator", "TEXT", "Between a set's members; else ; | or comma."
        ),
    ] = None,
    exact_labels: Annotated[
        bool, panel_option(_COLUMNS, "--exact-labels", "", "Keep Paris and PARIS apart.")
    ] = False,
) -> ReadOptions:
    kinds: dict[str, Kind] = {}
    for name, chosen in [*map(_declaration, kind or ()), *((n, "ignore") for n in ignore or ())]:
        if kinds.setdefault(name, chosen) != chosen:
            raise ValueError(f"Column {quoted(name)} is given two kinds. Keep one.")
    return replace(
        options,
        kinds=kinds,
        set_separator=_SEPARATOR_NAMES.get(set_separator or "", set_separator),
        merge_labels=not exact_labels,
    )


Reading: TypeAlias = Annotated[ReadOptions, Shared(_column_options)]
"""The options for a file whose columns are typed afresh: those above, and --kind and its like."""

InputFile: TypeAlias = Annotated[
    Path, typer.Argument(metavar="FILE", help="A CSV, TSV, xlsx or Parquet file.")
]
Label: TypeAlias = Annotated[
    str | None, typer.Option(metavar="COL", help="The column that names a row. It is not compared.")
]
OutFile: TypeAlias = Annotated[
    Path,
    typer.Option(
        "--out",
        metavar="FILE",
        help="Where to write the rows with their new columns: .csv, .tsv, .xlsx or .parquet.",
    ),
]
SaveFile: TypeAlias = Annotated[
    Path | None,
    typer.Option(
        "--save", metavar="MODEL", help="Save the model for nearkin apply. It holds training rows."
    ),
]
KeepFormulas: TypeAlias = Annotated[
    bool,
    typer.Option(
        "--keep-formulas",
        metavar="",
        help="In CSV, write text such as =A1 as it is, without ' before it.",
    ),
]


def _separator(given: str | None) -> str | None:
    separator = _SEPARATOR_NAMES.get(given or "", given)
    if separator is not None and not re.fullmatch(r"[\x01-\t\x0e-!#-/:-@\[-`{-~]", separator):
        raise ValueError(f"--separator needs one sign, such as ; or 'tab', not {quoted(given)}.")
    return separator


def _lines(given: Sequence[str], flag: str) -> tuple[int, ...]:
    for text in given:
        if not re.fullmatch("[0-9]{1,12}", text):
            raise ValueError(f"{flag} needs a line number, not {quoted(text)}.")
    return tuple(map(int, given))


def _declaration(text: str) -> tuple[str, Kind]:
    match = _DECLARATION.fullmatch(text)
    if match is None or (match[3] is not None and match[2].lower() != "ordinal"):
        raise ValueError(
            f"--kind needs COL=KIND, not {quoted(text)}. The kinds are {', '.join(KINDS)}; "
            "levels go in order, as in size=ordinal:S,M,L."
        )
    if match[3] is None:
        return match[1], match[2].lower()
    levels = [level.strip() for level in match[3].split("|" if "|" in match[3] else ",")]
    if not all(levels) or len(set(map(name_key, levels))) < max(2, len(levels)):
        raise ValueError(f"--kind {quoted(text)} needs two or more levels, all different.")
    return match[1], levels
