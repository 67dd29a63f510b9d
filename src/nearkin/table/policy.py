"""All that differs between reading a frame and reading a file. The `Reader` is the same."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

from nearkin.runtime.messages import InputError, Setting, quoted
from nearkin.runtime.threads import R, T
from nearkin.table.columns import Column, Label
from nearkin.table.notation import Notation
from nearkin.table.parsing import Parsed, first_row, parse, sample_cells

# A sentence in parts, of which some name a parameter.
Parts: TypeAlias = tuple[str | Setting, ...]


def joined_sentences(sentences: Iterable[Parts], separator: str) -> Parts:
    """The parts of several sentences, with a separator between each two."""
    parts: list[str | Setting] = []
    for sentence in sentences:
        parts += [separator, *sentence]
    return tuple(parts[1:])


class Note(NamedTuple):
    """Something that was decided about a column, or about `n_cells` of its cells."""

    column: Hashable
    parts: Parts
    n_cells: int = 0


class Readable(Protocol):
    """What reading needs to know of a column's `Field`, where each member is described."""

    @property
    def name(self) -> Hashable: ...
    @property
    def family(self) -> str: ...
    @property
    def notation(self) -> Notation: ...
    @property
    def levels(self) -> tuple[Label, ...]: ...
    @property
    def is_label(self) -> bool: ...
    @property
    def is_set(self) -> bool: ...
    @property
    def is_ignored(self) -> bool: ...
    @property
    def declaration(self) -> Any: ...
    def with_notation(self, notation: Notation) -> Self: ...
    def text_of(self, value: float) -> str: ...


class ParsedColumn(NamedTuple):
    """A column of text that has been parsed as its field's family."""

    field: Readable
    column: Column
    parsed: Parsed


class Wording:
    """How messages point at a cell and at a remedy. This one is for a frame."""

    noun = "table"

    def error(self, column: Column, cell: Any, problem: str, *remedy: str | Setting) -> InputError:
        """An error about the first row that holds this cell."""
        place = f"Column {column.name!r}, row {first_row(column, cell)}: {quoted(cell)} "
        return InputError(place, problem, " ", *remedy, column=column.name)

    def setting(self, field: Readable, column: Column, part: str, value: Any) -> Setting:
        """How the user sets one part of a column's notation."""
        changed = field.with_notation(field.notation.but(**{part: value}))
        return Setting("kinds", changed.declaration, column.name)

    def holes(
        self, columns: Sequence[ParsedColumn], texts: Sequence[str]
    ) -> tuple[Setting, dict[Hashable, int]]:
        """How the user makes these texts missing values, and how many each column then loses."""
        kinds = {}
        counts = {}
        for field, column, parsed in columns:
            unread = parsed.where(~parsed.is_read)
            if count := sum(unread.get(each, 0) for each in texts):
                notation = field.notation.but(holes=(*field.notation.holes, *texts))
                kinds[column.name] = field.with_notation(notation).declaration
                counts[column.name] = count
        return Setting("kinds", kinds), counts

    def skip_row(self, column: Column, cell: Any) -> Setting | None:
        """How the user leaves out the one row that holds this cell, if it may be no data."""
        return None


class Parser:
    """How cells are reached and parsed. This one is plain Python, and serves any frame."""

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterable[R]:
        """The result of the work on each column. The work may be done in any order."""
        return map(work, items)

    def adapt(self, field: Readable, column: Column, notes: list[Note]) -> Column:
        """The cells to read for a field whose kind has been chosen."""
        return column

    def sample(self, column: Column, holes: Sequence[str]) -> list[Any]:
        """A few distinct cells from all over the column, less those that stand for none."""
        return sample_cells(column, holes)

    def parse(self, column: Column, family: str, holes: Sequence[str], *, expected: bool) -> Parsed:
        """Read a column's text as a family. If that is `expected`, more spellings are taken."""
        return parse(column, family, holes, expected=expected)


@dataclass(frozen=True)
class Policy:
    """The differences between a frame and a file. The defaults are those of a frame.

    Attributes
    ----------
    text_is_deliberate : bool
        In a frame, a cell is text because someone made it so: digits may be codes, spaces and
        empty text count, and a category called NA is one. In a file, every cell starts as text.
    first_table_binds : bool
        Whether a later table must have the first one's decimal mark and date order. A later file
        may come from another program, so its own cells overrule them.
    has_notices : bool
        Whether every note reaches the user. A frame gets one warning, and only when it is fitted.
    may_embed_target : bool
        Whether embedding columns may have been made from the target, which a file does not tell.
    separator : str or None
        What stands between a file's cells, which hints at its decimal mark. It is "" if the file
        is not delimited text, and None for a frame.
    given : Notation or None
        What the user said of all columns at once, which only a file's options can.
    coerced : collection
        The columns whose unreadable cells those options make missing values.
    wording : Wording
    parser : Parser
    """

    text_is_deliberate: bool = True
    first_table_binds: bool = True
    has_notices: bool = False
    may_embed_target: bool = False
    separator: str | None = None
    given: Notation | None = None
    coerced: Collection[Hashable] = ()
    wording: Wording = Wording()  # noqa: RUF009
    parser: Parser = Parser()  # noqa: RUF009

    @classmethod
    def for_file(
        cls,
        separator: str,
        given: Notation,
        coerced: Collection[Hashable],
        wording: Wording,
        parser: Parser,
    ) -> Self:
        return cls(
            text_is_deliberate=False,
            first_table_binds=False,
            has_notices=True,
            may_embed_target=True,
            separator=separator,
            given=given,
            coerced=coerced,
            wording=wording,
            parser=parser,
        )

    def notation(self, column: Column, known: Notation) -> Notation:
        """A column's notation before it is read: what is `known` of it, and what was `given`."""
        given = self.given
        if given is None:
            return known
        return known.but(
            holes=tuple(dict.fromkeys(known.holes + given.holes)),
            not_holes=tuple(dict.fromkeys(known.not_holes + given.not_holes)),
            first_year=known.first_year or given.first_year,
            coerce=known.coerce or column.name in self.coerced,
            set_separator=known.set_separator or given.set_separator,
            spellings="exact" if given.spellings == "exact" else known.spellings,
        )


FRAME_POLICY = Policy()
