"""How well each column is filled, on rows that are held out."""

from typing import Any

import numpy as np

from nearkin.cleaning.base import SAMPLE_ROWS
from nearkin.cleaning.filler import Filler
from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.dates import HOUR
from nearkin.table.fields import Field
from nearkin.table.rows import Rows


def held_out_scores(
    filler: Filler, columns: list[int], n_jobs: int | None
) -> dict[int, dict[str, Any]]:
    """A second filler learns without a fifth of the rows, and fills cells that are hidden there.

    A column that has no value in one of the two parts gets no score.
    """
    space = filler.model.space
    reference = filler.model.rows
    n_held_out = min(len(reference) // 5, SAMPLE_ROWS)
    held_out = reference.take(slice(n_held_out))
    known = reference.take(slice(n_held_out, None))
    parts = (held_out.values, known.values)
    columns = [j for j in columns if not any(np.isnan(part[:, j]).all() for part in parts)]
    if not columns:
        return {}
    second = Filler.fit(space, known, filler.seed)
    second.learn(columns, n_jobs)
    scores = {}
    for j in columns:
        field = space.schema.used[j]
        rows = held_out.take(np.flatnonzero(~np.isnan(held_out.values[:, j])))
        truth = rows.values[:, j]
        fills = second.filled(_hidden(rows, j, reference.values), [j], n_jobs)[:, j]
        usual = _usual_value(field, *second.model.distinct_values(j))
        measure, error = _error(field, fills, truth)
        _, baseline = _error(field, np.full(len(truth), usual), truth)
        scores[j] = {"measure": measure, "error": error, "baseline": baseline, "n_rows": len(rows)}
    return scores


def _hidden(rows: Rows, j: int, reference: Floats) -> Rows:
    """Without column j, and without whatever goes missing together with it.

    Otherwise a town would be judged with the help of a region that is never there when it is
    needed. Each column is hidden until it is as often missing as in the rows that lack column j.
    """
    values = rows.values.copy()
    gaps = np.isnan(reference[np.isnan(reference[:, j])])
    if len(gaps):
        own_shares = np.isnan(values).mean(axis=0)
        excess = gaps.mean(axis=0) - own_shares
        places = (np.arange(len(values))[:, None] + 0.5) / len(values)
        values[places * (1 - own_shares) < excess] = np.nan
    values[:, j] = np.nan
    return Rows(values, rows.sets)


def _has_amounts(field: Field) -> bool:
    return field.is_quantity and not field.levels


def _usual_value(field: Field, values: Floats, counts: Ints) -> float:
    """The median of a quantity, and the mode of any other column."""
    if _has_amounts(field):
        return float(np.median(np.repeat(values, counts)))
    return float(values[counts.argmax()])


def _error(field: Field, fills: Floats, truth: Floats) -> tuple[str, float]:
    """The name of the measure, and its value."""
    if not _has_amounts(field):
        return "share wrong", float(np.mean(fills != truth))
    gaps = np.abs(fills - truth)
    if field.period:
        gaps = np.minimum(gaps, field.period - gaps)
    if field.form == "date":
        return "mean days off", float(gaps.mean() / (24 * HOUR))
    if field.form:
        return "mean hours off", float(gaps.mean() / HOUR)
    return "mean error", float(gaps.mean())
