import datetime as dt
import pickle
import subprocess
import sys
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from storage import specimens
from storage.specimens import CLASSES, KINDS, NUMBERS, QUERY, SPECIMENS, TRAIN, outputs
from storage.tampering import opened

import nearkin as nk
from nearkin.table.estimator import SAVED_TYPES
from tables import cases, make_table

fitted = cache(specimens.fitted)


@pytest.fixture(scope="module")
def reloaded(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.kin"

    def save_and_load(estimator):
        nk.save(estimator, path)
        return nk.load(path)

    return save_and_load


def assert_same_bits(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert (found[name].dtype, found[name].shape) == (values.dtype, values.shape), name
        if values.dtype == object:
            assert found[name].tolist() == values.tolist(), name
        else:
            assert found[name].tobytes() == values.tobytes(), name


def state(value):
    """Parameters and public attributes at any depth, in a form that can be compared."""
    if isinstance(value, BaseEstimator) or hasattr(value, "__dataclass_fields__"):
        names = getattr(value, "__dataclass_fields__", vars(value))
        # A loaded model lacks what only fit needs, so it is judged by its outputs.
        public = [name for name in names if name[0] != "_" and name not in ("model_", "estimate_")]
        return type(value), {name: state(getattr(value, name)) for name in public}
    if isinstance(value, dict):
        return {key: state(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [state(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, repr(value.tolist())
    return value


@pytest.mark.parametrize("name", SPECIMENS)
def test_comes_back_whole(name, reloaded):
    original = fitted(name)
    loaded = reloaded(original)
    assert state(loaded) == state(original)
    for table in (QUERY, TRAIN, TRAIN.to_pandas()):
        assert_same_bits(outputs(loaded, table), outputs(original, table))


@pytest.mark.parametrize("name", ["gower", "features-both", "clusters"])
def test_can_be_pickled_saved_and_fitted_again(name, tmp_path):
    nk.save(fitted(name), tmp_path / "first")
    loaded = pickle.loads(pickle.dumps(nk.load(tmp_path / "first")))
    nk.save(loaded, tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert_same_bits(outputs(clone(loaded).fit(TRAIN, SPECIMENS[name][1])), outputs(loaded))


def test_same_bits_in_a_new_process(tmp_path):
    for name in SPECIMENS:
        nk.save(fitted(name), tmp_path / name)
    script = (
        "import pickle, sys, nearkin; from storage.specimens import SPECIMENS, outputs\n"
        "found = {name: outputs(nearkin.load(f'{sys.argv[1]}/{name}')) for name in SPECIMENS}\n"
        "sys.stdout.buffer.write(pickle.dumps(found))"
    )
    command = [sys.executable, "-c", script, str(tmp_path)]
    run = subprocess.run(command, cwd=specimens.HERE.parent, stdout=subprocess.PIPE, check=True)
    found = pickle.loads(run.stdout)
    for name in SPECIMENS:
        assert_same_bits(found[name], outputs(fitted(name)))


def test_the_format_names_every_estimator_that_holds_no_other():
    assert set(SAVED_TYPES.values()) == specimens.savable_classes()


METRICS = st.builds(
    nk.Gower,
    scale=st.sampled_from(["auto", "range", "rank"]),
    missing=st.sampled_from(["auto", "skip", "expected"]),
) | st.builds(nk.CosineJaccard, numeric=st.sampled_from(["cosine", "chord", "euclidean"]))


@given(case=cases(), metric=METRICS, balanced=st.booleans())
def test_any_small_table(reloaded, case, metric, balanced):
    metric.set_params(kinds=case.kinds, weights="balanced" if balanced else case.weights)
    train = make_table(case.train)
    query = make_table(case.query)
    target = np.arange(len(train)) ** 2 + 0.01
    for estimator in (
        clone(metric),
        nk.NearestNeighbors(2, metric),
        nk.NeighborFeatures(("estimate", "mean"), metric=metric, cv=2),
        nk.LandmarkEmbedding(3, metric, n_landmarks=4),
        nk.BourgainEmbedding(metric, pool_size=3),
    ):
        estimator.fit(train, target)
        assert_same_bits(outputs(reloaded(estimator), query), outputs(estimator, query))


@pytest.mark.parametrize(
    "names",
    [
        ["", "é\n\ud800"],
        [0, 1],
        [7, 2**70],
        ["1", 1],
        [0.5, np.inf],
        [True, False],
        [b"\xff", Decimal("1.10")],
        [frozenset("a"), dt.time(1, 2)],
        [dt.date(2020, 1, 1), dt.timedelta(-1, 5, 7)],
        [np.int64(3), np.str_("a")],
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2)]),
        pd.date_range("2020", periods=2, tz="Europe/Paris"),
        pd.date_range("2020", periods=2, freq="ns"),
        pd.period_range("2020", periods=2, freq="Q"),
        pd.interval_range(0, 2),
    ],
    ids=lambda names: ascii(list(names)),
)
def test_column_names_of_any_type(names, reloaded):
    table = pd.DataFrame({"a": [1.0, 5, 2, 9], "b": ["x", "y", "x", "z"]})
    table.columns = names if isinstance(names, pd.Index) else pd.Index(names, dtype=object)
    metric = nk.Gower({names[1]: "categorical"}, {names[0]: 3})
    for original in (metric.fit(table), nk.NearestNeighbors(2, metric).fit(table)):
        loaded = reloaded(original)
        assert list(getattr(loaded, "metric_", loaded).kinds_) == list(names)
        assert state(clone(loaded)) == state(clone(original))
        assert_same_bits(outputs(loaded, table.iloc[:, ::-1]), outputs(original, table))


def test_labels_and_times_of_any_type(reloaded):
    days = [dt.date(2020, 1, day) for day in (3, 1, 2)]
    bands = pd.cut([1, 5, 9], 3)
    table = pd.DataFrame(
        {
            "mixed": pd.Series(["1", 1, np.inf], dtype=object),
            "large": pd.Series([2**70, 2**70 + 1, True], dtype=object),
            "days": days,
            "bands": bands,
            "wait": pd.to_timedelta([1, 2, 7], "h"),
            "clock": [dt.time(1), dt.time(5), None],
            "members": [{1, "a"}, set(), {2.5}],
            "nothing": [[], [], []],
        }
    )
    kinds = {"mixed": "categorical", "large": "categorical", "days": days}
    original = nk.Gower({**kinds, "bands": bands.categories}).fit(table)
    loaded = reloaded(original)
    assert repr(loaded.space_.schema) == repr(original.space_.schema)
    for metric in (loaded, clone(loaded).fit(table)):
        assert_same_bits(outputs(metric, table), outputs(original, table))


@pytest.mark.parametrize(
    "labels",
    [[False, True], [-1, 4, 9], [1.0, 2.0], ["é", "0"], [2**70, 3], [Decimal(1), Decimal(2)]],
    ids=str,
)
def test_classes_keep_their_type(labels, reloaded):
    target = np.array(labels * 12)[:24]
    original = nk.NeighborClassifier(nk.Gower(KINDS), cv=2).fit(TRAIN, target)
    loaded = reloaded(original)
    assert state(loaded.classes_) == state(original.classes_)
    assert loaded.explain(QUERY).equals(original.explain(QUERY))


def test_groups_given_to_fit_still_hide_a_row_from_its_group(reloaded):
    groups = np.arange(24) // 5
    original = nk.NeighborFeatures(metric=nk.Gower(KINDS))
    out_of_fold = original.fit_transform(TRAIN, NUMBERS, groups=groups)
    loaded = reloaded(original)
    assert np.array_equal(loaded.transform(TRAIN), out_of_fold)
    new = np.arange(len(QUERY))
    assert np.array_equal(
        loaded.transform(QUERY, groups=new), original.transform(QUERY, groups=new)
    )


def test_features_without_trends_or_stored_values(reloaded):
    original = nk.NeighborFeatures("shares", np.arange(1, 3), known_rows="new", keep_columns=True)
    table = TRAIN.drop("id")
    original.fit(table, CLASSES)
    assert reloaded(original).transform(table).equals(original.transform(table))


def test_arrays_and_tables_without_variety(reloaded):
    for array in (np.ones((1, 1)), np.ones((6, 2)), np.arange(12.0).reshape(6, 2)):
        for estimator in (nk.LandmarkEmbedding(), nk.EmbeddedKMeans(), nk.NeighborRegressor()):
            loaded = reloaded(estimator.fit(array, np.full(len(array), 0.5)))
            assert not hasattr(loaded, "feature_names_in_")
            assert_same_bits(outputs(loaded, array + 1), outputs(estimator, array + 1))


def test_a_random_state_goes_on_where_it_was(reloaded):
    original = nk.BourgainEmbedding(nk.Gower(KINDS), np.random.RandomState(4)).fit(TRAIN)
    assert reloaded(original).random_state.rand() == original.random_state.rand()


def test_parameters_set_after_fit_do_not_change_what_was_learned(reloaded):
    original = specimens.fitted("gower-ranked")
    loaded = reloaded(original.set_params(scale="range", missing="skip", weights=None))
    assert loaded.get_params() == original.get_params()
    assert_same_bits(outputs(loaded), outputs(fitted("gower-ranked")))


@pytest.mark.parametrize(
    ("output", "expected"),
    [(None, pd.DataFrame), ("default", np.ndarray), ("polars", pl.DataFrame)],
)
def test_set_output_is_kept_apart_from_the_global_setting(output, expected, reloaded):
    original = nk.LandmarkEmbedding(2, nk.Gower(KINDS)).set_output(transform=output).fit(TRAIN)
    with config_context(transform_output="polars"):
        loaded = reloaded(original)
    with config_context(transform_output="pandas"):
        assert type(loaded.transform(QUERY)) is expected


def test_summaries_that_the_rows_give_are_not_stored(tmp_path):
    nk.save(fitted("neighbors"), tmp_path / "model")
    summaries = opened(tmp_path / "model")["model"]["learned"]["metric"]["learned"]["summaries"]
    assert summaries[:7] == [None] * 7
    assert [set(each) for each in summaries[7:]] == [{"sample", "holes"}] * 2
