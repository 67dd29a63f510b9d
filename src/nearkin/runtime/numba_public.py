"""Kernels that run at full speed by means of Numba's public interface alone.

Numba counts the references to an array each time that it is sliced, taken from a tuple or passed
on, and in inner loops that can take ten times as long as the work. It does not count for an array
that has no owner. So a kernel is given such *borrowed* arrays, which its caller keeps alive.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import create_struct_proxy
from numba.extending import intrinsic, register_jitable


def compile_inline(function: Callable[..., Any], **options: Any) -> Any:
    """A function for kernels alone."""
    return register_jitable(forceinline=True, **options)(function)


def with_borrowed_arguments(body: Callable[..., Any]) -> Callable[..., Any]:
    """A function for Numba to compile, which calls the inline function `body`."""
    # Numba would pickle a closure into its cache key, so `body` is made a global of a copy.
    namespace = {"__name__": __name__, "_borrow": _borrow, "_body": body}
    entry = FunctionType(_entry.__code__, namespace, body.__name__)
    entry.__module__ = body.__module__
    entry.__qualname__ = body.__qualname__
    return entry


_body: Callable[..., Any]


def _entry(*arguments: Any) -> Any:
    return _body(*_borrow(arguments))  # noqa: F821


def _type_borrow(typing: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _without_owners(context, builder, arguments, values[0])

    return arguments(arguments), generate


_borrow = intrinsic(_type_borrow)


def _without_owners(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Generate a copy of the value in which no array, at any depth of tuples, has an owner."""
    if isinstance(kind, types.Array):
        array = create_struct_proxy(kind)(context, builder, value=value)
        array.meminfo = ir.Constant(array.meminfo.type, None)
        return array._getvalue()  # Numba's guide to extensions documents this, despite its name.
    if isinstance(kind, types.BaseTuple):
        for at, item_kind in enumerate(kind):
            item = _without_owners(context, builder, item_kind, builder.extract_value(value, at))
            value = builder.insert_value(value, item, at)
        return value
    context.nrt.incref(builder, kind, value)  # Anything else is counted as usual.
    return value
