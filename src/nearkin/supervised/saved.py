"""A `NeighborModel` in a model file: its targets, its folds and each split's hyperparameters.

The file's keys stay as they were released, whatever the fields are called in the code.
"""

from collections.abc import Hashable
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from nearkin.gp.kriging import Covariance
from nearkin.gp.learning import KernelParameters
from nearkin.gp.neighborhoods import N_NEIGHBORS
from nearkin.gp.warping import LearnedDistance
from nearkin.gp.warping_inputs import N_SEGMENTS
from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import load_metric_and_rows, save_metric_and_rows
from nearkin.runtime.state import Node, read_labels, write_value
from nearkin.supervised.basis import LEVEL, LINE, MEMBER, MISSING, SPLINE, WAVE, Terms
from nearkin.supervised.derived import DerivedColumns
from nearkin.supervised.fold_model import Hyperparameters, NeighborCounts, SharedState
from nearkin.supervised.folds import Folds
from nearkin.supervised.links import Bounds
from nearkin.supervised.model import NeighborModel
from nearkin.supervised.spec import FEATURES, FeatureSpec
from nearkin.supervised.stacking import Stack
from nearkin.supervised.targets import CLASS_FEATURES, MAX_CLASSES, REGRESSION_FEATURES, Target
from nearkin.supervised.terms import texts_of
from nearkin.supervised.training_set import TrainingSet
from nearkin.supervised.trend import Trend
from nearkin.table.fields import Field
from nearkin.table.rows import read_codes

_SHAPES = [SPLINE, LINE, LEVEL, MEMBER, MISSING, WAVE]  # a file holds positions in this list
_COVARIANCE_KEYS = (
    "bandwidth",
    "nugget",
    "level",
    "smoothness",
    "reach",
)  # in the order of its fields
_CLASS_TYPES: dict[str, tuple[type, ...]] = {
    "object": (str, int, float, bool, Decimal),
    "bool": (bool,),
    **{f"{sign}int{bits}": (int,) for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (float,) for bits in (16, 32, 64)},
}


def save_model(model: NeighborModel, metric: Metric) -> dict[str, Any]:
    target = model.data.target
    classes = None
    if target.classes is not None:
        classes = {"type": target.classes.dtype.name, "labels": write_value(target.classes)}
    return {
        **save_metric_and_rows(metric, model.data.rows),
        "derived": model.data.derived.save(model.data.rows),
        "targets": target.values,
        "sample_weights": None if (target.sample_weights == 1).all() else target.sample_weights,
        "classes": classes,
        "folds": _write_folds(model.folds),
        "features": list(model.shared.spec.features),
        "neighbor_counts": list(model.shared.spec.counts),
        "learned_weights": bool(model.shared.learns_weights),
        "averages_gaps": model.shared.averages_gaps,
        "kriged": model.shared.counts._asdict(),
        "prefix": model.shared.spec.prefix,
        "plain_names": model.shared.spec.has_plain_names,
        "keeps_folds": model.has_folds,
        "views": [
            _write_split(learned) | {"set_aside": model.folds.set_aside.get(split)}
            for split, learned in model.learned.items()
        ],
    }


