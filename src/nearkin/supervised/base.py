"""What the features and the predictors share: from the user's input to a learned model."""

from collections.abc import Hashable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from nearkin.metrics.base import Metric, own_metric
from nearkin.metrics.gower import Gower
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.checks import check_count, check_option
from nearkin.runtime.progress import stage
from nearkin.runtime.threads import check_jobs
from nearkin.supervised.folds import Structure, make_folds, read_structure
from nearkin.supervised.model import NeighborModel, TrendCache
from nearkin.supervised.recipe import Recipe
from nearkin.supervised.targets import Target, read_target, refuse_copies, target_column
from nearkin.table.estimator import ColumnMaker
from nearkin.table.frames import Table
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema
from nearkin.table.summary import summarise

# A table that was encoded elsewhere, part by part.
Encoded = tuple[Schema, Rows]


@dataclass(frozen=True)
class Problem:
    """A training table, checked and encoded."""

    metric: Metric
    rows: Rows
    target: Target
    structure: Structure
    recipe: Recipe

    def take(self, rows: Ints) -> "Problem":
        parts = self.rows.take(rows), self.target.take(rows), self.structure.take(rows)
        return Problem(self.metric, *parts, self.recipe)


class NeighborEstimator(ColumnMaker):
    """An estimator that learns from its training rows' targets. Its state is `model_`."""

    metric: Metric | None
    weights: str
    cv: int
    group_column: Hashable | None
    time_column: Hashable | None
    random_state: Any
    n_jobs: int | None
    verbose: bool
    model_: NeighborModel

    def new_metric(self) -> Metric:
        """Check the parameters, and return the copy of the metric that is to be fitted."""
        check_option("weights", self.weights, ("learn", "metric"))
        check_count("cv", self.cv, least=2)
        check_jobs(self.n_jobs)
        metric = Gower() if self.metric is None else self.metric
        ignored = [] if self.group_column is None else [self.group_column]
        return own_metric(metric, supervised=True, ignore=ignored)

    def read_problem(
        self,
        table: Table,
        y: Any,
        groups: Any,
        recipe: Recipe,
        target_type: str,
        encoded: Encoded | None = None,
    ) -> Problem:
        """Check the parameters and the input, and fit the metric, which needs no target."""
        metric = self.new_metric()
        kinds = getattr(self.metric, "kinds", None)
        structure = read_structure(table, groups, self.group_column, self.time_column, kinds)
        if encoded is None:
            rows = metric.fit_rows(table)
        else:
            schema, rows = encoded
            metric.fit_summaries(schema, summarise(schema, rows))
        metric.freeze()
        column = target_column(y, table.n_rows)
        target = read_target(column, target_type, recipe.features)
        refuse_copies(metric.schema_, rows, column, target)
        return Problem(metric, rows, target, structure, recipe)

    def learn_model(
        self,
        problem: Problem,
        cache: TrendCache | None = None,
        executor: Executor | None = None,
        *,
        last_period_only: bool = False,
    ) -> NeighborModel:
        seed = int(check_random_state(self.random_state).randint(2**31))
        folds = make_folds(~np.isnan(problem.target.values), problem.structure, self.cv, seed)
        learns_weights = self.weights == "learn" and isinstance(problem.metric, Gower)
        model = NeighborModel(
            problem.metric, problem.rows, problem.target, folds, problem.recipe, learns_weights
        )
        views = folds.last_period if last_period_only else range(folds.full_view + 1)
        advance = stage("Learning from the target", len(views), verbose=self.verbose)
        model.learn(views, seed, problem.structure.groups, self.n_jobs, advance, cache, executor)
        return model

    def adopt(self, model: NeighborModel) -> None:
        """Make a learned model this estimator's own."""
        self.model_, self.metric_ = model, model.metric
        model.metric.schema_.describe_input(self)
        self.__dict__.pop("classes_", None)
        if model.target.classes is not None:
            self.classes_ = model.target.classes

    def out_of_fold(self, model: NeighborModel, executor: Executor | None = None) -> Floats:
        n_rows = len(model.rows)
        advance = stage("Features of the training rows", n_rows, verbose=self.verbose)
        if executor is not None:
            return model.features_by(executor, advance)
        return model.training_features(np.arange(n_rows), self.n_jobs, advance)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
