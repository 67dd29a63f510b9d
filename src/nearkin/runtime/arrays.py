"""Array types, and the guard against results that cannot fit in memory."""

from typing import Any, TypeAlias

import numpy as np
import psutil
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Array: TypeAlias = NDArray[Any]

_ALWAYS_FITS = 2**27  # below this, asking the system costs more than the work


def take_rows(matrix: Floats, rows: Array | slice) -> Floats:
    """`matrix[rows]`, which for positions is a few times slower than `take`."""
    is_positions = isinstance(rows, np.ndarray) and rows.dtype.kind == "i"
    return np.take(matrix, np.asarray(rows), axis=0) if is_positions else matrix[rows]


def require_memory(n_bytes: int, what: str, remedy: str) -> None:
    """Refuse at once what would otherwise end with the process being killed."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := psutil.virtual_memory().available):
        raise MemoryError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. {remedy}"
        )
