"""Where the rows lie on the map, and how far that can be trusted."""

import warnings
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
from scipy.spatial.distance import pdist, squareform

from nearkin.embedding.base import defined_distances
from nearkin.embedding.faithfulness import Faithfulness, measure_faithfulness
from nearkin.embedding.landmarks import LandmarkEmbedding
from nearkin.reporting.sample import Sample
from nearkin.reporting.subject import Subject
from nearkin.runtime.arrays import Floats
from nearkin.runtime.checks import check_option
from nearkin.runtime.progress import listening, stage
from nearkin.runtime.threads import serial_libraries

_NAMES = {"mds": "landmark MDS", "tsne": "t-SNE", "umap": "UMAP"}
_FEWEST_ROWS = 10  # for t-SNE and UMAP, which arrange neighbourhoods
_N_COMPONENTS = 64
_JUDGED_ROWS = 1000
_N_NEIGHBORS = 10
_GRID = 100_000


@dataclass(frozen=True)
class MapLayout:
    """Coordinates from 0 to 1 for the sample's first rows: all with MDS, else the map's own."""

    name: str
    coordinates: Floats
    faithfulness: Faithfulness


def check_layout(method: str) -> None:
    check_option("layout", method, tuple(_NAMES))
    if method == "umap" and not find_spec("umap"):
        raise ValueError("A UMAP map needs umap-learn. Install it, or choose tsne or mds.")


def make_layout(
    subject: Subject, sample: Sample, method: str, seed: int, n_jobs: int | None
) -> MapLayout:
    """Lay the rows out. MDS stands in where they are too few, or all alike."""
    metric, table = subject.metric, subject.table
    mapped = sample.positions[: sample.n_mapped]
    advance = stage("Drawing the map", 1)
    with listening(None):
        flat = LandmarkEmbedding(2, metric, seed, squared=True, n_jobs=n_jobs).fit(table)
        places = np.asarray(flat.transform(table.take(sample.positions)))
        if sample.n_mapped < _FEWEST_ROWS or not np.ptp(places[: sample.n_mapped], axis=0).any():
            method = "mds"
        if method != "mds":
            wide = LandmarkEmbedding(_N_COMPONENTS, metric, seed, n_jobs=n_jobs).fit(table)
            places = _arrange(np.asarray(wide.transform(table.take(mapped))), method, seed)
    points = metric.project(subject.rows.take(mapped[:_JUDGED_ROWS]))  # they are in random order
    true = squareform(defined_distances(metric, points, points), checks=False)
    k = int(np.clip(points.n_rows // 4, 1, _N_NEIGHBORS))
    faithfulness = measure_faithfulness(true, pdist(places[: points.n_rows]), k)
    advance(1)
    places = (places - places.min(axis=0)) / (np.ptp(places, axis=0).max() or 1.0)
    return MapLayout(_NAMES[method], np.rint(places * _GRID) / _GRID, faithfulness)


def _arrange(vectors: Floats, method: str, seed: int) -> Floats:
    if method == "tsne":
        from sklearn.manifold import TSNE

        arranger = TSNE(perplexity=min(30, (len(vectors) - 1) / 3), random_state=seed)
    else:
        from umap import UMAP

        arranger = UMAP(n_neighbors=min(15, len(vectors) - 1), random_state=seed, n_jobs=1)
    # UMAP announces changes to defaults that a report's user cannot set.
    with serial_libraries(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        return np.asarray(arranger.fit_transform(vectors), dtype=np.float64)
