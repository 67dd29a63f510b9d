"""The same work on Dask, for tables that are too slow or too large for one machine."""

try:
    import dask.dataframe  # noqa: F401
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError(
        "Work on a cluster needs Dask, which is not installed. "
        'In a clone of nearkin, run: pip install ".[dask]"'
    ) from error

from nearkin.distributed.cluster import local_cluster
from nearkin.distributed.estimators import fit_transform, transform
from nearkin.distributed.neighbors import kneighbors

__all__ = ["fit_transform", "kneighbors", "local_cluster", "transform"]
