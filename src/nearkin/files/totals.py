"""Recognising rows of totals: by their arithmetic, in any language, and by a few usual names.

The file's decimal mark is not known yet, so each cell is read both with a point and with a comma.
Amounts of several rows are therefore arrays of shape (2, n_rows, n_columns), and those of one row
of shape (2, n_columns). A cell that is no amount is NaN.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from nearkin.files.source import Block
from nearkin.runtime.arrays import Bools, Floats, Ints

Reread: TypeAlias = Callable[[], Iterable[Block]]
"""Reads a table of several blocks once more, from its first row."""

# Averages, and totals above subtotals, are no sum of the other rows.
TOTAL_NAME = re.compile(
    r"((grand |sub)?totals?|sum(me)?|insgesamt|gesamt(summe|ergebnis)?|average|avg|mean)"
    r"(\s*[:(0-9].*)?",
    re.IGNORECASE,
)
_AMOUNT = r"^[^\pL\d]*\d[^\pL]*(\pL{1,3}\.?\s*)?$"
# This much of a table is looked at before anything is added up.
_SAMPLE_ROWS = 200
_SAMPLE_COLUMNS = 100
_MAX_TOTALS = 3  # At the bottom, a sum may have an average or a count below it.
_MAX_MIXED_CELLS = 100_000  # In a longer table, a balance is nearly always larger than any part.
_ROUNDING = 0.005  # A total may differ from the exact sum by this share.
# A row is a total if the odds against a chance match are this high. A label of its own, or an
# empty cell where the other rows have a label, is evidence too.
_MIN_ODDS = {"labelled": 30, "unlabelled": 10_000}


class _Comparison(NamedTuple):
    """One row's amounts beside the rows of which they may be the totals.

    Attributes
    ----------
    totals : ndarray of shape (2, n_columns)
    parts : ndarray of shape (2, n_rows, n_columns)
        Those rows, or the nearest of them.
    sums : ndarray of shape (2, n_columns)
        Of all those rows, and NaN where there is nothing to compare.
    counts : ndarray of shape (2, n_columns)
        How many amounts other than 0 are in each sum.
    """

    totals: Floats
    parts: Floats
    sums: Floats
    counts: Floats

    def odds(self) -> Floats:
        """For each column, the odds against a chance match under the better decimal mark."""
        odds = np.zeros(self.sums.shape)
        for mark, j in np.argwhere(~np.isnan(self.sums)):
            odds[mark, j] = _odds(
                self.totals[mark, j],
                self.parts[mark, :, j],
                self.sums[mark, j],
                self.counts[mark, j],
            )
        best: Floats = odds.max(axis=0)
        return best


def count_totals(block: Block, reread: Reread | None, *, top: bool) -> int:
    """Return how many rows at one end of a table are totals.

    `block` holds that end. If it is not the whole table, `reread` is given.
    """
    height = block.cells.height
    # From here on, the rows in doubt come first.
    cells = block.cells[:, :_SAMPLE_COLUMNS]
    if top:
        sample = cells.head(_SAMPLE_ROWS)
        lines = block.lines.head(_SAMPLE_ROWS)
        most = min(1, height - 1)
    else:
        sample = cells.tail(_SAMPLE_ROWS).reverse()
        lines = block.lines.tail(_SAMPLE_ROWS).reverse()
        most = min(_MAX_TOTALS, height - 1)
    amounts = _amounts(sample)

    # If a row is a sum, those between it and the table's end are totals too.
    for row in reversed(range(most)):
        totals = amounts[:, row]
        parts, is_suspect = _suspects(amounts, row)
        if not is_suspect.any():
            continue
        whole_table = [block] if reread is None else reread()
        sums, counts = _sum_inwards(whole_table, lines[row], totals, is_suspect, top=top)
        if _is_sum(sample, row, _Comparison(totals, parts, sums, counts)):
            return row + 1

    n_named = 0
    while n_named < most and _is_named_total(sample, n_named):
        n_named += 1
    if n_named < most and reread is None:
        inwards = cells if top else cells.reverse()
        if _is_balance(inwards[n_named:], amounts[:, n_named:]):
            return n_named + 1
    return n_named


def _suspects(amounts: Floats, row: int) -> tuple[Floats, Bools]:
    """Return the rows after this one, and where it is large enough to be their sum.

    Nearly every row of data fails here, since it is no larger than a few others together.
    """
    totals = amounts[:, row]
    others = amounts.copy()
    others[:, row] = np.nan
    # The total may stand at the far end too, and is no part of itself.
    far_end = others[:, -1]
    far_end[far_end == totals] = np.nan
    parts = others[:, row + 1 :]

    size = np.abs(totals)
    largest = np.nanmax(np.abs(others), axis=1, initial=0)
    reaches_sum = size >= (1 - _ROUNDING) * np.abs(np.nansum(parts, axis=1))
    may_be_balance = _has_both_signs(parts) & (size > 2 * largest)
    has_parts = _count_nonzero(parts) >= 2
    return parts, (size > largest) & (reaches_sum | may_be_balance) & has_parts


def _sum_inwards(
    blocks: Iterable[Block], line: int, totals: Floats, is_suspect: Bools, *, top: bool
) -> tuple[Floats, Floats]:
    """Return the suspects' sums and counts, over the rows from `line` to the table's far end."""
    columns = np.flatnonzero(is_suspect.any(axis=0))
    sums = np.zeros(totals.shape)
    counts = np.zeros(totals.shape)
    outer_rows = []
    for block in blocks:
        is_inward = block.lines > line if top else block.lines < line
        amounts = _amounts(block.cells[:, columns.tolist()].filter(is_inward))
        sums[:, columns] += np.nansum(amounts, axis=1)
        counts[:, columns] += _count_nonzero(amounts)
        filled = np.flatnonzero(~np.isnan(amounts).all(axis=(0, 2)))
        if len(filled):
            outer_rows += [amounts[:, filled[0]], amounts[:, filled[-1]]]
    # The same total at the far end is no part of the sum.
    far_end = outer_rows[-1] if top else outer_rows[0]
    is_copy = far_end == totals[:, columns]
    sums[:, columns] -= np.where(is_copy, totals[:, columns], 0)
    counts[:, columns] -= np.where(is_copy, 1, 0)
    return np.where(is_suspect, sums, np.nan), counts


def _is_named_total(cells: pl.DataFrame, row: int) -> bool:
    """Whether the row's first text is a name such as "Total", and no category of its column."""
    for position, cell in enumerate(cells.row(row)):
        if cell and cell.strip():
            is_named = TOTAL_NAME.fullmatch(cell.strip()) is not None
            return is_named and _is_own_label(cells[:, position], row)
    return False


