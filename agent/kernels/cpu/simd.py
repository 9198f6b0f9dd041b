"""Pointers and explicit vectors for numba code, which LLVM maps onto AVX2, AVX-512 or NEON.

numba's own vectoriser gives up on small changes to a loop and cannot be told what to keep in registers.
"""

import operator
from collections.abc import Callable
from typing import Annotated, Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

Floats = Annotated[Any, types.CPointer(types.float32)]
Flags = Annotated[Any, types.CPointer(types.uint8)]
Doubles = Annotated[Any, types.CPointer(types.float64)]
Words = Annotated[Any, types.CPointer(types.int64)]

LANES = 16  # one cache line
VECTOR = ir.VectorType(ir.FloatType(), LANES)
INT32 = ir.IntType(32)
INDICES = ir.VectorType(INT32, LANES)
# Allows fused multiply-adds. Every other fast-math flag would license dropping NaNs or reordering sums.
FUSE = ("contract",)

# Decorators for functions that only kernels call, and that are cached as part of those kernels.
INTERNAL: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
helper: Callable[[Any], Any] = numba.njit(**INTERNAL)
inlined: Callable[[Any], Any] = numba.njit(forceinline=True, **INTERNAL)
# Callers do not pass an intrinsic's first argument, which numba's own annotations overlook.
intrinsic: Callable[..., Any] = numba.extending.intrinsic


class Vector(types.Type):
    """LANES floats. +, −, × and / work lane by lane, also with a plain number on one side."""


vector = Vector("vector")
register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


def spread(builder: Any, scalar: Any) -> Any:
    """Emits a vector with `scalar` in every lane."""
    empty = ir.VectorType(scalar.type, LANES)(None)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, INT32(0)), empty, INDICES(None))


def vector_at(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, VECTOR.as_pointer())


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    return value if kind == vector else spread(builder, context.cast(builder, value, kind, types.float32))


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    def infer(left: Any, right: Any) -> Any:
        return vector if vector in (left, right) else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = (_as_vector(context, builder, *pair) for pair in zip(values, signature.args, strict=True))
        return getattr(builder, instruction)(*operands, flags=FUSE)

    type_callable(symbol)(lambda context: infer)
    for pair in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(symbol, *pair)(emit)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@type_callable(operator.add)
def _infer_offset(context: Any) -> Any:
    return lambda pointer, offset: (
        pointer if isinstance(pointer, types.CPointer) and isinstance(offset, types.Integer) else None
    )


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _emit_offset(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [context.cast(builder, values[1], signature.args[1], types.intp)])


def _whole_or_masked(
    builder: Any, count: Any, whole: Callable[[], Any], masked: Callable[[Any], Any]
) -> None:
    # Masked access is slow on many processors, so only the ragged end of a row pays for it.
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (full, ragged):
        with full:
            whole()
        with ragged:
            limit = spread(builder, builder.trunc(count, INT32))
            masked(builder.icmp_signed("<", INDICES(list(range(LANES))), limit))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


@intrinsic
def load(typing: Any, pointer: Any, count: Any) -> Any:
    """The first min(count, LANES) floats at `pointer`; the other lanes are zero and are not read."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, result = vector_at(builder, values[0]), cgutils.alloca_once(builder, VECTOR)
        name = f"llvm.masked.load.v{LANES}f32.p0"
        _whole_or_masked(
            builder,
            values[1],
            lambda: builder.store(builder.load(address, align=4), result),
            lambda mask: builder.store(
                _call(builder, name, VECTOR, address, INT32(4), mask, VECTOR(None)), result
            ),
        )
        return builder.load(result)

    return vector(pointer, types.int64), emit


@intrinsic
def store(typing: Any, pointer: Any, count: Any, value: Any) -> Any:
    """Writes the first min(count, LANES) lanes of a vector, or that many copies of a number."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, lanes = vector_at(builder, values[0]), _as_vector(context, builder, values[2], value)
        name = f"llvm.masked.store.v{LANES}f32.p0"
        _whole_or_masked(
            builder,
            values[1],
            lambda: builder.store(lanes, address, align=4),
            lambda mask: _call(builder, name, ir.VoidType(), lanes, address, INT32(4), mask),
        )

    return types.void(pointer, types.int64, value), emit


