import importlib
import os
import sys
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
import pytest

import nearkin as nk
from nearkin.distributed import local_cluster, transform


def listening_hosts(client):
    """By process: this one, which holds the scheduler, and the workers that it started."""
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    return [
        {each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
        for process in processes
    ]


def page_status(client):
    address = f"http://127.0.0.1:{client.scheduler_info()['services']['dashboard']}/status"
    try:
        with build_opener(ProxyHandler({})).open(address) as page:
            return page.status
    except HTTPError as error:
        return error.code


def test_everything_listens_on_loopback_and_serves_no_page(client):
    assert listening_hosts(client) == [{"127.0.0.1"}] * 3
    assert page_status(client) == 404


def test_the_dashboard_is_on_loopback_too():
    with local_cluster(1, dashboard=True) as client:
        assert listening_hosts(client) == [{"127.0.0.1"}] * 2
        assert page_status(client) == 200


def test_workers_run_one_thread(client):
    def thread_counts():
        import polars
        import pyarrow
        import threadpoolctl

        pools = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        return pools | {polars.thread_pool_size(), pyarrow.cpu_count()}

    assert list(client.run(thread_counts).values()) == [{1}, {1}]


def test_the_model_is_unpacked_once_on_each_worker_and_runs_one_thread(
    client, cut, houses, tmp_path
):
    log = tmp_path / "log"

    class Logged(nk.LandmarkEmbedding):
        def __setstate__(self, state):
            super().__setstate__(state)
            with log.open("a") as stream:
                print(os.getpid(), file=stream)

        def compute_columns(self, table, method):
            return {"n_jobs": np.full(table.n_rows, self.n_jobs)}

    result = transform(Logged(2).fit(houses), cut(houses, *range(10, 170, 10))).compute()
    assert (result == 1).all(axis=None)
    unpacked = log.read_text().split()
    assert 1 <= len(unpacked) == len(set(unpacked)) <= 2
    assert str(os.getpid()) not in unpacked


def test_without_dask_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "nearkin.distributed")
    with pytest.raises(ImportError, match=r'pip install "\.\[dask\]"'):
        importlib.import_module("nearkin.distributed")
