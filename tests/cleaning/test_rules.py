"""Fills keep what holds in the known rows."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin as nk
from errors import refused, warned

pytestmark = [
    pytest.mark.usefixtures("no_learning"),
    pytest.mark.filterwarnings("ignore:Read the text"),
]

N = 400
DAY = pd.Timedelta(days=1)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def table_of(random, **columns):
    return pd.DataFrame(
        {**columns, "noise": random.normal(size=N), "kind": random.choice(list("uvw"), N)}
    )


def hidden(table, **rows):
    """Without each named column's cells in its slice of the rows."""
    table = table.copy()
    for name, gap in rows.items():
        table[name] = table[name].mask(table.index.isin(table.index[gap]))
    return table


def fill(table, **parameters):
    return nk.NeighborImputer(**parameters).fit_transform(table)


def pairs(table, *names):
    return set(table[list(names)].dropna().itertuples(index=False))


@pytest.mark.parametrize("n_towns", [12, 120])
def test_a_town_lies_in_its_region(random, n_towns):
    town = random.integers(n_towns, size=N)
    whole = table_of(random, town=[f"t{n}" for n in town], region=[f"r{n % 4}" for n in town])
    table = hidden(whole, town=slice(60), region=slice(20, 80))
    filled = fill(table)
    known = pairs(table, "town", "region")
    has_known_town = filled["town"].isin({town for town, _ in known})
    assert has_known_town[:60].all()
    assert pairs(filled[has_known_town], "town", "region") == known


def test_a_pair_that_never_occurs_is_not_made(random):
    sex = random.choice(["f", "m"], N)
    role = np.where(random.random(N) < 0.3, "single", np.where(sex == "f", "wife", "husband"))
    table = hidden(table_of(random, sex=sex, role=role), sex=slice(100), role=slice(100))
    assert pairs(fill(table), "sex", "role") == pairs(table, "sex", "role")


@pytest.fixture
def stays(random):
    start = pd.Timestamp("2022-01-01") + random.integers(1000, size=N) * DAY
    return table_of(random, start=start, end=start + random.integers(1, 8, N) * DAY)


def test_a_stay_ends_after_it_starts(stays):
    table = hidden(stays, end=slice(40), start=slice(30, 60))
    table.loc[99, "end"] -= 200 * DAY  # One slip does not hide the rule.
    filled = fill(table)[:60]
    assert set((filled["end"] - filled["start"]) / DAY) <= set(range(1, 8))


def test_a_later_stay_gets_a_later_end_in_the_columns_own_writing(stays):
    written = stays.assign(
        **{name: stays[name].dt.strftime("%d %b %Y") for name in ("start", "end")}
    )
    new = written[:2].assign(start=["05 Mar 2031", "01 Jan 2031"], end=[None, "03 Jan 2031"])
    assert nk.NeighborImputer().fit(written).transform(new)["end"][0] == "09 Mar 2031"


@pytest.fixture
def orders(random):
    a, b = random.lognormal(3, 1, (2, N)).round(2)
    count = random.integers(0, 9, N)
    return table_of(
        random, a=a, b=b, total=(a + b).round(2), count=count, cost=(a * count * 1.2).round(2)
    )


@pytest.mark.parametrize("name", ["total", "b", "cost", "count"])
def test_sums_and_products_are_computed(orders, name):
    table = hidden(orders, **{name: slice(30)})
    table.loc[99, ["total", "cost"]] = 7.0
    assert_array_equal(fill(table)[name][:30], orders[name][:30])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sum_of_many_floats(random, dtype):
    parts = pd.DataFrame(random.normal(50, 10, (N, 6)).astype(dtype), columns=list("abcdef"))
    whole = table_of(random, **parts, total=parts.sum(axis=1))
    assert_allclose(fill(hidden(whole, total=slice(30)))["total"], whole["total"], rtol=1e-6)


def test_several_missing_terms_agree(orders):
    whole = orders.drop(columns=["count", "cost"])
    filled = fill(hidden(whole, a=slice(60), b=slice(20, 80), total=np.r_[:10, 50:90]))
    assert_allclose(filled["a"] + filled["b"], filled["total"])
    assert (filled[["a", "b"]] > 0).all(axis=None)


