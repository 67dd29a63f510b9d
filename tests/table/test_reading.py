"""A frame's text is parsed, its labels are matched, and what would mislead is left out."""

import datetime as dt
import multiprocessing
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import nearkin as nk
from errors import refused, warned
from nearkin.table.numbers import parse_numbers
from tables import make_table

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.TableWarning")
RANDOM = np.random.default_rng(0)
N = 200
SIZE = RANDOM.normal(size=N)
NOISE = RANDOM.normal(size=N)


def first_row(cells, kind=None, query=None, library="polars"):
    train = make_table({"x": cells}, library)
    metric = nk.Gower(kind and {"x": kind}).fit(train)
    return metric.pairwise(train if query is None else make_table({"x": query}, library), train)[0]


def fitted(columns, metric=None):
    """The metric of an estimator, beside a column that is always compared."""
    return nk.NearestNeighbors(metric=metric).fit(pd.DataFrame(columns).assign(x=0.5)).metric_


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["1.5", "1.6", "99.5"], [0, 1 / 980, 1]),
        (["2024-01-01", "2024-01-02", "2024-01-11"], [0, 0.1, 1]),
        (["13/01/2024", "14/01/2024", "02/02/2024"], [0, 0.05, 1]),
        (["2023.01.15.", "2023. 01. 16.", "2023.01.25."], [0, 0.1, 1]),
        (["$615,000", "$616,000", "$625,000"], [0, 0.1, 1]),
        (["1.000,5 €", "1.001,5 €", "1.010,5 €"], [0, 0.1, 1]),
        (["5%", "6%", "15%", None], [0, 0.1, 1, np.nan]),
        (["1", "2", "11", "1", "2", "11", "?"], [0, 0.1, 1, 0, 0.1, 1, np.nan]),
        (["1", "2", "11"], [0, 0.1, 1]),
        (["23:00", "1:00", "11:00 am"], [0, 1 / 6, 1]),
        (["10:00", "14:00", "50:00"], [0, 0.1, 1]),
    ],
)
def test_text_that_holds_numbers_or_times_is_read_as_such(library, cells, wanted):
    assert_allclose(first_row(cells, library=library), wanted)


@pytest.mark.parametrize(
    "cells",
    [
        pd.Series(["10", "20", "30"] * 2),
        pd.Series(["10.0", "20.0", "30.0", ""] * 2),
        pd.Series(["01", "02", "11"]),
        pd.Series(["10", "20", "A1"]),
        pd.Series([7, "7", "A1"]),
        pd.Series(["1 year", "2 years", "3 years", "10+ years"] * 3),
        pd.Series(["1.5", "1.6", "99.5"], dtype="category"),
        pd.Series(["2024-01-01", "2024-01-02"], dtype="category"),
    ],
)
def test_codes_and_categories_stay_labels(cells):
    assert nk.Gower().fit(pd.DataFrame({"x": cells})).kinds_ == {"x": "categorical"}


def test_a_declared_kind_parses_text():
    assert_allclose(first_row(["1", "2", "11"] * 2, "numeric")[:3], [0, 0.1, 1])
    assert_allclose(first_row(["20240101", "20240102", "20240111"], "datetime"), [0, 0.1, 1])
    assert_allclose(first_row(["a;b", "b", "['a', 'b']"], "set"), [0, 0.5, 0])
    assert_allclose(first_row(["yes", "No", "Y"], "boolean"), [0, 1, 0])
    assert_allclose(first_row(["1.5", "1.6", "99.5"], "categorical"), [0, 1, 1])


def test_numbers_among_text_keep_their_values():
    assert_allclose(
        first_row([1.234, "2,234", "11,234", "0,5", "n/a"], library="pandas")[:2], [0, 1 / 10.734]
    )


@pytest.mark.parametrize(
    ("cells", "message", "notation", "second"),
    [
        (["01/01/2024", "02/01/2024", "11/01/2024"], "row 1.*could be", {"date_order": "day"}, 0.1),
        (["1,000", "2,000", "11"], "row 0.*could be", {"decimal": "comma"}, 0.1),
        (["1.5", "2.5", "11.5", "unknown"], "row 3: 'unknown'", {"holes": ["unknown"]}, 0.1),
        (["1.5", "2.5", "11.5", "#DIV/0!"], "not a number", {"coerce": True}, 0.1),
    ],
)
def test_what_is_in_doubt_is_refused_with_a_remedy_that_works(cells, message, notation, second):
    with refused(column="x", setting="kinds", match=message) as refusal:
        first_row(cells)
    kind = {"kind": "datetime" if "date_order" in notation else "numeric", **notation}
    assert f"kinds={{'x': {kind}}}" in str(refusal.value)
    assert first_row(cells, kind)[1] == pytest.approx(second)


