"""Pointers and explicit vectors for numba code, which LLVM maps onto AVX2, AVX-512 or NEON.

numba's own vectoriser gives up on small changes to a loop and cannot be told what to keep in registers.
"""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Annotated, Any, get_args

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16  # one cache line
INT32, INT64 = ir.IntType(32), ir.IntType(64)
VECTOR, INDICES = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(INT32, LANES)
# Allows fused multiply-adds. Every other fast-math flag would license dropping NaNs or reordering sums.
FUSE = ("contract",)

# For functions that only kernels call, and that are cached as part of those kernels.
INTERNAL: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
helper: Callable[[Any], Any] = numba.njit(**INTERNAL)
# Callers do not pass an intrinsic's first argument, which numba's own annotations overlook.
intrinsic: Callable[..., Any] = numba.extending.intrinsic


class Vector(types.Type):
    """LANES floats. +, −, × and / work lane by lane, also with a plain number on one side."""


vector = Vector("vector")
register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))

# Annotations that give numba its types.
Floats = Annotated[Any, types.CPointer(types.float32)]
Flags = Annotated[Any, types.CPointer(types.uint8)]
Doubles = Annotated[Any, types.CPointer(types.float64)]
Words = Annotated[Any, types.CPointer(types.int64)]
Float = Annotated[Any, types.float32]
Double = Annotated[Any, types.float64]
Word = Annotated[Any, types.int64]
Lanes = Annotated[Any, vector]


def signature_of(function: Callable[..., Any], skip: int = 0) -> Any:
    """numba's signature for the function's annotations, less the first `skip` parameters."""
    declared = inspect.signature(function)
    annotations = [declared.return_annotation, *(each.annotation for each in declared.parameters.values())]
    del annotations[1 : 1 + skip]
    plain = {int: types.int64, None: types.void}
    result, *arguments = (plain.get(each) or get_args(each)[1] for each in annotations)
    return result(*arguments)


def instruction(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `emit(builder, *arguments)`, which writes LLVM code, callable from kernels as `f(*arguments)`."""

    @functools.wraps(emit)
    def typed(*_: Any) -> Any:
        return signature_of(emit, skip=1), lambda context, builder, signature, values: emit(builder, *values)

    return intrinsic(typed)


def spread(builder: Any, scalar: Any) -> Any:
    """Emits a vector with `scalar` in every lane."""
    empty = ir.VectorType(scalar.type, LANES)(None)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, INT32(0)), empty, INDICES(None))


def vector_at(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, VECTOR.as_pointer())


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    def infer(left: Any, right: Any) -> Any:
        return vector if vector in (left, right) else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = (
            value if kind == vector else spread(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(values, signature.args, strict=True)
        )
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


def _is_whole(builder: Any, count: Any) -> Any:
    # Masked access is slow on many processors, so only the ragged end of a row pays for it.
    return builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True)


def _masked(builder: Any, access: str, result: Any, count: Any, before: list[Any], after: list[Any]) -> Any:
    """LLVM's masked load or store of the first `count` lanes, with these arguments around the mask."""
    mask = builder.icmp_signed("<", INDICES(list(range(LANES))), spread(builder, builder.trunc(count, INT32)))
    values = [*before, INT32(4), mask, *after]
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.{access}.v{LANES}f32.p0")
    return builder.call(function, values)


@instruction
def load(builder: Any, pointer: Floats, count: Word) -> Lanes:
    """The first min(count, LANES) floats at `pointer`; the other lanes are zero and are not read."""
    address, result = vector_at(builder, pointer), cgutils.alloca_once(builder, VECTOR)
    with _is_whole(builder, count) as (whole, ragged):
        with whole:
            builder.store(builder.load(address, align=4), result)
        with ragged:
            builder.store(_masked(builder, "load", VECTOR, count, [address], [VECTOR(None)]), result)
    return builder.load(result)


@instruction
def store(builder: Any, pointer: Floats, count: Word, lanes: Lanes) -> None:
    """Writes the first min(count, LANES) lanes."""
    address = vector_at(builder, pointer)
    with _is_whole(builder, count) as (whole, ragged):
        with whole:
            builder.store(lanes, address, align=4)
        with ragged:
            _masked(builder, "store", ir.VoidType(), count, [lanes, address], [])


@instruction
def zeros(builder: Any) -> Lanes:
    return VECTOR(None)


@instruction
def where_above(builder: Any, gate: Lanes, least: Float, lanes: Lanes) -> Lanes:
    """`lanes`, but zero where `gate` is at most `least`."""
    return builder.select(builder.fcmp_ordered("<=", gate, spread(builder, least)), VECTOR(None), lanes)


@instruction
def root(builder: Any, lanes: Lanes) -> Lanes:
    kind = ir.FunctionType(VECTOR, [VECTOR])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32"), [lanes]
    )


@instruction
def address_of(builder: Any, pointer: Floats) -> Word:
    return builder.ptrtoint(pointer, INT64)


@instruction
def as_floats(builder: Any, address: Word) -> Floats:
    return builder.inttoptr(address, ir.FloatType().as_pointer())


@instruction
def as_words(builder: Any, address: Word) -> Words:
    return builder.inttoptr(address, INT64.as_pointer())


@instruction
def as_double(builder: Any, bits: Word) -> Double:
    """A float argument, which a launch passes as its bits."""
    return builder.bitcast(bits, ir.DoubleType())


@helper
def copy(target: Floats, source: Floats, count: int) -> None:
    for index in range(0, count, LANES):
        store(target + index, count - index, load(source + index, count - index))


@helper
def clear(target: Floats, count: int) -> None:
    for index in range(0, count, LANES):
        store(target + index, count - index, zeros())
