"""Five uses of an embedding, on the Auto MPG cars: first Bourgain's, then the landmark one.

    python examples/auto_mpg.py [FOLDER]

Plots are saved in FOLDER, by default the current one. They need matplotlib; UMAP is added if
umap-learn is installed.
"""

import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline

import nearkin as nk

CARS = nk.datasets.load_auto_mpg(library="polars")
KINDS = {
    "name": "words",
    "mpg": "ignore",
    "cylinders": "categorical",
    "year": "categorical",
    "origin": "categorical",
}
METRIC = nk.CosineJaccard(KINDS)


def car(position):
    row = CARS.row(int(position), named=True)
    return f"{row['year']} {row['name']}"


def regress(embedding):
    model = make_pipeline(embedding, RidgeCV(np.logspace(-3, 2, 11)))
    folds = KFold(5, shuffle=True, random_state=0)
    score = cross_val_score(model, CARS, CARS["mpg"], cv=folds).mean()
    print(f"Ridge regression of mpg, on held-out cars: R2 {score:.2f}")


def reduce(vectors):
    """Return views in two dimensions, by title."""
    pca = PCA(0.9).fit(vectors)
    print(f"PCA keeps 90% of the variance in {pca.n_components_} of {vectors.shape[1]} dimensions")
    views = {"First two coordinates": vectors[:, :2], "PCA": PCA(2).fit_transform(vectors)}
    if find_spec("umap"):
        from umap import UMAP

        views["UMAP"] = UMAP(random_state=0, n_jobs=1).fit_transform(vectors)
    return views


def plot(views, path):
    figure = Figure(figsize=(4.5 * len(views), 4), layout="constrained")
    panels = figure.subplots(1, len(views))
    for panel, (title, points) in zip(panels, views.items(), strict=True):
        dots = panel.scatter(*points.T, c=CARS["mpg"], s=14)
        panel.set(title=title, xticks=[], yticks=[])
    figure.colorbar(dots, ax=panels, label="mpg")
    figure.savefig(path, dpi=120)
    print(f"Plotted {', '.join(views)} in {path}")


def cluster(method):
    clusters = nk.EmbeddedKMeans(metric=METRIC, method=method).fit(CARS)
    print(clusters.describe(n_traits=2))
    print("Typical cars:", "; ".join(map(car, clusters.typical_rows_)))


def compare_neighbours(vectors, position=0):
    embedded = NearestNeighbors(n_neighbors=5).fit(vectors).kneighbors()[1][position]
    exact = nk.NearestNeighbors(5, METRIC).fit(CARS).kneighbors()[1][position]
    print(f"Cars like the {car(position)}:\n  {'in the embedding':42}by exact search")
    for near, nearest in zip(embedded, exact, strict=True):
        print(f"  {car(near):42}{car(nearest)}")


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    embeddings = {
        "bourgain": nk.BourgainEmbedding(METRIC),
        "landmark": nk.LandmarkEmbedding(metric=METRIC),
    }
    for method, embedding in embeddings.items():
        vectors = embedding.fit_transform(CARS)[:, : embedding.n_components_]
        kept = embedding.faithfulness(CARS)
        print(f"\n== {method}: Spearman {kept.spearman:.2f}, recall@10 {kept.recall:.2f} ==")
        regress(embedding)
        plot(reduce(vectors), folder / f"cars-{method}.png")
        cluster(method)
        compare_neighbours(vectors)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
