"""Compilation and its cache, which only a fresh process shows."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba import config, njit

import nearkin
from nearkin.runtime.compiler import kernel, on_first_compile


@pytest.fixture
def install(tmp_path):
    """A copy of the package, which `run` imports in place of the real one."""
    source, no_caches = Path(nearkin.__file__).parent, shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source, tmp_path / "site" / "nearkin", ignore=no_caches)


def run(install, code, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    result = subprocess.run(
        [sys.executable, "-B", "-c", code],
        env={**inherited, "PYTHONPATH": str(install.parent), **variables},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


def test_an_install_with_no_writable_cache_folder_works(install, tmp_path):
    # Permissions do not stop root, but nobody can make a folder where a file stands.
    for package in list(install.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    (home := tmp_path / "home").touch()
    code = """
from nearkin import Gower, NearestNeighbors
from nearkin.metrics.distances import fill_paired
print(Gower().fit([[0], [4]]).paired([[0]], [[1]])[0], fill_paired.stats.cache_path)
"""
    assert run(install, code, HOME=str(home), XDG_CACHE_HOME=str(home)) == ["0.25", "None"]


CALLEE = """
from nearkin.runtime.compiler import inline
from nearkin.runtime.vectors import load, smallest

@inline
def least_from(codes, start):
    return smallest(load(codes, start)) + {}
"""
CALLER = """
from nearkin.callee import least_from
from nearkin.runtime.compiler import kernel

@kernel
def least(codes, start):
    return least_from(codes, start)
"""
CALL = """
import numpy as np
from nearkin.caller import least
codes = np.arange(300, dtype=np.uint16)[100:200]  # so that a stray load reads our own memory
for start in (0, 36, 37, -1):
    try:
        print(least(codes, start))
    except IndexError:
        print("refused")
print("cached" if least.stats.cache_hits else "compiled")
"""


def test_the_cache_follows_edited_callees_and_bounds_checks_guard_vector_loads(install):
    (install / "caller.py").write_text(CALLER)

    def call(offset, checked):
        (install / "callee.py").write_text(CALLEE.format(offset))
        return run(install, CALL, NUMBA_BOUNDSCHECK=str(int(checked)))

    assert call(0, checked=False) == ["100", "136", "137", "99", "compiled"]
    assert call(0, checked=False) == ["100", "136", "137", "99", "cached"]
    assert call(0, checked=True) == ["100", "136", "refused", "refused", "compiled"]
    assert call(1, checked=False) == ["101", "137", "138", "100", "compiled"]


def test_a_damaged_or_unwritable_cache_file_costs_only_a_compilation(tmp_path, monkeypatch):
    (tmp_path / "doubling.py").write_text("def double(x):\n    return 2 * x\n")
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))

    def is_cached():
        compiled = kernel(runpy.run_path(tmp_path / "doubling.py", run_name=__name__)["double"])
        assert compiled(4) == 8
        return bool(compiled.stats.cache_hits)

    assert [is_cached(), is_cached()] == [False, True]
    for pattern in ("*.nbi", "*.nbc"):
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(b"")
        assert [is_cached(), is_cached()] == [False, True]
    file.unlink()
    file.mkdir()  # which no file can replace
    assert [is_cached(), is_cached()] == [False, False]


def test_only_a_compile_with_nothing_cached_is_announced_and_once(tmp_path, monkeypatch):
    (tmp_path / "doubling.py").write_text("def double(x):\n    return 2 * x\n")
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("nearkin.runtime.compiler._OptionalCache.has_served", False)

    def announcements(module, *arguments):
        double, calls = runpy.run_path(tmp_path / "doubling.py")["double"], []
        double.__module__ = module
        compiled = kernel(double) if module.startswith("nearkin") else njit(double)
        with on_first_compile(lambda: calls.append("compiling")):
            assert [compiled(x) for x in arguments] == [2 * x for x in arguments]
        return len(calls)

    assert announcements("elsewhere", 1) == 0
    assert announcements("nearkin.runtime", 1, 1.5) == 1
    assert announcements("nearkin.runtime", 1, 1j) == 0
