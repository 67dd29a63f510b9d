"""The figures and phrases with which the templates fill the sections of a page."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from nearkin.cluster.conditions import readable
from nearkin.cluster.kmeans import EmbeddedKMeans, silhouette_text
from nearkin.cluster.profiles import Profile, Trait
from nearkin.cluster.weights import ColumnUse, column_uses
from nearkin.embedding.faithfulness import Faithfulness
from nearkin.embedding.maps import LAYOUT_NAMES
from nearkin.metrics.base import Metric
from nearkin.modelling.verdict import VARIANTS
from nearkin.reporting.data import ReportData, ShownColumn
from nearkin.reporting.results import WEAK_SILHOUETTE, ReportResults
from nearkin.reporting.texts import distinct_lines, one_line
from nearkin.runtime.messages import counted, first_few
from nearkin.table.fields import Field
from nearkin.table.places import Coordinate

_MAX_NOTICES = 50
_MAX_TRAITS = 5  # on a cluster's card
_MAX_TYPICAL_CELLS = 4  # of the typical row on that card


def template_values(results: ReportResults) -> dict[str, Any]:
    """The variables of the templates in `assets`."""
    data = results.data
    clusters = results.clusters
    notices = data.origin.notices
    uses = {use.column: use for use in column_uses(clusters.metric_.space_)}
    return {
        "n_rows": data.table.n_rows,
        "n_mapped": results.sample.n_mapped,
        "n_held": len(results.sample.positions),
        "first_row": data.origin.first_row,
        "metric_name": data.metric.space_.title,
        "weighting": _weighting(data.given_metric, data.emphasis),
        "cluster_weighting": _cluster_weighting(clusters),
        "names": data.shown_names,
        "label": data.column_with("label"),
        "target_column": data.column_with("target"),
        "target": results.target,
        "variants": VARIANTS,
        "views": _views(results),
        "cluster_names": cluster_names(clusters),
        "target_summaries": results.outcomes,
        "clusters": clusters,
        "silhouette": silhouette_text(clusters),
        "clusters_overlap": clusters.silhouette_ < WEAK_SILHOUETTE,
        "cards": [_cluster_card(data, profile) for profile in clusters.profiles_],
        "columns": [_column_row(results, column, uses) for column in data.columns],
        "notices": [one_line(notice, 500) for notice in notices[:_MAX_NOTICES]],
        "n_more_notices": len(notices[_MAX_NOTICES:]),
    }


def percent(share: float) -> str:
    """Whole percents, which never round to none or to all."""
    if 0 < share < 0.005:
        return "<1%"
    if 0.995 <= share < 1:
        return ">99%"
    return f"{share:.0%}"


def _views(results: ReportResults) -> list[dict[str, Any]]:
    """What the page says of each set of weights, and of its map."""
    data = results.data
    weightings = {
        "own": _weighting(data.given_metric, data.emphasis),
        "clusters": "the clusters\u2019 weights",
    }
    target = data.column_with("target")
    if target is not None:
        weightings["learned"] = f"weights learned from {data.name_of(target)}"
    return [
        {
            "name": view,
            "weighting": weightings[view],
            "is_opening": view == results.opening_view,
            "n_used": np.count_nonzero(list(results.metrics[view].weights_.values())),
            "rules": results.metrics[view].space_.description,
            "readings": _readings(results, view),
            "layout": LAYOUT_NAMES[row_map.layout],
            "keeps_gaps": row_map.layout == "mds",
            "faithfulness": row_map.faithfulness,
            "verdict": _map_verdict(row_map.faithfulness),
        }
        for view, row_map in results.maps.items()
    ]


def _map_verdict(faithfulness: Faithfulness) -> str:
    if faithfulness.spearman >= 0.9 and faithfulness.recall >= 0.5:
        return "Faithful"
    if faithfulness.spearman >= 0.7 and faithfulness.recall >= 0.3:
        return "Fairly faithful"
    if faithfulness.recall >= 0.5:
        return "Faithful only at close range"
    return "Only a rough guide"


def _weighting(given: Metric, emphasis: Mapping[Hashable, float] | None) -> str:
    """Which weights an unfitted metric and its factors ask for."""
    if given.weights == "balanced":
        return "balanced weights, multiplied by those given" if emphasis else "balanced weights"
    return "the weights given" if given.weights or emphasis else "equal weights"


def _cluster_weighting(clusters: EmbeddedKMeans) -> str:
    """Which weights the clusters use."""
    if clusters.metric is not None and clusters.metric.weights is not None:
        return _weighting(clusters.metric, clusters.emphasis)
    words = "weights that follow the evidence"
    return f"{words}, multiplied by those given" if clusters.emphasis else words


def cluster_noun(clusters: EmbeddedKMeans) -> str:
    """Groups that chance would explain are not called clusters."""
    return "Cluster" if clusters.has_clusters_ else "Slice"


def cluster_names(clusters: EmbeddedKMeans) -> list[str]:
    noun = cluster_noun(clusters)
    return distinct_lines(
        f"{noun} {number}" if name == f"Cluster {number}" else name
        for number, name in enumerate(clusters.names_)
    )


def _cluster_card(data: ReportData, profile: Profile) -> dict[str, Any]:
    """A profile with its clearest traits, and its typical row's name and first cells."""
    row = profile["typical_row"]

    def typical_cell(column: ShownColumn) -> str | None:
        return data.texts(column, np.array([row]))[0]

    traits = profile["traits"][:_MAX_TRAITS]
    # The columns that set the cluster apart come first.
    trait_ranks = {trait["column"]: rank for rank, trait in enumerate(traits)}
    columns = [column for column in data.columns if column.weight]
    columns.sort(key=lambda column: trait_ranks.get(column.field.name, len(trait_ranks)))
    shown = columns[:_MAX_TYPICAL_CELLS]
    label = data.column_with("label")
    name = None if label is None else typical_cell(label)
    return {
        **profile,
        "traits": [{**trait, "condition": _condition(data, trait)} for trait in traits],
        "typical_name": name or f"Row {row + data.origin.first_row}",
        "typical_cells": [(data.name_of(column), typical_cell(column)) for column in shown],
    }


