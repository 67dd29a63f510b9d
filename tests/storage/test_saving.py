import os
import stat
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from storage.specimens import SPECIMENS

import nearkin as nk
from nearkin.storage import archive, load_with_extras

X = np.arange(12.0).reshape(6, 2)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")


class OwnGower(nk.Gower):
    pass


def with_odd_name():
    return nk.Gower().fit(pd.DataFrame(X, columns=["a", object()]))


def with_later_function():
    return nk.NearestNeighbors().fit(X).set_params(metric=max)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nk.BourgainEmbedding(lambda a, b: abs(a - b)).fit([1, 2]), "is a function"),
        (
            lambda: nk.BourgainEmbedding(max).fit([1, 2]).set_params(metric=None),
            "cannot be saved",
        ),
        (with_later_function, "is a function"),
        (lambda: nk.WeightSearch(nk.NeighborFeatures(), Ridge()), "WeightSearch cannot be saved"),
        (lambda: Ridge().fit(X, X[:, 0]), "Ridge cannot be saved"),
        (lambda: make_pipeline(nk.LandmarkEmbedding(2)).fit(X), "Pipeline cannot be saved"),
        (lambda: OwnGower().fit(X), "OwnGower cannot be saved"),
        (lambda: nk.NearestNeighbors(metric=OwnGower()).fit(X), "OwnGower cannot be saved"),
        (with_odd_name, "cannot hold the object"),
        (lambda: "model.kin", "estimator comes first"),
    ],
)
def test_code_and_foreign_objects_are_refused(make, message, tmp_path):
    estimator = make()
    with pytest.raises(TypeError, match=message):
        nk.save(estimator, tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", SPECIMENS)
def test_an_unfitted_estimator_is_refused(name, tmp_path):
    with pytest.raises(NotFittedError, match="Call fit, and then save"):
        nk.save(SPECIMENS[name][0], tmp_path / "model")


def test_what_would_not_load_is_not_saved(tmp_path):
    embedding = nk.LandmarkEmbedding(2).fit(X)
    embedding.means_ = embedding.means_[1:]
    with pytest.raises(ValueError, match=r"would not load: model\.learned\.means must"):
        nk.save(embedding, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_extras(tmp_path):
    metric = nk.Gower().fit(X)
    path = str(tmp_path / "model")
    nk.save(metric, path)
    assert load_with_extras(path)[1] == {}
    extras = {"command": "é", "columns": [{"floats": 0, "shape": [1]}, {"tuple": None}, 0.1]}
    nk.save(metric, path, extras=extras)
    for bad, error in [([], TypeError), ({"a": X}, TypeError), ({"a": np.nan}, ValueError)]:
        with pytest.raises(error, match="extras must"):
            nk.save(metric, path, extras=bad)
    assert load_with_extras(path)[1] == extras


@pytest.mark.parametrize("error", [OSError("disk full"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(error, tmp_path, monkeypatch):
    def fail(descriptor):
        raise error

    path = tmp_path / "model"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        nk.save(nk.Gower().fit(X), path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_path_that_cannot_be_a_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        nk.save(nk.Gower().fit(X), tmp_path / "absent" / "model")
    with pytest.raises(OSError, match="is a folder"):
        nk.save(nk.Gower().fit(X), tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        nk.load(tmp_path / "absent")


@posix_only
def test_a_link_stays_a_link_and_a_private_file_private(tmp_path):
    real = tmp_path / "real"
    link = tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    nk.save(nk.Gower().fit(X), link)
    assert link.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o600
    assert nk.load(real).n_features_in_ == 2


def test_a_model_that_packs_beyond_the_limit_is_stored_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "ALWAYS_UNPACKED_BYTES", 1000)
    nk.save(nk.NearestNeighbors().fit(np.zeros((50_000, 2))), tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as packed:
        assert packed.getinfo("floats.npy").compress_type == zipfile.ZIP_STORED
    assert nk.load(tmp_path / "model").n_samples_fit_ == 50_000


def test_a_blend_around_the_users_model_is_refused(tmp_path):
    blend = nk.BlendRegressor(DummyRegressor(), weights="metric", cv=2)
    blend.fit(np.arange(20.0)[:, None], np.sin(np.arange(20)))
    with pytest.raises(TypeError, match="pickle"):
        nk.save(blend, tmp_path / "m.kin")
    with pytest.raises(ValueError, match="a model of your own"):
        nk.save(blend.set_params(estimator=None), tmp_path / "m.kin")
    assert not list(tmp_path.iterdir())
