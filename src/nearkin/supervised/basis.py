"""The trend's basis functions, or terms: linear splines of numbers, and indicators of the rest.

A number x gets a term for each interval [low, high] between two knots at its quantiles,

    clip((x - low) / (high - low), 0, 1).

Together they span the linear splines on those knots that are constant beyond them. A term's
coefficient is the curve's rise over its interval, so a ridge penalty is one on first differences,
as in Eilers and Marx (1996), Flexible smoothing with B-splines and penalties.

A number on a circle, such as an hour, gets sines and cosines instead.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nearkin.runtime.arrays import Floats, Ints, blocks
from nearkin.runtime.compiler import inline, kernel, natural
from nearkin.supervised.design import Design
from nearkin.supervised.terms import texts_of
from nearkin.table.expansion import occurrences
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema

# The shapes of terms.
SPLINE = 0  # a spline basis function, which rises from 0 at `low` to 1 at `high`
LINE = 1  # the same, but across the whole column and more
LEVEL = 2  # the cell is the level `low`
MEMBER = 3  # the cell's set holds the member `low`
MISSING = 4  # the cell is missing
WAVE = 5  # a cosine from 0 to 1, which peaks at `low` and next at `high`

RARE_SHARE = 0.01  # of the rows. A rarer level is held sparse, and is in no pair of terms.
_MAX_SPLINES = 5  # for one column
_MAX_HARMONICS = 4  # of one circle
_SPLINE_BUDGET = 400  # for all columns together
_LEVEL_BUDGET = 300
_MIN_COUNT = 2  # rows, for a level to get a term
_MIN_SPARSE_CELLS = 200_000  # that repay SciPy's overhead
_SPARSE_BLOCK = 2048
_BLOCK_ROWS = 256  # which stay in the cache while all their terms are made


class Terms(NamedTuple):
    """Arrays with an entry for each term. A missing number counts as `fills`."""

    shapes: Ints
    columns: Ints
    lows: Floats
    highs: Floats
    fills: Floats

    def take(self, chosen: Ints) -> "Terms":
        return Terms(
            self.shapes[chosen],
            self.columns[chosen],
            self.lows[chosen],
            self.highs[chosen],
            self.fills[chosen],
        )


class _Term(NamedTuple):
    """One entry of `Terms`."""

    shape: int
    column: int
    low: float = 0.0
    high: float = 0.0
    fill: float = 0.0


def choose_terms(schema: Schema, rows: Rows, columns: Ints) -> Terms:
    """Terms for these columns, chosen without any target."""
    numbers = [j for j in columns if schema.used[j].is_quantity]
    n_splines = int(np.clip(_SPLINE_BUDGET // max(len(numbers), 1), 1, _MAX_SPLINES))
    terms: list[_Term] = []
    levels: list[tuple[int, _Term]] = []  # under minus their counts, so the commonest sort first
    for j in columns:
        field = schema.used[j]
        cells = rows.values[:, j]
        present = cells[~np.isnan(cells)]
        if not len(present):
            continue
        if len(present) < len(cells):
            terms.append(_Term(MISSING, j))
        if j in texts_of(rows):  # whose terms are far too many, and have a ridge of their own
            continue
        if field.period:
            terms += _wave_terms(j, field.period, len(np.unique(present)), n_splines)
            continue
        if field.is_quantity:
            terms += _number_terms(j, np.sort(present), n_splines)
            continue
        shape = MEMBER if field.is_set else LEVEL
        codes, counts = np.unique(occurrences(field, cells, rows.sets)[1], return_counts=True)
        varies = (counts >= _MIN_COUNT) & (counts < len(cells))
        for code, count in zip(codes[varies], counts[varies], strict=True):
            levels.append((-count, _Term(shape, j, code)))
    commonest = sorted(levels)[:_LEVEL_BUDGET]
    terms += sorted(term for _, term in commonest)
    shapes, owners, lows, highs, fills = np.array(terms, dtype=float).reshape(-1, 5).T.copy()
    return Terms(shapes.astype(np.int64), owners.astype(np.int64), lows, highs, fills)


def _number_terms(j: int, ascending: Floats, n_splines: int) -> list[_Term]:
    """Splines between quantiles, and a line that carries a drift on beyond the training range.

    Both end as far from the bulk of the values as that is wide, so that a wild value can neither
    flatten a term nor run away with the estimate.
    """
    last = len(ascending) - 1
    low, median, high = ascending[[last // 20, last // 2, last - last // 20]]
    if low < high:
        lower_fence = low - (high - low)
        upper_fence = high + (high - low)
    else:
        lower_fence = ascending[0]
        upper_fence = ascending[-1]
    quantiles = ascending[np.arange(n_splines + 1) * last // n_splines]
    knots = np.unique(quantiles.clip(lower_fence, upper_fence))
    splines = [_Term(SPLINE, j, knots[i], knots[i + 1], median) for i in range(len(knots) - 1)]
    has_inner_values = ((ascending > knots[0]) & (ascending < knots[-1])).any()
    if not has_inner_values:
        return splines
    line = _Term(LINE, j, lower_fence, upper_fence, median)
    return [*splines, line] if n_splines > 1 else [line]


def _wave_terms(j: int, period: float, n_values: int, n_splines: int) -> list[_Term]:
    """Fourier terms, which join where the circle closes. Three harmonics give any weekly curve."""
    waves = []
    for harmonic in range(1, min(_MAX_HARMONICS, n_values // 2, n_splines) + 1):
        length = period / harmonic
        for peak in (0, length / 4):  # a cosine and a sine
            waves.append(_Term(WAVE, j, peak, peak + length))
    return waves


@kernel
def _fill_terms(terms: Terms, values: Floats, out: Floats) -> None:
    """`out` goes by term and then by row, so that each inner loop works on vectors of rows."""
    shapes, columns, lows, highs, fills = terms
    cells = np.empty(_BLOCK_ROWS)
    for first in range(0, len(values), _BLOCK_ROWS):
        n_rows = min(_BLOCK_ROWS, len(values) - first)
        for t in range(len(shapes)):
            if t == 0 or columns[t] != columns[t - 1]:
                for i in range(n_rows):
                    cells[i] = values[natural(first + i), natural(columns[t])]
            own = out[t, first : first + n_rows]
            _fill_term(shapes[t], lows[t], highs[t], fills[t], cells, own)


@inline
def _fill_term(
    shape: int, low: float, high: float, fill: float, cells: Floats, out: Floats
) -> None:
    for i in range(len(out)):
        x = cells[i]
        if shape <= LINE:
            rise = ((fill if x != x else x) - low) / (high - low)
            rise = rise if rise < 1 else 1.0
            out[i] = rise if rise > 0 else 0.0
        elif shape == LEVEL:
            out[i] = 1.0 if x == low else 0.0
        elif shape == MISSING:
            out[i] = 1.0 if x != x else 0.0
        elif shape == WAVE:
            turns = (x - low) / (high - low)
            out[i] = 0.5 if x != x else 0.5 + 0.5 * math.cos(2 * math.pi * turns)
        else:  # `term_matrix` marks the members
            out[i] = 0.0


def _held_members(terms: Terms, rows: Rows, j: int) -> tuple[Ints, Ints]:
    """Each term for a member of column j's sets, with each row that holds that member."""
    own = np.flatnonzero((terms.shapes == MEMBER) & (terms.columns == j))
    own = own[np.argsort(terms.lows[own])]
    present = np.flatnonzero(~np.isnan(rows.values[:, j]))
    owners, members = rows.sets.flatten(rows.values[present, j].astype(np.int64))
    found = own.take(np.searchsorted(terms.lows[own], members), mode="clip")
    has_term = terms.lows[found] == members
    return found[has_term], present[owners[has_term]]


