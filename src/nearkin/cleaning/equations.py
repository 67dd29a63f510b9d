"""Arithmetic that a table's rows obey: a sum, a product, or one column's lead over another.

The terms are found by forward selection and least trimmed squares, so that a few mistyped rows
hide nothing.
"""

import sys
from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.cleaning.base import RARE, SAMPLE_ROWS, are_slips, beats_chance
from nearkin.cleaning.gaussian import TableModel
from nearkin.metrics.scales import without_wild_values
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.runtime.state import Node
from nearkin.table.summary import Summary


class Grid(NamedTuple):
    """A column's values are multiples of `step`, which has so many `decimals`.

    Where they have no such step, it is the error of a float, and `decimals` is None.
    """

    step: float
    decimals: int | None

    @classmethod
    def of(cls, values: Floats) -> Self:
        largest = float(np.abs(values).max())
        for decimals in range(np.finfo(float).precision):
            if largest * 10**decimals > 2**53:
                break
            if np.array_equal(values.round(decimals), values):
                whole = np.rint(values * 10**decimals).astype(np.int64)
                return cls(max(int(np.gcd.reduce(whole)), 1) / 10**decimals, decimals)
        with np.errstate(over="ignore"):
            is_single = np.array_equal(values.astype(np.float32), values)
        # Ten times the resolution allows for the rounding of several terms.
        resolution = np.finfo(np.float32 if is_single else np.float64).resolution
        return cls(max(10 * float(resolution) * largest, sys.float_info.min), None)

    def rounded(self, values: Floats) -> Floats:
        if self.decimals is None:
            return values
        on_grid: Floats = np.round(np.rint(values / self.step) * self.step, self.decimals)
        return on_grid + 0.0  # without a negative zero


class Equation(NamedTuple):
    """The first of the `columns` exceeds a formula of the others by `low` to `high`.

    The formula is the sum of the others times their `coefficients`. With a `factor`, it is the
    product of the factor and the others to those powers.
    """

    columns: Ints
    coefficients: Floats
    factor: float | None = None
    low: float = 0.0
    typical: float = 0.0
    high: float = 0.0

    def residuals(self, values: Floats) -> Floats:
        """By how much each row exceeds the formula; NaN if it lacks a term."""
        cells = values[:, self.columns]
        with np.errstate(all="ignore"):
            residuals: Floats = cells[:, 0] - self._formula(cells[:, 1:])
        return residuals

    def solve(self, j: int, cells: Floats, residual: float) -> Floats:
        """The value of column j that gives this residual. `cells` are those of the `columns`."""
        at = self.columns.tolist().index(j)
        terms = cells[:, 1:].copy()
        with np.errstate(all="ignore"):
            if at == 0:
                return self._formula(terms) + residual
            terms[:, at - 1] = 0 if self.factor is None else 1
            wanted = cells[:, 0] - residual
            coefficient = self.coefficients[at - 1]
            if self.factor is None:
                return np.asarray((wanted - self._formula(terms)) / coefficient)
            return np.asarray((wanted / self._formula(terms)) ** (1 / coefficient))

    def bounds(self, j: int, values: Floats, ranges: Floats) -> tuple[Floats, Floats]:
        """The least and the most that column j can be, or NaN. This is interval arithmetic.

        Another missing cell may be anywhere in its column's range.
        """
        signs = np.sign(np.append(-1, self.coefficients))
        rises = signs != signs[self.columns == j]  # whether j rises with each column
        cells = values[:, self.columns]
        lowest, highest = ranges[self.columns].T
        at_least = np.where(np.isnan(cells), np.where(rises, lowest, highest), cells)
        at_most = np.where(np.isnan(cells), np.where(rises, highest, lowest), cells)
        first, last = (self.high, self.low) if rises[0] else (self.low, self.high)
        return self.solve(j, at_least, first), self.solve(j, at_most, last)

    def _formula(self, terms: Floats) -> Floats:
        if self.factor is None:
            return np.asarray(np.sum(terms * self.coefficients, axis=1))
        return np.asarray(self.factor * np.prod(terms**self.coefficients, axis=1))

    def with_residuals(self, residuals: Floats) -> Self:
        low, typical, high = np.quantile(residuals, [0, 0.5, 1], method="lower").tolist()
        return self._replace(low=low, typical=typical, high=high)

    def save(self) -> dict[str, Any]:
        return {**self._asdict(), "high": None if self.high == np.inf else self.high}

    @classmethod
    def load(cls, node: Node, numbers: list[int]) -> Self:
        """`numbers` are the columns that may take part."""
        columns = node["columns"].integers(None)
        are_distinct = len(set(columns.tolist()) & set(numbers)) == len(columns)
        node["columns"].require(are_distinct and len(columns) > 1, "be distinct numbers or times")
        coefficients = node["coefficients"].floats(len(columns) - 1)
        node["coefficients"].require(coefficients.all(), "not be 0")
        factor = None if node["factor"].data is None else node["factor"].number(0)
        low = node["low"].number()
        typical = node["typical"].number(low)
        high = np.inf if node["high"].data is None else node["high"].number(typical)
        return cls(columns, coefficients, factor, low, typical, high)


