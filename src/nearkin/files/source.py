"""What every reader hands on: the file's layout, names and notices, and blocks of its cells."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import polars as pl

from nearkin.files.cells import unguarded
from nearkin.files.options import Kind
from nearkin.runtime.messages import FileError, Setting, TableWarning, counted, listed, quoted
from nearkin.table.policy import Parts
from nearkin.table.text import folded

BLOCK_CELLS = 2_000_000

Sentence: TypeAlias = str | Parts
"""A text, or its parts where it names options."""


class _Notice(NamedTuple):
    parts: Parts
    total: int
    noun: str


class Notices:
    """What was done to a file that its owner should know, each thing said once."""

    def __init__(self) -> None:
        self._notices: dict[str, _Notice] = {}

    def add(self, text: Sentence, count: int = 0, noun: str = "") -> None:
        """Note `text`. With a `noun`, the counts of all blocks are summed and put after it."""
        if noun and not count:
            return
        # A setting may hold a list, which cannot be a key.
        key = repr((text, noun))
        earlier = self._notices.get(key)
        total = count if earlier is None else count + earlier.total
        self._notices[key] = _Notice(_parts(text), total, noun)

    def warnings(self) -> list[TableWarning]:
        """Return the notices so far."""
        return [
            TableWarning(*parts, f" ({counted(count, noun)})." if noun else ".")
            for parts, count, noun in self._notices.values()
        ]


def _parts(text: Sentence) -> Parts:
    return (text,) if isinstance(text, str) else text


def _column_names(header: Sequence[str]) -> list[str]:
    """Return a tidy and distinct name for each cell of a header."""
    tidy = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in header]
    given = set(tidy)
    names: dict[str, None] = {}
    for position, cell in enumerate(tidy, start=1):
        name = cell or f"column {position}"
        # Polars would take these for patterns that select columns.
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            name = f"{name} ({position})"
        while name in names or (name != cell and name in given):
            name = f"{name} ({position})"
        names[name] = None
    return list(names)


class Names:
    """The columns of one table, to be looked up by any spelling.

    Parameters
    ----------
    names : iterable of str
        The names as the table has them.
    owner : str
        What to call the table in a message.
    """

    def __init__(self, names: Iterable[str], owner: str) -> None:
        self._owner = owner
        self._spellings: defaultdict[str, list[str]] = defaultdict(list)
        for name in names:
            self._spellings[folded(name)].append(name)

    def get(self, wanted: str) -> str | None:
        """Return the table's name for a column, or None if it has no such column."""
        matches = self._spellings.get(folded(wanted), [])
        if wanted in matches:
            return wanted
        if len(matches) > 1:
            raise FileError(
                f"{self._owner}: {quoted(wanted)} could be any of the columns {listed(matches)}. "
                "Spell it exactly."
            )
        return matches[0] if matches else None

    def find(self, wanted: str, asker: str | Setting) -> str:
        """Return the table's name for the column that `asker`, such as an option, needs."""
        name = self.get(wanted)
        if name is not None:
            return name
        close = difflib.get_close_matches(folded(wanted), self._spellings, n=1)
        if close:
            hint = f"Did you mean {quoted(self._spellings[close[0]][0])}?"
        else:
            hint = f"Its columns are {listed(chain.from_iterable(self._spellings.values()), 12)}."
        raise FileError(f"{self._owner} has no column {quoted(wanted)} for ", asker, f". {hint}")

    def find_one_or_pair(self, wanted: str, asker: str | Setting) -> str | tuple[str, ...]:
        """As `find`, but text such as `lat,long` that is no column's name gives a pair of them."""
        if "," not in wanted or self.get(wanted) is not None:
            return self.find(wanted, asker)
        # A name may have a comma of its own.
        commas = [at for at, sign in enumerate(wanted) if sign == ","]
        pairs = [(wanted[:at].strip(), wanted[at + 1 :].strip()) for at in commas]
        pair = next((each for each in pairs if all(map(self.get, each))), pairs[0])
        return tuple(self.find(name, asker) for name in pair)


