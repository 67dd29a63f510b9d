"""Damage with every checksum made good, which only the checks on the contents can find.

Kernels have no bounds checks. To see a miss as an IndexError, and try many more cases:

    NUMBA_BOUNDSCHECK=1 pytest tests/storage/test_validation.py --hypothesis-profile=thorough
"""

import copy
import io
import re
import warnings
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from storage.specimens import SPECIMENS, outputs
from storage.tampering import fresh, kept, opened, places, sealed

import nearkin as nk
from nearkin.modelling.ensemble import MEMBERS
from nearkin.storage import ModelFileError
from nearkin.storage.archive import FORMAT

VALUES = [None, True, -1, 0, 1, 3, 2**31, 2**63, 10**400, 0.0, -0.5, 1e308, np.nan, "", "x", "set"]
VALUES += ["numeric", "ordinal", "categorical", "ignore", "numbers", "gower", "mode", "estimate"]
VALUES += [[], [[]], {}, {"tuple": [[]]}, {"float": ["nan"]}, {"decimal": ["sNaN"]}]
FLOATS = [-1, -0.0, 0, 0.5, 1, 2, 3, 24, 1e9, 1e308, -1e308, 5e-324, np.nan, np.inf]
INTEGERS = [-1, 0, 1, 2, 3, 4, 10, 24, 2**31, 2**53 - 1, 2**63 - 1, -(2**63)]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "model.kin"


def specimen(name, format_):
    """A model's document as the first release saved it, or as it is saved now, and its format."""
    if format_ == 1 and kept(name).exists():
        return opened(kept(name)), 1
    return opened(io.BytesIO(fresh(name))), FORMAT


def put(at, value):
    def change(array):
        array = array.copy()
        array[at] = value
        return array

    return change


def first_removed(entry):
    return entry[1:]


def reversed_order(entry):
    return entry[::-1]


METRIC = "metric.learned"
TREND = "views.0.trend"
# Used columns: price, day, shop, size, stars, open, rare, tags, note. `columns` starts with id.
FAULTS = [
    ("gower", "columns.1.name", "day", "distinct names"),
    ("gower", "columns.1.name", [], "a column's name"),
    ("gower", "columns.1.kind", "number", "one of"),
    ("gower", "columns.1.levels", ["a"], "be empty"),
    ("gower", "columns.2.form", "", "one of"),
    ("gower", "columns.3.levels", ["a", "a", "b", "c"], "be distinct"),
    ("gower", "columns.3.levels", [None], "hold str, int"),
    ("gower", "columns.3.levels", [], "not be empty"),
    ("gower", "columns.5.levels", reversed_order, "ascend"),
    ("gower", "columns", lambda columns: columns[:1], "neither ignored nor empty"),
    ("gower", "summaries", first_removed, "have 9 entries"),
    ("gower", "summaries.0", None, "be an object"),
    ("gower", "summaries.0.values", reversed_order, "ascend"),
    ("gower", "summaries.0.values", put([0, -1], [-1e308, 1e308]), "overflows"),
    ("gower", "summaries.0.counts", put(0, 0), "hold 1 to"),
    ("gower", "summaries.0.counts", put(slice(None), 2**52), "count the column's cells"),
    ("gower", "summaries.2.counts", put(slice(None), 0), "count the column's cells"),
    ("gower", "summaries.3.values", put(-1, 3), "within the column's levels"),
    ("gower", "summaries.7.sample.members", put(-1, 4), "hold 0 to 3"),
    ("gower", "weights", put(0, -1), "nothing below 0"),
    ("gower", "weights", put(slice(None), 0), "All weights are zero"),
    ("gower", "missing", "auto", "one of"),
    ("neighbors", "rows.cells", lambda cells: cells[:0], "have a row"),
    ("neighbors", "rows.cells", put((0, 2), 4), "0 to 3 for column 'shop'"),
    ("neighbors", "rows.cells", put((0, 2), -1), "0 to 3 for column 'shop'"),
    ("neighbors", "rows.cells", put((0, 2), 0.5), "0 to 3 for column 'shop'"),
    ("neighbors", "rows.cells", put((0, 6), 2), "0 to 1 for column 'rare'"),
    ("neighbors", "rows.cells", put((0, 7), 99), "for column 'tags'"),
    ("neighbors", "rows.cells", put((slice(None), 0), np.nan), "count the column's cells"),
    ("neighbors", "rows.sets.members", reversed_order, "ascend within each set"),
    ("neighbors", "rows.sets.members", lambda members: members + 9, "known members"),
    ("neighbors", "rows.sets.starts", put(2, 20), "run from 0 to the end"),
    ("neighbors", "rows.sets.starts", lambda starts: starts[:2], "run from 0 to the end"),
    ("neighbors", f"{METRIC}.summaries.7", None, "be an object"),
    ("features", "targets", put(0, np.nan), "each row that has a target once"),
    ("features", "folds.order", put(slice(2), 0), "each row that has a target once"),
    ("features", "folds.rows", put(0, 3), "hold 0 to 2"),
    ("features", "folds.count", 10**9, "`int` <= 24"),
    ("features", "features", ["shares"], "one of"),
    ("features", "features", [], "one or more"),
    ("features", "neighbor_counts", [0], "`int` >= 1"),
    ("features", "out_of_fold", lambda values: values[:, 1:], "have the shape"),
    ("features", "views.0.weights", put(slice(None), 0), "not be all zero"),
    ("features", "views.0.nugget", -1.0, "`float` >= 0"),
    ("features", TREND, None, "be an object"),
    ("features", f"{TREND}.shapes", put(0, 6), "hold 0 to 5"),
    ("features", f"{TREND}.shapes", put(0, 3), "in set columns only"),
    ("features", f"{TREND}.columns", put(0, 9), "hold 0 to 8"),
    ("features", f"{TREND}.lows", put(slice(None), 1e300), "ramps that rise"),
    ("features", f"{TREND}.pairs", put((0, 0), 99), "hold 0 to"),
    ("features-groups", "targets", put(0, 3), "0 to 2 for the classes"),
    ("features-groups", "classes.labels", reversed_order, "ascend"),
    ("features-groups", "classes.labels", ["a", 1, 2], "not mix text in"),
    ("features-groups", "classes.type", "V8", "one of"),
    ("features-groups", "folds.groups.folds", put(0, 3), "hold 0 to 2"),
    ("features-groups", "views", first_removed, "have 3 entries"),
    ("features-groups", "out_of_fold", np.zeros((24, 11)), "be null with groups"),
    ("features-time", "learned_weights", True, "Gower only"),
    ("features-time", "folds.times.cutoffs", reversed_order, "ascend"),
    ("features-time", "folds.times.cutoffs", lambda times: times - 1, "end at the last time"),
    ("features-time", "folds.times.column.kind", "set", "one of"),
    ("features-time", f"{METRIC}.columns.2.name", "date", "have its time"),
    ("regressor", "features", ["estimate", "mean"], "the estimate alone"),
    ("classifier", "classes.labels", ["a", "b", "c", "d"], "have the shape"),
    ("landmarks", "width", 1, "`int` >="),
    ("landmarks", "rows.cells", put((0, 0), 1e9), "span the stored rows"),
    ("bourgain", "positions", reversed_order, "ascend"),
    ("bourgain", "subsets.members", put(-1, 8), "hold 0 to"),
    ("bourgain", "subsets.starts", lambda starts: np.append(0, starts), "each have a member"),
    ("clusters", "embedding.type", "clusters", "one of"),
    ("clusters", "labels", put(0, 9), "hold 0 to"),
    ("clusters", "typical_rows", reversed_order, "a row of each cluster"),
    ("clusters", "traits.0.0.relation", "near", "one of"),
]


