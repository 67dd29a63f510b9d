"""The parts of an xlsx file (Office Open XML, transitional or strict), down to a sheet's cells.

openpyxl's reader takes stored zeros for the results of formulas, alters text with `_x` in it and
drops the ids of number formats. Calamine's drops the formats. So the XML is read here.
"""

import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import IO, Any, NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, XMLPullParser, parse
from zipfile import ZipFile

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils import column_index_from_string, datetime, range_boundaries

from nearkin.files import limits
from nearkin.files.cells import BUILT_IN, text_and_style
from nearkin.files.layout import FileRow
from nearkin.files.source import Source
from nearkin.runtime.messages import FileError

_ESCAPED = re.compile(r"_x([0-9A-Fa-f]{4})_")
_LOCAL_DATE_IDS = {*range(27, 37), *range(50, 59), *range(71, 82)}  # East Asian and Thai
_TRUE = ("1", "true")


class Sheet(NamedTuple):
    """A sheet's name, whether it is shown, and its file in the archive."""

    title: str
    is_visible: bool
    part: str


class Merge(NamedTuple):
    """A cell that is merged downwards: its column's position, and its first and last line."""

    column: int
    first: int
    last: int


class Workbook:
    """An open workbook.

    Attributes
    ----------
    sheets : list of Sheet
    merges : list of Merge
        Those of the sheet whose rows have been read.
    """

    def __init__(self, archive: ZipFile, source: Source) -> None:
        self._archive = archive
        self._source = source
        self._members = {_part_key(name): name for name in archive.namelist()}
        self.merges: list[Merge] = []
        main_part, book = self._open_main_part()
        parts = self._related(main_part)
        self.sheets = _worksheets(book, parts)
        self._by_role = dict(parts.values())
        flags = {name for part in book for name, value in part.items() if value in _TRUE}
        self._epoch = datetime.MAC_EPOCH if "date1904" in flags else datetime.WINDOWS_EPOCH
        # Programs that cannot calculate store 0 for a result, and ask for this.
        self._no_results = ("", "0") if "fullCalcOnLoad" in flags else ("",)
        self._formats = self._number_formats()

    def _open_main_part(self) -> tuple[str, Element]:
        """Return the name and the root of the part that lists the sheets."""
        path = self._source.path
        parts = self._related("") if "_rels/.rels" in self._members else {}
        main_part = next((part for role, part in parts.values() if role == "officeDocument"), "")
        if main_part.endswith(".bin"):
            raise FileError(f"{path} is a binary (.xlsb) workbook. Save it as xlsx or CSV.")
        book = self._root(main_part) if main_part else None
        if book is None or book.find("{*}sheets") is None:
            raise FileError(
                f"{path} is a zip archive, but not an xlsx workbook. "
                "Unpack it, or save the table as CSV, xlsx or Parquet."
            )
        return main_part, book

    def rows(self, sheet: Sheet) -> Iterator[tuple[FileRow, list[str | None]]]:
        """Yield the texts of each row that has any, up to the last, and their styles."""
        strings = self._shared_strings()
        value_of = lru_cache(1 << 16)(self._value)
        line = 0
        n_cells = 0
        for element in self._elements(sheet.part, "}row", "}mergeCell"):
            if element.tag.endswith("}mergeCell"):
                column, first, _, last = range_boundaries(element.get("ref"))
                if column and first:
                    self.merges.append(Merge(column - 1, first, last))
                continue
            line = int(float(element.get("r", line + 1)))
            n_cells += len(element)
            limits.check_sheet(self._source.at(line), n_cells, line)
            texts, styles = self._read_row(element, strings, value_of)
            if texts:
                yield FileRow(line, texts), styles

    def _read_row(
        self,
        row: Element,
        strings: list[str],
        value_of: Callable[[str, str, str], tuple[str, str | None]],
    ) -> tuple[list[str], list[str | None]]:
        """Return the texts and the styles of a row's cells, up to the last that has a text."""
        namespace = row.tag.removesuffix("row")
        value_tag = namespace + "v"
        formula_tag = namespace + "f"
        inline_tag = namespace + "is"
        texts: list[str] = []
        styles: list[str | None] = []
        position = -1
        for cell in row:
            place = cell.get("r")
            kind = cell.get("t", "n")
            text = cell.findtext(value_tag, "")
            position = _column_position(place.rstrip("0123456789")) if place else position + 1
            if text in self._no_results and kind != "str" and cell.find(formula_tag) is not None:
                raise FileError(
                    f"{self._source.path}, cell {place}: its formula has never been "
                    "calculated. Open the workbook in a spreadsheet program, recalculate it "
                    "and save it."
                )
            style = None
            if kind == "inlineStr":
                text = _rich_text(cell.find(inline_tag))
            elif text and kind == "s":
                text = strings[int(text)]
            elif text:
                text, style = value_of(text, kind, cell.get("s", "0"))
            if not text:
                continue
            gap = position - len(texts)
            if gap < 0:
                raise ValueError(f"cell {place} is out of order")
            if gap > 0:
                texts += [""] * gap
                styles += [None] * gap
            texts.append(text)
            styles.append(style)
        return texts, styles

    def _value(self, text: str, kind: str, style: str) -> tuple[str, str | None]:
        """Return the text and the style of a cell that holds no shared or inline text."""
        number_format, shows = self._formats.get(style, ("General", "number"))
        if kind == "b":
            return text_and_style(text in _TRUE, number_format)
        if kind == "d":
            return text_and_style(datetime.from_ISO8601(text), number_format)
        if kind != "n":  # an error such as #N/A, or a formula's text
            return _unescaped(text), None
        value = int(text) if text.lstrip("-").isdecimal() else float(text)
        if shows != "number":
            try:
                value = datetime.from_excel(value, self._epoch, timedelta=shows == "duration")
            except (OverflowError, ValueError):  # A spreadsheet shows ##### for such a date.
                return "#VALUE!", None
        return text_and_style(value, number_format)

    def _number_formats(self) -> dict[str, tuple[str, str]]:
        """Return each style's number format, and whether it shows a number, date or duration."""
        if "styles" not in self._by_role:
            return {}
        root = self._root(self._by_role["styles"])
        own = {
            int(each.attrib["numFmtId"]): each.get("formatCode", "General")
            for each in root.iterfind("{*}numFmts/{*}numFmt")
        }
        styles = root.iterfind("{*}cellXfs/{*}xf")
        return {
            str(index): _number_format(int(style.get("numFmtId", 0)), own)
            for index, style in enumerate(styles)
        }

    def _shared_strings(self) -> list[str]:
        part = self._by_role.get("sharedStrings")
        return [] if part is None else list(map(_rich_text, self._elements(part, "}si")))

    def _related(self, part: str) -> dict[str, tuple[str, str]]:
        """Return, by id, the role and the name of each part that `part` refers to."""
        folder, name = posixpath.split(part)
        related = {}
        for relation in self._root(posixpath.join(folder, "_rels", f"{name}.rels")):
            key = relation.attrib["Id"]
            role = relation.attrib["Type"].rpartition("/")[2]
            target = posixpath.normpath(posixpath.join(folder, relation.attrib["Target"]))
            related[key] = (role, target.lstrip("/"))
        return related

    def _open(self, part: str) -> IO[bytes]:
        return self._archive.open(self._members.get(_part_key(part), part))

    def _root(self, part: str) -> Element:
        with self._open(part) as stream:
            return parse(stream).getroot()

    def _elements(self, part: str, *endings: str) -> Iterator[Element]:
        """Yield the elements of a long part one by one, whatever their namespace and prefix."""
        parser: Any = XMLPullParser()
        with self._open(part) as stream:
            # Larger pieces keep enough elements alive to set off the garbage collector.
            while piece := stream.read(2048):
                parser.feed(piece)
                for _, element in parser.read_events():
                    if element.tag.endswith(endings):
                        yield element
                        element.clear()
        parser.close()


