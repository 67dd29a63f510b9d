import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2
from sklearn.metrics import mutual_info_score

import nearkin as nk
from errors import refused
from nearkin.cluster import relevance
from nearkin.cluster.relevance import mutual_information

RANDOM = np.random.default_rng(0)
SIDE = RANDOM.integers(2, size=600)
TABLE = pd.DataFrame(
    {
        "spend": np.exp(2 * SIDE + RANDOM.normal(size=600)),
        "tags": [["all", "ab"[side]] for side in SIDE],
        "peaks": 8 * RANDOM.integers(3, size=600) + RANDOM.normal(size=600),
        "count": RANDOM.negative_binomial(1, 0.2, 600),
        "age": RANDOM.integers(20, 67, 600),
        "wild": np.append(1e7, RANDOM.normal(50, 5, 599)),
        "gender": RANDOM.choice(["f", "m"], 600),
    }
)


def uses(metric=None, emphasis=None, table=TABLE):
    fitted = nk.EmbeddedKMeans(1, metric, emphasis=emphasis).fit(table)
    return fitted.column_table().set_index("column")


@pytest.mark.parametrize("seed", range(5))
def test_mutual_information_against_one_pair_at_a_time(seed):
    random = np.random.default_rng(seed)
    codes = (
        random.integers(3, size=200) + random.integers([[1], [2], [2], [9]], size=(4, 200))
    ) % 5
    codes[random.random(codes.shape) < 0.2] = -1
    codes[3, :] = -1 if seed == 0 else codes[3]
    expected = np.zeros((4, 4))
    for i, j in zip(*np.nonzero(1 - np.eye(4)), strict=True):
        a, b = codes[[i, j]][:, (codes[[i, j]] >= 0).all(axis=0)]
        if len(a):
            critical = chi2.isf(0.05 / 4, (len(set(a)) - 1) * (len(set(b)) - 1))
            expected[i, j] = max(0, mutual_info_score(a, b) - critical / (2 * len(a)))
    assert expected.any()
    np.testing.assert_allclose(mutual_information(codes), expected, atol=1e-12)


def test_related_and_peaked_columns_count_and_skewed_ones_are_logged():
    found = uses()
    assert set(found.index[found["share"] > 0.1]) == {"spend", "tags", "peaks"}
    assert found["share"].sum() == pytest.approx(1)
    assert set(found.index[found["scale"] == "log"]) == {"spend", "count"}


def test_what_the_user_gives_is_obeyed():
    assert uses(nk.Gower(weights={"gender": 5}))["weight"].tolist() == [5] + [1] * 6
    assert np.ptp(uses(nk.Gower(weights="balanced"))["share"]) < 1e-9
    assert set(uses(nk.Gower(scale="range"))["scale"].dropna()) == {"linear"}
    assert set(uses(nk.Gower(scale="rank"))["scale"].dropna()) == {"rank"}
    assert uses(nk.Gower(log=["age"]))["scale"]["age"] == "log"
    shares = uses(emphasis={"gender": 2, "peaks": 0})["share"]
    assert (shares["gender"], shares["peaks"]) == pytest.approx((2 * shares["tags"], 0), 0.05)
    assert shares["age"] < 0.05
    assert uses(nk.Gower(weights={"age": 3}), {"age": 2})["weight"]["age"] == 6


def test_a_bad_emphasis_is_refused():
    with pytest.raises(ValueError, match="Did you mean"):
        uses(emphasis={"gendre": 2})
    with pytest.raises(ValueError, match="0 or more"):
        uses(emphasis={"age": -1})
    with refused(setting="emphasis"):
        uses(emphasis=3)
    with refused(column="age"):
        uses(nk.Gower({"age": "ignore"}), {"age": 2})


def test_a_wide_table_is_screened(monkeypatch):
    monkeypatch.setattr(relevance, "MAX_COLUMNS", 5)
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(600, 30))).add_prefix("noise")
    found = uses(table=noise.join(TABLE))
    assert np.count_nonzero(found["weight"]) == 5
    assert set(found.index[:3]) == {"spend", "tags", "peaks"}
