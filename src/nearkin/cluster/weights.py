"""The distance for clusters: which columns count, and which are compared on a log scale.

A column that is unrelated to every other, and has a single peak, cannot carry a segment. So each
balanced weight is scaled by the column's relevance, which rests on mutual information.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import chdtri, xlogy
from scipy.stats import rankdata

from nearkin.cluster.redundancy import are_derived, column_groups, original_rows
from nearkin.metrics.base import Metric, fit_space
from nearkin.metrics.estimator import fit_own_metric, with_space
from nearkin.metrics.gower import Gower
from nearkin.metrics.scales import LogScale, without_wild_values
from nearkin.metrics.weights import inverse_weights, resolve_weights
from nearkin.runtime.arrays import Floats, Ints
from nearkin.table.fields import Field
from nearkin.table.frames import Table, require_column
from nearkin.table.rows import Rows, SetPool
from nearkin.table.summary import Summary, summarise

_FEW_VALUES = 12  # up to here a number's values are levels, and the gaps between them mean nothing
_MIN_MEAN_DIFFERENCE = 0.1
_MIN_RELEVANCE, _DOUBT = 0.05, 1.2
_SIGNIFICANCE = 0.05  # for each column
_EVIDENCE_ROWS = 5000
_MAX_BINS = 6
MAX_COLUMNS = 300
_SKEWED, _MAX_NEGATIVE = 1.0, 0.05
_SPIKE, _SPIKE_RATIO = 0.1, 5  # a share of the rows, and times the count of any other value


class ColumnUse(NamedTuple):
    column: str
    kind: str
    scale: str | None
    weight: float
    share: float | None


def column_uses(metric: Metric) -> list[ColumnUse]:
    """How a fitted metric uses each column, the largest share of the average distance first."""
    shares, logs = (
        metric.shares() if metric.space_.is_additive else {},
        getattr(metric.space_, "logs", {}),
    )
    is_ranked = metric.space_.scales.is_ranked if isinstance(metric, Gower) else None
    uses = []
    for j, field in enumerate(metric.space_.schema.used):
        scale = "log" if j in logs else "linear" if field.is_quantity else None
        scale = "rank" if is_ranked is not None and is_ranked[j] else scale
        weight, share = metric.weights_[field.name], shares.get(field.name)
        uses.append(ColumnUse(str(field.name), field.kind, scale, weight, share))
    return sorted(uses, key=lambda use: -(use.weight if use.share is None else use.share))


def fit_cluster_metric(
    given: Metric, table: Table, emphasis: Mapping[Hashable, float] | None, seed: int
) -> tuple[Metric, Rows, Ints]:
    """The fitted metric, the encoded table, and the positions of its rows less any copies.

    What `given` leaves open is chosen by evidence.
    """
    metric, every = fit_own_metric(given, table)
    metric.weights = given.weights
    schema, summaries = metric.space_.schema, metric.space_.summaries
    originals = original_rows(every.identity(schema.set_columns), list(continuous_columns(metric)))
    rows = every
    if len(originals) < len(rows):
        rows = rows.take(originals)
        summaries = summarise(schema, rows)
    if given.get_params().get("scale") == "auto":
        columns = zip(schema.used, summaries, strict=True)
        skewed = [f.name for f, summary in columns if f.is_amount and _is_skewed(summary)]
        metric.set_params(log=list(dict.fromkeys([*metric.log, *skewed])))
    if isinstance(metric, Gower):
        # Were two missing values alike, columns that are missing together would make a cluster.
        metric.both_missing = "expected"
    metric = with_space(metric, fit_space(metric, schema, summaries))
    names = [field.name for field in schema.used]
    if given.weights is None or given.weights == "balanced":
        weights = _balanced(metric)
    else:
        weights = np.array([metric.weights_[name] for name in names])
    factors = np.ones(len(names))
    if given.weights is None:
        sampled = np.random.default_rng(seed).permutation(len(rows))[:_EVIDENCE_ROWS]
        factors = relevances(metric, rows.take(sampled))
    if emphasis is not None:
        if not isinstance(emphasis, Mapping):
            raise ValueError(f"emphasis must be a dict by column name; got {emphasis!r}.")
        for name in emphasis.keys() - set(names):
            require_column(name, schema.names, "emphasis")
            raise ValueError(f"Column {name!r} is not compared. Declare its kind to emphasise it.")
        own = dict(zip(names, factors.tolist(), strict=True))
        factors = resolve_weights(own | dict(emphasis), schema, lambda: factors)
    chosen = dict(zip(names, (weights * factors).tolist(), strict=True))
    return with_space(metric, metric.space_.with_weights(chosen)), every, originals


def _balanced(metric: Metric) -> Floats:
    """Capped, or the few rows with a rare flag would lie so far away that they take a cluster."""
    if not metric.space_.is_additive:
        return metric.space_.with_weights("balanced").weights
    means = metric.space_.mean_differences
    return inverse_weights(np.where(means > 0, np.maximum(means, _MIN_MEAN_DIFFERENCE), 0))


def _is_skewed(summary: Summary) -> bool:
    """Whether an amount has a long right tail, at least half of whose skewness logs remove."""
    tame = without_wild_values(summary)
    is_usual = tame.values >= 0  # a few refunds, or codes such as -1, do not decide
    if is_usual.sum() <= _FEW_VALUES or tame.shares[~is_usual].sum() > _MAX_NEGATIVE:
        return False
    tame = tame.take(is_usual)
    logs = replace(tame, values=LogScale.of(tame)(tame.values))
    return _skewness(tame) > max(_SKEWED, 2 * abs(_skewness(logs)))


def spike(summary: Summary) -> float:
    """The value of a continuous column, often 0, that is so common as to be a category; or NaN."""
    second, most = np.sort(summary.counts)[-2:]
    is_spike = most > max(_SPIKE * summary.counts.sum(), _SPIKE_RATIO * second)
    return float(summary.values[summary.counts.argmax()]) if is_spike else np.nan


def _skewness(summary: Summary) -> float:
    positions = (summary.values - summary.values[0]) / (np.ptp(summary.values) or 1.0)
    deviations = positions - summary.shares @ positions
    return float(summary.shares @ deviations**3 / ((summary.shares @ deviations**2) ** 1.5 or 1.0))


def continuous_columns(metric: Metric) -> dict[int, LogScale]:
    """The scale of each used column whose values are many, and lie on a line."""
    logs = getattr(metric.space_, "logs", {})
    return {
        j: logs.get(j, LogScale())
        for j, field in enumerate(metric.space_.schema.used)
        if field.is_quantity
        and not field.period
        and len(without_wild_values(metric.space_.summaries[j]).values) > _FEW_VALUES
    }


def relevances(metric: Metric, rows: Rows) -> Floats:
    """For each used column, from near 0 to 1 for the most relevant.

    The evidence I, in nats, is its largest mutual information with another column, or how far it
    is from having one peak. Linfoot's `sqrt(1 - exp(-2 I))` turns that into a correlation.
    A column is no evidence for one that is made from it, and equal ones share one relevance.
    """
    fields = metric.space_.schema.used
    n_bins = int(np.clip(np.sqrt(len(rows) / 10), 2, _MAX_BINS))
    codes = np.array(
        [_codes(*each, rows.sets, n_bins) for each in zip(fields, rows.values.T, strict=True)]
    )
    evidence = np.zeros(len(fields))
    for j, scale in continuous_columns(metric).items():
        evidence[j] = _multimodality(metric.space_.summaries[j], scale)
    kept = _screen(codes, evidence)
    columns = [fields[j] for j in kept], rows.values[:, kept]
    groups = column_groups(*columns)
    shared = mutual_information(codes[kept]) * (groups[:, None] != groups) * ~are_derived(*columns)
    evidence = np.maximum(evidence[kept], shared.max(axis=1))
    found = np.zeros(len(fields))
    # Few rows cannot show that a column is unrelated, and a pair may look related by luck.
    doubt = max(_MIN_RELEVANCE, _DOUBT / np.sqrt(len(rows)))
    found[kept] = np.sqrt(-np.expm1(-2 * evidence)) + doubt
    found[kept] /= found.max() * np.bincount(groups)[groups]
    return found


def _codes(field: Field, column: Floats, sets: SetPool, n_bins: int) -> Ints:
    """A few groups of cells, with -1 for missing ones: quantile bins, or the commonest levels."""
    is_present = ~np.isnan(column)
    cells, codes = column[is_present], np.full(len(column), -1)
    if field.is_set:
        cells = _member_patterns(cells.astype(np.int64), sets)
    _, groups, counts = np.unique(cells, return_inverse=True, return_counts=True)
    if not field.is_quantity:
        groups = np.argsort(np.argsort(-counts, kind="stable"))[groups].clip(max=2 * n_bins - 1)
    elif len(counts) > n_bins:
        groups = ((rankdata(cells) - 0.5) * n_bins / len(cells)).astype(np.int64)
    codes[is_present] = groups
    return codes


def _member_patterns(cells: Ints, sets: SetPool) -> Floats:
    """Which of the members that divide these sets most evenly each one has, as bits."""
    owners, members = sets.flatten(cells)
    even = np.argsort(np.abs(np.bincount(members) - len(cells) / 2), kind="stable")[:4]
    bits = (members[:, None] == even) @ 2.0 ** np.arange(len(even))
    return np.bincount(owners, bits, len(cells)).astype(np.float64)


def _screen(codes: Ints, evidence: Floats) -> Ints:
    """The columns worth a closer look: of a wide table, those best correlated with another."""
    if len(codes) <= MAX_COLUMNS:
        return np.arange(len(codes))
    is_present = codes >= 0
    means = np.sum(codes * is_present, axis=1) / is_present.sum(axis=1).clip(1)
    scores = ((codes - means[:, None]) * is_present).astype(np.float32)
    scores /= np.linalg.norm(scores, axis=1, keepdims=True).clip(1e-9)
    strongest = np.concatenate(
        [  # a column's own correlation is its largest
            np.partition(np.abs(block @ scores.T), -2, axis=1)[:, -2]
            for block in np.array_split(scores, len(codes) // MAX_COLUMNS)
        ]
    )
    strongest = np.maximum(strongest, np.sqrt(-np.expm1(-2 * evidence)))
    return np.sort(np.argsort(-strongest, kind="stable")[:MAX_COLUMNS])


def mutual_information(codes: Ints) -> Floats:
    """Between each two rows of codes, less the most that chance gives by the G-test.

    The diagonal is 0. A pair is counted where both have a value.
    """
    sizes = codes.max(axis=1).clip(0) + 1
    starts = np.cumsum(sizes) - sizes
    levels = np.concatenate([np.arange(size) for size in sizes])
    indicators = (np.repeat(codes, sizes, axis=0) == levels[:, None]).astype(np.float32)
    counts = (indicators @ indicators.T).astype(np.float64)  # every contingency table at once

    def total(values: Floats, axis: int) -> Floats:
        return np.add.reduceat(values, starts, axis)

    margins = total(counts, 1)
    n = total(margins, 0)
    of_margins, n_levels = total(xlogy(margins, margins), 0), total(np.sign(margins), 0)
    half_g = total(total(xlogy(counts, counts), 1), 0) - of_margins - of_margins.T + xlogy(n, n)
    freedom = (n_levels - 1) * (n_levels.T - 1)
    found: Floats = _beyond_chance(half_g, freedom, len(codes)) / n.clip(1)
    np.fill_diagonal(found, 0.0)
    return found


def _beyond_chance(half_g: Floats, freedom: Floats, n_tests: int) -> Floats:
    """Log-likelihood ratios less their critical values, with Bonferroni's correction; or 0."""
    distinct, inverse = np.unique(freedom.clip(1), return_inverse=True)
    excess: Floats = np.maximum(
        half_g - chdtri(distinct, _SIGNIFICANCE / n_tests)[inverse] / 2, 0.0
    )
    return excess


def _multimodality(summary: Summary, scale: LogScale) -> float:
    """The Kullback-Leibler divergence of a histogram from its best fit with one peak, in nats."""
    tame = without_wild_values(summary)
    tame = tame.take(tame.values != spike(tame))
    n = int(tame.counts.sum())
    # Each value is spread over the step to which it was rounded, or bins would alternate.
    ends = (tame.values[:, None] + np.diff(tame.values).min() * np.array([-0.5, 0.5])).ravel()
    low, high = scale(ends[[0, -1]]).tolist()
    edges = scale.inverse(np.linspace(low, high, int(np.clip(np.sqrt(n), 10, 30)) + 1))
    below = np.repeat(np.append(0, np.cumsum(tame.counts)), 2)[1:-1]
    counts = np.diff(np.interp(edges, ends, below)).clip(0)
    peak = int(counts.argmax())
    rising = isotonic_regression(counts[: peak + 1]).x
    fit = np.append(rising[:-1], isotonic_regression(counts[peak:], increasing=False).x)
    half_g = np.sum(xlogy(counts, counts) - xlogy(fit, fit))
    return float(_beyond_chance(half_g, np.array(len(counts) / 2), 1) / n)
