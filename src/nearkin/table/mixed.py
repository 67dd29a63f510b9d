"""Whether a column that is only partly numbers or times holds values or labels.

It holds values if the cells that were not read are stand-ins for a missing value, or slips. Those
are then refused until they are settled. Text that is a level among few, or a code among codes,
makes it labels, and so does text in too many rows.
"""

import re
from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np

from nearkin.table import text
from nearkin.table.numbers import is_amount, is_measure, is_word_unit
from nearkin.table.parsing import Parsed

# Up to so many distinct values may be the levels of a category.
_FEW_LEVELS = 20
# A column has no more ways than this to say that a value is missing.
FEW_STAND_INS = 3
# Codes in fewer rows than one in so many are slips.
_ROWS_A_SLIP = 200

# Digits with stray marks or with letters that look like digits, a number with a remark in
# brackets, and a number in words.
_is_mistyped = re.compile(
    r"(?=.*[0-9])[0-9OoIl.,;:'`?*]+|[0-9]+ ?\(.*\)"
    r"|(?i:zero|one|two|three|four|five|six|seven|eight|nine|ten)"
).fullmatch
# Such as 1B, C536379 or 4a, but not the amount 10k.
_is_code = re.compile(r"[A-Z]+[-/ ]?[0-9]+[A-Z]*|[a-z][0-9]+|[0-9]+(?![kKmM]$)[A-Za-z]").fullmatch


def are_labels(family: str, parsed: Parsed, unread: Mapping[Any, int]) -> bool:
    """Whether the `unread` cells, which come with their counts, show that all cells are labels."""
    if family == "boolean":
        return True
    if _are_written_otherwise(family, parsed, unread):
        return False
    texts = {str(cell): count for cell, count in unread.items() if _is_meant(str(cell))}
    if texts and _may_be_labels(family, parsed):
        return _are_levels(parsed, texts) or _are_codes(parsed, texts) or are_many(parsed, unread)
    return are_many(parsed, unread)


def are_counted_levels(parsed: Parsed) -> bool:
    """Whether cells that were all read are few levels, such as `1 star` and `5 stars`."""
    if not _is_counted(parsed.unit) or parsed.n_values > _FEW_LEVELS:
        return False
    return any(f"{cell}s".endswith(f" {parsed.unit}") for cell in parsed.cells)


def are_whole(parsed: Parsed) -> bool:
    """Whether every cell that was read is a plain whole number."""
    return all(text.whole_number(str(cell)) for cell in compress(parsed.cells, parsed.is_read))


def are_many(parsed: Parsed, unread: Mapping[Any, int]) -> bool:
    """Whether the cells that were not read are too many to be slips or stand-ins."""
    n_read = parsed.n_rows_read
    n_unread = sum(unread.values())
    are_rare = 4 * n_unread <= n_read
    has_values = n_unread <= n_read or parsed.n_values > _FEW_LEVELS
    return not (are_rare or (len(unread) <= FEW_STAND_INS and has_values))


def _are_written_otherwise(family: str, parsed: Parsed, unread: Mapping[Any, int]) -> bool:
    """Amounts in two currencies, or with two conventions, are not labels however many there are."""
    are_amounts = family == "number" and all(is_amount(str(cell)) for cell in unread)
    if are_amounts and (parsed.unit or parsed.proof):
        return True
    is_read_somehow = ~np.isnan(list(parsed.readings.values())).all(axis=0)
    n_rows = parsed.n_rows_read + sum(unread.values())
    return bool(parsed.proof and parsed.counts[is_read_somehow].sum() == n_rows)


def _is_meant(cell: str) -> bool:
    """Whether a text is neither a stand-in nor a number that went wrong."""
    return not (text.is_stand_in(cell) or _is_mistyped(cell) or is_amount(cell))


def _is_counted(unit: str | None) -> bool:
    """Whether the word beside the numbers, such as stars or BHK, is no unit of measurement."""
    return is_word_unit(unit) and not is_measure(unit)


def _may_be_labels(family: str, parsed: Parsed) -> bool:
    """Fractions, money, measurements, dates and times of day are never levels or codes."""
    if family == "duration":
        return True
    return family == "number" and (_is_counted(parsed.unit) or are_whole(parsed))


def _are_levels(parsed: Parsed, texts: Mapping[str, int]) -> bool:
    """Whether there are few values, so that `3+`, `rotary` or `1 RK` is one more level.

    It may be a rare one. In a short table the values need not repeat, if the text is built as they
    are: `2. High` beside `1. Low`, whose word passed for a unit, or the boats `C` and `16`.
    """
    if parsed.n_values > _FEW_LEVELS:
        return False
    is_numbered = parsed.n_values == 1 and any(map(text.has_digit, texts))
    return (
        parsed.values_repeat
        or is_numbered
        or any(len(cell) == 1 or _is_code(cell) for cell in texts)
    )


def _are_codes(parsed: Parsed, texts: Mapping[str, int]) -> bool:
    """Whether codes such as `136A` are too many to be slips."""
    n_codes = sum(count for cell, count in texts.items() if _is_code(cell))
    return n_codes > max(1, parsed.n_rows_read / _ROWS_A_SLIP)
