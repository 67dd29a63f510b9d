import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin as nk
from errors import refused


@pytest.fixture(scope="module")
def people():
    """Row 0 has a gross error, row 1 a role that its sex rules out, and row 2 a pay that is usual,
    but not at its age. Row 3 has a misspelt role."""
    random, n = np.random.default_rng(0), 400
    age, is_male = random.integers(20, 65, n), random.random(n) < 0.5
    table = pd.DataFrame(
        {
            "age": age,
            "pay": 900 * age * random.lognormal(0, 0.05, n),
            "loan": random.lognormal(7, 0.6, n),
            "sex": np.where(is_male, "m", "f"),
            "role": np.where(
                random.random(n) < 0.4, "single", np.where(is_male, "husband", "wife")
            ),
            "town": random.choice(list("abcd"), n),
        },
        index=np.arange(n)[::-1],
    )
    table.iloc[0, 2] *= 100
    table.iloc[1, 3:5] = "f", "husband"
    table.iloc[2, :2] = 24, 52_000
    table.iloc[3, 4] = "hubsand"
    table.iloc[10::7, 1] = np.nan
    return table


@pytest.fixture(scope="module")
def detector(people):
    return nk.NeighborOutlierDetector().fit(people)


def test_both_sorts_of_odd_row_are_found_with_their_columns(people, detector):
    assert_array_equal(np.flatnonzero(detector.predict(people) < 0), [0, 1, 2, 3])
    new = detector.new_columns(people)
    assert new.index.equals(people.index)
    reasons = [set(row.dropna()) for _, row in new.iloc[:4, 1:].iterrows()]
    assert reasons == [{"loan"}, {"sex", "role"}, {"age", "pay"}, {"role"}]
    assert new.iloc[4:, 1].isna().mean() > 0.8


def test_the_parts_sum_to_the_score_and_a_missing_cell_has_none(people, detector):
    parts = detector.explain(people)
    assert_allclose(parts.sum(axis=1), -detector.score_samples(people))
    assert_array_equal(parts["pay"] == 0, people["pay"].isna())


def test_a_row_scores_alike_as_a_new_one_and_alone(people, detector):
    scores = detector.score_samples(people)
    assert_array_equal(detector.score_samples(people[:4][::-1]), scores[3::-1])
    without = nk.NeighborOutlierDetector().fit(people[4:])
    assert_array_equal(without.predict(people[:4]), -1)
    assert_allclose(without.score_samples(people[:3]), scores[:3], rtol=0.25)


def test_a_column_of_weight_zero_has_no_part(people):
    detector = nk.NeighborOutlierDetector(nk.Gower(weights={"loan": 0})).fit(people)
    assert not detector.explain(people)["loan"].any()
    assert detector.predict(people[:1]) == 1


def test_a_long_table_is_sampled(people, monkeypatch):
    monkeypatch.setattr("nearkin.cleaning.outliers._MAX_ROWS", 250)
    scores = nk.NeighborOutlierDetector().fit(people).score_samples(people)
    assert set(np.argsort(scores)[:4]) == {0, 1, 2, 3}


@pytest.mark.parametrize("cells", [{"x": [1.0]}, {"x": [2, 2, 2], "y": ["a", None, "a"]}])
def test_tiny_and_constant_tables(cells):
    table = pl.DataFrame(cells)
    detector = nk.NeighborOutlierDetector().fit(table)
    other = detector.score_samples(table.with_columns(x=9.0))
    assert np.isfinite(other).all()
    assert (other < detector.score_samples(table)).all()
    assert detector.new_columns(table.clear()).schema == detector.new_columns(table).schema


def test_refusals(people):
    with refused(setting="metric"):
        nk.NeighborOutlierDetector(nk.CosineJaccard()).fit(people)
    with refused(setting="contamination"):
        nk.NeighborOutlierDetector(contamination="auto").fit(people)


@parametrize_with_checks([nk.NeighborOutlierDetector()])
def test_estimator_checks(estimator, check):
    check(estimator)


def customers(random, n):
    """Six clean columns. Some towns are rare, and pay has a long tail."""
    age = random.integers(18, 81, n)
    shares = 1 / np.arange(1, 13)
    return pd.DataFrame(
        {
            "age": age,
            "pay": (random.lognormal(10, 0.5, n) * (1 + age / 80)).round(),
            "height": random.normal(170, 9, n).round(1),
            "town": random.choice(list("abcdefghijkl"), n, p=shares / shares.sum()),
            "plan": random.choice(list("abcd"), n),
            "member": random.random(n) < 0.3,
        }
    )


