"""The decorators that compile kernels and cache them safely.

On a tested version of Numba they take the shortcuts of `numba_internals.py`. On any other, or with
the environment variable NEARKIN_PUBLIC_NUMBA=1, they use `numba_public.py`, which is slower to
compile. The results are the same.
"""

import hashlib
import os
import re
import shutil
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import config, njit
from numba.core import event

from nearkin.runtime import numba_public

Function = TypeVar("Function", bound=Callable[..., Any])

# Add a version only after the kernels' tests have passed on it.
_TESTED_NUMBA = ("0.61", "0.68")


def _may_use_internals() -> bool:
    if os.environ.get("NEARKIN_PUBLIC_NUMBA") == "1":
        return False
    release = re.fullmatch(r"(\d+\.\d+)\.\d+", numba.__version__)
    return release is not None and release[1] in _TESTED_NUMBA


USES_INTERNALS = _may_use_internals()
if USES_INTERNALS:
    from nearkin.runtime import numba_internals


def kernel(function: Function) -> Function:
    """Compile a function that only Python calls. It is serial and releases the GIL.

    It takes its arguments by position, and must not return any of their arrays.
    """
    # Numba names a cache file after its function and watches that function's file alone. Whatever
    # else shapes the machine code must be in the name, or stale code would be served.
    function.__qualname__ += f"_{_source_digest(function.__module__)}"
    if config.BOUNDSCHECK:
        function.__qualname__ += "_checked"
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    if USES_INTERNALS:
        return cast(Function, _OptionalCache(function, options | numba_internals.OPTIONS))
    function.__qualname__ += "_public"
    entry = numba_public.with_borrowed_arguments(inline(function))
    return cast(Function, _OptionalCache(entry, options))


def inline(function: Function) -> Function:
    """Compile a function that only kernels call. It must not allocate or return arrays."""
    if USES_INTERNALS:
        compiled = numba_internals.compile_inline(function, error_model="numpy")
    else:
        compiled = numba_public.compile_inline(function, error_model="numpy")
    compiled.is_inline = True  # This tells `_source_digest` that kernels hold its code.
    return cast(Function, compiled)


@inline
def natural(index: int) -> int:
    """An index that cannot be negative, in a form that lets the compiler drop its test for that."""
    return index & 0x7FFF_FFFF_FFFF_FFFF


@cache
def _source_digest(module: str) -> str:
    """Digest of a module, and of the compiled code, constants and named tuples that it imports."""
    # The compiler's own files hold the options under which everything is compiled.
    compiler = ("compiler.py", "numba_internals.py", "numba_public.py")
    files = [Path(__file__).with_name(name) for name in compiler]
    files.append(Path(str(sys.modules[module].__file__)))
    parts = [file.read_text(encoding="utf-8") for file in files]
    for value in list(vars(sys.modules[module]).values()):
        home = getattr(value, "__module__", None) or ""
        if isinstance(value, int | float):
            parts.append(repr(value))
        elif home.startswith("nearkin.") and home != module and _is_compiled_in(value):
            parts.append(_source_digest(home))
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:10]


def _is_compiled_in(value: Any) -> bool:
    """Whether a kernel that uses this value holds a copy of its code or its layout."""
    is_intrinsic = type(value).__module__.startswith("numba.")
    is_named_tuple = hasattr(value, "_fields")
    return is_intrinsic or is_named_tuple or hasattr(value, "is_inline")


class _OptionalCache:
    """A kernel for which a damaged or unwritable cache costs only a compilation."""

    has_served = False  # Whether any kernel of this process has been read from the cache.

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function = function
        self._options = options
        try:
            self.dispatcher = self._new_dispatcher(cached=True)
        except RuntimeError:  # No cache folder is writable.
            self.dispatcher = self._new_dispatcher(cached=False)
        else:
            _copy_installed_cache(function, Path(self.dispatcher.stats.cache_path))

    def __call__(self, *arguments: Any) -> Any:
        for remedy in (self._empty_cache, self._drop_cache):
            try:
                result = self.dispatcher(*arguments)
            except Exception as error:  # A broken pickle can raise anything.
                if not _arose_before_running(error):
                    raise
                remedy()
            else:
                if not _OptionalCache.has_served and self.dispatcher.stats.cache_hits:
                    _OptionalCache.has_served = True
                return result
        return self.dispatcher(*arguments)

    def _new_dispatcher(self, *, cached: bool) -> Any:
        dispatcher = njit(cache=cached, **self._options)(self._function)
        if cached and USES_INTERNALS:
            numba_internals.load_sooner(dispatcher)
        return dispatcher

    def _empty_cache(self) -> None:
        # `recompile` empties the cache, and a new dispatcher has nothing to compile again.
        with suppress(OSError, RuntimeError):
            self._new_dispatcher(cached=True).recompile()

    def _drop_cache(self) -> None:
        self.dispatcher = self._new_dispatcher(cached=False)


def _copy_installed_cache(function: Callable[..., Any], folder: Path) -> None:
    """Numba reads no cache that it cannot write, such as the one of a container's image."""
    source = Path(function.__code__.co_filename)
    installed = source.with_name("__pycache__")
    pattern = f"{source.stem}.{function.__qualname__}-*"
    if os.access(installed, os.W_OK) or any(folder.glob(pattern)):
        return
    with suppress(OSError):
        # The index (.nbi) sorts after the code that it lists (.nbc), so it is copied last.
        for file in sorted(installed.glob(pattern)):
            shutil.copyfile(file, folder / file.name)


def can_cache() -> bool:
    """Whether some folder can keep compiled kernels."""
    try:
        njit(cache=True)(can_cache)
    except RuntimeError:
        return False
    return True


def _arose_before_running(error: Exception) -> bool:
    """Whether it came from Numba's own Python code, so that the call can safely be repeated."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    modules = [frame.f_globals.get("__name__", "") for frame in frames]
    return any(module.startswith("numba.") for module in modules)


@contextmanager
def on_first_compile(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` once if a kernel is compiled before any has been read from the cache."""

    class Listener(event.Listener):
        has_called = False

        def on_start(self, started: Any) -> None:
            is_ours = started.data["dispatcher"].py_func.__module__.startswith("nearkin.")
            if is_ours and not self.has_called and not _OptionalCache.has_served:
                self.has_called = True
                callback()

        def on_end(self, ended: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
