import copy
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import adjusted_rand_score, silhouette_score

import nearkin as nk
from errors import refused
from nearkin.cluster import kmeans, mixture
from nearkin.cluster.null_model import null_table

TABLES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "cluster_tables.py"))
ANY_ORDER, IN_LINE, TOGETHER = TABLES["LAYOUTS"]
planted, flawed = TABLES["planted"], TABLES["flawed"]


@pytest.mark.parametrize(("seed", "layout"), [(0, IN_LINE), (1, ANY_ORDER), (2, IN_LINE)])
def test_planted_clusters_are_recovered_for_new_rows_too(seed, layout):
    table, labels = planted(seed, layout, binary=seed > 0)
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
    for c, center in enumerate(fitted.cluster_centers_):
        np.testing.assert_allclose(center, points[fitted.labels_ == c].mean(axis=0))
    np.testing.assert_array_equal(fitted.labels_, distances.argmin(axis=1))
    np.testing.assert_array_equal(fitted.labels_, fitted.predict(table))
    assert fitted.silhouette_ == pytest.approx(silhouette_score(points, fitted.labels_))
    assert [trial["n_clusters"] for trial in fitted.trials_] == [6]
    sizes = [profile["size"] for profile in fitted.profiles_]
    assert sizes == np.bincount(fitted.labels_).tolist() == sorted(sizes, reverse=True)


def test_binary_categories_do_not_outweigh_numbers_that_only_separate_together():
    table, labels = planted(10, TOGETHER, binary=True)
    fitted = nk.EmbeddedKMeans(max_clusters=7).fit(table)
    assert (fitted.n_clusters_, fitted.has_clusters_) == (4, True)
    assert adjusted_rand_score(labels, fitted.labels_) >= 0.88


def test_a_table_longer_than_the_samples(monkeypatch):
    monkeypatch.setattr(kmeans, "_SILHOUETTE_ROWS", 200)
    monkeypatch.setattr(kmeans, "_CENTRE_ROWS", 400)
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
    with refused(setting="n_clusters", match="has 2"):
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
    with refused(setting=next(iter(parameters))):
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
    rows = metric.fit(table).space_.encode(table)
    old, new = rows.values, null_table(rows, metric.space_, np.random.RandomState(0)).values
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
def test_the_clusters_start_from_those_that_were_judged(seed, monkeypatch):
    monkeypatch.setattr(mixture, "_MAX_CLUSTERS", 0)
    table = np.random.default_rng(seed).lognormal(size=(200, 4))
    fitted = nk.EmbeddedKMeans(5, random_state=seed).fit(table)
    assert fitted.silhouette_ == pytest.approx(fitted.trials_[0]["silhouette"])


@pytest.mark.parametrize("flaw", TABLES["FLAWS"])
def test_a_flaw_does_not_decide_the_clusters(flaw):
    table, labels = flawed(1, flaw, n_rows=400)
    fitted = nk.EmbeddedKMeans(max_clusters=6).fit(table)
    assert fitted.has_clusters_
    assert adjusted_rand_score(labels, fitted.labels_) >= 0.9


def test_columns_that_are_missing_together_make_no_cluster():
    random = np.random.default_rng(0)
    table = random.normal(size=(300, 8))
    table[:150, 2:] = np.nan
    fitted = nk.EmbeddedKMeans(2).fit(table)
    assert not fitted.has_clusters_
    assert adjusted_rand_score(np.arange(300) < 150, fitted.labels_) < 0.5


def test_the_mixture_follows_clusters_of_unequal_size(monkeypatch):
    labels = np.arange(500) < 40
    table = np.random.default_rng(0).normal(size=(500, 3)) + 2.5 * labels[:, None]
    refined = adjusted_rand_score(labels, nk.EmbeddedKMeans(2).fit_predict(table))
    monkeypatch.setattr(mixture, "_MAX_CLUSTERS", 0)
    assert refined > 0.05 + adjusted_rand_score(labels, nk.EmbeddedKMeans(2).fit_predict(table))


@pytest.mark.parametrize("seed", range(2))
def test_a_small_segment_is_not_passed_over_to_halve_a_large_one(seed):
    table, labels = TABLES["small_segment"](seed)
    found = nk.EmbeddedKMeans(3).fit_predict(table)
    assert adjusted_rand_score(labels, found) >= 0.9


