"""Open and write model files by the documented format alone, with every checksum made good."""

import hashlib
import io
import json
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
from storage.specimens import HERE, fitted

import nearkin as nk


def kept(name):
    """The path of a specimen of format 1."""
    return HERE / "format-1" / f"{name}.kin"


@cache
def fresh(name):
    """The bytes of a specimen that is fitted and saved now."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.kin")
        nk.save(fitted(name), path)
        return path.read_bytes()


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(members, path, *, sign=True, method=zipfile.ZIP_STORED):
    if sign:
        manifest = json.loads(members["manifest.json"])
        manifest["sha256"] = {
            name: hashlib.sha256(data).hexdigest()
            for name, data in members.items()
            if name != "manifest.json"
        }
        members = {**members, "manifest.json": json.dumps(manifest).encode()}
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def opened(path):
    """The document, with each array in the place of its reference."""
    members = read_members(path)
    flat = {name: np.load(io.BytesIO(members[f"{name}.npy"])) for name in ("floats", "integers")}

    def resolve(entry):
        for name in flat.keys() & entry.keys():
            size = np.prod(entry["shape"], dtype=int)
            return flat[name][entry[name] : entry[name] + size].reshape(entry["shape"])
        return entry

    return json.loads(members["model.json"], object_hook=resolve)


def sealed(document, path, format_=1):
    """The inverse of `opened`."""
    flat = {"floats": [], "integers": []}

    def refer(array):
        name = "floats" if array.dtype.kind == "f" else "integers"
        flat[name] += array.ravel().tolist()
        return {name: len(flat[name]) - array.size, "shape": array.shape}

    members = {
        "manifest.json": json.dumps({"type": "nearkin model", "format": format_}).encode(),
        "model.json": json.dumps(document, default=refer).encode(),
        "floats.npy": npy(np.array(flat["floats"], "<f8")),
        "integers.npy": npy(np.array(flat["integers"], "<i8")),
    }
    return write_members(members, path)


def places(entry):
    """`(container, key)` for everything in a document, at any depth."""
    if isinstance(entry, dict | list):
        for key in entry if isinstance(entry, dict) else range(len(entry)):
            yield entry, key
            yield from places(entry[key])
