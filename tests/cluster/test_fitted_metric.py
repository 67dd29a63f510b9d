"""A clone of an estimator's `metric_`, fitted on the same table, gives the same distances."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import nearkin as nk

KINDS = {"hour": ("cyclic", 24)}
GOWERS = {
    "gower": nk.Gower(KINDS),
    "ranks": nk.Gower(KINDS, "balanced", scale="rank"),
    "skip": nk.Gower(KINDS, {"town": 2}, missing="skip", log=["size"]),
}
METRICS = GOWERS | {
    "cosine": nk.CosineJaccard(KINDS),
    "euclidean": nk.CosineJaccard(KINDS, "balanced", numeric="euclidean"),
}
EMBEDDINGS = {
    "clusters": partial(nk.EmbeddedKMeans, 2, emphasis={"hour": 2}),
    "landmarks": partial(nk.LandmarkEmbedding, 4),
    "bourgain": nk.BourgainEmbedding,
}
CLEANERS = {"imputer": nk.NeighborImputer, "outliers": nk.NeighborOutlierDetector}


def shops(seed, flaws):
    random = np.random.default_rng(seed)
    side = np.arange(120) % 2
    table = pd.DataFrame(
        {
            "size": 10 + 4 * side + random.normal(size=120),
            "spend": 2 * side + random.normal(size=120),
            "hour": (12 * side + random.normal(size=120)) % 24,
            "town": random.choice(["Ayr", "Bath", "Cork"], 120),
            "tags": [["ab"[each], *random.choice(list("xyz"), 1).tolist()] for each in side],
        }
    )
    if "skew" in flaws:
        table["spend"] = np.exp(table["spend"])
    if "missing" in flaws:
        table = table.mask(random.random(table.shape) < 0.15)
    if "copies" in flaws:
        table = table.iloc[np.append(np.arange(120), np.repeat(np.arange(0, 40, 2), 3))]
    return table


def assert_clone_agrees(estimator, flaws, folder):
    train = shops(0, flaws)
    new = shops(1, ["missing", "skew"])
    expected = estimator.fit(train).metric_.pairwise(new, train)
    nk.save(estimator, folder / "model.kin")
    for metric in (estimator.metric_, nk.load(folder / "model.kin").metric_):
        assert_array_equal(metric.pairwise(new, train), expected)
        assert_array_equal(clone(metric).fit(train).pairwise(new, train), expected)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("flaw", ["missing", "copies", "skew"])
def test_clusters_with_one_flaw(flaw, metric, tmp_path):
    assert_clone_agrees(nk.EmbeddedKMeans(2, METRICS[metric]), [flaw], tmp_path)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("name", EMBEDDINGS)
def test_embeddings_and_clusters_with_every_flaw(name, metric, tmp_path):
    estimator = EMBEDDINGS[name](metric=METRICS[metric])
    assert_clone_agrees(estimator, ["missing", "copies", "skew"], tmp_path)


@pytest.mark.parametrize("metric", GOWERS)
@pytest.mark.parametrize("name", CLEANERS)
def test_cleaners_with_every_flaw(name, metric, tmp_path):
    estimator = CLEANERS[name](metric=GOWERS[metric])
    assert_clone_agrees(estimator, ["missing", "copies", "skew"], tmp_path)
