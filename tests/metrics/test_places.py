"""A place in both metrics: against the naive twin, and as one column."""

import narwhals as nw
import numpy as np
import pytest
from hypothesis import example, given
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import nearkin as nk
from errors import refused
from places import PAIR, REGIONS, kilometres, place_cases, random_place_case, twin_of
from tables import make_table, n_rows, take

VARIANTS = {
    "skip": (nk.Gower, {"scale": "range", "missing": "skip"}),
    "expected": (nk.Gower, {"scale": "rank", "missing": "expected"}),
    "chord": (nk.CosineJaccard, {"numeric": "chord"}),
}
HOMES = make_table(
    {"lat": [47.5, 47.6, 47.7], "size": [50, 75, 100], "lon": [-122.0, -122.4, -122.1]}
)


def fitted(variant, case):
    metric_class, options = VARIANTS[variant]
    return metric_class(case.kinds, case.weights, **options).fit(make_table(case.train))


def all_rows(case):
    return {name: cells + case.query[name] for name, cells in case.train.items()}


def in_every_region(test):
    for region in REGIONS:
        test = example(case=random_place_case(region, ("numeric",), n_train=12, n_query=5))(test)
    return test


@pytest.mark.parametrize("variant", VARIANTS)
@given(case=place_cases())
@in_every_region
def test_distances_and_their_parts_match_the_twin(variant, case):
    metric = fitted(variant, case)
    twin = twin_of(*VARIANTS[variant], case)
    rows = all_rows(case)
    # The twin's rounding is 1e-16 of the Earth's radius, and a span may be only 1e-7 of that.
    close = {"rtol": 1e-9, "atol": 1e-8}
    matrix = metric.pairwise(make_table(case.query), make_table(rows))
    assert_allclose(matrix, twin.pairwise(case.query, rows), **close)

    backwards = take(rows, range(n_rows(rows))[::-1])
    explained = nw.from_native(metric.explain(make_table(rows), make_table(backwards)))
    parts = map(twin.parts, twin.rows(rows), twin.rows(backwards))
    for found, wanted in zip(explained.rows(named=True), parts, strict=True):
        assert found == pytest.approx(wanted, rel=1e-9, abs=1e-8, nan_ok=True)


@pytest.mark.parametrize("variant", ["expected", "chord"])
@given(case=place_cases())
@in_every_region
def test_it_is_a_metric_with_the_same_bits_on_every_path(variant, case):
    metric = fitted(variant, case)
    table = make_table(all_rows(case))
    matrix = metric.pairwise(table, table.clone())
    assert_array_equal(matrix, matrix.T)
    assert not matrix.diagonal().any()
    detours = matrix[:, :, None] + matrix[None, :, :]
    assert not (matrix[:, None, :] > detours + 1e-8).any()
    left, right = np.indices(matrix.shape).reshape(2, -1)
    assert_array_equal(metric.paired(table[left], table[right]), matrix.ravel())
    assert_array_equal(metric.pairwise(table[-1:], table[1:]), matrix[-1:, 1:])


def in_kilometres(a, b):
    """Among places that span the whole Earth, so that none is capped."""
    world = make_table({"lat": [0.0] * 4, "lon": [-90.0, 0.0, 90.0, 180.0]})
    one, other = (dict(zip(PAIR, each, strict=True)) for each in (a, b))
    return nk.Gower().fit(world).paired(one, other)[0] * kilometres((0, 0), (0, 180))


@pytest.mark.parametrize(
    ("a", "b", "distance"),
    [
        ((0, 179.9), (0, -179.9), 22.239),
        ((0, 359.9), (0, 0.1), 22.239),
        ((89.9, 0), (89.9, 180), 22.239),
        ((-89.9, 90), (-89.9, -90), 22.239),
        ((51.5, 0), (51.50001, 0), 0.00111195),
        ((30, 20), (-30, -160), 20015.1),
        ((90, 0), (-90, 0), 20015.1),
    ],
)
def test_known_distances(a, b, distance):
    assert in_kilometres(a, b) == pytest.approx(distance, rel=1e-5)


@pytest.mark.parametrize(
    ("a", "b"), [((90, 0), (90, 77)), ((-90, 10), (-90, -99)), ((5, 180), (5, -180))]
)
def test_two_spellings_of_one_place_are_equal(a, b):
    assert in_kilometres(a, b) == 0


def test_the_span_of_a_table_across_the_date_line_is_its_own_width():
    islands = make_table({"lat": [0.0] * 3, "lon": [179.5, 179.9, -179.5]})
    assert_allclose(nk.Gower().fit(islands).pairwise(islands)[0], [0, 0.4, 1])


def test_the_span_of_a_wide_box_may_end_between_its_corners():
    corners = make_table({"lat": [11.25, -22.5], "lon": [0.0, 135.0]})
    distance = nk.Gower().fit(corners).pairwise(corners)[0, 1]
    span = kilometres((11.25, 0), (-15.7115, 135))
    assert distance == pytest.approx(kilometres(*corners.rows()) / span)
    assert distance < 1


def test_stand_ins_at_zero_do_not_squeeze_the_real_places():
    random = np.random.default_rng(0)
    city = {"lat": random.normal(47.6, 0.1, 200), "lon": random.normal(-122.3, 0.1, 200)}
    dirty = make_table({name: np.append(cells, [0] * 30) for name, cells in city.items()})
    clean = make_table(city)
    distances = nk.Gower().fit(dirty).pairwise(dirty)
    assert_array_equal(distances[:200, :200], nk.Gower().fit(clean).pairwise(clean))
    assert (distances[:200, 200:] == 1).all()


def test_a_place_has_one_weight_one_share_and_one_part():
    metric = nk.Gower().fit(HOMES)
    assert metric.kinds_ == {"lat": "place", "size": "numeric", "lon": "place"}
    assert metric.weights_ == {PAIR: 1, "size": 1}
    assert metric.shares().keys() == {PAIR, "size"}
    assert metric.explain(HOMES, HOMES[0]).columns == ["lat,lon", "size"]
    assert nk.Gower(weights="balanced").fit(HOMES).shares() == pytest.approx(
        {PAIR: 0.5, "size": 0.5}
    )


@pytest.mark.parametrize("metric_class", [nk.Gower, nk.CosineJaccard])
@pytest.mark.parametrize(
    ("weights", "weight"),
    [({PAIR: 3}, 3), ({"lon": 3}, 3), ({"lat": 0}, 0), ({"lat": 1, "lon": 2}, 3)],
)
def test_a_weight_goes_by_the_pair_or_by_either_name(metric_class, weights, weight):
    assert metric_class(weights=weights).fit(HOMES).weights_ == {PAIR: weight, "size": 1}


@pytest.mark.parametrize("kinds", [None, {PAIR: "place"}])
def test_a_clone_of_an_estimators_metric_gives_the_same_distances(kinds):
    fitted = nk.NearestNeighbors(1, nk.Gower(kinds, weights={PAIR: 3})).fit(HOMES).metric_
    assert_array_equal(clone(fitted).fit(HOMES).pairwise(HOMES), fitted.pairwise(HOMES))


def test_only_the_place_is_compared_if_the_remainder_is_ignored():
    metric = nk.Gower({PAIR: "place"}, remainder="ignore").fit(HOMES)
    assert metric.weights_ == {PAIR: 1}


def test_a_coordinate_has_no_log_scale():
    with refused(column="lat", setting="log"):
        nk.Gower(log=["lat"]).fit(HOMES)