def test_later_rows_follow_the_training_tables_notation():
    days = ["13/01/2024", "01/02/2024", "02/01/2024"]
    assert first_row(days, query=["01/02/2024"])[1] == 0
    assert first_row(days, query=[dt.date(2024, 2, 1)])[1] == 0
    assert first_row(["1.234", "2,5", "9"], query=["1.234"])[0] == 0
    assert first_row([1.5, 2.5, 9.0], query=["$1.50"])[0] == 0
    with refused(column="x", match="01/13/2024"):
        first_row(days, query=["01/02/2024", "01/13/2024"])
    with warned(column="x", match="percent"):
        assert first_row([0.25, 0.5], query=["25%"])[0] == 0
    with refused(column="x", match=r"€.*\$"):
        first_row(["$1.50", "$2"], query=["€1.50"])


def test_a_declared_missing_value_is_one_among_numbers_too():
    kind = {"kind": "numeric", "holes": ["-999"]}
    assert_allclose(first_row([1, 2, 11, -999], kind), [0, 0.1, 1, np.nan])


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(["{}", "${}", "{} €", "EUR {}", "{} kg"]),
)
def test_written_numbers_are_read_back_exactly(cents, marks, form):
    texts = [form.format(f"{n / 100:,.2f}".translate(str.maketrans(",.", marks))) for n in cents]
    readings, _ = parse_numbers(texts, np.ones(len(texts), np.int64))
    assert_array_equal(readings["point" if marks[1] == "." else "comma"], np.divide(cents, 100))


def test_a_number_and_its_text_are_one_label():
    assert_array_equal(first_row([7, "7", "A1"], "categorical", library="pandas"), [0, 0, 1])
    assert_array_equal(first_row(["10", "20", "A1"], query=[20, 10]), [1, 0, 1])
    assert_array_equal(first_row(["10", "20", "A1"], query=[30]), [1, 1, 1])
    assert_array_equal(first_row([10, 20], "categorical", query=["20.0"]), [1, 0])
    assert_array_equal(first_row(["007", "012"], query=[12]), [1, 0])


def test_a_new_spelling_is_the_label_that_is_known():
    assert_array_equal(first_row(["New York", "c12", "Straße"], query=[" NEW  YORK"]), [0, 1, 1])
    assert_array_equal(first_row(["New York", "c12", "Straße"], query=["C12"]), [1, 0, 1])
    assert_array_equal(first_row(["New York", "c12", "Straße"], query=["STRASSE"]), [1, 1, 0])
    assert_array_equal(first_row(["S", "L"], ["S", "M", "L"], query=["m "]), [0.5, 0.5])
    assert_array_equal(first_row([["a"], ["b"]], query=[["A", "a"]]), [0, 1])
    exact = {"kind": "categorical", "spellings": "exact"}
    assert_array_equal(first_row(["a", "b"], exact, query=["A"]), [1, 1])


def test_only_estimators_merge_spellings_and_a_category_keeps_them():
    towns = pd.DataFrame({"town": ["Paris", "PARIS ", "Paris", "4a", "4A"], "x": 0.5})
    apart = [False, True, False, True, True]
    assert_array_equal(nk.Gower().fit(towns).pairwise(towns)[0] > 0, apart)
    assert_array_equal(fitted(towns.astype({"town": "category"})).pairwise(towns)[0] > 0, apart)
    merged = fitted(towns).pairwise(towns) > 0
    assert_array_equal(merged[[0, 3]], [[0, 0, 0, 1, 1], [1, 1, 1, 0, 1]])


def test_labels_and_groups_that_were_upper_cased_since_fit_give_the_same_result():
    X = pd.DataFrame({"size": SIZE, "town": ["ash", "elm", "oak", "b2"] * 50})
    X["who"] = [f"c{i % 40}" for i in range(N)]
    shouted = X.assign(town=X["town"].str.upper(), who=X["who"].str.upper() + " ")
    features = nk.NeighborFeatures("mean", weights="metric", group_column="who").fit(X, NOISE)
    assert_array_equal(features.transform(shouted), features.transform(X))
    mixed = clone(features).fit_transform(
        X.assign(who=[*X["who"][:100], *shouted["who"][100:]]), NOISE
    )
    assert_array_equal(mixed, features.fit_transform(X, NOISE))
    clusters = nk.EmbeddedKMeans(3, random_state=0).fit(X[["size", "town"]])
    assert_array_equal(clusters.predict(shouted), clusters.labels_)


