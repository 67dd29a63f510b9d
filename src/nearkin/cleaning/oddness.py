"""How odd each cell is: contextual outlier detection, cell by cell.

Each cell is either sound or, with a small prior chance, an error. Its likelihood ratio has two
factors: how far its value lies outside its column, and how much rarer such values are among its
neighbours. Rows with the same error are each other's neighbours, so a number is also judged by two
residuals, on which a few rows have no pull. Each of these is calibrated on the reference rows.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.cleaning.base import MAX_LEVELS, RARE, SAMPLE_ROWS
from nearkin.cleaning.contexts import N_RATIOS, Evidence
from nearkin.cleaning.equations import Equation, Grid, number_columns, regression
from nearkin.cleaning.tails import Tails, gap_ratios
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.state import Node
from nearkin.table.summary import Summary

_EM_STEPS = 30


class Marginals(NamedTuple):
    """Judges each cell against its whole column. Each number has its tails."""

    space: MetricSpace
    tails: list[Tails | None]

    @classmethod
    def learn(cls, space: MetricSpace) -> Self:
        every: list[Tails | None] = []
        for field, summary in zip(space.schema.used, space.summaries, strict=True):
            tails = None
            if field.comparison == "number":
                values = np.repeat(summary.values, summary.counts)
                tails = Tails.of(values, Grid.of(summary.values).step, is_amount=field.is_amount)
            every.append(tails.for_dates() if tails and field.form == "date" else tails)
        return cls(space, every)

    def ratios(self, values: Floats, j: int) -> Floats:
        """How much likelier each value is as an arbitrary one than as one of its column's."""
        field = self.space.schema.used[j]
        summary = self.space.summaries[j]
        if tails := self.tails[j]:
            ratios = tails.ratios(values)
            if field.form == "date":  # New rows bring new dates.
                return ratios
            ratios = np.maximum(ratios, gap_ratios(values, summary, Grid.of(summary.values).step))
            # Few numbers are like labels: a 2 among 0 and 1 is near them, and yet wrong.
            if len(summary.values) <= MAX_LEVELS:
                ratios = np.maximum(ratios, _rarities(values, summary))
            return ratios
        if field.is_label:
            return _rarities(values, summary)
        if field.comparison == "number":
            return _ratios_without_tails(values, summary)
        return np.ones(len(values))

    def usual(self, values: Floats) -> Floats:
        """Rows without their gross errors, which would cast blame on the cells beside them."""
        usual = values.copy()
        for j, tails in enumerate(self.tails):
            if tails:
                usual[tails.ratios(values[:, j]) > RARE**-2, j] = np.nan
        return usual


def _rarities(values: Floats, summary: Summary) -> Floats:
    """The mean count of the column's values, over that of each of these."""
    places = np.searchsorted(summary.values, values).clip(max=len(summary.values) - 1)
    counts = np.where(summary.values[places] == values, summary.counts[places], 0)
    return np.asarray(summary.counts.mean() / np.maximum(counts, 0.5))


