"""The state of reading one table, be it a frame, a first file or a later one.

`fields.read_columns` does the reading: `values` turns text into numbers, times and booleans, and
`labels` cleans the text that stays text.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from nearkin.runtime.messages import Setting
from nearkin.runtime.threads import R
from nearkin.table import text
from nearkin.table.columns import Coded, Column
from nearkin.table.parsing import NOUNS, Parsed, parse
from nearkin.table.policy import FRAME_POLICY, Note, ParsedColumn, Policy


class Evidence:
    """What a table's columns show about each other. It also passes from block to block of a file.

    Attributes
    ----------
    proven : dict
        For "number" and "date", the conventions that some column can only be read with.
    conventions : dict
        For each column that needed one, the convention that it was read with.
    missing_words : set of str
        The words for a missing value that stand among numbers, dates or booleans.
    first_unseen : dict
        For each column, the first label that the training table lacked.
    """

    def __init__(self) -> None:
        self.proven: defaultdict[str, set[str]] = defaultdict(set)
        self.conventions: dict[Hashable, str] = {}
        self.missing_words: set[str] = set()
        self.first_unseen: dict[Hashable, str] = {}

    def unanimous(self, family: str) -> str | None:
        """The convention of a family, if some column proves one and none proves the other."""
        proven = self.proven[family]
        return next(iter(proven)) if len(proven) == 1 else None


@dataclasses.dataclass
class Reader:
    """Parses the text of one table, and gathers its evidence and the notes for the user.

    Attributes
    ----------
    policy : Policy
        Whether the table is a frame or a file, and all that follows from it.
    learning : bool
        Whether this is the training table, whose notation the fields are to record.
    cleans : bool
        Whether to merge the spellings of a label, and to leave out columns such as identifiers,
        as estimators and commands do.
    roles : dict
        The column of each of "target", "group", "time" and "label" that has one.
    has_target : bool
        Whether the table is read for a model that learns from a target which texts matter.
    parsed : list of ParsedColumn
        The columns of numbers, times and booleans that are being read, so that one refusal can
        speak for them all.
    """

    policy: Policy = FRAME_POLICY
    learning: bool = False
    cleans: bool = False
    roles: Mapping[str, Hashable] = dataclasses.field(default_factory=dict)
    has_target: bool = False
    evidence: Evidence = dataclasses.field(default_factory=Evidence)
    notes: list[Note] = dataclasses.field(default_factory=list)
    parsed: list[ParsedColumn] = dataclasses.field(default_factory=list)

    def has_role(self, name: Hashable, role: str) -> bool:
        return role in self.roles and self.roles[role] == name

    def note(self, column: Column, *parts: str | Setting, n_cells: int = 0) -> None:
        """Tell the user of something that was decided about a column, or about some cells."""
        self.notes.append(Note(column.name, parts, n_cells))

    def map(self, work: Callable[[Column], R], columns: Sequence[Column]) -> list[R]:
        """Work on each column. The notes keep the columns' order, though threads may do it."""
        start = len(self.notes)
        results = list(self.policy.parser.map(work, columns))
        places = {column.name: place for place, column in enumerate(columns)}
        self.notes[start:] = sorted(self.notes[start:], key=lambda note: places[note.column])
        return results

    def sample(self, column: Column, holes: Sequence[str]) -> list[Any]:
        """A few distinct cells from all over the column, less those that stand for none."""
        return self.policy.parser.sample(column, holes)

    def parse(self, column: Column, family: str, holes: Sequence[str], *, expected: bool) -> Parsed:
        """Read a column's text as a family. The column keeps the result, so this is done once."""
        known: dict[Any, Parsed] = column.parsed
        guessed = known.get((family, holes, False))
        # Expecting a family only adds spellings, which a column that was read whole does not need.
        if guessed and (not expected or not guessed.unread(holes)):
            return guessed
        key = (family, holes, expected)
        if key not in known:
            known[key] = self.policy.parser.parse(column, family, holes, expected=expected)
        return known[key]

    def likeliest_family(self, column: Column, holes: Sequence[str]) -> str:
        """What a column's cells are, or what most of a sample of its text can be read as."""
        if not column.holds_text:
            return max(column.families, default="text")
        family = _family_of_sample(column.name, self.sample(column, holes))
        if family != "time of day":
            return family
        # A cell outside the sample may be longer than a day.
        as_times = self.parse(column, "time of day", holes, expected=False).best
        if not np.isnan(as_times).any():
            return family
        as_durations = self.parse(column, "duration", holes, expected=False).best
        return "duration" if np.isnan(as_durations).sum() < np.isnan(as_times).sum() else family


def _family_of_sample(name: Hashable, cells: list[Any]) -> str:
    """The family that reads the most cells, if it reads a quarter of them, and otherwise text."""
    if all(isinstance(cell, str) for cell in cells) and not text.has_digit("".join(cells)):
        is_boolean = cells and all(cell.lower() in text.TRUTHS for cell in cells)
        return "boolean" if is_boolean else "text"
    sample = Column(name, Coded(np.arange(len(cells)), cells))
    likeliest = "text"
    most_read = (len(cells) - 1) // 4
    for family in NOUNS:
        n_read = int(np.isfinite(parse(sample, family, (), expected=False).best).sum())
        if n_read > most_read:
            likeliest = family
            most_read = n_read
        if n_read == len(cells):
            break
    return likeliest