def test_a_word_is_missing_among_labels_if_the_numbers_use_it():
    table = pd.DataFrame({"land": ["NA", "ZA", "BW"], "n": ["1.5", "2", "3"]})
    assert list(nk.describe_columns(table)["missing"]) == [0, 0]
    assert list(nk.describe_columns(table.replace("3", "NA"))["missing"]) == [1, 1]


ROWS = np.arange(1, 1001)
KEPT = np.sort(RANDOM.choice(ROWS, N, replace=False))


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("n", ROWS[:N], "an identifier"),
        ("n", RANDOM.permutation(KEPT) + 10**6, "an identifier"),
        ("n", KEPT.astype(float), "an identifier"),
        ("n", KEPT.astype(str), "an identifier"),
        ("customerId", KEPT**3, "an identifier"),
        ("order_no", KEPT + 2**60, "an identifier"),
        ("code", [f"k{i}" for i in KEPT], "an identifier"),
        ("address", [f"{i} High St" for i in [*KEPT[:-4], *KEPT[:4]]], "different in nearly"),
        ("Unnamed: 0", [0, 1] * 100, "row labels"),
        ("kin_estimate", SIZE, "earlier run"),
        ("kin_residual", SIZE, "earlier run"),
        ("kin_contribution_1", SIZE, "earlier run"),
        ("kin__kin_mean_5", SIZE, "earlier run"),
    ],
)
def test_what_would_mislead_is_left_out_of_estimators_only(name, cells, reason):
    table = pd.DataFrame({name: cells})
    with warned(setting="kinds", match=f"'{name}'.*{reason}"):
        assert fitted(table).kinds_[name] == "ignore"
    own = nk.Gower().fit(table.assign(x=0.5)).kinds_[name]
    assert own != "ignore"
    assert fitted(table, nk.Gower({name: own})).weights_[name] == 1
    assert fitted(table, nk.Gower(weights={name: 2})).weights_[name] == 2
    assert fitted(table, nk.Gower(weights={(name, "x"): 2})).weights_[name] == 1
    assert nk.NearestNeighbors().fit(table).metric_.kinds_ == {name: own}


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("paid", RANDOM.choice(10**6, N, replace=False)),
        ("price_cents", KEPT + 1000),
        ("LivingArea", KEPT + 400),
        ("year", np.arange(1824, 2024)),
        ("t", 1_700_000_000 + np.arange(N)),
        ("t", 1_700_000_000_000 + KEPT),
        ("t", pd.date_range("2024-01-01", periods=N).strftime("%Y%m%d").astype(int)),
        ("dose", 5 * np.arange(N)),
        ("n", [*ROWS[: N - 1], 1]),
        ("n", ROWS[:49]),
        ("n", KEPT + 0.5),
        ("n", [f"{i} kg" for i in KEPT]),
        ("n", pd.date_range("2024-01-01", periods=N).astype(str)),
        ("model", [f"m{i % 150}" for i in range(N)]),
        ("kin_landmark_0", SIZE),
        ("kin_meaning", SIZE),
        (0, ROWS[:N]),
    ],
)
def test_measurements_with_distinct_values_stay(name, cells):
    assert fitted({name: cells}).weights_[name] == 1


def test_the_time_column_is_never_an_identifier():
    X = pd.DataFrame({"n": ROWS[:N], "size": SIZE})
    features = nk.NeighborFeatures("mean", weights="metric", time_column="n").fit(X, NOISE)
    assert features.metric_.kinds_["n"] == "numeric"


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (pd.Categorical(["2023", "2024"]), None),
        (["31/12/2023", "01/01/2024"], "ignore"),
        (["02/01/2024", "01/02/2024"], {"kind": "ignore", "date_order": "day"}),
        (["winter", "spring"], np.array(["winter", "spring"])),
    ],
)
def test_a_time_column_of_text_has_its_order(cells, kind):
    X = pd.DataFrame({"t": cells}).sample(N, replace=True, random_state=0).assign(size=SIZE)
    is_late = (X["t"] == cells[1]).to_numpy()
    features = nk.NeighborFeatures(
        "nearest", metric=nk.Gower({"t": kind}), weights="metric", time_column="t"
    )
    nearest = features.fit_transform(X, NOISE + 100 * is_late)[:, 0]
    assert np.isin(nearest[is_late], NOISE[~is_late]).all()


