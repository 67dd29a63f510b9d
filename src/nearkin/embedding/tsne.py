"""t-SNE in two dimensions, with the exact gradient.

With p_ij the rows' joint probabilities and w_ij = 1 / (1 + |y_i - y_j|^2), the gradient of the
Kullback-Leibler divergence by the point y_i is

    4 sum_j (p_ij w_ij - w_ij^2 / sum(w)) (y_i - y_j).

For the few thousand rows of a map, summing over all pairs in vectors is several times as fast as
scikit-learn's Barnes-Hut tree. The settings and the optimiser are scikit-learn's. See van der
Maaten and Hinton (2008), Visualizing data using t-SNE.
"""

import numpy as np
from scipy.sparse import csr_array

from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.compiler import kernel, natural
from nearkin.runtime.vectors import LANES, broadcast_like, load, multiply_add, store

_PERPLEXITY = 30
_EXAGGERATION = 12  # of the attraction at first, which lets clusters form
_STEPS = 250  # with that, and as many without
_N_BISECTIONS = 24
_START_SIZE = 1e-4


def tsne(distances: Floats, start: Floats) -> Floats:
    """Coordinates for the rows of a matrix of distances, beginning with those in `start`."""
    n_rows = len(distances)
    joint = joint_probabilities(distances, min(_PERPLEXITY, (n_rows - 1) / 3))
    points: Floats = start * (_START_SIZE / start[:, 0].std())
    learning_rate = max(n_rows / (4 * _EXAGGERATION), 50)
    for exaggeration, momentum in ((_EXAGGERATION, 0.5), (1, 0.8)):
        attractions = exaggeration * joint
        velocity = np.zeros_like(points)
        gains = np.ones_like(points)
        for _ in range(_STEPS):
            slopes = gradient(attractions, points)
            # A coordinate's rate grows for as long as it keeps its direction.
            gains = np.maximum(np.where(velocity * slopes < 0, gains + 0.2, gains * 0.8), 0.01)
            velocity = momentum * velocity - learning_rate * gains * slopes
            points += velocity
    return points


def joint_probabilities(distances: Floats, perplexity: float) -> csr_array:
    """Symmetric, from each row's Gaussian over its nearest rows, which has that perplexity."""
    n_rows = len(distances)
    k = min(n_rows - 1, int(3 * perplexity + 1))
    others = np.where(np.eye(n_rows, dtype=bool), np.inf, distances)
    nearest = np.argpartition(others, k - 1, axis=1)[:, :k]
    squares = np.take_along_axis(others, nearest, axis=1) ** 2
    squares -= squares.min(axis=1, keepdims=True)
    squares /= squares.max(axis=1, keepdims=True) + 1e-300

    # Bisection on the log of each Gaussian's precision, with which its entropy falls.
    low = np.full((n_rows, 1), -10.0)
    high = np.full((n_rows, 1), 50.0)
    for _ in range(_N_BISECTIONS):
        middle = (low + high) / 2
        exponents = np.exp(middle) * squares
        shares = np.exp(-exponents)
        totals = shares.sum(axis=1, keepdims=True)
        shares /= totals
        entropies = np.log(totals) + np.sum(shares * exponents, axis=1, keepdims=True)
        is_too_wide = entropies > np.log(perplexity)
        low = np.where(is_too_wide, middle, low)
        high = np.where(is_too_wide, high, middle)

    starts = k * np.arange(n_rows + 1)
    conditional = csr_array((shares.ravel(), nearest.ravel(), starts), (n_rows, n_rows))
    return csr_array((conditional + conditional.T) / (2 * n_rows))


def gradient(joint: csr_array, points: Floats) -> Floats:
    n_rows = len(points)
    attraction = np.zeros_like(points)
    starts = np.asarray(joint.indptr, np.int64)
    _add_attraction(starts, np.asarray(joint.indices, np.int64), joint.data, points, attraction)

    padded = np.zeros((2, n_rows + -n_rows % LANES), np.float32)
    padded[:, :n_rows] = points.T
    sums = np.empty((3, padded.shape[1]), np.float32)
    _fill_repulsion(padded[0], padded[1], n_rows, sums)
    total = sums[2, :n_rows].sum(dtype=np.float64) - n_rows  # Each point has met itself.
    slopes: Floats = 4 * (attraction - sums[:2, :n_rows].T / total)
    return slopes


@kernel
def _add_attraction(starts: Ints, others: Ints, joint: Floats, points: Floats, out: Floats) -> None:
    for i in range(len(points)):
        along_x = along_y = 0.0
        for at in range(natural(starts[i]), starts[i + 1]):
            dx = points[i, 0] - points[natural(others[at]), 0]
            dy = points[i, 1] - points[natural(others[at]), 1]
            force = joint[at] / (1 + dx * dx + dy * dy)
            along_x += force * dx
            along_y += force * dy
        out[i, 0] += along_x
        out[i, 1] += along_y


@kernel
def _fill_repulsion(xs: Array, ys: Array, n_rows: int, out: Array) -> None:
    """For each point, the sums of w^2 dx, of w^2 dy and of w."""
    for first in range(0, len(xs), LANES):
        x = load(xs, first)
        y = load(ys, first)
        ones = broadcast_like(x, 1.0)
        along_x = along_y = total = broadcast_like(x, 0.0)
        for j in range(n_rows):
            dx = x - xs[j]
            dy = y - ys[j]
            w = ones / multiply_add(dx, dx, multiply_add(dy, dy, ones))
            along_x = multiply_add(w * w, dx, along_x)
            along_y = multiply_add(w * w, dy, along_y)
            total += w
        store(out[0], first, along_x)
        store(out[1], first, along_y)
        store(out[2], first, total)
