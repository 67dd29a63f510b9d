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
    model = nk.NeighborClassifier(weights="metric", n_comparables=0)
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
    model = nk.NeighborRegressor(weights="metric", coverage=0.8, n_comparables=2)
    model.fit(train.drop("id", "price"), train["price"], labels=train["id"])
    assert_frame_equal(written(), model.new_columns(new), check_exact=True)
    assert written().columns[1:] == ["kin_low", "kin_high", "kin_comparable_1", "kin_comparable_2"]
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