def _part_key(name: str) -> str:
    """The name of a part is a URI, whose letter case does not count."""
    return unquote(name).lower()


def _worksheets(book: Element, parts: dict[str, tuple[str, str]]) -> list[Sheet]:
    """Return the sheets that hold cells, and not those that hold a chart or a macro."""
    sheets = []
    for sheet in book.iterfind("{*}sheets/{*}sheet"):
        key = next((value for name, value in sheet.items() if name.endswith("}id")), "")
        role, part = parts.get(key, ("", ""))
        if role == "worksheet":
            is_visible = sheet.get("state", "visible") == "visible"
            sheets.append(Sheet(_unescaped(sheet.get("name", "")), is_visible, part))
    return sheets


def _number_format(format_id: int, own: dict[int, str]) -> tuple[str, str]:
    """Return a number format and what it shows. `own` has those that the workbook spells out."""
    code = own.get(format_id) or BUILTIN_FORMATS.get(format_id, "General")
    is_own = format_id in own
    if is_timedelta_format(code):
        shows = "duration"
    elif is_date_format(code) or (format_id in _LOCAL_DATE_IDS and not is_own):
        shows = "date"
    else:
        shows = "number"
    # A built-in format, such as 14 for dates, follows the locale of whoever opens the file.
    if 0 < format_id < 164 and not is_own:
        return f"{BUILT_IN}{format_id}", shows
    return code, shows


@cache
def _column_position(letters: str) -> int:
    """Return 0 for "A"."""
    return int(column_index_from_string(letters)) - 1


def _rich_text(item: Element | None) -> str:
    """Join a text's runs, without the phonetic guides that stand beside them."""
    if item is None:
        return ""
    pieces = []
    for child in item:
        if child.tag.endswith("}t"):
            pieces.append(child.text or "")
        elif child.tag.endswith("}r"):
            pieces.append(child.findtext("{*}t", ""))
    return _unescaped("".join(pieces))


def _character(escape: re.Match[str]) -> str:
    """Return what an escape stands for, unless it is more likely a number, as in img_x1080_a.

    Some writers fail to escape such a text, and none has a reason to escape those letters.
    """
    character = chr(int(escape[1], 16))
    is_number = escape[1].isdecimal() and int(escape[1]) >= 100
    is_mark_or_space = unicodedata.category(character)[0] in "PZ"
    return escape[0] if is_number and not is_mark_or_space else character


def _unescaped(text: str) -> str:
    if "_x" not in text:
        return text
    units = _ESCAPED.sub(_character, text)
    # The codes are UTF-16, in which an emoji takes two.
    return units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
