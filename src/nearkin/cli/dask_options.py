"""The options that send a command's work to a Dask cluster."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from nearkin.cli.frame import Shared
from nearkin.cli.options import panel_option
from nearkin.cli.terminal import show_notices, show_status
from nearkin.runtime.messages import FileError, quoted

_PANEL = "On a Dask cluster, for a folder of Parquet files"
_CONNECT_SECONDS = 10
_NO_GRAPH_WARNING = {"distributed.admin.large-graph-warning-threshold": "1PB"}


@dataclass(frozen=True)
class ClusterOptions:
    """A cluster to join, at `scheduler`, or else to start."""

    scheduler: str | None
    workers: int | None
    dashboard: bool

    @contextmanager
    def running(self) -> Iterator[None]:
        """Send Dask's work to the cluster meanwhile."""
        import dask
        from distributed import KilledWorker

        from nearkin.distributed import local_cluster

        with ExitStack() as stack:
            # The model is large on purpose: scattered instead, it could not be restored.
            stack.enter_context(dask.config.set(_NO_GRAPH_WARNING))
            if self.workers is None:
                client = stack.enter_context(self._join())
                if not client.nthreads():
                    show_notices(["the cluster has no workers yet; waiting for them."])
            else:
                started = local_cluster(self.workers, dashboard=self.dashboard, quiet=True)
                client = stack.enter_context(started)
            if self.dashboard:
                show_status(f"Dashboard: {client.dashboard_link}")
            try:
                yield
            except KilledWorker as error:
                raise MemoryError(
                    "Workers died again and again on the same work, most likely for lack of "
                    "memory. Use fewer workers, each with more memory."
                ) from error

    def _join(self) -> Any:
        from distributed import Client

        try:
            return Client(self.scheduler, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise FileError(
                f"--scheduler {quoted(self.scheduler, 80)}: no Dask scheduler answers there. Give "
                "its address as tcp://HOST:PORT, or start a cluster here with --workers N."
            ) from error


def _cluster_options(
    scheduler: Annotated[
        str | None,
        panel_option(_PANEL, "--scheduler", "ADDRESS", "Use this cluster, as in tcp://HOST:8786."),
    ] = None,
    workers: Annotated[
        int | None,
        panel_option(_PANEL, "--workers", "N", "Start N worker processes on this machine."),
    ] = None,
    dashboard: Annotated[
        bool, panel_option(_PANEL, "--dashboard", None, "With --workers, serve Dask's dashboard.")
    ] = False,
) -> ClusterOptions | None:
    if scheduler is not None and workers is not None:
        raise ValueError("--scheduler joins a cluster and --workers starts one. Keep one of them.")
    if dashboard and workers is None:
        raise ValueError("--dashboard is for a cluster that --workers starts. Add that option.")
    if workers is not None and workers < 1:
        raise ValueError(f"--workers needs a number of processes, 1 or more; not {workers}.")
    if scheduler is not None and not scheduler.strip():  # Dask would start a cluster of its own
        raise ValueError("--scheduler needs an address, as in tcp://HOST:8786.")
    if scheduler is None and workers is None:
        return None
    try:
        import_module("nearkin.distributed")
    except ImportError as error:
        raise ValueError(str(error)) from error
    return ClusterOptions(scheduler, workers, dashboard)


Cluster: TypeAlias = Annotated[ClusterOptions | None, Shared(_cluster_options)]
"""--scheduler, --workers and --dashboard; None without them."""

InputFileOrFolder: TypeAlias = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="A CSV, TSV, xlsx or Parquet file. On a cluster, a folder of Parquet files, which is "
        "written as a folder too.",
    ),
]


def check_inputs(cluster: ClusterOptions | None, *paths: Path | None) -> None:
    """Refuse a folder without a cluster, and a cluster without folders."""
    for path in filter(None, paths):
        if cluster is None and path.is_dir():
            raise FileError(
                f"{path} is a folder. Give a file, or add --workers N or --scheduler ADDRESS to "
                "work on a folder of Parquet files."
            )
        if cluster is not None and not path.is_dir():
            problem = "is not a folder" if path.exists() else "does not exist"
            raise FileError(
                f"{path} {problem}. A cluster works on folders of Parquet files; for one file, "
                "leave out --workers and --scheduler."
            )
