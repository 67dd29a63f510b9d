"""Columns that name repeated entities, such as customers, whose rows share their target.

The features then gain by recognising the entity, which helps only if later rows are of known ones.
The sign of such a column is a large intraclass correlation, that between two rows of one entity:

    variance between entities / (variance between entities + variance within them).

It is estimated from pairs of rows, as in Fisher (1925), Statistical Methods for Research Workers.
"""

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.links import Link
from nearkin.supervised.targets import Target
from nearkin.supervised.trend import fit_trend
from nearkin.table.fields import Field
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema

_MIN_ENTITIES = 50
_MAX_ROWS_EACH = 50  # on average; a level with more rows is an ordinary category
_MIN_CORRELATION = 0.15
_SAMPLE_ROWS = 3000


def entity_column(
    schema: Schema, columns: Ints, rows: Rows, target: Target, cv_groups: Ints
) -> int | None:
    """Which of `columns` has the largest intraclass correlation, if any has a large one.

    It is that of the residuals from a trend of the other columns. Each CV group, such as the copies
    of a row, counts once.
    """
    fields = schema.used
    known = np.flatnonzero(~np.isnan(target.values))
    _, first_of_group = np.unique(cv_groups[known], return_index=True)
    known = known[first_of_group]
    outputs = Link.of(target, known).standardised(target.outputs(known))

    # Only columns that go with the target itself are worth a trend.
    candidates = []
    for j in columns:
        cells = rows.values[known, j]
        if _could_name(fields[j], cells) and _intraclass_correlation(fields[j], cells, outputs):
            candidates.append(j)
    if not candidates:
        return None

    labels = [j for j in candidates if fields[j].is_label]
    others = np.array([j for j in columns if j not in labels], np.int64)
    residuals = _trend_residuals(schema, others, rows.take(known), outputs)
    correlations = {
        j: _intraclass_correlation(fields[j], rows.values[known, j], residuals) for j in candidates
    }
    threshold = 0.8 * max(correlations.values())
    strong = [j for j in candidates if correlations[j] > threshold]
    # An entity's other columns repeat with it. A label, or else the first of them, is its name.
    for j in strong:
        if fields[j].is_label:
            return int(j)
    return int(strong[0]) if strong else None


def _could_name(field: Field, cells: Floats) -> bool:
    """Whether the cells are labels or whole numbers, with many values that repeat a few times."""
    if not field.is_label and (field.family != "number" or (cells[:_SAMPLE_ROWS] % 1 > 0).any()):
        return False
    n_values = len(np.unique(cells))
    return n_values >= _MIN_ENTITIES and 1.1 * n_values < len(cells) < _MAX_ROWS_EACH * n_values


def _trend_residuals(schema: Schema, columns: Ints, rows: Rows, outputs: Floats) -> Floats:
    """What a trend of these columns, fitted to a sample, leaves of the rescaled outputs."""
    outputs = outputs / (outputs.std() or 1)
    sample = np.random.default_rng(0).permutation(len(rows))[:_SAMPLE_ROWS]
    weights = np.ones(len(sample))
    trend, _ = fit_trend(
        schema, columns, rows.take(sample), outputs[sample], weights, logistic=False, n_left_out=0
    )
    return outputs - trend.scores(rows)


def _intraclass_correlation(field: Field, cells: Floats, values: Floats) -> float:
    """That of `values` among rows with equal cells; 0 unless it is large, and beyond chance.

    For a number, only the excess over that between rows of adjacent values counts. A measurement
    has none.
    """
    tie_breaks = np.random.default_rng(0).random(len(cells))
    n_present = np.count_nonzero(~np.isnan(cells))
    order = np.lexsort((tie_breaks, cells))[:n_present]  # missing cells sort last
    # Each row is paired with the next in that order.
    is_same = np.diff(cells[order]) == 0
    if not is_same.any() or is_same.all():
        return 0.0
    centred = values[order] - values.mean(axis=0)
    products = np.sum(centred[1:] * centred[:-1], axis=1) / (values.var(axis=0).sum() or 1)
    correlation = products[is_same].mean()
    n_pairs = float(np.count_nonzero(is_same))
    if not field.is_label:
        correlation -= max(products[~is_same].mean(), 0)
        n_pairs = 1 / (1 / n_pairs + 1 / np.count_nonzero(~is_same))  # for a difference of means
    threshold = max(_MIN_CORRELATION, 4 * products.std() / np.sqrt(n_pairs))
    return float(correlation) if correlation > threshold else 0.0
