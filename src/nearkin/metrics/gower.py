"""Gower's distance: the weighted mean of column differences."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from nearkin.metrics import distances
from nearkin.metrics.base import Metric
from nearkin.metrics.geometry import (
    COMPARISONS,
    EXPECTED,
    FLAG,
    SKIP,
    Geometry,
    Points,
    make_geometry,
)
from nearkin.metrics.places import PlaceScale, comparisons_of, learn_places
from nearkin.metrics.scales import (
    LogScale,
    Scales,
    fill_points,
    learn_scales,
    set_missing_costs,
    without_wild_values,
)
from nearkin.metrics.space import MetricSpace, periods_of
from nearkin.metrics.weights import Weights, inverse_weights, resolve_weights
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.checks import check_option
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.state import Node
from nearkin.runtime.threads import run_blocks
from nearkin.table.fields import Kinds
from nearkin.table.frames import require_column
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema
from nearkin.table.summary import Summary

# Each choice, with its words in a report.
_SCALES = {
    "range": "over their range",
    "robust": "over their range, less any values that lie far from all the rest",
    "rank": "by rank",
}
_MISSING = {
    "skip": "A column is left out of any pair in which it has a missing cell.",
    "expected": "A missing cell costs the average difference to its column\u2019s values.",
}
_BOTH_MISSING = ("equal", "expected")  # A model file holds the position.


@dataclass(frozen=True, eq=False)
class GowerSpace(MetricSpace):
    """A fitted `Gower`.

    Attributes
    ----------
    scale, missing, both_missing : str
        As for `Gower`, but never "auto".
    scales : Scales
        Where each training value lies in its column.
    logs : dict
        The log scale of each column that has one, by its position among the used columns.
    """

    title = "Gower"
    is_additive = True

    scale: str
    missing: str
    both_missing: str
    scales: Scales
    logs: dict[int, LogScale]

    @property
    def mean_differences(self) -> Floats:
        return self.scales.mean_differences

    @property
    def settings(self) -> dict[str, Any]:
        both_missing = _BOTH_MISSING.index(self.both_missing)
        return {"scale": self.scale, "missing": self.missing, "both_missing": both_missing}

    @property
    def description(self) -> str:
        of_places = "Places are compared by great-circle distance. " if self.places else ""
        return (
            f"Distances run from 0 to 1. Numbers and dates are compared {_SCALES[self.scale]}. "
            f"{of_places}{_MISSING[self.missing]}"
        )

    def with_weights(self, weights: Weights) -> Self:
        resolved, geometry = _weigh(weights, self.schema, self.summaries, self.scales, self.missing)
        return replace(self, weights=resolved, geometry=geometry)

    def for_columns(
        self, schema: Schema, summaries: list[Summary], weights: Weights
    ) -> MetricSpace:
        log = [self.used_names[j] for j in self.logs]
        metric = Gower(
            None, weights, self.scale, self.missing, log=log, both_missing=self.both_missing
        )
        return metric._make_space(schema, summaries)

    def project(self, rows: Rows, n_jobs: int | None = 1) -> Points:
        points = self.project_columns(rows, np.arange(rows.values.shape[1]), n_jobs)
        if self.places and points.coords is rows.values:
            points = points._replace(coords=rows.values.copy())
        for place in self.places:
            projected = place.project(rows.values)
            points.coords[:, place.columns] = projected
            if len(points.missing_costs):
                both_missing = self.scales.both_missing_costs[place.columns[0]]
                costs = np.nan_to_num(place.missing_costs(projected), nan=both_missing)
                points.missing_costs[:, place.columns] = costs[:, None]
        return points

    def project_columns(self, rows: Rows, columns: Ints, n_jobs: int | None = 1) -> Points:
        """As `project`, for rows that hold only these of the used columns, and no place."""
        if self.logs:
            rows = replace(rows, values=rows.values.copy())
            for at, j in enumerate(columns.tolist()):
                if j in self.logs:
                    rows.values[:, at] = self.logs[j](rows.values[:, at])
        with_costs = self.missing == "expected"
        costs = np.empty((len(rows) if with_costs else 0, rows.values.shape[1]))
        if not with_costs and not self.scales.is_ranked.any():
            return Points(rows.values, costs, *rows.sets)
        points = Points(np.empty_like(rows.values), costs, *rows.sets)

        def fill(start: int, stop: int) -> None:
            block = slice(start, stop)
            fill_points(self.scales, columns, rows.values[block], points.take(block))

        run_blocks(fill, len(rows), n_jobs, smallest=2048, largest=2**16)
        if with_costs:
            self._add_set_costs(rows, columns, costs)
        return points

    def _add_set_costs(self, rows: Rows, columns: Ints, costs: Floats) -> None:
        """Write what each set costs against a missing one. Equal cells are measured once."""
        for at, j in enumerate(columns.tolist()):
            sample = self.summaries[j].sample
            if sample is not None:
                present = ~np.isnan(rows.values[:, at])
                chosen, inverse = np.unique(rows.values[present, at], return_inverse=True)
                by_set = set_missing_costs(rows.sets, chosen.astype(np.int64), sample)
                costs[present, at] = by_set[inverse]

    def parts(self, a: Points, b: Points) -> tuple[dict[Hashable, Floats], None]:
        parts = self.column_parts(a, b)
        return {name: parts[:, j] for name, j in self.schema.compared.items()}, None

    def column_parts(self, a: Points, b: Points) -> Floats:
        return distances.parts(self.geometry, a, b)[:, :-1]


def _weigh(
    weights: Weights, schema: Schema, summaries: list[Summary], scales: Scales, missing: str
) -> tuple[Floats, Geometry]:
    """The weight of each used column, and the geometry under those weights."""
    balanced = partial(inverse_weights, scales.mean_differences, schema)
    resolved = resolve_weights(weights, schema, balanced)
    form = EXPECTED if missing == "expected" else SKIP
    first_shares = [summary.shares[0] for summary in summaries]
    false_shares = np.where(scales.comparisons == FLAG, first_shares, 0.0)
    geometry = make_geometry(
        form,
        comparisons_of(schema),
        scales.lows,
        scales.spans,
        schema.pooled(resolved),
        false_shares,
        schema.partners,
    )
    return resolved, geometry


def _with_places(scales: Scales, places: list[PlaceScale]) -> Scales:
    """Both coordinates get their place's span and mean difference."""
    spans = scales.spans.copy()
    means = scales.mean_differences.copy()
    for place in places:
        spans[place.columns] = place.span
        means[place.columns] = place.missing_costs(place.typical).mean()
    return scales._replace(spans=spans, mean_differences=means)


