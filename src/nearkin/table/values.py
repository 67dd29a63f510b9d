"""Reading text as numbers, times or booleans, and refusing the cells that are none."""

from typing import Any

import numpy as np

from nearkin.runtime.messages import InputError, Setting, counted, listed, quoted, warn
from nearkin.table import dates
from nearkin.table.columns import Column
from nearkin.table.conventions import learned_convention, settled_values
from nearkin.table.notation import Notation
from nearkin.table.parsing import NOUNS, Parsed, is_absent
from nearkin.table.policy import Parts, Readable
from nearkin.table.reader import Reader


def read_values(
    reader: Reader, field: Readable, column: Column, parsed: Parsed
) -> tuple[Notation, Column]:
    """A parsed column's notation and its values."""
    values = settled_values(reader, field, column, parsed)
    notation = field.notation
    if not reader.learning and parsed.unit != notation.unit:
        _compare_units(reader, field, column, parsed)
    unread = parsed.where(np.isnan(values))
    unread.pop("", None)
    if unread:
        _check_unread(reader, field, column, unread)
    if field.family == "date" and any(dates.is_serial(str(cell)) for cell in parsed.cells[:99]):
        reader.note(column, f"read the numbers in {quoted(column.name)} as a spreadsheet's dates")
    if reader.learning:
        notation = learned_convention(reader, field).but(unit=parsed.unit or notation.unit)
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


def _check_unread(reader: Reader, field: Readable, column: Column, unread: dict[Any, int]) -> None:
    """Let the cells that gave no value be missing values, if they are meant as such."""
    notation = field.notation
    reader.evidence.missing_words.update(cell for cell in unread if is_absent(cell, ()))
    unreadable = {cell: n for cell, n in unread.items() if not is_absent(cell, notation.holes)}
    if unreadable and not notation.coerce:
        raise _refusal(reader, field, column, unreadable)
    what = "unreadable cells" if unreadable else listed(sorted(unread))
    notice = f"read {what} in {quoted(column.name)} as missing values"
    reader.note(column, notice, n_cells=sum(unread.values()))


def _refusal(
    reader: Reader, field: Readable, column: Column, unreadable: dict[Any, int]
) -> InputError:
    wording = reader.policy.wording
    cell = next(iter(unreadable))
    count = sum(unreadable.values())
    problem = f"is not {NOUNS[field.family]}"
    if reader.learning:
        problem += " like the rest of the column"
    else:
        problem += f", as the first {wording.noun} had here"
    if count > 1:
        problem += f" ({counted(count, 'such cell')})"
    *others, last = _remedies(reader, field, column, cell, count)
    remedy: list[str | Setting] = ["Correct it, or use "]
    for way in others:
        remedy += [*way, ", "]
    if others:
        remedy.append("or ")
    return wording.error(column, cell, f"{problem}.", *remedy, *last, ".")


def _remedies(
    reader: Reader, field: Readable, column: Column, cell: Any, count: int
) -> list[Parts]:
    wording = reader.policy.wording
    ways: list[Parts] = []
    if isinstance(cell, str) and len(cell) <= 40:
        ways.append((wording.setting(field, column, "holes", (cell,)), " if it means no value"))
    coerce = wording.setting(field, column, "coerce", True)
    ways.append((coerce, " to make all such cells missing values"))
    if reader.learning:
        ways.append((Setting("kinds", "categorical", column.name), " to read them as text"))
    skip = wording.skip_row(column, cell) if count == 1 else None
    if skip is not None:
        ways.append((skip, " if the row is not data"))
    return ways
