"""Fixed-width SIMD vectors for kernels.

A vector is a plain LLVM vector value, so it lives in registers, and LLVM lowers each operation to
what the processor has: AVX-512, AVX2, SSE2 or NEON. Unsigned vectors saturate when added or
subtracted. Wherever an operation takes several vectors, all but the first may be scalars.

Each operation is a Numba intrinsic. Its function is given the types of the arguments, and returns a
signature and a function that generates the code.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba import config, types
from numba.core.cgutils import create_struct_proxy
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from nearkin.runtime.compiler import USES_INTERNALS

Vector: TypeAlias = Any
Vectors: TypeAlias = Any  # an array of them, from `as_vectors`
Emitter: TypeAlias = Callable[..., Any]  # from an LLVM builder and LLVM values to an LLVM value


def _cpu_features() -> str:
    """The features of the processor that Numba compiles for, such as "+avx2,-avx512bw"."""
    if config.CPU_FEATURES is not None:
        return str(config.CPU_FEATURES)
    try:
        features = str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot tell on every system.
        return ""
    return features if config.ENABLE_AVX else features.replace("+avx", "-avx")


_FEATURES = _cpu_features()

LANES = 64  # of uint16 or float32
# Of a wide vector, whose parts overlap in time: eight registers on AVX-512 or AVX2.
TILE_LANES = (4 if "+avx512bw" in _FEATURES else 2) * LANES
BYTE_LANES = 2 * TILE_LANES  # the same, of uint8
DOUBLE_LANES = 16  # of float64: four registers on AVX2
FEW_LANES = 8  # of float64, where each lane is fetched on its own
RUN = 4  # vectors of FEW_LANES that are worked on as one, so that their steps overlap in time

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

_I1 = ir.IntType(1)
_I32 = ir.IntType(32)
_I64 = ir.IntType(64)

_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


class VectorType(types.Type):
    def __init__(self, dtype: Any, width: int | None = None) -> None:
        self.dtype = dtype
        if width is None:
            width = DOUBLE_LANES if dtype == types.float64 else LANES
        self.width = width
        super().__init__(name=f"Vector({dtype} x {self.width})")


class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


register_model(VectorType)(_VectorModel)


# The means of generating code.


def _is_float(value: Any) -> bool:
    return not isinstance(value.type.element, ir.IntType)


def _call(builder: Any, name: str, result: Any, arguments: Sequence[Any]) -> Any:
    """Call one of LLVM's own functions, which a module must declare once."""
    function = builder.module.globals.get(name)
    if function is None:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


def _llvm(builder: Any, name: str, *arguments: Any, result: Any = None) -> Any:
    """Call the form of an LLVM function that suits its first argument, a vector."""
    vector = arguments[0].type
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return _call(builder, name, result or vector, arguments)


def _pick(builder: Any, a: Any, b: Any, lanes: Sequence[int]) -> Any:
    """These lanes of a followed by b."""
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))


