"""The rules that the known rows keep, and fills that keep them too.

In this sequential imputation under edit rules, a row's cells are settled one after another. A cell
that the settled ones determine is computed, and any other keeps its guess if the rules allow it.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from nearkin.cleaning.equations import Equation, Grid, Numbers, number_columns
from nearkin.cleaning.gaussian import TableModel
from nearkin.cleaning.pairings import Pairing, paired_columns
from nearkin.cleaning.skips import Skip, find_skips
from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.runtime.state import Node
from nearkin.table.rows import Rows

# For a column and some rows: the cells of each row's neighbours, and their weights.
Votes = Callable[[int, Rows], tuple[Floats, Floats]]


class Rules:
    """What holds in all, or nearly all, of a model's reference rows."""

    def __init__(
        self, model: TableModel, equations: list[Equation], pairs: Ints, skips: list[Skip]
    ) -> None:
        self.model = model
        self.equations = equations
        self.skips = skips
        self._pairs = pairs
        self.pairings = [Pairing(model.rows.values, key, column) for key, column in pairs.tolist()]

    @classmethod
    def learn(cls, model: TableModel) -> Self:
        return cls(model, Numbers(model).equations(), paired_columns(model), find_skips(model))

    @cached_property
    def grids(self) -> dict[int, Grid]:
        summaries = self.model.space.summaries
        columns = {j for equation in self.equations for j in equation.columns.tolist()}
        return {j: Grid.of(summaries[j].values) for j in columns}

    def save(self) -> dict[str, Any]:
        return {
            "equations": [equation.save() for equation in self.equations],
            "pairs": self._pairs,
            "skips": [skip.save() for skip in self.skips],
        }

    @classmethod
    def load(cls, node: Node, model: TableModel) -> Self:
        numbers = number_columns(model.space)
        schema = model.space.schema
        equations = [Equation.load(entry, numbers) for entry in node["equations"].entries()]
        pairs = node["pairs"].integers(None, 2, below=len(schema.used))
        skips = [Skip.load(entry, model.rows.values) for entry in node["skips"].entries()]
        compared = {*pairs.ravel().tolist(), *(skip.gate for skip in skips)}
        node.require(compared.isdisjoint(schema.set_columns), "not compare sets")
        return cls(model, equations, pairs, skips)


