"""From format 1 to format 2: what differs is filled in as data, so there is one code path."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nearkin.runtime.state import Node

_TYPING = "nearkin.columns"
_FIELD = {"name", "kind", "levels", "form", "empty"}


def upgrade(document: Node) -> None:
    """Change a document of format 1 in place. It is checked afterwards, like any other."""
    model = fitted = document["model"]
    if model["type"].data == "clusters":
        _upgrade_clusters(model)
        fitted = model["learned"]["embedding"]
    elif model["type"].data in ("features", "regressor", "classifier"):
        _upgrade_supervised(model)
    elif model["type"].data == "neighbors":
        model["learned"]["restriction"] = None
    is_metric = fitted["type"].data in ("gower", "cosine-jaccard")
    metric = fitted if is_metric else fitted["learned"]["metric"]
    _upgrade_metric(metric, is_inner=not is_metric)
    _upgrade_columns(document, metric)


def _upgrade_metric(metric: Node, *, is_inner: bool) -> None:
    """Two missing values cost their column's mean difference. An inner metric gains `remainder`."""
    if metric["type"].data == "gower":
        metric["learned"]["both_missing"] = 1
    if is_inner:
        metric["parameters"]["remainder"] = "ignore"


def _upgrade_supervised(model: Node) -> None:
    learned = model["learned"]
    folds = learned["folds"]
    if model["type"].data != "features":  # its predictions used every row, of any group or time
        folds["groups"] = folds["times"] = None
        learned["labels"] = learned["intervals"] = None
        learned["cv_scores"], model["parameters"]["n_comparables"] = {}, 0
    # Only a row without copies was recognised, all but exactly, and not beside its own group.
    has_group_column = model["parameters"]["group_column"].data is not None
    is_recognised = not has_group_column and (folds["groups"].data or not folds["times"].data)
    learned["leeway"] = {"ratio": 1e-5, "most_copies": 1 if is_recognised else 0}
    learned["sample_weights"] = learned["entity_column"] = None
    # The estimate had its first member only, and only the classifier calibrated it.
    classes = learned.optional("classes")
    calibration = np.append(1.0, np.zeros(len(classes["labels"].entries()) if classes else 1))
    if model["type"].data == "classifier":
        calibration = learned["calibration"].floats(len(calibration))
    stack = {"weights": calibration[:1], "intercepts": calibration[1:], "agreement": 0.0}
    for view in learned["views"].entries():
        view["prior_rows"] = np.empty(0, np.int64)  # a view without rows gave a constant
        view["origin"], view["distances"] = None, []
        if trend := view.optional("trend"):
            trend["multinomial"] = False
        view["stack"] = {**stack, "low": None, "high": None}


def _upgrade_clusters(model: Node) -> None:
    """They are those of plain k-means, with no names and no reach."""
    learned = model["learned"]
    traits = learned["traits"].entries()
    k = len(traits)
    learned["mixture"] = None
    learned["reach"], learned["names"], learned["library"] = None, [None] * k, "polars"
    for of_cluster in traits:
        for trait in of_cluster.entries():
            trait["n_counted"] = None


def _upgrade_columns(document: Node, metric: Node) -> None:
    """Give each field its notation, which a command used to keep among the extras."""
    notations = {}
    if _TYPING in document["extras"].of(dict):
        typing = document["extras"][_TYPING]
        notations = {
            column["name"].of(str): _notation(column, typing)
            for column in typing["columns"].entries()
        }
        del document["extras"].data[_TYPING]
    for field in _fields(document["model"].data):
        own = notations.get(field["name"]) if isinstance(field["name"], str) else None
        field.update(period=None, notation=own or {"spellings": "files"}, reason="declared")


def _fields(data: Any) -> Iterator[dict[str, Any]]:
    """Those of the metric, and of the group and the time."""
    if isinstance(data, dict) and data.keys() == _FIELD:
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _fields(item)


def _notation(column: Node, typing: Node) -> dict[str, Any]:
    def texts(node: Node) -> list[str]:
        return [entry.of(str) for entry in node.entries()]

    form, holes, not_holes = column["form"].of(str), texts(typing["holes"]), typing["not_holes"]
    notation: dict[str, Any] = {
        "unit": column["unit"].data,
        "set_separator": column["separator"].data,
        "coerce": column["coerce"].data,
        "spellings": "files" if typing["merge_labels"].of(bool) else "exact",
    }
    if form == "number":
        notation.update(decimal=column["convention"].data, separator=typing["separator"].data or "")
    elif form == "date":
        notation.update(date_order=column["convention"].data)
    elif form in ("label", "code", "prose", "set"):
        kept = {*texts(not_holes), *texts(column["labels"])}
        holes += [word for word in texts(typing["text_holes"]) if word not in kept]
        notation.update(not_holes=texts(not_holes))
    return {**notation, "holes": holes}
