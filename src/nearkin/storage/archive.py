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
FORMAT = 3  # A new format needs a step in `migration.STEPS`.

# These limits stop a zip bomb. Later releases may raise them, and never lower them.
ALWAYS_UNPACKED_BYTES = 64 << 20
MAX_PACKING_RATIO = 100
_MAX_MANIFEST_BYTES = 1 << 16

_MANIFEST = "manifest.json"
_DOCUMENT = "model.json"
_CONTENTS = (_DOCUMENT, "floats.npy", "integers.npy")
_DTYPES = {"floats": np.dtype("<f8"), "integers": np.dtype("<i8")}
# The most memory that reading a member takes, for each of its bytes.
_MEMORY_PER_BYTE = {_DOCUMENT: 30, "floats.npy": 3, "integers.npy": 3}
# zipfile raises any of these for a damaged file.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, OverflowError)

Members = dict[str, bytes]


class ModelFileError(ValueError):
    """A file that is not a whole model of a format that this release knows.

    It is a `ValueError`. Its message names the file, and says whether that is damaged, is no model
    at all, is too large when unpacked, or needs a newer release of nearkin.

    See Also
    --------
    nearkin.load : Read a saved model, or raise this error.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import nearkin as nk
    >>> from nearkin.storage import ModelFileError
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "empty.kin")
    ...     path.touch()
    ...     try:
    ...         nk.load(path)
    ...     except ModelFileError:
    ...         print("This is not a model.")
    This is not a model.
    """


def pack(document: dict[str, Any]) -> Members:
    """The document as JSON, with each array moved to a flat one and a reference in its place."""
    pieces = {source: [np.empty(0, dtype)] for source, dtype in _DTYPES.items()}
    lengths = dict.fromkeys(_DTYPES, 0)

    def refer(array: Array) -> dict[str, Any]:
        source = {"f": "floats", "i": "integers"}[array.dtype.kind]
        start = lengths[source]
        pieces[source].append(array.ravel())
        lengths[source] += array.size
        return {source: start, "shape": array.shape}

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
    unpacked_size = sum(len(data) for data in members.values())
    with AtomicWriter() as writer, writer.add(path).open("wb") as file:
        _zip(members, file, zipfile.ZIP_DEFLATED)
        if unpacked_size > _unpacked_limit(file.tell()):
            # `read` would take a file that packs this well for a zip bomb.
            _zip(members, file, zipfile.ZIP_STORED)


def read(path: Path) -> tuple[Members, int]:
    """The members and their format, once the file has proved to be an unaltered model."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise _not_a_model(path)
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = _read_manifest(archive, path)
                _check_names(archive)
                _check_sizes(archive, path)
                members = {name: _read_member(archive, name) for name in _CONTENTS}
        except _ZIP_ERRORS as error:
            raise ValueError(f"its zip is cut short or unreadable ({error!s:.100})") from error
    for name, digest in _digests(members).items():
        if manifest["sha256"][name].data != digest:
            raise ValueError(f"{name} has changed since it was saved")
    return members, manifest["format"].integer(1)


def _read_manifest(archive: zipfile.ZipFile, path: Path) -> Node:
    if _MANIFEST not in archive.namelist():
        raise _not_a_model(path)
    if archive.getinfo(_MANIFEST).file_size > _MAX_MANIFEST_BYTES:
        raise _not_a_model(path)
    data = json.loads(_read_member(archive, _MANIFEST))
    if not isinstance(data, dict) or data.get("type") != SIGNATURE:
        raise _not_a_model(path)
    manifest = Node(data, Numbers({}), "manifest")
    found = manifest["format"].integer(1)
    if found > FORMAT:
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


def _check_names(archive: zipfile.ZipFile) -> None:
    expected = [_MANIFEST, *_CONTENTS]
    if sorted(archive.namelist()) != sorted(expected):
        raise ValueError(f"it must hold {', '.join(expected)} only")


def _check_sizes(archive: zipfile.ZipFile, path: Path) -> None:
    """Refuse a zip bomb, or a model too large for the memory, before anything is unpacked."""
    sizes = {name: archive.getinfo(name).file_size for name in _CONTENTS}
    total = sum(sizes.values())
    limit = _unpacked_limit(path.stat().st_size)
    if total > limit:
        raise ModelFileError(
            f"{path} unpacks to {total >> 20:,} MiB, and the limit for a file of its size is "
            f"{limit >> 20:,} MiB. nearkin saves no such file: use the model as it was saved."
        )
    needed = sum(size * _MEMORY_PER_BYTE[name] for name, size in sizes.items())
    require_memory(needed, f"Loading {path}", "Load it where there is more memory.")


def _unpacked_limit(file_size: int) -> int:
    return max(ALWAYS_UNPACKED_BYTES, MAX_PACKING_RATIO * file_size)


def _zip(members: Members, file: IO[bytes], method: int) -> None:
    file.seek(0)
    file.truncate()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            # A bare ZipInfo has a fixed date, so a model always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), data, method, compresslevel=1)


def _npy_header(dtype: np.dtype[Any], length: int) -> bytes:
    """The 128 bytes that start a .npy file. NumPy's own padding has changed between releases."""
    fields = f"{{'descr': '{dtype.str}', 'fortran_order': False, 'shape': ({length},), }}"
    # The magic string and version 1.0 come first, and then the length of the rest, which is 0x76.
    return b"\x93NUMPY\x01\x00\x76\x00" + fields.ljust(0x75).encode() + b"\n"


def _digests(members: Members) -> dict[str, str]:
    return {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}


def _not_a_model(path: Path) -> ModelFileError:
    return ModelFileError(
        f"{path} is not a nearkin model. Give a file that nearkin.save or --save wrote."
    )