def _broadcast(context: Any, builder: Any, value: Any, given: Any, vector: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    empty = ir.Constant(context.get_value_type(vector), None)
    scalar = context.cast(builder, value, given, vector.dtype)
    first = builder.insert_element(empty, scalar, _I32(0))
    all_from_first = ir.Constant(ir.VectorType(_I32, vector.width), None)
    return builder.shuffle_vector(first, empty, all_from_first)


def _lanewise(emit: Emitter, *given: Any, result: Any = None) -> Any:
    """Signature and code generator of an operation whose first operand is a vector."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            _broadcast(context, builder, value, kind, given[0])
            for value, kind in zip(values, given, strict=True)
        ]
        return emit(builder, *operands)

    return (result or given[0])(*given), generate


def _direct(signature: Any, emit: Emitter) -> Any:
    """Signature and code generator of an operation that takes its operands as they are."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *values)

    return signature, generate


def _unary(emit: Emitter, result: Any = None) -> Any:
    return intrinsic(lambda typing, a: _lanewise(emit, a, result=result))


def _binary(emit: Emitter, result: Any = None) -> Any:
    return intrinsic(lambda typing, a, b: _lanewise(emit, a, b, result=result))


def _ternary(emit: Emitter, result: Any = None) -> Any:
    return intrinsic(lambda typing, a, b, c: _lanewise(emit, a, b, c, result=result))


def _array_fields(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return create_struct_proxy(array_type)(context, builder, value=array)


def _address(
    context: Any, builder: Any, vector: VectorType, array_type: Any, array: Any, start: Any
) -> Any:
    """A pointer to the vector at a flat position of an array."""
    fields = _array_fields(context, builder, array_type, array)
    if config.BOUNDSCHECK and USES_INTERNALS:
        from nearkin.runtime.numba_internals import check_bounds

        n_items = vector.width // getattr(array_type.dtype, "width", 1)
        last = builder.add(start, start.type(n_items - 1))
        check_bounds(context, builder, start, fields.nitems)
        check_bounds(context, builder, last, fields.nitems)
    pointer = context.get_value_type(vector).as_pointer()
    return builder.bitcast(builder.gep(fields.data, [start]), pointer)


def _read(
    context: Any, builder: Any, vector: VectorType, array_type: Any, array: Any, start: Any
) -> Any:
    return builder.load(_address(context, builder, vector, array_type, array, start), align=1)


# Memory.


@_intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    """The vector at a flat position of a C-ordered array."""
    vector = VectorType(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _read(context, builder, vector, array, values[0], values[1])

    return vector(array, types.int64), generate


@_intrinsic
def load_like(typing: Any, like: Any, array: Any, row: Any) -> Any:
    """That row of a C-ordered array, taken as rows of the width of the vector `like`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.mul(values[2], _I64(like.width))
        return _read(context, builder, like, array, values[1], start)

    return like(like, array, types.int64), generate


@_intrinsic
def store(typing: Any, array: Any, start: Any, vector: Any) -> Any:
    """Write a vector at a flat position of a C-ordered array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, vector, array, values[0], values[1])
        builder.store(values[2], address, align=1)

    dtype = getattr(array.dtype, "dtype", array.dtype)  # An item may itself be a vector.
    return types.void(array, types.int64, VectorType(dtype, vector.width)), generate


@_intrinsic
def as_vectors(typing: Any, array: Any) -> Any:
    """A view whose items are vectors, of a C-ordered array whose last axis has FEW_LANES items.

    It does not keep the array alive, so that must be an argument of the kernel.
    """
    if array.layout != "C":
        return None  # Numba reports this as a typing error.
    view = types.Array(VectorType(array.dtype, FEW_LANES), array.ndim - 1, "C", aligned=False)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = _array_fields(context, builder, array, values[0])
        made = create_struct_proxy(view)(context, builder)
        made.data = builder.bitcast(given.data, made.data.type)
        made.itemsize = builder.mul(given.itemsize, _I64(FEW_LANES))
        made.nitems = builder.udiv(given.nitems, _I64(FEW_LANES))
        for axis in range(view.ndim):
            size = builder.extract_value(given.shape, axis)
            stride = builder.extract_value(given.strides, axis)
            made.shape = builder.insert_value(made.shape, size, axis)
            made.strides = builder.insert_value(made.strides, stride, axis)
        return made._getvalue()  # Numba's guide to extensions documents this, despite its name.

    return view(array), generate


@_intrinsic
def load_run(typing: Any, vectors: Any, start: Any) -> Any:
    """RUN items of `as_vectors` from a flat position on, as one wide vector."""
    run = VectorType(vectors.dtype.dtype, RUN * FEW_LANES)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _read(context, builder, run, vectors, values[0], values[1])

    return run(vectors, types.int64), generate


@_intrinsic
def prefetch(typing: Any, array: Any, start: Any) -> Any:
    """Begin to fetch the cache line at a flat position, which need not lie within the array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = _array_fields(context, builder, array, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), ir.IntType(8).as_pointer())
        # The flags ask for a read, into every level of the cache, of data rather than code.
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _I32(0), _I32(3), _I32(1)])

    return types.void(array, types.int64), generate


@_intrinsic
def gather(typing: Any, matrix: Any, rows: Any, column: Any) -> Any:
    """`matrix[rows, column]` as FEW_LANES lanes, of which spare ones repeat the last row."""
    if matrix.layout != "C" or rows.layout != "C":
        return None  # Numba reports this as a typing error.
    vector = VectorType(matrix.dtype, FEW_LANES)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def item(kind: Any, array: Any, start: Any) -> Any:
            address = _address(context, builder, VectorType(kind.dtype, 1), kind, array, start)
            return builder.extract_element(builder.load(address), _I32(0))

        shape = _array_fields(context, builder, matrix, values[0]).shape
        width = builder.extract_value(shape, 1)
        size = _array_fields(context, builder, rows, values[1]).nitems
        last = builder.sub(size, size.type(1))
        lanes = ir.Constant(context.get_value_type(vector), None)
        for at in map(size.type, range(FEW_LANES)):
            place = builder.select(builder.icmp_signed("<", at, size), at, last)
            row = item(rows, values[1], place)
            start = builder.add(builder.mul(row, width), values[2])
            lanes = builder.insert_element(lanes, item(matrix, values[0], start), at)
        return lanes

    return vector(matrix, rows, types.int64), generate


@_intrinsic
def look_up(typing: Any, codes: Any, tables: Any, row: Any) -> Any:
    """Each lane's entry in that row of `tables`, whose rows hold TABLE_SIZE bytes."""
    assert _SHUFFLE is not None
    instruction, width = _SHUFFLE

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.mul(values[2], _I64(TABLE_SIZE))
        table_type = VectorType(types.uint8, TABLE_SIZE)
        table = _read(context, builder, table_type, tables, values[1], start)
        table = _pick(builder, table, table, [lane % TABLE_SIZE for lane in range(width)])
        parts = []
        for at in range(0, codes.width, width):
            part = _pick(builder, values[0], values[0], range(at, at + width))
            parts.append(_call(builder, instruction, table.type, [table, part]))
        return _concatenate(builder, parts)

    return codes(codes, tables, types.int64), generate


def _concatenate(builder: Any, parts: list[Any]) -> Any:
    """Join vectors of one width, two at a time. Their number must be a power of two."""
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [_pick(builder, a, b, both) for a, b in pairs]
    return parts[0]


# Making vectors, and taking them apart.


@_intrinsic
def filled(typing: Any, scalar: Any) -> Any:
    """A vector of the scalar's type, with that value in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[0], scalar, VectorType(scalar))

    return VectorType(scalar)(scalar), generate


@_binary
def broadcast_like(builder: Any, like: Any, value: Any) -> Any:
    """A vector of the type of `like`, with that value in every lane."""
    return value


@_intrinsic
def repeated(typing: Any, vector: Any) -> Any:
    """A run in which every part is this vector."""

    def emit(builder: Any, a: Any) -> Any:
        return _pick(builder, a, a, [*range(vector.width)] * RUN)

    return _lanewise(emit, vector, result=VectorType(vector.dtype, RUN * vector.width))


def _constant(dtype: Any, values: Sequence[float]) -> Any:
    """A function that gives these values."""
    vector = VectorType(dtype, len(values))

    def generate(context: Any, *_: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), list(values))

    return intrinsic(lambda typing: (vector(), generate))


lane_numbers = _constant(types.uint16, range(LANES))
tile_lane_numbers = _constant(types.uint16, range(TILE_LANES))
zero_bytes = _constant(types.uint8, [0] * BYTE_LANES)
four_zeros = _constant(types.float64, [0.0] * 4)
few_zeros = _constant(types.float64, [0.0] * FEW_LANES)


@_intrinsic
def n_lanes(typing: Any, vector: Any) -> Any:
    """The vector's width."""
    return _direct(types.int64(vector), lambda builder, _: _I64(vector.width))


@_intrinsic
def lane(typing: Any, vector: Any, at: Any) -> Any:
    """One lane's value."""
    return _direct(vector.dtype(vector, types.int64), ir.IRBuilder.extract_element)


@_intrinsic
def with_lane(typing: Any, vector: Any, value: Any, at: Any) -> Any:
    """The vector with another value in one lane."""
    return _direct(vector(vector, vector.dtype, types.int64), ir.IRBuilder.insert_element)


@_intrinsic
def first_block(typing: Any, vector: Any) -> Any:
    """The first LANES lanes."""

    def emit(builder: Any, a: Any) -> Any:
        return _pick(builder, a, a, range(LANES))

    return _lanewise(emit, vector, result=VectorType(vector.dtype))


@_unary
def next_blocks(builder: Any, a: Any) -> Any:
    """The vector rotated, so that its second block of LANES lanes is the first."""
    return _pick(builder, a, a, range(LANES, LANES + a.type.count))


def _conversion(instruction: str, dtype: Any, element: Any) -> Any:
    def emit(builder: Any, a: Any) -> Any:
        return getattr(builder, instruction)(a, ir.VectorType(element, a.type.count))

    return intrinsic(lambda typing, a: _lanewise(emit, a, result=VectorType(dtype, a.width)))


to_float32 = _conversion("uitofp", types.float32, ir.FloatType())
to_uint16 = _conversion("fptoui", types.uint16, ir.IntType(16))
to_uint8 = _conversion("fptoui", types.uint8, ir.IntType(8))


# Arithmetic.


def _operator(name: str, emit: Emitter) -> None:
    """Give vectors one of Python's operators, and its form that assigns."""

    def typing(context: Any) -> Any:
        return lambda a, b: a if isinstance(a, VectorType) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, generate_lanewise = _lanewise(emit, *signature.args)
        return generate_lanewise(context, builder, signature, values)

    for symbol in (getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")):
        type_callable(symbol)(typing)
        lower_builtin(symbol, VectorType, types.Any)(generate)


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b) if _is_float(a) else _llvm(builder, "uadd.sat", a, b)


def _subtract(builder: Any, a: Any, b: Any) -> Any:
    return builder.fsub(a, b) if _is_float(a) else _llvm(builder, "usub.sat", a, b)


def _multiply(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b) if _is_float(a) else builder.mul(a, b)


_operator("add", _add)
_operator("sub", _subtract)
_operator("mul", _multiply)
_operator("truediv", ir.IRBuilder.fdiv)
_operator("rshift", ir.IRBuilder.lshr)
_operator("and", ir.IRBuilder.and_)
_operator("or", ir.IRBuilder.or_)


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    if _is_float(a):
        return builder.select(builder.fcmp_ordered("<", a, b), a, b)
    return _llvm(builder, "umin", a, b)


minimum = _binary(_minimum)  # It gives b where either is NaN.


@_binary
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """Of floats. It gives b where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_binary
def gap(builder: Any, a: Any, b: Any) -> Any:
    """`abs(a - b)`. Integers must lie within 32,767 of each other."""
    if _is_float(a):
        return _llvm(builder, "fabs", builder.fsub(a, b))
    return _llvm(builder, "abs", builder.sub(a, b), _I1(0))


@_ternary
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused where the processor can."""
    return _llvm(builder, "fmuladd", a, b, c)


@_unary
def square_root(builder: Any, a: Any) -> Any:
    return _llvm(builder, "sqrt", a)


def _smallest(builder: Any, a: Any) -> Any:
    """The least of a vector's integers."""
    least = _llvm(builder, "vector.reduce.umin", a, result=a.type.element)
    return builder.zext(least, _I64)


smallest = _unary(_smallest, types.int64)


@_unary
def sign(builder: Any, a: Any) -> Any:
    """Of floats: 1, -1 or 0."""
    zeros, ones, minus_ones = (a.type([value] * a.type.count) for value in (0.0, 1.0, -1.0))
    unless_positive = builder.select(builder.fcmp_ordered("<", a, zeros), minus_ones, zeros)
    return builder.select(builder.fcmp_ordered(">", a, zeros), ones, unless_positive)


# Comparisons, and the masks of bits that they give.


def _equal(builder: Any, a: Any, b: Any) -> Any:
    return builder.fcmp_ordered("==", a, b) if _is_float(a) else builder.icmp_unsigned("==", a, b)


@_intrinsic
def where_equal(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """As `np.where(a == b, then, otherwise)`."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(_equal(builder, a, b), then, otherwise)

    return _lanewise(emit, a, b, then, otherwise)


def _all_equal(builder: Any, a: Any, b: Any) -> Any:
    return _llvm(builder, "vector.reduce.and", _equal(builder, a, b), result=_I1)


all_equal = _binary(_all_equal, types.boolean)


@_intrinsic
def bits_equal(typing: Any, array: Any, start: Any, value: Any) -> Any:
    """Bit i is set where `array[start + i]` is the value, for FEW_LANES integers."""
    vector = VectorType(array.dtype, FEW_LANES)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = _read(context, builder, vector, array, values[0], values[1])
        found = _equal(builder, lanes, _broadcast(context, builder, values[2], value, vector))
        return builder.zext(builder.bitcast(found, ir.IntType(FEW_LANES)), _I64)

    return types.int64(array, types.int64, value), generate


def _bits_at_most(builder: Any, a: Any, b: Any) -> Any:
    """Bit i is set where lane i of a is at most b."""
    return builder.bitcast(builder.icmp_unsigned("<=", a, b), ir.IntType(LANES))


def _bits_between(builder: Any, a: Any, low: Any, high: Any) -> Any:
    """Bit i is set where lane i of a is at least `low` and at most `high`."""
    return _bits_at_most(builder, builder.sub(a, low), builder.sub(high, low))


def _count_at_most(builder: Any, a: Any, b: Any) -> Any:
    return builder.ctpop(_bits_at_most(builder, a, b))


def _any_at_most(builder: Any, a: Any, b: Any) -> Any:
    """Whether any lane of a is at most b, which must be a scalar."""
    # A minimum is quicker than a comparison, so the vector is first halved until it fits 512 bits.
    while a.type.count * a.type.element.width > 512:
        low = range(a.type.count // 2)
        high = range(a.type.count // 2, a.type.count)
        a = _minimum(builder, _pick(builder, a, a, low), _pick(builder, a, a, high))
        b = _pick(builder, b, b, low)
    return _llvm(builder, "vector.reduce.or", builder.icmp_unsigned("<=", a, b), result=_I1)


bits_at_most = _binary(_bits_at_most, types.int64)
bits_between = _ternary(_bits_between, types.int64)
count_at_most = _binary(_count_at_most, types.int64)
any_at_most = _binary(_any_at_most, types.boolean)


@_intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    """The number of set bits."""
    return _direct(types.int64(types.int64), ir.IRBuilder.ctpop)


@_intrinsic
def bit_counts(typing: Any, words: Any) -> Any:
    """The number of set bits in each lane of int64, as float64."""

    def emit(builder: Any, a: Any) -> Any:
        counts = _llvm(builder, "ctpop", a)
        return builder.sitofp(counts, ir.VectorType(ir.DoubleType(), words.width))

    return _lanewise(emit, words, result=VectorType(types.float64, words.width))


@_intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""
    return _direct(types.int64(types.int64), lambda builder, bits: builder.cttz(bits, _I1(0)))
