"""Fixed-width vectors for kernels.

A vector is a plain LLVM vector value, so it lives in registers, and LLVM lowers each operation to
what the processor has: AVX-512, AVX2, SSE2 or NEON. Unsigned vectors saturate when added or
subtracted. Wherever an operation takes several vectors, all but the first may be scalars.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector: TypeAlias = Any

LANES = 64  # of uint16 or float32
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Of a wide vector, whose parts overlap in time: eight registers on AVX-512 or AVX2.
TILE_LANES = (4 if "+avx512bw" in _FEATURES else 2) * LANES
BYTE_LANES = 2 * TILE_LANES  # the same, of uint8
DOUBLE_LANES = 32  # of float64: eight registers on AVX2
FEW_LANES = 8  # of float64, where each lane is fetched on its own

# Instructions that look bytes up in a table, widest first. LLVM has no portable one.
_SHUFFLES = {
    "+avx512bw": ("llvm.x86.avx512.pshuf.b.512", 64),
    "+avx2": ("llvm.x86.avx2.pshuf.b", 32),
    "+ssse3": ("llvm.x86.ssse3.pshuf.b.128", 16),
    "aarch64": ("llvm.aarch64.neon.tbl1.v16i8", 16),
    "arm64": ("llvm.aarch64.neon.tbl1.v16i8", 16),
}
_TARGET = f"{binding.get_process_triple()} {_FEATURES}"
_SHUFFLE = next((each for mark, each in _SHUFFLES.items() if mark in _TARGET), None)
CAN_LOOK_UP = _SHUFFLE is not None
TABLE_SIZE = 16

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


def _pick(builder: Any, a: Any, b: Any, lanes: Sequence[int]) -> Any:
    """These lanes of a followed by b."""
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))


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


def load_state(typing: Any, array: Any, start: Any) -> Any:
    """The vector at a flat position of a C-ordered array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature.return_type, array, *values)
        return builder.load(address, align=1)

    return VectorType(array.dtype)(array, types.int64), generate


def _load_like(typing: Any, like: Any, array: Any, row: Any) -> Any:
    """That row of a C-ordered array, taken as rows of the width of the vector `like`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.mul(values[2], values[2].type(like.width))
        return builder.load(_address(context, builder, like, array, values[1], start), align=1)

    return like(like, array, types.int64), generate


def _store(typing: Any, array: Any, start: Any, vector: Any) -> Any:
    """Write a vector at a flat position of a C-ordered array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, vector, array, *values[:2]), align=1)

    return types.void(array, types.int64, VectorType(array.dtype, vector.width)), generate


def _prefetch(typing: Any, array: Any, start: Any) -> Any:
    """Begin to fetch the cache line at a flat position, which need not lie within the array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])  # read, keep, data

    return types.void(array, types.int64), generate


def _filled(typing: Any, scalar: Any) -> Any:
    """A vector of the scalar's type, with that value in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[0], scalar, VectorType(scalar))

    return VectorType(scalar)(scalar), generate


def _constant(dtype: Any, values: Sequence[float]) -> Any:
    """A function that gives these values."""
    vector = VectorType(dtype, len(values))

    def generate(context: Any, *_: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), list(values))

    return intrinsic(lambda typing: (vector(), generate))


def _gather(typing: Any, matrix: Any, rows: Any, column: Any) -> Any:
    """`matrix[rows, column]` as FEW_LANES lanes, of which spare ones repeat the last row."""
    if matrix.layout != "C" or rows.layout != "C":
        return None  # a typing error
    vector = VectorType(matrix.dtype, FEW_LANES)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def item(kind: Any, array: Any, start: Any) -> Any:
            address = _address(context, builder, VectorType(kind.dtype, 1), kind, array, start)
            return builder.extract_element(builder.load(address), _I32(0))

        width = builder.extract_value(
            context.make_array(matrix)(context, builder, values[0]).shape, 1
        )
        size = context.make_array(rows)(context, builder, values[1]).nitems
        lanes = ir.Constant(context.get_value_type(vector), None)
        for at in map(size.type, range(FEW_LANES)):
            own = builder.select(
                builder.icmp_signed("<", at, size), at, builder.sub(size, size.type(1))
            )
            start = builder.add(builder.mul(item(rows, values[1], own), width), values[2])
            lanes = builder.insert_element(lanes, item(matrix, values[0], start), at)
        return lanes

    return vector(matrix, rows, types.int64), generate


