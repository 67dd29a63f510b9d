"""Predictions hold on tables with slips, copies, noise and gaps."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.metrics import root_mean_squared_error as rmse

import nearkin as nk
from errors import warned
from nearkin.supervised.wild_targets import find_wild_rows
from nearkin.table.frames import Table

REGRESSORS = [nk.NeighborRegressor, nk.BlendRegressor]


def numbers(random, n_rows, n_columns):
    return pd.DataFrame(random.normal(size=(n_rows, n_columns))).add_prefix("x")


def prices(seed, n_rows):
    random = np.random.default_rng(seed)
    X = numbers(random, n_rows, 4)
    return X, np.exp(12 + 0.5 * X["x0"] + 0.3 * X["x1"] + random.normal(0, 0.25, n_rows)).to_numpy(
        copy=True
    )


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


# Wild targets


@pytest.mark.parametrize("kind", REGRESSORS)
def test_a_mistyped_price_is_named_and_moves_nothing(kind):
    X, y = prices(0, 1000)
    new, truth = prices(1, 1000)
    clean = kind().fit(X, y).predict(new)
    y[17] *= 1000
    with warned(match=r"\b17\b"):
        model = kind().fit(X, y)
    assert model.wild_rows_.tolist() == [17]
    predicted = model.predict(new)
    assert np.median(predicted / clean) == pytest.approx(1, abs=0.03)
    assert np.abs(predicted - truth).mean() < 1.05 * np.abs(clean - truth).mean()
    assert 0.87 < coverage(model, new, truth) < 0.93


def test_a_real_table_with_one_absurd_target():
    cars = nk.datasets.load_auto_mpg(library="pandas").sample(frac=1, random_state=0)
    X, y = cars.drop(columns=["mpg", "name"]), cars["mpg"].to_numpy(copy=True)
    clean = nk.NeighborRegressor().fit(X[:300], y[:300]).predict(X[300:])
    y[5] = 4e9
    with warned(match="row L5"):
        model = nk.NeighborRegressor().fit(X[:300], y[:300], labels=[f"L{i}" for i in range(300)])
    errors = [np.median(np.abs(each / y[300:] - 1)) for each in (clean, model.predict(X[300:]))]
    assert errors[1] < 1.1 * errors[0]


def test_a_wild_target_reaches_no_feature_not_even_its_own():
    X, y = prices(0, 400)
    clean = nk.NeighborFeatures().fit_transform(X, y)[:, 0]
    y[17] *= 1000
    with warned(match="position 17"):
        found = nk.NeighborFeatures().fit_transform(X, y)[:, 0]
    assert found[17] == clean[17]
    assert np.median(found / clean) == pytest.approx(1, abs=0.01)
    assert found.max() < 1.3 * clean.max()


@pytest.mark.parametrize("n_large", [3, 12])
def test_large_targets_that_a_column_explains_are_kept(n_large):
    X, y = prices(0, 600)
    X["segment"] = np.where(np.arange(600) < n_large, "firm", "home")
    y[:n_large] *= 1000
    model = nk.NeighborRegressor().fit(X, y)
    assert not len(model.wild_rows_)
    assert_allclose(np.log10(model.predict(X[:3])), np.log10(y[:3]), atol=0.5)


def test_claims_at_a_policy_limit_keep_their_mean():
    random = np.random.default_rng(0)
    X = numbers(random, 800, 3)
    y = np.where(np.arange(800) < 16, 100_000, random.gamma(2, 100, 800))
    model = nk.NeighborRegressor().fit(X, y)
    assert not len(model.wild_rows_)
    assert model.predict(numbers(random, 500, 3)).mean() == pytest.approx(y.mean(), rel=0.25)


def test_a_code_is_found_in_many_rows_of_a_long_table():
    random = np.random.default_rng(0)
    y = np.where(np.arange(50_000) < 1000, 999_999, random.normal(100, 10, 50_000))
    data = nk.NeighborFeatures().training_set(Table(numbers(random, 50_000, 2)), y, None, None)
    wild = find_wild_rows(data, random.permutation(50_000))
    assert_array_equal(data.target.values[wild], np.full(1000, 999_999))


def test_evaluate_leaves_a_wild_target_out():
    X, y = prices(0, 300)
    y[17] *= 1000
    with warned(match="position 17"):
        result = nk.evaluate(X, y, cv=2)
    assert result.n_rows == 299
    assert result.losses["linear"]["default"].mean() < np.delete(y, 17).std()


def test_a_code_in_several_rows_is_one_slip():
    X, y = prices(0, 1000)
    y[:10] = 99_999_999
    with warned(match="10 rows"):
        assert nk.NeighborRegressor(cv=2).fit(X, y).wild_rows_.tolist() == list(range(10))


HEAVY_TAILS = {
    "lognormal": lambda random, n: random.lognormal(0, 2, n),
    "claims": lambda random, n: random.pareto(1.5, n) * (random.random(n) < 0.1),
    "rare claims": lambda random, n: random.lognormal(0, 1, n) * (random.random(n) < 0.01),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", HEAVY_TAILS)
def test_a_real_heavy_tail_keeps_its_mean(name, seed):
    random = np.random.default_rng(seed)
    X, y = numbers(random, 1000, 3), HEAVY_TAILS[name](random, 1000)
    model = nk.NeighborRegressor().fit(X, y)
    assert not len(model.wild_rows_)
    assert model.predict(numbers(random, 1000, 3)).mean() == pytest.approx(y.mean(), rel=0.1)


def test_the_largest_town_may_have_the_largest_sales():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"people": random.lognormal(8, 2, 1000)})
    y = X["people"] * random.lognormal(0, 0.1, 1000)
    assert not len(nk.NeighborRegressor(cv=2).fit(X, y).wild_rows_)


# Noise


def noise_case(shape, is_classes, seed):
    """Training rows and new ones, of a random size and width, whose target is noise."""
    random = np.random.default_rng([seed, list(NOISE_SHAPES).index(shape)])
    n_cases, n_each, n_columns = (random.choice(options) for options in NOISE_SHAPES[shape])

    def make(n_cases, n_each):
        cases = np.repeat(np.arange(n_cases), n_each)
        X = numbers(random, n_cases, n_columns).assign(c=random.choice(list("abcde"), n_cases))
        X, y = X.iloc[cases], random.normal(size=n_cases)[cases]
        if shape == "groups":
            X = X.assign(group=cases, own=random.normal(size=len(cases)))
            y = y + random.normal(0, 0.2, len(cases))
        return X, (y > 0.3).astype(int) if is_classes else y

    return make(n_cases, n_each), make(1000, 1)


# The numbers of independent cases, of rows for each, and of columns.
NOISE_SHAPES = {
    "plain": ([80, 300], [1], [1, 4, 12]),
    "wide": ([100], [1], [200]),
    "copies": ([80, 150], [2, 4], [1, 4, 12]),
    "groups": ([30, 45], [3, 20], [1, 4, 12]),
}


@pytest.mark.filterwarnings("ignore::nearkin.TableWarning")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", NOISE_SHAPES)
@pytest.mark.parametrize("kind", [*REGRESSORS, nk.NeighborClassifier, nk.BlendClassifier])
def test_on_noise_no_predictor_is_much_worse_than_the_constant(kind, shape, seed):
    is_classes = kind not in REGRESSORS
    (X, y), (new, truth) = noise_case(shape, is_classes, seed)
    model = kind(group_column="group" if shape == "groups" else None).fit(X, y)
    constant = np.full(len(truth), y.mean())
    if is_classes:
        assert log_loss(truth, model.predict_proba(new)) < 1.05 * log_loss(truth, constant)
    else:
        assert rmse(truth, model.predict(new)) < 1.05 * rmse(truth, constant)


def test_columns_of_stores_do_not_explain_the_stores_noise():
    random = np.random.default_rng(0)
    stores = np.repeat(np.arange(45), 20)
    X = numbers(random, 45, 4).iloc[stores].assign(store=stores)
    y = random.normal(size=45)[stores] + random.normal(0, 0.1, 900)
    model = nk.NeighborRegressor(group_column="store").fit(X, y)
    predicted = model.predict(numbers(random, 1000, 4))
    assert predicted.std() < 0.2
    assert y.min() < predicted.min() <= predicted.max() < y.max()


def test_noise_columns_fade():
    random = np.random.default_rng(0)
    X = numbers(random, 1200, 103)
    y = np.sin(2 * X["x0"]) + X["x1"] + X["x2"] ** 2 + random.normal(0, 0.5, 1200)
    narrow, wide = (nk.NeighborRegressor().fit(each[:200], y[:200]) for each in (X.iloc[:, :3], X))
    assert rmse(y[200:], wide.predict(X[200:])) < 1.12 * rmse(y[200:], narrow.predict(X[200:]))
    shares = wide.metric_.shares()
    assert shares["x0"] + shares["x1"] + shares["x2"] > 0.6


def test_columns_that_matter_only_together_do_not_fade():
    random = np.random.default_rng(0)
    X = numbers(random, 1500, 30)
    y = np.sign(X["x0"] * X["x1"]) + X["x2"] + random.normal(0, 0.2, 1500)
    model = nk.NeighborRegressor().fit(X[:1000], y[:1000])
    assert rmse(y[1000:], model.predict(X[1000:])) < 0.65


# Copies


def with_gaps(X, random):
    return X.mask(np.eye(X.shape[1], dtype=bool)[random.integers(X.shape[1], size=len(X))])


COPIES = {
    "float32": lambda X, _: X.astype(np.float32).astype(float),
    "rounded": lambda X, _: X.round(2),
    "a missing cell": with_gaps,
}


def twice(copied):
    random = np.random.default_rng(0)
    X = numbers(random, 500, 5)
    return pd.concat([X, copied(X, random)]), np.tile(random.normal(size=500), 2)


@pytest.mark.parametrize("name", COPIES)
def test_a_near_copy_counts_as_an_exact_one(name):
    X, y = twice(COPIES[name])
    assert nk.NeighborRegressor().fit(X, y).cv_scores_["rmse"] > 0.95 * y.std()
    nearest = nk.NeighborFeatures(["nearest"], weights="metric").fit_transform(X, y)[:, 0]
    assert not (nearest == y).any()


def test_evaluate_finds_no_gain_in_rounded_copies():
    X, y = twice(COPIES["rounded"])
    result = nk.evaluate(X, y, cv=2)
    assert min(record["loss"] for record in result.records()) > 0.95 * y.std()


def loaded_twice():
    X, y = twice(lambda X, _: X)
    return X.assign(load=np.random.default_rng(1).integers(365, size=len(y))), y


@pytest.mark.parametrize("kind", REGRESSORS)
def test_records_that_were_loaded_twice_give_honest_scores_and_ranges(kind):
    X, y = loaded_twice()
    model = kind().fit(X, y)
    assert (model.loss_ if kind is nk.BlendRegressor else model.cv_scores_["rmse"]) > 0.95 * y.std()
    random = np.random.default_rng(2)
    new = numbers(random, 2000, 5).assign(load=random.integers(365, size=2000))
    assert coverage(model, new, random.normal(size=2000)) > 0.87


def test_evaluate_finds_no_gain_in_records_that_were_loaded_twice():
    X, y = loaded_twice()
    assert min(record["loss"] for record in nk.evaluate(X, y, cv=2).records()) > 0.95 * y.std()


def test_the_runs_of_a_designed_experiment_are_not_one_record():
    random = np.random.default_rng(0)
    mixes = np.repeat(np.arange(150), 4)
    X = numbers(random, 150, 5).iloc[mixes].assign(age=np.tile([3, 7, 28, 90], 150))
    y = random.normal(size=150)[mixes] + np.log(X["age"]) + random.normal(0, 0.05, 600)
    assert nk.NeighborRegressor().fit(X, y).cv_scores_["rmse"] < 0.6


def test_the_training_table_of_a_few_categories_gets_its_own_features_back():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.choice(list("abcde"), (1500, 3))).add_prefix("c")
    y = random.normal(size=1500)
    features = nk.NeighborFeatures(["estimate", "mean"])
    assert_array_equal(features.fit_transform(X, y), features.fit(X, y).transform(X))


# Entities


def panel(n_each):
    random = np.random.default_rng(0)
    customers = np.repeat(np.arange(55), n_each)
    X = numbers(random, 55, 3).iloc[customers].assign(own=random.normal(size=len(customers)))
    y = 2 * random.normal(size=55)[customers] + X["own"] + random.normal(0, 0.3, len(customers))
    return X.assign(customer=[f"c{each}" for each in customers]), y.to_numpy()


@pytest.mark.parametrize("n_each", [49, 50, 80])
def test_customers_with_many_rows_are_entities(n_each):
    with warned(column="customer", setting="group_column"):
        nk.NeighborFeatures(cv=2).fit(*panel(n_each))


def test_customers_are_found_without_their_identifier():
    X, y = panel(12)
    X = X.drop(columns="customer")
    with warned(setting="group_column"):
        assert nk.NeighborRegressor(cv=2).fit(X, y).entity_column_ in ("x0", "x1", "x2")
    result = nk.evaluate(X, y, cv=2)
    known, new = (each.losses["boosting"]["blend"].mean() for each in (result, result.new_entities))
    assert new > 2 * known


# Missing cells


def u_shaped(seed, n_rows):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"u": random.uniform(-2.5, 2.5, n_rows), "x": random.normal(size=n_rows)})
    return X, X["u"] ** 2 + X["x"] + random.normal(0, 0.3, n_rows)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_a_column_that_only_new_rows_lack_is_averaged_over(kind):
    model = kind().fit(*u_shaped(0, 1000))
    new, truth = u_shaped(1, 1000)
    new["u"] = np.nan
    predicted = model.predict(new)
    assert abs(np.mean(predicted - truth)) < 0.25
    assert rmse(truth, predicted) < 1.07 * (truth - new["x"]).std()
    assert coverage(model, new, truth) > 0.87


def test_averaged_rows_are_explained_saved_and_alike_in_any_batch(tmp_path):
    model = nk.NeighborRegressor(cv=2).fit(*u_shaped(0, 300))
    new = u_shaped(1, 6)[0].mask(np.eye(6, 2, dtype=bool))
    predicted = model.predict(new)
    assert_array_equal([model.predict(new[i : i + 1])[0] for i in range(6)], predicted)
    parts = model.explain(new).groupby("query")
    assert_allclose(parts["contribution"].sum() + parts["trend"].first(), predicted)
    nk.save(model, tmp_path / "model.kin")
    assert_array_equal(nk.load(tmp_path / "model.kin").predict(new), predicted)


# Ranges


@pytest.mark.parametrize("seed", range(14))
def test_a_target_that_is_mostly_zero_is_covered(seed):
    random = np.random.default_rng(seed)
    X = numbers(random, 2000, 3)
    y = random.lognormal(X["x0"] / 2) * (random.random(2000) < 0.1)
    assert coverage(nk.NeighborRegressor().fit(X[:600], y[:600]), X[600:], y[600:]) >= 0.88


def test_skewed_prices_miss_both_ends_of_their_range_alike():
    random = np.random.default_rng(0)
    X = numbers(random, 6000, 3)
    y = np.exp(12 + 0.3 * X["x0"] + random.normal(0, 0.6, 6000))
    low, high = nk.NeighborRegressor().fit(X[:2000], y[:2000]).predict_interval(X[2000:]).T
    assert 0.035 < np.mean(y[2000:] < low) < 0.065
    assert 0.035 < np.mean(y[2000:] > high) < 0.065


def test_a_noisy_group_gets_wider_ranges():
    random = np.random.default_rng(0)
    is_noisy = random.random(8000) < 0.15
    X = numbers(random, 8000, 4).assign(noisy=is_noisy)
    y = X["x0"] + X["x1"] + random.normal(0, np.where(is_noisy, 2, 0.4))
    model = nk.NeighborRegressor().fit(X[:2000], y[:2000])
    new = is_noisy & (np.arange(8000) >= 2000)
    assert coverage(model, X[new], y[new]) >= 0.88


# Real patterns that look like flaws


def test_the_orders_of_a_product_are_no_copies():
    random = np.random.default_rng(0)
    products = numbers(random, 60, 3).round(2).assign(product=[f"p{i}" for i in range(60)])
    ordered = random.integers(60, size=700)
    X = products.iloc[ordered].assign(day=random.integers(365, size=700))
    y = random.uniform(10, 100, 60)[ordered]
    with warned(match="product"):
        model = nk.NeighborRegressor().fit(X[:600], y[:600])
    assert rmse(y[600:], model.predict(X[600:])) < 1


def test_a_rare_gap_keeps_its_meaning():
    random = np.random.default_rng(0)
    X = numbers(random, 1500, 2)
    y = 10 + 2 * X["x0"].to_numpy() + random.normal(0, 0.3, 1500)
    X.loc[:13, "x0"] = np.nan
    y[:14] = random.normal(4, 0.3, 14)
    new = numbers(random, 20, 2).assign(x0=np.nan)
    assert nk.NeighborRegressor().fit(X, y).predict(new).mean() == pytest.approx(4, abs=0.5)


def test_a_gap_on_its_own_does_not_mean_what_a_missing_form_meant():
    random = np.random.default_rng(0)
    X = numbers(random, 1500, 3)
    y = 10 + 2 * X["x0"].to_numpy() + X["x1"].to_numpy() + random.normal(0, 0.3, 1500)
    X.loc[:59, ["x0", "x1"]] = np.nan
    y[:60] = random.normal(2, 0.3, 60)
    model = nk.NeighborRegressor().fit(X, y)
    new = numbers(random, 200, 3).assign(x0=np.nan)
    assert model.predict(new).mean() == pytest.approx(10, abs=0.5)
    assert model.predict(new.assign(x1=np.nan)).mean() == pytest.approx(2, abs=0.5)


def test_a_missing_column_that_acts_only_with_another_is_filled():
    random = np.random.default_rng(0)
    X = numbers(random, 1500, 3)
    X["twin"] = X["x0"] + random.normal(0, 0.3, 1500)
    y = (5 * X["x0"] * X["x1"] + 10 * X["x2"]).to_numpy() + random.normal(0, 0.3, 1500)
    new = X[1000:].assign(x0=np.nan)
    model = nk.NeighborRegressor().fit(X[:1000], y[:1000])
    refit = nk.NeighborRegressor().fit(X[:1000].drop(columns="x0"), y[:1000])
    assert rmse(y[1000:], model.predict(new)) < 1.1 * rmse(y[1000:], refit.predict(new))


def test_three_columns_that_matter_only_together_do_not_fade():
    random = np.random.default_rng(1)
    X = numbers(random, 1500, 20)
    truth = 2 * np.sign(X["x0"] * X["x1"] * X["x3"]) + X["x2"]
    y = truth + random.normal(0, 0.3, 1500)
    predicted = nk.NeighborRegressor().fit(X[:1000], y[:1000]).predict(X[1000:])
    assert rmse(truth[1000:], predicted) < 1.2  # Without the three it would be 2.
