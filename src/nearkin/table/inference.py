"""Choosing each column's kind, from its cells and the user's word, for frames and files alike."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import msgspec
import numpy as np

from nearkin.runtime.messages import InputError, Setting, counted, listed, quoted
from nearkin.table import mixed
from nearkin.table.columns import TIME_FAMILIES, Column, family_of
from nearkin.table.durations import are_running_times
from nearkin.table.exclusion import NEARLY_ALL, Choice, exclusion_of, without_misleading
from nearkin.table.fields import (
    DEFAULT_KINDS,
    KINDS,
    Field,
    Kind,
    Kinds,
    Typed,
    TypedColumn,
    read_columns,
    short,
)
from nearkin.table.kinds import Datetime, Ordinal
from nearkin.table.notation import Notation, Reason
from nearkin.table.numbers import is_code
from nearkin.table.pairing import kind_name, take_pairing, with_places
from nearkin.table.parsing import Parsed
from nearkin.table.places import Coordinate
from nearkin.table.postcodes import have_postcode_form, is_postcode_name
from nearkin.table.prose import Text, is_worded
from nearkin.table.reader import Reader

_REASONS = {
    "number": Reason.NUMBERS,
    "date": Reason.DATES,
    "time of day": Reason.TIMES,
    "duration": Reason.DURATIONS,
    "boolean": Reason.BOOLEANS,
    "text": Reason.TEXT,
    "set": Reason.LISTS,
}


class Declaration(NamedTuple):
    """A declared kind's class, if there is one; its levels, period or pair; and the notation."""

    kind: type[Field] | None
    argument: Any
    notation: Notation


def learn_columns(
    columns: Sequence[Column], kinds: Kinds, reader: Reader, keep: Collection[Hashable] = ()
) -> list[Typed]:
    """Choose each column's kind, read its text and learn its levels.

    If the reader `cleans`, columns that would mislead are left out, except those in `keep`. A
    column that brings its field, as those of a file do, is not read again.
    """
    names = [column.name for column in columns]
    brought = {}
    for column in columns:
        field = _brought_field(column, kinds.get(column.name), reader)
        if field is not None:
            brought[column.name] = field

    def choose(column: Column) -> Choice:
        field = brought.get(column.name) or _chosen(column, kinds.get(column.name), reader)
        is_wanted = field.name in keep or field.name in reader.roles.values()
        is_guess = field.reason is not Reason.DECLARED
        is_optional = reader.cleans and field.is_used and is_guess and not is_wanted
        exclusion = exclusion_of(field, column, names, reader) if is_optional else None
        return Choice(field, column, is_optional, exclusion)

    chosen = without_misleading(reader.map(choose, columns), reader)
    unread = [(field, column) for field, column in chosen if field.name not in brought]
    typed = {field.name: (field, column) for field, column in chosen}
    for field, column in read_columns(reader, unread):
        typed[field.name] = (field.learned(column), column)
    return with_places(typed.values(), reader)


def _brought_field(column: Column, declared: Kind | None, reader: Reader) -> Field | None:
    """The field of a column that has already been read just as it is declared now."""
    if not isinstance(column, TypedColumn):
        return None
    if reader.has_role(column.name, "group") and not column.is_group:
        return None
    own = read_declaration(column.name, column.field.declaration)
    if read_declaration(column.name, declared) != own:
        return None
    return replace(column.field, reason=Reason.DECLARED)


def read_declaration(name: Hashable, declared: Any) -> Declaration:
    """Take apart what `kinds` says of one column."""
    notation = Notation()
    pairing = None
    if isinstance(declared, Mapping) and "kind" in declared:
        parts = {key: part for key, part in declared.items() if key != "kind"}
        if kind_name(declared) == Coordinate.kind:
            pairing = take_pairing(name, parts)
        try:
            notation = msgspec.convert(parts, Notation)
        except msgspec.ValidationError as error:
            raise InputError(
                f"The kind of column {name!r} cannot be read ({error}). Beside 'kind' it may "
                f"have {', '.join(Notation.__struct_fields__)}.",
                column=name,
            ) from None
        declared = declared["kind"]
    if declared is None:
        return Declaration(None, None, notation)
    if isinstance(declared, str):
        if declared not in KINDS:
            raise InputError(
                f"Column {name!r} has the unknown kind {declared!r}. Use one of "
                f"{', '.join(KINDS)}, or a list of ordinal levels.",
                column=name,
            )
        return Declaration(KINDS[declared], pairing, notation)
    match declared:
        case [str(kind), Real() as argument] if kind in KINDS and KINDS[kind].takes_number:
            return Declaration(KINDS[kind], argument, notation)
    return Declaration(Ordinal, declared, notation)


