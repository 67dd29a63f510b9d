"""Recognising rows of totals: by their arithmetic, in any language, and by a few usual names."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np
import polars as pl

from nearkin.files.source import Block
from nearkin.runtime.arrays import Bools, Floats

# Averages, and totals above subtotals, are no sum of the other rows.
TOTAL_NAME = re.compile(
    r"((grand |sub)?totals?|sum(me)?|insgesamt|gesamt(summe|ergebnis)?|average|avg|mean)"
    r"(\s*[:(0-9].*)?",
    re.IGNORECASE,
)
_AMOUNT = r"^[^\pL\d]*\d[^\pL]*(\pL{1,3}\.?\s*)?$"
_ROWS, _COLUMNS = 200, 100  # how many are looked at before anything is added up
_MAX_TOTALS = 3  # at the bottom, a sum may have an average or a count below it
_MAX_MIXED_CELLS = 100_000  # in a longer table, a balance is nearly always larger than any part
_ROUNDING = 0.005
# The odds against a chance match that make a total of a row with a label or a gap, or with neither.
_ODDS = {True: 30, False: 10_000}


def count_totals(block: Block, again: Callable[[], Iterable[Block]] | None, *, top: bool) -> int:
    """Return how many rows at one end of a table are totals.

    `block` holds that end. If it is not the whole table, `again` reads all of it once more.
    """
    height, names = block.cells.height, block.cells.columns[:_COLUMNS]
    end = block.part(0 if top else max(0, height - _ROWS), _ROWS)
    cells, lines = end.cells[:, :_COLUMNS], end.lines
    if not top:  # From here on, the rows in doubt come first.
        cells, lines = cells.reverse(), lines.reverse()
    most = min(1 if top else _MAX_TOTALS, height - 1)
    amounts = _amounts(cells)
    for count in range(most, 0, -1):
        row, line = count - 1, lines[count - 1]
        totals, others = amounts[:, row], amounts.copy()
        # The total may stand at the far end too, and is no part of itself.
        others[:, -1][others[:, -1] == totals] = others[:, row] = np.nan
        parts = others[:, count:]
        # Nearly every row of data fails here, since it is no larger than a few others together.
        size, largest = np.abs(totals), np.nanmax(np.abs(others), axis=1, initial=0)
        suspects = size > largest
        is_large = size >= (1 - _ROUNDING) * np.abs(np.nansum(parts, axis=1))
        suspects &= is_large | (_has_both_signs(parts) & (size > 2 * largest))
        suspects &= (np.abs(parts) > 0).sum(axis=1) >= 2
        if not (positions := np.flatnonzero(suspects.any(axis=0))).size:
            continue
        sums, counts = np.zeros((2, *totals.shape))
        ends = []
        for other in again() if again else [block]:
            inward = other.lines > line if top else other.lines < line
            more = _amounts(other.cells[[names[p] for p in positions]].filter(inward))
            sums[:, positions] += np.nansum(more, axis=1)
            counts[:, positions] += (np.abs(more) > 0).sum(axis=1)
            filled = np.flatnonzero(~np.isnan(more).all(axis=(0, 2)))
            ends += [more[:, at] for at in (*filled[:1], *filled[-1:])]
        is_copy = ends[-1 if top else 0] == totals[:, positions]
        sums[:, positions] -= np.where(is_copy, totals[:, positions], 0)
        counts[:, positions] -= is_copy
        if _is_sum(cells, row, totals, parts, np.where(suspects, sums, np.nan), counts):
            return count
    count = next((row for row in range(most) if not _is_named(cells, row)), max(0, most))
    if count < most and again is None:
        whole = block.cells[:, :_COLUMNS] if top else block.cells[:, :_COLUMNS].reverse()
        count += _is_balance(whole[count:], amounts[:, count:])
    return count


def _is_balance(cells: pl.DataFrame, amounts: Floats) -> bool:
    """Whether the first row is the sum of gains and losses, which may be as small as any of them.

    So it must have a label unlike the others', and most of its figures must be exact sums.
    `amounts` are those of the first rows.
    """
    is_amount = ~np.isnan(amounts[:, 0]).all(axis=0)
    is_mixed = is_amount & _has_both_signs(amounts[:, 1:]).any(axis=0)
    if not 0 < is_mixed.sum() * cells.height <= _MAX_MIXED_CELLS:
        return False
    labels = (cells[:_ROWS, at] for at in np.flatnonzero(~is_amount).tolist())
    if not any(_is_own(label_forms(each), 0) for each in labels):
        return False
    every = _amounts(cells[:, np.flatnonzero(is_mixed).tolist()])
    totals, parts = every[:, 0], np.nan_to_num(every[:, 1:])
    sums, counts = parts.sum(axis=1), np.count_nonzero(parts, axis=1)
    odds = np.zeros(totals.shape)
    for mark, at in zip(
        *np.nonzero(np.abs(totals - sums) <= _ROUNDING * np.abs(sums) + 1e-6), strict=True
    ):
        odds[mark, at] = _odds(
            totals[mark, at], parts[mark, :, at], sums[mark, at], counts[mark, at]
        )
    best = odds.max(axis=0)
    return bool(
        2 * np.count_nonzero(best) > is_amount.sum() and best[best > 0].prod() >= _ODDS[True]
    )


def label_forms(labels: pl.Series) -> pl.Series:
    """Return labels with each word that has a digit made 0, so that A16 and A17 have one form."""
    return labels.fill_null("").str.strip_chars().str.replace_all(r"\S*\d\S*", "0")


def _has_both_signs(parts: Floats) -> Bools:
    return np.asarray((parts > 0).any(axis=1) & (parts < 0).any(axis=1))


def first_subtotals(block: Block) -> list[int]:
    """Return the lines of two rows that each add up their group, if the table starts so."""
    cells = block.cells[:_ROWS, :_COLUMNS]
    amounts = _amounts(cells)
    # Subtotals that stand above their groups may have a grand total above them.
    for start, is_above in (0, False), (0, True), (1, True):
        found = list(islice(_subtotals(cells, amounts, start, is_above), 2))
        if len(found) == 2:
            return block.lines.gather(found).to_list()
    return []


def _subtotals(cells: pl.DataFrame, amounts: Floats, start: int, is_above: bool) -> Iterator[int]:
    """Yield the row that adds up each group from `start` on, until a group has none."""
    while start + 1 < cells.height:
        # Along the second axis lie the groups of 1, 2, 3, ... rows that could come next.
        parts = amounts[:, start + 1 :] if is_above else amounts[:, start:-1]
        totals = amounts[:, [start] * parts.shape[1]] if is_above else amounts[:, start + 1 :]
        sums, counts = np.nancumsum(parts, axis=1), np.cumsum(np.abs(parts) > 0, 1, np.float64)
        is_near = (np.abs(totals - sums) <= _ROUNDING * np.abs(sums)) & (sums != 0)
        if is_near[:, 0].any() and np.array_equal(totals[:, 0], parts[:, 0], equal_nan=True):
            start += 2  # a group of one row, which proves nothing
            continue
        is_near &= counts >= 2
        # With so many rows to try, one column of many may well match by chance.
        n_near, n_filled = (each.any(axis=0).sum(axis=1) for each in (is_near, np.abs(totals) > 0))
        for last in np.flatnonzero(3 * n_near >= np.maximum(1, n_filled)).tolist():
            row = start if is_above else start + last + 1
            near = np.where(is_near[:, last], sums[:, last], np.nan)
            group = totals[:, last], parts[:, : last + 1], near, counts[:, last]
            # A group may end anywhere, and sums of both signs pass the same value many times.
            if _is_sum(cells, row, *group, tries=last**2):
                break
        else:
            return
        yield row
        start += last + 2


def _is_sum(
    cells: pl.DataFrame,
    row: int,
    totals: Floats,
    parts: Floats,
    sums: Floats,
    counts: Floats,
    tries: int = 1,
) -> bool:
    """Whether a row's `totals` agree with the `sums` that are given better than chance explains."""
    odds = np.zeros(sums.shape)
    for mark, at in zip(*np.nonzero(~np.isnan(sums)), strict=True):
        odds[mark, at] = _odds(
            totals[mark, at], parts[mark, :, at], sums[mark, at], counts[mark, at]
        )
    is_amount = ~np.isnan(totals).all(axis=0)
    labels = (cells[:, at] for at in np.flatnonzero(~is_amount).tolist())
    is_labelled = any(_is_own(each, row) or TOTAL_NAME.fullmatch(each[row]) for each in labels)
    return bool(odds.max(axis=0).sum() >= _ODDS[is_labelled] * tries * is_amount.sum())


