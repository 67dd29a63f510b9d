"""Files that are cut short, altered, foreign, newer or too large."""

import json
import pickle
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from storage.tampering import kept, npy, read_members, write_members

import nearkin as nk
from nearkin.storage import ModelFileError

MEMBERS = read_members(kept("neighbors"))
DOCUMENT = MEMBERS["model.json"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.kin"


def test_cut_short_anywhere(path):
    whole = kept("gower").read_bytes()
    for length in range(2, len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ModelFileError, match=r"model\.kin is damaged"):
            nk.load(path)


def test_a_changed_byte_is_refused_or_changes_nothing(path, tmp_path):
    whole = kept("gower").read_bytes()
    random = np.random.default_rng(0)
    n_refused = 0
    nk.save(nk.load(kept("gower")), tmp_path / "expected")
    for at in range(len(whole)):
        changed = bytearray(whole)
        changed[at] ^= int(random.integers(1, 256))
        path.write_bytes(changed)
        try:
            loaded = nk.load(path)
        except ModelFileError:
            n_refused += 1
        else:  # a zip has dates and other fields that nothing reads
            nk.save(loaded, path)
            assert path.read_bytes() == (tmp_path / "expected").read_bytes()
    assert n_refused > 0.8 * len(whole)


@pytest.mark.parametrize("name", ["model.json", "floats.npy", "integers.npy"])
def test_edited_and_zipped_again(name, path):
    edited = MEMBERS[name][:-9] + b"1" + MEMBERS[name][-8:]
    with pytest.raises(ModelFileError, match=f"{name} has changed since it was saved"):
        nk.load(write_members({**MEMBERS, name: edited}, path, sign=False))


def test_only_zipped_again(path):
    members = dict(reversed(MEMBERS.items()))
    assert nk.load(write_members(members, path, sign=False)).n_samples_fit_ == 24


@pytest.mark.parametrize("data", [b"", b"a,b\n1,2\n", pickle.dumps(nk.Gower()), npy(np.ones(3))])
def test_other_files(data, path):
    path.write_bytes(data)
    with pytest.raises(ModelFileError, match="is not a nearkin model"):
        nk.load(path)


@pytest.mark.parametrize(
    "members",
    [
        {},
        {"xl/workbook.xml": b"<workbook/>"},
        {"manifest.json": b'{"name": "an extension", "format": 2}'},
        {"manifest.json": b"[]"},
        {"manifest.json": b" " * 100_000},
    ],
    ids=range(5),
)
def test_other_zips(members, path):
    with pytest.raises(ModelFileError, match="is not a nearkin model"):
        nk.load(write_members(members, path, sign=False))


def test_a_newer_format_whatever_it_holds(path):
    manifest = {"type": "nearkin model", "format": 99, "written_by": "9.1"}
    members = {"manifest.json": json.dumps(manifest), "other.bin": b""}
    with pytest.raises(ModelFileError, match=r"format 99, saved by nearkin '9\.1'.*Upgrade"):
        nk.load(write_members(members, path, sign=False))


def _header(old, new):
    return MEMBERS["floats.npy"].replace(old, new, 1)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("floats.npy", npy(np.array([print], object)), "flat array of float64"),
        ("floats.npy", _header(b"<f8", b"<f4"), "flat array of float64"),
        ("floats.npy", _header(b"<f8", b">f8"), "flat array of float64"),
        ("floats.npy", _header(b"'shape': (", b"'shape':(9"), "flat array of float64"),
        ("floats.npy", MEMBERS["floats.npy"][:-3], "flat array of float64"),
        ("floats.npy", b"", "flat array of float64"),
        ("floats.npy", npy(np.zeros(3)), "a part of floats.npy"),
        ("integers.npy", npy(np.zeros((2, 2), int)), "flat array of int64"),
        ("model.json", DOCUMENT[:-5], "is damaged"),
        ("model.json", b"\xff\x00\x01", "is damaged"),
        ("model.json", b"[" * 200_000, "is damaged"),
        ("model.json", b"[]", "must be an object"),
        ("model.json", DOCUMENT.replace(b'"neighbors"', b'"os.system"'), "must be one of"),
        ("model.json", DOCUMENT.replace(b'{"integers":', b'{"integers":-1,"_":'), "`int` >= 0"),
        ("../other.py", b"", "must hold manifest.json"),
    ],
    ids=range(15),
)
def test_bad_members_with_good_checksums(name, data, message, path):
    with pytest.raises(ModelFileError, match=message):
        nk.load(write_members({**MEMBERS, name: data}, path))


def test_arrays_may_not_share_numbers(path):
    document = json.loads(DOCUMENT)
    learned = document["model"]["learned"]
    learned["rows"]["cells"]["floats"] = 0
    members = {**MEMBERS, "model.json": json.dumps(document).encode()}
    floats = np.zeros(np.prod(learned["rows"]["cells"]["shape"]))
    with pytest.raises(ModelFileError, match=r"weights must have a part of floats\.npy to itself"):
        nk.load(write_members({**members, "floats.npy": npy(floats)}, path))


def test_other_packing_methods(path):
    with pytest.raises(ModelFileError, match="stored or deflated"):
        nk.load(write_members(MEMBERS, path, method=zipfile.ZIP_BZIP2))


@pytest.mark.parametrize(("declared", "message"), [(None, "limit .* is 64 MiB"), (999, "damaged")])
def test_a_file_that_unpacks_too_far_is_not_unpacked(declared, message, path):
    members = {**MEMBERS, "integers.npy": bytes(65 << 20)}
    data = bytearray(write_members(members, path, method=zipfile.ZIP_DEFLATED).read_bytes())
    if declared:  # the size in the last entry of the zip's directory
        struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, declared)
        path.write_bytes(data)
    nk.load(kept("gower"))  # so that no import is counted
    tracemalloc.start()
    try:
        with pytest.raises(ModelFileError, match=message):
            nk.load(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
