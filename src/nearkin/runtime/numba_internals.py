"""Quicker compilation by means of Numba's private parts.

A change in any of them can crash the process, so this module is imported only on the versions of
Numba that `compiler.py` lists as tested. No other module may use a private part of Numba.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from numba import njit
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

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


def check_bounds(context: Any, builder: Any, index: Any, size: Any) -> None:
    """Emit code that raises `IndexError` unless the index lies within an array of that size."""
    cgutils.do_boundscheck(context, builder, index, size)