def _condition(data: ReportData, trait: Trait) -> str:
    """With its column's name as the rest of the page has it."""
    words = trait["condition"].removeprefix(readable(str(trait["column"])))
    return data.shown_names[trait["column"]] + one_line(words)


def _column_row(
    results: ReportResults, column: ShownColumn, uses: dict[str, ColumnUse]
) -> dict[str, Any]:
    """What holds of a column under any weights, and how the clusters use it."""
    data = results.data
    field = column.field
    shares_with = None
    if isinstance(field, Coordinate) and not field.is_latitude and column.weight:
        # The figures of a place stand in the line of its latitude.
        shares_with = data.shown_names[field.place.latitude]
    return {
        "name": data.name_of(column),
        "in_clusters": uses.get(str(field.compared_as)) if field.is_used else None,
        "shares_with": shares_with,
        "missing": np.count_nonzero(np.isnan(column.cells.values)),
        "extent": one_line(_extent(column, results.target_type)),
    }


def _extent(column: ShownColumn, target_type: str) -> str:
    """Class codes have no range."""
    cells = column.cells
    if "target" not in column.roles or target_type != "classification" or not cells.is_ordered:
        return column.extent
    codes = np.unique(cells.values[~np.isnan(cells.values)]).tolist()
    return f"{counted(len(codes), 'level')}: {first_few([cells.write(code) for code in codes])}"


def _readings(results: ReportResults, view: str) -> list[dict[str, Any]]:
    """How the distance of one view reads and weighs each column."""
    data = results.data
    metric = results.metrics[view]
    weights = metric.weights_
    if view == "learned" and results.target:  # as in the target's section
        weights = weights | {each.name: each.weight for each in results.target.weights}
    used = {field.name: field for field in metric.space_.schema.used}
    scales = {use.column: use.scale for use in column_uses(metric.space_)}
    readings = []
    for column in data.columns:
        own = column.field
        field = used.get(own.name, own) if column.is_of_table else own
        weight = weights.get(field.compared_as, 0.0) if field.is_used else 0.0
        if field.kind == own.kind:
            reason = data.origin.reasons.get(own.name) or ", ".join(column.roles) or own.explanation
        else:
            reason = "read so for these weights"
        readings.append(
            {
                "kind": _shown_kind(field, column.roles, weight),
                "weight": weight,
                "is_logged": bool(weight) and scales.get(str(field.name)) == "log",
                "reason": one_line(reason),
            }
        )
    return readings


def _shown_kind(field: Field, roles: list[str], weight: float) -> str:
    if roles and not weight:
        return roles[0]
    if field.is_empty:
        return "empty"
    return "ignored" if field.is_ignored else field.kind
