"""What the two predictors and the two blends share: all that one can ask of a fitted model."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils.validation import check_is_fitted

from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import with_space
from nearkin.runtime.arrays import Array, Bools, Floats, Ints
from nearkin.runtime.checks import check_count
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.state import Node
from nearkin.search.calipers import Within
from nearkin.search.restrictions import Limits, column_list
from nearkin.supervised.base import NeighborEstimator
from nearkin.supervised.comparables import Comparables
from nearkin.supervised.contributions import contributions_of
from nearkin.supervised.estimate import Estimate
from nearkin.supervised.held_out import cv_scores, held_out_rows
from nearkin.supervised.intervals import N_COMPARABLES, Intervals, check_coverage, require_intervals
from nearkin.supervised.labels import load_labels, save_labels, training_labels
from nearkin.supervised.model import NeighborModel, fit_neighbor_model
from nearkin.supervised.new_columns import comparable_columns, reason_columns
from nearkin.supervised.prediction_sets import PredictionSets
from nearkin.supervised.returning import training_positions, warn_of_training_rows
from nearkin.supervised.settings import Runner, Settings
from nearkin.supervised.targets import Target, known_targets, scored_target, weigh_classes
from nearkin.supervised.training_set import Inputs, TrainingSet
from nearkin.table.estimator import INTERVAL, PREDICTION, RESIDUAL, class_columns
from nearkin.table.frames import Table, as_table
from nearkin.table.records import as_rows, number_column
from nearkin.table.schema import Schema

_MAX_COMPARABLES = 100


class Predictor(NeighborEstimator):
    """A model with scores, comparables and contributions. A subclass may add other members."""

    n_comparables: int
    n_reasons: int
    same: Any
    before: Hashable | None
    within: Within
    class_weight: Mapping[Any, float] | str | None = None  # a regressor has no such parameter

    # Fitting

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, labels: Any = None
    ) -> Self:
        """Learn from the training table.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The training table, without the target.
        y : array-like of shape (n_rows,)
            The target, which no row may lack.
        sample_weight : array-like of shape (n_rows,), optional
            How much each row's target counts; only their ratios matter.
        groups : array-like of shape (n_rows,), optional
            In place of `group_column`.
        labels : array-like of shape (n_rows,), optional
            What names a row as a comparable. By default its pandas index label, or its position.

        Returns
        -------
        self
            The fitted estimator.
        """
        table = as_table(X)
        data = self.training_set(table, y, groups, sample_weight, complete=True)
        labels = training_labels(table, labels)
        self._limits(data.space.schema, table)  # refuses a wrong name before any work is done
        weighted = replace(data, target=weigh_classes(data.target, self.class_weight))
        settings = self.fit_settings()
        estimate = self.fit_estimate(weighted, settings)

        held, n_represented = held_out_rows(estimate.model)
        predicted = estimate.out_of_fold(settings.runner, held)
        self.set_estimate(estimate)
        self._labels = labels
        # The scores are those of the rows as they come, so the classes' weights play no part.
        scored = data.target.take(held)
        scored = replace(scored, sample_weights=scored.sample_weights * n_represented)
        self.cv_scores_ = cv_scores(scored, predicted)
        self._calibrate(held, scored, predicted)
        self._report_findings(weighted, labels)
        return self

    def fit_estimate(self, data: TrainingSet, settings: Settings) -> Estimate:
        """Learn what the model predicts by."""
        return Estimate(fit_neighbor_model(data, settings).finished(keeps_folds=True))

    def load_estimate(self, model: NeighborModel, node: Node) -> Estimate:
        """What `fit_estimate` gave, from a saved state whose neighbour model has been read."""
        return Estimate(model)

    def set_estimate(self, estimate: Estimate, metric: Metric | None = None) -> None:
        """Make it this estimator's own. A loaded one comes with its `metric`."""
        self._set_model(estimate.model, metric)
        self.estimate_ = estimate
        self._comparables = Comparables(estimate.model)
        self._cv_predictions: Floats | None = None

    def _calibrate(self, held: Ints, target: Target, predicted: Floats) -> None:
        """Learn from the held-out rows how sure a prediction is."""
        raise NotImplementedError

    def _check_parameters(self) -> None:
        self._check_columns()
        super()._check_parameters()

    def _check_columns(self) -> None:
        """Check the parameters of `new_columns`, which may be set after `fit`."""
        check_count("n_reasons", self.n_reasons, least=0)
        if check_count("n_comparables", self.n_comparables, least=0) > _MAX_COMPARABLES:
            raise InputError(
                Setting("n_comparables"),
                f" adds columns for each, so the limit is {_MAX_COMPARABLES}. Ask for fewer.",
            )

    def _limits(self, schema: Schema, table: Table) -> Limits:
        return Limits.of(schema, column_list(self.same, table), self.before, self.within)

    def save_state(self) -> dict[str, Any]:
        return super().save_state() | {
            "labels": save_labels(self._labels),
            "cv_scores": self.cv_scores_,
        }

    def load_state(self, node: Node) -> None:
        super().load_state(node)
        self._check_columns()
        model = self.model_
        node["features"].require(
            model.shared.spec.features == ("estimate",), "be the estimate alone"
        )
        has_classes = model.data.target.classes is not None
        node["classes"].require(is_classifier(self) == has_classes, "be null for a regressor only")
        entity_column = self.entity_column_
        self.set_estimate(self.load_estimate(model, node), self.metric_)
        self.entity_column_ = entity_column
        self._labels = load_labels(node.optional("labels"), len(model.data))
        self.cv_scores_ = node["cv_scores"].of(dict[str, int | float])

    # Questions to the fitted model

    @property
    def _runner(self) -> Runner:
        return Runner(self.n_jobs, self.verbose)

    def _predicted(self, inputs: Inputs) -> Floats:
        return self.estimate_.predict(inputs, self._runner)

    @property
    def cv_predictions_(self) -> Floats:
        """Each training row's prediction, or its probabilities, from the other folds alone."""
        check_is_fitted(self)
        if not self.model_.has_folds:
            raise AttributeError(_refit_for("out-of-fold predictions"))
        if self._cv_predictions is None:
            self._cv_predictions = self.estimate_.out_of_fold(self._runner)
        return self._cv_predictions.copy()

    def contributions(self, X: Any) -> Any:
        """What each column adds to each row's prediction, as Shapley values.

        Each row takes some hundreds of predictions, so this is that much slower than `predict`.

        Parameters
        ----------
        X : DataFrame, ndarray, dict or list of dicts
            The rows, with the columns that `fit` saw.

        Returns
        -------
        DataFrame
            The column `baseline`, which is the mean prediction of some typical training rows, and
            then one for each of the table's. A place is one column. For a regressor, a row adds up
            to its prediction. For a classifier, it adds up to the log-odds of its predicted class.
        """
        table = as_rows(X)
        inputs = self.read_inputs(table)
        found = contributions_of(self.estimate_, inputs, self._runner)
        return table.indexed_like(table.new_frame(found.columns()))

    def comparables(
        self,
        X: Any,
        n_neighbors: int = 5,
        *,
        same: Any = None,
        before: Hashable | None = None,
        within: Within = None,
    ) -> Any:
        """The training rows that are most like each row, in the columns that matter for the target.

        Parameters
        ----------
        X : DataFrame, ndarray, dict or list of dicts
            The rows, with the columns that `fit` compared.
        n_neighbors : int, default=5
            For each row. There are fewer where too few qualify.
        same : column name or list of names, optional
            A comparable must equal the row in these columns. By default the constructor's.
        before : column name, optional
            A comparable must be strictly earlier, or less, in this column. By default the
            constructor's.
        within : dict, optional
            Column name to the most by which a comparable may differ from the row there: a number,
            or a `timedelta` for dates. For a place, the pair of its names to kilometres. By
            default the constructor's.

        Returns
        -------
        DataFrame
            Laid out as that of `nearkin.similar`, with each comparable's `target`. A regressor
            adds `adjusted`: that target, moved by the trend's difference between the two rows.
        """
        table = as_rows(X)
        k = check_count("n_neighbors", n_neighbors)
        inputs = self.read_inputs(table)
        limits = Limits.of(
            self.metric_.space_.schema,
            column_list(self.same if same is None else same, table),
            self.before if before is None else before,
            self.within if within is None else within,
        )
        return self._comparables.frame(inputs, k, self.n_jobs, limits, self._labels)

    @property
    def comparables_metric_(self) -> Metric:
        """The distance of `comparables`."""
        check_is_fitted(self)
        search = self._comparables.search(self.model_.folds.full_split)
        return with_space(self.metric_, search.space)

    # The columns of the commands

    def new_columns(self, X: Any, method: str | None = None, *, y: Any = None) -> Any:
        """The columns that `nearkin predict` adds to a table, under their names.

        Parameters
        ----------
        X : DataFrame, ndarray, dict or list of dicts
            The rows, with the columns that `fit` saw.
        method : {"predict", "predict_proba", "predict_interval"}, optional
            Only the columns of this method. By default the prediction, its range or its
            probabilities, the reasons and the comparables.
        y : array-like of shape (n_rows,), optional
            The rows' targets, missing where they are not known. A row with the cells and the
            target of a training row is then predicted out of fold, and is not its own comparable.
            A regressor adds `kin_residual`, the target less the prediction.

        Returns
        -------
        DataFrame
            The new columns, with a row for each row of `X`. It is of the same library as `X` and
            has its index; for an array or dicts it is Polars.
        """
        if y is None:
            return super().new_columns(X, method)
        self.check_method(method)
        table = as_rows(X)
        inputs = self.read_inputs(table)
        if not self.model_.has_folds:
            raise InputError(_refit_for("out-of-fold predictions"))
        y = [y] if np.isscalar(y) else y
        targets = known_targets(table, y, self.model_.data.target.classes)
        inputs = replace(inputs, own=training_positions(self.model_.data, inputs.rows, targets))
        columns = self._columns(inputs, method, targets)
        self.model_.drop_fold_indexes()
        return table.indexed_like(table.new_frame(columns))

    def compute_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        return self._columns(self.read_inputs(table), method, None)

    def _columns(
        self, inputs: Inputs, method: str | None, targets: Floats | None
    ) -> dict[str, Any]:
        self._check_columns()
        columns = self._prediction_columns(inputs, method, targets)
        if method is not None:
            return columns
        assert inputs.table is not None
        if self.n_reasons:
            found = contributions_of(self.estimate_, inputs, self._runner)
            columns |= reason_columns(inputs.table, found, self.n_reasons)
        if self.n_comparables:
            limits = self._limits(self.metric_.space_.schema, inputs.table)
            nearest = self._comparables.find_others(inputs, self.n_comparables, self.n_jobs, limits)
            if targets is None:
                warn_of_training_rows(self.model_, inputs.rows, nearest.distances[:, 0])
            target = self.model_.data.target
            columns |= comparable_columns(inputs.table, nearest, self._labels, target)
        return columns

    def _prediction_columns(
        self, inputs: Inputs, method: str | None, targets: Floats | None
    ) -> dict[str, Any]:
        raise NotImplementedError


