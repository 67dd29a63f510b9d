"""`LandmarkEmbedding`: classical multidimensional scaling on a few rows, extended to any row."""

from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from nearkin.embedding.base import Embedding, Seed, defined_distances, sample_distinct
from nearkin.embedding.kernels import fill_product, stretch_rows
from nearkin.metrics.base import Metric
from nearkin.metrics.estimator import load_metric_and_rows, save_metric_and_rows
from nearkin.runtime.arrays import Floats, require_memory
from nearkin.runtime.checks import check_count
from nearkin.runtime.state import Node
from nearkin.runtime.threads import serial_libraries
from nearkin.table.rows import Rows

_SMALLEST_EIGENVALUE = 1e-6  # as a share of the largest
_ROUNDING = 1e-13  # the most that centring leaves of equal distances, as a share of them
_MAX_STRETCH = 2.0  # of a squared length; near the centre a row's direction means little
_MAP_DIMENSIONS = 3

_WIDEST = 2**20  # columns of padding cost a file nothing, and its reader memory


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
    projection_ : ndarray of shape (n_anchors, n_components_)
        A row whose distances to the landmarks are q, squared if `squared_`, lies at
        `(q - means_) @ projection_` before it is stretched.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg()
    >>> nk.LandmarkEmbedding(2).fit_transform(cars).shape
    (398, 2)
    """

    _prefix = "kin_landmark_"

    saved_as = "landmarks"
    projection_: Floats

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

    def _restore(self) -> Self:
        self.n_components_ = self.projection_.shape[1]
        return super()._restore()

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
        self.metric_, self.anchors_ = load_metric_and_rows(node)
        self.squared_, self.stretch_ = node["squared"].of(bool), node["stretch"].of(bool)
        self.eigenvalues_ = node["eigenvalues"].floats(None, low=0)
        n_anchors, n_axes = len(self.anchors_), len(self.eigenvalues_)
        self.means_ = node["means"].floats(n_anchors, low=0)
        self.projection_ = node["projection"].floats(n_anchors, n_axes)
        self.n_features_out_ = node["width"].integer(max(1, n_axes), _WIDEST)
        self._restore()

    def _check_parameters(self) -> None:
        check_count("n_components", self.n_components)
        check_count("n_landmarks", self.n_landmarks, 2)
        for name, value in (("squared", self.squared), ("stretch", self.stretch)):
            if not isinstance(value, bool | np.bool_) and value != "auto":
                raise ValueError(f"{name} must be True, False or 'auto'; got {value!r}.")

    def _learn(self, rows: Rows) -> None:
        chosen = sample_distinct(rows, self.n_landmarks, check_random_state(self.random_state))
        require_memory(40 * len(chosen) ** 2, f"Using {len(chosen):,} landmarks", "Use fewer.")
        self.anchors_ = rows.detached(chosen, self.metric_.space_.schema.set_columns)
        is_map = self.n_components <= _MAP_DIMENSIONS
        # Gower's distance is a sum over columns, and so already behaves like a squared length.
        self.squared_ = _resolve(self.squared, is_map or not self.metric_.space_.is_additive)
        self.stretch_ = _resolve(self.stretch, not is_map)
        # A landmark with missing values keeps its distance to itself, as it will in `transform`.
        points = self.metric_.space_.project(self.anchors_)
        squares = defined_distances(self.metric_, points, points) ** (1 + self.squared_)
        self.means_ = squares.mean(axis=0)
        self.eigenvalues_, axes = _principal_axes(squares, self.means_, self.n_components)
        self.projection_ = np.ascontiguousarray(-0.5 * axes / np.sqrt(self.eigenvalues_))
        self.n_features_out_ = int(self.n_components)

    def _fill(self, to_anchors: Floats, out: Floats) -> None:
        if self.squared_:
            to_anchors *= to_anchors
        to_anchors -= self.means_
        fill_product(to_anchors, self.projection_, out)
        if self.stretch_:  # a row's squared distance to the centre is mean(q) - mean(means_) / 2
            stretch_rows(to_anchors, self.means_.mean() / 2, _MAX_STRETCH, out)

    def _estimate_distances(self, euclidean: Floats) -> Floats:
        return euclidean if self.squared_ else euclidean**2


def _resolve(option: bool | str, auto: bool) -> bool:
    return bool(auto if option == "auto" else option)


def _principal_axes(squares: Floats, means: Floats, most: int) -> tuple[Floats, Floats]:
    """The leading positive eigenvalues and eigenvectors of the doubly centred matrix."""
    with serial_libraries():
        values, vectors = np.linalg.eigh(-0.5 * (squares - means - means[:, None] + means.mean()))
    floor = max(_SMALLEST_EIGENVALUE * values[-1], _ROUNDING * len(squares) * squares.max())
    kept = np.flatnonzero(values > floor)[::-1][:most]
    axes = vectors[:, kept]
    # An eigenvector's sign is arbitrary; fixing it keeps a map from flipping between machines.
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(kept))])
    return values[kept], axes * signs
