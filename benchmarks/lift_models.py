"""The models of the lift benchmark. Each takes a split, and predicts its test rows."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import nearkin as nk


def predict(model, split):
    model.fit(split.train, split.y)
    return model.predict_proba(split.test) if split.n_classes else model.predict(split.test)


def lightgbm(split):
    """The mean of five models, each stopped early on the fold that it left out."""
    import lightgbm as lgb

    settings = {
        "objective": {0: "regression", 2: "binary"}.get(split.n_classes, "multiclass"),
        "num_class": split.n_classes if split.n_classes > 2 else 1,
        "learning_rate": 0.05,
        "num_leaves": 31,
        "feature_fraction": 0.7,
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "min_data_in_leaf": 10,
        "lambda_l2": 1,
        "early_stopping_round": 40,
        "num_threads": 1,
        "seed": split.seed,
        "verbose": -1,
    }
    # LightGBM refuses some characters in names.
    train, test = (X.set_axis(range(X.shape[1]), axis=1) for X in (split.train, split.test))
    folds = (StratifiedKFold if split.n_classes else KFold)(
        5, shuffle=True, random_state=split.seed
    )
    predicted = []
    for sides in folds.split(train, split.y):
        fitting, stopping = (lgb.Dataset(train.iloc[rows], split.y[rows]) for rows in sides)
        predicted.append(lgb.train(settings, fitting, 2000, [stopping]).predict(test))
    mean = np.mean(predicted, axis=0)
    return np.column_stack([1 - mean, mean]) if split.n_classes == 2 else mean


def catboost(split):
    from catboost import CatBoostClassifier, CatBoostRegressor

    categories = list(split.train.select_dtypes("category"))
    train, test = (
        X.astype(dict.fromkeys(categories, object)).fillna(dict.fromkeys(categories, "missing"))
        for X in (split.train, split.test)
    )
    model = (CatBoostClassifier if split.n_classes else CatBoostRegressor)(
        cat_features=categories,
        random_seed=split.seed,
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
    )
    return predict(model, replace(split, train=train, test=test))


def linear(split):
    numbers = make_pipeline(
        SimpleImputer(strategy="median"), MinMaxScaler(clip=True), StandardScaler()
    )
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=250)
    columns = make_column_transformer(
        (levels, make_column_selector(dtype_include="category")), remainder=numbers
    )
    if not split.n_classes:
        return predict(make_pipeline(columns, RidgeCV(np.logspace(-2, 4, 13))), split)
    strengths = {"C": np.logspace(-3, 2, 6)}
    model = GridSearchCV(LogisticRegression(max_iter=2000), strengths, scoring="neg_log_loss", cv=3)
    return predict(make_pipeline(columns, model), split)


def with_features(split, **settings):
    features = nk.NeighborFeatures(
        keep_columns=True,
        target_type="classification" if split.n_classes else "regression",
        n_jobs=1,
        **settings,
    )
    train = features.fit_transform(split.train, split.y)
    return replace(split, train=train, test=features.transform(split.test))


def default_booster(split):
    """LightGBM as it comes."""
    from lightgbm import LGBMClassifier, LGBMRegressor

    kind = LGBMClassifier if split.n_classes else LGBMRegressor
    train, test = (X.set_axis(range(X.shape[1]), axis=1) for X in (split.train, split.test))
    return predict(kind(n_jobs=1, verbose=-1), replace(split, train=train, test=test))


def predictor(split, **settings):
    kind = nk.NeighborClassifier if split.n_classes else nk.NeighborRegressor
    return predict(kind(n_jobs=1, **settings), split)


def blend(split, **settings):
    kind = nk.BlendClassifier if split.n_classes else nk.BlendRegressor
    return predict(kind(n_jobs=1, **settings), split)


def timed(function, split):
    began = time.process_time()
    with threadpool_limits(1):
        return function(split), time.process_time() - began


def peer(function, split, cache=None):
    """A peer's predictions and seconds, which the folder `cache` keeps for the next run."""
    if cache is None:
        return timed(function, split)
    path = Path(cache, f"{split.key}-{function.__name__}.npz")
    if not path.exists():
        predicted, seconds = timed(function, split)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, predicted=predicted, seconds=seconds)
    with np.load(path) as kept:
        return kept["predicted"], float(kept["seconds"])