def load_model(node: Node, time_column: Hashable) -> tuple[NeighborModel, Metric]:
    metric, rows = load_metric_and_rows(node)
    space = metric.space_
    derived, rows = DerivedColumns.load(node["derived"], space.schema, rows)
    target = _read_target(node, len(rows))
    folds = _read_folds(node["folds"], target)
    node.require(folds.time_field is None or time_column in space.schema.names, "have its time")
    unsuited = REGRESSION_FEATURES if target.n_classes else CLASS_FEATURES
    suited = [name for name in FEATURES if name not in unsuited]
    spec = FeatureSpec.of(
        [name.choice(suited) for name in node["features"].entries()],
        [count.integer(1, 2**63 - 1) for count in node["neighbor_counts"].entries()],
        node["prefix"].of(str),
    )
    spec = replace(spec, has_plain_names=node["plain_names"].of(bool))
    learns_weights = node["learned_weights"].of(bool)
    node.require(space.is_additive or not learns_weights, "learn weights for Gower only")
    # After fit, the folds say all that is needed of groups, copies and times.
    data = TrainingSet(
        rows=rows,
        space=space,
        derived=derived,
        target=target,
        cv_groups=folds.folds,
        time_field=folds.time_field,
    )
    counts = [node["kriged"][name].integer(1, N_NEIGHBORS) for name in NeighborCounts._fields]
    averages_gaps = node["averages_gaps"].of(bool)
    shared = SharedState(data, spec, learns_weights, averages_gaps, NeighborCounts(*counts))

    splits = folds.all_splits if node["keeps_folds"].of(bool) else folds.splits_after_fit
    first_rows = _earliest(folds)
    learned = {}
    set_aside = {}
    for split, entry in zip(splits, node["views"].entries(len(splits)), strict=True):
        learned[split] = _read_split(entry, shared, is_empty=not len(first_rows.visible(split)))
        if wild := entry.optional("set_aside"):
            set_aside[split] = wild.ascending(wild.integers(None, below=len(rows)))
            wild.require(len(set_aside[split]) < len(folds.visible(split)), "leave a row")
    folds = replace(folds, set_aside=set_aside)
    return NeighborModel(shared, folds, learned), metric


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
    n_rows = len(target.values)
    n_folds = node["count"].integer(0, n_rows)
    order = node["order"].integers(None)
    labelled = np.flatnonzero(~np.isnan(target.values))
    is_shuffle = len(order) and np.array_equal(np.sort(order), labelled)
    node["order"].require(is_shuffle, "list each row that has a target once")
    folds = Folds(
        order=order,
        n_folds=n_folds,
        folds=node["rows"].integers(n_rows, below=n_folds + 1),
        times=np.zeros(n_rows),
        cutoffs=np.zeros(1),
        group_field=None,
        group_folds=np.empty(0, np.int64),
        time_field=None,
    )
    if entry := node.optional("groups"):
        field = Field.load(entry["column"])
        entry["column"].require(field.is_label and field.levels, "hold labels")
        group_folds = entry["folds"].integers(len(field.levels), below=n_folds + 1)
        folds = replace(folds, group_field=field, group_folds=group_folds)
    if entry := node.optional("times"):
        field = Field.load(entry["column"])
        times = entry["rows"].floats(n_rows)
        entry["column"].require(field.is_quantity, "hold quantities")
        cutoffs = np.append(-np.inf, entry["cutoffs"].ascending(entry["cutoffs"].floats(None)))
        entry["cutoffs"].require(cutoffs[-1] == times[order].max(), "end at the last time")
        folds = replace(folds, time_field=field, times=times, cutoffs=cutoffs)
    return folds


def _earliest(folds: Folds) -> Folds:
    """With the first row of each fold only, which tells at once whether a split has any row."""
    by_time = folds.order[np.argsort(folds.times[folds.order])]
    firsts = np.unique(folds.folds[by_time], return_index=True)[1]
    return replace(folds, order=by_time[firsts])


def _write_split(learned: Hyperparameters) -> dict[str, Any]:
    return {
        "weights": learned.kernel.weights,
        "nugget": learned.kernel.nugget,
        "level": learned.kernel.constant,
        "prior_rows": learned.prior_rows,
        "trend": None if learned.trend is None else save_trend(learned.trend),
        "origin": learned.origin,
        "distances": [_write_distance(distance) for distance in learned.distances],
        "carry": learned.carry,
        "stack": None if learned.stack is None else _write_stack(learned.stack),
    }


def _read_split(node: Node, shared: SharedState, is_empty: bool) -> Hyperparameters:
    space = shared.expanded.space
    target = shared.data.target
    weights = node["weights"].floats(len(space.geometry.weights), low=0)
    node["weights"].require(weights.any(), "not be all zero")
    kernel = KernelParameters(weights, node["nugget"].number(0), node["level"].number(0))
    if is_empty or "estimate" not in shared.spec.features:
        node["trend"].require(node["trend"].data is None, "be null")
        if not is_empty:
            return Hyperparameters(kernel)
        rows = node["prior_rows"].integers(None, below=len(target.values))
        node["prior_rows"].require(not np.isnan(target.values[rows]).any(), "have targets")
        return Hyperparameters(kernel, prior_rows=rows)
    trend = load_trend(node["trend"], shared.expanded, target.n_outputs)
    origin = None
    if entry := node.optional("origin"):
        entry.require(not target.n_classes, "be null for classes")
        origin = entry.number()
    entries = node["distances"].entries()
    node["distances"].require(shared.learns_weights or not entries, "be empty")
    distances = tuple(_read_distance(entry, shared) for entry in entries)
    stack = _read_stack(node["stack"], target.n_classes, has_gp=bool(distances))
    carry = None
    if entry := node.optional("carry"):
        entry.require(shared.data.time_field is not None, "be null without times")
        carry = entry.number(-1, 1)
    return Hyperparameters(kernel, trend, origin, distances, stack, carry=carry)