class IndexLevel(NamedTuple):
    """A level of a pandas index: its name, and the file's column or the range that holds it."""

    name: Hashable
    values: str | range


@dataclass
class Source:
    """One input file, and how its table is laid out.

    Attributes
    ----------
    header : list of str
        The column names as they were written.
    sheet_advice : str
        For a workbook of several sheets, which one was read and how to choose another.
    kinds : dict of str to Kind
        What the file's own metadata says of some columns. The user's word overrules it.
    pandas : str or None
        The description of the frame that pandas or Dask saved as this Parquet file.
    index : list of IndexLevel
        The levels of that frame's index, unless it only counted the rows from 0.
    short_rows : dict of int to FileError
        By line, the refusals of rows with too few cells, which wait in case these are footnotes.
    """

    path: Path
    format: Literal["text", "jsonl", "xlsx", "parquet"]
    header: list[str] = field(default_factory=list)
    separator: str | None = None
    encoding: str | None = None
    line_end: str = "\n"
    sheet: str | None = None
    sheet_advice: str = ""
    kinds: dict[str, Kind] = field(default_factory=dict)
    pandas: str | None = None
    index: list[IndexLevel] = field(default_factory=list)
    short_rows: dict[int, FileError] = field(default_factory=dict)
    notices: Notices = field(default_factory=Notices)

    @cached_property
    def names(self) -> list[str]:
        """The names by which the columns are known; `header` has them as they were written."""
        header = pl.Series(self.header, dtype=pl.String)
        if self.format == "text":
            header = unguarded(header)
        return _column_names(header.to_list())

    @cached_property
    def columns(self) -> Names:
        """`names`, to be looked up by any spelling."""
        return Names(self.names, self.title)

    @property
    def title(self) -> str:
        """The file, for a message about a missing column, which may be on another sheet."""
        return f"{self.path} ({self.sheet_advice})" if self.sheet_advice else str(self.path)

    def at(self, line: int, column: str | None = None) -> str:
        """Return a place in the file, for the start of a message."""
        noun = "line" if self.format in ("text", "jsonl") else "row"
        place = f"{self.path}, {noun} {line}"
        return place if column is None else f"{place}, column {column!r}"

    def note(self, text: Sentence, count: int = 0, noun: str = "") -> None:
        """Add a notice about this file."""
        self.notices.add((f"{self.path.name}: ", *_parts(text)), count, noun)


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a file, as they were.

    Attributes
    ----------
    cells : polars.DataFrame
        Text, unless the file stores a whole column as another type.
    lines : polars.Series
        The line or row of the file on which each row starts.
    styles : polars.DataFrame or None
        For a sheet, "type:number format" of each cell that is not text. For JSON Lines, the same
        of the fractions in its columns of text.
    """

    cells: pl.DataFrame
    lines: pl.Series
    styles: pl.DataFrame | None = None

    @staticmethod
    def joined(blocks: Sequence["Block"]) -> "Block":
        """Return the rows of several blocks as one."""
        styles = [block.styles for block in blocks if block.styles is not None]
        return Block(
            pl.concat([block.cells for block in blocks]),
            pl.concat([block.lines for block in blocks]),
            pl.concat(styles) if styles else None,
        )

    def styles_of(self, name: str) -> pl.Series | None:
        """Return a column's styles, if it has any."""
        return None if self.styles is None else self.styles.get_column(name, default=None)

    def keep(self, rows: pl.Series) -> "Block":
        """Return the rows where the mask is true."""
        styles = None if self.styles is None else self.styles.filter(rows)
        return Block(self.cells.filter(rows), self.lines.filter(rows), styles)

    def part(self, start: int, length: int) -> "Block":
        """Return `length` rows from `start` on."""
        styles = None if self.styles is None else self.styles.slice(start, length)
        return Block(self.cells.slice(start, length), self.lines.slice(start, length), styles)


def block_rows(width: int) -> int:
    """Return how many rows of this width make a block."""
    return max(1, BLOCK_CELLS // max(1, width))
