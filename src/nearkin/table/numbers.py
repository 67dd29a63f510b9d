"""Numbers as people write them: with either decimal mark, grouped, and with signs beside them."""

import re
from collections import Counter
from collections.abc import Sequence
from math import nan
from typing import NamedTuple

import numpy as np

from nearkin.runtime.arrays import Array, Floats, Ints

# Unicode's currency signs.
_SIGN = (
    "[$\xa2-\xa5\u058f\u060b\u09f3\u0e3f\u17db\u20a0-\u20c0\ufdfc\uff04\uffe0\uffe1\uffe5\uffe6]"
)
_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR"
CURRENCY = rf"(?:[A-Z]{{0,2}}{_SIGN}|(?:{_CODES}|kr\.?|Fr\.) )"
UNIT = rf"(?: ?(?:{_SIGN}|%)| (?:[^\W\d_]|°)(?:[^\W\d_]|[/²³.]){{0,9}})"
# Beside these, 303,449 is no fraction. Beside the euro it may be the price of a litre.
POINT_CURRENCIES = ("$", "US$", "USD", "£", "GBP", "¥", "JPY", "CNY", "₹", "INR", "A$", "AUD")

_MEASURES = re.compile(
    r"[kcmµ]?(g|m[²³]?|l|w|wh|v|hz)|[kmgt]b|t|lbs?|oz|ft|in|mi|sq(ft|m)|ha|km/h|mph|hp|cc|°[cf]?",
    re.IGNORECASE,
)

# Leading zeros, or more digits than a number can keep.
CODE = r"0[0-9]+(\.[0-9]+)?|[0-9]{19,}"
is_code = re.compile(CODE).fullmatch
is_amount = re.compile(rf"[-+(]?{_SIGN}? ?-?[0-9][0-9., ]*({_SIGN}|%)?\)?").fullmatch

# Full-width digits and marks, and the typographer's minus, apostrophe and spaces.
_LOOKALIKES = str.maketrans(
    "".join(chr(0xFF10 + digit) for digit in range(10))
    + "\uff0e\uff0c\uff0d\uff0b\uff05\u2212\u2013\u2019\xa0\u2009\u202f",
    "0123456789.,-+%--'   ",
)
# A cell's shape has 9 for each digit but 0.
_SHAPE = bytes.maketrans(b"12345678", b"99999999")
_DECORATED = re.compile(
    rf"(?P<open>\(?)(?P<sign>[+-]?)(?: ?(?P<before>{CURRENCY}) ?(?P<inner>[(+-]?))?"
    r"(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9.,])?(?P<exponent>[eE][+-]?[0-9]+)?)"
    r"(?:(?<=[.,])[-\u2014]{1,2})?"  # The dash of 12,- stands for no cents, and is no minus.
    rf"(?P<end>[-)]?)(?P<after>{UNIT})?(?P<close>\)?)"
)
# A spreadsheet's accounting formats write 0 as a dash: beside a currency, or padded just so.
_ACCOUNTING_ZERO = re.compile(rf"(?:(?P<before>{CURRENCY}) *-\?*|- *(?P<after>{_SIGN}))")
PADDED_ZERO = " -   "


def _pattern(decimal: str, group: str) -> re.Pattern[str]:
    """The digits of a number with this decimal mark, grouped by thousands or India's lakhs."""
    thousands = "|".join(rf"[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+" for mark in (group, " ", "'"))
    lakhs = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if group == "," else ""
    whole = rf"(?:[0-9]+|{thousands}{lakhs})"
    fraction = rf"{decimal}[0-9]"
    scientific = rf"(?:[0-9]+|[0-9]*{fraction}+)(?:[eE][+-]?[0-9]+)?"
    return re.compile(rf"{whole}(?:{fraction}*)?|{scientific}")


_DIGITS = {"point": _pattern(r"\.", ","), "comma": _pattern(",", r"\.")}
# For `bytes.translate`: what to swap and what to drop, so that `float` reads the digits.
_TO_FLOAT = {"point": (None, b", '"), "comma": (bytes.maketrans(b",", b"."), b". '")}
# No float needs more characters.
_MAX_LENGTH = 400


class _Format(NamedTuple):
    """What cells of one shape share.

    `digits` are the bytes of the number itself, and `marks` the decimal marks that suit them.
    """

    digits: slice
    marks: list[str]
    sign: int
    unit: str | None
    is_zero: bool