class Gower(Metric):
    """Gower's distance between the rows of a mixed table, from 0 to 1.

    Each column gives a difference from 0 to 1, in a way that suits its kind, and the distance is
    their weighted mean.

    Parameters
    ----------
    kinds : dict, optional
        Column name to "numeric", "datetime", "categorical", "ordinal", "boolean", "asymmetric",
        "set", "text", "words", "spelling", "ignore", ("cyclic", period), or a list of ordinal
        levels; or to a dict of one of these as "kind" and of how the column's text is written, such
        as "date_order". A pair of names, a latitude and a longitude, may be given the kind "place".
        Other columns' kinds follow from their dtypes and their text, and places from their names
        and ranges. An array's columns are named 0, 1, 2, ...
    weights : dict or "balanced", optional
        Column name to weight; other columns get 1. A tuple of names shares one weight. A place
        is one column, whose weight goes by its pair of names or by either of them.
        With "balanced", every column adds the same to the average distance.
    scale : {"auto", "range", "robust", "rank"}, default="auto"
        Whether numbers and dates are compared by value, over the training range; over that range
        less the values that lie far from all the rest; or by their rank among the training values.
        "auto" is "rank" inside estimators that have a target, "robust" inside the others, and
        "range" for a metric that you fit yourself.
    missing : {"auto", "skip", "expected"}, default="auto"
        "skip" leaves a column out of a pair in which it has a missing value. "expected" charges
        the mean difference to the column's training values, and nothing where both are missing.
        "auto" is "expected" inside every estimator, and "skip" for a metric that you fit yourself.
    remainder : {"infer", "ignore"}, default="infer"
        Whether the columns that `kinds` does not name are compared.
    log : list of column names, default=()
        Numbers to compare by ratio rather than by difference. Ranks are the same either way.
    both_missing : {"equal", "expected"}, default="equal"
        Under `missing="expected"`, whether two missing values count as equal, or differ by the
        mean difference between their column's training values. Clusters use "expected", or
        columns that are missing together would make a cluster.

    Attributes
    ----------
    kinds_ : dict
        Each column's kind.
    weights_ : dict
        The weight of each column that is not ignored; 0 for a column that was empty. A place has
        one entry, under its pair of names.
    space_ : MetricSpace
        All that was learned, in the form that nearkin's estimators use.
    n_features_in_ : int
        The number of columns in the training table.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if all are strings.

    See Also
    --------
    CosineJaccard : A distance that compares all the numbers together.
    NearestNeighbors : The nearest rows under this distance, without the whole matrix.

    Notes
    -----
    The distance is one minus Gower's general coefficient of similarity [1]_. With `scale="range"`
    and `missing="skip"` it follows that paper. Comparing ranks is in the spirit of Podani's
    extension to ordinal columns [2]_.

    References
    ----------
    .. [1] J. C. Gower, "A general coefficient of similarity and some of its properties",
       Biometrics, 1971.
    .. [2] J. Podani, "Extending Gower's general coefficient of similarity to ordinal characters",
       Taxon, 1999.

    Examples
    --------
    >>> import nearkin as nk
    >>> import polars as pl
    >>> homes = pl.DataFrame({"town": ["Ash", "Elm", "Ash"], "size": [50, 75, 100]})
    >>> metric = nk.Gower().fit(homes)
    >>> metric.pairwise(homes)
    array([[0.  , 0.75, 0.5 ],
           [0.75, 0.  , 0.75],
           [0.5 , 0.75, 0.  ]])
    >>> metric.explain(homes[0], homes[1]).to_dicts()
    [{'town': 0.5, 'size': 0.25}]
    """

    saved_as = "gower"
    space_: GowerSpace

    def __init__(
        self,
        kinds: Kinds | None = None,
        weights: Weights = None,
        scale: str = "auto",
        missing: str = "auto",
        *,
        remainder: str = "infer",
        log: Collection[Hashable] = (),
        both_missing: str = "equal",
    ) -> None:
        self.kinds = kinds
        self.weights = weights
        self.scale = scale
        self.missing = missing
        self.remainder = remainder
        self.log = log
        self.both_missing = both_missing

    def _resolve_auto(self, *, supervised: bool) -> Self:
        if self.scale == "auto":
            self.scale = "rank" if supervised else "robust"
        if self.missing == "auto":
            self.missing = "expected"
        return self

    def _make_space(self, schema: Schema, summaries: list[Summary]) -> GowerSpace:
        check_option("scale", self.scale, ("auto", *_SCALES))
        check_option("missing", self.missing, ("auto", *_MISSING))
        check_option("both_missing", self.both_missing, _BOTH_MISSING)
        scale = "range" if self.scale == "auto" else self.scale
        missing = "skip" if self.missing == "auto" else self.missing

        is_rankable = np.array([field.is_rankable for field in schema.used])
        scaled = list(summaries)
        if scale == "robust":
            for j in np.flatnonzero(is_rankable).tolist():
                scaled[j] = without_wild_values(scaled[j])
        logs = self._learn_logs(schema, scaled)
        for j, log in logs.items():
            scaled[j] = replace(scaled[j], values=log(scaled[j].values))

        comparisons = np.array([COMPARISONS[field.comparison] for field in schema.used])
        wants_rank = is_rankable & (scale == "rank")
        scales = learn_scales(comparisons, scaled, wants_rank, periods_of(schema))
        places = learn_places(schema, summaries)
        scales = _with_places(scales, places)
        if self.both_missing == "expected":
            scales = scales._replace(both_missing_costs=scales.mean_differences)
        weights, geometry = _weigh(self.weights, schema, summaries, scales, missing)
        return GowerSpace(
            schema,
            summaries,
            weights,
            geometry,
            places,
            scale,
            missing,
            self.both_missing,
            scales,
            logs,
        )

    def _learn_logs(self, schema: Schema, summaries: list[Summary]) -> dict[int, LogScale]:
        """By position among the used columns."""
        if isinstance(self.log, str) or not isinstance(self.log, Collection):
            raise InputError(Setting("log"), f" must be a list of column names; got {self.log!r}.")
        for name in self.log:
            require_column(name, schema.names, Setting("log"))
        logs = {}
        for j, field in enumerate(schema.used):
            if field.name in list(self.log):
                if not field.is_amount:
                    problem = f"Column {field.name!r} is not numeric. Take it out of "
                    raise InputError(problem, Setting("log"), ".", column=field.name)
                logs[j] = LogScale.of(summaries[j])
        return {} if self.scale == "rank" else logs

    def _read_settings(self, node: Node) -> dict[str, Any]:
        return {
            "scale": node["scale"].choice(_SCALES),
            "missing": node["missing"].choice(_MISSING),
            "both_missing": _BOTH_MISSING[node["both_missing"].integer(0, 1)],
        }

    def _load_space(self, node: Node, schema: Schema, rows: Rows | None) -> None:
        super()._load_space(node, schema, rows)
        # Every file has it among what was learned, but not every file among the parameters.
        self.both_missing = self.space_.both_missing
