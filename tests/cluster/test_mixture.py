import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_t
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

import nearkin as nk


def test_distances_are_those_of_a_t_distribution_and_multinomials():
    random = np.random.default_rng(0)
    labels = np.arange(240) % 3
    numbers = 4 * labels[:, None] + random.normal(size=(240, 2)) * (1 + labels[:, None] / 3)
    kinds = np.where(random.random(240) < 0.8, labels, random.integers(3, size=240))
    table = pd.DataFrame(numbers, columns=["x", "y"]).assign(kind=kinds.astype(str))
    fitted = nk.EmbeddedKMeans(3, nk.Gower(weights={"kind": 2})).fit(table)
    _, means, whitening, size_costs, spread_costs, level_costs = fitted.partition_.mixture
    positions = (numbers - numbers.min(axis=0)) / np.ptp(numbers, axis=0)
    expected = np.empty((240, 3))
    for c in range(3):
        own = fitted.labels_ == c
        np.testing.assert_allclose(means[c], positions[own].mean(axis=0), atol=0.02)
        shares = np.exp(-level_costs[c, 1:4] / 2)
        np.testing.assert_allclose(shares, np.bincount(kinds[own]) / own.sum(), atol=0.04)
        density = multivariate_t(means[c], np.linalg.inv(whitening[c] @ whitening[c].T), df=10)
        expected[:, c] = size_costs[c] - 2 * (density.logpdf(positions) + np.log(shares[kinds]))
    np.testing.assert_allclose(np.exp(-size_costs / 2), 1 / 3, atol=0.03)
    assert np.ptp(spread_costs) > 0.1
    assert np.ptp(fitted.transform(table) ** 2 - expected) < 0.01


def test_long_slanting_clusters_are_followed():
    table, species = load_iris(return_X_y=True)
    fitted = nk.EmbeddedKMeans(3).fit(table)
    assert fitted.has_clusters_
    plain = KMeans(3, n_init=10, random_state=0).fit_predict(fitted.embedding_.transform(table))
    assert adjusted_rand_score(species, fitted.labels_) > 0.88
    assert adjusted_rand_score(species, plain) < 0.8


@pytest.mark.parametrize("heavy", ["side", "height"])
def test_the_users_weights_outrank_a_likelier_grouping(heavy):
    random = np.random.default_rng(0)
    groups, side, height = np.arange(300) % 2, random.random(300) < 0.5, random.normal(size=300)
    table = pd.DataFrame(10 * groups[:, None] + random.normal(size=(300, 3)), columns=list("abc"))
    table = table.assign(side=side, height=height)
    found = nk.EmbeddedKMeans(2, nk.Gower(weights={heavy: 30})).fit_predict(table)
    assert adjusted_rand_score(side if heavy == "side" else height > 0, found) > 0.7


def test_sets_circles_and_missing_cells_count_alike_in_any_batch(tmp_path):
    random = np.random.default_rng(0)
    labels = np.arange(300) % 3
    table = pd.DataFrame(
        {
            "hour": (8 * labels + random.normal(size=300)) % 24,
            "tags": [[[], ["a", f"r{i}"], ["b", "c"]][c] for i, c in enumerate(labels)],
            "size": 5 * labels + random.normal(size=300),
        }
    ).mask(random.random((300, 3)) < 0.1)
    fitted = nk.EmbeddedKMeans(3, nk.Gower({"hour": ("cyclic", 24)})).fit(table)
    assert fitted.partition_.mixture is not None
    for column in table:  # each is enough
        alone = table.assign(**{other: table[other].mask(labels >= 0) for other in table})
        has = table[column].notna().to_numpy()
        found = fitted.predict(alone.assign(**{column: table[column]})[has])
        assert adjusted_rand_score(labels[has], found) > 0.9
    new = table[:20].assign(tags=[["a", "new"], ["new"]] * 10, size=[1e300, 3] * 10)
    nk.save(fitted, tmp_path / "m")
    singly = np.vstack([fitted.transform(new[i : i + 1]) for i in range(20)])
    assert np.isfinite(singly).all()
    np.testing.assert_array_equal(nk.load(tmp_path / "m").transform(new), singly)


def test_a_number_that_a_cluster_never_had_does_not_keep_new_rows_out():
    labels = np.arange(300) % 3
    table = np.random.default_rng(0).normal(size=(300, 4)) + 30 * labels[:, None]
    table[labels == 2, 3] = np.nan
    fitted = nk.EmbeddedKMeans(3).fit(table)
    own = fitted.labels_[2]
    assert fitted.partition_.mixture.means[own, 3] == pytest.approx(0.5, abs=0.05)
    assert fitted.predict([[60, 60, 60, 30]]) == own
