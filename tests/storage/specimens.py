"""One small fitted model of each type, and the script that writes the newest format's files.

    python tests/storage/specimens.py

Once a release has written a format, its files and the tables here must never change.
"""

import datetime as dt
import json
from pathlib import Path

import narwhals as nw
import numpy as np
import polars as pl
from sklearn.base import clone

import nearkin as nk
from nearkin.storage.archive import FORMAT

HERE = Path(__file__).parent
# By format, a digest of the files that its release wrote.
RELEASED_FORMATS = {1: "ca4650338f854398", 2: "009d27e6be7f62c6"}
KINDS = {
    "size": ["S", "M", "L"],
    "stars": "ordinal",
    "rare": "asymmetric",
    "note": "words",
    "id": "ignore",
}
WEIGHTS = {("open", "rare"): 1, "price": 2.5, "stars": 0}


def _table(rows):
    """Every kind of column, by arithmetic alone. Rows from 24 on bring new values."""
    columns = {
        "id": lambda i: i,
        "price": lambda i: (i * 37 % 23) * 1.25 + i / 7,
        "day": lambda i: dt.date(2020, 1, 1) + dt.timedelta(i * 11 % 24 // 2 * 9 + i // 27 * 99),
        "shop": lambda i: "abcdé"[i % 4 if i < 28 else 4],
        "size": lambda i: "SML"[i * i % 5 % 3],
        "stars": lambda i: i * 3 % 5 + i // 28 / 2,
        "open": lambda i: i % 3 == 0,
        "rare": lambda i: i % 5 == 1,
        "tags": lambda i: [
            tag for bit, tag in enumerate("uvwxy") if i * 5 % 13 + i // 26 * 16 >> bit & 1
        ],
        "note": lambda i: ["red fox", "Red owl", "elk", "", "new owl"][i % (4 if i < 24 else 5)],
        "blank": lambda i: None,
    }
    complete = ("id", "day", "shop")
    return pl.DataFrame(
        {
            name: [cell(i) if name in complete or (i + 2 * j) % 9 else None for i in rows]
            for j, (name, cell) in enumerate(columns.items())
        }
    )


TRAIN = _table(range(24))
QUERY = _table([2, 7, 11, *range(24, 31)])
NUMBERS = np.array([(i * 37 % 23) / 2 + 3 * (i % 4) + i % 3 for i in range(24)])
CLASSES = np.array(["low", "mid", "top"])[np.digitize(NUMBERS, [9, 13])]
# Long enough for the learned-metric Gaussian process, and with copies of some rows.
LONG_ROWS = np.array([*range(31, 171), *range(31, 51)])
LONG = _table(LONG_ROWS.tolist())
PRICES = 2 ** (LONG_ROWS * 37 % 23 / 6 + LONG_ROWS % 3)
WILD_PRICES = np.where(LONG_ROWS == 99, 1e6, PRICES)


def _gower(**parameters):
    return nk.Gower(KINDS, **parameters)


def _features(*features, **parameters):
    return nk.NeighborFeatures(features, (2, 3), **{"metric": _gower(), "cv": 2, **parameters})


# By name: an unfitted estimator and its target.
SPECIMENS = {
    "gower": (_gower(weights=WEIGHTS), None),
    "gower-ranked": (_gower(weights="balanced", scale="rank", missing="expected"), None),
    "gower-cyclic": (
        nk.Gower({**KINDS, "day": ("cyclic", 168), "note": {"kind": "spelling", "holes": ["elk"]}}),
        None,
    ),
    "cosine-jaccard": (nk.CosineJaccard(KINDS, "balanced"), None),
    "neighbors": (nk.NearestNeighbors(3, _gower(weights=WEIGHTS), radius=0.4), None),
    "features": (
        _features("estimate", "nearest", "mean", "median", "distance"),
        np.where(np.arange(24) == 5, np.nan, NUMBERS),
    ),
    "features-groups": (
        _features("estimate", "mode", "shares", group_column="shop").set_output(transform="polars"),
        CLASSES,
    ),
    "features-time": (
        _features("estimate", time_column="day", metric=nk.CosineJaccard(KINDS, numeric="chord")),
        NUMBERS > 10,
    ),
    "features-both": (
        _features("estimate", "mean", group_column="shop", time_column="day", weights="metric"),
        NUMBERS,
    ),
    "regressor": (nk.NeighborRegressor(_gower(), cv=2, time_column="day"), NUMBERS),
    "classifier": (nk.NeighborClassifier(_gower(), cv=2), CLASSES),
    "regressor-long": (nk.NeighborRegressor(_gower(), target_scale="log", cv=2), PRICES),
    "features-long": (_features("estimate"), CLASSES[LONG_ROWS % 24]),
    "regressor-wild-long": (nk.NeighborRegressor(_gower(), cv=2), WILD_PRICES),
    "regressor-text-long": (
        nk.NeighborRegressor(nk.Gower({**KINDS, "note": "text"}), cv=2),
        np.log(PRICES) + 3 * LONG["note"].str.contains("owl").fill_null(False).to_numpy(),
    ),
    "blend-regressor-long": (
        nk.BlendRegressor(metric=nk.Gower({**KINDS, "note": "text"}), cv=2, n_reasons=1),
        np.log(PRICES) + 3 * LONG["note"].str.contains("owl").fill_null(False).to_numpy(),
    ),
    "blend-classifier": (nk.BlendClassifier(metric=_gower(), cv=2, time_column="day"), CLASSES),
    "blend-forest": (nk.BlendClassifier(metric=_gower(), cv=2), np.arange(24) % 11),
    "landmarks": (nk.LandmarkEmbedding(12, _gower(), n_landmarks=10), None),
    "bourgain": (nk.BourgainEmbedding(nk.CosineJaccard(KINDS), pool_size=8), None),
    "clusters": (nk.EmbeddedKMeans(metric=_gower(), max_clusters=3), None),
    "clusters-bourgain": (nk.EmbeddedKMeans(2, _gower(), method="bourgain"), None),
    "clusters-log": (nk.EmbeddedKMeans(2, _gower(log=["price"]), emphasis={"shop": 2}), None),
    "outliers": (nk.NeighborOutlierDetector(_gower(weights=WEIGHTS), contamination=0.2), None),
    "imputer": (nk.NeighborImputer(_gower(weights=WEIGHTS), mark=True), None),
}


def savable_classes():
    """Every public estimator that needs no estimator of the user's."""
    public = [getattr(nk, name) for name in nk.__all__]
    estimators = [cls for cls in public if isinstance(cls, type) and hasattr(cls, "fit")]
    return set(estimators) - {nk.WeightSearch}


def fitted(name):
    estimator, target = SPECIMENS[name]
    return clone(estimator).fit(LONG if name.endswith("-long") else TRAIN, target)


def outputs(estimator, query=QUERY):
    """All that a fitted estimator gives for a table, as arrays by name."""
    found = {}
    for method in ("pairwise", "transform", "predict", "predict_proba", "score_samples"):
        if hasattr(estimator, method):
            found[method] = getattr(estimator, method)(query)
    if hasattr(estimator, "predict_interval") and estimator.cv_scores_.get("n_rows", 0) >= 10:
        found["ranges"] = estimator.predict_interval(query)
    if hasattr(estimator, "cv_predictions_"):
        found["out of fold"] = estimator.cv_predictions_
        found["contributions"] = estimator.contributions(query[:1])
    if hasattr(estimator, "cv_predictions_") and hasattr(estimator, "predict_set"):
        found["sets"] = estimator.predict_set(query, 0.7)
    if isinstance(estimator, nk.NeighborImputer):  # its cells have many types
        found["transform"] = list(map(str, nw.from_native(found["transform"]).rows()))
    if hasattr(estimator, "kneighbors"):
        found["distances"], found["positions"] = estimator.kneighbors(query)
        found["own positions"] = estimator.kneighbors(return_distance=False)
        found["within"] = estimator.radius_neighbors_graph(query).toarray()
    if hasattr(estimator, "get_feature_names_out"):
        found["names"] = estimator.get_feature_names_out()
    if hasattr(estimator, "describe"):
        found["describe"] = estimator.describe()
        found["labels"] = estimator.labels_
    found["weights"] = list(getattr(estimator, "metric_", estimator).weights_.values())
    return {name: np.asarray(values) for name, values in found.items()}


def main():
    folder = HERE / f"format-{FORMAT}"
    if FORMAT in RELEASED_FORMATS:
        raise SystemExit(f"Format {FORMAT} is released, so its files must not change.")
    folder.mkdir(exist_ok=True)
    lines = []
    for name in SPECIMENS:
        estimator = fitted(name)
        nk.save(estimator, folder / f"{name}.kin", extras={"specimen": name})
        expected = {key: values.tolist() for key, values in outputs(estimator).items()}
        lines.append(f"{json.dumps(name)}: {json.dumps(expected)}")
    (folder / "outputs.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
