"""`ReportPage`: a report's results as one HTML page."""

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
from nearkin.embedding.faithfulness import Faithfulness
from nearkin.embedding.maps import RowMap
from nearkin.files.outputs import Outputs
from nearkin.modelling.verdict import Evaluation
from nearkin.reporting.results import ReportResults
from nearkin.reporting.sample import pack
from nearkin.reporting.sections import cluster_names, cluster_noun, percent, template_values
from nearkin.reporting.texts import one_line
from nearkin.runtime.messages import counted, figure

SUFFIXES = (".html", ".htm")

_STYLES = ("page", "explorer", "sections")
# They are joined into one module, in which each sees what the earlier ones declare.
_SCRIPTS = (
    "dom",
    "rows",
    "marks",
    "map",
    "gestures",
    "legend",
    "paging",
    "comparison",
    "search",
    "main",
)
_MAP_STEPS = 100_000  # Coordinates are rounded to this many steps across a map.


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


def render(results: ReportResults, title: str) -> ReportPage:
    """Fill the templates."""
    environment = Environment(
        loader=PackageLoader("nearkin.reporting", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, figure=figure, counted=counted)
    script = _joined_assets(_SCRIPTS, "js")
    # The page's Content Security Policy lets only the script with this hash run.
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = environment.get_template("page.html").render(
        title=one_line(title),
        version=__version__,
        style=_joined_assets(_STYLES, "css"),
        script=script,
        script_hash=script_hash,
        data=pack(_script_data(results)),
        **template_values(results),
    )
    return ReportPage(
        html=page,
        n_rows=results.data.table.n_rows,
        n_mapped=results.sample.n_mapped,
        faithfulness=results.maps[results.opening_view].faithfulness,
        evaluation=results.target.evaluation if results.target else None,
    )


def _joined_assets(names: tuple[str, ...], suffix: str) -> str:
    assets = files("nearkin.reporting") / "assets"
    return "\n".join((assets / f"{name}.{suffix}").read_text(encoding="utf-8") for name in names)


def _script_data(results: ReportResults) -> dict[str, Any]:
    """All that the page's scripts read."""
    sample = results.sample
    clusters = results.clusters
    views = zip(sample.script_data["views"], results.maps.values(), strict=True)
    return sample.script_data | {
        "views": [view | _unit_coordinates(row_map) for view, row_map in views],
        "viewNames": list(results.maps),
        "openingView": results.opening_view,
        "nRows": results.data.table.n_rows,
        "firstRow": results.data.origin.first_row,
        "clusterNoun": cluster_noun(clusters),
        "hasClusters": bool(clusters.has_clusters_),
        "showsClusters": clusters.is_worth_describing(),
        "clusterNames": cluster_names(clusters),
        "clusters": clusters.labels_[sample.positions].tolist(),
    }


def _unit_coordinates(row_map: RowMap) -> dict[str, list[float]]:
    """From 0 to 1 along the longer side."""
    shifted = row_map.coordinates - row_map.coordinates.min(axis=0)
    scaled = shifted / (shifted.max() or 1.0)
    rounded = np.rint(scaled * _MAP_STEPS) / _MAP_STEPS
    x, y = rounded.T.tolist()
    return {"x": x, "y": y}
