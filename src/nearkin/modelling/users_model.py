"""The user's own estimator as a `Model`."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from nearkin.modelling.encoding import FEW_LEVELS
from nearkin.modelling.estimator_parts import library_of, parameters_of, parts_of
from nearkin.modelling.fitting import Sample, fit_in_place, safe_copy, safe_table, stops_early
from nearkin.modelling.models import Model, given_weights
from nearkin.modelling.splits import N_SPLITS, make_splits
from nearkin.modelling.users_input import PlainFrame, column_parameters, reads_tables
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.messages import InputError, first_few, warn
from nearkin.supervised.targets import Target
from nearkin.supervised.training_set import Inputs, TrainingSet
from nearkin.table.columns import as_label


class UsersModel(Model):
    """The user's estimator, on what `users_input` says that it takes."""

    name = "estimator"

    def __init__(self, estimator: Any, data: TrainingSet, seed: int) -> None:
        super().__init__(seed)
        self._unfitted = estimator
        title = type(estimator).__name__
        if not hasattr(estimator, "fit") or isinstance(estimator, type):
            raise TypeError(f"estimator must be an instance, such as Ridge(); got {estimator!r}.")
        if data.target.n_classes and not hasattr(estimator, "predict_proba"):
            raise InputError(
                f"Classes need probabilities, which this {title} does not give. "
                "Pass a classifier with predict_proba."
            )
        if not data.target.n_classes and is_classifier(estimator):
            raise InputError(f"{title} is a classifier, but the target is read as numbers.")
        self._stops_early = stops_early(estimator)
        # XGBoost takes no labels but 0, 1, 2, ..., and LightGBM 4.7 no others for held-out rows.
        numbering = {"xgboost", "lightgbm"} if self._stops_early else {"xgboost"}
        self._takes_positions = any(library_of(part) in numbering for part in parts_of(estimator))
        self._plain = None if reads_tables(estimator) else PlainFrame.of(estimator, data)
        self._new_estimator(n_features=0)  # refuses unfit parameters before any work is done
        if self._plain is not None and self._plain.encoded:
            self.one_hot = FEW_LEVELS
            self.skipped = frozenset(self._plain.categories)
            causes = first_few([repr(name) for name in self._plain.encoded])
            warn(
                f"{title} cannot take the table as it is, because of {causes}. So it gets "
                "the columns as standardised numbers, with missing values filled in. To choose "
                "the encoding, pass a pipeline.",
            )

    def _new_estimator(self, n_features: int) -> Any:
        estimator = safe_copy(self._unfitted)
        if self._plain is not None:
            self._plain.adapt(estimator, n_features)
        return estimator

    def _fit(self, train: TrainingSet, held_out: TrainingSet | None) -> None:
        if self._stops_early and held_out is None:
            rest, held = make_splits(train, N_SPLITS, self.seed)[-1]
            self.fit(train.take(rest), train.take(held))
            return
        X = self._table_for(train, self._learn_matrix(train) if self.one_hot else None)
        stopping = None
        if self._stops_early and held_out is not None:
            stopping = self._sample(self._given(held_out), held_out.target)
        estimator = self._new_estimator(len(train.features))
        if self._classes is not None and self._takes_positions:
            _number_class_weights(estimator, self._known_classes(train.target).labels())
        try:
            self._estimator = fit_in_place(estimator, self._sample(X, train.target), stopping)
        except Exception as error:  # each library has its own class
            if train.features and any(map(column_parameters, parts_of(estimator))):
                raise _refusal_of_features(estimator, train, error) from error
            error.add_note(self._what_it_was_given(train))
            raise
        if self._n_classes:
            self._class_columns = self._columns_of_classes(train.target)

    def _what_it_was_given(self, train: TrainingSet) -> str:
        added = f", followed by {first_few(list(train.features))}" if train.features else ""
        if self._plain is not None:
            return f"nearkin gave your model the table's columns as numbers or categories{added}."
        return (
            f"nearkin gave your model the table as it is{added}. If it takes numbers only, put it "
            "in a pipeline after an encoder."
        )

    def _sample(self, X: Any, target: Target) -> Sample:
        return Sample(X, self._labels_of(target), given_weights(target))

    def _labels_of(self, target: Target) -> Array:
        if self._classes is not None and self._takes_positions:
            return np.searchsorted(self._classes, target.values)
        return target.labels()

    def _known_classes(self, target: Target) -> Target:
        """One row of each class that training had."""
        assert self._classes is not None
        return Target(self._classes.astype(np.float64), target.classes, np.ones(len(self._classes)))

    def _columns_of_classes(self, target: Target) -> Ints:
        """Where the estimator's probabilities have each class, which may be in any order."""
        given = [_spelling(label) for label in self._labels_of(self._known_classes(target))]
        own = [_spelling(label) for label in getattr(self._estimator, "classes_", given)]
        if sorted(own) != sorted(given):
            raise InputError(
                f"Your model's classes_ are {first_few(own)}, but it was fitted on "
                f"{first_few(given)}. Its probabilities cannot be matched with the classes."
            )
        return np.array([own.index(label) for label in given])

    def _predict(self, inputs: Inputs) -> Any:
        predicted = super()._predict(inputs)
        return np.asarray(predicted)[:, self._class_columns] if self._n_classes else predicted

    def _given(self, inputs: Inputs) -> Any:
        return self._table_for(inputs, super()._given(inputs) if self.one_hot else None)

    def _table_for(self, inputs: Inputs, matrix: Floats | None) -> Any:
        if self._plain is None:
            return safe_table(self._unfitted, inputs.frame())
        return self._plain.frame(inputs, matrix)


def _spelling(label: Any) -> str:
    """The same for 1, 1.0 and "1", since CatBoost may hand one back for another."""
    return str(as_label(label))


def _number_class_weights(estimator: Any, labels: Array) -> None:
    """Give any weights of classes under the positions that stand for these labels."""
    for part in parts_of(estimator):
        weights = parameters_of(part).get("class_weight")
        if isinstance(weights, dict):
            part.set_params(class_weight={i: weights.get(c, 1) for i, c in enumerate(labels)})


def _refusal_of_features(estimator: Any, train: TrainingSet, error: Exception) -> InputError:
    added = first_few(list(train.features))
    return InputError(
        f"{type(estimator).__name__} failed on the table with {added} after its columns. If a "
        "parameter lists one entry for each column, name the columns instead. It said: "
        f"{str(error).strip()}"
    )
