"""`LandmarkEmbedding`: classical multidimensional scaling on a few rows, extended to any row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from nearkin.embedding.base import Embedding, Seed
from nearkin.embedding.embedder import Embedder, defined_distances, sample_distinct
from nearkin.embedding.kernels import fill_product, stretch_rows
from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import load_metric_and_rows, save_metric_and_rows
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, require_memory
from nearkin.runtime.checks import check_count
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.state import Node
from nearkin.runtime.threads import serial_libraries
from nearkin.table.rows import Rows

_MIN_EIGENVALUE = 1e-6  # as a share of the largest
_ROUNDING = 1e-13  # the most that centring leaves of equal distances, as a share of them
_MAX_STRETCH = 2.0  # of a squared length; near the centre a row's direction means little
_MAP_DIMENSIONS = 3
_MAX_WIDTH = 2**20  # columns of padding cost a file nothing, and its reader memory


@dataclass(frozen=True, eq=False)
class LandmarkEmbedder(Embedder):
    """A fitted `LandmarkEmbedding`, whose attributes of the same names describe these."""

    squared: bool
    stretch: bool
    means: Floats
    eigenvalues: Floats
    projection: Floats

    def fill_coordinates(self, to_anchors: Floats, out: Floats) -> None:
        if self.squared:
            to_anchors *= to_anchors
        to_anchors -= self.means
        fill_product(to_anchors, self.projection, out)
        if self.stretch:
            # A row's squared distance to the centre is mean(to_anchors) + mean(means) / 2.
            stretch_rows(to_anchors, self.means.mean() / 2, _MAX_STRETCH, out)

    def estimate_distances(self, euclidean: Floats) -> Floats:
        return euclidean if self.squared else euclidean**2


class LandmarkEmbedding(Embedding):
    """Vectors whose Euclidean distances follow a mixed table's, by landmark MDS.

    The axes come from the distances among some random training rows, the landmarks. Any row is
    then placed by its distances to them, in time that does not depend on the table's length.

    Parameters
    ----------
    n_components : int, default=128
        The output's width. Axes come in order of importance, and those that the table has no use
        for hold zeros.
    metric : Gower or CosineJaccard, optional
        Copied and fitted on the training table. By default `Gower()`.
    random_state : int, RandomState or None, default=0
        For the choice of landmarks.
    n_landmarks : int, default=512
        How many distinct rows to use, if the table has that many.
    squared : bool or "auto", default="auto"
        If true, the axes come from squared distances, and embedded distances estimate the
        metric's: the choice for a 2-D map. If false, *squared* embedded distances estimate the
        metric's, which suits Gower in many dimensions. "auto" is false only for `Gower` in more
        than 3 components.
    stretch : bool or "auto", default="auto"
        Whatever the axes miss of a row draws it towards the centre, where it seems close to too
        many others. If true, each row is moved out again towards its true distance from the
        centre. "auto" is true above 3 components, as in a map it would bend the rows into a ring.
    n_jobs : int, default=-1
        Threads; -1 means one for each core. Results do not depend on it.

    Attributes
    ----------
    metric_ : Gower or CosineJaccard
        The fitted metric.
    n_components_ : int
        How many of the columns are real axes. The rest, at the end, are zeros.
    n_features_out_ : int
        The output's width.
    eigenvalues_ : ndarray of shape (n_components_,)
        The landmarks' sum of squares along each axis.
    squared_, stretch_ : bool
        Those parameters, resolved.
    anchors_ : encoded rows
        The landmarks.
    means_ : ndarray of shape (n_anchors,)
        Each landmark's mean distance to the landmarks, of squares if `squared_`.
    projection_ : ndarray of shape (n_anchors, n_components_)
        A row whose distances to the landmarks are q, squared if `squared_`, lies at
        `(q - means_) @ projection_` before it is stretched.
    embedder_ : Embedder
        All of the above as one object, which embeds rows that are already encoded.

    See Also
    --------
    BourgainEmbedding : Also embeds objects that are not rows of a table.
    EmbeddedKMeans : Clusters in this embedding.
    MapDisplay : Draws an embedding.

    Notes
    -----
    The method is landmark multidimensional scaling [1]_: classical scaling [2]_ of the landmarks,
    extended to other rows by the Nystrom formula. `stretch` is an addition to it.

    References
    ----------
    .. [1] V. de Silva and J. B. Tenenbaum, "Sparse multidimensional scaling using landmark
       points", technical report, Stanford University, 2004.
    .. [2] W. S. Torgerson, "Multidimensional scaling: I. Theory and method", Psychometrika, 1952.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg().drop(columns="name")
    >>> embedding = nk.LandmarkEmbedding(2).fit(cars[:100])
    >>> embedding.transform(cars[100:105]).shape
    (5, 2)
    >>> embedding.get_feature_names_out().tolist()
    ['kin_landmark_0', 'kin_landmark_1']
    """

    output_prefix = "kin_landmark_"
    saved_as = "landmarks"

    def __init__(
        self,
        n_components: int = 128,
        metric: Metric | None = None,
        random_state: Seed = 0,
        *,
        n_landmarks: int = 512,
        squared: bool | str = "auto",
        stretch: bool | str = "auto",
        n_jobs: int | None = -1,
    ) -> None:
        self.n_components = n_components
        self.metric = metric
        self.random_state = random_state
        self.n_landmarks = n_landmarks
        self.squared = squared
        self.stretch = stretch
        self.n_jobs = n_jobs

    def learn_embedder(self, space: MetricSpace, rows: Rows) -> LandmarkEmbedder:
        """Learn from encoded rows as `fit` would, without changing this estimator.

        Parameters
        ----------
        space : MetricSpace
            The `space_` of a fitted metric.
        rows : Rows
            The training rows, as that space encodes them.

        Returns
        -------
        Embedder
            What `fit` keeps as `embedder_`.
        """
        chosen = sample_distinct(rows, self.n_landmarks, check_random_state(self.random_state))
        require_memory(40 * len(chosen) ** 2, f"Using {len(chosen):,} landmarks", "Use fewer.")
        landmarks = rows.detached(chosen, space.schema.set_columns)

        is_map = self.n_components <= _MAP_DIMENSIONS
        # Gower's distance is a sum over columns, and so already behaves like a squared length.
        squared = _option_or_auto(self.squared, is_map or not space.is_additive)
        stretch = _option_or_auto(self.stretch, not is_map)

        # A landmark with missing values keeps its distance to itself, as it will in `transform`.
        points = space.project(landmarks)
        squares = defined_distances(space, points, points)
        if squared:
            squares = squares**2
        means = squares.mean(axis=0)
        eigenvalues, axes = _principal_axes(squares, means, self.n_components)
        return LandmarkEmbedder(
            space,
            landmarks,
            width=int(self.n_components),
            squared=squared,
            stretch=stretch,
            means=means,
            eigenvalues=eigenvalues,
            projection=np.ascontiguousarray(-0.5 * axes / np.sqrt(eigenvalues)),
        )

    def _set_embedder(self, embedder: LandmarkEmbedder) -> None:
        self.embedder_ = embedder
        self.anchors_ = embedder.anchors
        self.squared_ = embedder.squared
        self.stretch_ = embedder.stretch
        self.means_ = embedder.means
        self.eigenvalues_ = embedder.eigenvalues
        self.projection_ = embedder.projection
        self.n_components_ = len(embedder.eigenvalues)
        self.n_features_out_ = embedder.width

    def save_state(self) -> dict[str, Any]:
        return {
            **save_metric_and_rows(self.metric_, self.anchors_),
            "squared": self.squared_,
            "stretch": self.stretch_,
            "width": self.n_features_out_,
            "means": self.means_,
            "eigenvalues": self.eigenvalues_,
            "projection": self.projection_,
        }

    def load_state(self, node: Node) -> None:
        metric, landmarks = load_metric_and_rows(node)
        eigenvalues = node["eigenvalues"].floats(None, low=0)
        n_axes = len(eigenvalues)
        embedder = LandmarkEmbedder(
            metric.space_,
            landmarks,
            squared=node["squared"].of(bool),
            stretch=node["stretch"].of(bool),
            means=node["means"].floats(len(landmarks), low=0),
            eigenvalues=eigenvalues,
            projection=node["projection"].floats(len(landmarks), n_axes),
            width=node["width"].integer(max(1, n_axes), _MAX_WIDTH),
        )
        self._set_embedder(embedder)
        self.set_metric(metric)

    def _check_parameters(self) -> None:
        check_count("n_components", self.n_components)
        check_count("n_landmarks", self.n_landmarks, 2)
        for name, value in (("squared", self.squared), ("stretch", self.stretch)):
            if not isinstance(value, bool | np.bool_) and value != "auto":
                raise InputError(Setting(name), f" must be True, False or 'auto'; got {value!r}.")


def _option_or_auto(option: bool | str, auto: bool) -> bool:
    return bool(auto if option == "auto" else option)


def _principal_axes(squares: Floats, means: Floats, max_axes: int) -> tuple[Floats, Floats]:
    """The leading positive eigenvalues and eigenvectors of the doubly centred matrix."""
    centred = -0.5 * (squares - means - means[:, None] + means.mean())
    with serial_libraries():
        values, vectors = np.linalg.eigh(centred)
    floor = max(_MIN_EIGENVALUE * values[-1], _ROUNDING * len(squares) * squares.max())
    kept = np.flatnonzero(values > floor)[::-1][:max_axes]
    axes = vectors[:, kept]
    # An eigenvector's sign is arbitrary; fixing it keeps a map from flipping between machines.
    largest = np.abs(axes).argmax(axis=0)
    signs = np.sign(axes[largest, np.arange(len(kept))])
    return values[kept], axes * signs
