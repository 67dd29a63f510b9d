"""Fixed-width vectors for kernels.

A vector is a plain LLVM vector value, so it lives in registers, and LLVM lowers each operation to
what the processor has: AVX-512, AVX2, SSE2 or NEON. Unsigned vectors saturate when added or
subtracted. Wherever an operation takes several vectors, all but the first may be scalars.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector: TypeAlias = Any

LANES = 64  # of uint16 or float32
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Of a wide vector, whose parts overlap in time: eight registers on AVX-512 or AVX2.
TILE_LANES = (4 if "+avx512bw" in _FEATURES else 2) * LANES
DOUBLE_LANES = 32  # of float64: eight registers on AVX2

_I32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: Any, width: int | None = None) -> None:
        self.dtype = dtype
        self.width = width or (DOUBLE_LANES if dtype == types.float64 else LANES)
        super().__init__(name=f"Vector({dtype} x {self.width})")


class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


register_model(VectorType)(_VectorModel)


def _is_float(value: Any) -> bool:
    return not isinstance(value.type.element, ir.IntType)


def _llvm(builder: Any, name: str, *arguments: Any, result: Any = None) -> Any:
    vector = arguments[0].type
    signature = ir.FunctionType(result or vector, [argument.type for argument in arguments])
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _broadcast(context: Any, builder: Any, value: Any, given: Any, vector: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    empty = ir.Constant(context.get_value_type(vector), None)
    scalar = context.cast(builder, value, given, vector.dtype)
    first = builder.insert_element(empty, scalar, _I32(0))
    return builder.shuffle_vector(
        first, empty, ir.Constant(ir.VectorType(_I32, vector.width), None)
    )


def _lanewise(emit: Callable[..., Any], *given: Any, result: Any = None) -> Any:
    """Signature and code generator of an operation whose first operand is a vector."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            _broadcast(context, builder, value, kind, given[0])
            for value, kind in zip(values, given, strict=True)
        ]
        return emit(builder, *operands)

    return (result or given[0])(*given), generate


def _unary(emit: Callable[..., Any], result: Any = None) -> Any:
    return intrinsic(lambda typing, a: _lanewise(emit, a, result=result))


def _binary(emit: Callable[..., Any], result: Any = None) -> Any:
    return intrinsic(lambda typing, a, b: _lanewise(emit, a, b, result=result))


def _conversion(instruction: str, dtype: Any, element: Any) -> Any:
    def emit(builder: Any, a: Any) -> Any:
        return getattr(builder, instruction)(a, ir.VectorType(element, a.type.count))

    return intrinsic(lambda typing, a: _lanewise(emit, a, result=VectorType(dtype, a.width)))