def _write_stack(stack: Stack) -> dict[str, Any]:
    return {
        "weights": stack.weights,
        "intercepts": stack.intercepts,
        "agreement": stack.intraclass_correlation,
        "duplicate_share": stack.duplicate_share,
        **{end: None if np.isinf(at) else at for end, at in stack.bounds._asdict().items()},
    }


def _read_stack(node: Node, n_classes: int, has_gp: bool) -> Stack:
    n_outputs = 1
    if has_gp:
        n_outputs += 3 if n_classes else 1
    ends = {end: entry.number() for end in Bounds._fields if (entry := node.optional(end))}
    return Stack(
        weights=node["weights"].floats(n_outputs),
        intercepts=node["intercepts"].floats(n_classes or 1),
        intraclass_correlation=node["agreement"].number(0, 0.99),
        duplicate_share=node["duplicate_share"].number(0, 1),
        bounds=Bounds(**ends),
    )


def _write_distance(distance: LearnedDistance) -> dict[str, Any]:
    return {
        "columns": distance.columns,
        "heights": distance.heights,
        "mixing": distance.projection,
        "weights": distance.weights,
        "covariance": dict(zip(_COVARIANCE_KEYS, distance.covariance, strict=True)),
    }


def _read_distance(node: Node, shared: SharedState) -> LearnedDistance:
    columns = node["columns"].integers(None, below=len(shared.expanded.space.schema.used))
    encoder = shared.warping_encoder(node["columns"].ascending(columns))
    heights = node["heights"].floats(len(encoder.numbers), N_SEGMENTS, low=0)
    projection = node["mixing"].floats(encoder.n_projection_inputs, encoder.n_projected)
    weights = node["weights"].floats(len(encoder.comparisons), low=1e-100)
    for array in (heights, projection, weights):
        node.require((np.abs(array) < 1e100).all(), "be smaller")
    covariance = Covariance(*(node["covariance"][key].number(0) for key in _COVARIANCE_KEYS))
    return LearnedDistance(columns, heights, projection, weights, covariance)


def save_trend(trend: Trend) -> dict[str, Any]:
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
        "texts": [{"column": j, "weights": own} for j, own in trend.text_weights.items()],
    }


def load_trend(node: Node, data: TrainingSet, n_outputs: int) -> Trend:
    """A trend for rows like those of `data`."""
    schema = data.space.schema
    shapes = np.array(_SHAPES)[node["shapes"].integers(None, below=len(_SHAPES))]
    n_terms = len(shapes)
    columns = node["columns"].integers(n_terms, below=len(schema.used))
    lows = node["lows"].floats(n_terms)
    highs = node["highs"].floats(n_terms)
    fills = node["fills"].floats(n_terms)
    node.require(
        (lows < highs)[np.isin(shapes, [SPLINE, LINE, WAVE])].all(), "have ramps that rise"
    )
    are_sets = np.isin(columns[shapes == MEMBER], schema.set_columns)
    node.require(are_sets.all(), "look for members in set columns only")
    offsets = node["offsets"].moderate_floats(None)
    pairs = node["pairs"].integers(None, 2, below=len(offsets))
    text_weights = {}
    texts = texts_of(data.rows)
    for entry in node["texts"].entries():
        j = entry["column"].integer()
        entry["column"].require(j in texts, "be a text's")
        text_weights[j] = entry["weights"].moderate_floats(texts[j].n_terms, n_outputs)
    return Trend(
        terms=Terms(shapes=shapes, columns=columns, lows=lows, highs=highs, fills=fills),
        loadings=node["loadings"].moderate_floats(n_terms, len(offsets)),
        offsets=offsets,
        pairs=pairs,
        coefficients=node["coefficients"].moderate_floats(n_terms + len(pairs), n_outputs),
        intercepts=node["intercepts"].moderate_floats(n_outputs),
        is_multinomial=node["multinomial"].of(bool) and n_outputs > 1,
        text_weights=text_weights,
    )
