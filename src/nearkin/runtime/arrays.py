"""Array types, blocks of rows, and the guard against results that cannot fit in memory."""

import ctypes
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import psutil
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Array: TypeAlias = NDArray[Any]

_CACHE_LINE = 64  # bytes
_ALWAYS_FITS = 2**27  # below this, asking the system costs more than the work
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# By controller, for cgroups v2 and v1: the limit, the use, and the file cache within that use.
_CGROUP_NAMES = {
    "": ("memory.max", "memory.current", "{}_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_{}_file"),
}


def take_rows(matrix: Floats, rows: Array | slice) -> Floats:
    """`matrix[rows]`, which for positions is a few times slower than `take`."""
    is_positions = isinstance(rows, np.ndarray) and rows.dtype.kind == "i"
    return np.take(matrix, np.asarray(rows), axis=0) if is_positions else matrix[rows]


def aligned_empty(shape: tuple[int, ...], dtype: type = np.uint16) -> Array:
    """An array that starts on a cache line, since a vector load across two costs double."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))  # `raw.ctypes` is slow
    return np.ndarray(shape, dtype, raw, -address % _CACHE_LINE)


def blocks(n_items: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` items that cover them all.

    No items give one empty block, so that a caller which joins its blocks' results has one.
    """
    starts = range(0, max(n_items, 1), size)
    return [slice(start, min(start + size, n_items)) for start in starts]


def require_memory(n_bytes: int, what: str, remedy: str) -> None:
    """Refuse at once what would otherwise end with the process being killed."""
    if n_bytes <= _ALWAYS_FITS:
        return
    free = _free_memory()
    if n_bytes > free:
        raise MemoryError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. {remedy}"
        )


def _free_memory() -> int:
    """psutil reports the host's memory, of which a container may be allowed only a part."""
    rooms = [int(psutil.virtual_memory().available)]
    for folder, (limit, use, cache) in _cgroups():
        with suppress(OSError, ValueError):  # no such group in view, or its limit is "max"
            room = int((folder / limit).read_text()) - int((folder / use).read_text())
            lines = (folder / "memory.stat").read_text().splitlines()
            counts = dict(line.split() for line in lines)
            cached = sum(int(counts.get(cache.format(age), 0)) for age in ("active", "inactive"))
            rooms.append(max(0, room + cached))
    return min(rooms)


def _cgroups() -> Iterator[tuple[Path, tuple[str, str, str]]]:
    """The process's control groups and their ancestors, any of which may set a limit."""
    with suppress(OSError):  # not Linux
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller in _CGROUP_NAMES:
                own = Path(group.lstrip("/"))
                for each in (own, *own.parents):
                    yield _CGROUP_ROOT / controller / each, _CGROUP_NAMES[controller]
