"""Writing an xlsx workbook, in which text is always text."""

import datetime as dt
import math
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import XlsxWriterException

from nearkin.files.cells import BUILT_IN, as_text, restore, unwrapped
from nearkin.files.limits import SHEET_CELL_CHARACTERS, SHEET_COLUMNS, SHEET_ROWS
from nearkin.files.writers import OutputRows, Writer
from nearkin.runtime.messages import FileError

_EXACT_WHOLE_NUMBERS = 10**15  # A spreadsheet keeps 15 digits.
# Spreadsheets have no earlier dates, and disagree about those before this one.
_FIRST_DATE = dt.date(1900, 3, 1)
_FORMATS = {
    dt.datetime: "yyyy-mm-dd hh:mm:ss",
    dt.date: "yyyy-mm-dd",
    dt.time: "hh:mm:ss",
    dt.timedelta: "[h]:mm:ss",
}


class _AllDigits(float):
    """XlsxWriter prints 16 digits of a number, and some need 17 to stay the same."""

    def __format__(self, _: str) -> str:
        return repr(float(self)).removesuffix(".0")


class SheetWriter(Writer):
    """Writes one sheet, row by row. Cells from a sheet keep their types and number formats."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._book = xlsxwriter.Workbook(
            path, {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True}
        )
        self._formats: dict[str, Any] = {}
        self._sheet: Any = None
        self._row = 0

    def check_size(self, rows: int, columns: int) -> None:
        if rows >= SHEET_ROWS or columns > SHEET_COLUMNS:
            raise FileError(
                f"{self.path.name}: a sheet holds {SHEET_ROWS - 1:,} rows of {SHEET_COLUMNS:,} "
                f"columns, and there are {rows:,} of {columns:,}. Write .csv or .parquet."
            )

    def append(self, rows: OutputRows) -> None:
        if self._sheet is None:
            self._start(rows)
        plain = rows.plain_values()
        columns = [_cells(rows, column, plain.get(column.name)) for column in rows.cells]
        for cells in zip(*columns, strict=True):
            self._row += 1
            for position, (value, number_format) in enumerate(cells):
                if value is not None and value != "":
                    self._write(position, rows.header[position], value, number_format)

    def finish(self) -> None:
        try:
            self._book.close()
        except XlsxWriterException as error:
            raise FileError(f"{self.path.name} could not be written ({error}).") from error

    def release(self) -> None:
        if self._sheet is not None:
            self._sheet.row_data_fh.close()

    def _start(self, rows: OutputRows) -> None:
        title = None if rows.like is None else rows.like.source.sheet
        try:
            self._sheet = self._book.add_worksheet(title)
        except XlsxWriterException:  # Other programs allow names that Excel does not.
            self._sheet = self._book.add_worksheet()
        self._sheet.freeze_panes(1, 0)
        for position, (name, column) in enumerate(zip(rows.header, rows.cells, strict=True)):
            # A date or a formatted number that does not fit its column shows as ####.
            is_wide = column.dtype in (pl.Datetime, pl.String) or _is_formatted(rows, column.name)
            cell_width = 19 if is_wide else 11
            width = min(40, max(cell_width, len(name) + 2))
            self._sheet.set_column(position, position, width)
            self._write(position, name, name, None)

    def _write(self, position: int, name: str, value: Any, number_format: str | None) -> None:
        sheet = self._sheet
        row = self._row
        if isinstance(value, str):
            if len(value) > SHEET_CELL_CHARACTERS:
                raise FileError(
                    f"{self.path.name}, row {row + 1}, column {name!r}: a sheet's cell holds "
                    f"{SHEET_CELL_CHARACTERS:,} characters, not {len(value):,}. "
                    "Write .csv or .parquet."
                )
            sheet.write_string(row, position, value)
        elif isinstance(value, bool):
            sheet.write_boolean(row, position, value)
        elif type(value) in _FORMATS:
            cell_format = self._format(number_format or _FORMATS[type(value)])
            sheet.write_datetime(row, position, value, cell_format)
        else:
            sheet.write_number(row, position, _AllDigits(value), self._format(number_format))

    def _format(self, number_format: str | None) -> Any:
        """Return the workbook's one object for a number format."""
        if number_format is None:
            return None
        if number_format not in self._formats:
            format_id = number_format.removeprefix(BUILT_IN)
            is_built_in = number_format.startswith(BUILT_IN) and format_id.isdecimal()
            code = int(format_id) if is_built_in else number_format
            self._formats[number_format] = self._book.add_format({"num_format": code})
        return self._formats[number_format]


def _is_formatted(rows: OutputRows, name: str) -> bool:
    styles = rows.styles(name)
    if styles is None:
        return name in rows.number_formats
    return not styles.str.ends_with(":General").all()


def _cells(
    rows: OutputRows, column: pl.Series, plain: pl.Series | None
) -> Iterator[tuple[Any, str | None]]:
    """Yield the value and number format of each cell; what a sheet would change becomes text."""
    styles = rows.styles(column.name)
    if styles is not None:
        for value, style in zip(column, styles, strict=True):
            if style is None:
                yield value, None
                continue
            restored = restore(value, style) if isinstance(value, str) else value
            _, _, number_format = style.partition(":")
            yield restored, number_format
        return
    values = unwrapped(column) if plain is None else plain
    if values.dtype.is_nested() or values.dtype == pl.Binary:
        values = as_text(values)
    asked_format = rows.number_formats.get(column.name) if values.dtype.is_numeric() else None
    for value, text in zip(values, as_text(column), strict=True):
        yield (value if _fits(value) else text), asked_format


def _fits(value: Any) -> bool:
    """Whether a sheet can hold the value without changing it."""
    if isinstance(value, dt.datetime):
        return value.tzinfo is None and value.date() >= _FIRST_DATE
    if isinstance(value, dt.date):
        return value >= _FIRST_DATE
    if isinstance(value, dt.timedelta):
        return value >= dt.timedelta(0)
    if isinstance(value, Decimal):
        return len(value.as_tuple().digits) <= 15
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        return abs(value) < _EXACT_WHOLE_NUMBERS
    return value is not None