def test_a_large_segment_is_not_cut_up_on_the_way_to_a_small_one():
    table, labels = TABLES["small_segment"](1000)
    assert adjusted_rand_score(labels, nk.EmbeddedKMeans().fit_predict(table)) >= 0.9


def test_a_verdict_gives_the_silhouette_on_which_it_rests(incomes):
    fitted = copy.copy(incomes[2])
    assert "before" not in fitted.describe(0)
    fitted.silhouette_ = fitted.chance_silhouette_ + 0.01
    assert f"{fitted.trials_[0]['silhouette']:.2f} before" in fitted.describe(0)


@pytest.mark.parametrize("name", ["4 correlated numbers", "3 numbers, 2 binary"])
def test_the_order_of_the_columns_changes_nothing(name):
    table = TABLES["structureless"](0, name, 120).assign(tags=[["a"], ["a", "b"], []] * 40)
    first, second = (
        nk.EmbeddedKMeans(max_clusters=4).fit(each) for each in (table, table.iloc[:, ::-1])
    )
    np.testing.assert_array_equal(first.labels_, second.labels_)
    assert first.trials_ == [pytest.approx(trial) for trial in second.trials_]


@pytest.fixture(scope="module")
def incomes():
    table, labels = flawed(0, "one wild cell", n_rows=300)
    return table, labels, nk.EmbeddedKMeans(3).fit(table)


def test_a_row_that_fits_no_cluster_is_flagged(incomes):
    table, _, fitted = incomes
    flags = fitted.misfits(table)
    assert flags[table["income"].idxmax()]
    assert flags.mean() <= 0.01
    assert fitted.misfits(flawed(3, "one wild cell", n_rows=300)[0]).mean() < 0.02
    new = table[:4].assign(income=[50_500, 90_000, 2e6, 1000], channel="post")
    assert fitted.misfits(new).tolist() == [False, True, True, True]
    assert fitted.new_columns(new)["kin_misfit"].tolist() == [False, True, True, True]
    assert not fitted.misfits(table[:20].assign(income=np.nan)).any()


def test_a_rare_flag_that_hardly_counts_seldom_makes_a_misfit():
    table, _ = flawed(0, "a flag on 1% of rows")
    assert nk.EmbeddedKMeans(3).fit(table).misfits(table)[table["flag"]].mean() < 0.5


def test_names_are_checked_shown_and_saved(incomes, tmp_path):
    table, _, fitted = incomes
    assert list(fitted.new_columns(table)) == ["kin_cluster", "kin_misfit"]
    nk.save(copy.deepcopy(fitted).rename({2: "rich"}).rename({0: "poor"}), tmp_path / "m")
    loaded = nk.load(tmp_path / "m")
    assert loaded.names_ == ["poor", "Cluster 1", "rich"]
    added = loaded.new_columns(table)
    assert added["kin_cluster_name"].tolist() == [loaded.names_[c] for c in fitted.labels_]
    assert added["kin_misfit"].tolist() == fitted.misfits(table).tolist()
    assert "\nrich: " in loaded.describe()
    for names in (["a", "b"], "abc", {3: "a"}, {0: ""}, {0: "a\n"}, {0: 5}, {1: "rich"}):
        with refused():
            loaded.rename(names)
    assert loaded.names_ == ["poor", "Cluster 1", "rich"]
    assert loaded.rename(pd.Series(["c", "b", "a"], index=[2, 1, 0])).names_ == ["a", "b", "c"]


def test_the_profiles_as_a_frame(incomes):
    table, _, fitted = incomes
    frame = fitted.profile_table()
    assert frame["cluster"].unique().tolist() == [0, 1, 2]
    for line in frame[frame["column"] == "income"].itertuples():
        own = table["income"][fitted.labels_ == line.cluster]
        assert (line.size, line.n_counted, line.name) == (len(own), len(own), f"Cluster {line[1]}")
        assert line.share > 0.9 > 0.1 > line.share_elsewhere
    alone = nk.EmbeddedKMeans(1).fit(np.eye(3)).profile_table()
    assert alone.select("size", "condition").rows() == [(3, None)]


def test_a_target_is_summed_up_beside_the_overall_one(incomes):
    _, _, fitted = incomes
    is_last = fitted.labels_ == 2
    text = fitted.describe(1, np.where(is_last, "bad", "good"))
    assert text.endswith(f"Target: 100% bad (overall {is_last.mean():.0%})")
    with refused(setting="target"):
        fitted.describe(1, [1, 2])