def _bits_equal(typing: Any, array: Any, start: Any, value: Any) -> Any:
    """Bit i is set where `array[start + i]` is the value, for FEW_LANES integers."""
    vector = VectorType(array.dtype, FEW_LANES)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = builder.load(_address(context, builder, vector, array, *values[:2]), align=1)
        found = _equal(builder, lanes, _broadcast(context, builder, values[2], value, vector))
        return builder.zext(builder.bitcast(found, ir.IntType(FEW_LANES)), ir.IntType(64))

    return types.int64(array, types.int64, value), generate


def _lane(typing: Any, vector: Any, at: Any) -> Any:
    """One lane's value."""
    return vector.dtype(vector, types.int64), lambda _, ir_, __, v: ir_.extract_element(*v)


def _with_lane(typing: Any, vector: Any, value: Any, at: Any) -> Any:
    """The vector with another value in one lane."""
    signature = vector(vector, vector.dtype, types.int64)
    return signature, lambda _, ir_, __, v: ir_.insert_element(*v)


def _look_up(typing: Any, codes: Any, tables: Any, row: Any) -> Any:
    """Each lane's entry in that row of `tables`, whose rows hold TABLE_SIZE bytes."""
    assert _SHUFFLE is not None
    name, width = _SHUFFLE

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.mul(values[2], values[2].type(TABLE_SIZE))
        one = VectorType(types.uint8, TABLE_SIZE)
        table = builder.load(_address(context, builder, one, tables, values[1], start), align=1)
        table = _pick(builder, table, table, [lane % TABLE_SIZE for lane in range(width)])
        shuffle = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(table.type, [table.type] * 2), name
        )
        parts = [
            builder.call(
                shuffle, [table, _pick(builder, values[0], values[0], range(at, at + width))]
            )
            for at in range(0, codes.width, width)
        ]
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            parts = [
                _pick(builder, a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)
            ]
        return parts[0]

    return codes(codes, tables, types.int64), generate


def _equal(builder: Any, a: Any, b: Any) -> Any:
    return builder.fcmp_ordered("==", a, b) if _is_float(a) else builder.icmp_unsigned("==", a, b)


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    if _is_float(a):
        return builder.select(builder.fcmp_ordered("<", a, b), a, b)
    return _llvm(builder, "umin", a, b)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _gap(builder: Any, a: Any, b: Any) -> Any:
    if _is_float(a):
        return _llvm(builder, "fabs", builder.fsub(a, b))
    return _llvm(builder, "abs", builder.sub(a, b), ir.IntType(1)(0))


def _smallest(builder: Any, a: Any) -> Any:
    least = _llvm(builder, "vector.reduce.umin", a, result=a.type.element)
    return builder.zext(least, ir.IntType(64))


def _bits_at_most(builder: Any, a: Any, b: Any) -> Any:
    return builder.bitcast(builder.icmp_unsigned("<=", a, b), ir.IntType(LANES))


def _bits_between(builder: Any, a: Any, low: Any, high: Any) -> Any:
    return _bits_at_most(builder, builder.sub(a, low), builder.sub(high, low))


