"""Trees as arrays give what scikit-learn's own do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)

import nearkin as nk
from nearkin.modelling.trees import trees_of_booster, trees_of_forest


def table(seed):
    """With ties, and gaps in one column during training and in all of them later."""
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(600, 4)).round(seed + 1).astype(np.float32).astype(float)
    is_missing = random.random(matrix.shape) < 0.2
    is_missing[:300, 1:] = False
    y = matrix[:, 1] + 3 * is_missing[:, 0] + random.normal(size=600)
    matrix[is_missing] = np.nan
    return matrix[:300], y[:300], matrix


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_a_booster(seed, n_classes):
    train, y, every = table(seed)
    if n_classes:
        booster = HistGradientBoostingClassifier(max_iter=8)
        expected = booster.fit(train, y.argsort().argsort() * n_classes // 300).decision_function(
            every
        )
    else:
        booster = HistGradientBoostingRegressor(max_iter=8)
        expected = booster.fit(train, y).predict(every)
    trees, offsets = trees_of_booster(booster)
    assert_allclose((trees.sums(every, len(offsets)) + offsets).squeeze(), expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(2))
def test_a_forest(seed):
    train, y, every = table(seed)
    forest = ExtraTreesClassifier(4, max_leaf_nodes=40, random_state=seed)
    forest.fit(train, y.round(), 1 + y**2)
    assert_allclose(
        trees_of_forest(forest).sums(every, forest.n_classes_), forest.predict_proba(every)
    )


def test_trees_that_are_read_wrongly_are_refused(monkeypatch):
    def misread(booster):
        trees, offsets = trees_of_booster(booster)
        return trees._replace(thresholds=-trees.thresholds), offsets

    monkeypatch.setattr("nearkin.modelling.baselines.trees_of_booster", misread)
    train, y, _ = table(0)
    with pytest.raises(RuntimeError, match="scikit-learn"):
        nk.BlendRegressor(weights="metric", cv=2).fit(train, y)