def ranks(table):
    """Each row's rank, from 0 for the oddest."""
    return nk.NeighborOutlierDetector().fit(table).score_samples(table).argsort().argsort()


@pytest.fixture(params=range(3))
def random(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize(("age", "n_wrong"), [(150, 1), (150, 60), (999, 60)])
def test_impossible_ages_come_first(random, age, n_wrong):
    table = customers(random, 1000)
    table.loc[: n_wrong - 1, "age"] = age
    assert ranks(table)[:n_wrong].max() < n_wrong


def stays(random, first_day):
    start = pd.Timestamp(first_day) + pd.to_timedelta(random.integers(1000, size=1000), "D")
    end = start + pd.to_timedelta(random.integers(1, 8, 1000), "D")
    table = customers(random, 1000).assign(start=start, end=end)
    table.loc[0, "end"] = start[0] - pd.Timedelta(days=200)
    return table


def test_an_end_before_its_start_comes_first_also_among_later_rows(random):
    table, later = stays(random, "2020"), stays(random, "2023")
    detector = nk.NeighborOutlierDetector().fit(table)
    assert detector.score_samples(table).argmin() == detector.score_samples(later).argmin() == 0
    assert np.mean(detector.predict(later) < 0) < 0.1


@pytest.mark.parametrize("n_wrong", [2, 4])
def test_a_few_large_fees_come_first(random, n_wrong):
    table = customers(random, 1000).assign(fee=np.where(np.arange(1000) < n_wrong, 500, 5))
    assert ranks(table)[:n_wrong].max() < n_wrong


def test_a_rare_flag_is_no_gross_error(random):
    table = customers(random, 1000).assign(flag=(np.arange(1000) < 4).astype(int))
    table.loc[4, "age"] = 150
    assert ranks(table)[4] == 0


@pytest.mark.parametrize(
    "pair",
    [
        {"sex": "f", "role": "husband"},
        {"age": 20, "years": 35},
        {"age": 22, "status": "retired"},
        {"height": 156, "weight": 88},
    ],
    ids=", ".join,
)
def test_rows_with_the_same_impossible_pair_do_not_hide_each_other(pair):
    random, n = np.random.default_rng(10), 4000
    table = customers(random, n)
    sex = random.choice(["f", "m"], n)
    more = {
        "sex": sex,
        "role": np.where(random.random(n) < 0.4, "single", np.where(sex == "f", "wife", "husband")),
        "years": ((table["age"] - 18) * random.random(n)).round(),
        "status": np.where(table["age"] > 64, "retired", random.choice(["work", "home"], n)),
        "weight": (0.9 * table["height"] - 80 + random.normal(0, 4, n)).round(1),
    }
    table = table.assign(**{name: more[name] for name in pair if name in more})
    table.loc[:9, list(pair)] = list(pair.values())
    assert ranks(table)[:10].max() < 20


def test_clean_columns_of_any_shape_are_about_as_odd():
    random, n = np.random.default_rng(0), 2000
    table = pd.DataFrame(
        {
            "flat": random.random(n),
            "normal": random.normal(size=n),
            "skewed": random.lognormal(0, 1.5, n),
            "heavy": random.standard_t(2, n),
            "mostly zero": random.exponential(size=n) * (random.random(n) < 0.1),
            "count": random.poisson(2, n),
            "label": random.choice(list("abcdefgh"), n),
        }
    )
    parts = nk.NeighborOutlierDetector().fit(table).explain(table)
    # About two cells of each tail should reach the ratio 100.
    assert ((parts > np.log1p(0.05 * 100)).sum() < 10).all()
    assert parts["label"].max() < 0.3


def test_a_two_among_zeros_and_ones_comes_first(random):
    table = customers(random, 1000).astype({"member": int})
    table.loc[0, "member"] = 2
    assert ranks(table)[0] == 0


@pytest.mark.parametrize("share", [0.02, 0.08])
def test_a_second_tariff_is_no_error(share):
    table = customers(np.random.default_rng(0), 1000)
    table["fee"] = np.where(table.index >= 1000 * (1 - share), 500, 5)
    table.loc[0, "age"] = 150
    assert ranks(table)[0] == 0


def test_a_value_beyond_a_gap_stands_out_of_a_long_tail(random):
    table = customers(random, 1000)
    table["debt"] = (random.lognormal(7, 0.7, 1000) * (random.random(1000) < 0.2)).round()
    table.loc[0, "debt"] = 3 * table["debt"].max()
    assert ranks(table)[0] == 0
