"""Gower's distance: the weighted mean of column differences."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from nearkin.metrics import distances
from nearkin.metrics.base import Metric, Weights, inverse_weights, resolve_weights
from nearkin.metrics.geometry import COMPARISONS, EXPECTED, FLAG, SKIP, Points, make_geometry
from nearkin.metrics.scales import (
    LogScale,
    fill_points,
    learn_scales,
    set_missing_costs,
    without_wild_values,
)
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.checks import check_option
from nearkin.runtime.state import Node
from nearkin.runtime.threads import run_blocks
from nearkin.table.fields import Kinds
from nearkin.table.frames import require_column
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema
from nearkin.table.summary import Summary


class Gower(Metric):
    """Gower's distance between the rows of a mixed table, from 0 to 1.

    Parameters
    ----------
    kinds : dict, optional
        Column name to "numeric", "datetime", "categorical", "ordinal", "boolean", "asymmetric",
        "set", "words", "spelling", "ignore", ("cyclic", period), or a list of ordinal levels; or
        to a dict of one of these as "kind" and of how the column's text is written, such as
        "date_order". Other columns' kinds follow from their dtypes and their text. An array's
        columns are named 0, 1, 2, ...
    weights : dict or "balanced", optional
        Column name to weight; other columns get 1. A tuple of names shares one weight.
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
    _rules: ClassVar = {"scale": ("range", "robust", "rank"), "missing": ("skip", "expected")}
    _title = "Gower"
    _is_additive = True

    def __init__(
        self,
        kinds: Kinds | None = None,
        weights: Weights = None,
        scale: str = "auto",
        missing: str = "auto",
        *,
        remainder: str = "infer",
        log: Collection[Hashable] = (),
    ) -> None:
        self.kinds = kinds
        self.weights = weights
        self.scale = scale
        self.missing = missing
        self.remainder = remainder
        self.log = log

    def _resolve_auto(self, *, supervised: bool) -> Self:
        if self.scale == "auto":
            self.scale = "rank" if supervised else "robust"
        if self.missing == "auto":
            self.missing = "expected"
        return self

    def _learn(self) -> None:
        for name, options in self._rules.items():
            check_option(name, getattr(self, name), ("auto", *options))
        self._scale = "range" if self.scale == "auto" else self.scale
        fields = self._schema.used
        comparisons = np.array([COMPARISONS[field.comparison] for field in fields])
        is_scaled = np.array([field.is_rankable for field in fields])
        summaries = [
            without_wild_values(summary) if scaled and self.scale == "robust" else summary
            for summary, scaled in zip(self._summaries, is_scaled, strict=True)
        ]
        is_ranked = is_scaled & (self.scale == "rank")
        self._logs = self._learn_logs(summaries)
        for j, log in self._logs.items():
            summaries[j] = replace(summaries[j], values=log(summaries[j].values))
        self._scales = learn_scales(comparisons, summaries, is_ranked, self._periods)

    def _learn_logs(self, summaries: list[Summary]) -> dict[int, LogScale]:
        """By position among the used columns."""
        if isinstance(self.log, str) or not isinstance(self.log, Collection):
            raise ValueError(f"log must be a list of column names; got {self.log!r}.")
        for name in self.log:
            require_column(name, self._schema.names, "log")
        logs = {}
        for j, field in enumerate(self._schema.used):
            if field.name in list(self.log):
                if not field.is_amount:
                    raise ValueError(f"Column {field.name!r} is not numeric. Take it out of log.")
                logs[j] = LogScale.of(summaries[j])
        return {} if self.scale == "rank" else logs

    @property
    def _mean_differences(self) -> Floats:
        return self._scales.mean_differences

    def _weigh(self) -> Floats:
        scales, comparisons = self._scales, self._scales.comparisons
        weights = resolve_weights(
            self.weights, self._schema, lambda: inverse_weights(scales.mean_differences)
        )
        form = EXPECTED if self.missing == "expected" else SKIP
        false_shares = np.where(
            comparisons == FLAG, [each.shares[0] for each in self._summaries], 0.0
        )
        self._geometry = make_geometry(
            form, comparisons, scales.lows, scales.spans, weights, false_shares
        )
        return weights

    def _fitted_rules(self) -> dict[str, str]:
        return {
            "scale": self._scale,
            "missing": "expected" if self._geometry.form == EXPECTED else "skip",
        }

    def _rules_text(self) -> str:
        rules = self._fitted_rules()
        scale = {
            "range": "over their range",
            "robust": "over their range, less any values that lie far from all the rest",
            "rank": "by rank",
        }[rules["scale"]]
        missing = {
            "expected": "A missing cell costs the average difference to its column\u2019s values.",
            "skip": "A column is left out of any pair in which it has a missing cell.",
        }[rules["missing"]]
        return f"Distances run from 0 to 1. Numbers and dates are compared {scale}. {missing}"

    def _save(self, rows: Rows | None = None) -> dict[str, Any]:
        return {**super()._save(rows), "both_missing": int(self._scales.both_missing_costs.any())}

    def _load_with(self, node: Node, schema: Schema, rows: Rows | None) -> None:
        """`both_missing` is what two missing values cost, in their column's mean differences."""
        super()._load_with(node, schema, rows)
        self._scales.both_missing_costs[:] = (
            node["both_missing"].integer(0, 1) * self._mean_differences
        )

    def _project(self, rows: Rows, n_jobs: int | None = 1) -> Points:
        return self._project_part(rows, np.arange(rows.values.shape[1]), n_jobs)

    def _project_part(self, rows: Rows, columns: Ints, n_jobs: int | None = 1) -> Points:
        """Of rows that hold only these columns."""
        if self._logs:
            rows = replace(rows, values=rows.values.copy())
            for at, j in enumerate(columns.tolist()):
                rows.values[:, at] = self._logs.get(j, LogScale())(rows.values[:, at])
        with_costs = self._geometry.form == EXPECTED
        costs = np.empty((len(rows) if with_costs else 0, rows.values.shape[1]))
        if not with_costs and not self._scales.is_ranked.any():
            return Points(rows.values, costs, *rows.sets)
        points = Points(np.empty_like(rows.values), costs, *rows.sets)

        def fill(start: int, stop: int) -> None:
            block = slice(start, stop)
            fill_points(self._scales, columns, rows.values[block], points.take(block))

        run_blocks(fill, len(rows), n_jobs, smallest=2048, largest=2**16)
        for at, j in enumerate(columns.tolist()):
            if with_costs and (sample := self._summaries[j].sample) is not None:
                present = ~np.isnan(rows.values[:, at])
                chosen, inverse = np.unique(rows.values[present, at], return_inverse=True)
                by_set = set_missing_costs(rows.sets, chosen.astype(np.int64), sample)
                costs[present, at] = by_set[inverse]
        return points

    def _parts(self, a: Points, b: Points) -> tuple[dict[Hashable, Floats], None]:
        parts = self._column_parts(a, b)
        return {field.name: parts[:, j] for j, field in enumerate(self._schema.used)}, None

    def _column_parts(self, a: Points, b: Points) -> Floats:
        return distances.parts(self._geometry, a, b)[:, :-1]
