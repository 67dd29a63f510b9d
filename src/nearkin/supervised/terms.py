"""The terms from which the trend is built: simple functions of one column each."""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.compiler import inline, kernel
from nearkin.table.kinds import QUANTITY_KINDS, SET_KINDS
from nearkin.table.rows import Rows, SetPool
from nearkin.table.schema import Schema

# A RAMP rises from 0 at `low` to 1 at `high`, and so does a LINE, which spans the whole column and
# more. The others are 1 where the cell is the level `low`, holds the member `low`, or is a hole.
RAMP, LINE, LEVEL, MEMBER, HOLE = range(5)

_MOST_RAMPS = 5  # for one column
_RAMP_BUDGET = 400  # for all columns together
_LEVEL_BUDGET = 300
_LEAST_COUNT = 2


class Terms(NamedTuple):
    """Arrays with an entry for each term. A hole in a number counts as `fills`."""

    shapes: Ints
    columns: Ints
    lows: Floats
    highs: Floats
    fills: Floats

    def take(self, chosen: Ints) -> "Terms":
        return Terms(*(part[chosen] for part in self))  # type: ignore[arg-type]


def choose_terms(schema: Schema, rows: Rows, columns: Ints) -> Terms:
    """Terms for these columns, chosen without any target."""
    n_numbers = sum(schema.used[j].kind in QUANTITY_KINDS for j in columns)
    n_ramps = int(np.clip(_RAMP_BUDGET // max(n_numbers, 1), 1, _MOST_RAMPS))
    terms: list[tuple[float, ...]] = []
    levels: list[tuple[int, int, int, float]] = []
    for j in columns:
        kind, cells = schema.used[j].kind, rows.values[:, j]
        present = cells[~np.isnan(cells)]
        if not len(present):
            continue
        if len(present) < len(cells):
            terms.append((HOLE, j, 0, 0, 0))
        if kind in QUANTITY_KINDS:
            terms += _number_terms(j, np.sort(present), n_ramps)
            continue
        if kind in SET_KINDS:
            present = np.concatenate([rows.sets.get(int(cell)) for cell in present])
        shape = MEMBER if kind in SET_KINDS else LEVEL
        codes, counts = np.unique(present, return_counts=True)
        varies = (counts >= _LEAST_COUNT) & (counts < len(cells))
        levels += [
            (-n, shape, j, code) for code, n in zip(codes[varies], counts[varies], strict=True)
        ]
    terms += [(shape, j, code, 0, 0) for _, shape, j, code in sorted(levels)[:_LEVEL_BUDGET]]
    shapes, owners, lows, highs, fills = np.array(terms, dtype=float).reshape(-1, 5).T.copy()
    return Terms(shapes.astype(np.int64), owners.astype(np.int64), lows, highs, fills)


def _number_terms(j: int, ascending: Floats, n_ramps: int) -> list[tuple[float, ...]]:
    """Ramps between quantiles, and a line that carries a drift on beyond the training range.

    Both end as far from the bulk of the values as that is wide, so that a wild value can neither
    flatten a term nor run away with the estimate.
    """
    last = len(ascending) - 1
    low, median, high = ascending[[last // 20, last // 2, last - last // 20]]
    fences = (low - (high - low), high + (high - low)) if low < high else ascending[[0, -1]]
    knots = np.unique(ascending[np.arange(n_ramps + 1) * last // n_ramps].clip(*fences))
    terms: list[tuple[float, ...]] = [
        (RAMP, j, knots[i], knots[i + 1], median) for i in range(len(knots) - 1)
    ]
    if ((ascending > knots[0]) & (ascending < knots[-1])).any():
        line = (LINE, j, *fences, median)
        return [*terms, line] if n_ramps > 1 else [line]
    return terms


@inline
def term_value(terms: Terms, t: int, cells: Floats, sets: SetPool) -> float:
    x, shape = cells[terms.columns[t]], terms.shapes[t]
    if shape <= LINE:
        x = terms.fills[t] if x != x else x
        return float(max(0.0, min(1.0, (x - terms.lows[t]) / (terms.highs[t] - terms.lows[t]))))
    if shape == MEMBER and x == x:
        for at in range(sets.starts[int(x)], sets.starts[int(x) + 1]):
            if sets.members[at] == terms.lows[t]:
                return 1.0
        return 0.0
    return 1.0 if (x != x if shape == HOLE else x == terms.lows[t]) else 0.0


@kernel
def _fill_terms(terms: Terms, values: Floats, sets: SetPool, out: Floats) -> None:
    for i in range(len(values)):
        cells = values[i]
        for t in range(len(terms.shapes)):
            out[i, t] = term_value(terms, t, cells, sets)


def term_matrix(terms: Terms, rows: Rows) -> Floats:
    out = np.empty((len(rows), len(terms.shapes)))
    _fill_terms(terms, rows.values, rows.sets, out)
    return out
