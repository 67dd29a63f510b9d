"""Choosing each column's kind, from its cells and the user's word, for frames and files alike."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from numbers import Real
from typing import Any

import msgspec
import numpy as np

from nearkin.runtime.arrays import Floats
from nearkin.runtime.messages import InputError, Setting, listed, quoted
from nearkin.table import text
from nearkin.table.columns import TIME_FAMILIES, Column, family_of
from nearkin.table.fields import DEFAULT_KINDS, KINDS, Field, Kind, Kinds, short
from nearkin.table.kinds import Datetime, Ignored, Ordinal
from nearkin.table.notation import Notation, Reason
from nearkin.table.numbers import is_amount, is_code
from nearkin.table.parsing import Parsed, is_absent
from nearkin.table.reader import Reader, Typed
from nearkin.table.rows import row_hashes

IDENTIFIER_ROWS = 50
_COLLISIONS = 10  # chance would give none of so many in 1 column of 20,000
_NEARLY_ALL = 0.9
_FEW_LEVELS = 20

_REASONS = {
    "number": Reason.NUMBERS,
    "date": Reason.DATES,
    "time of day": Reason.TIMES,
    "duration": Reason.DURATIONS,
    "boolean": Reason.BOOLEANS,
    "text": Reason.TEXT,
    "set": Reason.LISTS,
}
# A ColumnTransformer puts its step's name before these.
_OUR_COLUMNS = re.compile(
    r"(?:^|__)kin_(estimate|nearest|mean|median|mode|shares|distance|prediction|probability"
    r"|low|high|comparable|cluster|misfit|center|oddness|odd_column|filled)(?![a-z])"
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


def learn_columns(
    columns: Sequence[Column], kinds: Kinds, reader: Reader, keep: Collection[Hashable] = ()
) -> list[Typed]:
    """Choose each column's kind, read its text and learn its levels.

    If the reader `cleans`, columns that would mislead are left out, except those in `keep`.
    """
    names, held = [column.name for column in columns], set(reader.roles.values())

    def is_optional(field: Field) -> bool:
        is_safe = field.reason is Reason.DECLARED or field.name in keep or field.name in held
        return reader.cleans and field.is_used and not is_safe

    def choose(column: Column) -> tuple[Field, Reason | None]:
        field = _chosen(column, kinds.get(column.name), reader)
        return field, _exclusion(field, column, names, reader) if is_optional(field) else None

    chosen = list(reader.map(choose, columns))
    uncompared = {name for role, name in reader.roles.items() if role != "time"}
    compared = {
        j: columns[j]
        for j, (field, exclusion) in enumerate(chosen)
        if field.is_used and not exclusion and field.name not in uncompared
    }
    for j, column in compared.items():
        if is_optional(field := chosen[j][0]) and _is_copied_identifier(
            field, column, compared.values()
        ):
            chosen[j] = field, Reason.IDENTIFIER
    is_any_left = any(
        field.is_used
        and not exclusion
        and field.name not in held
        and field.reason is not Reason.EMPTY
        for field, exclusion in chosen
    )
    ours = [field.name for field, exclusion in chosen if exclusion is Reason.OUR_COLUMN]
    drafts = []
    for (field, exclusion), column in zip(chosen, columns, strict=True):
        if exclusion and is_any_left:
            # One run may have added a hundred columns, which share a notice.
            alike = ours if exclusion is Reason.OUR_COLUMN else [field.name]
            if field.name == alike[0]:
                _note_left_out(field, column, alike, exclusion, reader)
            field = Ignored(field.name, reason=exclusion)
        drafts.append((field, column))
    return [(field.learned(column), column) for field, column in reader.read(drafts)]


def read_declaration(name: Hashable, declared: Any) -> tuple[type[Field] | None, Any, Notation]:
    """The class of a declared kind, if there is one; what was given beside it; and the notation."""
    notation = Notation()
    if isinstance(declared, Mapping) and "kind" in declared:
        parts = {key: part for key, part in declared.items() if key != "kind"}
        try:
            declared, notation = declared["kind"], msgspec.convert(parts, Notation)
        except msgspec.ValidationError as error:
            raise InputError(
                f"The kind of column {name!r} cannot be read ({error}). Beside 'kind' it may "
                f"have {', '.join(Notation.__struct_fields__)}.",
                column=name,
            ) from None
    if declared is None:
        return None, None, notation
    if isinstance(declared, str):
        if declared not in KINDS:
            raise InputError(
                f"Column {name!r} has the unknown kind {declared!r}. Use one of "
                f"{', '.join(KINDS)}, or a list of ordinal levels.",
                column=name,
            )
        return KINDS[declared], None, notation
    match declared:
        case [str(kind), Real() as argument] if kind in KINDS and KINDS[kind].takes_number:
            return KINDS[kind], argument, notation
    return Ordinal, declared, notation


def _chosen(column: Column, declared: Kind | None, reader: Reader) -> Field:
    kind, argument, notation = read_declaration(column.name, declared)
    notation = reader.notation(column, notation)
    if kind is not None:
        return kind(column.name, notation=notation).chosen(column, reader, None, argument)
    is_time = reader.has_role(column.name, "time")
    family, reason = "text", Reason.CATEGORIES
    if is_time or not column.is_categorical:
        family, reason = _inferred_family(column, notation, reader)
    kind = Datetime if is_time and family in TIME_FAMILIES else DEFAULT_KINDS[family]
    if column.ordered_levels() is not None:
        kind, reason = Ordinal, Reason.CATEGORIES
    return kind(column.name, notation=notation, reason=reason).chosen(column, reader, family, None)


def _inferred_family(column: Column, notation: Notation, reader: Reader) -> tuple[str, Reason]:
    if not column.holds_text:
        families = column.families
        if families != {"number", "boolean"} and len(families) > 1:
            raise _mixed(column)
        family = max(families, default="text")
        return family, Reason.EMPTY if column.is_empty else _REASONS[family]
    family = reader.likeliest_family(column, notation.holes)
    if family == "text":
        if column.families - {"text", "number", "boolean"}:
            raise _mixed(column)
        return family, Reason.EMPTY if column.is_empty else Reason.TEXT
    parsed = reader.parse(column, family, notation.holes, expected=False)
    if family == "number" and any(map(is_code, map(str, parsed.cells))):
        return "text", Reason.CODES
    unread = parsed.unread(notation.holes)
    is_asked = reader.is_file or reader.has_role(column.name, "time")
    if not is_asked and (reason := _meant_as_labels(column, family, parsed, unread)):
        return "text", reason
    if unread and not notation.coerce and _has_many_unread(column, family, parsed, unread, reader):
        return "text", Reason.TEXT
    return family, _REASONS[family]


def _mixed(column: Column) -> InputError:
    first = column.coded_by_appearance.cells[0]
    other = column.example_outside(family_of(first))
    return InputError(
        f"Column {column.name!r} mixes the {family_of(first)} {short(first)} with the "
        f"{family_of(other)} {short(other)}. Clean it, with None for missing values, or declare ",
        Setting("kinds", "categorical", column.name),
        ".",
        column=column.name,
    )


def _meant_as_labels(
    column: Column, family: str, parsed: Parsed, unread: Mapping[Any, int]
) -> Reason | None:
    """A frame's text may be text on purpose, as when codes were cast to it. A file's cannot."""
    is_read = ~np.isnan(parsed.best)
    n_values = int(is_read.sum())
    are_most_distinct = 2 * n_values > parsed.counts[is_read].sum()
    are_whole = family == "number" and all(
        text.whole_number(str(cell))
        for cell, read in zip(parsed.cells, is_read, strict=True)
        if read
    )
    if not unread:
        # A word such as NA, or a blank, is why a reader of CSV left the column as text.
        cells = column.coded_by_appearance.cells
        is_cast = are_whole and all(cells[i] == "" for i in np.flatnonzero(~is_read))
        return Reason.CODES if is_cast and not are_most_distinct else None
    if are_whole and (not are_most_distinct or n_values <= _FEW_LEVELS or len(unread) > 3):
        return Reason.CODES
    return Reason.TEXT if n_values <= _FEW_LEVELS and not are_most_distinct else None


def _has_many_unread(
    column: Column, family: str, parsed: Parsed, unread: Mapping[Any, int], reader: Reader
) -> bool:
    """Whether the cells that were not read are too many to be slips that need settling."""
    if family == "boolean":
        return True
    is_read = ~np.isnan(parsed.best)
    n_read, n_unread = int(parsed.counts[is_read].sum()), sum(unread.values())
    # Amounts in two currencies, or with two conventions, are not labels however many there are.
    are_amounts = family == "number" and all(is_amount(str(cell)) for cell in unread)
    if are_amounts and (parsed.unit or parsed.proof):
        return False
    is_read_somehow = ~np.isnan(list(parsed.readings.values())).all(axis=0)
    if parsed.proof and parsed.counts[is_read_somehow].sum() == n_read + n_unread:
        return False
    if 4 * n_unread <= n_read or (
        len(unread) <= 3 and (n_unread <= n_read or is_read.sum() > _FEW_LEVELS)
    ):
        return False
    if n_read > n_unread:
        field = DEFAULT_KINDS[family](column.name)
        reader.note(
            column,
            f"read {quoted(column.name)} as text: beside its {_REASONS[family].value} it has many "
            f"cells such as {listed(list(unread)[:3])}; ",
            reader.setting(field.chosen(column, reader, family, None), column, "coerce", True),
            " makes those missing values",
        )
    return True


# Columns that would mislead


def _exclusion(
    field: Field, column: Column, names: list[Hashable], reader: Reader
) -> Reason | None:
    """The reason to leave a column out of the distance, if there is one."""
    name = column.name if isinstance(column.name, str) else ""
    # A file does not tell whether its target was among the columns that were embedded.
    may_leak = reader.is_file and "target" in reader.roles and _OUR_EMBEDDINGS.match(name)
    if may_leak or _OUR_COLUMNS.search(name):
        return Reason.OUR_COLUMN
    if _ROW_LABELS.fullmatch(name):
        return Reason.ROW_LABELS
    if field.reason is Reason.NUMBERS and isinstance(column.name, str):
        is_unnamed = name == names[0] and name in _UNNAMED and "column 2" not in names
        if len(column) < IDENTIFIER_ROWS and not is_unnamed:
            return None
        if column.holds_text:
            parsed = reader.parse(column, "number", field.notation.holes, expected=False)
            if parsed.unit:
                return None
            column = parsed.column(parsed.best)
        if (values := _distinct_whole_numbers(column)) is None:
            return None
        if is_unnamed:
            return Reason.ROW_LABELS
        return Reason.IDENTIFIER if _is_identifier(name, values) else None
    if field.kind == "categorical" and len(column) >= IDENTIFIER_ROWS:
        if column.is_all_distinct:
            return Reason.IDENTIFIER
        cells, counts = column.coded.cells, column.coded.counts()
        if 2 * len(cells) < np.minimum(counts, 3).sum():
            return None
        for i in np.flatnonzero(counts > 1).tolist():
            if is_absent(str(cells[i]).strip(text.SPACES), field.notation.holes):
                counts[i] = 0
        n_distinct, n_present = np.count_nonzero(counts), counts.sum()
        if n_present >= IDENTIFIER_ROWS and n_distinct >= _NEARLY_ALL * n_present:
            return Reason.IDENTIFIER if n_distinct == n_present else Reason.NEARLY_UNIQUE
    return None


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
    if len(values) < IDENTIFIER_ROWS:
        return False
    if _is_named_as_identifier(name):
        return True
    low, high = float(values[0]), float(values[-1])
    if len(values) ** 2 < 2 * _COLLISIONS * (high - low + 1) or _MEASURE_NAMES.search(_words(name)):
        return False
    # Times and designed measurements do not repeat either.
    is_epoch = any(1.1e9 * unit < low and high < 2.2e9 * unit for unit in (1, 1e3, 1e6, 1e9))
    is_date = low > 19e6 and high < 21e6 and ((values % 100 <= 31) & (values % 1e4 < 1232)).all()
    has_stride = np.gcd.reduce(np.diff(values).astype(np.int64)) > 1 and high < 2**53
    return not (is_epoch or is_date or has_stride)


def _is_copied_identifier(field: Field, column: Column, columns: Collection[Column]) -> bool:
    """Whether numbers repeat only with their whole rows, which the other columns tell apart too.

    That is what oversampling makes of an identifier, whose order may still give the target away.
    """
    name = str(field.name)
    if field.reason is not Reason.NUMBERS or not (name == "index" or _is_named_as_identifier(name)):
        return False
    codes, cells = column.coded
    others = [other for other in columns if other is not column]
    if not IDENTIFIER_ROWS <= len(cells) < len(codes) or not others:
        return False
    examples = np.zeros(len(cells) + 1, np.int64)
    examples[codes] = np.arange(len(codes))
    if any((other.coded.codes != other.coded.codes[examples[codes]]).any() for other in others):
        return False
    rows = np.column_stack([other.coded.codes[examples[:-1]] for other in others])
    return len(np.unique(row_hashes(rows.astype(np.float64)))) >= _NEARLY_ALL * len(cells)


def _is_named_as_identifier(name: str) -> bool:
    return _words(name).rpartition(" ")[2] in _IDENTIFIER_NAMES


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().strip()


def _note_left_out(
    field: Field, column: Column, names: Sequence[Hashable], reason: Reason, reader: Reader
) -> None:
    notice = f"left {listed(names, 3)} out of the distance ({reason.value}); "
    cells = reader.sample(column, ()) if field.is_label and column.holds_text else ()
    if any(" " in str(cell) for cell in cells):
        by_words, by_spelling = (Setting("kinds", by, column.name) for by in ("words", "spelling"))
        reader.note(column, notice, by_words, " or ", by_spelling, " compares its text")
    else:
        keeps = " keeps it in" if len(names) == 1 else " keeps the first in"
        reader.note(column, notice, Setting("kinds", field._declared, column.name), keeps)