def _is_balance(cells: pl.DataFrame, amounts: Floats) -> bool:
    """Whether the first row is the sum of gains and losses, which may be as small as any of them.

    So it must have a label unlike the others', and most of its figures must be exact sums.
    `amounts` are those of the first rows.
    """
    is_amount = ~np.isnan(amounts[:, 0]).all(axis=0)
    is_mixed = is_amount & _has_both_signs(amounts[:, 1:]).any(axis=0)
    mixed_columns = np.flatnonzero(is_mixed).tolist()
    if not 0 < len(mixed_columns) * cells.height <= _MAX_MIXED_CELLS:
        return False
    labels = [cells[:_SAMPLE_ROWS, j] for j in np.flatnonzero(~is_amount).tolist()]
    if not any(_is_own_label(label_forms(column), 0) for column in labels):
        return False

    all_amounts = _amounts(cells[:, mixed_columns])
    totals = all_amounts[:, 0]
    parts = np.nan_to_num(all_amounts[:, 1:])
    sums = parts.sum(axis=1)
    counts = _count_nonzero(parts).astype(np.float64)
    is_near = np.abs(totals - sums) <= _ROUNDING * np.abs(sums) + 1e-6
    odds = _Comparison(totals, parts, np.where(is_near, sums, np.nan), counts).odds()
    most_are_sums = 2 * np.count_nonzero(odds) > np.count_nonzero(is_amount)
    return bool(most_are_sums and odds[odds > 0].prod() >= _MIN_ODDS["labelled"])


def first_subtotals(block: Block) -> list[int]:
    """Return the lines of two rows that each add up their group, if the table starts so."""
    cells = block.cells[:_SAMPLE_ROWS, :_SAMPLE_COLUMNS]
    amounts = _amounts(cells)
    searches = [
        _subtotals(cells, amounts, start=0, is_above=False),
        _subtotals(cells, amounts, start=0, is_above=True),
        # Subtotals that stand above their groups may have a grand total above them.
        _subtotals(cells, amounts, start=1, is_above=True),
    ]
    for search in searches:
        rows = list(islice(search, 2))
        if len(rows) == 2:
            return block.lines.gather(rows).to_list()
    return []


