"""Do the features improve a model? Test loss with them, divided by the loss without.

    python benchmarks/lift.py [main] [more] [time] [--seed N]

The models are plain scikit-learn pipelines that share no code with nearkin.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from search_tables import dataset
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import nearkin as nk

MOST_ROWS = 5000

# Table: target, what is predicted of it, and the columns left out.
MAIN = {
    "modeldata/ames": ("Sale_Price", "log", []),
    "ggplot2/diamonds": ("price", "log", []),
    "modeldata/credit_data": ("Status", "class", []),
    "modeldata/mlc_churn": ("churn", "class", []),
    "modeldata/attrition": ("Attrition", "class", []),
    "modeldata/hpc_data": ("class", "class", []),
    "Ecdat/Computers": ("price", "log", []),
    "mosaicData/SaratogaHouses": ("price", "log", []),
    "ISLR/Auto": ("mpg", "value", ["name"]),
    "modeldata/hotel_rates": ("avg_price_per_room", "value", ["arrival_date"]),
    "modeldata/Sacramento": ("price", "log", []),
    "AER/CPS1988": ("wage", "log", []),
}
# These played no part in choosing the method or its constants.
MORE = {
    "modeldata/lending_club": ("Class", "class", []),
    "modeldata/stackoverflow": ("Salary", "value", []),
    "ISLR/Carseats": ("Sales", "value", []),
    "AER/HousePrices": ("price", "log", []),
    "AER/CollegeDistance": ("score", "value", []),
    "AER/SwissLabor": ("participation", "class", []),
    "carData/TitanicSurvival": ("survived", "class", []),
    "modeldata/taxi": ("tip", "class", []),
    "datasets/quakes": ("depth", "value", []),
    "carData/BEPS": ("vote", "class", []),
}
TIME = {
    "Ecdat/Computers": "trend",
    "modeldata/hotel_rates": "arrival_date",
    "ISLR/Auto": "year",
}


def load(name, spec, seed, keep=()):
    target, task, dropped = spec
    table = dataset(*name.split("/"), [column for column in dropped if column not in keep])
    table = table.sample(min(MOST_ROWS, len(table)), random_state=seed).reset_index(drop=True)
    y = table.pop(target).to_numpy()
    for column in table.select_dtypes(exclude="number"):
        is_date = column == "arrival_date"
        table[column] = (
            (pd.to_datetime(table[column]) - pd.Timestamp(0)).dt.days
            if is_date
            else table[column].astype(str).where(table[column].notna()).astype("category")
        )
    if task == "class":
        return table, pd.factorize(y, sort=True)[0], True
    return table, np.log(y) if task == "log" else y.astype(float), False


def boosting(is_classes, seed):
    return (HistGradientBoostingClassifier if is_classes else HistGradientBoostingRegressor)(
        learning_rate=0.1,
        max_iter=1000,
        max_leaf_nodes=15,
        min_samples_leaf=20,
        max_features=0.5,
        l2_regularization=1,
        early_stopping=True,
        validation_fraction=0.15,
        n_iter_no_change=15,
        random_state=seed,
    )


def linear(is_classes, clip=True):
    numbers = make_pipeline(
        SimpleImputer(strategy="median"), MinMaxScaler(clip=clip), StandardScaler()
    )
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (levels, make_column_selector(dtype_include="category")), remainder=numbers
    )
    logistic = GridSearchCV(
        LogisticRegression(max_iter=2000),
        {"C": np.logspace(-3, 2, 6)},
        scoring="neg_log_loss",
        cv=3,
    )
    return make_pipeline(columns, logistic if is_classes else RidgeCV(np.logspace(-2, 4, 13)))


def predict(model, train, y, test, is_classes):
    model.fit(train, y)
    return model.predict_proba(test) if is_classes else model.predict(test)


def with_features(features, train, y, test, is_classes):
    task = "classification" if is_classes else "regression"
    features.set_params(keep_columns=True, target_type=task)
    return features.fit_transform(train, y), y, features.transform(test), is_classes


def shuffled_losses(X, y, is_classes, seed):
    loss = log_loss if is_classes else root_mean_squared_error
    plain = ("nearest", "shares" if is_classes else "mean")
    folds = (StratifiedKFold if is_classes else KFold)(5, shuffle=True, random_state=seed)
    for train, test in folds.split(X, y):
        bare = X.iloc[train], y[train], X.iloc[test], is_classes
        inputs = {
            "": bare,
            " + plain": with_features(nk.NeighborFeatures(plain, weights="metric"), *bare),
            " + estimate": with_features(nk.NeighborFeatures(), *bare),
        }
        predicted = {}
        for suffix, given in inputs.items():
            predicted[f"boosting{suffix}"] = predict(boosting(is_classes, seed), *given)
            predicted[f"linear{suffix}"] = predict(linear(is_classes), *given)
        predicted["averaged"] = (predicted["boosting"] + predicted["boosting + estimate"]) / 2
        alone = nk.NeighborClassifier() if is_classes else nk.NeighborRegressor()
        predicted["alone"] = predict(alone, *bare)
        yield {name: loss(y[test], values) for name, values in predicted.items()}


def shuffled_table(tables, seed):
    rows = {}
    for name, spec in tables.items():
        losses = pd.DataFrame(shuffled_losses(*load(name, spec, seed), seed)).mean()
        boosted = losses[["boosting + plain", "boosting + estimate", "averaged", "alone"]]
        rows[name.split("/")[1]] = {
            "boosting loss": losses["boosting"],
            **(boosted / losses["boosting"]),
            "linear loss": losses["linear"],
            **(losses[["linear + plain", "linear + estimate"]] / losses["linear"]),
        }
    return pd.DataFrame(rows).T


def time_table(seed):
    rows = {}
    for name, time in TIME.items():
        X, y, _ = load(name, MAIN[name], seed, keep=[time])
        is_early = (X[time] < X[time].quantile(0.8, interpolation="higher")).to_numpy()
        bare = X[is_early], y[is_early], X[~is_early], False
        # Boosting's own noise on one split is as large as the effects, so it gets five seeds.
        models = {
            "boosting": [boosting(False, seed + i) for i in range(5)],
            "linear": [linear(False)],
            "unclipped": [linear(False, clip=False)],
        }

        def losses(given, models=models, later=y[~is_early]):
            return {
                key: np.mean([root_mean_squared_error(later, predict(m, *given)) for m in each])
                for key, each in models.items()
            }

        without = losses(bare)
        for column in (None, time):
            found = losses(with_features(nk.NeighborFeatures(time_column=column), *bare))
            row = rows[f"{name.split('/')[1]}, time_column={column}"] = {}
            for key in models:
                row[f"{key} loss"], row[f"{key} + estimate"] = (
                    without[key],
                    found[key] / without[key],
                )
    return pd.DataFrame(rows).T


def show(table):
    ratios = [column for column in table if not column.endswith("loss")]
    print("| Table |", " | ".join(table.columns), "|\n|", " --- |" * (table.shape[1] + 1))
    for name, row in table.iterrows():
        cells = (f"{value:.3f}" if key in ratios else f"{value:.4g}" for key, value in row.items())
        print("|", name, "|", " | ".join(cells), "|")
    means = (f"**{np.exp(np.log(table[key]).mean()):.3f}**" * (key in ratios) for key in table)
    print("| **Geometric mean** |", " | ".join(means), "|\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["main", "more", "time"])
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for part in arguments.parts:
        tables = {"main": MAIN, "more": MORE, "time": None}[part]
        show(shuffled_table(tables, arguments.seed) if tables else time_table(arguments.seed))


if __name__ == "__main__":
    main()
