"""The two models by which `evaluate` judges the features, on encoded rows."""

from typing import Any

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, OrdinalEncoder, StandardScaler

from nearkin.runtime.arrays import Floats, Ints
from nearkin.supervised.trend import MEMBER, choose_terms, term_matrix
from nearkin.table.rows import Rows
from nearkin.table.schema import Schema

_LEAST_PROBABILITY = 1e-6  # also that of a class which training lacked
_VALIDATION_SHARE = 0.15


def model_inputs(schema: Schema, train: Rows, test: Rows) -> tuple[Floats, Floats, list[int]]:
    """Both matrices, with sets as indicators, and which of their columns are categories."""
    has_values = ~np.isnan(train.values).all(axis=0)
    plain = [j for j in np.flatnonzero(has_values) if j not in schema.set_columns]
    terms = choose_terms(schema, train, np.array(schema.set_columns, dtype=np.int64))
    members = terms.take(np.flatnonzero(terms.shapes == MEMBER))
    a, b = (
        np.hstack([each.values[:, plain], term_matrix(members, each)]) for each in (train, test)
    )
    return a, b, [i for i, j in enumerate(plain) if schema.used[j].kind == "categorical"]


def boosting(categories: list[int], y: Floats, n_classes: int, seed: int) -> Any:
    counts = np.unique(y, return_counts=True)[1] if n_classes else np.array([len(y)])
    can_validate = bool(counts.min() > 1 and _VALIDATION_SHARE * len(y) >= len(counts))
    model = (HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor)(
        max_iter=1000 if can_validate else 100,
        max_leaf_nodes=15,
        max_features=0.5,
        l2_regularization=1,
        categorical_features=list(range(len(categories))) or None,
        early_stopping=can_validate,
        validation_fraction=_VALIDATION_SHARE,
        n_iter_no_change=15,
        random_state=seed,
    )
    codes = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=250
    )
    return make_pipeline(
        make_column_transformer((codes, categories), remainder="passthrough"), model
    )


def linear(categories: list[int], y: Floats, n_classes: int, seed: int) -> Any:
    numbers = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True),
        MinMaxScaler(clip=True),
        StandardScaler(),
    )
    levels = OneHotEncoder(handle_unknown="ignore", max_categories=250, sparse_output=False)
    model = RidgeCV(alphas=np.logspace(-2, 4, 13))
    if n_classes:
        model = LogisticRegression(max_iter=1000)
        if np.sort(np.unique(y, return_counts=True)[1])[-2] >= 20:  # else a fold may lack a class
            values = np.logspace(-3, 1, 5)
            model = GridSearchCV(
                model,
                # scikit-learn 1.10 replaces C by its inverse.
                {"alpha": 1 / values} if "alpha" in model.get_params() else {"C": values},
                scoring=lambda fitted, X, y: -loss(y, predictions(fitted, X, n_classes)),
                cv=KFold(3, shuffle=True, random_state=seed),
            )
    return make_pipeline(make_column_transformer((levels, categories), remainder=numbers), model)


def predictions(model: Any, X: Any, n_classes: int, columns: Ints | None = None) -> Floats:
    """Numbers, or a probability for every class. `columns` places the model's own classes."""
    if not n_classes:
        return np.asarray(model.predict(X), dtype=np.float64).reshape(-1)
    known = model.predict_proba(X)
    probabilities = np.zeros((len(known), n_classes))
    probabilities[:, model.classes_.astype(np.int64) if columns is None else columns] = known
    return probabilities


def loss(y: Floats, predicted: Floats) -> float:
    """The root mean squared error, or the log-loss."""
    if predicted.ndim == 1:
        return float(np.sqrt(np.mean((y - predicted) ** 2)))
    own = predicted[np.arange(len(y)), y.astype(np.int64)]
    return float(-np.log(np.maximum(own, _LEAST_PROBABILITY)).mean())
