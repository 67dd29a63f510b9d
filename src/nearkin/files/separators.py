"""Finding the separator of a text file from its first lines."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice

from nearkin.files.layout import (
    MAX_TITLE_ROWS,
    FileRow,
    could_be_names,
    heads_figures,
    is_figure,
    usual_length,
)
from nearkin.files.options import Layout
from nearkin.files.records import ALIGNED, Records
from nearkin.files.source import Source
from nearkin.runtime.messages import FileError

# The comma comes last, because files with the other separators often have commas in their cells.
_SEPARATORS = "\t;|,"
_DECIMAL_COMMA = re.compile(r"(-?[0-9.]+(,[0-9]+)?)?\s*")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*')
_WORD = re.compile(r'"[^"]*"|\S+')
_QUOTED_OR_NUMBER = re.compile(r'(?<!\S)("(?:[^"]|"")*+"|-?[0-9.]+(,[0-9]+)?)(?!\S)')


def hinted_separator(lines: Sequence[str]) -> str | None:
    """Return the separator that a first line such as `sep=;` names for Excel."""
    hint = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
    return hint[1] if hint else None


def find_separator(lines: Sequence[str], source: Source, layout: Layout) -> tuple[str, int]:
    """Return the separator, which may be `ALIGNED`: the user's, the file's own or the likeliest.

    Also returns the line before which the table cannot start. Split at spaces, the prose above a
    table would pass for rows.
    """
    given = layout.separator or hinted_separator(lines)
    if given is not None and given != " ":
        return given, 0
    numbered = {
        number: line
        for number, line in enumerate(lines, start=1)
        if number >= (layout.header_line or 0) and number not in layout.skip_lines and line.strip()
    }
    first_line = _line_below_prose(numbered) if layout.header_line is None else 0
    table_lines = [line for number, line in numbered.items() if number >= first_line]
    spaces = _spacing(table_lines, source)
    if given == " ":
        return spaces, first_line
    likeliest = _likeliest_separator(lines, source)
    if _is_spaced(table_lines, spaces, likeliest, source):
        remedy = layout.setting("separator", ",")
        source.note(("split the lines at spaces; ", remedy, " keeps them whole"))
        return spaces, first_line
    return likeliest or ",", 0


def _line_below_prose(lines: Mapping[int, str]) -> int:
    """Return the line that plainly holds the names of a table of spaced words, or else 0.

    Prose may have as many words as the table has columns, so an aligned line is preferred.
    """
    rows = [FileRow(number, _WORD.findall(line)) for number, line in lines.items()]
    usual = usual_length(rows[1:])
    aligned = {number for number, line in lines.items() if "  " in line.rstrip()}
    first_unaligned = 0
    for at, row in enumerate(rows[: min(MAX_TITLE_ROWS, len(rows) - 1)]):
        # pandas indents the names, above an index that has none.
        is_indented = lines[row.line].startswith("  ") and len(row.cells) == usual - 1
        names = FileRow(row.line, ["", *row.cells] if is_indented else row.cells)
        below = rows[at + 1 : at + MAX_TITLE_ROWS]
        if len(names.cells) != usual or not could_be_names(names) or _is_caption(names, below):
            continue
        if row.line in aligned:
            if heads_figures(names, below) or any(map(is_figure, names.cells)):
                return row.line
            return first_unaligned or (row.line if _starts_run(rows, at) else 0)
        has_columns = len(below[0].cells) == usual and (usual > 2 or below[0].line in aligned)
        if has_columns and heads_figures(names, below):
            first_unaligned = first_unaligned or row.line
    return first_unaligned


def _is_caption(row: FileRow, below: Sequence[FileRow]) -> bool:
    """Whether the row starts as "Source:" does, or stands apart from names further down."""
    stands_apart = below[0].line > row.line + 1 and heads_figures(below[0], below[1:])
    return row.filled[0].endswith(":") or (stands_apart and could_be_names(below[0]))


def _starts_run(rows: Sequence[FileRow], at: int) -> bool:
    """Whether all rows from this one on have one length, and none like them is just above."""
    length = len(rows[-1].cells)
    goes_on = (
        at > 0 and rows[at - 1].line == rows[at].line - 1 and len(rows[at - 1].cells) == length
    )
    return not goes_on and all(len(row.cells) == length for row in rows[at + 1 :])


def _split(lines: Sequence[str], separator: str, source: Source) -> list[FileRow]:
    """Return the rows, up to the first that cannot be split."""
    rows: list[FileRow] = []
    # The lines may end inside a quoted cell, and a wrong separator misplaces the quotes.
    with suppress(FileError):
        rows.extend(islice(Records(lines, separator, source), len(lines)))
    return rows


def _spacing(lines: Sequence[str], source: Source) -> str:
    """Return a single space if that gives all rows one length, and otherwise any run of them."""
    rows = _split(lines, " ", source)
    if not rows:
        return ALIGNED
    header, *below = rows
    # Every row has one spare cell if it starts with a name that the header lacks.
    n_spare = {len(row.cells) - len(header.cells) for row in below}
    if n_spare in ({0}, {1}) and all(header.cells[1:-1]):
        return " "
    return ALIGNED


def _is_spaced(lines: Sequence[str], spaces: str, rival: str | None, source: Source) -> bool:
    """Whether spaces separate the cells, and are not just within those of `rival` or of none."""
    rows = _split(lines, spaces, source)
    usual = usual_length(rows[1:])
    if len(rows) < 2 or len(rows[0].cells) < 2:
        return False
    header, *below = rows
    # A comma within quotes or within a number is no sign of the rival.
    masked = [_QUOTED_OR_NUMBER.sub("_", line.strip()) for line in lines]
    if rival and any(rival in line for line in masked):
        return False
    if "  " in masked[0]:  # The columns are aligned, and a gap will be refused as a ragged row.
        return usual > 1
    # In a file called CSV, two words a line are more likely one column, such as "full name".
    is_one_column = (
        len(header.cells) == 2
        and ".csv" in source.path.name.lower()
        and '"' not in lines[0]
        and set("".join(masked[1:])) != set("_ ")
    )
    header_fits = usual - len(header.cells) in (0, 1)
    n_usual = _count_of_length(below, usual)
    return header_fits and 5 * n_usual >= 4 * len(below) and not is_one_column


def _likeliest_separator(lines: Sequence[str], source: Source) -> str | None:
    """Return the separator that splits the most rows, and into the same number of cells."""
    scores = {}
    for separator in _SEPARATORS:
        rows = _split(lines, separator, source)
        split = [row for row in rows if len(row.cells) > 1]
        filled = [row for row in rows if any(row.cells)]
        # One stray semicolon in a single column does not make two columns.
        if len(split) >= min(2, len(rows)) and 5 * len(split) > len(filled):
            n_usual = _count_of_length(split, usual_length(split))
            # Of two alike, the one with fewer rows has found the line breaks within quotes.
            scores[separator] = (len(split) + n_usual, -len(rows))
    if list(scores) == [","] and _is_column_with_decimal_commas(lines):
        return ";"
    return max(scores, key=lambda separator: scores[separator], default=None)


def _count_of_length(rows: Sequence[FileRow], length: int) -> int:
    return [len(row.cells) for row in rows].count(length)


def _is_column_with_decimal_commas(lines: Sequence[str]) -> bool:
    """Below a lone name, 1,5 and 2,25 are the numbers of a single column."""
    if len(lines) < 2 or "," in lines[0]:
        return False
    return all(_DECIMAL_COMMA.fullmatch(line) for line in lines[1:])