def _operator(name: str, emit: Callable[..., Any]) -> None:
    def typing(context: Any) -> Any:
        return lambda a, b: a if isinstance(a, VectorType) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _lanewise(emit, *signature.args)[1](context, builder, signature, values)

    for symbol in (getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")):
        type_callable(symbol)(typing)
        lower_builtin(symbol, VectorType, types.Any)(generate)


def _address(
    context: Any, builder: Any, vector: VectorType, array_type: Any, array: Any, start: Any
) -> Any:
    fields = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        for index in (start, builder.add(start, start.type(vector.width - 1))):
            cgutils.do_boundscheck(context, builder, index, fields.nitems)
    pointer = context.get_value_type(vector).as_pointer()
    return builder.bitcast(builder.gep(fields.data, [start]), pointer)


def _load(typing: Any, array: Any, start: Any) -> Any:
    """The vector at a flat position of a C-ordered array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature.return_type, array, *values)
        return builder.load(address, align=2)

    return VectorType(array.dtype)(array, types.int64), generate


def _load_like(typing: Any, like: Any, array: Any, row: Any) -> Any:
    """That row of a C-ordered array, taken as rows of the width of the vector `like`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.mul(values[2], values[2].type(like.width))
        return builder.load(_address(context, builder, like, array, values[1], start), align=2)

    return like(like, array, types.int64), generate


def _store(typing: Any, array: Any, start: Any, vector: Any) -> Any:
    """Write a vector at a flat position of a C-ordered array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, vector, array, *values[:2]), align=2)

    return types.void(array, types.int64, VectorType(array.dtype, vector.width)), generate


def _filled(typing: Any, scalar: Any) -> Any:
    """A vector of the scalar's type, with that value in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[0], scalar, VectorType(scalar))

    return VectorType(scalar)(scalar), generate


def _lane_numbers(width: int) -> Any:
    """A function that gives 0, 1, 2, ... as uint16."""
    numbers = ir.Constant(ir.VectorType(ir.IntType(16), width), list(range(width)))
    return intrinsic(lambda typing: (VectorType(types.uint16, width)(), lambda *_: numbers))


def _equal(builder: Any, a: Any, b: Any) -> Any:
    return builder.fcmp_ordered("==", a, b) if _is_float(a) else builder.icmp_unsigned("==", a, b)


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    if _is_float(a):
        return builder.select(builder.fcmp_ordered("<", a, b), a, b)
    return _llvm(builder, "umin", a, b)


def _gap(builder: Any, a: Any, b: Any) -> Any:
    if _is_float(a):
        return _llvm(builder, "fabs", builder.fsub(a, b))
    return _llvm(builder, "abs", builder.sub(a, b), ir.IntType(1)(0))


def _smallest(builder: Any, a: Any) -> Any:
    least = _llvm(builder, "vector.reduce.umin", a, result=a.type.element)
    return builder.zext(least, ir.IntType(64))


def _bits_at_most(builder: Any, a: Any, b: Any) -> Any:
    return builder.bitcast(builder.icmp_unsigned("<=", a, b), ir.IntType(LANES))


def _lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


def _where_equal(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(_equal(builder, a, b), then, otherwise)


load = intrinsic(_load)
load_like = intrinsic(_load_like)
store = intrinsic(_store)
filled = intrinsic(_filled)
lane_numbers = _lane_numbers(LANES)
tile_lane_numbers = _lane_numbers(TILE_LANES)
minimum = _binary(_minimum)
gap = _binary(_gap)  # abs(a - b); integers must lie within 32,767 of each other
smallest = _unary(_smallest, types.int64)
bits_at_most = _binary(_bits_at_most, types.int64)  # bit i is set where lane i of a is at most b
count_at_most = _binary(lambda ir_, a, b: ir_.ctpop(_bits_at_most(ir_, a, b)), types.int64)
lowest_bit = intrinsic(_lowest_bit)
where_equal = intrinsic(lambda typing, a, b, c, d: _lanewise(_where_equal, a, b, c, d))
multiply_add = intrinsic(  # a * b + c, fused where the processor can
    lambda typing, a, b, c: _lanewise(lambda ir_, *v: _llvm(ir_, "fmuladd", *v), a, b, c)
)
square_root = _unary(lambda builder, a: _llvm(builder, "sqrt", a))
to_float32 = _conversion("uitofp", types.float32, ir.FloatType())
to_uint16 = _conversion("fptoui", types.uint16, ir.IntType(16))

_operator("add", lambda ir_, a, b: ir_.fadd(a, b) if _is_float(a) else _llvm(ir_, "uadd.sat", a, b))
_operator("sub", lambda ir_, a, b: ir_.fsub(a, b) if _is_float(a) else _llvm(ir_, "usub.sat", a, b))
_operator("mul", lambda ir_, a, b: ir_.fmul(a, b) if _is_float(a) else ir_.mul(a, b))
_operator("truediv", lambda ir_, a, b: ir_.fdiv(a, b))
_operator("rshift", lambda ir_, a, b: ir_.lshr(a, b))
_operator("and", lambda ir_, a, b: ir_.and_(a, b))
_operator("or", lambda ir_, a, b: ir_.or_(a, b))