def parse_numbers(texts: Sequence[str], counts: Ints) -> tuple[dict[str, Floats], str | None]:
    """Read trimmed texts with a decimal point and with a decimal comma, NaN where that fails.

    Also returns the currency, percent sign or unit that most rows have. A cell with another one
    is not read.
    """
    cells = [
        (text if text.isascii() else text.translate(_LOOKALIKES)).encode(errors="replace")
        for text in texts
    ]
    # The patterns are slow, and a million cells have only a few hundred shapes.
    shapes: dict[bytes, int] = {}
    shape_of = [shapes.setdefault(cell.translate(_SHAPE), len(shapes)) for cell in cells]
    formats = [_format(shape.decode()) for shape in shapes]
    rows_of_shape = np.bincount(np.array(shape_of, np.int64), counts)
    unit, formats = _in_one_unit(formats, rows_of_shape)
    # Moving the point in the text gives exactly the number that 0.123 does; dividing may not.
    shift = b"e-2" if unit == "%" else b""
    readings = {}
    for mark, (swapped, dropped) in _TO_FLOAT.items():
        suited = [form if form and mark in form.marks else None for form in formats]
        values = np.array(
            [
                form.sign * float(cell[form.digits].translate(swapped, dropped) + shift or b"0")
                if form
                else nan
                for cell, form in zip(cells, map(suited.__getitem__, shape_of), strict=True)
            ]
        )
        readings[mark] = np.where(np.isinf(values), nan, values)
    return readings, unit


def is_word_unit(unit: str | None) -> bool:
    """Whether a unit is a word, such as kg or stars, and not a currency or a percent sign."""
    return unit is not None and unit != "%" and not is_currency(unit)


def is_measure(unit: str | None) -> bool:
    """Whether a unit is a common one of length, area, volume, mass, speed, power or data."""
    return unit is not None and _MEASURES.fullmatch(unit) is not None


def singular(unit: str | None) -> str | None:
    """A unit without the s of a plural, so that `1 day` suits `2 days`. The unit ms has none."""
    return unit.removesuffix("s") if unit and len(unit) > 2 else unit


def is_currency(unit: str | None) -> bool:
    return unit is not None and re.match(CURRENCY, f"{unit} ") is not None


def _format(shape: str) -> _Format | None:
    if len(shape) > _MAX_LENGTH:
        return None
    if zero := _ACCOUNTING_ZERO.fullmatch(shape):
        currency = (zero["before"] or zero["after"]).strip()
        return _Format(slice(0), list(_DIGITS), 1, currency, is_zero=True)
    match = _DECORATED.fullmatch(shape)
    if match is None or (match["before"] and match["after"]):
        return None
    signs = "".join(filter(None, match.group("open", "sign", "inner", "end", "close")))
    unit = (match["before"] or match["after"] or "").strip() or None
    if signs not in ("", "+", "-", "()") or (unit == "%" and match["exponent"]):
        return None
    digits = match["digits"]
    start = len(shape[: match.start("digits")].encode())
    marks = [mark for mark, pattern in _DIGITS.items() if pattern.fullmatch(digits)]
    sign = -1 if signs in ("-", "()") else 1
    return _Format(slice(start, start + len(digits)), marks, sign, unit, "9" not in digits)


def _in_one_unit(
    formats: list[_Format | None], counts: Array
) -> tuple[str | None, list[_Format | None]]:
    """The commonest unit, and the formats less those that are in another. Zero suits any."""
    rows: Counter[str | None] = Counter()
    for form, count in zip(formats, counts, strict=True):
        if form and (form.unit or not form.is_zero):
            rows[form.unit] += int(count)
    for plural in [each for each in rows if singular(each) != each]:
        rows[plural] += rows.pop(singular(plural), 0)
    unit = max(sorted(filter(None, rows)), key=rows.__getitem__, default=None)
    # A currency may be left off. Beside 5% or 5 million, though, a bare 5 is another quantity.
    is_money = is_currency(unit)
    if not is_money and rows[None] >= rows[unit]:
        unit = None

    def suits(form: _Format) -> bool:
        if form.unit is None:
            return unit is None or is_money or form.is_zero
        return singular(form.unit) == singular(unit)

    return unit, [form if form and suits(form) else None for form in formats]
