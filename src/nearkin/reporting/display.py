"""`MapDisplay`: an embedding or its clusters on Matplotlib axes."""

from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist, pdist
from sklearn.utils import check_random_state

from nearkin.cluster.kmeans import EmbeddedKMeans
from nearkin.embedding.base import Embedding, Seed
from nearkin.embedding.embedder import draw_seed, sample_positions
from nearkin.embedding.faithfulness import Faithfulness, measure_faithfulness
from nearkin.embedding.maps import LAYOUT_NAMES, RowMap, check_layout, lay_out, map_rows
from nearkin.runtime.arrays import Bools, Floats, Ints
from nearkin.runtime.checks import check_count
from nearkin.runtime.messages import InputError, Setting, counted
from nearkin.table.columns import Column
from nearkin.table.fields import written
from nearkin.table.frames import as_column

_MAX_LEVELS = 10  # the colours of Matplotlib's cycle
_GREY = "0.75"


class MapDisplay:
    """A scatter plot of rows, with similar ones close together. Make it with `from_estimator`.

    Parameters
    ----------
    coordinates : ndarray of shape (n_rows, 2)
        Where each row is drawn.
    color : array-like of shape (n_rows,), optional
        Numbers get a colour bar, and anything else a legend.
    caption : str, default=""
        Written under the map.

    Attributes
    ----------
    positions_ : ndarray of shape (n_rows,)
        The rows of `X` that are drawn. Set by `from_estimator`.
    faithfulness_ : Faithfulness
        Of the map, to the estimator's metric. Set by `from_estimator`.
    ax_ : matplotlib.axes.Axes
        The axes that hold the map. Set by `plot`.
    figure_ : matplotlib.figure.Figure
        Their figure.

    See Also
    --------
    LandmarkEmbedding : Gives the coordinates of a map as an array.
    EmbeddedKMeans : Finds clusters to colour a map by.
    report : Makes a page with an interactive map.

    Examples
    --------
    >>> import nearkin as nk
    >>> from matplotlib.figure import Figure
    >>> cars = nk.datasets.load_auto_mpg().drop(columns="name")[:50]
    >>> embedding = nk.LandmarkEmbedding(2).fit(cars)
    >>> ax = Figure().subplots()
    >>> nk.MapDisplay.from_estimator(embedding, cars, cars["mpg"], ax=ax).coordinates.shape
    (50, 2)
    """

    positions_: Ints
    faithfulness_: Faithfulness

    def __init__(self, coordinates: Floats, color: Any = None, caption: str = "") -> None:
        self.coordinates = coordinates
        self.color = color
        self.caption = caption

    @classmethod
    def from_estimator(
        cls,
        estimator: Embedding | EmbeddedKMeans,
        X: Any,
        color: Any = None,
        *,
        layout: str = "auto",
        max_rows: int = 10_000,
        random_state: Seed = 0,
        ax: Any = None,
        **scatter: Any,
    ) -> Self:
        """Draw rows as a fitted embedding places them, or under the distance of fitted clusters.

        Parameters
        ----------
        estimator : LandmarkEmbedding, BourgainEmbedding or EmbeddedKMeans
            A fitted estimator.
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            The rows to draw.
        color : array-like of shape (n_rows,), optional
            By default each row's cluster, if there are clusters.
        layout : {"auto", "mds", "tsne", "umap"}, default="auto"
            "auto" is t-SNE where MDS would lose many of each row's nearest. An embedding of two
            components is drawn as it is.
        max_rows : int, default=10000
            A longer table is sampled.
        random_state : int, RandomState or None, default=0
            For that sample and for the layout.
        ax : matplotlib.axes.Axes, optional
            By default those of a new figure.
        **scatter : dict
            Passed on to `Axes.scatter`.

        Returns
        -------
        MapDisplay
        """
        if not isinstance(estimator, Embedding | EmbeddedKMeans):
            raise TypeError(f"Pass a fitted embedding or EmbeddedKMeans; got {estimator!r:.80}.")
        check_layout(layout)
        rows = estimator.encode_rows(X)
        random = check_random_state(random_state)
        if len(rows) < 2:
            raise InputError(f"A map compares rows, so it needs two; got {len(rows)}.")
        positions = sample_positions(len(rows), check_count("max_rows", max_rows, 2), random)
        if color is not None:
            color = _sampled_colors(color, len(rows), positions)
        rows = rows.take(positions)
        seed = draw_seed(random)

        if isinstance(estimator, EmbeddedKMeans):
            row_map = map_rows(estimator.metric_.space_, rows, len(rows), layout, seed)
            if color is None:
                labels = estimator.partition_.labels(rows, estimator.n_jobs)
                color = np.array(estimator.names_)[labels]
        else:
            row_map = _map_embedding(estimator, rows, layout, seed)
        display = cls(row_map.coordinates, color, _caption(row_map, estimator))
        display.positions_ = positions
        display.faithfulness_ = row_map.faithfulness
        return display.plot(ax, **scatter)

    def plot(self, ax: Any = None, **scatter: Any) -> Self:
        """Draw the map.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default those of a new figure.
        **scatter : dict
            Passed on to `Axes.scatter`.

        Returns
        -------
        self
        """
        if ax is None:
            ax = _new_axes()
        self.ax_ = ax
        self.figure_ = ax.figure
        size = float(np.clip(12_000 / len(self.coordinates), 3, 30))
        style = {"s": size, "linewidths": 0, "alpha": 0.8} | scatter
        column = None if self.color is None else as_column(self.color, "color")
        if column is None:
            self._scatter(self.coordinates, style)
        elif _is_numeric(column):
            self._scatter_numbers(column.numbers(), style)
        else:
            codes, levels = column.labels()
            self._scatter_levels(codes, levels, style)
        ax.set(xticks=[], yticks=[], xlabel=self.caption)
        ax.set_aspect("equal", adjustable="datalim")  # or distances would mislead
        return self

    def _scatter(self, points: Floats, style: dict[str, Any], **options: Any) -> Any:
        return self.ax_.scatter(points[:, 0], points[:, 1], **options, **style)

    def _scatter_numbers(self, values: Floats, style: dict[str, Any]) -> None:
        is_missing = np.isnan(values)
        if is_missing.any():
            self._scatter(self.coordinates[is_missing], style | {"color": _GREY})
        drawn = self._scatter(self.coordinates, style, c=values)
        self.figure_.colorbar(drawn, ax=self.ax_)

    def _scatter_levels(self, codes: Ints, levels: list[Any], style: dict[str, Any]) -> None:
        drawn = {}
        for name, is_member, color in _legend_groups(codes, levels):
            if is_member.any():
                drawn[name] = self._scatter(self.coordinates[is_member], {"color": color} | style)
        legend = self.ax_.legend(drawn.values(), drawn, loc="upper left", bbox_to_anchor=(1, 1))
        for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True):
            text.set_parse_math(False)  # "$5 to $9" is no formula
            handle.set_sizes([30])