class Numbers:
    """A sample of a table's numbers and times, in which to find equations.

    Attributes
    ----------
    columns : list of int
        The positions of the numbers and times among the used columns.
    """

    def __init__(self, model: TableModel) -> None:
        self._model = model
        self._fields = model.space.schema.used
        self.columns = number_columns(model.space)
        self._values = model.rows.values[:SAMPLE_ROWS]
        self._usual = self._values.copy()  # A wild value would have too much leverage.
        for j in self.columns:
            cells = self._usual[:, j]
            cells[model.basis.z_scores[j].is_wild(cells)] = np.nan
        self._related = {
            j: np.intersect1d(model.related_columns(j), self.columns).astype(np.int64)
            for j in self.columns
        }

    def equations(self) -> list[Equation]:
        """Those that hold in nearly every row, and not by chance. The exact ones come first."""
        found: dict[frozenset[int], Equation] = {}
        # Each column may give its own form of one sum. That of the total has no negative term.
        identities = sorted(self._identities(), key=lambda each: np.sum(each.coefficients < 0))
        for equation in [*identities, *self._leads()]:
            found.setdefault(frozenset(equation.columns.tolist()), equation)
        return list(found.values())

    def _identities(self) -> Iterator[Equation]:
        """Sums and products that give a column to within its rounding."""
        with np.errstate(all="ignore"):
            logs = np.where(self._usual > 0, np.log(self._usual), np.nan)
        amounts = [j for j in self.columns if self._fields[j].is_amount]
        for j in self.columns:
            step = Grid.of(self._model.space.summaries[j].values).step
            equation = regression(self._usual, j, self._related[j])
            identity = equation and self._as_identity(equation, step)
            if identity is None and j in amounts:
                equation = self._product(logs, j, np.intersect1d(self._related[j], amounts))
                identity = equation and self._as_identity(equation, step)
            if identity:
                yield identity

    def _product(self, logs: Floats, j: int, candidates: Ints) -> Equation | None:
        in_logs = regression(logs, j, candidates)
        if in_logs is None:
            return None
        powers = in_logs.coefficients.round()
        if not powers.any():
            return None
        columns = in_logs.columns[np.append(True, powers != 0)]
        powers = powers[powers != 0]
        with np.errstate(over="ignore"):  # Then no row keeps the equation.
            factor = np.exp(np.nanmedian(logs[:, j] - logs[:, columns[1:]] @ powers))
        return Equation(columns, powers, float(factor))

    def _as_identity(self, equation: Equation, step: float) -> Equation | None:
        """With the roundest coefficients that keep its residuals within a step, if any do."""
        if not self._nearly_always_holds(equation, step):
            return None
        equation = self._without_idle_terms(equation, step)
        if len(equation.columns) < 2:
            return None
        candidates = [_rounded(equation, digits) for digits in range(1, np.finfo(float).precision)]
        equation = min([*candidates, equation], key=lambda each: self._misses(each, step).sum())
        if not self._nearly_always_holds(equation, step):
            return None
        residuals = _finite(equation.residuals(self._values))
        centre = np.median(residuals)
        shuffled = _finite(equation.residuals(_shuffled(self._values, equation.columns[0])))
        holds = np.abs(residuals - centre) <= step
        # Columns of few values agree to within a step more often than not.
        n_kept_by_chance = np.sum(np.abs(shuffled - centre) <= step)
        is_exact = np.ptp(residuals[holds]) < step / 2
        if not is_exact and n_kept_by_chance > RARE * len(shuffled):
            return None
        equation = equation.with_residuals(residuals[holds])
        n_by_chance = np.sum((shuffled < equation.low) | (shuffled > equation.high))
        return equation if beats_chance(np.sum(~holds), n_by_chance) else None

    def _misses(self, equation: Equation, step: float) -> Bools:
        """Of the rows that have all terms, those whose residual is over a step from the median."""
        residuals = _finite(equation.residuals(self._values))
        median = np.median(residuals) if len(residuals) else 0.0
        return np.asarray(np.abs(residuals - median) > step)

    def _nearly_always_holds(self, equation: Equation, step: float) -> bool:
        misses = self._misses(equation, step)
        return len(misses) > 0 and are_slips(misses.sum(), len(misses))

    def _without_idle_terms(self, equation: Equation, step: float) -> Equation:
        """Forward selection may take a column that the later terms make needless."""
        if equation.factor is not None:
            return equation
        terms = self._usual[:, equation.columns[1:]]
        spans = np.nanmax(terms, axis=0) - np.nanmin(terms, axis=0)
        matters = np.abs(equation.coefficients) * spans > step / 2
        return Equation(equation.columns[np.append(True, matters)], equation.coefficients[matters])

    def _leads(self) -> Iterator[Equation]:
        """Pairs in which one column is never behind the other, such as an end and a start."""
        for a, b in combinations(self.columns, 2):
            are_related = a in self._related[b] or b in self._related[a]
            if not are_related or self._fields[a].form != self._fields[b].form:
                continue
            lead = self._lead(a, b) or self._lead(b, a)
            if lead:
                yield lead

    def _lead(self, ahead: int, behind: int) -> Equation | None:
        equation = Equation(np.array([ahead, behind]), np.ones(1))
        leads = _finite(equation.residuals(self._values))
        if not are_slips(np.sum(leads < 0), len(leads)):
            return None
        shuffled = equation.residuals(_shuffled(self._values, ahead))
        if not beats_chance(np.sum(leads < 0), np.sum(shuffled < 0)):
            return None
        # The bounds are those of all rows, and not only of the sample.
        leads = _finite(equation.residuals(self._model.rows.values))
        leads = leads[leads >= 0]
        if not len(leads):
            return None
        usual = without_wild_values(Summary(*np.unique(leads, return_counts=True), 0))
        equation = equation.with_residuals(np.repeat(usual.values, usual.counts))
        # The greatest lead may be no limit, but only the greatest so far.
        is_limit = np.sum(shuffled > equation.high) > RARE * np.isfinite(shuffled).sum()
        return equation if is_limit else equation._replace(high=np.inf)


