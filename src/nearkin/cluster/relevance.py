"""How much evidence of clusters each column holds.

A column that is unrelated to every other, and has a single peak, cannot carry a segment. So the
evidence is its mutual information with another column, or its distance from having one peak.
"""

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import chdtri, xlogy
from scipy.stats import rankdata

from nearkin.cluster.redundancy import are_derived, column_groups
from nearkin.metrics.gower import GowerSpace
from nearkin.metrics.scales import LogScale, without_wild_values
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.fields import Field
from nearkin.table.rows import Rows, SetPool
from nearkin.table.summary import Summary

FEW_VALUES = 12  # up to here a number's values are levels, and the gaps between them mean nothing
MAX_COLUMNS = 300  # that are compared pair by pair
_MIN_RELEVANCE = 0.05
_SAMPLING_ERROR = 1.2  # of a correlation, times the root of the number of rows
_SIGNIFICANCE = 0.05  # for each column
_N_BINS = 6  # of a number; a category keeps twice as many levels


def log_scales(space: MetricSpace) -> dict[int, LogScale]:
    """The log scale of each used column that has one, by its position."""
    return space.logs if isinstance(space, GowerSpace) else {}


def continuous_columns(space: MetricSpace) -> dict[int, LogScale]:
    """The scale of each used column whose values are many, and lie on a line."""
    logs = log_scales(space)
    scales = {}
    for j, field in enumerate(space.schema.used):
        is_linear = field.is_quantity and not field.period
        if is_linear and len(without_wild_values(space.summaries[j]).values) > FEW_VALUES:
            scales[j] = logs.get(j, LogScale())
    return scales


def relevances(space: MetricSpace, rows: Rows) -> Floats:
    """For each used column, from near 0 to 1 for the most relevant.

    A column is no evidence for one that is made from it, and equal ones share one relevance.
    """
    fields = space.schema.used
    codes = np.array(
        [_discretise(field, rows.values[:, j], rows.sets) for j, field in enumerate(fields)]
    )
    multimodality = np.zeros(len(fields))
    for j, scale in continuous_columns(space).items():
        multimodality[j] = _multimodality(space.summaries[j], scale)

    kept = _screen(codes, multimodality)
    kept_fields = [fields[j] for j in kept]
    kept_values = rows.values[:, kept]
    groups = column_groups(kept_fields, kept_values)
    information = mutual_information(codes[kept])
    information[groups[:, None] == groups] = 0.0
    information[are_derived(kept_fields, kept_values)] = 0.0
    evidence = np.maximum(multimodality[kept], information.max(axis=1))

    # Few rows cannot show that a column is unrelated, and a pair may look related by luck.
    floor = max(_MIN_RELEVANCE, _SAMPLING_ERROR / np.sqrt(len(rows)))
    found = np.zeros(len(fields))
    found[kept] = _as_correlation(evidence) + floor
    found[kept] /= found.max() * np.bincount(groups)[groups]
    return found


def _as_correlation(information: Floats) -> Floats:
    """Linfoot's informational coefficient of correlation, from nats."""
    return np.sqrt(-np.expm1(-2 * information))


def _discretise(field: Field, column: Floats, sets: SetPool) -> Ints:
    """A few groups of cells, with -1 for missing ones: quantile bins, or the commonest levels."""
    is_present = ~np.isnan(column)
    cells = column[is_present]
    if field.is_set:
        cells = _member_patterns(cells.astype(np.int64), sets)
    _, groups, counts = np.unique(cells, return_inverse=True, return_counts=True)
    if not field.is_quantity:
        rank_by_count = np.argsort(np.argsort(-counts, kind="stable"))
        groups = rank_by_count[groups].clip(max=2 * _N_BINS - 1)
    elif len(counts) > _N_BINS:
        groups = ((rankdata(cells) - 0.5) * _N_BINS / len(cells)).astype(np.int64)
    codes = np.full(len(column), -1)
    codes[is_present] = groups
    return codes


def _member_patterns(cells: Ints, sets: SetPool) -> Floats:
    """Which of the members that divide these sets most evenly each one has, as bits."""
    owners, members = sets.flatten(cells)
    imbalances = np.abs(np.bincount(members) - len(cells) / 2)
    chosen = np.argsort(imbalances, kind="stable")[:4]
    bit_of_member = np.zeros(len(imbalances))
    bit_of_member[chosen] = 2.0 ** np.arange(len(chosen))
    return np.bincount(owners, bit_of_member[members], len(cells)).astype(np.float64)


