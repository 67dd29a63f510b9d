"""What openpyxl's streaming reader passes over in a sheet's XML."""

import re
from bisect import bisect_left, bisect_right
from typing import IO

from openpyxl.utils import column_index_from_string

from nearkin.files.header import Row
from nearkin.files.source import Source
from nearkin.runtime.messages import FileError

_UNCALCULATED = re.compile(
    rb'<c r="([A-Z]+[0-9]+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)
_MERGED = re.compile(rb'<mergeCell ref="([A-Z]{1,3})([0-9]{1,7}):[A-Z]{1,3}([0-9]{1,7})"')

Merge = tuple[int, int, int]  # a column's position, and the first and the last line


def scan_markup(stream: IO[bytes], source: Source) -> list[Merge]:
    """Return the merged cells, and refuse a formula without a result, which would be a blank."""
    text, merges = b"", set()
    while piece := stream.read(1 << 20):
        text = text[-10_000:] + piece
        if b"<f" in text and (match := _UNCALCULATED.search(text)):
            raise FileError(
                f"{source.path}, cell {match[1].decode()}: its formula has never been "
                "calculated. Open the workbook in a spreadsheet program and save it."
            )
        merges.update(_MERGED.findall(text))
    return sorted((column_index_from_string(c.decode()) - 1, int(a), int(b)) for c, a, b in merges)


def fill_merged(rows: list[Row], styles: list[list[str | None]], merges: list[Merge]) -> int:
    """Give each row the value of a cell that is merged down into it. Return how many got one."""
    lines, n_filled, done = [row.line for row in rows], 0, (-1, 0)
    for column, first, last in merges:
        top = bisect_left(lines, first)
        if (column, first) <= done or lines[top : top + 1] != [first]:
            continue
        done = column, last
        if column >= len(rows[top].cells):
            continue
        for at in range(top + 1, bisect_right(lines, last)):
            cells, looks = rows[at].cells, styles[at]
            cells += [""] * (column + 1 - len(cells))
            looks += [None] * (column + 1 - len(looks))
            cells[column], looks[column] = rows[top].cells[column], styles[top][column]
            n_filled += 1
    return n_filled