def term_matrix(terms: Terms, rows: Rows) -> Floats:
    """The value of each term in each row. A term's values are adjacent (Fortran's order)."""
    out = np.empty((len(terms.shapes), len(rows)))
    _fill_terms(terms, rows.values, out)
    if len(rows.sets.members):
        for j in np.unique(terms.columns[terms.shapes == MEMBER]):
            out[_held_members(terms, rows, j)] = 1.0
    return out.T


def term_design(terms: Terms, rows: Rows) -> tuple[Terms, Design]:
    """The terms, with any sparse ones first, and their values."""
    shares = term_matrix(terms, rows.take(slice(_SPARSE_BLOCK))).mean(axis=0)
    is_rare = np.isin(terms.shapes, (LEVEL, MEMBER, MISSING)) & (shares < RARE_SHARE)
    rare = np.flatnonzero(is_rare)
    if len(rare) * len(rows) < _MIN_SPARSE_CELLS:
        return terms, Design(term_matrix(terms, rows))
    common = np.flatnonzero(~is_rare)
    rare_terms = terms.take(rare)
    parts = [
        sparse.csr_array(term_matrix(rare_terms, rows.take(block)) > 0)
        for block in blocks(len(rows), _SPARSE_BLOCK)
    ]
    design = Design(term_matrix(terms.take(common), rows), sparse.vstack(parts, "csr", float))
    return terms.take(np.append(rare, common)), design