def _screen(codes: Ints, multimodality: Floats) -> Ints:
    """The columns worth a closer look: of a wide table, those best correlated with another."""
    if len(codes) <= MAX_COLUMNS:
        return np.arange(len(codes))
    is_present = codes >= 0
    means = np.sum(codes, axis=1, where=is_present) / is_present.sum(axis=1).clip(1)
    scores = np.where(is_present, codes - means[:, None], 0.0).astype(np.float32)
    scores /= np.linalg.norm(scores, axis=1, keepdims=True).clip(1e-9)
    correlations = []
    for block in np.array_split(scores, len(codes) // MAX_COLUMNS):
        # The second largest, since a column's largest correlation is with itself.
        correlations.append(np.partition(np.abs(block @ scores.T), -2, axis=1)[:, -2])
    strengths = np.maximum(np.concatenate(correlations), _as_correlation(multimodality))
    return np.sort(np.argsort(-strengths, kind="stable")[:MAX_COLUMNS])


def mutual_information(codes: Ints) -> Floats:
    """Between each two rows of codes, less the most that chance gives by the G-test.

    The diagonal is 0. A pair is counted where both have a value.
    """
    sizes = codes.max(axis=1).clip(0) + 1
    starts = np.cumsum(sizes) - sizes
    levels = np.concatenate([np.arange(size) for size in sizes])
    indicators = (np.repeat(codes, sizes, axis=0) == levels[:, None]).astype(np.float32)
    counts = (indicators @ indicators.T).astype(np.float64)  # every contingency table at once

    def sum_levels(values: Floats, axis: int) -> Floats:
        return np.add.reduceat(values, starts, axis)

    margins = sum_levels(counts, 1)
    n = sum_levels(margins, 0)
    of_cells = sum_levels(sum_levels(xlogy(counts, counts), 1), 0)
    of_margins = sum_levels(xlogy(margins, margins), 0)
    log_ratios = of_cells - of_margins - of_margins.T + xlogy(n, n)
    n_levels = sum_levels(np.sign(margins), 0)
    degrees_of_freedom = (n_levels - 1) * (n_levels.T - 1)
    found: Floats = _beyond_chance(log_ratios, degrees_of_freedom, len(codes)) / n.clip(1)
    np.fill_diagonal(found, 0.0)
    return found


def _beyond_chance(log_ratios: Floats, degrees_of_freedom: Floats, n_tests: int) -> Floats:
    """Log-likelihood ratios less their critical values, with Bonferroni's correction; or 0."""
    distinct, inverse = np.unique(degrees_of_freedom.clip(1), return_inverse=True)
    critical = chdtri(distinct, _SIGNIFICANCE / n_tests)[inverse] / 2
    excess: Floats = np.maximum(log_ratios - critical, 0.0)
    return excess


def _multimodality(summary: Summary, scale: LogScale) -> float:
    """The Kullback-Leibler divergence of a histogram from its best fit with one peak, in nats."""
    usual = without_wild_values(summary)
    counts = _histogram(usual, scale)
    peak = int(counts.argmax())
    rising = isotonic_regression(counts[: peak + 1]).x
    falling = isotonic_regression(counts[peak:], increasing=False).x
    fit = np.append(rising[:-1], falling)
    log_ratio = np.sum(xlogy(counts, counts) - xlogy(fit, fit))
    return float(_beyond_chance(log_ratio, np.array(len(counts) / 2), 1) / usual.counts.sum())


def _histogram(summary: Summary, scale: LogScale) -> Floats:
    """Counts in bins of one width on that scale.

    Each value is spread over the step to which it was rounded, or the bins would alternate.
    """
    step = np.diff(summary.values).min()
    ends = (summary.values[:, None] + step * np.array([-0.5, 0.5])).ravel()
    n_below_ends = np.repeat(np.append(0, np.cumsum(summary.counts)), 2)[1:-1]
    n_bins = int(np.clip(np.sqrt(summary.counts.sum()), 10, 30))
    low, high = scale(ends[[0, -1]]).tolist()
    edges = scale.inverse(np.linspace(low, high, n_bins + 1))
    counts: Floats = np.diff(np.interp(edges, ends, n_below_ends)).clip(0)
    return counts
