"""Refusing cells that cannot be read, with the likeliest remedy first.

A remedy that makes cells missing values says how many, since they may be real values.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from nearkin.runtime.messages import InputError, Setting, counted, listed
from nearkin.table import text
from nearkin.table.columns import Column
from nearkin.table.mixed import FEW_STAND_INS
from nearkin.table.numbers import is_currency
from nearkin.table.parsing import NOUNS, Parsed
from nearkin.table.policy import Parts, Readable, joined_sentences
from nearkin.table.reader import Reader

# A longer text is a remark, and no word for a missing value.
_MAX_STAND_IN_LENGTH = 40


def refusal(
    reader: Reader, field: Readable, column: Column, parsed: Parsed, unreadable: Mapping[Any, int]
) -> InputError:
    """The error for the cells, which come with their counts, that are not of the field's family."""
    wording = reader.policy.wording
    cell = next(iter(unreadable))
    count = sum(unreadable.values())
    problem = f"is not {NOUNS[field.family]}"
    if reader.learning:
        problem += " like the rest of the column"
    else:
        problem += f", as the first {wording.noun} had here"
    if len(unreadable) > 1:
        problem += f" ({counted(count, 'such cell')}: {listed(unreadable, 3)})"
    elif count > 1:
        problem += f" ({counted(count, 'such cell')})"
    remedies = _remedies(reader, field, column, parsed, unreadable)
    return wording.error(column, cell, f"{problem}.", *joined_sentences(remedies, " "))


def _remedies(
    reader: Reader, field: Readable, column: Column, parsed: Parsed, unreadable: Mapping[Any, int]
) -> list[Parts]:
    wording = reader.policy.wording
    cell = next(iter(unreadable))
    count = sum(unreadable.values())
    words = [each for each in unreadable if _may_stand_in(each)]
    remedies: list[Parts] = []
    if cell in words and len(words) <= FEW_STAND_INS:
        remedies += _remedies_for_words(reader, field, column, parsed, words)
    else:
        remedies.append(("Correct it." if count == 1 else "Correct them.",))
    skip = wording.skip_row(column, cell) if count == 1 else None
    if skip is not None:
        remedies.append(("If the row is not data, use ", skip, "."))
    if reader.learning:
        as_labels = Setting("kinds", "categorical", column.name)
        remedies.append(("To read the column as labels, use ", as_labels, "."))
    coerce = wording.setting(field, column, "coerce", True)
    remedies.append((f"To give up {counted(count, 'cell')} of it as missing, use ", coerce, "."))
    return remedies


def _may_stand_in(cell: Any) -> bool:
    """A cell with a digit is a value that went wrong, such as `1B`, `<5` or `2024-02-30`."""
    if not isinstance(cell, str) or len(cell) > _MAX_STAND_IN_LENGTH:
        return False
    return bool(text.is_stand_in(cell)) or not text.has_digit(cell)


def _remedies_for_words(
    reader: Reader, field: Readable, column: Column, parsed: Parsed, words: Sequence[str]
) -> list[Parts]:
    """One setting serves all the columns that have these words."""
    setting, counts = reader.policy.wording.holes(reader.parsed, words)
    cells = counted(sum(counts.values()), "cell")
    if len(counts) > 1:
        cells += f" in {counted(len(counts), 'column')} ({listed(counts)})"
    means = "it means" if len(words) == 1 else f"{listed(words)} mean"
    as_missing = (f"If {means} no value, use ", setting, f", which makes {cells} missing.")
    zeros = [word for word in words if word.lower() in text.MAYBE_ZERO]
    if field.family != "number" or not zeros:
        return [as_missing]
    as_zero = (f"If {listed(zeros[:1])} means 0, write 0 in its place.",)
    return [as_zero, as_missing] if is_currency(parsed.unit) else [as_missing, as_zero]
