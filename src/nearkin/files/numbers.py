"""Numbers as people write them: with either decimal mark, grouped, and with signs beside them."""

import polars as pl

from nearkin.files.column import Parsed, blank, spread_sample

_CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR"
CURRENCY = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|(?:{_CODES}|kr\.?|Fr\.) )"
UNIT = r"(?: ?[\p{Sc}%]| [\p{L}°][\p{L}/²³.]{0,9})"
_LOOKALIKES = {
    **{chr(ord("\uff10") + digit): str(digit) for digit in range(10)},
    **dict(zip("\uff0e\uff0c\uff0d\uff0b\uff05\u2212\u2013\u2019", ".,-+%--'", strict=True)),
    **dict.fromkeys("\xa0\u2009\u202f", " "),
}


def _pattern(decimal: str, group: str) -> str:
    thousands = "|".join(rf"[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+" for mark in (group, " ", "'"))
    lakhs = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if group == "," else ""
    whole = rf"(?:[0-9]+|{thousands}{lakhs})"
    fraction = rf"{decimal}[0-9]"
    scientific = rf"(?:[0-9]+|[0-9]*{fraction}+)(?:[eE][+-]?[0-9]+)?"
    return rf"^[+-]?(?:{whole}(?:{fraction}*)?|{scientific})$"


_POINT, _COMMA = _pattern(r"\.", ","), _pattern(",", r"\.")


def parse_numbers(text: pl.Series, stored: pl.Series | None = None) -> Parsed:
    """Read the cells as numbers, with a decimal point and with a decimal comma.

    Parameters
    ----------
    text : polars.Series
        Trimmed cells.
    stored : polars.Series, optional
        Which of them a sheet stores as numbers; these are read as they are.
    """
    if stored is not None and stored.any():
        parsed = parse_numbers(blank(text, stored))
        known = blank(text, ~stored).cast(pl.Float64)
        readings = {mark: known.fill_null(values) for mark, values in parsed.readings.items()}
        return Parsed(readings, parsed.unit)
    text = text.str.replace_many(_LOOKALIKES) if text.str.contains(r"[^ -~]").any() else text
    unit = None
    if text.str.contains(r"^[+-]?[^0-9+-].*[0-9]|[0-9].*[^0-9]$").any():
        text, unit = _undecorated(text)
    point = blank(text, ~text.str.contains(_POINT)).str.replace_many([",", " ", "'"], [""] * 3)
    comma = blank(text, ~text.str.contains(_COMMA)).str.replace_many(
        list(". ',"), ["", "", "", "."]
    )
    if unit == "%":
        # Moving the point in the text gives exactly the number that 0.123 does; dividing may not.
        point, comma = point + "e-2", comma + "e-2"
    return Parsed({"point": _floats(point), "comma": _floats(comma)}, unit)


def _floats(text: pl.Series) -> pl.Series:
    values = text.cast(pl.Float64, strict=False)
    return blank(values, ~values.is_finite())


def parse_plain_numbers(cells: pl.Series) -> Parsed | None:
    """Take the short way, if all cells with a digit are numbers as a program writes them."""

    def reads_all(values: pl.Series) -> bool:
        return not cells.filter(values.is_null()).str.contains(r"\d").any()

    sample = spread_sample(cells)
    if not sample.str.contains("[.,]").any():
        whole = cells.cast(pl.Int64, strict=False)
        return Parsed({"": whole}) if reads_all(whole) else None
    for name, other, mark in (("point", "comma", "."), ("comma", "point", ",")):
        # A cell such as 0.25 shows that the mark does not group thousands.
        if sample.str.contains(rf"[{mark}]([0-9]{{1,2}}|[0-9]{{4,}})$|^-?0[{mark}]").any():
            if mark == "," and cells.str.contains(".", literal=True).any():
                return None
            values = _floats(cells if mark == "." else cells.str.replace(",", ".", literal=True))
            unmarked = blank(values, cells.str.contains(mark, literal=True))
            return Parsed({name: values, other: unmarked}) if reads_all(values) else None
    return None


def _undecorated(text: pl.Series) -> tuple[pl.Series, str | None]:
    """Remove the column's currency or unit. A cell with another one stays unreadable."""
    text = text.str.replace(r"^\(([^-]*[0-9][^-]*)\)$", "-$1").str.replace(
        r"^([^-]*[0-9])-$", "-$1"
    )
    before, after = rf"^([+-]?) ?({CURRENCY}) ?", rf"[0-9]({UNIT})$"
    units = text.str.extract(before, 2).fill_null(text.str.extract(after)).str.strip_chars()
    if units.null_count() == len(units):
        return text, None
    unit = units.drop_nulls().mode().sort()[0]
    marked = (units == unit).fill_null(False)
    bare = units.is_null() & text.str.contains("[1-9]").fill_null(False)
    # A currency may be left off. Beside 5% or 5 million, though, a bare 5 is another quantity.
    is_currency = pl.Series([f"{unit} "]).str.contains(f"^{CURRENCY}").item()
    if not is_currency and bare.sum() >= marked.sum():
        return text, None
    signed = text.str.replace(before, "${1}").str.strip_suffix(unit).str.strip_chars_end()
    text = signed.zip_with(marked, text).str.replace(r"^\((.*)\)$", "-$1")
    return (text if is_currency else blank(text, bare)), unit


def has_codes(text: pl.Series) -> bool:
    """Whether some cells have leading zeros, or more digits than a number can keep."""
    return text.str.contains(r"^\s*(0[0-9]+(\.[0-9]+)?|[0-9]{19,})\s*$").any()


def narrowed(values: pl.Series) -> pl.Series:
    """Return Int64 if every number is whole, so that 12.0 reads as 12 does, and else Float64."""
    if values.dtype.is_integer():
        whole = values.cast(pl.Int64, strict=False)
        return whole if whole.null_count() == values.null_count() else values.cast(pl.Float64)
    values = values.cast(pl.Float64).fill_nan(None)
    if (values == values.floor()).all() and (values.abs() < 2**53).all():
        return values.cast(pl.Int64)
    return values