def test_one_deduction_leads_to_the_next(random):
    product = random.integers(20, size=N)
    price = 3.5 + product**2
    count = random.integers(1, 6, N)
    whole = table_of(
        random,
        product=product.astype(str).astype(object) + "x!",
        price=price,
        count=count,
        cost=price * count,
    )
    filled = fill(hidden(whole, price=slice(40), count=slice(40)))
    assert_array_equal(filled[["price", "count"]], whole[["price", "count"]])


def test_a_new_sum_is_written_like_its_column(orders):
    def euros(amounts):
        return [f"{1000 * each:_.2f} €".replace(".", ",").replace("_", ".") for each in amounts]

    whole = orders[["a", "b", "total"]].apply(euros)
    assert fill(hidden(whole, total=slice(30)))["total"].equals(whole["total"])


def test_rules_are_saved(stays, orders, tmp_path):
    table = hidden(stays.assign(**orders), end=slice(40), total=slice(40), cost=slice(40))
    imputer = nk.NeighborImputer(columns=["end", "cost"]).fit(table)
    nk.save(imputer, tmp_path / "a.kin")
    loaded = nk.load(tmp_path / "a.kin")
    pd.testing.assert_frame_equal(loaded.transform(table), imputer.transform(table))
    assert loaded.scores_ == imputer.scores_


@pytest.fixture
def survey(random):
    is_owner = random.random(N) < 0.45
    age = random.integers(5, 80, N)
    return table_of(
        random,
        owner=np.where(is_owner, "yes", "no"),
        mileage=np.where(is_owner & (np.arange(N) >= 30), random.integers(1e5, size=N), np.nan),
        age=age,
        pay=np.where(age >= 18, random.integers(5000, size=N), np.nan),
    )


def test_a_question_that_was_not_asked_is_filled_with_a_warning_or_left(survey, tmp_path):
    with warned(column="mileage", setting="inapplicable"):
        assert fill(survey).notna().all(axis=None)
    imputer = nk.NeighborImputer(inapplicable="leave").fit(survey)
    assert imputer.inapplicable_ == {"mileage": "'owner' is 'no'", "pay": "'age' is 5 to 17"}
    nk.save(imputer, tmp_path / "a.kin")
    filled = nk.load(tmp_path / "a.kin").transform(survey)
    assert_array_equal(filled["mileage"].isna(), survey["owner"] == "no")
    assert_array_equal(filled["pay"].isna(), survey["age"] < 18)


def test_a_filled_gate_agrees_with_the_answers(survey):
    filled = fill(hidden(survey, owner=slice(30, 90), age=slice(30, 90)), inapplicable="leave")
    assert_array_equal(filled["mileage"].isna(), filled["owner"] == "no")
    assert_array_equal(filled["pay"].isna(), filled["age"] < 18)


@pytest.mark.parametrize("share", [0.05, 0.5, 0.9])
def test_gaps_by_chance_or_of_a_whole_day_are_no_skips(random, share):
    table = pd.DataFrame(random.integers(15, size=(N, 6)), columns=list("abcdef"))
    table = table.mask(random.random(table.shape) < share)
    table["day"] = [dt.date(2024, 1, 1 + n % 10) for n in range(N)]
    table.loc[::10, "a"] = np.nan
    assert nk.NeighborImputer().fit(table).inapplicable_ == {}


def test_only_the_chosen_columns_are_filled_with_all_as_evidence(orders):
    table = hidden(orders, total=slice(30), noise=slice(30))
    filled = fill(table, columns="total", mark=True)
    assert_array_equal(filled["total"], orders["total"])
    assert filled["noise"].equals(table["noise"])
    assert set(filled["kin_filled"].dropna()) == {"total"}


def test_refusals(orders):
    with refused(column="totl", setting="columns"):
        fill(orders, columns=["totl"])
    with refused(column="a", setting="columns"):
        fill(orders, metric=nk.Gower({"a": "ignore"}), columns=["a"])
    with refused(setting="inapplicable"):
        fill(orders, inapplicable="skip")


def test_scores_are_those_of_the_gaps_as_they_occur(random, stays):
    town = random.integers(12, size=N)
    whole = stays.assign(town=[f"t{n}" for n in town], region=[f"r{n % 4}" for n in town])
    imputer = nk.NeighborImputer()
    apart = imputer.fit(hidden(whole, town=slice(40), region=slice(40, 80))).scores_
    assert list(apart) == list(whole)
    assert apart["region"]["error"] < 0.2
    assert apart["end"]["measure"] == "mean days off"
    assert 1 < apart["end"]["error"] < 3 < 200 < apart["end"]["baseline"] < 300
    assert_allclose(apart["noise"]["baseline"], np.sqrt(2 / np.pi), rtol=0.2)
    assert apart["noise"]["error"] > 0.95 * apart["noise"]["baseline"]
    together = imputer.fit(hidden(whole, town=slice(40), region=slice(40))).scores_
    assert together["region"]["error"] > 0.6


