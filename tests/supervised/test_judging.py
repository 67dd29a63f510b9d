"""`evaluate`, `WeightSearch` and the splits that they share."""

import numpy as np
import polars as pl
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import nearkin as nk
from nearkin.supervised.splits import make_splits
from nearkin.table.frames import Table
from nearkin.table.schema import Schema

RANDOM = np.random.default_rng(0)
X = pl.DataFrame(RANDOM.random((300, 4)), schema=list("abcd"))
SIGNAL = np.sin(12 * X["a"].to_numpy()) + RANDOM.normal(size=300) / 5
NOISE = RANDOM.normal(size=300)
QUICK = nk.NeighborFeatures("mean", weights="metric")


def outcomes(result, variant="default"):
    return dict(result.table.filter(features=variant).select("model", "outcome").rows())


def test_a_gain_is_reported_and_noise_is_not():
    result = nk.evaluate(X, SIGNAL, cv=3)
    assert outcomes(result)["linear"] == "gain"
    assert "Linear: the features lower the RMSE by" in str(result)
    assert result.table["features"].to_list() == ["without", "plain", "default", "averaged"] * 2
    result = nk.evaluate(X, NOISE, cv=3)
    assert "gain" not in outcomes(result).values()
    assert "no measurable gain" in result.verdict


def test_mixed_columns_rare_classes_and_rows_without_a_target():
    mixed = X.with_columns(
        kind=pl.Series(RANDOM.choice(list("xyz"), 300)),
        tags=pl.Series([["p", "q"][: i % 3] for i in range(300)]),
        once=pl.Series([1.0] + [None] * 299),
    )
    y = ["only", None, *np.where(SIGNAL[2:] > 0, "up", "down")]
    with config_context(transform_output="pandas"):
        result = nk.evaluate(mixed, y, cv=2, max_rows=299)
    assert (result.loss_name, result.n_rows) == ("log-loss", 299)
    assert result.losses["linear"]["default"].mean() < result.losses["linear"]["without"].mean()


def test_the_users_estimator_sees_the_columns_and_the_features():
    labels = np.where(SIGNAL > 0, "up", "down")
    assert outcomes(
        nk.evaluate(X, labels, LogisticRegression(), features=nk.NeighborFeatures(cv=2))
    ) == {"estimator": "gain"}
    blind = make_pipeline(make_column_transformer(("passthrough", ["a"])), Ridge())
    assert (
        "does it drop the kin_ columns"
        in nk.evaluate(X.to_pandas(), SIGNAL, blind, features=QUICK).verdict
    )
    with pytest.raises(ValueError, match="predict_proba"):
        nk.evaluate(X, labels, SVC())


def test_copies_show_a_gain_only_without_their_groups():
    rows = np.tile(np.arange(60), 5)
    nearest = nk.NeighborFeatures("nearest", weights="metric")
    leaky = nk.evaluate(X[rows], NOISE[rows], Ridge(), features=nearest)
    honest = nk.evaluate(X[rows], NOISE[rows], Ridge(), features=nearest, groups=rows)
    assert outcomes(leaky)["estimator"] == "gain" != outcomes(honest)["estimator"]


@pytest.mark.parametrize(("group", "time"), [("g", None), (None, "t"), ("g", "t")])
def test_splits_respect_groups_and_time(group, time):
    groups, times = np.arange(300) % 17, RANDOM.integers(40, size=300)
    features = nk.NeighborFeatures(group_column=group, time_column=time)
    problem = features._read(Table(X.with_columns(g=groups, t=times)), NOISE, None)
    splits = make_splits(problem, np.arange(300), 4, seed=0)
    tested = np.concatenate([test for _, test in splits])
    assert len(splits) == 4
    assert len(set(tested)) == len(tested)
    for train, test in splits:
        assert not group or not set(groups[train]) & set(groups[test])
        assert not time or times[train].max() < times[test].min()


def test_too_few_rows_to_split():
    with pytest.raises(ValueError, match="cannot be split"):
        nk.evaluate(X.with_columns(t=1), SIGNAL, time_column="t")


@pytest.mark.parametrize("method", ["random", "optimize"])
def test_the_search_beats_equal_weights_and_encodes_once(method, monkeypatch):
    encodings, encode = [], Schema.encode
    monkeypatch.setattr(Schema, "encode", lambda *a: encodings.append(1) or encode(*a))
    search = nk.WeightSearch(QUICK, Ridge(), method, n_iter=15, cv=2).fit(X, SIGNAL)
    assert len(encodings) == 2  # for all the trials, and for the refit
    trials = search.trials_
    assert trials.row(0)[3:] == (1, 1, 1, 1)
    assert len(trials) == 15
    assert search.best_score_ == trials["score"].max() > trials["score"][0] + 0.2
    assert max(search.best_weights_, key=search.best_weights_.get) == "a"
    refitted = search.best_estimator_
    assert refitted["features"].metric_.weights_ == search.best_weights_
    assert refitted["features"].transform(X).columns == [*"abcd", "kin_mean_5"]
    assert refitted["model"].n_features_in_ == 5
    assert search.score(X, SIGNAL) > 0.6


def test_a_trial_scores_what_the_pipeline_would():
    # Every fold spans the same ranges, so scales from all rows equal those from a fold's.
    ends = X.with_columns(pl.all().round(1).clip(0.2, 0.8))
    features = nk.NeighborFeatures(metric=nk.Gower(scale="range"), cv=2)
    search = nk.WeightSearch(features, Ridge(), n_iter=2, cv=KFold(2), scoring="r2").fit(
        ends, SIGNAL
    )
    expected = cross_val_score(clone(search.best_estimator_), ends, SIGNAL, cv=KFold(2)).mean()
    assert search.best_score_ == pytest.approx(expected, abs=0.01)


def test_the_search_keeps_zero_weights_tries_the_given_ones_and_classifies():
    metric = nk.Gower(weights={"a": 10, "d": 0})
    features = nk.NeighborFeatures("shares", metric=metric)
    labels = np.where(SIGNAL > 0, "up", "down")
    search = nk.WeightSearch(features, LogisticRegression(), n_iter=3, cv=2, scoring="roc_auc")
    search.fit(X, labels, groups=np.arange(300) // 2)
    assert search.trials_.row(1)[3:] == pytest.approx((2.5, 0.25, 0.25))
    assert search.best_weights_["d"] == 0
    assert search.predict_proba(X).shape == (300, 2)
    assert set(search.predict(X)) == set(search.classes_) == {"up", "down"}
