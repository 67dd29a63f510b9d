"""Columns that name repeated entities, such as customers, whose rows share their target.

The features then gain by recognising the entity, which helps only if later rows are of known ones.
"""

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.links import Link
from nearkin.supervised.targets import Target
from nearkin.supervised.trend import fit_trend
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema

_MIN_ENTITIES = 50
_MAX_ROWS_EACH = 50
_MIN_CORRELATION = 0.15
_SAMPLE_ROWS = 3000


def entity_column(
    schema: Schema, columns: Ints, rows: Rows, target: Target, units: Ints
) -> int | None:
    """Which of `columns` has the largest intraclass correlation, if any has a large one.

    It is that of the residuals from a trend of the other columns. Copies of a row count once.
    """
    known = np.flatnonzero(~np.isnan(target.values))
    known = known[np.unique(units[known], return_index=True)[1]]
    candidates = [
        j
        for j in columns
        if _repeats(
            rows.values[known, j], schema.used[j].is_label, schema.used[j].family == "number"
        )
    ]
    # Only those that go with the target itself are worth a trend.
    outputs = Link.of(target, known).standardised(target.outputs(known))
    candidates = [
        j
        for j in candidates
        if _correlation(rows.values[known, j], outputs, schema.used[j].is_label)
    ]
    if not candidates:
        return None
    sample = np.random.default_rng(0).permutation(len(known))[:_SAMPLE_ROWS]
    others = np.array(
        [j for j in columns if j not in candidates or not schema.used[j].is_label], np.int64
    )
    own, weights = rows.take(known[sample]), np.ones(len(sample))
    outputs /= outputs.std() or 1
    trend, _ = fit_trend(
        schema, others, own, outputs[sample], weights, logistic=False, n_left_out=0
    )
    residuals = outputs - trend.scores(rows.take(known))
    found = [
        _correlation(rows.values[known, j], residuals, schema.used[j].is_label) for j in candidates
    ]
    # An entity's other columns repeat with it. A label, or else the first of them, is its name.
    named = [j for j, each in zip(candidates, found, strict=True) if each > 0.8 * max(found)]
    return int(min(named, key=lambda j: not schema.used[j].is_label)) if named else None


def _repeats(cells: Floats, is_label: bool, is_number: bool) -> bool:
    if not is_label and (not is_number or (cells[:_SAMPLE_ROWS] % 1 > 0).any()):
        return False
    n_values = len(np.unique(cells))
    return n_values >= _MIN_ENTITIES and 1.1 * n_values < len(cells) < _MAX_ROWS_EACH * n_values


def _correlation(cells: Floats, values: Floats, is_label: bool) -> float:
    """Between two rows of one entity; 0 unless it is large, and more than chance gives.

    A number must also beat that between rows of adjacent values, which a measurement does not.
    """
    order = np.lexsort((np.random.default_rng(0).random(len(cells)), cells))
    order = order[: np.sum(~np.isnan(cells))]
    centred = values[order] - values.mean(axis=0)
    products = np.sum(centred[1:] * centred[:-1], axis=1) / (values.var(axis=0).sum() or 1)
    is_same = np.diff(cells[order]) == 0
    if not is_same.any() or is_same.all():
        return 0.0
    excess = products[is_same].mean() - (0 if is_label else max(products[~is_same].mean(), 0))
    n_pairs = is_same.sum() if is_label else 1 / (1 / is_same.sum() + 1 / np.sum(~is_same))
    least = max(_MIN_CORRELATION, 4 * products.std() / np.sqrt(n_pairs))
    return float(excess) if excess > least else 0.0
