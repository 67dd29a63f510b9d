"""Files that earlier releases wrote. A failure here is mended in the code, never in the files."""

import hashlib
import json

import numpy as np
import polars as pl
import pytest
from scipy.special import logit
from storage.specimens import HERE, QUERY, RELEASED_FORMATS, outputs, savable_classes

import nearkin as nk
from nearkin.storage import archive, load_with_extras, migration
from nearkin.storage.archive import FORMAT

FILES = sorted(HERE.glob("format-*/*.kin"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_gives_the_outputs_of_its_day(path):
    estimator, extras = load_with_extras(path)
    assert extras == {"specimen": path.stem}
    found = outputs(estimator)
    recorded = json.loads((path.parent / "outputs.json").read_text())
    for name, expected in recorded[path.stem].items():
        if found[name].dtype.kind == "f":  # exp, log and fused products vary with the processor
            np.testing.assert_allclose(found[name], expected, rtol=1e-8, atol=1e-9, err_msg=name)
        else:
            assert found[name].tolist() == expected


@pytest.mark.parametrize("number", RELEASED_FORMATS)
def test_released_files_are_unchanged(number):
    digest = hashlib.sha256()
    for path in sorted(HERE.glob(f"*format-{number}/*")):
        digest.update(path.read_bytes())
    assert digest.hexdigest()[:16] == RELEASED_FORMATS[number]


def test_format_2_keeps_its_symmetric_ranges_also_beyond_its_numbers():
    far = QUERY.with_columns(pl.col("price") * 3)
    for name, expected in json.loads((HERE / "format-2-ranges.json").read_text()).items():
        found = nk.load(HERE / "format-2" / f"{name}.kin").predict_interval(far, 0.8)
        np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_a_predictor_of_format_2_has_contributions_but_nothing_of_its_folds():
    model = nk.load(HERE / "format-2" / "classifier.kin")
    log_odds = logit(model.predict_proba(QUERY).max(axis=1))
    np.testing.assert_allclose(model.contributions(QUERY).sum_horizontal(), log_odds)
    assert not hasattr(model, "cv_predictions_")
    with pytest.raises(nk.InputError, match="Fit it again"):
        model.predict_set(QUERY)
    with pytest.raises(nk.InputError, match="Fit it again"):
        model.new_columns(QUERY, y=["low"] * len(QUERY))


def test_every_format_and_type_is_kept():
    assert {path.parent.name for path in FILES} == {f"format-{n + 1}" for n in range(FORMAT)}
    newest = HERE.glob(f"format-{FORMAT}/*.kin")
    assert {type(nk.load(path)) for path in newest} == savable_classes()


@pytest.mark.parametrize("format_", RELEASED_FORMATS)
def test_a_file_passes_through_every_later_format_in_order(format_, monkeypatch):
    def first(document):
        document["extras"]["steps"] = ["first"]

    def second(document):
        document["extras"]["steps"].data.append("second")

    monkeypatch.setattr(archive, "FORMAT", FORMAT + 2)
    monkeypatch.setitem(migration.STEPS, FORMAT + 1, second)
    monkeypatch.setitem(migration.STEPS, FORMAT, first)
    _, extras = load_with_extras(HERE / f"format-{format_}" / "classifier.kin")
    assert extras["steps"] == ["first", "second"]
