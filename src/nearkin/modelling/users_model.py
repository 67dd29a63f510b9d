"""The user's own estimator as a `Model`."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import narwhals as nw
import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from nearkin.modelling.encoding import FEW_LEVELS
from nearkin.modelling.models import Model, given_weights
from nearkin.modelling.splits import N_SPLITS, make_splits
from nearkin.runtime.arrays import Array, Floats
from nearkin.runtime.messages import InputError, Setting, warn
from nearkin.supervised.targets import Target
from nearkin.supervised.training_set import Inputs, TrainingSet
from nearkin.table.frames import Table

_PROBE_ROWS = 200


class UsersModel(Model):
    """The user's estimator, on the table as it is, or as numbers if it refuses that."""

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
        self._choose_input(data)
        if self.one_hot:
            warn(
                f"{title} refuses the table as it is, so it gets the columns as standardised "
                "numbers, with missing values filled in. To choose the encoding, pass a pipeline.",
            )

    def _choose_input(self, data: TrainingSet) -> None:
        """Set `one_hot` if the estimator needs numbers in place of the table."""
        assert data.table is not None
        if _may_crash(self._unfitted, data.table):
            self.one_hot = FEW_LEVELS
            return
        parts = [self._unfitted, *self._unfitted.get_params().values()]
        picks_columns = any(isinstance(part, ColumnTransformer) for part in parts)
        if picks_columns or self._can_fit(data):
            return
        self.one_hot = FEW_LEVELS
        if not self._can_fit(data):  # the fault is not the table's, so let the real fit say it
            self.one_hot = 0

    def _can_fit(self, data: TrainingSet) -> bool:
        """A trial on a few rows, which hold every class and kind of missing value."""
        rows = [np.arange(0, len(data), max(1, len(data) // _PROBE_ROWS))]
        for code in range(data.target.n_classes):
            rows.append(np.flatnonzero(data.target.values == code)[:N_SPLITS])
        rows.append(np.isnan(data.rows.values).argmax(axis=0))
        few = data.take(np.unique(np.concatenate(rows)))
        try:
            with warnings.catch_warnings(action="ignore"):
                self.fitted(few).predict(few)
        except Exception:  # each library has its own class
            return False
        return True

    @property
    def _stops_early(self) -> bool:
        return has_fit_parameter(self._unfitted, "eval_set") and any(
            name.startswith("early_stopping_round") and value
            for name, value in self._unfitted.get_params().items()
        )

    def _fit(self, train: TrainingSet, held_out: TrainingSet | None) -> None:
        if self._stops_early and held_out is None:
            rest, held = make_splits(train, N_SPLITS, self.seed)[-1]
            self.fit(train.take(rest), train.take(held))
            return
        X = self._learn_matrix(train) if self.one_hot else train.frame()

        def fit(labels: Callable[[Target], Array]) -> Any:
            options = {}
            if self._stops_early and held_out is not None:
                options = self._stopping(self._given(held_out), labels(held_out.target))
            weights = given_weights(train.target)
            return fit_copy(self._unfitted, X, labels(train.target), weights, **options)

        try:
            self._estimator = fit(Target.labels)
        except ValueError:
            classes = self._classes
            if classes is None:
                raise
            # XGBoost takes no labels but 0, 1, 2, ...
            self._estimator = fit(lambda target: np.searchsorted(classes, target.values))

    def _stopping(self, X: Any, y: Array) -> dict[str, Any]:
        """The options that give a booster the rows on which it stops early."""
        if has_fit_parameter(self._unfitted, "eval_X"):  # LightGBM's newer spelling
            return {"eval_X": X, "eval_y": y}
        return {"eval_set": [(X, y)]}

    def _given(self, inputs: Inputs) -> Any:
        return super()._given(inputs) if self.one_hot else inputs.frame()


def _may_crash(estimator: Any, table: Table) -> bool:
    """LightGBM and CatBoost end the process on Polars or Arrow columns that they cannot read."""
    while isinstance(estimator, Pipeline) or hasattr(estimator, "estimator"):
        estimator = estimator[0] if isinstance(estimator, Pipeline) else estimator.estimator
    libraries = {each.__module__.partition(".")[0] for each in type(estimator).__mro__}
    if libraries.isdisjoint({"lightgbm", "catboost"}) or estimator.get_params().get("cat_features"):
        return False
    if not table.is_frame or table.library == "pandas":
        return False
    dtypes = nw.from_native(table.take(np.arange(1))).schema.values()
    return not all(each.is_integer() or each.is_float() or each == nw.Boolean for each in dtypes)


def fit_copy(estimator: Any, X: Any, y: Array, weights: Floats | None, **options: Any) -> Any:
    """Fit a clone. In a pipeline, the weights go to the last step."""
    try:
        model = clone(estimator)
    except RuntimeError:  # CatBoost copies its list of categories, which clone takes for a change
        model = deepcopy(estimator)
    if weights is None:
        model.fit(X, y, **options)
        return model
    prefix = ""
    last = model
    while isinstance(last, Pipeline):
        name, last = last.steps[-1]
        prefix += f"{name}__"
    if not has_fit_parameter(last, "sample_weight") and not hasattr(last, "estimator"):
        raise InputError(
            f"{type(last).__name__} takes no ", Setting("sample_weight"), ". Use another model."
        )
    with config_context(enable_metadata_routing=False):
        model.fit(X, y, **{f"{prefix}sample_weight": weights}, **options)
    return model
