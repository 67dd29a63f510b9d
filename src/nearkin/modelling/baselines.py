"""The built-in models: boosting, a forest for many classes, and a linear model."""

from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.linear_model import LogisticRegression, RidgeCV

from nearkin.modelling.models import Model, given_weights
from nearkin.modelling.splits import stratified_folds
from nearkin.runtime.arrays import Floats
from nearkin.runtime.threads import serial_libraries
from nearkin.supervised.targets import Target, loss
from nearkin.supervised.training_set import Inputs, TrainingSet

_MAX_BOOSTED_CLASSES = 10
_MAX_ROUNDS = 500
_N_BINS = 255
_FOREST_CELLS = 4_000_000  # leaves times classes, which is what a forest's memory grows with
_LARGEST = 1e30  # a forest refuses a number that overflows float32
_MIN_SHARE = 0.02


class Booster(Model):
    """Histogram gradient boosting, sized to the table and stopped early on held-out rows."""

    name = "boosting"
    _rounds = 100

    @serial_libraries()  # its sums depend on the number of threads
    def _fit(self, train: TrainingSet, held_out: TrainingSet | None) -> None:
        target = train.target
        n_rows = len(train)
        matrix = self._learn_matrix(train)
        if given_weights(target) is not None:
            _snap_to_quantiles(matrix)
        # The tolerance for stopping is absolute, so numbers get a deviation of 1.
        self._unit = 1.0 if target.n_classes else float(target.values.std()) or 1.0
        stopping = {}
        if held_out is not None:
            stopping = {
                "X_val": self._given(held_out),
                "y_val": held_out.target.values / self._unit,
                "sample_weight_val": given_weights(held_out.target),
            }
        kind = HistGradientBoostingClassifier if target.n_classes else HistGradientBoostingRegressor
        self._estimator = kind(
            learning_rate=float(np.clip(0.1 * (n_rows / 1000) ** 0.2, 0.1, 0.3)),
            max_iter=_MAX_ROUNDS if stopping else self._rounds,
            max_leaf_nodes=int(np.clip(np.sqrt(n_rows) / 2.5, 4, 31)),
            min_samples_leaf=5,
            max_features=0.4,
            l2_regularization=3,
            early_stopping=bool(stopping),
            n_iter_no_change=10,
            tol=1e-4,
            random_state=self.seed,
        ).fit(matrix, target.values / self._unit, given_weights(target), **stopping)
        self._rounds = self._estimator.n_iter_

    @serial_libraries()
    def _predict(self, inputs: Inputs) -> Any:
        return super()._predict(inputs) * self._unit


def _snap_to_quantiles(matrix: Floats) -> None:
    """Leave each column no more values than bins, since scikit-learn bins weighted rows slowly."""
    for column in matrix.T:
        is_known = ~np.isnan(column)
        if len(np.unique(cells := column[is_known])) > _N_BINS:
            kept = np.unique(np.quantile(cells, np.linspace(0, 1, _N_BINS), method="nearest"))
            column[is_known] = kept[np.searchsorted(kept[:-1] / 2 + kept[1:] / 2, cells)]


class Forest(Model):
    """Extremely randomised trees, whose shares are calibrated on held-out rows by a temperature."""

    name = "forest"
    _calibration = np.array([0.0, -5.0])  # the logs of a power, and of a share added to each

    def _fit(self, train: TrainingSet, held_out: TrainingSet | None) -> None:
        target = train.target
        leaves = max(_FOREST_CELLS // 20 // target.n_classes, 2 * target.n_classes)
        cells = min(leaves, len(target.values)) * target.n_classes
        self._estimator = ExtraTreesClassifier(
            int(np.clip(_FOREST_CELLS // cells, 3, 20)),
            max_leaf_nodes=leaves,
            random_state=self.seed,
        ).fit(
            self._clipped(self._learn_matrix(train), train),
            target.values,
            given_weights(target),
        )
        if held_out is not None:
            shares = self._shares(held_out)
            self._calibration = minimize(
                lambda logs: loss(held_out.target, self._all_classes(_tempered(shares, logs))),
                self._calibration,
                bounds=[(-1, 1.5), (-9, 0)],
                tol=1e-3,
            ).x

    def _shares(self, inputs: Inputs) -> Any:
        return self._estimator.predict_proba(self._clipped(self._given(inputs), inputs))

    def _clipped(self, matrix: Floats, inputs: Inputs) -> Floats:
        """The logs of negligible shares span most of their range, and would draw most splits."""
        lows = np.full(matrix.shape[1], -_LARGEST)
        lows[len(lows) - len(inputs.features) :] = np.log(min(_MIN_SHARE, 2 / self._n_classes))
        return matrix.clip(lows, _LARGEST)

    def _predict(self, inputs: Inputs) -> Any:
        return _tempered(self._shares(inputs), self._calibration)


def _tempered(shares: Floats, logs: Floats) -> Any:
    return softmax(np.exp(logs[0]) * np.log(shares + np.exp(logs[1])), axis=1)


def default_model(target: Target, seed: int) -> Model:
    """Boosting grows a tree for each class in every round, so many classes get a forest."""
    if target.n_classes > _MAX_BOOSTED_CLASSES:
        return Forest(seed)
    return Booster(seed)


class Linear(Model):
    """Ridge or logistic regression, with the penalty chosen by cross-validation."""

    name = "linear"
    one_hot = 250

    @serial_libraries()
    def _fit(self, train: TrainingSet, held_out: TrainingSet | None) -> None:
        matrix = self._learn_matrix(train)
        target = train.target
        if not target.n_classes:
            self._estimator = RidgeCV(alphas=np.logspace(-2, 4, 13))
        else:
            self._estimator = _logistic(self._penalty(matrix, train))
        self._estimator.fit(matrix, target.values, given_weights(target))

    def _penalty(self, matrix: Floats, data: TrainingSet) -> float:
        """Relaxed step by step, for as long as the held-out loss falls."""
        target = data.target
        folds = stratified_folds(data, 3, self.seed)
        sides = [(np.flatnonzero(folds != f), np.flatnonzero(folds == f)) for f in range(3)]
        counts = np.unique(target.values, return_counts=True)[1]
        has_few_examples = np.sort(counts)[-2] < 20
        has_useless_side = any(
            not len(test) or np.ptp(target.values[train]) == 0 for train, test in sides
        )
        if has_few_examples or has_useless_side:
            return 1.0
        least = np.inf
        best = 1.0
        for penalty in np.logspace(3, -1, 5):
            predicted = np.zeros((len(matrix), target.n_classes))
            for train, test in sides:
                model = _logistic(penalty)
                model.fit(matrix[train], target.values[train], target.sample_weights[train])
                cells = np.ix_(test, model.classes_.astype(np.int64))
                predicted[cells] = model.predict_proba(matrix[test])
            found = loss(target, predicted)
            if found > least:
                break
            least = found
            best = penalty
        return best


def _logistic(penalty: float) -> Any:
    model = LogisticRegression(max_iter=1000)
    # scikit-learn 1.10 replaces C by its inverse.
    if "alpha" in model.get_params():
        return model.set_params(alpha=penalty)
    return model.set_params(C=1 / penalty)
