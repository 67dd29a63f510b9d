"""`MapDisplay`: an embedding or its clusters on Matplotlib axes."""

from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist, pdist
from sklearn.utils import check_random_state

from nearkin.cluster.kmeans import EmbeddedKMeans
from nearkin.embedding.base import Embedding, Seed, sample_positions
from nearkin.embedding.faithfulness import Faithfulness, measure_faithfulness
from nearkin.embedding.maps import LAYOUT_NAMES, RowMap, check_layout, lay_out, map_rows
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.checks import check_count
from nearkin.runtime.messages import counted
from nearkin.table.fields import written
from nearkin.table.frames import as_column

_MAX_LEVELS = 10  # the colours of Matplotlib's cycle
_GREY = "0.75"


class MapDisplay:
    """A scatter plot of rows, with similar ones close together. Make it with `from_estimator`.

    Parameters
    ----------
    coordinates : ndarray of shape (n_rows, 2)
    color : array-like of shape (n_rows,), optional
        Numbers get a colour bar, and anything else a legend.
    caption : str, default=""
        Written under the map.

    Attributes
    ----------
    positions_ : ndarray of shape (n_rows,)
        The rows of `X` that are drawn. Set by `from_estimator`, as is `faithfulness_`.
    faithfulness_ : Faithfulness
        Of the map, to the estimator's metric.
    ax_, figure_
        Set by `plot`.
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
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        color : array-like of shape (n_rows,), optional
            By default each row's cluster, if there are clusters.
        layout : {"auto", "mds", "tsne", "umap"}, default="auto"
            "auto" is t-SNE where MDS would lose many of each row's nearest. An embedding of two
            components is drawn as it is.
        max_rows : int, default=10000
            A longer table is sampled.
        random_state : int, RandomState or None, default=0
        ax : matplotlib.axes.Axes, optional
        scatter
            Passed on to `Axes.scatter`.

        Returns
        -------
        MapDisplay
        """
        if not isinstance(estimator, Embedding | EmbeddedKMeans):
            raise TypeError(f"Pass a fitted embedding or EmbeddedKMeans; got {estimator!r:.80}.")
        check_layout(layout)
        rows, random = estimator.encode_rows(X), check_random_state(random_state)
        if len(rows) < 2:
            raise ValueError(f"A map compares rows, so it needs two; got {len(rows)}.")
        positions = sample_positions(len(rows), check_count("max_rows", max_rows, 2), random)
        if color is not None:
            color = _sampled(color, len(rows), positions)
        rows, seed = rows.take(positions), int(random.randint(2**31 - 1))
        if isinstance(estimator, EmbeddedKMeans):
            found = map_rows(estimator.metric_, rows, len(rows), layout, seed)
            if color is None:
                color = np.array(estimator.names_)[estimator._nearest(rows)]
        else:
            found = _map_vectors(estimator, rows, layout, seed)
        kept = found.faithfulness
        caption = (
            f"{LAYOUT_NAMES[found.layout]}: keeps {kept.recall:.0%} of a row's {kept.n_neighbors} "
            f"nearest; rank correlation {kept.spearman:.2f}"
        )
        if not getattr(estimator, "has_clusters_", True):
            caption += "\nNo real clusters: the groups are only slices"
        display = cls(found.coordinates, color, caption)
        display.positions_, display.faithfulness_ = positions, kept
        return display.plot(ax, **scatter)

    def plot(self, ax: Any = None, **scatter: Any) -> Self:
        """Draw the map.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default those of a new figure.
        scatter
            Passed on to `Axes.scatter`.

        Returns
        -------
        self
        """
        if ax is None:
            try:
                from matplotlib.pyplot import subplots
            except ImportError:
                raise ImportError("MapDisplay needs Matplotlib. Install matplotlib.") from None
            ax = subplots(layout="constrained")[1]
        self.ax_, self.figure_ = ax, ax.figure
        size = float(np.clip(12_000 / len(self.coordinates), 3, 30))
        style = {"s": size, "linewidths": 0, "alpha": 0.8} | scatter
        column = None if self.color is None else as_column(self.color, "color")
        if column is None:
            ax.scatter(*self.coordinates.T, **style)
        elif column.families == {"number"} and not column.is_categorical:
            values = column.numbers()
            if (is_missing := np.isnan(values)).any():
                ax.scatter(*self.coordinates[is_missing].T, **style | {"color": _GREY})
            ax.figure.colorbar(ax.scatter(*self.coordinates.T, c=values, **style), ax=ax)
        else:
            self._scatter_levels(*column.labels(), style)
        ax.set(xticks=[], yticks=[], xlabel=self.caption)
        ax.set_aspect("equal", adjustable="datalim")  # or distances would mislead
        return self

    def _scatter_levels(self, codes: Ints, levels: list[Any], style: dict[str, Any]) -> None:
        order = np.argsort(-np.bincount(codes[codes >= 0], minlength=len(levels)), kind="stable")
        shown = sorted(order[:_MAX_LEVELS].tolist(), key=lambda code: written(levels[code]))
        groups = [(written(levels[c]), codes == c, f"C{i}") for i, c in enumerate(shown)]
        rest = order[_MAX_LEVELS:]
        groups += [(counted(len(rest), "other"), np.isin(codes, rest), _GREY)]
        groups += [("missing", codes < 0, "0.3")]
        drawn = {
            name: self.ax_.scatter(*self.coordinates[own].T, **{"color": colour} | style)
            for name, own, colour in groups
            if own.any()
        }
        legend = self.ax_.legend(drawn.values(), drawn, loc="upper left", bbox_to_anchor=(1, 1))
        for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True):
            text.set_parse_math(False)  # "$5 to $9" is no formula
            handle.set_sizes([30])


def _sampled(color: Any, n_rows: int, positions: Ints) -> Any:
    column = as_column(color, "color")
    if len(column) != n_rows:
        raise ValueError(f"X has {n_rows:,} rows but color has {len(column):,}. Give one a row.")
    if column.families == {"number"} and not column.is_categorical:
        return column.numbers()[positions]
    codes, levels = column.labels()
    return np.array([*map(written, levels), None], dtype=object)[codes[positions]]


def _map_vectors(embedding: Embedding, rows: Any, layout: str, seed: int) -> RowMap:
    """MDS of vectors is their principal components."""
    vectors = embedding._embed(rows)
    flat = np.pad(vectors, [(0, 0), (0, 1)])[:, :2]
    if vectors.shape[1] > 2:
        centred = vectors - vectors.mean(axis=0)
        axes = np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]
        flat = np.einsum("ij,jk", centred, axes)  # equal rows stay equal, as BLAS does not promise
    elif layout == "auto":
        layout = "mds"
    found = lay_out(flat, lambda a, b: cdist(vectors[a], vectors[b]), len(flat), layout, seed)
    judged = sample_positions(len(flat), found.faithfulness.n_rows, check_random_state(seed))
    true, drawn = embedding._pair_distances(rows.take(judged)), pdist(found.coordinates[judged])
    return found._replace(
        faithfulness=measure_faithfulness(true, drawn, found.faithfulness.n_neighbors)
    )
