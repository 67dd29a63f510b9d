"""Quicker compilation by means of Numba's private parts.

A change in any of them can crash the process, so this module is imported only on the versions of
Numba that `compiler.py` lists as tested. No other module may use a private part of Numba.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from numba import njit
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys

# Passes for `with`, closures, array expressions and loops over mixed tuples.
_UNUSED_PASSES = {
    "WithLifting",
    "InlineClosureLikes",
    "MakeFunctionToJitFunction",
    "InlineInlinables",
    "FindLiterallyCalls",
    "LiteralUnroll",
    "LiteralPropagationSubPipelinePass",
    "NopythonRewrites",
}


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
        # The real `set_env` writes into the machine code, and there is none.
        return SimpleNamespace(set_env=lambda *_: None)


class _Compiler(Compiler):
    """Numba's pipeline, less what kernels have no use for."""

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (compiler_pass, description)
            for compiler_pass, description in pipeline.passes
            if compiler_pass.__name__ not in _UNUSED_PASSES
        ]
        return [pipeline]

    def compile_extra(self, func: Any) -> Any:
        if self.state.flags.forceinline:
            self.state.library = _UnfinishedLibrary(self.state.targetctx.codegen(), func.__name__)
        return super().compile_extra(func)


OPTIONS = {"no_cfunc_wrapper": True, "pipeline_class": _Compiler}


def compile_inline(function: Callable[..., Any], **options: Any) -> Any:
    """A function for kernels alone, compiled without Numba's counting of references to arrays."""
    options = options | OPTIONS
    return njit(forceinline=True, no_cpython_wrapper=True, _nrt=False, **options)(function)


class _Cache(FunctionCache):
    """Reads machine code without first importing all that Numba needs only to compile."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)  # Kernels allocate through this runtime.
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)
        return None


def load_sooner(dispatcher: Any) -> None:
    """For a dispatcher that has a cache."""
    dispatcher._cache = _Cache(dispatcher.py_func)


def check_bounds(context: Any, builder: Any, index: Any, size: Any) -> None:
    """Emit code that raises `IndexError` unless the index lies within an array of that size."""
    cgutils.do_boundscheck(context, builder, index, size)
