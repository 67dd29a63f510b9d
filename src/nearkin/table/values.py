"""Reading text as numbers, times or booleans, and refusing the cells that are none."""

from typing import Any

import numpy as np

from nearkin.runtime.messages import listed, quoted, warn
from nearkin.table import dates, text
from nearkin.table.advice import refusal
from nearkin.table.columns import Column
from nearkin.table.conventions import learned_convention, settled_values
from nearkin.table.notation import Notation
from nearkin.table.numbers import singular
from nearkin.table.parsing import Parsed, is_absent
from nearkin.table.policy import Readable
from nearkin.table.reader import Reader
from nearkin.table.short_times import completed


def read_values(
    reader: Reader, field: Readable, column: Column, parsed: Parsed
) -> tuple[Notation, Column]:
    """A parsed column's notation and its values."""
    values = settled_values(reader, field, column, parsed)
    if not reader.learning and singular(parsed.unit) != singular(field.notation.unit):
        _compare_units(reader, field, column, parsed)
    notation, values = completed(reader, field, column, parsed, values)
    unread = parsed.where(np.isnan(values))
    unread.pop("", None)
    if unread:
        _check_unread(reader, field, column, parsed, unread)
    if field.family == "number":
        _note_dashes(reader, column, parsed.where(values == 0))
    if field.family == "date" and any(dates.is_serial(str(cell)) for cell in parsed.cells[:99]):
        reader.note(column, f"read the numbers in {quoted(column.name)} as a spreadsheet's dates")
    if reader.learning:
        learned = learned_convention(reader, field.with_notation(notation))
        notation = learned.but(unit=parsed.unit or notation.unit)
    return notation, parsed.column(values)


def _compare_units(reader: Reader, field: Readable, column: Column, parsed: Parsed) -> None:
    """Refuse another unit than the training table's, and point out a lone percent sign."""
    unit = field.notation.unit
    wording = reader.policy.wording
    if parsed.unit and unit:
        raise wording.error(
            column,
            next((cell for cell in parsed.cells if parsed.unit in str(cell)), parsed.cells[0]),
            f"is in {parsed.unit}, but the first {wording.noun}'s column was in {unit}.",
            "Convert the column, or remove the signs if they mean the same.",
        )
    if "%" not in (parsed.unit, unit):
        return
    nonzero = parsed.where(np.abs(parsed.best) > 0)
    if not any(isinstance(cell, str) for cell in nonzero):
        return
    notice = (
        f"one of the two {wording.noun}s has percent signs in {quoted(column.name)}; "
        "25% is read as 0.25, and 25 as 25"
    )
    if reader.policy.has_notices:
        reader.note(column, f"only {notice}")
    else:
        warn(f"Only {notice}.", column=column.name)


def _note_dashes(reader: Reader, column: Column, zeros: dict[Any, int]) -> None:
    dashes = {cell: count for cell, count in zeros.items() if not text.has_digit(str(cell))}
    if dashes:
        notice = f"read {listed(dashes)} in {quoted(column.name)} as 0, as accounts write it"
        reader.note(column, notice, n_cells=sum(dashes.values()))


def _check_unread(
    reader: Reader, field: Readable, column: Column, parsed: Parsed, unread: dict[Any, int]
) -> None:
    """Let the cells that gave no value be missing values, if they are meant as such."""
    notation = field.notation
    reader.evidence.missing_words.update(cell for cell in unread if is_absent(cell, ()))
    unreadable = {cell: n for cell, n in unread.items() if not is_absent(cell, notation.holes)}
    if unreadable and not notation.coerce:
        raise refusal(reader, field, column, parsed, unreadable)
    what = "unreadable cells" if unreadable else listed(sorted(unread))
    notice = f"read {what} in {quoted(column.name)} as missing values"
    reader.note(column, notice, n_cells=sum(unread.values()))