def _chosen(column: Column, declared: Kind | None, reader: Reader) -> Field:
    kind, argument, notation = read_declaration(column.name, declared)
    notation = reader.policy.notation(column, notation)
    if kind is not None:
        return kind(column.name, notation=notation).chosen(column, reader, None, argument)
    is_time = reader.has_role(column.name, "time")
    has_role = column.name in reader.roles.values()
    family = "text"
    reason = Reason.CATEGORIES
    if is_time or not column.is_categorical:
        family, reason = _inferred_family(column, notation, reader)
    kind = Datetime if is_time and family in TIME_FAMILIES else DEFAULT_KINDS[family]
    if column.ordered_levels() is not None:
        kind = Ordinal
        reason = Reason.CATEGORIES
    elif family == "text" and not has_role and is_worded(column, has_target=reader.has_target):
        kind = Text
        reason = Reason.WORDS
    return kind(column.name, notation=notation, reason=reason).chosen(column, reader, family, None)


def _inferred_family(column: Column, notation: Notation, reader: Reader) -> tuple[str, Reason]:
    if not column.holds_text:
        families = column.families
        if families != {"number", "boolean"} and len(families) > 1:
            raise _mixed(column)
        family = max(families, default="text")
        if family == "number" and _are_postcodes(column, notation, reader):
            return "text", Reason.POSTCODES
        return family, Reason.EMPTY if column.is_empty else _REASONS[family]
    family = reader.likeliest_family(column, notation.holes)
    if family == "text":
        if column.families - {"text", "number", "boolean"}:
            raise _mixed(column)
        return family, Reason.EMPTY if column.is_empty else Reason.TEXT
    parsed = reader.parse(column, family, notation.holes, expected=False)
    unread = parsed.unread(notation.holes)
    if family == "number":
        reason = _reason_for_labels(column, notation, parsed, reader, is_all_read=not unread)
        if reason is not None:
            return "text", reason
    if unread and not notation.coerce and _is_text(column, family, parsed, unread, reader):
        return "text", Reason.TEXT
    if family == "time of day" and are_running_times(
        column.name, parsed.cells, parsed.best, parsed.counts
    ):
        as_times = Setting("kinds", "cyclic", column.name)
        reader.note(
            column, f"read {quoted(column.name)} as durations; ", as_times, " reads times of day"
        )
        family = "duration"
    return family, _REASONS[family]


def _reason_for_labels(
    column: Column, notation: Notation, parsed: Parsed, reader: Reader, *, is_all_read: bool
) -> Reason | None:
    """Why text that reads as numbers is labels all the same, if it is."""
    if any(map(is_code, map(str, parsed.cells))):
        return Reason.CODES
    if _are_postcodes(column, notation, reader):
        return Reason.POSTCODES
    if not is_all_read or reader.has_role(column.name, "time"):
        return None
    if reader.policy.text_is_deliberate and _are_cast(column, parsed):
        return Reason.CODES
    return Reason.TEXT if mixed.are_counted_levels(parsed) else None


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


def _are_postcodes(column: Column, notation: Notation, reader: Reader) -> bool:
    """Whether numbers are named and formed as postcodes are, and repeat as labels must."""
    has_use = reader.has_role(column.name, "time") or reader.has_role(column.name, "target")
    if has_use or not is_postcode_name(column.name):
        return False
    if column.holds_text:
        parsed = reader.parse(column, "number", notation.holes, expected=False)
        readings = [] if parsed.unit else list(map(parsed.column, parsed.readings.values()))
    else:
        readings = [column]
    for reading in readings:
        values = reading.numbers()
        values = values[~np.isnan(values)]
        if have_postcode_form(values) and len(np.unique(values)) < NEARLY_ALL * len(values):
            return True
    return False


def _are_cast(column: Column, parsed: Parsed) -> bool:
    """Whether a frame's whole numbers are text on purpose, as when codes were cast to it."""
    # A word such as NA, or a blank, is another reason why the column was left as text.
    cells = column.coded_by_appearance.cells
    has_missing_word = any(cells[i] != "" for i in np.flatnonzero(~parsed.is_read))
    return parsed.values_repeat and not has_missing_word and mixed.are_whole(parsed)


def _is_text(
    column: Column, family: str, parsed: Parsed, unread: Mapping[Any, int], reader: Reader
) -> bool:
    """Whether the unread cells make the column text, with a note if most cells were values."""
    are_many = mixed.are_many(parsed, unread)
    needs_order = reader.has_role(column.name, "time") and not are_many
    if needs_order or not mixed.are_labels(family, parsed, unread):
        return False
    n_unread = sum(unread.values())
    is_worth_telling = are_many or reader.policy.has_notices
    had_values = family != "boolean" and parsed.n_values > 1 and parsed.n_rows_read > n_unread
    if had_values and is_worth_telling:
        field = DEFAULT_KINDS[family](column.name).chosen(column, reader, family, None)
        values = _REASONS[family].value
        reader.note(
            column,
            f"read {quoted(column.name)} as text, since it has {listed(unread, 3)} beside its "
            f"{values}; ",
            reader.policy.wording.setting(field, column, "coerce", True),
            f" keeps the {values}, and makes {counted(n_unread, 'cell')} missing",
        )
    return True
