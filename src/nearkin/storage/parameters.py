"""What each estimator and each of its parameters is called in a file."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin

from nearkin.embedding.bourgain import BourgainEmbedding
from nearkin.embedding.clusters import EmbeddedKMeans
from nearkin.embedding.landmarks import LandmarkEmbedding
from nearkin.metrics.cosine_jaccard import CosineJaccard
from nearkin.metrics.gower import Gower
from nearkin.runtime.state import Node, read_name, read_value, write_value
from nearkin.search.neighbors import NearestNeighbors
from nearkin.supervised.features import NeighborFeatures
from nearkin.supervised.predictors import NeighborClassifier, NeighborRegressor
from nearkin.table.columns import as_label

_SUPERVISED = "metric weights cv group_column time_column random_state n_jobs verbose"

# These names belong to the format. If Python renames a class or a parameter, they stay.
TYPES: dict[str, tuple[type, str]] = {
    "gower": (Gower, "kinds weights scale missing"),
    "cosine-jaccard": (CosineJaccard, "kinds weights numeric"),
    "neighbors": (NearestNeighbors, "metric n_neighbors radius n_jobs"),
    "features": (
        NeighborFeatures,
        f"{_SUPERVISED} features n_neighbors target_type known_rows keep_columns",
    ),
    "regressor": (NeighborRegressor, _SUPERVISED),
    "classifier": (NeighborClassifier, _SUPERVISED),
    "landmarks": (
        LandmarkEmbedding,
        "metric n_components n_landmarks squared stretch random_state n_jobs",
    ),
    "bourgain": (BourgainEmbedding, "metric pool_size max_set_size random_state n_jobs"),
    "clusters": (EmbeddedKMeans, "metric n_clusters max_clusters method random_state n_jobs"),
}
METRIC_TYPES = ("gower", "cosine-jaccard")
_TYPE_OF_CLASS = {cls: name for name, (cls, _) in TYPES.items()}


def type_name(estimator: Any) -> str:
    if type(estimator) not in _TYPE_OF_CLASS:
        savable = ", ".join(cls.__name__ for cls in _TYPE_OF_CLASS)
        raise TypeError(
            f"A {type(estimator).__name__} cannot be saved, because a model file holds no code and "
            f"no other library's objects. These can: {savable}. Of a WeightSearch or a Pipeline, "
            "save the fitted nearkin step; or use pickle."
        )
    return _TYPE_OF_CLASS[type(estimator)]


def write_unfitted(estimator: Any) -> dict[str, Any]:
    name = type_name(estimator)
    parameters = {
        key: _WRITERS.get(key, write_value)(getattr(estimator, key))
        for key in TYPES[name][1].split()
    }
    return {"type": name, "parameters": parameters, "output": _output(estimator)}


def read_unfitted(node: Node, types: Collection[str]) -> Any:
    cls, keys = TYPES[node["type"].choice(types)]
    given = node["parameters"]
    estimator = cls(**{key: _READERS.get(key, read_value)(given[key]) for key in keys.split()})
    if output := node.optional("output"):
        output.require(isinstance(estimator, TransformerMixin), "be null for this type")
        estimator.set_output(transform=output.choice(("default", "pandas", "polars")))
    return estimator


def _write_metric(metric: Any) -> Any:
    if callable(metric):
        raise TypeError(
            f"This estimator cannot be saved, because its metric is a function ({metric!r:.80}) "
            "and a model file holds no code. Use Gower or CosineJaccard; or use pickle."
        )
    return None if metric is None else write_unfitted(metric)


def _write_kinds(kinds: Any) -> Any:
    """Levels are stored as the labels that they stand for, whatever held them."""
    if isinstance(kinds, Mapping):
        kinds = {
            name: kind if kind is None or isinstance(kind, str) else list(map(as_label, kind))
            for name, kind in kinds.items()
        }
    return write_value(kinds)


def _read_jobs(node: Node) -> int | None:
    node.require(node.data is None or node.integer(-(2**31), 2**31), "not be 0")
    return None if node.data is None else node.of(int)


_WRITERS: dict[str, Callable[[Any], Any]] = {
    "metric": _write_metric,
    "kinds": _write_kinds,
    "keep_columns": bool,
}
# Those that a fitted estimator acts on without a check of its own. `fit` checks the others.
_READERS: dict[str, Callable[[Node], Any]] = {
    "metric": lambda node: None if node.data is None else read_unfitted(node, METRIC_TYPES),
    "n_jobs": _read_jobs,
    "known_rows": lambda node: node.choice(("out_of_fold", "new")),
    "keep_columns": lambda node: node.of(bool),
    "group_column": read_name,
    "time_column": read_name,
}


class _OutputProbe(TransformerMixin, BaseEstimator):
    def transform(self, X: Any) -> Any:
        return X

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        return np.array(["probe"], object)


def _output(estimator: Any) -> str | None:
    """What `set_output` was given. scikit-learn has no getter, so a stand-in shows its effect."""
    if not isinstance(estimator, TransformerMixin):
        return None
    probe, libraries = _OutputProbe(), []
    probe.__dict__.update(vars(estimator))
    for setting in ("default", "polars"):
        with config_context(transform_output=setting):
            libraries.append(type(probe.transform(np.zeros((1, 1)))).__module__.partition(".")[0])
    if libraries[0] != libraries[1]:  # it follows the global setting, so it has none of its own
        return None
    return "default" if libraries[0] == "numpy" else libraries[0]
