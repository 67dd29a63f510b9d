"""Findings as the sentences and table rows of the page."""

from typing import Any

import numpy as np

from nearkin.embedding.faithfulness import Faithfulness
from nearkin.embedding.profiles import Profile
from nearkin.metrics.base import Metric
from nearkin.metrics.gower import Gower
from nearkin.reporting.cells import short
from nearkin.reporting.subject import ShownColumn, Subject

_TRAITS_SHOWN = 5
_TYPICAL_CELLS = 4
_TRUST = ((0.9, "Faithful"), (0.7, "Fairly faithful"), (-np.inf, "Only a rough guide"))


def percent(share: float) -> str:
    """Whole percents, which never round to none or to all."""
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def trust(faithfulness: Faithfulness) -> str:
    return next(words for least, words in _TRUST if faithfulness.spearman >= least)


def weighting(given: Metric) -> str:
    """Which weights an unfitted metric asks for."""
    if given.weights is None:
        return "equal weights"
    return "balanced weights" if given.weights == "balanced" else "the weights given"


def cluster_weighting(given: Metric, for_clusters: Metric) -> str:
    """Which weights the clusters use."""
    if for_clusters.weights == "balanced":
        return (
            "balanced weights: every column adds the same to the average distance, so that "
            "categories do not decide the clusters alone"
        )
    if for_clusters.weights == given.weights:
        return weighting(given)
    return "balanced weights, multiplied by those given"


def distance_rules(metric: Any) -> str:
    """How a fitted metric compares two rows."""
    if not isinstance(metric, Gower):
        return (
            f"The numbers are standardised and compared together ({metric.numeric} distance), so "
            "they share one part. Parts are shares of the squared distance."
        )
    scale = "by rank" if metric.scale == "rank" else "over their range"
    holes = {
        "expected": "A missing cell costs the average difference to its column\u2019s values.",
        "skip": "A column is left out of any pair in which it has a missing cell.",
    }
    rule = holes[metric.missing]
    return f"Distances run from 0 to 1. Numbers and dates are compared {scale}. {rule}"


def cluster_card(subject: Subject, profile: Profile) -> dict[str, Any]:
    """A profile with its clearest traits, and its typical row's name and first cells."""
    position = np.array([profile["typical_row"]])
    traits = profile["traits"][:_TRAITS_SHOWN]
    places = {trait["column"]: place for place, trait in enumerate(traits)}
    columns = [each for each in subject.columns if each.weight or "target" in each.roles]
    columns.sort(key=lambda each: (each.weight > 0, places.get(each.field.name, len(places))))
    label = subject.column_with("label")
    return {
        **profile,
        "traits": [{**trait, "condition": short(trait["condition"])} for trait in traits],
        "typical_name": (label and subject.texts(label, position)[0])
        or f"Row {position[0] + subject.origin.first_row}",
        "typical_cells": [
            (each.name, subject.texts(each, position)[0]) for each in columns[:_TYPICAL_CELLS]
        ],
    }


def column_row(subject: Subject, column: ShownColumn) -> dict[str, Any]:
    """How a column was read."""
    field = column.field
    kind = "empty" if field.is_empty else field.kind.replace("ignore", "ignored")
    return {
        "name": column.name,
        "kind": column.roles[0] if column.roles and not column.weight else kind,
        "weight": column.weight,
        "holes": int(np.isnan(column.cells.values).sum()),
        "extent": column.cells.extent(field),
        "reason": short(subject.origin.reasons.get(field.name, "")),
    }
