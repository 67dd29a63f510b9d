"""Any model on a raw table: what it is given, and the adapter for the user's own estimator."""

import warnings
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.validation import has_fit_parameter

from nearkin.modelling.encoding import FEW_LEVELS, Encoder
from nearkin.modelling.splits import N_SPLITS, make_splits
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.messages import InputError, Setting, warn
from nearkin.supervised.base import Problem
from nearkin.supervised.targets import Target
from nearkin.table.frames import Table
from nearkin.table.rows import Rows

_PROBE_ROWS = 200


@dataclass(frozen=True)
class Inputs:
    """Some rows of a table, as given and as encoded, and the features that are added to them."""

    table: Table
    positions: Ints
    rows: Rows
    features: dict[str, Floats] = field(default_factory=dict)

    def take(self, rows: Ints) -> "Inputs":
        features = {name: values[rows] for name, values in self.features.items()}
        return Inputs(self.table, self.positions[rows], self.rows.take(rows), features)

    def adding(self, names: Any = (), values: Any = None) -> "Inputs":
        """With these features in place of its own."""
        return replace(self, features={name: values[:, j] for j, name in enumerate(names)})

    def frame(self) -> Any:
        """The rows as given, followed by the features."""
        values = np.column_stack([np.empty((len(self.rows), 0)), *self.features.values()])
        return Table(self.table.take(self.positions)).beside(list(self.features), values)


class Sample(NamedTuple):
    """Inputs with their targets, weights, groups and times."""

    inputs: Inputs
    problem: Problem

    @classmethod
    def of(cls, table: Table, problem: Problem) -> "Sample":
        return cls(Inputs(table, np.arange(table.n_rows), problem.rows), problem)

    def take(self, rows: Ints) -> "Sample":
        return Sample(self.inputs.take(rows), self.problem.take(rows))

    def adding(self, names: Any = (), values: Any = None) -> "Sample":
        return Sample(self.inputs.adding(names, values), self.problem)


def given_weights(target: Target) -> Floats | None:
    """None if the rows weigh the same, which every model accepts."""
    weights = target.sample_weights
    return None if weights.min() == weights.max() else weights


class Model:
    """A way to predict numbers, or a probability for each class, even one that training lacked."""

    name: str
    one_hot = 0  # see `Encoder`; a model that takes indicators also gets standardised numbers
    _model: Any
    _n_classes: int
    _classes: Ints | None

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def fitted(self, train: Sample, held_out: Sample | None = None) -> Self:
        """A fitted copy. `held_out` may decide when to stop; else an earlier decision stands."""
        model, target = copy(self), train.problem.target
        model._n_classes = target.n_classes
        model._classes = np.unique(target.values).astype(np.int64) if target.n_classes else None
        if held_out is not None and model._classes is not None:
            known = np.flatnonzero(np.isin(held_out.problem.target.values, model._classes))
            held_out = held_out.take(known) if len(known) else None
        if model._classes is None or len(model._classes) > 1:
            model._fit(train, held_out)
        return model

    def predict(self, inputs: Inputs) -> Floats:
        if self._classes is None:
            return np.asarray(self._predict(inputs), dtype=np.float64).reshape(-1)
        return self._spread(
            self._predict(inputs) if len(self._classes) > 1 else 1, len(inputs.rows)
        )

    def _fit(self, train: Sample, held_out: Sample | None) -> None:
        raise NotImplementedError

    def _predict(self, inputs: Inputs) -> Any:
        X = self._given(inputs)
        return self._model.predict_proba(X) if self._n_classes else self._model.predict(X)

    def _spread(self, known: Any, n_rows: int) -> Floats:
        probabilities = np.zeros((n_rows, self._n_classes))
        probabilities[:, self._classes] = known
        return probabilities

    def _learn_matrix(self, train: Sample) -> Floats:
        self._encoder, self._scaler = Encoder(self.one_hot), None
        encoded = self._encoder.fit_transform(train.problem, self.seed)
        matrix = np.column_stack([encoded, *train.inputs.features.values()])
        if self.one_hot:
            numbers = make_pipeline(
                SimpleImputer(strategy="median", add_indicator=True),
                MinMaxScaler(clip=True),
                StandardScaler(),
            )
            is_indicator = np.isin(matrix, (0, 1)).all(axis=0)
            indicators = SimpleImputer(strategy="most_frequent"), is_indicator
            self._scaler = make_column_transformer(indicators, remainder=numbers)
            matrix = self._scaler.set_output(transform="default").fit_transform(matrix)
        return matrix

    def _given(self, inputs: Inputs) -> Floats:
        matrix = np.column_stack([self._encoder.transform(inputs.rows), *inputs.features.values()])
        return matrix if self._scaler is None else self._scaler.transform(matrix)


