"""The commands use text as Python does."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import nearkin as nk
from texts import addresses, job_titles, reviews


@pytest.fixture
def staff(nearkin):
    titles, pay = job_titles(360)
    notes, is_good = reviews(360)
    columns = {"title": titles, "note": notes, "address": addresses(360)}
    table = pl.DataFrame(columns | {"pay": np.round(pay + is_good, 3)})
    table[:300].write_csv("staff.csv")
    table[300:].drop("pay").write_csv("new.csv")
    return table


def test_predict_and_apply_give_pythons_result(nearkin, staff):
    nearkin("predict staff.csv new.csv --target pay --out a.parquet --save model.kin")
    nearkin("apply model.kin new.csv --out b.parquet")
    model = nk.BlendRegressor().fit(staff[:300].drop("pay"), staff["pay"][:300])
    assert set(model.metric_.kinds_.values()) == {"text"}
    for name in ("a.parquet", "b.parquet"):
        assert_allclose(pl.read_parquet(name)["kin_prediction"], model.predict(staff[300:]))
    # The first text that differs from row to row names the comparables, though it is compared.
    assert set(pl.read_parquet("a.parquet")["kin_comparable_1"]) <= set(staff["note"])


def test_columns_shows_what_a_target_changes(nearkin, staff):
    def kinds(options):
        lines = nearkin(f"columns staff.csv {options}").stdout.splitlines()
        return [line.split()[1] for line in lines if line.split()[0] in staff.columns[:3]]

    assert kinds("") == ["categorical", "text", "ignore"]
    assert kinds("--target pay") == ["text", "text", "text"]


@pytest.mark.filterwarnings("ignore::nearkin.TableWarning")
@pytest.mark.parametrize("declared", [{}, {"title": "categorical"}])
def test_the_report_evaluates_with_the_words(nearkin, staff, declared, monkeypatch):
    seen = []

    def refuse(table, y, metric, **parameters):
        seen.append({name: str(metric.kinds[name]) for name in ("title", "address")})
        raise ValueError("not evaluated")

    monkeypatch.setattr("nearkin.reporting.results.evaluate", refuse)
    options = "--kind title=categorical" if declared else ""
    nearkin(f"report staff.csv --target pay --layout mds --out page.html {options}")
    nk.report(staff[:300], "pay", metric=nk.Gower(declared), layout="mds")
    assert Path("page.html").exists()
    assert len(seen) == 2
    for kinds in seen:
        assert "text" in kinds["address"]
        assert declared.get("title", "text") in kinds["title"]
