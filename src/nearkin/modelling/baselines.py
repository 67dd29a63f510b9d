"""The built-in models: boosting, a forest for many classes, and a linear model."""

from copy import copy
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.linear_model import LogisticRegression, RidgeCV

from nearkin.modelling.encoding import Encoder
from nearkin.modelling.models import Model, given_weights
from nearkin.modelling.splits import stratified_folds
from nearkin.modelling.trees import Trees, trees_of_booster, trees_of_forest
from nearkin.runtime.arrays import Floats
from nearkin.runtime.state import Node
from nearkin.runtime.threads import serial_libraries
from nearkin.supervised.stacking import probabilities_of
from nearkin.supervised.targets import Target, loss
from nearkin.supervised.training_set import Inputs, TrainingSet

_MAX_BOOSTED_CLASSES = 10
_MAX_ROUNDS = 500
_N_BINS = 255
_CHECKED_ROWS = 16
_FOREST_CELLS = 4_000_000  # leaves times classes, which is what a forest's memory grows with
_LARGEST = 1e30  # a forest refuses a number that overflows float32
_MIN_SHARE = 0.02


class TreeModel(Model):
    """A built-in model. Once it is fitted it holds only arrays, so it can be saved."""

    _trees: Trees
    _settings: Floats  # what turns the trees' sums into predictions

    @property
    def _n_known_classes(self) -> int:
        return 0 if self._classes is None else len(self._classes)

    def _shapes(self) -> tuple[int, int]:
        """The numbers of the trees' outputs, and of the `_settings`."""
        raise NotImplementedError

    def _sums(self, matrix: Floats) -> Floats:
        return self._trees.sums(matrix, self._shapes()[0])

    def save(self) -> dict[str, Any]:
        if self._n_known_classes == 1:
            return {"classes": self._classes}
        return {
            "classes": self._classes,
            "encoder": self._encoder.save(),
            "trees": self._trees.save(),
            "settings": self._settings,
        }

    def loaded(self, node: Node, data: TrainingSet, n_features: int) -> Self:
        """A fitted copy from what `save` gave, for rows like these with so many features."""
        model = copy(self)
        model._load_arrays(node, data, n_features)
        return model

    def _load_arrays(self, node: Node, data: TrainingSet, n_features: int) -> None:
        self._n_classes = data.target.n_classes
        self._classes = None
        if self._n_classes:
            classes = node["classes"].integers(None, below=self._n_classes)
            self._classes = node["classes"].ascending(classes)
        if self._n_known_classes != 1:
            n_outputs, n_settings = self._shapes()
            self._scaler = None
            self._encoder = Encoder.load(node["encoder"], data)
            self._trees = Trees.load(node["trees"], self._encoder.width + n_features, n_outputs)
            self._settings = node["settings"].floats(n_settings)


class Booster(TreeModel):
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
        unit = 1.0 if target.n_classes else float(target.values.std()) or 1.0
        stopping = {}
        if held_out is not None:
            stopping = {
                "X_val": self._given(held_out),
                "y_val": held_out.target.values / unit,
                "sample_weight_val": given_weights(held_out.target),
            }
        kind = HistGradientBoostingClassifier if target.n_classes else HistGradientBoostingRegressor
        booster = kind(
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
        ).fit(matrix, target.values / unit, given_weights(target), **stopping)
        self._rounds = booster.n_iter_
        trees, offsets = trees_of_booster(booster)
        self._trees = trees._replace(values=unit * trees.values)
        self._settings = unit * offsets
        self._check_trees(booster, matrix[:_CHECKED_ROWS], unit)

    def _check_trees(self, booster: Any, matrix: Floats, unit: float) -> None:
        """They come from private attributes, which a new scikit-learn may lay out otherwise."""
        expected = booster.predict_proba(matrix) if self._n_classes else booster.predict(matrix)
        if not np.allclose(self._of_matrix(matrix) / unit, expected):
            raise RuntimeError(
                "nearkin cannot read the trees of this version of scikit-learn. Install a later "
                "nearkin, or an earlier scikit-learn."
            )

    def _shapes(self) -> tuple[int, int]:
        n_outputs = self._n_known_classes if self._n_known_classes > 2 else 1
        return n_outputs, n_outputs

    def _of_matrix(self, matrix: Floats) -> Floats:
        scores = self._sums(matrix) + self._settings
        return probabilities_of(scores) if self._n_classes else scores[:, 0]

    def _predict(self, inputs: Inputs) -> Any:
        return self._of_matrix(self._given(inputs))


def _snap_to_quantiles(matrix: Floats) -> None:
    """Leave each column no more values than bins, since scikit-learn bins weighted rows slowly."""
    for column in matrix.T:
        is_known = ~np.isnan(column)
        if len(np.unique(cells := column[is_known])) > _N_BINS:
            kept = np.unique(np.quantile(cells, np.linspace(0, 1, _N_BINS), method="nearest"))
            column[is_known] = kept[np.searchsorted(kept[:-1] / 2 + kept[1:] / 2, cells)]


class Forest(TreeModel):
    """Extremely randomised trees, whose shares are calibrated on held-out rows by a temperature."""

    name = "forest"
    _settings = np.array([0.0, -5.0])  # the logs of a power, and of a share added to each

    def _fit(self, train: TrainingSet, held_out: TrainingSet | None) -> None:
        target = train.target
        leaves = max(_FOREST_CELLS // 20 // target.n_classes, 2 * target.n_classes)
        cells = min(leaves, len(target.values)) * target.n_classes
        forest = ExtraTreesClassifier(
            int(np.clip(_FOREST_CELLS // cells, 3, 20)),
            max_leaf_nodes=leaves,
            random_state=self.seed,
        ).fit(
            self._clipped(self._learn_matrix(train), train),
            target.values,
            given_weights(target),
        )
        self._trees = trees_of_forest(forest)
        if held_out is not None:
            shares = self._shares(held_out)
            self._settings = minimize(
                lambda logs: loss(held_out.target, self._all_classes(_tempered(shares, logs))),
                self._settings,
                bounds=[(-1, 1.5), (-9, 0)],
                tol=1e-3,
            ).x

    def _shapes(self) -> tuple[int, int]:
        return self._n_known_classes, 2

    def _shares(self, inputs: Inputs) -> Floats:
        matrix = self._clipped(self._given(inputs), inputs)
        # The forest was grown on cells of this precision.
        return self._sums(matrix.astype(np.float32).astype(np.float64))

    def _clipped(self, matrix: Floats, inputs: Inputs) -> Floats:
        """The logs of negligible shares span most of their range, and would draw most splits."""
        lows = np.full(matrix.shape[1], -_LARGEST)
        lows[len(lows) - len(inputs.features) :] = np.log(min(_MIN_SHARE, 2 / self._n_classes))
        return matrix.clip(lows, _LARGEST)

    def _predict(self, inputs: Inputs) -> Any:
        return _tempered(self._shares(inputs), self._settings)


def _tempered(shares: Floats, logs: Floats) -> Any:
    return softmax(np.exp(logs[0]) * np.log(shares + np.exp(logs[1])), axis=1)


def default_model(target: Target, seed: int) -> TreeModel:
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
