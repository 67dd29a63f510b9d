"""The container: a zip of a manifest, one JSON document and two flat arrays."""

import hashlib
import json
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np

from nearkin import __version__
from nearkin.runtime.arrays import Array, require_memory
from nearkin.runtime.atomic import AtomicWriter
from nearkin.runtime.state import Node, Numbers

SIGNATURE = "nearkin model"
FORMAT = 2

# Later releases may raise these limits, and never lower them.
ALWAYS_UNPACKED_BYTES = 64 << 20
MAX_PACKING_RATIO = 100
_MANIFEST_BYTES = 1 << 16

_MANIFEST, _DOCUMENT = "manifest.json", "model.json"
_DTYPES = {"floats": np.dtype("<f8"), "integers": np.dtype("<i8")}
_CONTENTS = (_DOCUMENT, "floats.npy", "integers.npy")
_MEMORY_PER_BYTE = (30, 3, 3)  # of each, at worst, while it is read
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, OverflowError)

Members = dict[str, bytes]


class ModelFileError(ValueError):
    """A file that is not a whole model of a format that this release knows."""


def pack(document: dict[str, Any]) -> Members:
    """The document as JSON, with each array moved to a flat one and a reference in its place."""
    pieces = {source: [np.empty(0, dtype)] for source, dtype in _DTYPES.items()}
    lengths = dict.fromkeys(_DTYPES, 0)

    def refer(array: Array) -> dict[str, Any]:
        source = {"f": "floats", "i": "integers"}[array.dtype.kind]
        pieces[source].append(array.ravel())
        lengths[source] += array.size
        return {source: lengths[source] - array.size, "shape": array.shape}

    text = json.dumps(document, default=refer, allow_nan=False, separators=(",", ":"))
    members = {_DOCUMENT: text.encode()}
    for source, dtype in _DTYPES.items():
        flat = np.concatenate(pieces[source], dtype=dtype)
        members[f"{source}.npy"] = b"".join([_npy_header(dtype, len(flat)), flat.data])
    return members


def unpack(members: Members) -> Node:
    """The inverse of `pack`."""
    arrays = {}
    for source, dtype in _DTYPES.items():
        data = members[f"{source}.npy"]
        # The header is compared, never parsed, so it can ask for neither objects nor memory.
        offset = len(_npy_header(dtype, 0))
        length, rest = divmod(len(data) - offset, dtype.itemsize)
        if rest or not data.startswith(_npy_header(dtype, length)):
            raise ValueError(f"{source}.npy must be a whole, flat array of {dtype.name}")
        arrays[source] = np.frombuffer(data, dtype, offset=offset)
    return Node(json.loads(members[_DOCUMENT]), Numbers(arrays))


def write(members: Members, path: Path) -> None:
    """Replace the file in one step, or leave it as it was."""
    manifest = {
        "type": SIGNATURE,
        "format": FORMAT,
        "written_by": __version__,
        "sha256": _digests(members),
    }
    members = {_MANIFEST: json.dumps(manifest, indent=1).encode(), **members}
    with AtomicWriter() as drafts, drafts.add(path).open("wb") as file:
        _zip(members, file, zipfile.ZIP_DEFLATED)
        if sum(map(len, members.values())) > _unpacked_limit(file.tell()):
            _zip(members, file, zipfile.ZIP_STORED)  # or `read` would refuse it


def read(path: Path) -> tuple[Members, int]:
    """The members and their format, once the file has proved to be an unaltered model."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise _foreign(path)
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = _read_manifest(archive, path)
                if sorted(archive.namelist()) != sorted([_MANIFEST, *_CONTENTS]):
                    raise ValueError(f"it must hold {_MANIFEST}, {', '.join(_CONTENTS)} only")
                _check_size([archive.getinfo(name).file_size for name in _CONTENTS], path)
                members = {name: _read_member(archive, name) for name in _CONTENTS}
        except _ZIP_FAULTS as error:
            raise ValueError(f"its zip is cut short or unreadable ({error!s:.100})") from error
    for name, digest in _digests(members).items():
        if manifest["sha256"][name].data != digest:
            raise ValueError(f"{name} has changed since it was saved")
    return members, manifest["format"].integer(1)


def _read_manifest(archive: zipfile.ZipFile, path: Path) -> Node:
    if _MANIFEST not in archive.namelist():
        raise _foreign(path)
    if archive.getinfo(_MANIFEST).file_size > _MANIFEST_BYTES:
        raise _foreign(path)
    data = json.loads(_read_member(archive, _MANIFEST))
    if not isinstance(data, dict) or data.get("type") != SIGNATURE:
        raise _foreign(path)
    manifest = Node(data, Numbers({}), "manifest")
    if (found := manifest["format"].integer(1)) > FORMAT:
        raise ModelFileError(
            f"{path} is a model of format {found}, saved by nearkin {data.get('written_by')!r:.40}."
            f" This is nearkin {__version__}, which reads up to format {FORMAT}. Upgrade nearkin."
        )
    return manifest


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    info = archive.getinfo(name)
    # Only with these methods, and a size to read, does zipfile stop at the size that is declared.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} must be stored or deflated")
    with archive.open(info) as member:
        return member.read(info.file_size)


def _check_size(sizes: list[int], path: Path) -> None:
    if sum(sizes) > (limit := _unpacked_limit(path.stat().st_size)):
        raise ModelFileError(
            f"{path} unpacks to {sum(sizes) >> 20:,} MiB, and the limit for a file of its size is "
            f"{limit >> 20:,} MiB. nearkin saves no such file: use the model as it was saved."
        )
    needed = sum(size * factor for size, factor in zip(sizes, _MEMORY_PER_BYTE, strict=True))
    require_memory(needed, f"Loading {path}", "Load it where there is more memory.")


def _unpacked_limit(file_size: int) -> int:
    return max(ALWAYS_UNPACKED_BYTES, MAX_PACKING_RATIO * file_size)


def _zip(members: Members, file: IO[bytes], method: int) -> None:
    file.seek(0)
    file.truncate()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():  # undated, so that a model always gives the same bytes
            archive.writestr(zipfile.ZipInfo(name), data, method, compresslevel=1)


def _npy_header(dtype: np.dtype[Any], length: int) -> bytes:
    """Spelt out here, since NumPy's own padding has changed between its releases."""
    fields = f"{{'descr': '{dtype.str}', 'fortran_order': False, 'shape': ({length},), }}"
    return b"\x93NUMPY\x01\x00\x76\x00" + fields.ljust(0x75).encode() + b"\n"


def _digests(members: Members) -> dict[str, str]:
    return {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}


def _foreign(path: Path) -> ModelFileError:
    return ModelFileError(
        f"{path} is not a nearkin model. Give a file that nearkin.save or --save wrote."
    )
