"""Starting a cluster on this machine, and joining one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from distributed import Client, KilledWorker, LocalCluster
from distributed.system import MEMORY_LIMIT

from nearkin.runtime.checks import check_count
from nearkin.runtime.messages import InputError, Setting

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 10
# Dask runs a web server in every process even without a dashboard. It is left with no pages.
_NO_PAGES: dict[str, list[str]] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


@contextmanager
def local_cluster(
    n_workers: int,
    *,
    memory_limit: str | int = "auto",
    dashboard: bool = False,
    quiet: bool = False,
) -> Iterator[Any]:
    """Start worker processes of one thread each, listening on 127.0.0.1 only.

    Inside the `with` block all of Dask's work goes to them; leaving it stops them.

    Parameters
    ----------
    n_workers : int
        How many processes to start.
    memory_limit : str or int, default="auto"
        For each worker, as in "4GB". By default they share the machine's memory equally.
    dashboard : bool, default=False
        Whether to serve Dask's dashboard, at `client.dashboard_link`. It needs Bokeh.
    quiet : bool, default=False
        Whether to hide Dask's log of failed tasks and lost workers. Errors are still raised.

    Yields
    ------
    distributed.Client
        The client of the new cluster.

    See Also
    --------
    transform : Apply a fitted estimator to a Dask DataFrame.
    fit_transform : Fit neighbour features on the workers.
    kneighbors : Search a table that no single worker can hold.

    Notes
    -----
    Each worker imports the script that started it, so in a script call this only under
    `if __name__ == "__main__":`.

    Examples
    --------
    >>> from nearkin.distributed import local_cluster
    >>> with local_cluster(1) as client:
    ...     list(client.nthreads().values())
    [1]
    """
    n_workers = check_count("n_workers", n_workers)
    if memory_limit == "auto":
        memory_limit = MEMORY_LIMIT // n_workers
    with (
        dask.config.set({} if dashboard else _NO_PAGES),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            processes=True,
            host=_LOOPBACK,
            # By default the scheduler's web server takes every interface. The workers' use `host`.
            dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": dashboard},
            silence_logs=logging.CRITICAL if quiet else logging.WARNING,
            memory_limit=memory_limit,
            env={"POLARS_MAX_THREADS": "1"},  # Dask does the same for BLAS and OpenMP.
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def joined_cluster(scheduler: str) -> Any:
    """A client of the cluster at this address."""
    try:
        return Client(scheduler, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(
            Setting("scheduler", scheduler),
            ": no Dask scheduler answers there. Give its address as tcp://HOST:PORT, or start a "
            "cluster here with ",
            Setting("workers", "N"),
            ".",
        ) from error


@contextmanager
def large_models() -> Iterator[None]:
    """Send models without Dask's warning, and explain workers that die under them."""
    # The graph is large on purpose: scattered instead, a model could not be restored.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
        try:
            yield
        except KilledWorker as error:
            raise MemoryError(
                "Workers died again and again on the same work, most likely for lack of "
                "memory. Use fewer workers, each with more memory."
            ) from error
