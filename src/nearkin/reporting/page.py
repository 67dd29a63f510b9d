"""`ReportPage`: the findings as one HTML page."""

import base64
import hashlib
import html
import os
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from nearkin import __version__
from nearkin.cluster.kmeans import EmbeddedKMeans
from nearkin.cluster.profiles import Profile, summarise_target
from nearkin.cluster.weights import ColumnUse, column_uses
from nearkin.embedding.faithfulness import Faithfulness
from nearkin.embedding.maps import LAYOUT_NAMES, RowMap
from nearkin.files.outputs import Outputs
from nearkin.metrics.base import Metric
from nearkin.metrics.gower import Gower
from nearkin.modelling.evaluation import VARIANTS, Evaluation
from nearkin.reporting.cells import LONGEST_NAME, short
from nearkin.reporting.results import WEAK_SILHOUETTE, ReportResults
from nearkin.reporting.sample import pack
from nearkin.reporting.subject import ReportData, ShownColumn
from nearkin.runtime.messages import counted, figure

SUFFIXES = (".html", ".htm")

_STYLES = ("page", "explorer", "sections")
# They are joined into one module, in which each sees what the earlier ones declare.
_SCRIPTS = ("dom", "rows", "marks", "map", "gestures", "legend", "comparison", "search", "main")
_MAX_NOTICES = 50
_TRAITS_SHOWN = 5
_TYPICAL_CELLS = 4
_GRID = 100_000  # steps across a map


