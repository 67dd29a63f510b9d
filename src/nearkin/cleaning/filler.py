"""`Filler`: encoded rows with their missing values filled."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from nearkin.cleaning.estimate import ColumnEstimate
from nearkin.cleaning.gaussian import TableModel
from nearkin.cleaning.rules import Rules, Settlement
from nearkin.metrics.gower import GowerSpace
from nearkin.runtime.arrays import Floats
from nearkin.runtime.progress import stage
from nearkin.runtime.state import Node
from nearkin.runtime.threads import run_blocks, serial_blas
from nearkin.table.rows import Rows


class Filler:
    """Estimates each missing cell from the cells that are present, and then applies the rules.

    A column's estimate is learned when it is first needed. Each has its own seed, so it does not
    matter when that is.
    """

    def __init__(self, model: TableModel, rules: Rules, seed: int) -> None:
        self.model = model
        self.rules = rules
        self.seed = seed
        self.estimates: dict[int, ColumnEstimate] = {}

    @classmethod
    @serial_blas()
    def fit(cls, space: GowerSpace, rows: Rows, seed: int) -> Self:
        model = TableModel.fit(space, rows)
        return cls(model, Rules.learn(model), seed)

    @serial_blas()
    def learn(self, columns: Iterable[int], n_jobs: int | None, verbose: bool = False) -> None:
        new = [j for j in columns if j not in self.estimates]
        if not new:
            return
        advance = stage("Learning each column", len(new), verbose=verbose)

        def learn(start: int, stop: int) -> None:
            for j in new[start:stop]:
                random = np.random.default_rng([self.seed, j])
                self.estimates[j] = ColumnEstimate.learn(self.model, j, random)
                advance(1)

        run_blocks(learn, len(new), n_jobs, smallest=1, largest=1)

    @serial_blas()
    def filled(
        self, rows: Rows, columns: Iterable[int], n_jobs: int | None, verbose: bool = False
    ) -> Floats:
        """The rows' values, with these columns filled. A set is one of the reference rows'."""
        is_missing = np.isnan(rows.values)
        columns = [j for j in columns if is_missing[:, j].any() and len(self.model.donors(j))]
        self.learn(columns, n_jobs, verbose)
        advance = stage("Filling", int(is_missing[:, columns].sum()), verbose=verbose)
        guesses = {}

        def estimate(start: int, stop: int) -> None:
            for j in columns[start:stop]:
                guesses[j] = self.estimates[j].values(rows.take(np.flatnonzero(is_missing[:, j])))
                advance(len(guesses[j]))

        run_blocks(estimate, len(columns), n_jobs, smallest=1, largest=1)
        return Settlement(self.rules, rows, guesses, self._votes).settled()

    def _votes(self, j: int, rows: Rows) -> tuple[Floats, Floats]:
        return self.estimates[j].votes(rows)

    def save(self) -> dict[str, Any]:
        """Every column must have been learned."""
        return {
            **self.model.gaussian._asdict(),
            "estimates": [self.estimates[j].save() for j in sorted(self.estimates)],
            "rules": self.rules.save(),
            "seed": self.seed,
        }

    @classmethod
    def load(cls, node: Node, space: GowerSpace, rows: Rows) -> Self:
        model = TableModel.load(node, space, rows)
        filler = cls(model, Rules.load(node["rules"], model), node["seed"].integer())
        for j, entry in enumerate(node["estimates"].entries(len(space.schema.used))):
            filler.estimates[j] = ColumnEstimate.load(entry, model, j)
        return filler
