"""Columns that name repeated entities, such as customers, whose rows share their target.

The features then gain by recognising the entity, which helps only if later rows are of known ones.
The sign of such a column is a large intraclass correlation, that between two rows of one entity:

    variance between entities / (variance between entities + variance within them).

It is estimated from pairs of rows, as in Fisher (1925), Statistical Methods for Research Workers.
"""

import numpy as np

from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.threads import serial_blas
from nearkin.supervised.links import Link
from nearkin.supervised.terms import texts_of
from nearkin.supervised.text_ridge import Response, fit_text
from nearkin.supervised.training_set import TrainingSet
from nearkin.supervised.trend import fit_trend
from nearkin.table.fields import Field

_MIN_ENTITIES = 50
_MIN_CORRELATION = 0.15
_SAMPLE_ROWS = 3000


@serial_blas()
def find_entity_column(data: TrainingSet) -> int | None:
    """The used column with the largest intraclass correlation, if any has a large one.

    It is that of the residuals from a trend of the other columns. Each CV group, such as the copies
    of a row, counts once. Where groups already keep the entities apart, there is none.
    """
    if data.groups is not None:
        return None
    schema, rows = data.derived.with_labels(data.rows)
    fields = schema.used
    columns = data.space.weighted_columns
    _, first_of_group = np.unique(data.cv_groups[data.labelled], return_index=True)
    known = data.labelled[first_of_group]
    outputs = Link.of(data.target, known).standardised(data.target.outputs(known))

    # Only columns that go with the target itself are worth a trend.
    candidates = []
    for j in columns:
        cells = rows.values[known, j]
        if _could_name(fields[j], cells) and _intraclass_correlation(fields[j], cells, outputs):
            candidates.append(j)
    candidates = [j for j in candidates if not _words_explain(data, j, known, outputs)]
    if not candidates:
        return None

    residuals = _trend_residuals(data.take(known), np.setdiff1d(columns, candidates), outputs)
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
    """Whether the cells are labels or numbers, with many values that repeat.

    Without an identifier, a customer's income or address names them as well. A value with many
    more rows than there are values is an ordinary category.
    """
    if not field.is_label and field.family != "number":
        return False
    n_values = len(np.unique(cells))
    return n_values >= _MIN_ENTITIES and 1.1 * n_values < len(cells) < 2 * n_values**2


def _words_explain(data: TrainingSet, j: int, known: Ints, outputs: Floats) -> bool:
    """Whether a text's words tell the target of new labels, as those of a job title do."""
    texts = texts_of(data.rows).get(j)
    if texts is None:
        return False
    _, firsts = np.unique(data.rows.values[known, j], return_index=True)
    firsts = np.random.default_rng(0).permutation(firsts)[:_SAMPLE_ROWS]  # one row for each label
    response = Response(outputs[firsts], np.ones(len(firsts)), firsts, logistic=False)
    return bool(fit_text({j: texts.take(known[firsts])}, response).weights)


def _trend_residuals(data: TrainingSet, columns: Ints, outputs: Floats) -> Floats:
    """What a trend of these columns, fitted to a sample, leaves of the rescaled outputs."""
    outputs = outputs / (outputs.std() or 1)
    sample = np.random.default_rng(0).permutation(len(data))[:_SAMPLE_ROWS]
    fit = fit_trend(data, sample, outputs[sample], logistic=False, n_left_out=0, columns=columns)
    return outputs - fit.trend.scores(data.rows)


def _intraclass_correlation(field: Field, cells: Floats, values: Floats) -> float:
    """That of `values` among rows with equal cells; 0 unless it is large, and beyond chance.

    For a number, only the excess over that between rows of adjacent values counts. A measurement
    has none.
    """
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(cells)))
    _, codes = np.unique(cells[shuffled], return_inverse=True)
    # As a stable sort by the cells, and several times as fast.
    order = shuffled[np.sort(codes * len(codes) + np.arange(len(codes))) % len(codes)]
    # Each row is paired with the next in that order.
    is_same = np.diff(cells[order]) == 0
    if not is_same.any() or is_same.all():
        return 0.0
    centred = values[order] - values.mean(axis=0)
    products = np.sum(centred[1:] * centred[:-1], axis=1) / (values.var(axis=0).sum() or 1)
    correlation = products[is_same].mean()
    by_chance = 4 * products.std() / np.sqrt(np.count_nonzero(is_same))
    if not field.is_label:
        adjacent = products[~is_same]
        correlation -= max(adjacent.mean(), 0)
        by_chance = np.hypot(by_chance, 3 * adjacent.std() / np.sqrt(len(adjacent)))
    threshold = max(_MIN_CORRELATION, by_chance)
    return float(correlation) if correlation > threshold else 0.0
