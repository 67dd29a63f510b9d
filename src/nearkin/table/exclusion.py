"""Leaving out the columns that would mislead: identifiers, row labels and our own results."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from nearkin.runtime.arrays import Floats
from nearkin.runtime.messages import Setting, listed
from nearkin.table import text
from nearkin.table.columns import Column
from nearkin.table.fields import Field, Typed
from nearkin.table.kinds import Ignored
from nearkin.table.notation import Reason
from nearkin.table.parsing import is_absent
from nearkin.table.reader import Reader
from nearkin.table.rows import row_hashes

# Fewer cells may well all be distinct by chance.
_MIN_IDENTIFIER_ROWS = 50
# Where so many equal pairs are expected, chance gives none in 1 column of 20,000.
_MIN_COLLISIONS = 10
NEARLY_ALL = 0.9

# A ColumnTransformer puts its step's name before these.
_OUR_COLUMNS = re.compile(
    r"(?:^|__)kin_(estimate|nearest|mean|median|mode|shares|distance|prediction|probability"
    r"|low|high|residual|baseline|reason|contribution|comparable"
    r"|cluster|misfit|center|oddness|odd_column|filled)(?![a-z])"
)
_OUR_EMBEDDINGS = re.compile("kin_(landmark|bourgain)")
# Where pandas and Dask store a frame's row labels, and what pandas calls them when it reads a CSV.
_ROW_LABELS = re.compile(r"__null_dask_index__|__index_level_\d+__|Unnamed: 0")
_UNNAMED = ("", "column 1", "rownames")
_IDENTIFIER_NAMES = {"id", "no", "nr", "key", "rownames", "rowid"}
_MEASURE_NAMES = re.compile(
    r"\b(time|timestamp|ts|at|epoch|date|datetime|year|month|week|day|hour|minute|second|ms|step"
    r"|age|price|cent|cost|amount|salary|income|area|size|length|height|weight|score|rank)s?\b"
)


@dataclass
class Choice:
    """A column with the kind that was chosen, whether it may be left out, and why it should be."""

    field: Field
    column: Column
    is_optional: bool
    exclusion: Reason | None

    @property
    def is_kept(self) -> bool:
        return self.field.is_used and self.exclusion is None


def exclusion_of(
    field: Field, column: Column, names: list[Hashable], reader: Reader
) -> Reason | None:
    """The reason to leave a column out that its own name and cells give, if there is one."""
    name = column.name if isinstance(column.name, str) else ""
    may_leak = reader.policy.may_embed_target and "target" in reader.roles
    if _OUR_COLUMNS.search(name) or (may_leak and _OUR_EMBEDDINGS.match(name)):
        return Reason.OUR_COLUMN
    if _ROW_LABELS.fullmatch(name):
        return Reason.ROW_LABELS
    if field.reason is Reason.NUMBERS and isinstance(column.name, str):
        return _exclusion_of_numbers(field, column, names, reader)
    if field.kind == "categorical" and len(column) >= _MIN_IDENTIFIER_ROWS:
        return _exclusion_of_labels(field, column)
    return None


def without_misleading(choices: Sequence[Choice], reader: Reader) -> list[Typed]:
    """The fields with their columns. Those that would mislead are ignored, if any other is left."""
    _exclude_copied_identifiers(choices, reader)
    if not any(_can_stand_alone(choice, reader) for choice in choices):
        return [(choice.field, choice.column) for choice in choices]
    ours = [choice.field.name for choice in choices if choice.exclusion is Reason.OUR_COLUMN]
    typed: list[Typed] = []
    for choice in choices:
        field = choice.field
        if choice.exclusion is not None:
            # One run may have added a hundred columns, which share a notice.
            alike = ours if choice.exclusion is Reason.OUR_COLUMN else [field.name]
            if field.name == alike[0]:
                _note_left_out(field, choice.column, alike, choice.exclusion, reader)
            field = Ignored(field.name, reason=choice.exclusion)
        typed.append((field, choice.column))
    return typed


def _can_stand_alone(choice: Choice, reader: Reader) -> bool:
    has_role = choice.field.name in reader.roles.values()
    return choice.is_kept and not has_role and choice.field.reason is not Reason.EMPTY


def _exclusion_of_numbers(
    field: Field, column: Column, names: list[Hashable], reader: Reader
) -> Reason | None:
    name = str(column.name)
    is_unnamed = name == names[0] and name in _UNNAMED and "column 2" not in names
    if len(column) < _MIN_IDENTIFIER_ROWS and not is_unnamed:
        return None
    if column.holds_text:
        parsed = reader.parse(column, "number", field.notation.holes, expected=False)
        if parsed.unit:
            return None
        column = parsed.column(parsed.best)
    values = _distinct_whole_numbers(column)
    if values is None:
        return None
    if is_unnamed:
        return Reason.ROW_LABELS
    return Reason.IDENTIFIER if _is_identifier(name, values) else None


def _exclusion_of_labels(field: Field, column: Column) -> Reason | None:
    if column.is_all_distinct:
        return Reason.IDENTIFIER
    cells = column.coded.cells
    counts = column.coded.counts()
    # Most columns repeat far too many of their labels, and need no look at each of them.
    if 2 * len(cells) < np.minimum(counts, 3).sum():
        return None
    for i in np.flatnonzero(counts > 1).tolist():
        if is_absent(str(cells[i]).strip(text.SPACES), field.notation.holes):
            counts[i] = 0
    n_distinct = np.count_nonzero(counts)
    n_present = counts.sum()
    if n_present < _MIN_IDENTIFIER_ROWS or n_distinct < NEARLY_ALL * n_present:
        return None
    return Reason.IDENTIFIER if n_distinct == n_present else Reason.NEARLY_UNIQUE


def _distinct_whole_numbers(column: Column) -> Floats | None:
    """The column's values in ascending order, if they are whole and none repeats."""
    for values in column.growing_numbers():
        part = np.sort(values[np.isfinite(values)])
        if (part != np.floor(part)).any():
            return None
        if (part[1:] == part[:-1]).any():
            # Floats cannot tell the neighbours among long identifiers apart.
            is_long = np.abs(part).max() >= 2**53
            if not is_long or column.coded.counts().max() > 1:
                return None
    return part