def _amounts(cells: pl.DataFrame) -> Floats:
    """Return the cells as numbers, read with a decimal point and with a decimal comma."""
    text = pl.concat(cells.get_columns())
    # All else, such as a currency or a thousands separator, does not matter to a sum.
    signed = text.str.extract(_AMOUNT, 0).str.replace_all(r"[(\u{2212}]", "-")
    point = signed.str.replace_all(r"[^0-9.-]", "")
    comma = signed.str.replace_all(r"[^0-9,-]", "").str.replace(",", ".", literal=True)
    readings = [point.fill_null(text), comma]
    values = np.array([each.cast(pl.Float64, strict=False).to_numpy() for each in readings])
    values[~(np.abs(values) < 1e100)] = np.nan
    return values.reshape(2, cells.width, cells.height).transpose(0, 2, 1)


def _odds(total: float, parts: Floats, exact: float, count: float) -> float:
    """Return rough odds against `total` being so near to the `exact` sum of `count` by chance.

    Of n like values, a further one is as large as their sum about once in n! tables, and it then
    hits the sum about once in as many as it has steps of the column's grain. A small sum of both
    signs could have been any within about the parts' Euclidean norm.
    """
    parts = parts[np.abs(parts) > 0]
    grain = math.gcd(*(round(value * 1e6) for value in (total, *parts))) / 1e6
    error, norm = abs(total - exact), math.hypot(*parts)
    # Published figures are often rounded one by one.
    if not grain or error > max(min(count * grain / 2, _ROUNDING * abs(total)), 1e-9 * norm):
        return 0
    has_one_sign = bool((parts > 0).all() or (parts < 0).all())
    if not has_one_sign and abs(total) <= np.abs(parts).max():
        return norm / (grain + 2 * error)
    rarity = math.factorial(min(int(count), 10)) if has_one_sign else count
    return rarity * abs(total) / (grain + 2 * error)


def _is_own(column: pl.Series, row: int) -> bool:
    """Whether the cell is no category: it is empty, or only the far end may have its text too."""
    texts = column.fill_null("").str.strip_chars()
    return not texts[row] or bool((texts[: max(row + 1, len(texts) - 1)] == texts[row]).sum() == 1)


def _is_named(cells: pl.DataFrame, row: int) -> bool:
    for position, cell in enumerate(cells.row(row)):
        if cell and cell.strip():
            return bool(TOTAL_NAME.fullmatch(cell.strip())) and _is_own(cells[:, position], row)
    return False
