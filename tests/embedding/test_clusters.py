import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.metrics import adjusted_rand_score, silhouette_score

import nearkin as nk
from nearkin.embedding import clusters
from nearkin.embedding.null_model import without_clusters
from nearkin.table.frames import as_table

TABLES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "cluster_tables.py"))
ANY_ORDER, IN_LINE, _ = TABLES["LAYOUTS"]
planted = TABLES["planted"]


@pytest.mark.parametrize("layout", [ANY_ORDER, IN_LINE])
@pytest.mark.parametrize("seed", range(3))
def test_planted_clusters_are_recovered_for_new_rows_too(seed, layout):
    table, labels = planted(seed, layout)
    fitted = nk.EmbeddedKMeans().fit(table[:350])
    assert fitted.has_clusters_
    assert fitted.n_clusters_ == 3 + seed
    assert adjusted_rand_score(labels[:350], fitted.labels_) >= 0.95
    assert adjusted_rand_score(labels[350:], fitted.predict(table[350:])) >= 0.95
    assert fitted.describe(0).startswith(f"{3 + seed} clusters")


@pytest.mark.parametrize("name", TABLES["STRUCTURELESS"])
def test_a_structureless_table_has_no_real_clusters(name):
    fitted = nk.EmbeddedKMeans(max_clusters=6).fit(TABLES["structureless"](0, name, 250))
    assert not fitted.has_clusters_
    assert fitted.describe().startswith("No real clusters")


def test_two_peaks_in_a_single_number_are_real():
    random = np.random.default_rng(0)
    fitted = nk.EmbeddedKMeans().fit(random.normal(size=(200, 1)) + 8 * (np.c_[:200] % 2))
    assert (fitted.has_clusters_, fitted.n_clusters_) == (True, 2)


def test_the_attributes_agree_with_each_other():
    table, _ = planted(1, ANY_ORDER, n_rows=200)
    fitted = nk.EmbeddedKMeans(6).fit(table)
    points = fitted.embedding_.transform(table)
    distances = fitted.transform(table)
    np.testing.assert_allclose(distances, cdist(points, fitted.cluster_centers_))
    np.testing.assert_array_equal(fitted.labels_, distances.argmin(axis=1))
    np.testing.assert_array_equal(fitted.labels_, fitted.predict(table))
    assert fitted.silhouette_ == pytest.approx(silhouette_score(points, fitted.labels_))
    assert [trial["n_clusters"] for trial in fitted.trials_] == [6]
    sizes = [profile["size"] for profile in fitted.profiles_]
    assert sizes == np.bincount(fitted.labels_).tolist() == sorted(sizes, reverse=True)


def test_a_table_longer_than_the_samples(monkeypatch):
    monkeypatch.setattr(clusters, "_SILHOUETTE_ROWS", 200)
    monkeypatch.setattr(clusters, "_CENTRE_ROWS", 400)
    table, labels = planted(1, ANY_ORDER, n_rows=3000)
    order = np.argsort(labels)
    fitted = nk.EmbeddedKMeans(max_clusters=6).fit(table.iloc[order])
    assert adjusted_rand_score(labels[order], fitted.labels_) >= 0.95
    ties = np.zeros((3000, 1))
    ties[[7, 2000], 0] = 1, 2
    assert np.bincount(nk.EmbeddedKMeans(3).fit_predict(ties)).tolist() == [2998, 1, 1]


def test_the_other_method_and_metric():
    table, labels = planted(0, ANY_ORDER, n_rows=200)
    for parameters in ({"method": "bourgain"}, {"metric": nk.CosineJaccard(weights="balanced")}):
        found = nk.EmbeddedKMeans(3, **parameters).fit_predict(table)
        assert adjusted_rand_score(labels, found) >= 0.9


def test_too_few_rows_that_differ():
    table = np.array([["a"], ["b"]] * 10)
    with pytest.raises(ValueError, match=r"n_clusters=3 needs .* has 2\. Ask for fewer"):
        nk.EmbeddedKMeans(3).fit(table)
    assert nk.EmbeddedKMeans().fit(table).n_clusters_ == 2
    assert nk.EmbeddedKMeans(2).fit_predict(table[:2]).tolist() in ([0, 1], [1, 0])
    alike = nk.EmbeddedKMeans().fit(table[::2])
    assert (alike.n_clusters_, alike.has_clusters_, alike.silhouette_) == (1, False, 0)
    assert alike.describe(0) == "No real clusters: all rows are in one group."


@pytest.mark.parametrize(
    "parameters", [{"n_clusters": 0}, {"n_clusters": "many"}, {"max_clusters": 1}, {"method": "x"}]
)
def test_bad_parameters_are_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        nk.EmbeddedKMeans(**parameters).fit(np.eye(3))


def test_chance_tables_keep_everything_but_the_clusters():
    random = np.random.default_rng(0)
    side, shared = random.integers(2, size=3000), random.normal(size=3000)
    table = pd.DataFrame(
        {
            "peaks": 10 * side + random.normal(size=3000),
            "skewed": np.exp(shared + random.normal(size=3000)),
            "rating": np.where(random.random(3000) < 0.2, np.nan, np.round(shared).clip(-1, 1)),
            "side": side.astype(str),
        }
    )
    metric = nk.Gower()
    rows = metric.fit_rows(as_table(table))
    old, new = rows.values, without_clusters(rows, metric.schema_, np.random.RandomState(0)).values
    np.testing.assert_array_equal(np.sort(new[:, 2:], axis=0), np.sort(old[:, 2:], axis=0))
    quantiles = [np.quantile(each[:, 1], [0.25, 0.5, 0.9]) for each in (old, new)]
    np.testing.assert_allclose(*quantiles, rtol=0.15)
    before, after = (spearmanr(each, nan_policy="omit").statistic for each in (old, new))
    assert after[1, 2] == pytest.approx(before[1, 2], abs=0.04)
    assert abs(after[0, 3]) < 0.06 < 0.8 < abs(before[0, 3])
    assert np.mean(abs(old[:, 0] - 5) < 2) < 0.01 < 0.15 < np.mean(abs(new[:, 0] - 5) < 2)


@pytest.mark.parametrize("odd", [True, 9999.0])
def test_a_few_odd_rows_do_not_take_a_cluster(odd):
    random = np.random.default_rng(0)
    labels = np.arange(1200) % 3
    table = pd.DataFrame(4.0 * labels[:, None] + random.normal(size=(1200, 3)), columns=list("abc"))
    table["odd"] = np.where(np.arange(1200) < 4, odd, False if odd is True else random.random(1200))
    assert adjusted_rand_score(labels, nk.EmbeddedKMeans(3).fit_predict(table)) > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_the_clusters_are_those_that_were_judged(seed):
    table = np.random.default_rng(seed).lognormal(size=(200, 4))
    fitted = nk.EmbeddedKMeans(5, random_state=seed).fit(table)
    assert fitted.silhouette_ == pytest.approx(fitted.trials_[0]["silhouette"])