@pytest.mark.parametrize("step", [1, 10**15])
def test_long_codes_are_real_ones_and_fit_their_row(random, step):
    shop = random.integers(5, size=N)
    whole = pl.DataFrame(
        {"shop": [f"s{n}" for n in shop], "code": 123_456_789_012_345_678 + step * shop}
    )
    table = whole.with_columns(pl.when(pl.int_range(N) >= 40).then("code"))
    assert fill(table).equals(whole)


@pytest.mark.parametrize("n_visits", [2, 6])
def test_repeated_rows_make_no_rule_for_new_people(random, n_visits):
    def people(n):
        size = random.normal(size=n).round(4)
        income = (1000 * size + random.normal(0, 100, n)).round(2)
        return pd.DataFrame({"size": size, "income": income, "age": random.integers(20, 80, n)})

    known, new = people(80), people(100)
    imputer = nk.NeighborImputer().fit(pd.concat([known] * n_visits))
    filled = imputer.transform(new.assign(income=np.nan))
    assert (filled["income"] - new["income"]).abs().mean() < 200


def test_a_missing_code_and_its_region_agree(random):
    code = random.integers(60, size=N)
    table = table_of(random, code=code * 7.0, region=[f"r{n % 25}" for n in code])
    table = hidden(table, code=slice(40), region=slice(40))
    assert pairs(fill(table), "code", "region") == pairs(table, "code", "region")


def test_a_sum_gives_way_to_its_sign_and_its_type(random):
    a, b = random.integers(60, size=(2, N))
    table = pd.DataFrame({"a": a, "b": b, "total": a + b}, dtype="Int8")
    table.loc[0] = [50, None, 30]
    table.loc[1] = [90, 90, None]
    for given in (table, pl.from_pandas(table)):
        filled = fill(given)
        assert list(filled.dtypes) == list(given.dtypes)
        assert filled["b"][0] >= 0
        assert filled["total"][1] == (a + b)[2:].max()


def test_usual_cells_may_give_a_value_far_from_its_column(random):
    year, age = random.integers(2015, 2021, N), random.integers(18, 80, N)
    table = pd.DataFrame({"year": year, "age": age, "born": year - age}, dtype=float)
    new = pd.DataFrame({"year": [np.nan, 2030], "age": [40, np.nan], "born": [1990, 1990]})
    assert_array_equal(nk.NeighborImputer().fit(table).transform(new), [[2030, 40, 1990]] * 2)


def test_a_sum_in_a_short_table(orders):
    whole = orders[["a", "b", "total"]][:15]
    assert_array_equal(fill(hidden(whole, total=slice(3))), whole)


def test_a_term_that_is_mostly_zero(random, orders):
    discount = np.where(np.arange(N) % 25 == 0, random.integers(1, 10, N), 0)
    whole = orders.assign(discount=discount, total=(orders["total"] - discount).round(2))
    assert_array_equal(fill(hidden(whole, total=slice(60)))["total"], whole["total"])


def test_a_missing_gate_is_guessed_even_if_it_is_not_filled(survey):
    table = hidden(survey, owner=slice(30, 90))
    every = fill(table, inapplicable="leave")
    only = fill(table, inapplicable="leave", columns="mileage")
    assert only["mileage"].equals(every["mileage"])
    assert only["owner"].equals(table["owner"])


def test_a_column_may_have_two_gates(survey):
    table = survey.assign(mileage=survey["mileage"].mask(survey["kind"] == "u"))
    is_skipped = (table["owner"] == "no") | (table["kind"] == "u")
    assert_array_equal(fill(table, inapplicable="leave")["mileage"].isna(), is_skipped)


def test_a_few_of_many_gaps_make_no_skip(random):
    n = 2000
    table = pd.DataFrame({"level": np.arange(n) % 1000 / 10, "test": random.normal(size=n)})
    table.loc[(random.random(n) < 0.4) | (table["level"] > 99), "test"] = np.nan
    assert nk.NeighborImputer().fit(table).inapplicable_ == {}
