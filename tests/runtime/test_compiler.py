"""Compilation and its cache, which only a fresh process shows."""

import ast
import gc
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba import config, njit

import nearkin
from nearkin.runtime import numba_public
from nearkin.runtime.compiler import USES_INTERNALS, kernel, on_first_compile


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
print(Gower().fit([[0], [4]]).paired([[0]], [[1]])[0], fill_paired.dispatcher.stats.cache_path)
"""
    assert run(install, code, HOME=str(home), XDG_CACHE_HOME=str(home)) == ["0.25", "None"]


def test_a_cache_that_was_installed_read_only_is_used(install, tmp_path):
    code = """
import os
if "NUMBA_CACHE_DIR" in os.environ:  # Permissions do not stop root.
    os.access = lambda path, mode: "site" not in str(path)
from nearkin.embedding.kernels import fill_product as kernel
import numpy as np
kernel(np.ones((1, 1)), np.ones((1, 1)), np.ones((1, 1)))
print(len(kernel.dispatcher.stats.cache_hits))
"""
    assert run(install, code) == ["0"]
    assert run(install, code, NUMBA_CACHE_DIR=str(tmp_path / "elsewhere")) == ["1"]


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
print("cached" if least.dispatcher.stats.cache_hits else "compiled")
"""


def test_the_cache_follows_edited_callees_and_bounds_checks_guard_vector_loads(install):
    (install / "caller.py").write_text(CALLER)

    def call(offset, checked):
        (install / "callee.py").write_text(CALLEE.format(offset))
        return run(install, CALL, NUMBA_BOUNDSCHECK=str(int(checked)))

    assert call(0, checked=False) == ["100", "136", "137", "99", "compiled"]
    assert call(0, checked=False) == ["100", "136", "137", "99", "cached"]
    # Numba has no public way to check the bounds of a vector.
    stray = ["refused", "refused"] if USES_INTERNALS else ["137", "99"]
    assert call(0, checked=True) == ["100", "136", *stray, "compiled"]
    assert call(1, checked=False) == ["101", "137", "138", "100", "compiled"]


def test_code_that_one_path_cached_is_not_served_to_the_other(install):
    (install / "caller.py").write_text(CALLER)
    (install / "callee.py").write_text(CALLEE.format(0))
    code = CALL + "from nearkin.runtime.compiler import USES_INTERNALS; print(USES_INTERNALS)"
    *_, uses_internals = run(install, code, NEARKIN_PUBLIC_NUMBA="0")
    if uses_internals == "False":
        pytest.skip("this Numba has only the public path")
    for origin in ("compiled", "cached"):
        assert run(install, code, NEARKIN_PUBLIC_NUMBA="1")[-2:] == [origin, "False"]


DISTANCES = """
import sys
import numpy as np
from nearkin import Gower

table = np.random.default_rng(0).normal(size=(40, 5))
table[::7, 2] = np.nan
print(Gower().fit(table).pairwise(table).tobytes().hex())
print("nearkin.runtime.numba_internals" in sys.modules)
"""
# A later release, without one of the private classes. Numba itself holds it by another reference.
LATER_NUMBA = """
import numba, numba.core.codegen
numba.__version__ = "0.99.0"
del numba.core.codegen.JITCodeLibrary
"""


def test_an_untested_numba_gives_the_same_bits_without_its_private_parts(install):
    wanted, _ = run(install, DISTANCES)
    assert run(install, LATER_NUMBA + DISTANCES, NEARKIN_PUBLIC_NUMBA="0") == [wanted, "False"]


def test_the_public_path_lends_arrays_and_leaks_nothing():
    def total(pair, random):
        array, (nested, _) = pair
        return array[1:].sum() + nested[0] + random.integers(0, 1)

    body = numba_public.compile_inline(total)
    compiled = njit(numba_public.with_borrowed_arguments(body))
    array = np.arange(4.0)
    random = np.random.default_rng(0)
    assert compiled((array, (array[2:], None)), random) == 8
    gc.collect()
    before = sys.getrefcount(array), sys.getrefcount(random)
    for _ in range(3):
        compiled((array, (array[2:], None)), random)
    assert (sys.getrefcount(array), sys.getrefcount(random)) == before


def test_only_one_module_imports_private_parts_of_numba():
    documented = {"numba.core.event", "numba.core.cgutils.create_struct_proxy"}
    importers = set()
    for path in Path(nearkin.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = {prefix + each.name for each in node.names} - documented
                if any(name.startswith("numba.core") for name in names):
                    importers.add(path.name)
    assert importers == {"numba_internals.py"}


def test_a_kernel_that_raises_is_not_run_again(tmp_path, monkeypatch):
    source = "def fail(calls):\n    calls[0] += 1\n    raise OSError('own')\n"
    (tmp_path / "failing.py").write_text(source)
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))
    compiled = kernel(runpy.run_path(tmp_path / "failing.py", run_name=__name__)["fail"])
    calls = np.zeros(1)
    with pytest.raises(OSError, match="own"):
        compiled(calls)
    assert calls[0] == 1


def test_a_damaged_or_unwritable_cache_file_costs_only_a_compilation(tmp_path, monkeypatch):
    (tmp_path / "doubling.py").write_text("def double(x):\n    return 2 * x\n")
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "cache"))

    def is_cached():
        compiled = kernel(runpy.run_path(tmp_path / "doubling.py", run_name=__name__)["double"])
        assert compiled(4) == 8
        return bool(compiled.dispatcher.stats.cache_hits)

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


def test_an_import_leaves_the_garbage_collector_as_it_was():
    code = """
import gc
import nearkin as nk
nk.InputError
assert gc.isenabled()
gc.freeze()
nk.datasets
assert gc.isenabled() and gc.get_freeze_count() > 1000
gc.disable()
nk.load
assert not gc.isenabled()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
