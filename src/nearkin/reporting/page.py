"""`Report`: the findings as one HTML page."""

import base64
import hashlib
import html
import os
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from nearkin import __version__
from nearkin.embedding.clusters import EmbeddedKMeans
from nearkin.embedding.faithfulness import Faithfulness
from nearkin.embedding.profiles import Profile
from nearkin.files.outputs import Outputs
from nearkin.metrics.base import Metric
from nearkin.metrics.gower import Gower
from nearkin.reporting.cells import short
from nearkin.reporting.findings import Findings
from nearkin.reporting.limits import SUFFIXES
from nearkin.reporting.sample import pack
from nearkin.reporting.subject import ShownColumn, Subject
from nearkin.runtime.messages import counted, figure
from nearkin.supervised.evaluation import VARIANTS, Evaluation

_STYLES = ("page", "explorer", "sections")
# They are joined into one module, in which each sees what the earlier ones declare.
_SCRIPTS = ("dom", "rows", "marks", "map", "gestures", "legend", "comparison", "search", "main")
_MOST_NOTICES = 50
_WEAK_SILHOUETTE = 0.2

_TRAITS_SHOWN = 5
_TYPICAL_CELLS = 4
_TRUST = ((0.9, "Faithful"), (0.7, "Fairly faithful"), (-np.inf, "Only a rough guide"))


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `report`. Save it, or end a notebook cell with it.

    Attributes
    ----------
    html : str
        The whole page.
    n_rows, n_mapped : int
        The table's rows, and how many of them are on the map.
    faithfulness : Faithfulness
        The map's.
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


def render(findings: Findings, title: str) -> Report:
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
    return Report(
        page,
        findings.subject.table.n_rows,
        findings.sample.n_mapped,
        findings.layout.faithfulness,
        findings.target.evaluation if findings.target else None,
    )


def _joined(names: tuple[str, ...], suffix: str) -> str:
    assets = files("nearkin.reporting") / "assets"
    return "\n".join((assets / f"{name}.{suffix}").read_text(encoding="utf-8") for name in names)


def _group_noun(findings: Findings) -> str:
    return "Cluster" if findings.clusters.has_clusters_ else "Slice"


def _script_data(findings: Findings) -> dict[str, Any]:
    sample, clusters = findings.sample, findings.clusters
    x, y = findings.layout.coordinates.T.tolist()
    return sample.data | {
        "x": x,
        "y": y,
        "nRows": findings.subject.table.n_rows,
        "firstRow": findings.subject.origin.first_row,
        "clusterNoun": _group_noun(findings),
        "hasClusters": bool(clusters.has_clusters_),
        "nClusters": clusters.n_clusters_,
        "clusters": clusters.labels_[sample.positions].tolist(),
    }


def _template_values(findings: Findings) -> dict[str, Any]:
    subject, given = findings.subject, findings.request.metric
    notices = subject.origin.notices
    return {
        "n_rows": subject.table.n_rows,
        "n_mapped": findings.sample.n_mapped,
        "n_held": len(findings.sample.positions),
        "n_used": sum(column.weight > 0 for column in subject.columns),
        "first_row": subject.origin.first_row,
        "metric_name": subject.metric._title,
        "weighting": weighting(given),
        "cluster_weighting": cluster_weighting(findings.clusters),
        "distance_rules": subject.metric._rules_text(),
        "label": subject.column_with("label"),
        "target_column": subject.column_with("target"),
        "target": findings.target,
        "variants": VARIANTS,
        "layout": findings.layout,
        "trust": trust(findings.layout.faithfulness),
        "clusters": findings.clusters,
        "clusters_overlap": findings.clusters.silhouette_ < _WEAK_SILHOUETTE,
        "noun": _group_noun(findings),
        "cards": [cluster_card(subject, each) for each in findings.clusters.profiles_],
        "columns": [column_row(subject, column) for column in subject.columns],
        "notices": [short(notice, 500) for notice in notices[:_MOST_NOTICES]],
        "n_more_notices": len(notices[_MOST_NOTICES:]),
    }


def percent(share: float) -> str:
    """Whole percents, which never round to none or to all."""
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def trust(faithfulness: Faithfulness) -> str:
    return next(words for least, words in _TRUST if faithfulness.spearman >= least)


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
        "extent": short(column.extent),
        "reason": short(
            subject.origin.reasons.get(field.name) or ", ".join(column.roles) or field.explanation
        ),
    }
