import numpy as np
import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.datasets import load_iris

import nearkin as nk

PREDICT = "predict train.csv new.csv --out out.parquet --weights metric"


def split(homes):
    train, new = homes[:50], homes[50:].drop("price")
    train.write_csv("train.csv")
    new.write_csv("new.csv")
    return train, new


def written(path="out.parquet"):
    return pl.read_parquet(path).select("^kin_.*$")


def test_the_spellings_of_a_class_are_merged_as_in_python_unless_they_are_exact(nearkin, homes):
    spellings = pl.Series(["dear", "Dear", "dear"] * 20)
    graded = homes.with_columns(
        grade=pl.when(pl.col("price") > 350).then(spellings).otherwise(pl.lit("cheap"))
    )
    train, new = split(graded)
    X, y = train.drop("id", "price", "grade"), train["grade"]
    model = nk.BlendClassifier(weights="metric", n_comparables=0)
    command = f"{PREDICT} --target grade --ignore price --comparables 0"
    nearkin(command)
    with pytest.warns(nk.TableWarning, match="such as 'Dear' with 'dear'"):
        assert model.fit(X, y).classes_.tolist() == ["cheap", "dear"]
    assert_frame_equal(written(), model.new_columns(new))
    assert model.score(X, y) == model.score(X, y.str.to_lowercase()) > 0.9
    nearkin(f"{command} --exact-labels")
    assert len(model.fit(X, y.cast(pl.Categorical)).classes_) == 3
    assert_frame_equal(written(), model.new_columns(new))


def test_it_writes_what_python_and_apply_give(nearkin, homes):
    train, new = split(homes)
    result = nearkin(f"{PREDICT} --target price --coverage 0.8 --comparables 2 --save m.kin")
    model = nk.BlendRegressor(weights="metric", coverage=0.8, n_comparables=2)
    model.fit(train.drop("id", "price"), train["price"], labels=train["id"])
    assert_frame_equal(written(), model.new_columns(new), check_exact=True)
    assert written().columns[1:4] == ["kin_low", "kin_high", "kin_comparable_1"]
    prices = dict(train["id", "price"].rows())
    assert written()["kin_comparable_2_target"].to_list() == [
        prices[name] for name in written()["kin_comparable_2"]
    ]
    assert f"on 50 rows: off by {model.cv_scores_['mae']:#.3g} on average" in result.stdout
    assert "should hold 80%" in result.stdout
    nearkin("apply m.kin new.csv --out again.parquet")
    assert_frame_equal(written("again.parquet"), written(), check_exact=True)


def test_classes_get_probabilities(nearkin, refused, homes):
    split(homes)
    line = f"{PREDICT} --target town --ignore price"
    assert "commonest class" in nearkin(f"{line} --comparables 0").stdout
    assert written().columns[1:] == [f"kin_probability_{town}" for town in ("Ayr", "Bath", "Cork")]
    assert "--target-type regression" in refused(f"{line} --coverage 0.9")


