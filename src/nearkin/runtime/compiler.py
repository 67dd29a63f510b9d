"""The decorators that compile kernels and cache them safely."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from numba import config, njit
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

Function = TypeVar("Function", bound=Callable[..., Any])

# Passes for `with`, closures, array expressions and loops over mixed tuples.
_NEEDLESS = {
    "WithLifting",
    "InlineClosureLikes",
    "MakeFunctionToJitFunction",
    "InlineInlinables",
    "FindLiterallyCalls",
    "LiteralUnroll",
    "LiteralPropagationSubPipelinePass",
    "NopythonRewrites",
}


@cache
def _source_digest(module: str) -> str:
    """Digest of a module, and of the compiled code, constants and named tuples that it imports."""
    parts = [Path(str(sys.modules[module].__file__)).read_text(encoding="utf-8")]
    for value in list(vars(sys.modules[module]).values()):
        home = getattr(value, "__module__", None) or ""
        is_compiled_in = type(value).__module__.startswith("numba.") or hasattr(value, "_fields")
        if isinstance(value, int | float):
            parts.append(repr(value))
        elif is_compiled_in and home.startswith("nearkin.") and home != module:
            parts.append(_source_digest(home))
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:10]


class _OptionalCache(FunctionCache):
    """Numba's cache, except that a damaged or unwritable file only costs a compilation."""

    has_served = False  # any kernel, in this process

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            loaded = super().load_overload(sig, target_context)
        except Exception:  # a broken pickle can raise anything
            with suppress(OSError):
                self.flush()  # or saving would read the same index again
            return None
        _OptionalCache.has_served |= loaded is not None
        return loaded

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


class _UnfinishedLibrary(JITCodeLibrary):
    """A function's LLVM code, to be optimised and made machine code only within its callers.

    Numba would do both again at every level of calls, which takes a quarter of all its time.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None)  # it would write into the machine code


class _Compiler(Compiler):
    """Numba's pipeline, less what kernels have no use for."""

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0].__name__ not in _NEEDLESS]
        return [pipeline]

    def compile_extra(self, func: Any) -> Any:
        if self.state.flags.forceinline:
            self.state.library = _UnfinishedLibrary(self.state.targetctx.codegen(), func.__name__)
        return super().compile_extra(func)


_compile = partial(njit, error_model="numpy", no_cfunc_wrapper=True, pipeline_class=_Compiler)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It is serial and releases the GIL."""
    # Numba names a cache file after its function and watches that function's file alone, so an
    # edited callee, or a change of bounds checking, would be served stale code.
    checked = "_checked" if config.BOUNDSCHECK else ""
    function.__qualname__ += f"_{_source_digest(function.__module__)}{checked}"
    compiled: Any = _compile(nogil=True)(function)
    with suppress(RuntimeError):  # no cache folder is writable
        compiled._cache = _OptionalCache(function)  # what `cache=True` does, with our class
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile a function that only kernels call. It must not allocate or return arrays."""
    # Without Numba's runtime there is no reference counting, which would dominate inner loops.
    return cast(Function, _compile(forceinline=True, no_cpython_wrapper=True, _nrt=False)(function))


@inline
def natural(index: int) -> int:
    """An index that cannot be negative, in a form that lets the compiler drop its test for that."""
    return index & 0x7FFF_FFFF_FFFF_FFFF


@contextmanager
def on_first_compile(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` once if a kernel is compiled before any has been read from the cache."""
    pending = [callback]

    class Listener(event.Listener):
        def on_start(self, started: Any) -> None:
            is_ours = started.data["dispatcher"].py_func.__module__.startswith("nearkin.")
            if pending and is_ours and not _OptionalCache.has_served:
                pending.pop()()

        def on_end(self, ended: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
