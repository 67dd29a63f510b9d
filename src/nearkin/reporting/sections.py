"""The figures and phrases with which the templates fill the sections of a page."""

from typing import Any

import numpy as np

from nearkin.cluster.kmeans import EmbeddedKMeans
from nearkin.cluster.profiles import Profile, summarise_target
from nearkin.cluster.weights import ColumnUse, column_uses
from nearkin.embedding.faithfulness import Faithfulness
from nearkin.embedding.maps import LAYOUT_NAMES
from nearkin.metrics.base import Metric
from nearkin.modelling.verdict import VARIANTS
from nearkin.reporting.cells import MAX_NAME_LENGTH, one_line
from nearkin.reporting.data import ReportData, ShownColumn
from nearkin.reporting.results import WEAK_SILHOUETTE, ReportResults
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
        "n_used": np.count_nonzero(list(data.metric.weights_.values())),
        "first_row": data.origin.first_row,
        "metric_name": data.metric.space_.title,
        "weighting": _weighting(data.given_metric),
        "cluster_weighting": _cluster_weighting(clusters),
        "distance_rules": data.metric.space_.description,
        "label": data.column_with("label"),
        "target_column": data.column_with("target"),
        "target": results.target,
        "variants": VARIANTS,
        "views": _views(results),
        "cluster_names": cluster_names(clusters),
        "target_summaries": _target_summaries(data, clusters),
        "clusters": clusters,
        "clusters_overlap": clusters.silhouette_ < WEAK_SILHOUETTE,
        "cards": [_cluster_card(data, profile) for profile in clusters.profiles_],
        "columns": [_column_row(data, column, uses) for column in data.columns],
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
    """What the page says of each map."""
    weightings = {
        "own": _weighting(results.data.given_metric),
        "clusters": "the clusters\u2019 weights",
    }
    target = results.data.column_with("target")
    if target is not None:
        weightings["learned"] = f"weights learned from {target.name}"
    return [
        {
            "name": view,
            "weighting": weightings[view],
            "is_opening": view == results.opening_view,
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


def _weighting(given: Metric) -> str:
    """Which weights an unfitted metric asks for."""
    if not given.weights:
        return "equal weights"
    return "balanced weights" if given.weights == "balanced" else "the weights given"


def _cluster_weighting(clusters: EmbeddedKMeans) -> str:
    """Which weights the clusters use."""
    if clusters.metric is None or clusters.metric.weights is None:
        words = "weights that follow the evidence"
    else:
        words = _weighting(clusters.metric)
    return f"{words}, multiplied by those given" if clusters.emphasis else words


def cluster_noun(clusters: EmbeddedKMeans) -> str:
    """Groups that chance would explain are not called clusters."""
    return "Cluster" if clusters.has_clusters_ else "Slice"


def cluster_names(clusters: EmbeddedKMeans) -> list[str]:
    names = []
    for number, name in enumerate(clusters.names_):
        if name == f"Cluster {number}":
            names.append(f"{cluster_noun(clusters)} {number}")
        else:
            names.append(one_line(name, MAX_NAME_LENGTH))
    return names


def _target_summaries(data: ReportData, clusters: EmbeddedKMeans) -> list[str]:
    """The target within each cluster, in words, if it can be summarised."""
    column = data.column_with("target")
    if column is None:
        return []
    kind = (data.given_metric.kinds or {}).get(column.field.name)
    if kind == "ignore":
        kind = None
    try:
        summaries = summarise_target(data.target, clusters.labels_, kind)
    except (TypeError, ValueError):  # A target that is only shown may hold anything.
        return []
    return [one_line(summary) for summary in summaries]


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
        "traits": [{**trait, "condition": one_line(trait["condition"])} for trait in traits],
        "typical_name": name or f"Row {row + data.origin.first_row}",
        "typical_cells": [(column.name, typical_cell(column)) for column in shown],
    }


def _column_row(
    data: ReportData, column: ShownColumn, uses: dict[str, ColumnUse]
) -> dict[str, Any]:
    """How a column was read, and how the clusters use it."""
    field = column.field
    reason = data.origin.reasons.get(field.name) or ", ".join(column.roles) or field.explanation
    return {
        "name": column.name,
        "kind": _shown_kind(column),
        "weight": column.weight,
        "in_clusters": uses.get(str(field.compared_as)) if field.is_used else None,
        "shares_with": _latitude_name(field) if column.weight else None,
        "missing": np.count_nonzero(np.isnan(column.cells.values)),
        "extent": one_line(column.extent),
        "reason": one_line(reason),
    }


def _latitude_name(field: Field) -> str | None:
    """For a longitude, the column in whose line the figures of its place stand."""
    if isinstance(field, Coordinate) and not field.is_latitude:
        return one_line(field.place.latitude, MAX_NAME_LENGTH)
    return None


def _shown_kind(column: ShownColumn) -> str:
    if column.roles and not column.weight:
        return column.roles[0]
    if column.field.is_empty:
        return "empty"
    return "ignored" if column.field.is_ignored else column.field.kind
