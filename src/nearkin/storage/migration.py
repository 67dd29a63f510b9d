"""Upgrade the document of an old file, so that the estimators read the newest format only.

A step changes a document of format n, in place, into one of format n + 1. It fills in what the new
format adds with the values that give the old output. The result is checked like any other document.

To add a format, raise `archive.FORMAT` and add a step to `STEPS`. The earlier steps stay unchanged.
An array of the file can be read only once, so a step that reads one and keeps it must assign it
back to its entry.
"""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from nearkin.runtime.state import Node
from nearkin.storage import archive

# In format 1, a command kept how its file's text was written under this key of the extras.
_TYPING_KEY = "nearkin.columns"
_FORMAT_1_FIELD_KEYS = {"name", "kind", "levels", "form", "empty"}


def upgrade(document: Node, format_: int) -> None:
    """Bring a document of this format up to the newest, in place, one format at a time."""
    for old_format in range(format_, archive.FORMAT):
        STEPS[old_format](document)


def _format_1_to_2(document: Node) -> None:
    model = document["model"]
    if model["type"].data == "clusters":
        _upgrade_clusters(model["learned"])
        model = model["learned"]["embedding"]
    elif model["type"].data in ("features", "regressor", "classifier"):
        _upgrade_supervised(model)
    elif model["type"].data == "neighbors":
        model["learned"]["restriction"] = None
    _upgrade_metric(model)
    _upgrade_columns(document)


def _format_2_to_3(document: Node) -> None:
    """Format 2 set no row aside, took a missing cell as it was, and had symmetric ranges.

    Its estimate saw neither the cycles of a date nor any terms of a text. A predictor kept
    nothing of its folds.
    """
    model = document["model"]
    _keep_coerced_cells(model.data)
    if model["type"].data == "imputer":
        _upgrade_imputer(model["learned"])
    elif model["type"].data == "outliers":
        _upgrade_outliers(model["learned"])
    if model["type"].data == "clusters":
        model["learned"]["asked_for"] = True  # slices were always described
    if model["type"].data not in ("features", "regressor", "classifier"):
        return
    learned = model["learned"]
    learned["averages_gaps"] = False
    learned["kriged"] = {"of_residuals": 64, "of_target": 64, "in_ensemble": 64}
    learned["prefix"] = "kin_"
    learned["plain_names"] = False
    learned["keeps_folds"] = False
    learned["sets"] = None
    learned["derived"] = {"cycles": [], "texts": []}
    for view in learned["views"].entries():
        view["set_aside"] = None
        view["carry"] = None
        if trend := view.optional("trend"):
            trend["texts"] = []
        if stack := view.optional("stack"):
            stack["duplicate_share"] = 1.0
            stack["outer_low"] = stack["low"].data  # its bounds held for any row
            stack["outer_high"] = stack["high"].data
    if model["type"].data == "features":
        learned["leeway"]["whole_table"] = False
    elif intervals := learned.optional("intervals"):
        n_columns = len(learned["metric"]["learned"]["summaries"].entries())
        intervals["signed"] = False
        intervals["error_trend"] = None
        intervals["extrapolation"] = np.zeros((2, n_columns))


def _keep_coerced_cells(data: Any) -> None:
    """Format 2 could not read a dash for 0, or `1 day` beside `2 days`, so these were missing."""
    if isinstance(data, list):
        for item in data:
            _keep_coerced_cells(item)
    elif isinstance(data, dict):
        notation = data.get("notation")
        if isinstance(notation, dict) and notation.get("coerce") and data.get("kind") == "numeric":
            unit = notation.get("unit") or ""
            gaps = ["", " ", "  ", "   "]
            dashes = ["-", *(f"{unit}{gap}-" for gap in gaps), *(f"-{gap}{unit}" for gap in gaps)]
            singulars = [f"1 {unit[:-1]}"] if str(unit).endswith("s") else []
            holes = notation.setdefault("holes", [])
            if isinstance(holes, list):
                holes += sorted({dash.strip() for dash in dashes}) + singulars
        for item in data.values():
            _keep_coerced_cells(item)


# Each step stands under the format that it reads.
STEPS: dict[int, Callable[[Node], None]] = {1: _format_1_to_2, 2: _format_2_to_3}


def _upgrade_metric(model: Node) -> None:
    """Upgrade the model if it is a metric, and otherwise the metric that it holds."""
    if model["type"].data in ("gower", "cosine-jaccard"):
        metric = model
    else:
        metric = model["learned"]["metric"]
        metric["parameters"]["remainder"] = "ignore"
    if metric["type"].data == "gower":
        # Two missing values cost their column's mean difference.
        metric["learned"]["both_missing"] = 1


def _upgrade_supervised(model: Node) -> None:
    learned = model["learned"]
    if model["type"].data != "features":
        _upgrade_predictor(model)
    learned["leeway"] = _copy_tolerance(model)
    learned["sample_weights"] = None
    learned["entity_column"] = None
    stack = _stack(model)
    for view in learned["views"].entries():
        # A fold model without training rows gave a constant, so it needs no rows for a prior.
        view["prior_rows"] = np.empty(0, np.int64)
        view["origin"] = None
        view["distances"] = []
        view["stack"] = deepcopy(stack)
        if trend := view.optional("trend"):
            trend["multinomial"] = False