def _new_axes() -> Any:
    try:
        from matplotlib.pyplot import subplots
    except ImportError:
        raise ImportError("MapDisplay needs Matplotlib. Install matplotlib.") from None
    _, ax = subplots(layout="constrained")
    return ax


def _legend_groups(codes: Ints, levels: list[Any]) -> list[tuple[str, Bools, str]]:
    """The name, rows and colour of each of the commonest levels, the others, and missing cells."""
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    commonest = np.argsort(-counts, kind="stable")
    shown = sorted(commonest[:_MAX_LEVELS].tolist(), key=lambda code: written(levels[code]))
    others = commonest[_MAX_LEVELS:]
    groups = [(written(levels[code]), codes == code, f"C{i}") for i, code in enumerate(shown)]
    groups.append((counted(len(others), "other"), np.isin(codes, others), _GREY))
    groups.append(("missing", codes < 0, "0.3"))
    return groups


def _caption(row_map: RowMap, estimator: Embedding | EmbeddedKMeans) -> str:
    kept = row_map.faithfulness
    caption = (
        f"{LAYOUT_NAMES[row_map.layout]}: keeps {kept.recall:.0%} of a row's {kept.n_neighbors} "
        f"nearest; rank correlation {kept.spearman:.2f}"
    )
    if isinstance(estimator, EmbeddedKMeans) and not estimator.has_clusters_:
        caption += "\nNo real clusters: the groups are only slices"
    return caption


def _is_numeric(column: Column) -> bool:
    return column.families == {"number"} and not column.is_categorical


def _sampled_colors(color: Any, n_rows: int, positions: Ints) -> Any:
    column = as_column(color, "color")
    if len(column) != n_rows:
        raise InputError(
            f"X has {n_rows:,} rows but ",
            Setting("color"),
            f" has {len(column):,}. Give one a row.",
        )
    if _is_numeric(column):
        return column.numbers()[positions]
    codes, levels = column.labels()
    names: list[str | None] = [written(level) for level in levels]
    names.append(None)  # for a missing cell, whose code is -1
    return np.array(names, dtype=object)[codes[positions]]


def _map_embedding(embedding: Embedding, rows: Any, layout: str, seed: int) -> RowMap:
    """A map of the rows' vectors, which is judged against the metric's own distances."""
    vectors = embedding.embedder_.embed(rows, embedding.n_jobs)
    if layout == "auto" and vectors.shape[1] <= 2:
        layout = "mds"

    def between(a: Ints, b: Ints) -> Any:
        return cdist(vectors[a], vectors[b])

    row_map = lay_out(_flatten(vectors), between, len(vectors), layout, seed)
    judged = sample_positions(len(vectors), row_map.faithfulness.n_rows, check_random_state(seed))
    true = embedding.embedder_.pair_distances(rows.take(judged))
    drawn = pdist(row_map.coordinates[judged])
    faithfulness = measure_faithfulness(true, drawn, row_map.faithfulness.n_neighbors)
    return row_map._replace(faithfulness=faithfulness)


def _flatten(vectors: Floats) -> Floats:
    """Two coordinates for each vector: its own, or else by principal components, which is MDS."""
    if vectors.shape[1] <= 2:
        return np.pad(vectors, [(0, 0), (0, 1)])[:, :2]
    centred = vectors - vectors.mean(axis=0)
    _, eigenvectors = np.linalg.eigh(centred.T @ centred)
    axes = eigenvectors[:, ::-1][:, :2]
    # Under einsum equal rows stay equal, which BLAS does not promise.
    flat: Floats = np.einsum("ij,jk", centred, axes)
    return flat
