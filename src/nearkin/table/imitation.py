"""Writing a new number or date in the way that a column of text writes its others."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np

from nearkin.runtime.arrays import Floats
from nearkin.runtime.messages import InputError, collecting_warnings
from nearkin.table.columns import Column
from nearkin.table.fields import Field

Writer = Callable[[float], str]

_N_EXAMPLES = 100
_AMOUNT = re.compile(r"(\D*)(\d(?:.*\d)?)(\D*)")
_PARTS = re.compile(r"\d+|[^\W\d]+|\W+")
_DATE_PARTS = (
    *("{0:%Y}", "{0:%d}", "{0.day}", "{0:%m}", "{0.month}", "{0:%b}", "{0:%B}", "{0:%y}"),
    *("{0:%H}", "{0.hour}", "{0:%I}", "{0:%M}", "{0:%S}", "{0:%p}", "{0:%a}", "{0:%A}"),
)


def written_like(
    field: Field, values: Floats, cells: Sequence[Any], cell_values: Floats
) -> list[str | None]:
    """Encoded values as text like these `cells`, whose own values ascend.

    A text is None unless the field reads it back as its value.
    """
    spread = np.linspace(0, len(cells) - 1, min(len(cells), _N_EXAMPLES)).astype(int).tolist()
    examples = {
        cells[i].strip(): float(cell_values[i]) for i in spread if isinstance(cells[i], str)
    }
    write = None
    if examples and field.family == "number":
        write = _number_writer(field, list(examples))
    elif examples and field.family == "date":
        write = _date_writer(field, examples)
    if write is not None:
        texts = list(map(write, values.tolist()))
        with suppress(InputError), collecting_warnings():
            read = field.encode(Column(field.name, np.array(texts, object)), {}, [])
            are_same = np.isclose(read, values, rtol=1e-14, atol=0)
            return [
                text if is_same else None for text, is_same in zip(texts, are_same, strict=True)
            ]
    return [None] * len(values)


def _number_writer(field: Field, examples: list[str]) -> Writer | None:
    """The greatest example shows the unit and the mark between thousands."""
    amounts = list(filter(None, map(_AMOUNT.fullmatch, examples)))
    if not amounts:
        return None
    before, digits, after = amounts[-1].groups()
    point = "," if field.notation.decimal == "comma" else "."
    grouping = re.sub(r"\d", "", digits.partition(point)[0])[:1]
    min_decimals = min(len(amount[2].partition(point)[2]) for amount in amounts)
    scale = 100 if "%" in after else 1

    def write(value: float) -> str:
        plain = np.format_float_positional(abs(value) * scale, 15, fractional=False, trim="-")
        whole, _, decimals = plain.partition(".")
        whole = f"{int(whole):,}".replace(",", grouping)
        decimals = decimals.ljust(min_decimals, "0")
        sign = "-" if value < 0 else ""
        return sign + before.replace("-", "") + whole + (decimals and point + decimals) + after

    return write


def _date_writer(field: Field, examples: dict[str, float]) -> Writer | None:
    """Each part of the text is what most examples have there: a part of their date, or a word."""
    split = [(_PARTS.findall(text), field.cell(value)) for text, value in examples.items()]
    first, _ = split[0]
    alike = [(parts, date) for parts, date in split if len(parts) == len(first)]
    formats = [_part_format([(parts[i], date) for parts, date in alike]) for i in range(len(first))]
    return lambda value: "".join(formats).format(field.cell(value))


def _part_format(examples: list[tuple[str, datetime]]) -> str:
    literal = examples[0][0].replace("{", "{{").replace("}", "}}")

    def n_right(form: str) -> int:
        return sum(form.format(date) == part for part, date in examples)

    return max([*_DATE_PARTS, literal], key=n_right)