def _upgrade_predictor(model: Node) -> None:
    """Predictions used every row, of any group or time, and had no intervals or comparables."""
    learned = model["learned"]
    learned["folds"]["groups"] = None
    learned["folds"]["times"] = None
    learned["labels"] = None
    learned["intervals"] = None
    learned["cv_scores"] = {}
    model["parameters"]["n_comparables"] = 0


def _copy_tolerance(model: Node) -> dict[str, Any]:
    """A training row was recognised only if it had no copies, and matched almost exactly.

    None was recognised if there was a group column, or if there were times but no groups.
    """
    folds = model["learned"]["folds"]
    has_group_column = model["parameters"]["group_column"].data is not None
    has_times_only = not folds["groups"].data and bool(folds["times"].data)
    most_copies = 0 if has_group_column or has_times_only else 1
    return {"ratio": 1e-5, "most_copies": most_copies}


def _stack(model: Node) -> dict[str, Any]:
    """The estimate was regression kriging alone, and only the classifier calibrated it."""
    learned = model["learned"]
    classes = learned.optional("classes")
    n_intercepts = len(classes["labels"].entries()) if classes else 1
    # A calibration is one weight, followed by the intercepts.
    if model["type"].data == "classifier":
        calibration = learned["calibration"].floats(1 + n_intercepts)
    else:
        calibration = np.append(1.0, np.zeros(n_intercepts))
    return {
        "weights": calibration[:1],
        "intercepts": calibration[1:],
        "agreement": 0.0,
        "low": None,
        "high": None,
    }


def _upgrade_outliers(learned: Node) -> None:
    """It fitted no tails, judged no residuals, and took the mean of its neighbours' ratios."""
    columns = learned["metric"]["learned"]["summaries"].entries()
    learned["tails"] = [None] * len(columns)
    learned["calibrations"] = [
        {"trust": np.full(4, 0.25), "local": None, "linear": None} for _ in columns
    ]


def _upgrade_imputer(learned: Node) -> None:
    """It filled every column, each on its own."""
    learned["rules"] = {"equations": [], "pairs": np.empty((0, 2), np.int64), "skips": []}
    learned["seed"] = 0
    for estimate in learned["estimates"].entries():
        estimate["fills"] = True


def _upgrade_clusters(learned: Node) -> None:
    """The clusters were those of plain k-means, with no names and no reach."""
    traits_by_cluster = learned["traits"].entries()
    learned["mixture"] = None
    learned["reach"] = None
    learned["names"] = [None] * len(traits_by_cluster)
    learned["library"] = "polars"
    for traits in traits_by_cluster:
        for trait in traits.entries():
            trait["n_counted"] = None


def _upgrade_columns(document: Node) -> None:
    """Give each field its notation, which a command used to keep among the extras."""
    notations = _pop_notations(document["extras"])
    for field in _fields(document["model"].data):
        name = field["name"]
        if isinstance(name, str) and name in notations:
            # Two fields can have one name, and a later step must be able to change each alone.
            field["notation"] = deepcopy(notations[name])
        else:
            field["notation"] = {"spellings": "files"}
        field["period"] = None
        field["reason"] = "declared"


def _fields(data: Any) -> Iterator[dict[str, Any]]:
    """The fields at any depth: those of the metric, and those of the group and the time."""
    if isinstance(data, list):
        for item in data:
            yield from _fields(item)
    elif isinstance(data, dict):
        if data.keys() == _FORMAT_1_FIELD_KEYS:
            yield data
        else:
            for item in data.values():
                yield from _fields(item)


def _pop_notations(extras: Node) -> dict[str, dict[str, Any]]:
    """Remove a command's typing from the extras, and return each column's notation by name."""
    if _TYPING_KEY not in extras.of(dict):
        return {}
    typing = extras[_TYPING_KEY]
    del extras.data[_TYPING_KEY]
    columns = typing["columns"].entries()
    return {column["name"].of(str): _notation(column, typing) for column in columns}


def _notation(column: Node, typing: Node) -> dict[str, Any]:
    form = column["form"].of(str)
    holes = _texts(typing["holes"])
    not_holes = typing["not_holes"]
    notation: dict[str, Any] = {
        "unit": column["unit"].data,
        "set_separator": column["separator"].data,
        "coerce": column["coerce"].data,
        "spellings": "files" if typing["merge_labels"].of(bool) else "exact",
    }
    if form == "number":
        notation["decimal"] = column["convention"].data
        notation["separator"] = typing["separator"].data or ""
    elif form == "date":
        notation["date_order"] = column["convention"].data
    elif form in ("label", "code", "prose", "set"):
        notation["not_holes"] = _texts(not_holes)
        labels = set(notation["not_holes"] + _texts(column["labels"]))
        holes += [word for word in _texts(typing["text_holes"]) if word not in labels]
    notation["holes"] = holes
    return notation


def _texts(node: Node) -> list[str]:
    return [entry.of(str) for entry in node.entries()]
