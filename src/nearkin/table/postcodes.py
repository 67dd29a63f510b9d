"""Postcodes that are written as numbers, and are labels all the same."""

import re
from collections.abc import Hashable, Iterable

import numpy as np

from nearkin.runtime.arrays import Floats
from nearkin.table.text import SPACES, name_words

# Such as zipcode, "ZIP CODE" and billing_zip, but not "income by postcode" or population_zip.
_OWNERS = (
    "home|work|billing|shipping|mailing|delivery|address|customer|client|patient|provider|property"
    "|site|store|origin|dest|destination|pickup|dropoff"
)
_NAME = re.compile(
    r"((?!.*\b(by|per|in|of|to)\b)(.* )?(zip|post|postal|pin) ?(code|cd)"
    rf"|((.* )?({_OWNERS}) ?)?(zip|plz|postleitzahl)) ?[0-9]?"
)
# A spreadsheet's number format reaches postcodes too, and makes 98,030 of them.
_GROUPED = re.compile(r"([1-9][0-9]{0,2})[,.' \xa0\u202f]([0-9]{3})")


def is_postcode_name(name: Hashable) -> bool:
    return _NAME.fullmatch(name_words(str(name))) is not None


def have_postcode_form(values: Floats) -> bool:
    """Whether numbers are whole, and most have three to eight digits: 0 may stand for unknown."""
    is_formed = (values >= 100) & (values < 1e8)
    return bool(2 * is_formed.sum() > len(values) and (values == np.floor(values)).all())


def ungrouped(cells: Iterable[object]) -> dict[str, str]:
    """For each text that has a mark between its thousands, its digits alone."""
    texts = (cell for cell in cells if isinstance(cell, str))
    matches = ((cell, _GROUPED.fullmatch(cell.strip(SPACES))) for cell in texts)
    return {cell: match[1] + match[2] for cell, match in matches if match}