def number_columns(space: MetricSpace) -> list[int]:
    return [j for j, field in enumerate(space.schema.used) if field.is_rankable]


def _finite(values: Floats) -> Floats:
    return values[np.isfinite(values)]


def _shuffled(values: Floats, j: int) -> Floats:
    """With column j from other rows. The rows are in random order, so the next one will do."""
    shuffled = values.copy()
    shuffled[:, j] = np.roll(values[:, j], 1)
    return shuffled


def _rounded(equation: Equation, digits: int) -> Equation:
    """To so many significant digits."""
    if equation.factor is not None:
        return equation._replace(factor=float(f"{equation.factor:.{digits}g}"))
    coefficients = [float(f"{each:.{digits}g}") for each in equation.coefficients]
    return equation._replace(coefficients=np.array(coefficients))


def regression(values: Floats, j: int, candidates: Ints) -> Equation | None:
    """Column j as a sum of the few others that explain most of it, by forward selection.

    If the candidates explain all that is left, one of them explains at least an equal share. So
    the selection stops once none does.
    """
    if not len(candidates):
        return None
    columns = np.append(j, candidates)
    cells = values[:, columns]
    cells = cells[~np.isnan(cells[:, 0])]
    is_known = ~np.isnan(cells)
    n_known = np.maximum(is_known.sum(axis=0), 1)
    with np.errstate(all="ignore"):
        centred = np.where(is_known, cells - np.nansum(cells, axis=0) / n_known, 0)
        spans = np.abs(centred).max(axis=0, initial=0)
        scaled = np.nan_to_num(centred / spans)
    design = np.column_stack([scaled, np.ones(len(scaled))])

    terms: list[int] = []
    rows = np.arange(len(design))
    fitted = rows
    while len(terms) < len(candidates) and len(fitted):
        term = _next_term(design[fitted], is_known[fitted], terms)
        start = fitted
        if term is None:  # A term that is mostly 0 shows only in the rows that were trimmed.
            start = rows
            term = _next_term(design[rows], is_known[rows], terms)
        if term is None:
            break
        terms.append(term)
        rows = rows[is_known[rows, term]]
        _, fitted = _trimmed_fit(design, terms, rows, start[is_known[start, term]])
    if not terms:
        return None
    for _ in range(2):  # These steps of concentration shed the last wrong rows.
        coefficients, fitted = _trimmed_fit(design, terms, rows, fitted)
    with np.errstate(over="ignore"):
        coefficients = coefficients[:-1] * spans[0] / spans[terms]
    is_term = np.isfinite(coefficients) & (coefficients != 0)
    if not is_term.any():
        return None
    return Equation(np.append(j, columns[terms][is_term]), coefficients[is_term])