def _any_at_most(builder: Any, a: Any, b: Any) -> Any:
    while (
        a.type.count * a.type.element.width > 512
    ):  # by halves, since comparing is slower than a minimum
        low, high = range(a.type.count // 2), range(a.type.count // 2, a.type.count)
        a, b = (
            _minimum(builder, _pick(builder, a, a, low), _pick(builder, a, a, high)),
            _pick(builder, b, b, low),
        )
    return _llvm(
        builder, "vector.reduce.or", builder.icmp_unsigned("<=", a, b), result=ir.IntType(1)
    )


def _first_block(builder: Any, a: Any) -> Any:
    return _pick(builder, a, a, range(LANES))


def _next_blocks(builder: Any, a: Any) -> Any:
    return _pick(builder, a, a, range(LANES, LANES + a.type.count))


def _lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


def _where_equal(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(_equal(builder, a, b), then, otherwise)


load = intrinsic(load_state)
load_like = intrinsic(_load_like)
store = intrinsic(_store)
filled = intrinsic(_filled)
gather = intrinsic(_gather)
bits_equal = intrinsic(_bits_equal)
lane = intrinsic(_lane)
with_lane = intrinsic(_with_lane)
look_up = intrinsic(_look_up)
lane_numbers = _constant(types.uint16, range(LANES))
tile_lane_numbers = _constant(types.uint16, range(TILE_LANES))
zero_bytes = _constant(types.uint8, [0] * BYTE_LANES)
few_zeros = _constant(types.float64, [0.0] * FEW_LANES)
n_lanes = intrinsic(lambda typing, a: (types.int64(a), lambda *_: ir.IntType(64)(a.width)))
broadcast_like = _binary(lambda builder, like, value: value)
minimum = _binary(_minimum)  # b where either is NaN
maximum = _binary(_maximum)  # of floats
gap = _binary(_gap)  # abs(a - b); integers must lie within 32,767 of each other
smallest = _unary(_smallest, types.int64)
bits_at_most = _binary(_bits_at_most, types.int64)  # bit i is set where lane i of a is at most b
count_at_most = _binary(lambda ir_, a, b: ir_.ctpop(_bits_at_most(ir_, a, b)), types.int64)
bits_between = intrinsic(  # and where it is at least b, at most c
    lambda typing, a, b, c: _lanewise(_bits_between, a, b, c, result=types.int64)
)
any_at_most = _binary(_any_at_most, types.boolean)
first_block = intrinsic(lambda typing, a: _lanewise(_first_block, a, result=VectorType(a.dtype)))
next_blocks = _unary(_next_blocks)  # rotated, so that the second block is the first
prefetch = intrinsic(_prefetch)
count_bits = intrinsic(
    lambda typing, bits: (types.int64(types.int64), lambda _, ir_, __, v: ir_.ctpop(*v))
)
lowest_bit = intrinsic(_lowest_bit)
where_equal = intrinsic(lambda typing, a, b, c, d: _lanewise(_where_equal, a, b, c, d))
multiply_add = intrinsic(  # a * b + c, fused where the processor can
    lambda typing, a, b, c: _lanewise(lambda ir_, *v: _llvm(ir_, "fmuladd", *v), a, b, c)
)
square_root = _unary(lambda builder, a: _llvm(builder, "sqrt", a))
to_float32 = _conversion("uitofp", types.float32, ir.FloatType())
to_uint16 = _conversion("fptoui", types.uint16, ir.IntType(16))
to_uint8 = _conversion("fptoui", types.uint8, ir.IntType(8))

_operator("add", lambda ir_, a, b: ir_.fadd(a, b) if _is_float(a) else _llvm(ir_, "uadd.sat", a, b))
_operator("sub", lambda ir_, a, b: ir_.fsub(a, b) if _is_float(a) else _llvm(ir_, "usub.sat", a, b))
_operator("mul", lambda ir_, a, b: ir_.fmul(a, b) if _is_float(a) else ir_.mul(a, b))
_operator("truediv", lambda ir_, a, b: ir_.fdiv(a, b))
_operator("rshift", lambda ir_, a, b: ir_.lshr(a, b))
_operator("and", lambda ir_, a, b: ir_.and_(a, b))
_operator("or", lambda ir_, a, b: ir_.or_(a, b))
