"""An unfitted estimator as JSON: its type, its parameters and its choice of output."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import narwhals as nw
import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin

from nearkin.runtime.state import Node, read_name, read_value, write_value
from nearkin.table.columns import as_label
from nearkin.table.estimator import SAVED_TYPES, TableEstimator

Estimator = TypeVar("Estimator", bound=TableEstimator)


def write_unfitted(estimator: Any) -> dict[str, Any]:
    name = getattr(estimator, "saved_as", "")
    if SAVED_TYPES.get(name) is not type(estimator):
        savable = ", ".join(cls.__name__ for cls in SAVED_TYPES.values())
        raise TypeError(
            f"A {type(estimator).__name__} cannot be saved, because a model file holds no code and "
            f"no other library's objects. These can: {savable}. Of any other, save the fitted "
            "nearkin step; or use pickle."
        )
    parameters = {}
    for key, value in estimator.get_params(deep=False).items():
        write = _WRITERS.get(key, write_value)
        parameters[key] = write(value)
    return {"type": name, "parameters": parameters, "output": _output(estimator)}


def read_unfitted(node: Node, base: type[Estimator]) -> Estimator:
    """A parameter that the file lacks is newer than the file, and keeps its default."""
    types = {name: cls for name, cls in SAVED_TYPES.items() if issubclass(cls, base)}
    estimator = types[node["type"].choice(types)]()
    given = node["parameters"]
    for key in estimator.get_params(deep=False).keys() & given.of(dict).keys():
        read = _READERS.get(key, read_value)
        setattr(estimator, key, read(given[key]))
    if output := node.optional("output"):
        output.require(isinstance(estimator, TransformerMixin), "be null for this type")
        estimator.set_output(transform=output.choice(("default", "pandas", "polars")))
    return estimator


def write_fitted(estimator: TableEstimator) -> dict[str, Any]:
    return {**write_unfitted(estimator), "learned": estimator.save_state()}


def read_fitted(node: Node, base: type[Estimator]) -> Estimator:
    estimator = read_unfitted(node, base)
    estimator.load_state(node["learned"])
    return estimator


def _read_metric(node: Node) -> Any:
    if node.data is None:
        return None
    node["type"].choice([name for name, cls in SAVED_TYPES.items() if hasattr(cls, "pairwise")])
    return read_unfitted(node, TableEstimator)


def _write_metric(metric: Any) -> Any:
    if callable(metric):
        raise TypeError(
            f"This estimator cannot be saved, because its metric is a function ({metric!r:.80}) "
            "and a model file holds no code. Use Gower or CosineJaccard; or use pickle."
        )
    return None if metric is None else write_unfitted(metric)


def _write_estimator(estimator: Any) -> None:
    if estimator is not None:
        raise TypeError(
            f"A blend around your own {type(estimator).__name__} cannot be saved, because a model "
            "file holds no other library's objects. Use the default model; or use pickle."
        )


def _write_kinds(kinds: Any) -> Any:
    """Levels are stored as the labels that they stand for, whatever held them."""
    if isinstance(kinds, Mapping):
        kinds = {name: _plain_kind(kind) for name, kind in kinds.items()}
    return write_value(kinds)


def _plain_kind(kind: Any) -> Any:
    if isinstance(kind, Mapping):
        return {**kind, "kind": _plain_kind(kind.get("kind"))}
    if kind is None or isinstance(kind, str):
        return kind
    labels = [as_label(level) for level in kind]
    return tuple(labels) if isinstance(kind, tuple) else labels


def _read_jobs(node: Node) -> int | None:
    if node.data is None:
        return None
    n_jobs = node.integer(-(2**31), 2**31)
    node.require(n_jobs != 0, "not be 0")
    return n_jobs


_WRITERS: dict[str, Callable[[Any], Any]] = {
    "metric": _write_metric,
    "estimator": _write_estimator,
    "kinds": _write_kinds,
    "keep_columns": bool,
}
# Those that a fitted estimator acts on without a check of its own. `fit` checks the others.
_READERS: dict[str, Callable[[Node], Any]] = {
    "metric": _read_metric,
    "estimator": lambda node: node.require(node.data is None, "be null"),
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


def _library(estimator: Any) -> str:
    """That of `transform`'s result. scikit-learn has no getter, so a stand-in shows it."""
    probe = _OutputProbe()
    probe.__dict__.update(vars(estimator))
    return type(probe.transform(np.zeros((1, 1)))).__module__.partition(".")[0]


def as_output(estimator: Any, table: Any) -> Any:
    """A frame in the library that `set_output` asks for. scikit-learn would lose its types."""
    if isinstance(table, np.ndarray):
        return table
    library = _library(estimator)
    if library == "numpy":
        return table
    frame = nw.from_native(table, eager_only=True)
    return frame.to_pandas() if library == "pandas" else frame.to_polars()


def _output(estimator: Any) -> str | None:
    """What `set_output` was given."""
    if not isinstance(estimator, TransformerMixin):
        return None
    libraries = []
    for setting in ("default", "polars"):
        with config_context(transform_output=setting):
            libraries.append(_library(estimator))
    if libraries[0] != libraries[1]:  # It follows the global setting, so it has none of its own.
        return None
    return "default" if libraries[0] == "numpy" else libraries[0]