def _next_term(design: Floats, is_known: Bools, terms: list[int]) -> int | None:
    """The candidate with the largest partial correlation. The design ends with its constant."""
    inputs = design[:, [*terms, -1]]
    residuals = design[:, :-1] - inputs @ (np.linalg.pinv(inputs) @ design[:, :-1])
    residuals *= is_known
    left = residuals[:, 0]
    sizes = np.sum(residuals**2, axis=0)
    unexplained = left**2 @ is_known
    noise = np.finfo(float).eps * len(design)
    has_rows_to_spare = is_known.sum(axis=0) >= len(terms) + 10
    is_usable = (np.minimum(sizes, unexplained) > noise) & has_rows_to_spare
    is_usable[[0, *terms]] = False
    shares = np.zeros(len(sizes))
    shares[is_usable] = (left @ residuals)[is_usable] ** 2 / (sizes * unexplained)[is_usable]
    return int(shares.argmax()) if shares.max() > 1 / (len(shares) + 1) else None


def _trimmed_fit(design: Floats, terms: list[int], rows: Ints, fitted: Ints) -> tuple[Floats, Ints]:
    """Least squares on the `fitted` rows, and those of all `rows` that it suits best."""
    inputs = design[:, [*terms, -1]]
    coefficients = np.linalg.lstsq(inputs[fitted], design[fitted, 0])[0]
    errors = np.abs(design[rows, 0] - inputs[rows] @ coefficients)
    last = len(rows) - 1 - int(RARE * len(rows))
    noise = np.sqrt(np.finfo(float).eps)
    return coefficients, rows[errors <= np.partition(errors, last)[last] + noise]