def test_an_id_that_follows_the_target_changes_no_verdict():
    """The table is sorted by its target, so the row's number gives it away."""
    X, y = pd.DataFrame({"size": SIZE}), np.sort(NOISE)
    features = nk.NeighborFeatures("mean", weights="metric", cv=2)
    with_id, without = (
        nk.evaluate(table, y, features=features, cv=2, random_state=0)
        for table in (X.assign(rownames=ROWS[:N]), X)
    )
    assert str(with_id) == str(without)


def test_a_target_of_prices_is_a_regression_and_a_fit_warns_once():
    prices = (500_000 + 50_000 * SIZE).round()
    X = pd.DataFrame({"id": ROWS[:N], "size": SIZE, "note": [f"a note {i}" for i in range(N)]})
    X["sold"] = pd.date_range("2024-01-01", periods=N).strftime("%d.%m.%Y")
    features = nk.NeighborFeatures("mean", weights="metric")
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = features.fit_transform(X, [f"${price:,.0f}" for price in prices])
        features.transform(X)
    ((category, message),) = ((each.category, str(each.message)) for each in caught)
    assert category is nk.TableWarning
    for told in ("target's text", "'sold' as dates", "{'id': 'numeric'}", "{'note': 'spelling'}"):
        assert told in message
    clean = X[["size"]].assign(sold=pd.date_range("2024-01-01", periods=N))
    assert_array_equal(found, features.fit_transform(clean, prices))


@pytest.mark.filterwarnings("error")
def test_a_clean_frame_gets_no_warning():
    nk.NearestNeighbors().fit(pd.DataFrame({"size": SIZE, "code": ["1", "2", "NA", "x"] * 50}))


def test_a_metric_that_is_handed_on_reads_any_part_of_the_table_the_same_way(tmp_path):
    table = pd.DataFrame({"id": ROWS[:N], "town": ["Ash", "ASH", "?", "Elm"] * 50, "x": 0.5})
    table["day"] = pd.date_range("2024-01-01", periods=N).strftime("%d/%m/%Y")
    table["size"] = ["1.234", "2.345", "1.111", "3.456", "?", "0,5", "7", "8"] * 25
    metric, part = fitted(table), table[:4]
    typed = pd.DataFrame({"town": ["Ash", "Ash", None, "Elm"], "x": 0.5, "day": range(4)})
    typed["size"] = [1234, 2345, 1111, 3456]
    wanted = fitted(typed).pairwise(typed)
    nk.save(metric, tmp_path / "metric")
    with warnings.catch_warnings(action="error"):
        for each in (metric, nk.load(tmp_path / "metric")):
            assert_allclose(clone(each).fit(part).pairwise(part), wanted)
            assert_allclose(fitted(part, each).pairwise(part), wanted)


@pytest.mark.parametrize("names", [[10, 20], pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])])
def test_kept_columns_whose_names_are_not_text_suit_the_next_step(names):
    X = pd.DataFrame(np.column_stack([SIZE, NOISE]), columns=names)
    features = nk.NeighborFeatures("mean", weights="metric", keep_columns=True)
    model = make_pipeline(features, Ridge()).fit(X, SIZE + NOISE)
    assert list(model[-1].feature_names_in_) == list(features.get_feature_names_out())


@pytest.mark.parametrize(
    ("output", "types"),
    [("pandas", [np.float64, np.int64]), ("polars", [pl.Float64, pl.Int64])],
)
def test_kept_columns_keep_their_types_in_another_library(frame, output, types):
    X = frame({"size": SIZE, "rooms": [1, 2] * 100, "town": ["Ash", "Elm"] * 100})
    features = nk.NeighborFeatures("mean", weights="metric", keep_columns=True)
    result = features.set_output(transform=output).fit_transform(X, NOISE)
    assert list(result.dtypes)[:2] == types
    assert list(result["town"]) == ["Ash", "Elm"] * 100


def _search(index, query, wanted):
    assert_array_equal(index.kneighbors(query)[1], wanted)
    assert_array_equal(clone(index).fit(query).kneighbors(query)[1], wanted)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reads_a_polars_frame():
    """Polars' own threads do not survive a fork."""
    rows = pl.int_range(3000, eager=True)
    table = pl.DataFrame({"town": "t" + (rows % 7).cast(str), "price": "$" + (rows % 90).cast(str)})
    table = table.with_columns(flag=rows % 2 == 0, kind=pl.col("town").cast(pl.Categorical))
    table = table.sort("town")
    index = nk.NearestNeighbors(2).fit(table)
    child = multiprocessing.get_context("fork").Process(
        target=_search, args=(index, table, index.kneighbors(table)[1])
    )
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
