"""What the features and the predictors learned: targets, folds, and what each view holds."""

from collections.abc import Hashable
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from nearkin.gp.kriging import Covariance
from nearkin.gp.learning import KernelParameters
from nearkin.gp.warping import N_SEGMENTS, LearnedDistance, Preparation
from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import load_metric_and_rows, save_metric_and_rows
from nearkin.runtime.state import Node, read_labels, write_value
from nearkin.supervised.folds import Folds
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.spec import FEATURES, FeatureSpec
from nearkin.supervised.stacking import Stack
from nearkin.supervised.targets import CLASS_FEATURES, MAX_CLASSES, REGRESSION_FEATURES, Target
from nearkin.supervised.trend import LEVEL, LINE, MEMBER, MISSING, RAMP, Terms, Trend
from nearkin.supervised.views import Learned, Training
from nearkin.table.fields import Field
from nearkin.table.rows import read_codes
from nearkin.table.schema import Schema

_SHAPES = [RAMP, LINE, LEVEL, MEMBER, MISSING]  # a file holds positions in this list
_NO_BOUNDS = ("low", -np.inf), ("high", np.inf)
_CLASS_TYPES: dict[str, tuple[type, ...]] = {
    "object": (str, int, float, bool, Decimal),
    "bool": (bool,),
    **{f"{sign}int{bits}": (int,) for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (float,) for bits in (16, 32, 64)},
}


def write_model(model: NeighborModel) -> dict[str, Any]:
    classes, weights = model.target.classes, model.target.sample_weights
    return {
        **save_metric_and_rows(model.metric, model.rows),
        "targets": model.target.values,
        "sample_weights": None if (weights == 1).all() else weights,
        "classes": None
        if classes is None
        else {"type": classes.dtype.name, "labels": write_value(classes)},
        "folds": _write_folds(model.folds),
        "features": list(model.training.recipe.features),
        "neighbor_counts": list(model.training.recipe.counts),
        "learned_weights": bool(model.training.learns_weights),
        "views": [_write_view(model.learned[view]) for view in model.folds.reachable],
    }


def read_model(node: Node, time_column: Hashable) -> NeighborModel:
    metric, rows = load_metric_and_rows(node)
    target = _read_target(node, len(rows))
    folds = _read_folds(node["folds"], target)
    node.require(
        folds.time_field is None or time_column in metric.space_.schema.names, "have its time"
    )
    unsuited = REGRESSION_FEATURES if target.n_classes else CLASS_FEATURES
    suited = [name for name in FEATURES if name not in unsuited]
    recipe = FeatureSpec.of(
        [name.choice(suited) for name in node["features"].entries()],
        [count.integer(1, 2**63 - 1) for count in node["neighbor_counts"].entries()],
    )
    learns_weights = node["learned_weights"].of(bool)
    node.require(metric.space_.is_additive or not learns_weights, "learn weights for Gower only")
    training = Training(metric, rows, target, recipe, learns_weights)
    views, witnesses = folds.reachable, _earliest(folds)
    learned = {
        view: _read_view(entry, training, is_blind=not len(witnesses.visible(view)))
        for view, entry in zip(views, node["views"].entries(len(views)), strict=True)
    }
    return NeighborModel(training, folds, learned)


def _read_target(node: Node, n_rows: int) -> Target:
    values = node["targets"].floats(n_rows, nan=True)
    given = node.optional("sample_weights")
    weights = given.floats(n_rows, low=1e-12) if given else np.ones(n_rows)
    if not (entry := node.optional("classes")):
        return Target(values, None, weights)
    dtype = entry["type"].choice(_CLASS_TYPES)
    labels = read_labels(entry["labels"], _CLASS_TYPES[dtype])
    entry.require(0 < len(labels) <= MAX_CLASSES, f"have 1 to {MAX_CLASSES} labels")
    entry.require(len({isinstance(label, str) for label in labels}) == 1, "not mix text in")
    read_codes(node["targets"], values, len(labels), "the classes")
    return Target(values, entry.ascending(np.array(labels, dtype)), weights)


def _write_folds(folds: Folds) -> dict[str, Any]:
    groups = times = None
    if folds.group_field is not None:
        groups = {"column": folds.group_field.save(), "folds": folds.group_folds}
    if folds.time_field is not None:
        column = folds.time_field.save()
        times = {"column": column, "rows": folds.times, "cutoffs": folds.cutoffs[1:]}
    return {
        "count": int(folds.n_folds),
        "order": folds.order,
        "rows": folds.folds,
        "groups": groups,
        "times": times,
    }


def _read_folds(node: Node, target: Target) -> Folds:
    n_rows, known = len(target.values), np.flatnonzero(~np.isnan(target.values))
    order, n_folds = node["order"].integers(None), node["count"].integer(0, n_rows)
    is_shuffle = len(order) and np.array_equal(np.sort(order), known)
    node["order"].require(is_shuffle, "list each row that has a target once")
    row_folds = node["rows"].integers(n_rows, below=n_folds + 1)
    group_field, group_folds = None, np.empty(0, np.int64)
    if groups := node.optional("groups"):
        group_field = Field.load(groups["column"])
        groups["column"].require(group_field.is_label and group_field.levels, "hold labels")
        group_folds = groups["folds"].integers(len(group_field.levels), below=n_folds + 1)
    time_field, times, cutoffs = None, np.zeros(n_rows), np.zeros(1)
    if entry := node.optional("times"):
        time_field, times = Field.load(entry["column"]), entry["rows"].floats(n_rows)
        entry["column"].require(time_field.is_quantity, "hold quantities")
        cutoffs = np.append(-np.inf, entry["cutoffs"].ascending(entry["cutoffs"].floats(None)))
        entry["cutoffs"].require(cutoffs[-1] == times[order].max(), "end at the last time")
    return Folds(order, n_folds, row_folds, times, cutoffs, group_field, group_folds, time_field)