class _Scored:
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the predictions for some rows against their true targets.

        Parameters
        ----------
        X : DataFrame, ndarray, dict or list of dicts
            The rows to predict.
        y : array-like of shape (n_rows,)
            Their targets. Text is read as in `fit`.
        sample_weight : array-like of shape (n_rows,), optional
            How much each row counts.

        Returns
        -------
        float
            R² for numbers, and the accuracy for classes.
        """
        check_is_fitted(self)
        table = as_rows(X)
        y = scored_target(table, y, getattr(self, "classes_", None))
        return float(super().score(table, y, sample_weight))  # type: ignore[misc]


class NumberPredictor(_Scored, RegressorMixin, Predictor):
    """A predictor of numbers, with ranges. Its target may be text, such as prices."""

    target_type = "regression"
    coverage: float

    def predict(self, X: Any) -> Floats:
        """Predict each row's target.

        Parameters
        ----------
        X : DataFrame, ndarray, dict or list of dicts
            The rows, with the columns that `fit` saw.

        Returns
        -------
        ndarray of shape (n_rows,)
            The expected target of each row.
        """
        return self._predicted(self.read_inputs(as_rows(X)))

    def predict_interval(self, X: Any, coverage: float | None = None) -> Floats:
        """A range around each prediction, by normalised conformal prediction.

        It is wider where the row's comparables are far or disagree.

        Parameters
        ----------
        X : DataFrame, ndarray, dict or list of dicts
            The rows, with the columns that `fit` saw.
        coverage : float, optional
            The share of new rows whose target should lie in their range. By default the
            constructor's, which is 0.9.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and the upper end.
        """
        inputs = self.read_inputs(as_rows(X))
        coverage = check_coverage(self.coverage if coverage is None else coverage)
        return self._ranges(inputs, self._predicted(inputs), coverage)

    def _ranges(self, inputs: Inputs, predicted: Floats, coverage: float) -> Floats:
        intervals = require_intervals(self._intervals)
        found = self._comparables.find_as_held_out(inputs, N_COMPARABLES, self.n_jobs)
        return intervals.around(self._comparables, inputs.rows, found, predicted, coverage)

    def _calibrate(self, held: Ints, target: Target, predicted: Floats) -> None:
        self._intervals = Intervals.fit(self.model_, held, predicted, self.n_jobs)

    def _check_columns(self) -> None:
        super()._check_columns()
        check_coverage(self.coverage)

    def _prediction_columns(
        self, inputs: Inputs, method: str | None, targets: Floats | None
    ) -> dict[str, Any]:
        predicted = self._predicted(inputs)
        columns = {} if method == "predict_interval" else {PREDICTION: predicted}
        if method == "predict_interval" or (method is None and self._intervals):
            ends = self._ranges(inputs, predicted, self.coverage)
            columns.update(zip(INTERVAL, ends.T, strict=True))
        if method is None and targets is not None:
            assert inputs.table is not None
            columns[RESIDUAL] = number_column(inputs.table, targets - predicted)
        return columns

    def save_state(self) -> dict[str, Any]:
        intervals = None if self._intervals is None else self._intervals.save()
        return super().save_state() | {"intervals": intervals}

    def load_state(self, node: Node) -> None:
        super().load_state(node)
        saved = node.optional("intervals")
        self._intervals = Intervals.load(saved, self.model_.data) if saved else None


class ClassPredictor(_Scored, ClassifierMixin, Predictor):
    """A predictor of classes, with probabilities and sets."""

    target_type = "classification"

    def predict(self, X: Any) -> Array:
        """Predict each row's class.

        Parameters
        ----------
        X : DataFrame, ndarray, dict or list of dicts
            The rows, with the columns that `fit` saw.

        Returns
        -------
        ndarray of shape (n_rows,)
            The most probable class of each.
        """
        positions = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[positions]
        return labels

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability.

        Parameters
        ----------
        X : DataFrame, ndarray, dict or list of dicts
            The rows, with the columns that `fit` saw.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of `classes_`.
        """
        return self._predicted(self.read_inputs(as_rows(X)))

    def predict_set(self, X: Any, coverage: float = 0.9) -> Bools:
        """The classes that cannot be ruled out for each row, by conformal prediction.

        A row with several classes, or with none, is one to look at by hand.

        Parameters
        ----------
        X : DataFrame, ndarray, dict or list of dicts
            The rows, with the columns that `fit` saw.
        coverage : float, default=0.9
            The share of each class's new rows whose set should hold that class.

        Returns
        -------
        ndarray of bool, of shape (n_rows, n_classes)
            Whether each class is in each row's set, in the order of `classes_`.
        """
        coverage = check_coverage(coverage)
        probabilities = self.predict_proba(X)
        if self._sets is None:
            raise InputError(_refit_for("held-out probabilities to make a set from"))
        return self._sets.of(probabilities, coverage)

    def _calibrate(self, held: Ints, target: Target, predicted: Floats) -> None:
        self._sets: PredictionSets | None = PredictionSets.fit(target, predicted)

    def _prediction_columns(
        self, inputs: Inputs, method: str | None, targets: Floats | None
    ) -> dict[str, Any]:
        return class_columns(self.classes_, self._predicted(inputs), method)

    def save_state(self) -> dict[str, Any]:
        return super().save_state() | {"sets": None if self._sets is None else self._sets.save()}

    def load_state(self, node: Node) -> None:
        super().load_state(node)
        saved = node.optional("sets")
        self._sets = PredictionSets.load(saved, len(self.classes_)) if saved else None


def _refit_for(what: str) -> str:
    return f"This model was saved by release 0.2.0 or earlier, and has no {what}. Fit it again."