@pytest.mark.parametrize(("name", "place", "change", "message"), FAULTS, ids=range(len(FAULTS)))
def test_each_rule(name, place, change, message, path):
    assert_refused(opened(kept(name)), 1, place, change, message, path)


def assert_refused(document, format_, place, change, message, path):
    *steps, key = (int(step) if step.isdigit() else step for step in place.split("."))
    entry = document["model"]["learned"]
    for step in steps:
        entry = entry[step]
    entry[key] = change(entry[key]) if callable(change) else change
    with pytest.raises(ModelFileError, match=f"is damaged: .*{re.escape(message)}"):
        nk.load(sealed(document, path, format_))


BOOSTER = "ensemble.bags.model.models.0"


@pytest.mark.parametrize(
    ("place", "change", "message"),
    [
        (f"{BOOSTER}.trees.children", put((0, 1), 0), "be later nodes"),
        (f"{BOOSTER}.trees.columns", put(0, 10**4), "hold -1 to"),
        (f"{BOOSTER}.trees.outputs", put(0, 1), "hold 0 to 0"),
        (f"{BOOSTER}.trees.starts", reversed_order, "rise"),
        (f"{BOOSTER}.trees.thresholds", put(0, np.nan), "finite"),
        (f"{BOOSTER}.encoder.steps", first_removed, "entries"),
        ("ensemble.bags.model.models", [], "not be empty"),
        ("ensemble.weights", dict.fromkeys(MEMBERS, 0.5), "add up to 1"),
        ("ensemble.test_splits", put(0, 2), "hold -1 to 1"),
    ],
)
def test_each_rule_of_a_blend(place, change, message, path):
    document, format_ = specimen("blend-regressor-long", FORMAT)
    assert_refused(document, format_, place, change, message, path)


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("known_rows", "out of fold"),
        ("n_jobs", 0),
        ("keep_columns", "no"),
        ("group_column", {"dict": []}),
        ("metric", {"type": "neighbors"}),
        ("cv", {"eval": ["1"]}),
        ("random_state", {"random_state": [[1] * 624, 10**6, 0, 0.0]}),
    ],
)
def test_parameters(parameter, value, path):
    document = opened(kept("features"))
    document["model"]["parameters"][parameter] = value
    with pytest.raises(ModelFileError, match=rf"model\.parameters\.{parameter}\S* must"):
        nk.load(sealed(document, path))