def _is_identifier(name: str, values: Floats) -> bool:
    """Whether distinct whole numbers name their rows: as measurements, some would be equal.

    By the birthday problem, n values drawn from a range collide about n² / (2 range) times. A
    sample of an identifier's rows therefore still shows what it is.
    """
    if len(values) < _MIN_IDENTIFIER_ROWS:
        return False
    if _is_named_as_identifier(name):
        return True
    low = float(values[0])
    high = float(values[-1])
    if len(values) ** 2 < 2 * _MIN_COLLISIONS * (high - low + 1):
        return False
    if _MEASURE_NAMES.search(text.name_words(name)):
        return False
    # Unix times, dates such as 20240131 and designed measurements do not repeat either.
    is_epoch = any(1.1e9 * unit < low and high < 2.2e9 * unit for unit in (1, 1e3, 1e6, 1e9))
    is_date = low > 19e6 and high < 21e6 and ((values % 100 <= 31) & (values % 1e4 < 1232)).all()
    has_stride = np.gcd.reduce(np.diff(values).astype(np.int64)) > 1 and high < 2**53
    return not (is_epoch or is_date or has_stride)


def _exclude_copied_identifiers(choices: Sequence[Choice], reader: Reader) -> None:
    uncompared = {name for role, name in reader.roles.items() if role != "time"}
    compared = [each for each in choices if each.is_kept and each.field.name not in uncompared]
    for choice in compared:
        if choice.is_optional and _is_copied_identifier(choice, compared):
            choice.exclusion = Reason.IDENTIFIER


def _is_copied_identifier(choice: Choice, compared: Sequence[Choice]) -> bool:
    """Whether numbers repeat only with their whole rows, which the other columns tell apart too.

    That is what oversampling makes of an identifier, whose order may still give the target away.
    """
    name = str(choice.field.name)
    if choice.field.reason is not Reason.NUMBERS:
        return False
    if name != "index" and not _is_named_as_identifier(name):
        return False
    codes, cells = choice.column.coded
    others = [other.column for other in compared if other is not choice]
    if not _MIN_IDENTIFIER_ROWS <= len(cells) < len(codes) or not others:
        return False
    # One row for each distinct cell, and a last one for the missing values.
    examples = np.zeros(len(cells) + 1, np.int64)
    examples[codes] = np.arange(len(codes))
    if any((other.coded.codes != other.coded.codes[examples[codes]]).any() for other in others):
        return False
    rows = np.column_stack([other.coded.codes[examples[:-1]] for other in others])
    return len(np.unique(row_hashes(rows.astype(np.float64)))) >= NEARLY_ALL * len(cells)


def _is_named_as_identifier(name: str) -> bool:
    return text.name_words(name).rpartition(" ")[2] in _IDENTIFIER_NAMES


def _note_left_out(
    field: Field, column: Column, names: Sequence[Hashable], reason: Reason, reader: Reader
) -> None:
    notice = f"left {listed(names, 3)} out of the distance ({reason.value}); "
    cells = reader.sample(column, ()) if field.is_label and column.holds_text else ()
    if any(" " in str(cell) for cell in cells):
        by_words = Setting("kinds", "text", column.name)
        by_spelling = Setting("kinds", "spelling", column.name)
        reader.note(column, notice, by_words, " or ", by_spelling, " compares its text")
    else:
        keeps = " keeps it in" if len(names) == 1 else " keeps the first in"
        reader.note(column, notice, Setting("kinds", field.declared_kind, column.name), keeps)