class UsersModel(Model):
    """The user's estimator, on the table as it is, or as numbers if it refuses that."""

    name = "estimator"

    def __init__(self, estimator: Any, sample: Sample, seed: int) -> None:
        super().__init__(seed)
        self._estimator, title = estimator, type(estimator).__name__
        if not hasattr(estimator, "fit") or isinstance(estimator, type):
            raise TypeError(f"estimator must be an instance, such as Ridge(); got {estimator!r}.")
        if sample.problem.target.n_classes and not hasattr(estimator, "predict_proba"):
            raise InputError(
                f"Classes need probabilities, which this {title} does not give. "
                "Pass a classifier with predict_proba."
            )
        if not sample.problem.target.n_classes and is_classifier(estimator):
            raise InputError(f"{title} is a classifier, but the target is read as numbers.")
        parts = [estimator, *estimator.get_params().values()]
        if _may_crash(estimator, sample.inputs.table):
            self.one_hot = FEW_LEVELS
        elif not any(isinstance(part, ColumnTransformer) for part in parts) and not self._fits(
            sample
        ):
            self.one_hot = FEW_LEVELS
            if not self._fits(sample):  # the fault is not the table's, so let the real fit say it
                self.one_hot = 0
        if self.one_hot:
            warn(
                f"{title} refuses the table as it is, so it gets the columns as standardised "
                "numbers, with missing values filled in. To choose the encoding, pass a pipeline.",
            )

    def _fits(self, sample: Sample) -> bool:
        """A trial on a few rows, which hold every class and kind of missing value."""
        target, is_missing = sample.problem.target, np.isnan(sample.inputs.rows.values)
        rows = [np.arange(0, len(is_missing), max(1, len(is_missing) // _PROBE_ROWS))]
        rows += [np.flatnonzero(target.values == c)[:N_SPLITS] for c in range(target.n_classes)]
        few = sample.take(np.unique(np.concatenate([*rows, is_missing.argmax(axis=0)])))
        try:
            with warnings.catch_warnings(action="ignore"):
                self.fitted(few).predict(few.inputs)
        except Exception:  # each library has its own class
            return False
        return True

    def _fit(self, train: Sample, held_out: Sample | None) -> None:
        stops_early = has_fit_parameter(self._estimator, "eval_set") and any(
            name.startswith("early_stopping_round") and value
            for name, value in self._estimator.get_params().items()
        )
        if stops_early and held_out is None:
            sides = make_splits(train.problem, N_SPLITS, self.seed)[-1]
            vars(self).update(vars(self.fitted(*map(train.take, sides))))
            return
        X = self._learn_matrix(train) if self.one_hot else train.inputs.frame()
        target = train.problem.target

        def fit(labels: Any) -> Any:
            options: dict[str, Any] = {}
            if stops_early and held_out is not None:
                stopping = self._given(held_out.inputs), labels(held_out.problem.target)
                options = {"eval_set": [stopping]}
                if has_fit_parameter(self._estimator, "eval_X"):  # LightGBM's newer spelling
                    options = dict(zip(("eval_X", "eval_y"), stopping, strict=True))
            return fit_copy(self._estimator, X, labels(target), given_weights(target), **options)

        try:
            self._model = fit(Target.labels)
        except ValueError:
            if (classes := self._classes) is None:
                raise
            # XGBoost takes no labels but 0, 1, 2, ...
            self._model = fit(lambda each: np.searchsorted(classes, each.values))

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
    prefix, last = "", model
    while isinstance(last, Pipeline):
        prefix, last = f"{prefix}{last.steps[-1][0]}__", last[-1]
    if not has_fit_parameter(last, "sample_weight") and not hasattr(last, "estimator"):
        raise InputError(
            f"{type(last).__name__} takes no ", Setting("sample_weight"), ". Use another model."
        )
    with config_context(enable_metadata_routing=False):
        model.fit(X, y, **{f"{prefix}sample_weight": weights}, **options)
    return model