def test_rows_keep_their_numbers_when_some_lack_a_target(nearkin, homes):
    homes = homes.drop("id").with_columns(street=pl.int_range(60) // 4)
    homes[50, "size"], homes[50, "age"], homes[50, "town"] = homes.row(9)[:3]
    homes[3, "price"] = None
    split(homes)[1].drop("street").write_csv("new.csv")
    result = nearkin(f"{PREDICT} --target price --group street")
    assert "left out 1 training row without a target" in result.stderr
    assert "49 rows of unseen groups" in result.stdout
    assert written()[0, "kin_comparable_1"] == 10


def test_a_label_stays_text_in_a_spreadsheet(nearkin, homes):
    split(homes.with_columns(id="=" + pl.col("id")))
    nearkin("predict train.csv new.csv --target price --label id --weights metric --out out.csv")
    assert pl.read_csv("out.csv")["kin_comparable_1"].str.starts_with("'=h").all()


def test_few_rows_and_bad_options(nearkin, refused, homes):
    train, _ = split(homes)
    assert "--coverage must lie between" in refused(f"{PREDICT} --target price --coverage 90")
    assert "Ask for 0.9803 or less" in refused(f"{PREDICT} --target price --coverage 0.99")
    assert "limit is 100" in refused(f"{PREDICT} --target price --comparables 101")
    train[:6].write_csv("train.csv")
    assert "too few training rows" in nearkin(f"{PREDICT} --target price --label id").stderr
    assert "kin_low" not in written().columns


def test_species_that_are_coded_in_the_order_of_their_size_are_classes(nearkin):
    sizes, species = load_iris(return_X_y=True)
    pl.DataFrame(sizes).with_columns(species=species + 1).write_csv("train.csv")
    pl.DataFrame(sizes[::50]).write_csv("new.csv")
    nearkin(f"{PREDICT} --target species")
    assert written()["kin_prediction"].to_list() == [1, 2, 3]
    assert "kin_probability_2" in written()


def test_a_mistyped_target_is_named_by_its_row(nearkin, homes):
    train, _ = split(homes)
    train.with_columns(train["price"].scatter(4, 4_000_000)).drop("id").write_csv("train.csv")
    assert "4000000 (row 5)" in nearkin(f"{PREDICT} --target price").stderr


ALONE = "predict homes.csv --target price --weights metric --out out.parquet"


def test_one_file_shows_which_sales_were_mispriced(nearkin, homes):
    homes[7, "price"] = homes[7, "price"] * 1.5
    homes[20, "price"] = None
    homes.write_csv("homes.csv")
    result = nearkin(ALONE)
    assert "surprising:\n  row 8 (h7): " in result.stdout

    known = homes.drop_nulls()
    model = nk.BlendRegressor(weights="metric")
    model.fit(known.drop("id", "price"), known["price"], labels=known["id"])
    assert_frame_equal(written(), model.new_columns(homes, y=homes["price"]), check_exact=True)
    sold = written().filter(homes["price"].is_not_null())
    assert sold["kin_prediction"].to_list() == pytest.approx(model.cv_predictions_)
    assert sold["kin_residual"].abs().mean() == pytest.approx(model.cv_scores_["mae"])
    assert written()[20, "kin_prediction"] == model.predict(homes[20])[0]
    for slot in (1, 2, 3):
        assert (written()[f"kin_comparable_{slot}"] != homes["id"]).all()


def test_the_training_file_as_the_new_one_gives_what_it_gives_alone(nearkin, homes):
    nearkin(ALONE)
    alone = written()
    nearkin(ALONE.replace("homes.csv", "homes.csv homes.csv"))
    assert_frame_equal(written(), alone, check_exact=True)
    homes[::-3].write_csv("some.csv")
    nearkin(ALONE.replace("homes.csv", "homes.csv some.csv"))
    assert_frame_equal(written(), alone[::-3], check_exact=True)


def test_training_rows_without_their_targets_get_a_warning(nearkin, homes):
    train, _ = split(homes)
    assert "flatters" not in nearkin(f"{PREDICT} --target price --save m.kin").stderr
    assert "flatters" in nearkin("apply m.kin train.csv --out again.csv").stderr
    train.drop("price").write_csv("new.csv")
    assert "flatters" in nearkin(f"{PREDICT} --target price").stderr


def test_one_file_of_classes_names_the_rows_that_seem_mislabelled(nearkin, homes):
    sizes = np.where(homes["size"] > 110, "large", "small")
    wrong = homes["size"].arg_max()
    sizes[wrong] = "small"
    homes.drop("price").with_columns(kind=sizes).write_csv("homes.csv")
    shown = nearkin(ALONE.replace("price", "kind")).stdout
    assert f"surprising:\n  row {wrong + 1} (h{wrong}): small, predicted large" in shown
    assert "AUC 0.9" in shown


def test_with_times_only_later_rows_can_surprise(nearkin, homes):
    homes[50, "price"] = homes[50, "price"] * 1.5
    homes.with_columns(day=pl.int_range(60)).write_csv("homes.csv")
    shown = nearkin(f"{ALONE} --time day").stdout
    assert "60 rows of the training file" in shown
    assert "of 30 later rows are outside their range. The most surprising:\n  row 51 " in shown


def test_comparables_are_restricted_also_by_apply(nearkin, refused, homes):
    train, new = split(homes)
    nearkin(f"{PREDICT} --target price --same Town --before age --within size=40 --save m.kin")
    pairs = new.with_columns(written()).join(train, left_on="kin_comparable_1", right_on="id")
    assert 3 < len(pairs) == written()["kin_comparable_1"].count()
    assert (pairs["town"] == pairs["town_right"]).all()
    assert (pairs["age"] > pairs["age_right"]).all()
    assert (pairs["size"] - pairs["size_right"]).abs().max() <= 40
    nearkin("apply m.kin new.csv --out again.parquet")
    assert_frame_equal(written("again.parquet"), written(), check_exact=True)
    assert "--weight town=0" in refused(f"{PREDICT} --target price --same town --ignore town")
    assert "--before" in refused(f"{PREDICT} --target price --before town")


@pytest.mark.parametrize("files", ["homes.csv", "train.csv new.csv"])
def test_explain_writes_the_largest_contributions(nearkin, homes, files):
    split(homes)
    nearkin(f"{ALONE.replace('homes.csv', files)} --explain 5")
    sizes = written().select("^kin_contribution_.*$").to_numpy()
    assert sizes.shape[1] == 3
    assert (np.diff(np.abs(sizes)) <= 0).all()
    assert written()["kin_reason_1"].mode().to_list() == ["size"]
    total = written()["kin_baseline"].to_numpy() + sizes.sum(axis=1)
    assert total == pytest.approx(written()["kin_prediction"].to_numpy())


def test_a_workbook_shows_predictions_as_the_target_is_shown(nearkin, homes):
    train, _ = split(homes)
    prices = [f"${price * 1000:,.0f}" for price in train["price"]]
    train.with_columns(price=pl.Series(prices)).drop("id").write_csv("train.csv")
    nearkin("predict train.csv new.csv --target price --weights metric --explain 1 --out out.xlsx")
    names, first, *_ = openpyxl.load_workbook("out.xlsx").active.iter_rows()
    formats = {name.value: cell.number_format for name, cell in zip(names, first, strict=True)}
    for name in ("prediction", "low", "contribution_1", "comparable_1_target"):
        assert "$" in formats[f"kin_{name}"]
    assert "$" not in formats["kin_comparable_1"]


def test_rows_of_one_group_are_predicted_by_the_neighbours_alone(nearkin, homes):
    split(homes.with_columns(street=pl.lit("High")))
    assert "no row could be held out" in nearkin(f"{PREDICT} --target price --group street").stderr
    assert written()["kin_prediction"].is_finite().all()


def test_a_steady_rise_is_carried_on(nearkin):
    years = np.repeat(np.arange(2000, 2025), 4)
    pl.DataFrame({"year": years, "fee": 100.0 + 10 * (years - 2000)}).write_csv("train.csv")
    pl.DataFrame({"year": [2030]}).write_csv("new.csv")
    nearkin("predict train.csv new.csv --target fee --target-type regression --out out.parquet")
    assert written()[0, "kin_prediction"] == pytest.approx(400, abs=5)
