"""The built-in models: boosting, a forest for many classes, and a linear model."""

from copy import copy
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, RidgeCV

from nearkin.modelling.boosting import Examples, Schedule, boost
from nearkin.modelling.encoding import Encoder
from nearkin.modelling.models import Model, given_weights
from nearkin.modelling.splits import stratified_folds
from nearkin.modelling.trees import Trees, trees_of_forest
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.state import Node
from nearkin.runtime.threads import serial_libraries
from nearkin.supervised.stacking import probabilities_of
from nearkin.supervised.targets import Target, loss
from nearkin.supervised.training_set import Inputs, TrainingSet

_MAX_BOOSTED_CLASSES = 10
_MAX_ROUNDS = 500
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
    _estimate_names: tuple[str, ...] = ()

    def rising_with(self, estimate_names: list[str]) -> Self:
        """A fold's estimate falls as its own targets rise against the other folds'.

        A model that could follow that would learn its held-out rows' targets from the features.
        """
        model = copy(self)
        model._estimate_names = tuple(estimate_names)
        return model

    def _directions(self, train: TrainingSet, n_columns: int) -> Ints:
        """For each output and column: 1 to rise with it, -1 to fall, and 0 for either."""
        directions = np.zeros((self._shapes()[0], n_columns), np.int64)
        for j, name in enumerate(train.features, n_columns - len(train.features)):
            if name not in self._estimate_names:
                continue
            if self._classes is None or len(self._estimate_names) == 1:
                directions[:, j] = 1
            else:
                is_own = self._output_classes == self._estimate_names.index(name)
                directions[:, j] = np.where(is_own, 1, -1)
        return directions

    @property
    def _output_classes(self) -> Ints:
        """Two classes share one output, which is that of the second."""
        assert self._classes is not None
        return self._classes if len(self._classes) > 2 else self._classes[1:]

    def _fit(self, train: TrainingSet, held_out: TrainingSet | None) -> None:
        n_rows = len(train)
        schedule = Schedule(
            learning_rate=float(np.clip(0.1 * (n_rows / 1000) ** 0.2, 0.1, 0.3)),
            max_leaves=int(np.clip(np.sqrt(n_rows) / 2.5, 4, 31)),
            column_share=0.4,
            max_rounds=self._rounds if held_out is None else _MAX_ROUNDS,
        )
        # The tolerance for stopping is absolute, so numbers get a deviation of 1.
        unit = 1.0 if self._n_classes else float(train.target.values.std()) or 1.0
        examples = self._examples(self._learn_matrix(train), train.target, unit)
        stopping = None
        if held_out is not None:
            stopping = self._examples(self._given(held_out), held_out.target, unit)
        directions = self._directions(train, examples.matrix.shape[1])
        boosted = boost(
            examples, stopping, schedule, directions, logistic=self._n_classes > 0, seed=self.seed
        )
        self._rounds = boosted.n_rounds
        self._trees = boosted.trees._replace(values=unit * boosted.trees.values)
        self._settings = unit * boosted.offsets

    def _examples(self, matrix: Floats, target: Target, unit: float) -> Examples:
        outputs = target.values[:, None] / unit
        if self._classes is not None:
            outputs = (outputs == self._output_classes).astype(np.float64)
        return Examples(matrix, outputs, target.sample_weights)

    def _shapes(self) -> tuple[int, int]:
        n_outputs = self._n_known_classes if self._n_known_classes > 2 else 1
        return n_outputs, n_outputs

    def _predict(self, inputs: Inputs) -> Any:
        scores = self._sums(self._given(inputs)) + self._settings
        return probabilities_of(scores) if self._n_classes else scores[:, 0]


class Forest(TreeModel):
    """Extremely randomised trees, whose shares are calibrated on held-out rows by a temperature."""

    name = "forest"
    _settings = np.array([0.0, -5.0])  # the logs of a power, and of a share added to each

    def _fit(self, train: TrainingSet, held_out: TrainingSet | None) -> None:
        from sklearn.ensemble import ExtraTreesClassifier  # slow to import, and seldom needed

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
            # One decomposition then serves all penalties.
            self._estimator = RidgeCV(alphas=np.logspace(-2, 4, 13), gcv_mode="svd")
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