def _earliest(folds: Folds) -> Folds:
    """With the first row of each fold only, which tells at once whether a view sees any row."""
    by_time = folds.order[np.argsort(folds.times[folds.order])]
    return replace(folds, order=by_time[np.unique(folds.folds[by_time], return_index=True)[1]])


def _write_view(learned: Learned) -> dict[str, Any]:
    stack = learned.stack
    return {
        **learned.kernel._asdict(),
        "prior_rows": learned.prior_rows,
        "trend": None if learned.trend is None else _write_trend(learned.trend),
        "origin": learned.origin,
        "distances": [
            {**each._asdict(), "covariance": each.covariance._asdict()}
            for each in learned.distances
        ],
        "stack": None
        if stack is None
        else {
            **stack._asdict(),
            **{end: None for end in ("low", "high") if np.isinf(getattr(stack, end))},
        },
    }


def _read_view(node: Node, training: Training, is_blind: bool) -> Learned:
    metric, target = training.metric, training.target
    weights = node["weights"].floats(len(metric.space_.geometry.weights), low=0)
    node["weights"].require(weights.any(), "not be all zero")
    kernel = KernelParameters(weights, node["nugget"].number(0), node["level"].number(0))
    if is_blind or "estimate" not in training.recipe.features:
        node["trend"].require(node["trend"].data is None, "be null")
        if not is_blind:
            return Learned(kernel)
        rows = node["prior_rows"].integers(None, below=len(target.values))
        node["prior_rows"].require(not np.isnan(target.values[rows]).any(), "have targets")
        return Learned(kernel, prior_rows=rows)
    trend, origin = _read_trend(node["trend"], metric.space_.schema, target.n_outputs), None
    if entry := node.optional("origin"):
        entry.require(not target.n_classes, "be null for classes")
        origin = entry.number()
    entries = node["distances"].entries()
    node["distances"].require(training.learns_weights or not entries, "be empty")
    distances = tuple(_read_distance(each, metric) for each in entries)
    n_outputs = 1 + bool(distances) * (3 if target.n_classes else 1)
    entry = node["stack"]
    low, high = (each.number() if (each := entry.optional(end)) else far for end, far in _NO_BOUNDS)
    weights = entry["weights"].floats(n_outputs)
    intercepts = entry["intercepts"].floats(target.n_classes or 1)
    stack = Stack(weights, intercepts, entry["agreement"].number(0, 0.99), low, high)
    return Learned(kernel, trend, origin, distances, stack)


def _read_distance(node: Node, metric: Metric) -> LearnedDistance:
    columns = node["columns"].ascending(
        node["columns"].integers(None, below=len(metric.space_.schema.used))
    )
    preparation = Preparation(metric, columns)
    heights = node["heights"].floats(len(preparation.numbers), N_SEGMENTS, low=0)
    mixing = node["mixing"].floats(preparation.n_ingredients, preparation.n_mixtures)
    weights = node["weights"].floats(len(preparation.comparisons), low=1e-100)
    node.require(
        all((np.abs(each) < 1e100).all() for each in (heights, mixing, weights)), "be smaller"
    )
    covariance = Covariance(*(node["covariance"][name].number(0) for name in Covariance._fields))
    return LearnedDistance(columns, heights, mixing, weights, covariance)


def _write_trend(trend: Trend) -> dict[str, Any]:
    terms = trend.terms
    return {
        "shapes": np.array([_SHAPES.index(shape) for shape in terms.shapes], np.int64),
        "columns": terms.columns,
        "lows": terms.lows,
        "highs": terms.highs,
        "fills": terms.fills,
        "loadings": trend.loadings,
        "offsets": trend.offsets,
        "pairs": trend.pairs,
        "coefficients": trend.coefficients,
        "intercepts": trend.intercepts,
        "multinomial": trend.is_multinomial,
    }


def _read_trend(node: Node, schema: Schema, n_outputs: int) -> Trend:
    shapes = np.array(_SHAPES)[node["shapes"].integers(None, below=len(_SHAPES))]
    n_terms = len(shapes)
    columns = node["columns"].integers(n_terms, below=len(schema.used))
    lows, highs, fills = (node[key].floats(n_terms) for key in ("lows", "highs", "fills"))
    node.require((lows < highs)[np.isin(shapes, [RAMP, LINE])].all(), "have ramps that rise")
    are_sets = np.isin(columns[shapes == MEMBER], schema.set_columns)
    node.require(are_sets.all(), "look for members in set columns only")
    offsets = node["offsets"].floats(None)
    pairs = node["pairs"].integers(None, 2, below=len(offsets))
    return Trend(
        terms=Terms(shapes=shapes, columns=columns, lows=lows, highs=highs, fills=fills),
        loadings=node["loadings"].floats(n_terms, len(offsets)),
        offsets=offsets,
        pairs=pairs,
        coefficients=node["coefficients"].floats(n_terms + len(pairs), n_outputs),
        intercepts=node["intercepts"].floats(n_outputs),
        is_multinomial=node["multinomial"].of(bool) and n_outputs > 1,
    )
