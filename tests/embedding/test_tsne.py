"""t-SNE against plain NumPy and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from scipy.spatial.distance import pdist, squareform
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.manifold import trustworthiness

from nearkin.embedding.tsne import gradient, joint_probabilities, tsne
from nearkin.runtime.vectors import LANES


def distances_of(n_rows):
    return squareform(pdist(np.random.default_rng(0).normal(size=(n_rows, 5))))


def naive_joint(distances, perplexity):
    def excess(precision, squares):
        return entropy(softmax(-precision * squares)) - np.log(perplexity)

    conditional = np.zeros_like(distances)
    for i, row in enumerate(distances):
        nearest = np.argsort(row)[1 : int(3 * perplexity + 1) + 1]
        precision = brentq(excess, 0, 1e3, (row[nearest] ** 2,))
        conditional[i, nearest] = softmax(-precision * row[nearest] ** 2)
    return (conditional + conditional.T) / (2 * len(distances))


@pytest.mark.parametrize(("n_rows", "perplexity"), [(10, 3), (60, 5), (100, 30)])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_joint_probabilities_at_any_scale(n_rows, perplexity, scale):
    distances = distances_of(n_rows)
    found = joint_probabilities(scale * distances, perplexity).toarray()
    assert_allclose(found, naive_joint(distances, perplexity), rtol=1e-3, atol=1e-9)


def test_rows_at_equal_distances_are_equally_probable():
    others = 1 - np.eye(10)
    assert_allclose(joint_probabilities(others, 3).toarray(), others / 90)


@pytest.mark.parametrize("n_rows", [10, LANES - 1, LANES, LANES + 1, 150])
@pytest.mark.parametrize("spread", [1e-4, 1, 30])
def test_the_gradient_equals_its_formula(n_rows, spread):
    joint = joint_probabilities(distances_of(n_rows), 3)
    points = spread * np.random.default_rng(1).normal(size=(n_rows, 2))
    w = squareform(1 / (1 + pdist(points, "sqeuclidean")))
    forces = (joint.toarray() - w / w.sum()) * w
    wanted = 4 * np.einsum("ij,ijk->ik", forces, points[:, None] - points)
    assert_allclose(gradient(joint, points), wanted, atol=1e-4 * abs(wanted).max())


def test_neighbours_are_kept_from_a_start_that_knows_nothing():
    random = np.random.default_rng(0)
    groups = np.arange(200) % 8
    rows = 8 * np.eye(8)[groups] + random.normal(size=(200, 8))
    distances, start = squareform(pdist(rows)), random.normal(size=(200, 2))
    points = tsne(distances, start)
    gaps = squareform(pdist(points)) + np.diag([np.inf] * 200)
    assert_array_equal(groups[gaps.argmin(axis=1)], groups)
    assert trustworthiness(rows, points) > 0.97
    assert_array_equal(tsne(distances, start), points)


@pytest.mark.parametrize("distances", [distances_of(10), 1 - np.eye(10)], ids=["random", "equal"])
def test_the_fewest_rows_of_a_map_get_a_point_each(distances):
    points = tsne(distances, np.random.default_rng(0).normal(size=(10, 2)))
    assert np.isfinite(points).all()
    assert pdist(points).min() > 0
