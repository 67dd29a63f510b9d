"""Settling a column's convention: a decimal point or comma, and the day or the month first.

The first of these decides: the column's own cells, the user or the training table, the table's
other columns, and the marks around the numbers. Without any, a cell in doubt is refused.
"""

from collections.abc import Iterable

import numpy as np

from nearkin.runtime.arrays import Floats
from nearkin.runtime.messages import InputError, quoted
from nearkin.table.columns import Column
from nearkin.table.notation import CONVENTION_OF, CONVENTIONS, Notation
from nearkin.table.numbers import POINT_CURRENCIES
from nearkin.table.parsing import Parsed
from nearkin.table.policy import Parts, Readable
from nearkin.table.reader import Reader

_OPPOSITES = {"point": "comma", "comma": "point", "day": "month", "month": "day"}


def observe_convention(reader: Reader, field: Readable, column: Column, parsed: Parsed) -> None:
    """Take in the convention that a column proves, before any column is settled."""
    proof = parsed.proof
    if proof is None:
        return
    # A single slip such as 01/13/2024 must not overrule the user.
    declared = _declared(reader, field) if field.family == "date" else None
    earlier = reader.evidence.conventions.setdefault(field.name, declared or proof)
    if earlier != proof and not declared:
        is_witness = np.isnan(parsed.readings[earlier]) & ~np.isnan(parsed.best)
        raise reader.policy.wording.error(
            column,
            parsed.cells[is_witness.argmax()],
            f"has {CONVENTIONS[proof]}, but earlier rows were read with {CONVENTIONS[earlier]}.",
            "Write the column in one way, or settle it with ",
            *_choices(reader, field, column, parsed),
        )
    reader.evidence.proven[field.family].add(proof)


def settled_values(reader: Reader, field: Readable, column: Column, parsed: Parsed) -> Floats:
    """The one reading of a column's distinct cells, from evidence or not at all."""
    readings = list(parsed.readings.values())
    one = readings[0]
    other = readings[-1]
    is_doubtful = (one != other) & ~(np.isnan(one) & np.isnan(other))
    if not is_doubtful.any():
        return one
    convention = _known(reader, field)
    if convention is None:
        convention = _inferred(reader, field, column, parsed.where(is_doubtful))
    if convention is None and parsed.unit in POINT_CURRENCIES:
        convention = "point"
    if convention is None:
        raise _doubt(reader, field, column, parsed, int(is_doubtful.argmax()))
    reader.evidence.conventions[field.name] = convention
    return parsed.readings[convention]


def learned_convention(reader: Reader, field: Readable) -> Notation:
    """A training column's notation, with the convention that later tables are to follow."""
    notation = field.notation
    if part := CONVENTION_OF.get(field.family):
        convention = _known(reader, field) or reader.evidence.unanimous(field.family)
        notation = notation.but(**{part: convention})
    if notation.decimal and reader.policy.separator is not None:
        notation = notation.but(separator=reader.policy.separator)
    return notation


def _known(reader: Reader, field: Readable) -> str | None:
    return reader.evidence.conventions.get(field.name) or _declared(reader, field)


def _declared(reader: Reader, field: Readable) -> str | None:
    """The convention that the user gave, or that the training table binds this one to."""
    policy = reader.policy
    own = field.notation.convention(field.family)
    if own and (reader.learning or policy.first_table_binds):
        return own
    return None if policy.given is None else policy.given.convention(field.family)


def _inferred(
    reader: Reader, field: Readable, column: Column, doubtful: Iterable[str]
) -> str | None:
    """The convention that the rest of the table suggests, with a note where that is a guess."""
    convention = reader.evidence.unanimous(field.family)
    witness = "other columns have"
    if convention is None and field.notation.separator in (None, reader.policy.separator):
        convention = field.notation.convention(field.family)
        witness = "the first file has"
    if field.family == "number" and _are_plain_decimals(reader, convention, doubtful):
        return "point"
    name = quoted(column.name)
    if convention is not None:
        notice = f"read {name} with {CONVENTIONS[convention]}, as {witness}; "
    elif field.family == "number" and reader.policy.separator == "," and not _hints_comma(reader):
        convention = "point"
        notice = f"read the commas in {name} as thousands separators; "
    else:
        return None
    part = CONVENTION_OF[field.family]
    remedy = reader.policy.wording.setting(field, column, part, _OPPOSITES[convention])
    reader.note(column, notice, remedy, " overrules that")
    return convention


def _are_plain_decimals(reader: Reader, suggested: str | None, doubtful: Iterable[str]) -> bool:
    """1.234 is as ordinary as a number gets, unless something hints at decimal commas."""
    if suggested == "comma" or any("," in cell for cell in doubtful):
        return False
    return suggested == "point" or not _hints_comma(reader)


def _hints_comma(reader: Reader) -> bool:
    # Where the decimal mark is a comma, spreadsheets separate cells by semicolons.
    return reader.policy.separator == ";" or "comma" in reader.evidence.proven["number"]


def _doubt(reader: Reader, field: Readable, column: Column, parsed: Parsed, i: int) -> InputError:
    """The refusal of the i-th distinct cell, for which nothing settles the convention."""
    ways = {name: values[i] for name, values in parsed.readings.items() if not np.isnan(values[i])}
    if len(ways) == 1:
        (only,) = ways
        problem = f"has {CONVENTIONS[only]}, but as many other cells do not."
    else:
        said = [f"{field.text_of(value)} ({CONVENTIONS[name]})" for name, value in ways.items()]
        problem = f"could be {' or '.join(said)}."
    choices = _choices(reader, field, column, parsed)
    return reader.policy.wording.error(column, parsed.cells[i], problem, "Use ", *choices)


def _choices(reader: Reader, field: Readable, column: Column, parsed: Parsed) -> Parts:
    part = CONVENTION_OF[field.family]
    setting = reader.policy.wording.setting
    one, other = parsed.readings
    return setting(field, column, part, one), " or ", setting(field, column, part, other), "."
