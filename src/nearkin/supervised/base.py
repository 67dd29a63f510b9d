"""What the features and the predictors share: from the user's input to a learned model."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import MetricEstimator, fit_own_metric, own_metric
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.checks import check_count, check_option
from nearkin.runtime.messages import Setting, warn
from nearkin.runtime.progress import stage
from nearkin.runtime.state import Node, read_name, write_value
from nearkin.runtime.threads import check_jobs, serial_blas
from nearkin.supervised.copies import number_copies
from nearkin.supervised.entities import entity_column
from nearkin.supervised.folds import Structure, make_folds, read_complete, read_structure
from nearkin.supervised.links import TARGET_SCALES
from nearkin.supervised.model import NeighborModel, Runner, learn_views
from nearkin.supervised.saved import read_model, write_model
from nearkin.supervised.spec import FeatureSpec
from nearkin.supervised.targets import (
    Target,
    check_target_leak,
    read_target,
    scored_target,
    target_column,
    weigh_target,
)
from nearkin.supervised.tuning import TrendCache, Tuner
from nearkin.supervised.views import Training
from nearkin.table.columns import Column
from nearkin.table.estimator import ColumnMaker
from nearkin.table.frames import Table
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema, read_target_text

_MIN_CHECKED_ROWS = 10


@dataclass(frozen=True)
class Problem:
    """A training table, checked and encoded."""

    metric: Metric
    rows: Rows
    target: Target
    structure: Structure
    recipe: FeatureSpec

    def take(self, rows: Ints) -> "Problem":
        parts = self.rows.take(rows), self.target.take(rows), self.structure.take(rows)
        return Problem(self.metric, *parts, self.recipe)

    @cached_property
    def entity_column(self) -> int | None:
        """The used column that names repeated entities, unless groups already keep those apart."""
        if self.structure.groups is not None:
            return None
        schema = self.metric.space_.schema
        columns = self.metric.space_.weighted_columns
        with serial_blas():
            return entity_column(schema, columns, self.rows, self.target, self.structure.units)


class NeighborEstimator(MetricEstimator, ColumnMaker):
    """An estimator that learns from its training rows' targets. Its state is `_model`."""

    metric: Metric | None
    weights: str
    cv: int
    group_column: Hashable | None
    time_column: Hashable | None
    random_state: Any
    n_jobs: int | None
    verbose: bool
    _model: NeighborModel

    def _read_as(
        self,
        table: Table,
        y: Any,
        groups: Any,
        sample_weight: Any,
        recipe: FeatureSpec,
        target_type: str,
    ) -> Problem:
        """Check the parameters and the input, and fit the metric, which needs no target."""
        check_option("weights", self.weights, ("learn", "metric"))
        check_count("cv", self.cv, least=2)
        check_option("target_scale", self._target_scale, TARGET_SCALES)
        check_jobs(self.n_jobs)
        ignored = [] if self.group_column is None else [self.group_column]
        metric = own_metric(self.metric, supervised=True, ignore=ignored)
        kinds = getattr(self.metric, "kinds", None)
        structure = read_structure(table, groups, self.group_column, self.time_column, kinds)
        column = read_target_text(target_column(table, y), table, target_type)
        metric, rows = fit_own_metric(metric, table, time_column=self.time_column)
        target = read_target(column, target_type, recipe.features, rows)
        check_target_leak(metric.space_.schema, rows, column, target)
        if structure.groups is None:
            structure = replace(structure, units=number_copies(metric, rows))
        return Problem(metric, rows, weigh_target(target, sample_weight), structure, recipe)

    def _read_complete(
        self, table: Table, y: Any, groups: Any, sample_weight: Any, target_type: str
    ) -> Problem:
        """For a predictor, which by scikit-learn's rules needs a target in every row."""
        if isinstance(y, np.ndarray) and y.ndim == 2:
            y = column_or_1d(y, warn=True)
        problem = self._read_as(table, y, groups, None, FeatureSpec.of("estimate", 1), target_type)
        if (is_missing := np.isnan(problem.target.values)).any():
            raise ValueError(f"Input y contains NaN, in row {is_missing.argmax()}. Drop such rows.")
        if problem.target.classes is not None and problem.target.classes.dtype.kind == "f":
            check_classification_targets(problem.target.classes)  # refuses fractions
        return replace(problem, target=weigh_target(problem.target, sample_weight))

    def _learn(
        self, problem: Problem, runner: Runner, trends: TrendCache | None = None
    ) -> NeighborModel:
        seed = int(check_random_state(self.random_state).randint(2**31))
        metric, target, structure = problem.metric, problem.target, problem.structure
        folds = make_folds(~np.isnan(target.values), structure, self.cv, seed)
        learns_weights = self.weights == "learn" and metric.space_.is_additive
        training = Training(metric, problem.rows, target, problem.recipe, learns_weights)
        tuner = Tuner.of(
            training, structure, self._target_scale, seed, {} if trends is None else trends
        )
        advance = stage("Learning from the target", 2 * len(folds.all_views), verbose=self.verbose)
        return NeighborModel(training, folds, learn_views(tuner, folds, runner, advance))

    @property
    def _target_scale(self) -> str:
        return getattr(self, "target_scale", "auto")

    def _adopt(self, model: NeighborModel) -> None:
        """Make a learned model this estimator's own."""
        self._model, self.metric_ = model, model.metric
        self.entity_column_: Hashable | None = None
        model.metric.space_.schema.describe_input(self)
        for name in ("classes_", "target_scale_"):
            self.__dict__.pop(name, None)
        if model.target.classes is not None:
            self.classes_ = model.target.classes
        else:
            is_log = model.learned[model.folds.full_view].origin is not None
            self.target_scale_ = "log" if is_log else "linear"

    def _name_entities(self, problem: Problem) -> None:
        """We cannot know whether new rows will be of known entities, so the user must say."""
        j = problem.entity_column
        self.entity_column_ = None if j is None else problem.metric.space_.schema.used[j].name
        if j is not None:
            warn(
                f"Rows with the same {self.entity_column_!r} have similar targets, so the gain "
                "holds for its known values only. If later rows have new ones, use ",
                Setting("group_column", self.entity_column_),
                ".",
                column=self.entity_column_,
            )

    def _check_entities(self, rows: Rows) -> None:
        name, names = self.entity_column_, [field.name for field in self.metric_.space_.schema.used]
        if name is None or len(rows) < _MIN_CHECKED_ROWS:
            return
        cells = rows.values[:, names.index(name)]
        known = self.metric_.space_.summaries[names.index(name)].values
        if np.mean(known.take(np.searchsorted(known, cells), mode="clip") != cells) > 0.5:
            warn(
                f"Most values of {name!r} are new, but the model learned to rely on known ones, "
                "and will do worse than it seemed to. Fit it again with ",
                Setting("group_column", name),
                ".",
                column=name,
            )

    def input_schema(self) -> Schema:
        roles = {role: pair for role, pair in self._roles.items() if None not in pair}
        fields = {field.name: field for field in self.metric_.space_.schema.used} | dict(
            roles.values()
        )
        return Schema(tuple(fields.values()), {role: name for role, (name, _) in roles.items()})

    @property
    def _roles(self) -> dict[str, tuple[Hashable, Any]]:
        """The name and the field of each column that decides what a new row may see."""
        return {"time": (self.time_column, self._model.folds.time_field)}

    def save_state(self) -> dict[str, Any]:
        return {**write_model(self._model), "entity_column": write_value(self.entity_column_)}

    def load_state(self, node: Node) -> None:
        self._adopt(read_model(node, self.time_column))
        self.entity_column_ = read_name(node["entity_column"])
        names = [None, *(field.name for field in self.metric_.space_.schema.used)]
        node["entity_column"].require(self.entity_column_ in names, "be a used column")

    def _encode(self, table: Table) -> tuple[Rows, Floats | None]:
        """A table's rows, and their times if the model has any."""
        check_is_fitted(self)
        rows = self.metric_.space_.schema.encode(table, type(self).__name__)
        field = self._model.folds.time_field
        self._check_entities(rows)
        if field is None:
            return rows, None
        return rows, read_complete(field, self._column(table, self.time_column), "time")

    def _views(self, table: Table) -> tuple[Rows, Ints]:
        """A table's rows, and the views from which they are predicted."""
        rows, times = self._encode(table)
        return rows, self._model.folds.new_views(len(rows), times)

    def _column(self, table: Table, name: Hashable) -> Column:
        return self.metric_.space_.schema.columns_of(table, [name], type(self).__name__)[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class _Scored:
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² for numbers, and the accuracy for classes.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
            Its text is read as in `fit`.
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        float
        """
        check_is_fitted(self)
        y = scored_target(X, y, getattr(self, "classes_", None))
        return float(super().score(X, y, sample_weight))  # type: ignore[misc]


class Regressor(_Scored, RegressorMixin):
    """A regressor whose target may be text, such as prices."""


class ProbabilisticClassifier(_Scored, ClassifierMixin):
    """A classifier whose `predict` follows from its `predict_proba`."""

    def predict(self, X: Any) -> Array:
        """Each row's most probable class.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        positions = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[positions]
        return labels
