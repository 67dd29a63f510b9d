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
from nearkin.table.numbers import is_amount, is_word_unit
from nearkin.table.parsing import Parsed

# Up to so many distinct values may be the levels of a category.
FEW_LEVELS = 20
# A column has no more ways than this to say that a value is missing.
FEW_STAND_INS = 3

# Digits with stray marks, or with letters that look like digits.
_is_mistyped = re.compile(r"(?=.*[0-9])[0-9OoIl.,;:'`?*]+").fullmatch
# Such as 1B, C536379, 12/3, 4a or D, but not the amount 10k.
_is_code = re.compile(
    r"(?![0-9.]+[kKmM]$)([A-Z./ -]*[0-9][0-9A-Z./ -]*|[a-z][0-9]+|[0-9]+[a-z]|[A-Za-z])"
).fullmatch
_is_lettered = re.compile(r"[A-Z]+[0-9]+|[0-9]+[A-Z]").fullmatch


def are_labels(family: str, parsed: Parsed, unread: Mapping[Any, int]) -> bool:
    """Whether the `unread` cells, which come with their counts, show that all cells are labels."""
    if family == "boolean":
        return True
    if _are_written_otherwise(family, parsed, unread):
        return False
    texts = {str(cell): count for cell, count in unread.items() if _is_meant(str(cell))}
    if family == "duration" or is_word_unit(parsed.unit):
        if _are_worded_levels(parsed, texts):
            return True
    elif family == "number" and texts and are_whole(parsed) and _are_codes(parsed, texts):
        return True
    return are_many(parsed, unread)


def are_whole(parsed: Parsed) -> bool:
    """Whether every cell that was read is a plain whole number."""
    return all(text.whole_number(str(cell)) for cell in compress(parsed.cells, parsed.is_read))


def are_many(parsed: Parsed, unread: Mapping[Any, int]) -> bool:
    """Whether the cells that were not read are too many to be slips or stand-ins."""
    n_read = parsed.n_rows_read
    n_unread = sum(unread.values())
    are_rare = 4 * n_unread <= n_read
    has_values = n_unread <= n_read or parsed.n_values > FEW_LEVELS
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


def _are_codes(parsed: Parsed, texts: Mapping[str, int]) -> bool:
    """For whole numbers: whether they are few levels beside `3+` or `rotary`, or are codes."""
    codes = list(filter(_is_code, texts))
    if parsed.n_values <= FEW_LEVELS:
        return parsed.values_repeat or bool(codes)
    n_lettered = sum(texts[code] for code in filter(_is_lettered, codes))
    return n_lettered > 1 or len(codes) > FEW_STAND_INS


def _are_worded_levels(parsed: Parsed, texts: Mapping[str, int]) -> bool:
    """Whether the cells are levels such as `1. Low` and `2. High`, or `1 star` and `5 stars`.

    The commonest word passes for a unit, so the cells with another word were not read. They are
    levels and not slips if they repeat, if they have its singular, or if that word belongs to one
    number only.
    """
    if parsed.n_values == 1:
        return any(map(text.has_digit, texts))
    if not texts or parsed.n_values > FEW_LEVELS:
        return False
    has_singular = any(f"{cell}s".endswith(f" {parsed.unit}") for cell in texts)
    return has_singular or (parsed.values_repeat and max(texts.values()) > 1)
