import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import nearkin as nk
from nearkin.cluster.redundancy import are_derived, original_rows

TABLES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "cluster_tables.py"))
N_ROWS, AGES, CITIES = TABLES["RAW_ROWS"], TABLES["AGES"], TABLES["CITIES"]


@pytest.mark.parametrize("extra", TABLES["EXTRAS"])
def test_the_segments_are_found_beside(extra):
    table, labels = TABLES["raw"](1, extra)
    fitted = nk.EmbeddedKMeans(max_clusters=6).fit(table)
    assert fitted.has_clusters_
    assert adjusted_rand_score(labels, fitted.labels_) >= 0.9


def test_copies_of_rows_make_no_clusters_and_get_their_originals():
    table = np.random.default_rng(0).normal(size=(40, 3))
    fitted = nk.EmbeddedKMeans().fit(np.tile(table, (10, 1)))
    assert not fitted.has_clusters_
    assert (fitted.labels_.reshape(10, 40) == fitted.labels_[:40]).all()
    assert sum(profile["size"] for profile in fitted.profiles_) == 400


@pytest.mark.parametrize("metric", [nk.Gower(), nk.CosineJaccard()])
def test_copies_decide_neither_the_weights_nor_the_clusters(metric):
    table, _ = TABLES["planted"](0, next(iter(TABLES["LAYOUTS"])), n_rows=300)
    copied = table.iloc[np.append(np.arange(300), np.repeat(np.arange(8), 25))]
    plain = nk.EmbeddedKMeans(metric=metric, max_clusters=6).fit(table)
    fitted = nk.EmbeddedKMeans(metric=metric, max_clusters=6).fit(copied)
    assert fitted.metric_.get_params() == plain.metric_.get_params()
    assert (fitted.n_clusters_, fitted.has_clusters_) == (plain.n_clusters_, True)
    assert adjusted_rand_score(plain.labels_, fitted.labels_[:300]) >= 0.97


def test_ties_that_chance_gives_are_not_copies():
    values = np.random.default_rng(0).normal(size=(100, 2))
    values[:30], values[98:] = 0.0, values[50]
    assert original_rows(values, [0, 1]).tolist() == list(range(98))
    assert original_rows(values, []).tolist() == list(range(100))


def test_a_column_of_mostly_zeros_makes_no_clusters():
    random = np.random.default_rng(0)
    table = random.lognormal(3, size=(N_ROWS, 3))
    table[random.random(N_ROWS) < 0.6, 0] = 0
    assert not nk.EmbeddedKMeans(max_clusters=6).fit(table).has_clusters_


@pytest.mark.parametrize("seed", range(3))
def test_unrelated_zeros_far_from_the_other_values_make_no_clusters(seed):
    random = np.random.default_rng(seed)
    table = random.normal(50, 8, size=(N_ROWS, 3))
    table[random.random(N_ROWS) < 0.4, 0] = 0
    assert not nk.EmbeddedKMeans(max_clusters=5).fit(table).has_clusters_


def test_only_a_column_and_its_source_are_derived():
    table = pd.DataFrame(
        {
            "city": [f"c{c}" for c in CITIES],
            "region": [f"r{c % 4}" for c in CITIES],
            "coast": CITIES < 5,
            "age": AGES,
            "adult": AGES > 30,
            "nearly": (AGES > 30) ^ (np.arange(N_ROWS) % 20 == 0),
        }
    )
    metric = nk.Gower()
    rows = metric.fit(table).space_.encode(table)
    found = np.triu(are_derived(metric.space_.schema.used, rows.values), 1)
    assert np.argwhere(found).tolist() == [[0, 1], [0, 2], [3, 4]]
