"""Any model on a raw table: what every one can do, and the matrix that most are given."""

from collections.abc import Hashable
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from nearkin.modelling.encoding import Encoder
from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.targets import Target
from nearkin.supervised.training_set import Inputs, TrainingSet


def given_weights(target: Target) -> Floats | None:
    """None if the rows weigh the same, which every model accepts."""
    weights = target.sample_weights
    return None if weights.min() == weights.max() else weights


class Model:
    """A way to predict numbers, or a probability for each class, even one that training lacked."""

    name: str
    one_hot = 0  # see `Encoder`; a model that takes indicators also gets standardised numbers
    skipped: frozenset[Hashable] = frozenset()  # the columns that `Encoder` leaves out
    _estimator: Any  # the fitted one
    _n_classes: int
    _classes: Ints | None  # those that training had

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def fitted(self, train: TrainingSet, held_out: TrainingSet | None = None) -> Self:
        """A fitted copy. `held_out` may decide when to stop; else an earlier decision stands."""
        return copy(self).fit(train, held_out)

    def fit(self, train: TrainingSet, held_out: TrainingSet | None = None) -> Self:
        self._n_classes = train.target.n_classes
        self._classes = None
        if self._n_classes:
            self._classes = np.unique(train.target.values).astype(np.int64)
            if len(self._classes) == 1:  # there is nothing to learn
                return self
            if held_out is not None:
                known = np.flatnonzero(np.isin(held_out.target.values, self._classes))
                held_out = held_out.take(known) if len(known) else None
        self._fit(train, held_out)
        return self

    def predict(self, inputs: Inputs) -> Floats:
        if self._classes is None:
            return np.asarray(self._predict(inputs), dtype=np.float64).reshape(-1)
        if len(self._classes) == 1:
            return self._all_classes(np.ones((len(inputs), 1)))
        return self._all_classes(self._predict(inputs))

    def rising_with(self, estimate_names: list[str]) -> Self:
        """A copy whose prediction rises with these features, if the model can be told so."""
        return self

    def save(self) -> dict[str, Any]:
        raise ValueError("it was fitted with a model of your own")

    def _fit(self, train: TrainingSet, held_out: TrainingSet | None) -> None:
        raise NotImplementedError

    def _predict(self, inputs: Inputs) -> Any:
        X = self._given(inputs)
        return self._estimator.predict_proba(X) if self._n_classes else self._estimator.predict(X)

    def _all_classes(self, of_known: Any) -> Floats:
        """The probabilities of the classes that training had, with 0 for the others."""
        probabilities = np.zeros((len(of_known), self._n_classes))
        probabilities[:, self._classes] = of_known
        return probabilities

    def _learn_matrix(self, train: TrainingSet) -> Floats:
        """Learn how rows become numbers, and return the training rows'."""
        self._encoder = Encoder(self.one_hot, self.skipped)
        self._scaler = None
        encoded = self._encoder.fit_transform(train, self.seed)
        matrix = np.column_stack([encoded, *train.features.values()])
        if self.one_hot:
            numbers = make_pipeline(
                SimpleImputer(strategy="median", add_indicator=True),
                MinMaxScaler(clip=True),
                StandardScaler(),
            )
            is_indicator = np.isin(matrix, (0, 1)).all(axis=0)
            indicators = SimpleImputer(strategy="mean"), is_indicator  # for a later row's holes
            self._scaler = make_column_transformer(indicators, remainder=numbers)
            matrix = self._scaler.set_output(transform="default").fit_transform(matrix)
        return matrix

    def _given(self, inputs: Inputs) -> Floats:
        """What the estimator is given for these rows."""
        matrix = np.column_stack([self._encoder.transform(inputs.rows), *inputs.features.values()])
        return matrix if self._scaler is None else self._scaler.transform(matrix)
