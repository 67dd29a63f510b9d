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