def invalid_versions(array, key):
    """The array with an extra axis, of the wrong type, out of range, and cut short."""
    is_float = array.dtype.kind == "f"
    yield array[None]
    yield np.zeros(array.shape, int if is_float else float)
    if array.size:
        yield np.full_like(array, np.inf if is_float else -1)
    if array.size and key not in ("labels", "prior_rows"):  # nothing else gives their number
        yield array[1:] if key == "starts" else array[..., :-1]


@pytest.mark.parametrize("format_", [1, FORMAT])
def test_every_array_is_checked(format_, path):
    # Views, summaries and specimens repeat each other, so one array stands for all that have its
    # model's type, its name and the same entries beside it. Short documents come last, and win.
    roles = {}
    names = [name for name in SPECIMENS if format_ == FORMAT or kept(name).exists()]
    for name in sorted(names, key=lambda name: -len(fresh(name))):
        document, _ = specimen(name, format_)
        if (name, format_) == ("regressor", 1):  # its predictions never used the times
            document["model"]["learned"]["folds"]["times"] = None
        nk.load(sealed(document, path, format_))
        for entry, key in places(document):
            if isinstance(entry[key], np.ndarray):
                beside = (each for each in entry if entry[each] is not None)
                role = document["model"]["type"], key, not entry[key].size, *beside
                roles[role] = document, entry, key
    for document, entry, key in roles.values():
        array = entry[key]
        for damaged in invalid_versions(array, key):
            entry[key] = damaged
            with pytest.raises(ModelFileError):
                nk.load(sealed(document, path, format_))
        entry[key] = array


def test_a_trend_that_would_overflow_is_refused(path):
    document, format_ = specimen("blend-regressor-long", FORMAT)
    trend = document["model"]["learned"]["views"][-1]["trend"]
    trend["coefficients"] = np.full_like(trend["coefficients"], 1e308)
    with pytest.raises(ModelFileError, match="no number larger than"):
        nk.load(sealed(document, path, format_))


def test_a_trend_on_extreme_scales_is_not_taken_for_damage(path):
    X = np.random.default_rng(0).random((300, 3))
    y = 1e60 * (X[:, 0] * X[:, 1] + X[:, 2])
    X *= [1e-100, 1e100, 1]
    model = nk.NeighborRegressor().fit(X, y)
    nk.save(model, path)
    np.testing.assert_array_equal(nk.load(path).predict(X / 2), model.predict(X / 2))


def test_an_altered_cell_does_not_reach_a_column_of_lists(path):
    document, format_ = specimen("imputer", FORMAT)
    expected = outputs(nk.load(sealed(document, path, format_)))["transform"]
    sets = document["model"]["learned"]["estimates"][7]["cells"]
    sets[sets.index(["u", "w"])] = 1
    found = outputs(nk.load(sealed(document, path, format_)))["transform"]
    assert repr(found) == repr(expected)


def damage(document, random):
    everything = list(places(document["model"]))
    arrays = [(entry, key) for entry, key in everything if isinstance(entry[key], np.ndarray)]
    entry, key = random.choice(random.choice([arrays, everything]))
    value = entry[key]
    way = random.randrange(4)
    if isinstance(value, np.ndarray) and value.size:
        value = value.copy()
        entry[key] = value
        new = random.choice(FLOATS if value.dtype.kind == "f" else INTEGERS)
        if way == 0:
            n_rows = random.randint(0, len(value) + 1)
            entry[key] = value[random.choices(range(len(value)), k=n_rows)]
        elif way == 1:
            value.flat[:] = new
        else:
            value.flat[random.randrange(value.size)] = new
    elif way == 0:
        del entry[key]
    elif way == 1:  # something that is valid elsewhere
        other, other_key = random.choice(everything)
        entry[key] = copy.deepcopy(other[other_key])
    else:
        entry[key] = copy.deepcopy(random.choice(VALUES))


@pytest.mark.parametrize("name", SPECIMENS)
@given(seed=st.integers(0, 2**32), format_=st.sampled_from([FORMAT, 1]))
def test_random_damage_is_refused_or_leaves_a_model_that_runs(name, path, seed, format_):
    document, format_ = specimen(name, format_)
    random = Random(seed)
    for _ in range(random.randint(1, 2)):
        damage(document, random)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # huge values overflow
        try:
            estimator = nk.load(sealed(document, path, format_))
        except ModelFileError:
            return
        try:
            outputs(estimator)
        except ValueError as error:  # a renamed column, say, which the table then lacks
            assert re.match("Column |The table lacks |n_neighbors must|radius must", str(error))  # noqa: PT017
