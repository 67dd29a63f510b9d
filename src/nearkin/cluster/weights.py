"""The distance for clusters: how much each column counts, and which are compared by ratio."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.cluster.redundancy import original_rows
from nearkin.cluster.relevance import FEW_VALUES, continuous_columns, log_scales, relevances
from nearkin.metrics.base import Metric, fit_space
from nearkin.metrics.estimator import fit_own_metric, with_space
from nearkin.metrics.gower import Gower, GowerSpace
from nearkin.metrics.scales import LogScale, without_wild_values
from nearkin.metrics.space import MetricSpace
from nearkin.metrics.weights import Weights, halved, inverse_weights, resolve_weights
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.messages import InputError, Setting
from nearkin.table.frames import Table, require_column
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema
from nearkin.table.summary import Summary, summarise

_MIN_MEAN_DIFFERENCE = 0.1  # limits the balanced weight of a rare flag
_EVIDENCE_ROWS = 5000
_MAX_NEGATIVE = 0.05  # the share of a column's values, for a log scale


class ClusterInput(NamedTuple):
    """A table that is ready for clustering.

    Attributes
    ----------
    metric : Metric
        Its parameters hold the weights and log scales that were chosen on the originals. It is
        fitted on the whole table, so that a clone which is fitted there gives the same distances.
    rows : Rows
        The whole table.
    original_positions : ndarray
        Of the rows that are not copies of an earlier one.
    originals : Rows
        Those rows.
    originals_space : MetricSpace
        The same metric, fitted on those rows. Its summaries are what the null model imitates.
    """

    metric: Metric
    rows: Rows
    original_positions: Ints
    originals: Rows
    originals_space: MetricSpace


def fit_cluster_metric(
    given: Metric | None, table: Table, emphasis: Mapping[Hashable, float] | None, seed: int
) -> ClusterInput:
    """Encode a table, and choose what `given` leaves open from its rows without their copies."""
    metric, rows = fit_own_metric(given, table)
    schema = metric.space_.schema
    all_summaries = metric.space_.summaries
    continuous = list(continuous_columns(metric.space_))
    positions = original_rows(rows.identity(schema.set_columns), continuous)
    has_copies = len(positions) < len(rows)
    originals = rows.take(positions) if has_copies else rows
    summaries = summarise(schema, originals) if has_copies else all_summaries

    given_weights = None if given is None else given.weights
    metric.weights = given_weights
    if isinstance(metric, Gower):
        # Were two missing values alike, columns that are missing together would make a cluster.
        metric.both_missing = "expected"
        if given is None or given.scale == "auto":
            metric.log = list(dict.fromkeys([*metric.log, *_skewed_columns(schema, summaries)]))
    space = fit_space(metric, schema, summaries)
    weights = space.by_name(_choose_weights(space, originals, given_weights, emphasis, seed))
    originals_space = space.with_weights(weights)

    metric.weights = weights
    whole_space = fit_space(metric, schema, all_summaries) if has_copies else originals_space
    return ClusterInput(
        with_space(metric, whole_space), rows, positions, originals, originals_space
    )


def _choose_weights(
    space: MetricSpace,
    rows: Rows,
    given: Weights,
    emphasis: Mapping[Hashable, float] | None,
    seed: int,
) -> Floats:
    """The given weights, or else balanced ones times each column's relevance; then the emphasis."""
    weights = space.weights
    if given is None or given == "balanced":
        weights = _balanced_weights(space)
    factors = np.ones(len(weights))
    if given is None:
        sampled = np.random.default_rng(seed).permutation(len(rows))[:_EVIDENCE_ROWS]
        factors = space.schema.larger_of_pairs(relevances(space, rows.take(sampled)))
    if emphasis is not None:
        factors = _emphasised(space, factors, emphasis)
    return weights * factors


def _balanced_weights(space: MetricSpace) -> Floats:
    """Capped, or the few rows with a rare flag would lie so far away that they fit no cluster."""
    if not space.is_additive:
        return space.with_weights("balanced").weights
    means = space.mean_differences
    capped = np.where(means > 0, np.maximum(means, _MIN_MEAN_DIFFERENCE), 0)
    return halved(inverse_weights(capped, space.schema), space.schema)


def _emphasised(space: MetricSpace, factors: Floats, emphasis: Mapping[Hashable, float]) -> Floats:
    """The factors, with those of `emphasis` checked and put in their places."""
    if not isinstance(emphasis, Mapping):
        raise InputError(Setting("emphasis"), f" must be a dict by column name; got {emphasis!r}.")
    schema = space.schema
    compared_as = {field.name: field.compared_as for field in schema.used}
    chosen = {name: float(factors[j]) for name, j in schema.compared.items()}
    for name, factor in emphasis.items():
        if name not in chosen and name not in compared_as:
            require_column(name, schema.names, "emphasis")
            raise InputError(
                f"Column {name!r} is not compared. Declare its kind to emphasise it.", column=name
            )
        chosen[compared_as.get(name, name)] = factor
    # These multiply weights that are halved already, so both coordinates get the whole factor.
    return schema.larger_of_pairs(schema.pooled(resolve_weights(chosen, schema, lambda: factors)))


def _skewed_columns(schema: Schema, summaries: list[Summary]) -> list[Hashable]:
    return [
        field.name
        for field, summary in zip(schema.used, summaries, strict=True)
        if field.is_amount and _is_skewed(summary)
    ]


def _is_skewed(summary: Summary) -> bool:
    """Whether an amount is skewed to the right, and logs remove at least half of that."""
    usual = without_wild_values(summary)
    is_negative = usual.values < 0
    if usual.shares[is_negative].sum() > _MAX_NEGATIVE:
        return False
    usual = usual.take(~is_negative)  # a few refunds, or codes such as -1, do not decide
    if len(usual.values) <= FEW_VALUES:
        return False
    logs = replace(usual, values=LogScale.of(usual)(usual.values))
    return _skewness(usual) > 2 * abs(_skewness(logs))


def _skewness(summary: Summary) -> float:
    # From 0 to 1, so that the powers cannot overflow.
    positions = (summary.values - summary.values[0]) / (np.ptp(summary.values) or 1.0)
    deviations = positions - summary.shares @ positions
    variance = summary.shares @ deviations**2
    return float(summary.shares @ deviations**3 / (variance**1.5 or 1.0))


class ColumnUse(NamedTuple):
    """A row of `EmbeddedKMeans.column_table`."""

    column: str
    kind: str
    scale: str | None
    weight: float
    share: float | None


def column_uses(space: MetricSpace) -> list[ColumnUse]:
    """How a fitted metric uses each column, the largest share of the average distance first."""
    shares = space.shares() if space.is_additive else {}
    weights = space.by_compared(space.weights)
    uses = []
    for name, j in space.schema.compared.items():
        kind = space.schema.used[j].kind
        scale = _scale_name(space, j)
        uses.append(ColumnUse(str(name), kind, scale, weights[name], shares.get(name)))
    return sorted(uses, key=lambda use: -(use.weight if use.share is None else use.share))


def _scale_name(space: MetricSpace, j: int) -> str | None:
    if isinstance(space, GowerSpace) and space.scales.is_ranked[j]:
        return "rank"
    if j in log_scales(space):
        return "log"
    return "linear" if space.schema.used[j].is_quantity else None
