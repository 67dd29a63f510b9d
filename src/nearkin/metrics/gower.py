"""Gower's distance: the weighted mean of column differences."""

from collections.abc import Hashable
from typing import ClassVar, Self

import numpy as np

from nearkin.metrics import distances
from nearkin.metrics.base import Metric, Weights, inverse_weights, resolve_weights
from nearkin.metrics.geometry import COMPARISON_OF_KIND, EXPECTED, FLAG, SKIP, Points, make_geometry
from nearkin.metrics.scales import fill_points, learn_scales, set_missing_costs
from nearkin.runtime.arrays import Floats
from nearkin.runtime.checks import check_option
from nearkin.runtime.threads import run_blocks
from nearkin.table.kinds import Kinds
from nearkin.table.rows import Rows


class Gower(Metric):
    """Gower's distance between the rows of a mixed table, from 0 to 1.

    Parameters
    ----------
    kinds : dict, optional
        Column name to "numeric", "datetime", "categorical", "ordinal", "boolean", "asymmetric",
        "set", "words", "ignore", or a list of ordinal levels. Other columns' kinds follow from
        their dtypes. An array's columns are named 0, 1, 2, ...
    weights : dict or "balanced", optional
        Column name to weight; other columns get 1. A tuple of names shares one weight.
        With "balanced", every column adds the same to the average distance.
    scale : {"auto", "range", "rank"}, default="auto"
        Whether numbers and dates are compared by value, over the training range, or by their
        rank among the training values. "auto" is "rank" inside estimators that have a target,
        and "range" elsewhere.
    missing : {"auto", "skip", "expected"}, default="auto"
        "skip" leaves a column out of a pair in which it has a hole. "expected" charges the mean
        difference to the column's training values. "auto" is "expected" inside every estimator,
        and "skip" for a metric that you fit yourself.

    Attributes
    ----------
    kinds_ : dict
        Each column's kind.
    weights_ : dict
        The weight of each column that is not ignored; 0 for a column that was empty.

    Examples
    --------
    >>> import numpy as np
    >>> from nearkin import Gower
    >>> X = np.array([["a", 0], ["b", 5], ["a", 10]], dtype=object)
    >>> Gower().fit(X).pairwise(X)[0]
    array([0.  , 0.75, 0.5 ])
    """

    _saved_as = "gower"
    _rules: ClassVar = {"scale": ("range", "rank"), "missing": ("skip", "expected")}

    def __init__(
        self,
        kinds: Kinds | None = None,
        weights: Weights = None,
        scale: str = "auto",
        missing: str = "auto",
    ) -> None:
        self.kinds = kinds
        self.weights = weights
        self.scale = scale
        self.missing = missing

    def resolve_auto(self, *, supervised: bool) -> Self:
        if self.scale == "auto":
            self.scale = "rank" if supervised else "range"
        if self.missing == "auto":
            self.missing = "expected"
        return self

    def _learn(self) -> None:
        check_option("scale", self.scale, ("auto", "range", "rank"))
        check_option("missing", self.missing, ("auto", "skip", "expected"))
        fields = self.schema_.used
        comparisons = np.array([COMPARISON_OF_KIND[field.kind] for field in fields])
        rankable = np.array([field.kind in ("numeric", "datetime") for field in fields])
        self.scales_ = learn_scales(comparisons, self.summaries_, rankable & (self.scale == "rank"))

    def _weigh(self) -> Floats:
        scales, comparisons = self.scales_, self.scales_.comparisons
        weights = resolve_weights(
            self.weights, self.schema_, lambda: inverse_weights(scales.mean_differences)
        )
        form = EXPECTED if self.missing == "expected" else SKIP
        false_shares = np.where(
            comparisons == FLAG, [each.shares[0] for each in self.summaries_], 0.0
        )
        self.geometry_ = make_geometry(
            form, comparisons, scales.lows, scales.spans, weights, false_shares
        )
        return weights

    def _fitted_rules(self) -> dict[str, str]:
        return {
            "scale": "rank" if self.scales_.is_ranked.any() else "range",
            "missing": "expected" if self.geometry_.form == EXPECTED else "skip",
        }

    def shares(self) -> dict[Hashable, float]:
        """Each used column's share of the average distance, the largest first."""
        parts = self.geometry_.weights * self.scales_.mean_differences
        shares = (parts / (parts.sum() or 1.0)).tolist()
        return {self.schema_.used[j].name: shares[j] for j in np.argsort(-parts, kind="stable")}

    def project(self, rows: Rows, n_jobs: int | None = 1) -> Points:
        with_costs = self.geometry_.form == EXPECTED
        costs = np.empty((len(rows) if with_costs else 0, rows.values.shape[1]))
        if not with_costs and not self.scales_.is_ranked.any():
            return Points(rows.values, costs, *rows.sets)
        points = Points(np.empty_like(rows.values), costs, *rows.sets)

        def fill(start: int, stop: int) -> None:
            fill_points(self.scales_, rows.values[start:stop], points.take(slice(start, stop)))

        run_blocks(fill, len(rows), n_jobs, smallest=2048, largest=2**16)
        for j, summary in enumerate(self.summaries_):
            if with_costs and summary.sample is not None:
                present = ~np.isnan(rows.values[:, j])
                chosen, inverse = np.unique(rows.values[present, j], return_inverse=True)
                by_set = set_missing_costs(rows.sets, chosen.astype(np.int64), summary.sample)
                costs[present, j] = by_set[inverse]
        return points

    def parts(self, a: Points, b: Points) -> dict[Hashable, Floats]:
        parts = distances.parts(self.geometry_, a, b)
        return {field.name: parts[:, j] for j, field in enumerate(self.schema_.used)}
