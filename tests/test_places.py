"""A place in the estimators, and through saving."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score
from storage.tampering import opened, sealed

import nearkin as nk
from nearkin.cluster.null_model import null_table
from nearkin.gp.kriging import Covariance, fill_weights
from nearkin.gp.neighborhoods import Neighborhoods
from nearkin.storage.archive import FORMAT
from places import PAIR, REGIONS, in_region, random_place_case
from tables import make_table


def towns(centres, size=60, spread=0.1):
    """Rows around each of some (latitude, longitude) pairs, with longitudes from -180 to 180."""
    random = np.random.default_rng(0)
    places = np.repeat(centres, size, axis=0) + random.normal(0, spread, (size * len(centres), 2))
    return pl.DataFrame({"lat": places[:, 0], "lon": (places[:, 1] + 180) % 360 - 180})


@pytest.mark.parametrize("region", REGIONS)
def test_kriging_sees_the_metrics_distances(region):
    case = random_place_case(region, ("numeric",), n_train=40, n_query=1)
    space = nk.Gower(case.kinds, missing="expected").fit(make_table(case.train)).space_
    points = space.points(make_table(case.train))
    near = Neighborhoods(
        space.geometry, points, points.take(slice(1)), np.arange(1, 40)[None], np.ones(40)
    )
    weights = np.zeros((1, 39))
    fill_weights(near, Covariance(bandwidth=2.0, nugget=0.5, constant=0.0), weights)

    metric = nk.Gower(case.kinds, missing="expected").fit(make_table(case.train))
    covariances = np.exp(-2 * space.geometry.total * metric.pairwise(make_table(case.train)))
    wanted = np.linalg.solve(covariances[1:, 1:] + 0.5 * np.eye(39), covariances[0, 1:])
    assert_allclose(weights[0], wanted, atol=1e-9)


@pytest.mark.parametrize("region", ["date line", "north pole"])
def test_an_embedding_keeps_great_circle_distances(region):
    fractions = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    table = pl.DataFrame([in_region(region, *each) for each in fractions], PAIR, orient="row")
    vectors = np.asarray(nk.LandmarkEmbedding().fit_transform(table))
    distances = squareform(nk.Gower().fit(table).pairwise(table))
    assert np.corrcoef(pdist(vectors), distances)[0, 1] > 0.95


def test_a_town_on_the_date_line_is_one_cluster():
    table = towns([(-17, 180), (-17, 178), (-17, -178)])
    clusters = nk.EmbeddedKMeans().fit(table)
    assert adjusted_rand_score(np.arange(180) // 60, clusters.labels_) == 1
    assert clusters.column_table()["column"].to_list() == ["lat,lon"]


def test_a_lone_town_on_the_date_line_has_no_clusters():
    table = towns([(-17, 180)], size=300)
    clusters = nk.EmbeddedKMeans().fit(table)
    assert not clusters.has_clusters_
    space = clusters.metric_.space_
    imitation = null_table(space.encode(table), space, np.random.RandomState(0))
    assert np.abs(imitation.values[:, 1] % 360 - 180).max() < 1


@pytest.mark.parametrize("name", [PAIR, "lon"])
def test_emphasis_goes_by_the_pair_or_by_either_name(name):
    table = towns([(50, 0), (52, 3)]).with_columns(size=np.arange(120) % 7)
    metric = nk.Gower(weights={"size": 1})
    clusters = nk.EmbeddedKMeans(2, metric=metric, emphasis={name: 3}).fit(table)
    assert clusters.metric_.weights_ == {PAIR: 3, "size": 1}


def test_the_imputer_fills_half_of_a_pair_from_the_other():
    table = towns([(10, 20), (30, 50)])
    gaps = table.with_columns(lon=table["lon"].scatter([0, 100], None))
    filled = nk.NeighborImputer(nk.Gower({PAIR: "place"})).fit_transform(gaps)
    assert_allclose(filled["lon"][[0, 100]], [20, 50], atol=0.5)


SALES = towns([(47, -122), (48, -121)], size=30).with_columns(
    sold=pl.date_range(dt.date(2024, 1, 1), dt.date(2024, 2, 29), eager=True)
)
NEAR = {PAIR: 20, "sold": dt.timedelta(days=9)}


@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (nk.Gower({PAIR: "place"}, {PAIR: 2}, missing="expected"), "pairwise"),
        (nk.CosineJaccard(), "pairwise"),
        (nk.NearestNeighbors(within=NEAR), "kneighbors"),
        (nk.NearestNeighbors(metric=nk.Gower({"lat": "ignore"}), within=NEAR), "kneighbors"),
        (nk.NearestNeighbors(within={"lat": np.inf}), "kneighbors"),
        (nk.NeighborRegressor(), "predict_interval"),
        (nk.EmbeddedKMeans(2), "transform"),
        (nk.NeighborOutlierDetector(), "score_samples"),
    ],
    ids=lambda each: each if isinstance(each, str) else type(each).__name__,
)
def test_a_saved_model_gives_the_same_bits(estimator, method, tmp_path):
    estimator.fit(SALES, np.sin(9 * SALES["lat"].to_numpy()))
    nk.save(estimator, tmp_path / "model.kin")
    loaded = nk.load(tmp_path / "model.kin")
    new = SALES.with_columns(pl.col("lat") + 0.01, lon=SALES["lon"].scatter(0, None) + 360)
    assert_array_equal(getattr(loaded, method)(new), getattr(estimator, method)(new))


def columns_of(document):
    return document["model"]["learned"]["metric"]["learned"]["columns"]


@pytest.mark.parametrize(
    "tamper",
    [
        lambda document: columns_of(document)[0].update(place=["lat", "sold"]),
        lambda document: columns_of(document)[0].update(place=["sold", "lon"]),
        lambda document: columns_of(document)[1].update(kind="numeric"),
        lambda document: columns_of(document)[0].update(form="east"),
        lambda document: document["model"]["learned"]["within"]["calipers"][0].update(
            columns=[0, 2]
        ),
        lambda document: document["model"]["learned"]["within"]["calipers"][1].update(columns=[3]),
        lambda document: document["model"]["learned"]["within"]["calipers"][1].update(limit=-1),
    ],
)
def test_a_saved_place_and_its_limits_are_checked(tamper, tmp_path):
    path = tmp_path / "model.kin"
    nk.save(nk.NearestNeighbors(within=NEAR).fit(SALES), path)
    document = opened(path)
    nk.load(sealed(document, path, FORMAT))
    tamper(document)
    with pytest.raises(ValueError, match="must"):
        nk.load(sealed(document, path, FORMAT))
