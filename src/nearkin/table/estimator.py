"""The base of every estimator: scikit-learn's conventions, added columns and saved state."""

from collections.abc import Iterable
from enum import Enum
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils.validation import check_is_fitted

from nearkin.runtime.arrays import Array
from nearkin.runtime.checks import check_option
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.state import Node
from nearkin.table.columns import as_label
from nearkin.table.frames import Table, as_table
from nearkin.table.records import as_rows
from nearkin.table.schema import Schema

METHODS = ("transform", "predict", "predict_proba", "predict_interval")
CLUSTER = "kin_cluster"
PREDICTION = "kin_prediction"
RESIDUAL = "kin_residual"
INTERVAL = ("kin_low", "kin_high")

# By the name that a model file gives them, which stays if the class is renamed.
SAVED_TYPES: dict[str, type["TableEstimator"]] = {}


class TableEstimator(BaseEstimator):
    """An estimator whose input is a mixed table.

    One that can be saved has a `saved_as` of its own, `save_state` and `load_state`.
    """

    saved_as: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "saved_as" in vars(cls):
            SAVED_TYPES[cls.saved_as] = cls

    def save_state(self) -> dict[str, Any]:
        """All that `fit` learned, as JSON values and arrays."""
        raise NotImplementedError

    def load_state(self, node: Node) -> None:
        """Become fitted from what `save_state` gave. Kernels trust it, so all of it is checked."""
        raise NotImplementedError

    def input_schema(self) -> Schema:
        """The columns that the fitted estimator reads, by which a file is typed for it."""
        raise NotImplementedError

    def forget_fit(self) -> None:
        """Drop an earlier fit, so that one that fails cannot leave a mixture of the two."""
        for name in list(vars(self)):
            if name.endswith("_"):
                delattr(self, name)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        return tags

    def input_names(self, input_features: Any) -> list[str]:
        """The fitted columns' names, checked against those given to `get_feature_names_out`."""
        known = getattr(self, "feature_names_in_", None)
        if input_features is None:
            if known is not None:
                return list(known)
            return [f"x{j}" for j in range(getattr(self, "n_features_in_", 0))]
        given = list(input_features)
        if known is not None and given != list(known):
            raise InputError(
                Setting("input_features"), " is not equal to feature_names_in_. Leave it out."
            )
        if len(given) != getattr(self, "n_features_in_", len(given)):
            raise InputError(
                Setting("input_features"),
                " should have length equal to number of features "
                f"({self.n_features_in_}), got {len(given)}.",
            )
        return given

    def __setstate__(self, state: dict[str, Any]) -> None:
        # joblib hands its workers read-only arrays, for which every kernel would compile anew.
        super().__setstate__(_writable(state))


class ColumnMaker(TableEstimator):
    """An estimator that says something of each row, which `nearkin apply` and Dask write down."""

    # Whether `new_columns` starts with the table's own columns, which replace those of a file.
    fills_cells: ClassVar[bool] = False

    @property
    def rows_together(self) -> int:
        """A table of just so many rows must come in one piece, as it may be the training table."""
        return 0

    def new_columns(self, X: Any, method: str | None = None) -> Any:
        """The columns that this model adds to a table, under their names.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            Rows with the columns that the model was fitted on.
        method : {"transform", "predict", "predict_proba", "predict_interval"}, optional
            Only the columns of this method. By default those that `nearkin apply` writes, in
            which a class is its label.

        Returns
        -------
        DataFrame
            The new columns, with a row for each row of `X`. It is of the same library as `X` and
            has its index; for an array it is Polars. A row's values do not depend on the others,
            except that `NeighborFeatures` knows its whole training table.
        """
        self.check_method(method)
        table = as_table(X) if self.fills_cells else as_rows(X)
        return table.indexed_like(table.new_frame(self.compute_columns(table, method)))

    def check_method(self, method: str | None) -> None:
        check_is_fitted(self)
        if method is not None:
            offered = tuple(each for each in METHODS if hasattr(self, each))
            check_option("method", method, offered)

    def compute_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        """By default, a predictor's. It must also serve a table without rows."""
        # Another library's model inside this one would refuse a table without rows.
        would_refuse = table.n_rows == 0 and isinstance(self, MetaEstimatorMixin)
        if method == "predict" or not hasattr(self, "predict_proba"):
            if not would_refuse:
                return {PREDICTION: self.predict(table)}
            classes = getattr(self, "classes_", None)
            return {PREDICTION: np.empty(0) if classes is None else classes[:0]}
        shares = np.empty((0, len(self.classes_))) if would_refuse else self.predict_proba(table)
        return class_columns(self.classes_, shares, method)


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
        if hasattr(value, "__dict__") and not isinstance(value, Enum):
            vars(value).update(_writable(vars(value)))
    return value


def class_labels(classes: Iterable[Any]) -> Array:
    """The classes as a file should hold them: 1, not 1.0."""
    return np.array([as_label(label) for label in classes])


def class_columns(classes: Array, shares: Array, method: str | None) -> dict[str, Array]:
    """A classifier's new columns, from its probabilities."""
    if method == "predict":
        return {PREDICTION: classes[shares.argmax(axis=1)]}
    columns = dict(zip(probability_names(classes), shares.T, strict=True))
    if method is None:
        return {PREDICTION: class_labels(classes)[shares.argmax(axis=1)], **columns}
    return columns


def probability_names(classes: Iterable[Any]) -> list[str]:
    return [f"kin_probability_{as_label(label)}" for label in classes]
