"""Our trees give what scikit-learn's own do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)

from nearkin.modelling.boosting import Examples, Schedule, _binned, boost
from nearkin.modelling.trees import trees_of_forest
from nearkin.supervised.stacking import probabilities_of


def table(seed):
    """With ties, and gaps in one column during training and in all of them later."""
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(600, 4)).round(seed + 1).astype(np.float32).astype(float)
    is_missing = random.random(matrix.shape) < 0.2
    is_missing[:300, 1:] = False
    y = matrix[:, 1] + 3 * is_missing[:, 0] + random.normal(size=600)
    matrix[is_missing] = np.nan
    return matrix[:300], y[:300], matrix


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_boosting(seed, n_classes):
    train, y, every = table(seed)
    train = train.round(1)  # so that each value has a bin
    train[:, 2] = np.where(y + train[:, 2] > 3, train[:, 2], 0)  # mostly one value
    weights = 0.5 + np.random.default_rng(seed).random(len(y))
    outputs = y[:, None]
    kind = HistGradientBoostingRegressor
    if n_classes:
        y = y.argsort().argsort() * n_classes // len(y)
        outputs = np.eye(n_classes)[y, 1 if n_classes == 2 else 0 :]
        kind = HistGradientBoostingClassifier
    twin = kind(
        learning_rate=0.3,
        max_leaf_nodes=5,
        min_samples_leaf=5,
        l2_regularization=3,
        early_stopping=True,
        tol=1e-4,
        max_iter=200,
    )
    # Two splits may tie that part the training rows alike, so those rows are held out too.
    others = np.where(np.arange(300) % 4, np.arange(300), np.arange(300) // 2)
    twin.fit(train, y, weights, X_val=train, y_val=y[others])
    found = boost(
        Examples(train, outputs, weights),
        Examples(train, outputs[others], np.ones(300)),
        Schedule(0.3, 5, 1.0, 200),
        np.zeros((outputs.shape[1], 4), int),
        logistic=n_classes > 0,
        seed=seed,
    )
    assert 10 < found.n_rounds == twin.n_iter_
    known = np.vstack([train, np.full_like(every[:1], np.nan)])
    scores = found.trees.sums(known, len(found.offsets)) + found.offsets
    if n_classes:
        assert_allclose(probabilities_of(scores), twin.predict_proba(known), atol=1e-5)
    else:
        assert_allclose(scores[:, 0], twin.predict(known), atol=1e-5)


@pytest.mark.parametrize("direction", [1, -1])
def test_splits_follow_their_columns_direction(direction):
    x = np.linspace(-1, 1, 200)[:, None]
    examples = Examples(x, np.abs(x), np.ones(200))
    found = boost(
        examples, None, Schedule(0.5, 2, 1.0, 30), np.array([[direction]]), logistic=False, seed=0
    )
    steps = direction * np.diff(found.trees.sums(x, 1)[:, 0])
    assert steps.min() >= 0
    assert steps.sum() > 0.3


def test_many_values_share_bins_of_equal_size():
    cells = np.append(np.random.default_rng(0).lognormal(0, 3, 5100), np.nan)
    bins = _binned(np.column_stack([cells, np.full_like(cells, np.nan)]))
    counts = np.bincount(bins.codes[0])
    assert counts[-1] == 1
    assert (np.abs(counts[:-1] - 20) <= 1).all()
    assert (cells[:-1] <= bins.edges[0, bins.codes[0, :-1]]).all()
    assert (bins.codes[1] == bins.sizes[1]).all()


@pytest.mark.parametrize("seed", range(2))
def test_a_forest(seed):
    train, y, every = table(seed)
    forest = ExtraTreesClassifier(4, max_leaf_nodes=40, random_state=seed)
    forest.fit(train, y.round(), 1 + y**2)
    assert_allclose(
        trees_of_forest(forest).sums(every, forest.n_classes_), forest.predict_proba(every)
    )


def test_adjacent_floats_are_binned_as_the_trees_compare_them():
    cells = 1 + np.arange(1, 9) * 2.0**-52
    bins = _binned(cells[:, None])
    assert_array_equal(bins.codes[0], np.searchsorted(bins.edges[0], cells))
