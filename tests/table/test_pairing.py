"""Which columns become a place, and how their cells are read."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin as nk
from errors import refused, warned
from places import PAIR
from tables import make_table

pytestmark = pytest.mark.filterwarnings("error::nearkin.TableWarning")

CITY = {"lat": [47.5, 47.6, 47.7], "lon": [-122.0, -122.4, -122.1]}
DECLARED = {PAIR: "place"}


def places(columns, kinds=None):
    return list(nk.Gower(kinds).fit(make_table(columns)).space_.schema.places)


@pytest.mark.parametrize(
    ("names", "found"),
    [
        ("long lat", ["lat long"]),
        ("LATITUDE Longitude", ["LATITUDE Longitude"]),
        ("Lattitude Longtitude", ["Lattitude Longtitude"]),
        ("startLat startLng", ["startLat startLng"]),
        ("lat1 lon2 lat2 lon1", ["lat1 lon1", "lat2 lon2"]),
        ("from_lat to_lat to_lon from_lon", ["from_lat from_lon", "to_lat to_lon"]),
        ("latitude lon lat longitude", ["lat lon", "latitude longitude"]),
        ("pickup_lat dropoff_lon", []),
        ("latency longevity", []),
        ("lat lon lng", []),
    ],
)
def test_places_are_found_by_their_names(names, found):
    columns = {name: [1.5, 2.5, 4.0] for name in names.split()}
    assert sorted(places(columns)) == sorted(tuple(pair.split()) for pair in found)


def test_a_place_is_found_in_every_library_and_in_text(frame):
    as_text = {name: [str(cell) for cell in cells] for name, cells in CITY.items()}
    with warned(match="as numbers"):
        metric = nk.Gower().fit(frame(as_text))
    assert metric.weights_ == {PAIR: 1}
    assert_array_equal(
        metric.pairwise(frame(CITY)), nk.Gower().fit(frame(CITY)).pairwise(frame(CITY))
    )


def test_any_two_columns_can_be_declared():
    array = np.column_stack([CITY["lon"], CITY["lat"]])
    named = make_table(CITY)
    distances = nk.Gower({(1, 0): "place"}).fit(array).pairwise(array)
    assert_array_equal(distances, nk.Gower().fit(named).pairwise(named))


@pytest.mark.parametrize(
    ("columns", "column"),
    [
        ({"lat": CITY["lon"], "lon": CITY["lat"]}, "lat"),
        ({**CITY, "lat": [47.5, 90.1, 47.7]}, "lat"),
        ({**CITY, "lon": [-122.0, -999.0, -122.1]}, "lon"),
        ({**CITY, "lon": [-122.0, 360.5, -122.1]}, "lon"),
    ],
)
def test_impossible_values_are_refused_if_declared_and_stay_numbers_if_not(columns, column):
    assert nk.Gower().fit(make_table(columns)).kinds_ == {"lat": "numeric", "lon": "numeric"}
    with refused(column=column, match="is no l"):
        places(columns, DECLARED)


def test_coerce_makes_impossible_values_missing_unless_all_are():
    kinds = {PAIR: {"kind": "place", "coerce": True}}
    table = make_table({**CITY, "lat": [47.5, 99.0, 47.7]})
    distances = nk.Gower(kinds).fit(table).pairwise(table)
    assert np.isnan(distances[0]).tolist() == [False, True, False]
    with refused(column="lat", match="latitude named first"):
        places({"lat": CITY["lon"], "lon": CITY["lat"]}, kinds)


@pytest.mark.parametrize(
    ("kinds", "match"),
    [
        ({("lon", "lat"): "place"}, "latitude first"),
        ({"lat": "place"}, "alone"),
        ({("lat", "lat"): "place"}, "two columns"),
        ({("lat", "lon", "size"): "place"}, "two columns"),
        ({("lat", "lng"): "place"}, "lacks"),
        ({PAIR: "place", "lat": "categorical"}, "two kinds"),
        ({PAIR: "place", ("lat", "size"): "place"}, "two kinds"),
        ({("lat", "town"): "place"}, "town"),
    ],
)
def test_declarations_that_cannot_be_met(kinds, match):
    with refused(match=match):
        places({**CITY, "size": [1, 2, 3], "town": ["Ash", "Elm", "Ash"]}, kinds)


@pytest.mark.parametrize(
    ("columns", "kinds"),
    [
        (CITY, {"lon": "numeric"}),
        (CITY, {"lon": "ignore"}),
        (CITY, {**DECLARED, "lon": "ignore"}),
        ({**CITY, "lon": [None] * 3}, None),
        ({**CITY, "lon": [None] * 3}, DECLARED),
    ],
)
def test_a_coordinate_without_its_partner_is_a_number(columns, kinds):
    assert nk.Gower(kinds).fit(make_table(columns)).kinds_["lat"] == "numeric"


def test_impossible_values_in_new_rows():
    train = make_table(CITY)
    bad = make_table({"lat": [47.5, -122.0], "lon": [-122.0, 47.5]})
    with refused(column="lat", match="row 1"):
        nk.NearestNeighbors(1, nk.Gower(DECLARED)).fit(train).kneighbors(bad)

    search = nk.NearestNeighbors(3).fit(train)
    with warned(column="lat", match="as missing"):
        distances, _ = search.kneighbors(bad)
    gone = make_table({"lat": [47.5, None], "lon": [-122.0, None]})
    assert_array_equal(distances, search.kneighbors(gone)[0])


@pytest.mark.parametrize("shifts", [(0, 360), (360, 0)])
def test_new_longitudes_are_encoded_as_the_training_tables_are(shifts):
    train, new = (make_table({**CITY, "lon": np.add(CITY["lon"], each)}) for each in shifts)
    space = nk.Gower().fit(train).space_
    assert_allclose(space.encode(new).values, train.to_numpy())


def test_an_estimator_points_out_stand_ins_at_zero():
    dirty = make_table({name: [*cells, 0.0, 0.0] for name, cells in CITY.items()})
    with warned(match="2 rows with 'lat,lon' at 0,0"):
        nk.NearestNeighbors(1).fit(dirty)
    metric = nk.Gower({PAIR: {"kind": "place", "holes": ["0"]}})
    space = nk.NearestNeighbors(1, metric).fit(dirty).metric_.space_
    assert np.isnan(space.encode(dirty).values[3:]).all()
    # Among places around it, the point is as real as any other.
    nk.NearestNeighbors(1).fit(make_table({"lat": [0.0, 0.0, 1.0], "lon": [0.0, 0.0, 2.0]}))


@pytest.mark.parametrize(
    ("names", "kind"),
    [(("late", "longe"), "numeric"), (("Lat", "Long_"), "place"), (("latDeg", "lonDeg"), "place")],
)
def test_a_word_for_a_coordinate_must_end(names, kind):
    table = make_table(dict(zip(names, ([1.5, 2.5], [3.5, 4.5]), strict=True)))
    assert set(nk.Gower().fit(table).kinds_.values()) == {kind}


def test_the_fitted_kinds_can_be_declared_again():
    table = make_table({"lat": [1.5, 2.5], "lon": [3.5, 4.5]})
    kinds = nk.Gower().fit(table).kinds_
    assert nk.Gower(kinds).fit(table).weights_ == {("lat", "lon"): 1}