@intrinsic
def as_integers(typing: Any, pointer: Any) -> Any:
    """The same memory as 64-bit integers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], ir.IntType(64).as_pointer())

    return types.CPointer(types.int64)(pointer), emit


@intrinsic
def as_floats(typing: Any, address: Any) -> Any:
    return types.CPointer(types.float32)(
        types.int64
    ), lambda context, builder, signature, values: builder.inttoptr(values[0], ir.FloatType().as_pointer())


@intrinsic
def as_words(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], ir.IntType(64).as_pointer())

    return types.CPointer(types.int64)(types.int64), emit


@intrinsic
def address_of(typing: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda context, builder, signature, values: builder.ptrtoint(
        values[0], ir.IntType(64)
    )


@intrinsic
def as_double(typing: Any, word: Any) -> Any:
    """Undoes `arguments.bits`."""
    return types.float64(types.int64), lambda context, builder, signature, values: builder.bitcast(
        values[0], ir.DoubleType()
    )


@intrinsic
def filled(typing: Any, number: Any) -> Any:
    return vector(types.float32), lambda context, builder, signature, values: spread(builder, values[0])


@intrinsic
def root(typing: Any, value: Any) -> Any:
    return vector(vector), lambda context, builder, signature, values: _call(
        builder, f"llvm.sqrt.v{LANES}f32", VECTOR, values[0]
    )


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes, added by halves."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes, half = values[0], LANES // 2
        while half:
            order = INDICES([(lane + half) % LANES for lane in range(LANES)])
            lanes, half = builder.fadd(lanes, builder.shuffle_vector(lanes, lanes, order)), half // 2
        return builder.extract_element(lanes, INT32(0))

    return types.float32(vector), emit


@intrinsic
def where_positive(typing: Any, gate: Any, value: Any) -> Any:
    """`value`, but zero in the lanes where `gate` is zero or less."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", values[0], VECTOR(None)), VECTOR(None), values[1])

    return vector(vector, vector), emit


@intrinsic
def is_null(typing: Any, pointer: Any) -> Any:
    return types.boolean(pointer), lambda context, builder, signature, values: cgutils.is_null(
        builder, values[0]
    )


@intrinsic
def clamp(typing: Any, value: Any, limit: Any) -> Any:
    """Limits each lane to ±limit. A NaN fails both comparisons and so survives."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        high, low = spread(builder, values[1]), spread(builder, builder.fneg(values[1]))
        lanes = builder.select(builder.fcmp_ordered("<", high, values[0]), high, values[0])
        return builder.select(builder.fcmp_ordered(">", low, lanes), low, lanes)

    return vector(vector, types.float32), emit


@inlined
def tanh(x: Any) -> Any:
    """A minimax rational fit on ±9.1 (relative error 2.4e-8), beyond which tanh rounds to ±1.

    The fit passes 1 soon after, so the outer clamp makes saturation exact.
    """
    x = clamp(x, 12.0)
    s = x * x
    numerator = 1.0 + s * (0.133775009 + s * (3.4912919e-3 + s * (2.05341192e-5 + s * 1.32429022e-8)))
    denominator = 1.0 + s * (0.467108212 + s * (2.58609197e-2 + s * (3.27842351e-4 + s * 7.73248027e-7)))
    return clamp(x * numerator / denominator, 1.0)


@inlined
def sigmoid(x: Any) -> Any:
    return 0.5 + 0.5 * tanh(0.5 * x)


@helper
def copy(target: Floats, source: Floats, count: int) -> None:
    for index in range(0, count, LANES):
        store(target + index, count - index, load(source + index, count - index))


@helper
def clear(target: Floats, count: int) -> None:
    for index in range(0, count, LANES):
        store(target + index, count - index, 0.0)