class Settlement:
    """Some rows, while their guesses are made to keep the rules.

    Parameters
    ----------
    guesses : dict
        For each column to fill, a value for each row that lacks one.
    """

    def __init__(self, rules: Rules, rows: Rows, guesses: Mapping[int, Floats], votes: Votes):
        self._rules = rules
        self._rows = rows
        self._guesses = {j: rows.values[:, j].copy() for j in guesses}
        for j, cells in self._guesses.items():
            cells[np.isnan(cells)] = guesses[j]
        self._votes = votes
        self._summaries = rules.model.space.summaries
        self._ranges = np.array([summary.values[[0, -1]] for summary in self._summaries])
        self._values = rows.values.copy()

    def settled(self) -> Floats:
        """The rows' values, with those columns filled."""
        self._deduce(set(range(self._values.shape[1])))
        self._guess_numbers_in_pairs()
        for j in self._order():
            rows = self._open_rows(j)
            self._values[rows, j] = self._admissible(j, rows, self._guesses[j][rows])
            self._deduce({j})
        return self._values

    def _order(self) -> list[int]:
        """Coarse columns first: they are easier to guess, and leave the finer ones a choice.

        But a column waits for a key that it does not restrict in turn.
        """
        pairs = {(each.key, each.column) for each in self._rules.pairings}
        waiting = {column for key, column in pairs if (column, key) not in pairs}
        return sorted(
            self._guesses, key=lambda j: (j in waiting, len(self._summaries[j].values), j)
        )

    def _guess_numbers_in_pairs(self) -> None:
        """Where two paired numbers are both missing, take the known pair nearest to both guesses.

        If one guess picked its partner, a small error in it could throw that far off.
        """
        numbers = self._guesses.keys() & self._rules.model.basis.z_scores.keys()
        for pairing in self._rules.pairings:
            a, b = pairing.key, pairing.column
            if {a, b} <= numbers:
                rows = np.intersect1d(self._open_rows(a), self._open_rows(b))
                guesses = np.column_stack([self._guesses[a][rows], self._guesses[b][rows]])
                self._guesses[a][rows], self._guesses[b][rows] = pairing.nearest(guesses).T

    def _deduce(self, changed: set[int]) -> None:
        """Fill the cells that the changed columns determine, and those that they do in turn."""
        while changed:
            sources, changed = changed, set()
            for equation in self._rules.equations:
                if not sources.isdisjoint(equation.columns.tolist()):
                    for j in sorted(self._guesses.keys() & equation.columns.tolist()):
                        rows = self._open_rows(j)
                        self._put(j, rows, self._solutions(equation, j, rows), changed)
            for pairing in self._rules.pairings:
                if pairing.key in sources and pairing.column in self._guesses:
                    rows = self._open_rows(pairing.column)
                    values = pairing.determined(self._values[rows, pairing.key])
                    self._put(pairing.column, rows, values, changed)

    def _open_rows(self, j: int) -> Ints:
        return np.flatnonzero(np.isnan(self._values[:, j]))

    def _put(self, j: int, rows: Ints, values: Floats, changed: set[int]) -> None:
        is_found = np.isfinite(values)
        self._values[rows[is_found], j] = values[is_found]
        if is_found.any():
            changed.add(j)

    def _solutions(self, equation: Equation, j: int, rows: Ints) -> Floats:
        """NaN unless the equation leaves no more play than rounding does."""
        cells = self._values[np.ix_(rows, equation.columns)]
        grid = self._rules.grids[j]
        least, typical, most = (
            equation.solve(j, cells, residual)
            for residual in (equation.low, equation.typical, equation.high)
        )
        with np.errstate(invalid="ignore"):
            is_determined = np.abs(most - least) < grid.step
        is_determined &= self._is_credible(equation, j, cells, typical, typical + grid.step / 2)
        return np.where(is_determined, grid.rounded(typical), np.nan)

    def _is_credible(
        self, equation: Equation, j: int, cells: Floats, low: Floats, high: Floats
    ) -> Bools:
        """Whether to believe bounds that these cells give, or else to take one of them for a slip.

        A column that is never negative stays so. And while a huge part makes a huge total, a huge
        total is more likely a code than the sign of a huge part. Dates move on.
        """
        least, _ = self._ranges[j]
        is_credible: Bools = (low < np.inf) & (high > -np.inf)
        if self._rules.model.space.schema.used[j].form == "date":
            return is_credible
        if least >= 0:
            is_credible &= high >= 0
        total = equation.columns[0]
        if j != total:
            is_credible &= ~(
                self._is_far(j, low, high) & self._is_far(total, cells[:, 0], cells[:, 0])
            )
        return is_credible

    def _is_far(self, j: int, low: Floats, high: Floats) -> Bools:
        """Whether an interval lies further outside the column's usual range than that is wide."""
        usual = self._rules.model.basis.z_scores[j]
        width = usual.high - usual.low
        return np.asarray((low > usual.high + width) | (high < usual.low - width))

    def _admissible(self, j: int, rows: Ints, guesses: Floats) -> Floats:
        """The guesses. One that breaks a rule gives way to the likeliest value that does not."""
        values = self._values[rows]
        pairings = [each for each in self._rules.pairings if each.column == j]
        # A row that has a mileage is that of an owner.
        skips = [each for each in self._rules.skips if each.gate == j]
        answered = [~np.isnan(self._rows.values[rows, skip.column]) for skip in skips]
        lows, highs, targets = self._bounds(j, values, guesses)
        is_kept = targets == guesses
        for pairing in pairings:
            is_kept &= pairing.allows(values[:, pairing.key], guesses)
        for skip, is_answered in zip(skips, answered, strict=True):
            is_kept &= ~(is_answered & skip.applies(guesses))
        broken = np.flatnonzero(~is_kept)
        if not len(broken):
            return guesses

        distinct, counts = self._rules.model.distinct_values(j)
        is_label = self._rules.model.space.schema.used[j].is_label
        if is_label:
            voters, weights = self._votes(j, Rows(values[broken], self._rows.sets))
        chosen = targets.copy()
        for n, i in enumerate(broken.tolist()):
            options = distinct[
                np.searchsorted(distinct, lows[i]) : np.searchsorted(distinct, highs[i], "right")
            ]
            for pairing in pairings:
                options = _narrowed(
                    options, np.isin(options, pairing.options(values[i, pairing.key]))
                )
            for skip, is_answered in zip(skips, answered, strict=True):
                if is_answered[i]:
                    options = _narrowed(options, ~skip.applies(options))
            if is_label:
                support = (options[:, None] == voters[n]) @ weights[n]
                sizes = counts[np.searchsorted(distinct, options)]
                chosen[i] = options[np.lexsort((sizes, support))[-1]]
            elif len(options):
                chosen[i] = options[np.abs(options - targets[i]).argmin()]
        return chosen

    def _bounds(self, j: int, values: Floats, guesses: Floats) -> tuple[Floats, Floats, Floats]:
        """The least and the most that the equations allow, and the guesses within those bounds.

        A guess that misses a bound by much says little, so it moves as far to the inside, but no
        further than to the typical value.
        """
        lows = np.full(len(values), -np.inf)
        highs = np.full(len(values), np.inf)
        targets = guesses
        least, most = self._ranges[j]
        for equation in self._rules.equations:
            if j not in equation.columns:
                continue
            low, high = equation.bounds(j, values, self._ranges)
            cells = values[:, equation.columns]
            typical = equation.solve(j, cells, equation.typical)
            # Rules may conflict, or a wild cell may leave no room. Then the earlier ones stand.
            is_possible = (low <= highs) & (high >= lows)
            is_possible &= self._is_credible(equation, j, cells, low, high)
            is_complete = ~np.isnan(typical)
            is_possible &= is_complete | ((low <= most) & (high >= least))
            lows = np.where(is_possible, np.maximum(lows, low), lows)
            highs = np.where(is_possible, np.minimum(highs, high), highs)
            is_low = is_possible & is_complete & (targets < low)
            is_high = is_possible & is_complete & (targets > high)
            targets = np.where(is_low, np.minimum(2 * low - targets, typical), targets)
            targets = np.where(is_high, np.maximum(2 * high - targets, typical), targets)
            targets = targets.clip(np.maximum(lows, 0) if least >= 0 else lows, highs)
        is_moved: Bools = targets != guesses
        if is_moved.any():
            targets = np.where(is_moved, self._rules.grids[j].rounded(targets), guesses)
        return lows, highs, targets


def _narrowed(options: Floats, is_allowed: Bools) -> Floats:
    """A rule that would leave no option gives way to the earlier ones."""
    return options[is_allowed] if is_allowed.any() else options
