"""What every estimator of a mixed table owes to scikit-learn and joblib."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from nearkin.table.columns import as_label


class TableEstimator(BaseEstimator):
    """An estimator whose input is a mixed table."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        return tags

    def input_names(self, input_features: Any) -> list[str]:
        """The fitted columns' names, checked against those given to `get_feature_names_out`."""
        known = getattr(self, "feature_names_in_", None)
        if input_features is None:
            numbered = (f"x{j}" for j in range(getattr(self, "n_features_in_", 0)))
            return list(numbered if known is None else known)
        given = list(input_features)
        if known is not None and given != list(known):
            raise ValueError("input_features is not equal to feature_names_in_. Leave it out.")
        if len(given) != getattr(self, "n_features_in_", len(given)):
            raise ValueError(
                "input_features should have length equal to number of features "
                f"({self.n_features_in_}), got {len(given)}."
            )
        return given

    def __setstate__(self, state: dict[str, Any]) -> None:
        # joblib hands its workers read-only arrays, for which every kernel would compile anew.
        super().__setstate__(_writable(state))


def _writable(value: Any) -> Any:
    """The value with a copy in place of each read-only array, at any depth."""
    if isinstance(value, np.ndarray):
        return value if value.flags.writeable else np.array(value)
    if type(value) is dict:
        return {key: _writable(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_writable, value))
    if type(value).__module__.startswith("nearkin.") and not isinstance(value, TableEstimator):
        if isinstance(value, tuple):
            return type(value)(*map(_writable, value))
        vars(value).update(_writable(vars(value)))
    return value


CLUSTER = "kin_cluster"
PREDICTION = "kin_prediction"


def probability_names(classes: Iterable[Any]) -> list[str]:
    return [f"kin_probability_{as_label(label)}" for label in classes]