@dataclass(frozen=True, repr=False)
class ReportPage:
    """The result of `report`. Save it, or end a notebook cell with it.

    Attributes
    ----------
    html : str
        The whole page.
    n_rows, n_mapped : int
        The table's rows, and how many of them are on the map.
    faithfulness : Faithfulness
        That of the map on which the page opens.
    evaluation : Evaluation or None
        What `evaluate` found for the target.
    """

    html: str
    n_rows: int
    n_mapped: int
    faithfulness: Faithfulness
    evaluation: Evaluation | None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page. A file that is there is replaced whole, or not at all.

        Parameters
        ----------
        path : str or path-like
            Its name ends in .html or .htm.
        """
        with Outputs() as outputs:
            draft = outputs.file(Path(path).expanduser(), "Cannot save", SUFFIXES)
            draft.write_bytes(self.html.encode())

    def __repr__(self) -> str:
        return f"<Report of {self.n_rows:,} rows; write it with .save('report.html')>"

    def _repr_html_(self) -> str:
        # The sandbox gives the page an origin of its own, apart from the notebook's.
        return (
            '<iframe title="nearkin report" sandbox="allow-scripts" style="width: 100%; '
            f'height: 860px; border: 1px solid #d5d9de" srcdoc="{html.escape(self.html)}"></iframe>'
        )


def render(findings: ReportResults, title: str) -> ReportPage:
    """Fill the templates."""
    environment = Environment(
        loader=PackageLoader("nearkin.reporting", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, figure=figure, counted=counted)
    script = _joined(_SCRIPTS, "js")
    page = environment.get_template("page.html").render(
        title=short(title),
        version=__version__,
        style=_joined(_STYLES, "css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=pack(_script_data(findings)),
        **_template_values(findings),
    )
    return ReportPage(
        page,
        findings.subject.table.n_rows,
        findings.sample.n_mapped,
        findings.maps[findings.opening].faithfulness,
        findings.target.evaluation if findings.target else None,
    )


def _joined(names: tuple[str, ...], suffix: str) -> str:
    assets = files("nearkin.reporting") / "assets"
    return "\n".join((assets / f"{name}.{suffix}").read_text(encoding="utf-8") for name in names)


def _group_noun(findings: ReportResults) -> str:
    return "Cluster" if findings.clusters.has_clusters_ else "Slice"


def _cluster_names(findings: ReportResults) -> list[str]:
    noun, names = _group_noun(findings), enumerate(findings.clusters.names_)
    return [
        f"{noun} {c}" if name == f"Cluster {c}" else short(name, LONGEST_NAME) for c, name in names
    ]


def _places(row_map: RowMap) -> dict[str, list[float]]:
    """From 0 to 1 along the longer side."""
    places = row_map.coordinates - row_map.coordinates.min(axis=0)
    x, y = (np.rint(places / (places.max() or 1.0) * _GRID) / _GRID).T.tolist()
    return {"x": x, "y": y}


def _script_data(findings: ReportResults) -> dict[str, Any]:
    sample, clusters = findings.sample, findings.clusters
    views = zip(sample.data["views"], findings.maps.values(), strict=True)
    return sample.data | {
        "views": [view | _places(row_map) for view, row_map in views],
        "nRows": findings.subject.table.n_rows,
        "firstRow": findings.subject.origin.first_row,
        "clusterNoun": _group_noun(findings),
        "hasClusters": bool(clusters.has_clusters_),
        "clusterNames": _cluster_names(findings),
        "clusters": clusters.labels_[sample.positions].tolist(),
    }


def _template_values(findings: ReportResults) -> dict[str, Any]:
    subject, given, clusters = findings.subject, findings.subject.given, findings.clusters
    target = subject.column_with("target")
    weightings = {
        "own": weighting(given),
        "clusters": "the clusters\u2019 weights",
        "learned": f"weights learned from {target and target.name}",
    }
    uses = {use.column: use for use in column_uses(clusters.metric_)}
    notices = subject.origin.notices
    return {
        "n_rows": subject.table.n_rows,
        "n_mapped": findings.sample.n_mapped,
        "n_held": len(findings.sample.positions),
        "n_used": sum(column.weight > 0 for column in subject.columns),
        "first_row": subject.origin.first_row,
        "metric_name": subject.metric.space_.title,
        "weighting": weighting(given),
        "cluster_weighting": cluster_weighting(findings.clusters),
        "distance_rules": subject.metric.space_.description,
        "label": subject.column_with("label"),
        "target_column": target,
        "target": findings.target,
        "variants": VARIANTS,
        "views": [
            {
                "name": name,
                "weighting": weightings[name],
                "is_opening": name == findings.opening,
                "layout": LAYOUT_NAMES[row_map.layout],
                "keeps_gaps": row_map.layout == "mds",
                "faithfulness": row_map.faithfulness,
                "trust": trust(row_map.faithfulness),
            }
            for name, row_map in findings.maps.items()
        ],
        "cluster_names": _cluster_names(findings),
        "outcomes": _outcomes(subject, clusters),
        "clusters": findings.clusters,
        "clusters_overlap": findings.clusters.silhouette_ < WEAK_SILHOUETTE,
        "cards": [cluster_card(subject, each) for each in findings.clusters.profiles_],
        "columns": [column_row(subject, column, uses) for column in subject.columns],
        "notices": [short(notice, 500) for notice in notices[:_MAX_NOTICES]],
        "n_more_notices": len(notices[_MAX_NOTICES:]),
    }


def percent(share: float) -> str:
    """Whole percents, which never round to none or to all."""
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def trust(faithfulness: Faithfulness) -> str:
    if faithfulness.spearman >= 0.9 and faithfulness.recall >= 0.5:
        return "Faithful"
    if faithfulness.spearman >= 0.7 and faithfulness.recall >= 0.3:
        return "Fairly faithful"
    return "Faithful only at close range" if faithfulness.recall >= 0.5 else "Only a rough guide"


def _outcomes(subject: ReportData, clusters: EmbeddedKMeans) -> list[str]:
    if (column := subject.column_with("target")) is None:
        return []
    kind = (subject.given.kinds or {}).get(column.field.name)
    with suppress(TypeError, ValueError):  # one that is only shown may hold anything
        summaries = summarise_target(
            subject.target, clusters.labels_, None if kind == "ignore" else kind
        )
        return list(map(short, summaries))
    return []


def weighting(given: Metric) -> str:
    """Which weights an unfitted metric asks for."""
    if not given.weights:
        return "equal weights"
    return "balanced weights" if given.weights == "balanced" else "the weights given"


def cluster_weighting(clusters: EmbeddedKMeans) -> str:
    """Which weights the clusters use."""
    given = clusters.metric or Gower()
    words = "weights that follow the evidence" if given.weights is None else weighting(given)
    return f"{words}, multiplied by those given" if clusters.emphasis else words


def cluster_card(subject: ReportData, profile: Profile) -> dict[str, Any]:
    """A profile with its clearest traits, and its typical row's name and first cells."""
    position = np.array([profile["typical_row"]])
    traits = profile["traits"][:_TRAITS_SHOWN]
    places = {trait["column"]: place for place, trait in enumerate(traits)}
    columns = [each for each in subject.columns if each.weight]
    columns.sort(key=lambda each: places.get(each.field.name, len(places)))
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


def column_row(
    subject: ReportData, column: ShownColumn, uses: dict[str, ColumnUse]
) -> dict[str, Any]:
    """How a column was read, and how the clusters use it."""
    field = column.field
    kind = "empty" if field.is_empty else field.kind.replace("ignore", "ignored")
    return {
        "name": column.name,
        "kind": column.roles[0] if column.roles and not column.weight else kind,
        "weight": column.weight,
        "in_clusters": uses.get(str(field.name)) if field.is_used else None,
        "missing": int(np.isnan(column.cells.values).sum()),
        "extent": short(column.extent),
        "reason": short(
            subject.origin.reasons.get(field.name) or ", ".join(column.roles) or field.explanation
        ),
    }