def _ratios_without_tails(values: Floats, summary: Summary) -> Floats:
    """For a detector of format 2: 1 plus the square of the way beyond the middle 90%."""
    counts = np.minimum(summary.counts, max(1, summary.counts.sum() // 10))
    low, middle, high = replace(summary, counts=counts).quantiles(np.array([0.05, 0.5, 0.95]))
    min_unit = max((high - low) / 10, 1e-300)
    with np.errstate(over="ignore"):
        above = (values - high) / max(high - middle, min_unit)
        below = (low - values) / max(middle - low, min_unit)
        if low > 0:
            log_unit = max(np.log(middle / low), np.log(high / low) / 10, 1e-300)
            below = np.maximum(below, np.log(low / np.maximum(values, low / 100)) / log_unit)
        return np.asarray(1 + np.maximum(above, below).clip(0, 1e9**0.5) ** 2)


class Calibration(NamedTuple):
    """How far the evidence about one column's cells can be trusted.

    Attributes
    ----------
    trust : ndarray
        The weight of each of the neighbours' ratios. The rest goes to the ratio 1, which says
        that the context tells nothing.
    local : Tails, optional
        Of a number's deviation from its neighbours, in their spread plus `min_spread`.
    linear : Tails, optional
        Of its residual in the `equation`.
    """

    trust: Floats
    min_spread: float = 0.0
    local: Tails | None = None
    equation: Equation | None = None
    linear: Tails | None = None

    @classmethod
    def learn(
        cls, space: MetricSpace, j: int, context: Ints, evidence: Evidence, usual: Floats
    ) -> Self:
        """From reference rows that have a value in column j, and their `usual` cells."""
        calibration = cls(_stacking_weights(evidence.ratios[:SAMPLE_ROWS]))
        field = space.schema.used[j]
        if field.comparison != "number" or not len(usual):
            return calibration
        step = Grid.of(space.summaries[j].values).step
        spreads = evidence.spreads[np.isfinite(evidence.spreads)]
        # Few values are judged as labels are, and new rows are later than any neighbour.
        has_many_values = len(space.summaries[j].values) > MAX_LEVELS
        if len(spreads) and has_many_values and field.form != "date":
            min_spread = float(spreads.mean() / 2 + step)
            local_step = step / float(np.median(spreads) + min_spread)
            local = Tails.of(evidence.local_residuals(min_spread), local_step)
            calibration = calibration._replace(min_spread=min_spread, local=local)
        numbers = number_columns(space)
        if j in numbers:
            candidates = np.setdiff1d(np.intersect1d(context, numbers), j).astype(np.int64)
            equation = regression(usual[:SAMPLE_ROWS], j, candidates)
            if equation:
                # Each term's rounding adds to the residual.
                steps = [Grid.of(space.summaries[k].values).step for k in equation.columns[1:]]
                step += float(np.abs(equation.coefficients) @ steps)
                linear = Tails.of(equation.residuals(usual), step)
                calibration = calibration._replace(equation=equation, linear=linear)
        return calibration

    def oddness(self, marginal: Floats, evidence: Evidence, usual: Floats) -> Floats:
        """The log of each cell's likelihood with errors allowed, over that without."""
        contextual = 1 + np.sum(self.trust * (evidence.ratios - 1), axis=1)
        ratios = (1 + marginal) / 2 * contextual
        # A far value has far residuals too, so only the strongest evidence counts.
        # Each residual has half the weight of the value itself.
        if self.local:
            local = self.local.ratios(evidence.local_residuals(self.min_spread))
            ratios = np.maximum(ratios, (local - 1) / 4)
        if self.equation and self.linear:
            linear = self.linear.ratios(self.equation.residuals(usual))
            ratios = np.maximum(ratios, (linear - 1) / 4)
        return np.asarray(np.log1p(RARE * ratios))

    def save(self) -> dict[str, Any]:
        return {
            "trust": self.trust,
            "local": self.local and {"spread": self.min_spread, "tails": self.local.save()},
            "linear": self.equation
            and self.linear
            and {"equation": self.equation.save(), "tails": self.linear.save()},
        }

    @classmethod
    def load(cls, node: Node, space: MetricSpace) -> Self:
        calibration = cls(node["trust"].floats(N_RATIOS, low=0))
        node["trust"].require(calibration.trust.sum() <= 1 + 1e-9, "sum to 1 at most")
        if local := node.optional("local"):
            tails = Tails.load(local["tails"])
            calibration = calibration._replace(min_spread=local["spread"].number(0), local=tails)
        if linear := node.optional("linear"):
            equation = Equation.load(linear["equation"], number_columns(space))
            tails = Tails.load(linear["tails"])
            calibration = calibration._replace(equation=equation, linear=tails)
        return calibration


def _stacking_weights(ratios: Floats) -> Floats:
    """The mixture of the neighbours' estimates and the column's own that best predicts the cells.

    No row is its own neighbour, so this is leave-one-out stacking, fitted by EM. In a column that
    depends on nothing, a cell that chance has kept from its neighbours then counts for nothing.
    """
    likelihoods = np.column_stack([1 / ratios, np.ones(len(ratios))])
    weights = np.full(N_RATIOS + 1, 1 / (N_RATIOS + 1))
    for _ in range(_EM_STEPS if len(ratios) else 0):
        weights *= np.mean(likelihoods / (likelihoods @ weights)[:, None], axis=0)
    return weights[:-1]