def _subtotals(cells: pl.DataFrame, amounts: Floats, start: int, is_above: bool) -> Iterator[int]:
    """Yield the row that adds up each group from `start` on, until a group has none."""
    while start + 1 < cells.height:
        # Along the second axis lie the groups of 1, 2, 3, ... rows that could come next.
        if is_above:
            parts = amounts[:, start + 1 :]
            total_rows = [start] * parts.shape[1]
        else:
            parts = amounts[:, start:-1]
            total_rows = list(range(start + 1, cells.height))
        totals = amounts[:, total_rows]
        sums = np.nancumsum(parts, axis=1)
        counts = np.cumsum(np.abs(parts) > 0, axis=1, dtype=np.float64)
        is_near = (np.abs(totals - sums) <= _ROUNDING * np.abs(sums)) & (sums != 0)
        if is_near[:, 0].any() and np.array_equal(totals[:, 0], parts[:, 0], equal_nan=True):
            start += 2  # This is a group of one row, which proves nothing.
            continue
        is_near &= counts >= 2
        # With so many rows to try, one column of many may well match by chance.
        n_near = np.count_nonzero(is_near.any(axis=0), axis=1)
        n_filled = np.count_nonzero((np.abs(totals) > 0).any(axis=0), axis=1)
        for last in np.flatnonzero(3 * n_near >= np.maximum(1, n_filled)).tolist():
            near_sums = np.where(is_near[:, last], sums[:, last], np.nan)
            group = _Comparison(totals[:, last], parts[:, : last + 1], near_sums, counts[:, last])
            # A group may end anywhere, and sums of both signs pass the same value many times.
            if _is_sum(cells, total_rows[last], group, n_tries=last**2):
                yield total_rows[last]
                start += last + 2
                break
        else:
            return


def _is_sum(cells: pl.DataFrame, row: int, comparison: _Comparison, n_tries: int = 1) -> bool:
    """Whether a row's amounts agree with the sums better than chance explains in `n_tries`."""
    is_amount = ~np.isnan(comparison.totals).all(axis=0)
    labels = [cells[:, j] for j in np.flatnonzero(~is_amount).tolist()]
    is_labelled = any(
        _is_own_label(column, row) or TOTAL_NAME.fullmatch(column[row]) for column in labels
    )
    min_odds = _MIN_ODDS["labelled" if is_labelled else "unlabelled"]
    return bool(comparison.odds().sum() >= min_odds * n_tries * np.count_nonzero(is_amount))


def _odds(total: float, parts: Floats, exact: float, count: float) -> float:
    """Return rough odds against `total` being so near to the `exact` sum of `count` by chance.

    Of n like values, a further one is as large as their sum about once in n! tables, and it then
    hits the sum about once in as many as it has steps of the column's resolution. A small sum of
    both signs could have been any within about the parts' Euclidean norm.
    """
    parts = parts[np.abs(parts) > 0]
    millionths = [round(value * 1e6) for value in (total, *parts)]
    resolution = math.gcd(*millionths) / 1e6
    error = abs(total - exact)
    norm = math.hypot(*parts)
    # Published figures are often rounded one by one.
    rounding_error = min(count * resolution / 2, _ROUNDING * abs(total))
    if not resolution or error > max(rounding_error, 1e-9 * norm):
        return 0
    step = resolution + 2 * error
    if (parts > 0).all() or (parts < 0).all():
        return math.factorial(min(int(count), 10)) * abs(total) / step
    if abs(total) <= np.abs(parts).max():
        return norm / step
    return count * abs(total) / step


def _amounts(cells: pl.DataFrame) -> Floats:
    """Return the cells as numbers, read with a decimal point and with a decimal comma."""
    text = pl.concat(cells.get_columns())
    # All else, such as a currency or a thousands separator, does not matter to a sum.
    signed = text.str.extract(_AMOUNT, 0).str.replace_all(r"[(\u{2212}]", "-")
    point = signed.str.replace_all(r"[^0-9.-]", "")
    comma = signed.str.replace_all(r"[^0-9,-]", "").str.replace(",", ".", literal=True)
    readings = [point.fill_null(text), comma]
    values = np.array([each.cast(pl.Float64, strict=False).to_numpy() for each in readings])
    values[~(np.abs(values) < 1e100)] = np.nan  # Sums of larger ones could overflow.
    return values.reshape(2, cells.width, cells.height).transpose(0, 2, 1)


def _count_nonzero(amounts: Floats) -> Ints:
    """Count each column's amounts, without zeros and without the cells that are no amount."""
    return np.asarray(np.count_nonzero(np.abs(amounts) > 0, axis=1))


def _has_both_signs(amounts: Floats) -> Bools:
    return np.asarray((amounts > 0).any(axis=1) & (amounts < 0).any(axis=1))


def label_forms(labels: pl.Series) -> pl.Series:
    """Return labels with each word that has a digit made 0, so that A16 and A17 have one form."""
    return labels.fill_null("").str.strip_chars().str.replace_all(r"\S*\d\S*", "0")


def _is_own_label(column: pl.Series, row: int) -> bool:
    """Whether the cell is no category: it is empty, or only the far end may have its text too."""
    texts = column.fill_null("").str.strip_chars()
    if not texts[row]:
        return True
    before_far_end = texts[: max(row + 1, len(texts) - 1)]
    return bool((before_far_end == texts[row]).sum() == 1)
