"""Raw pointers and eight-lane vectors, for loops that the compiler does not vectorize alone.

Indexing a pointer costs no bounds check, wraparound or reference count. The caller keeps the array
alive. Vectors take `+ - * /`; LLVM splits them where the processor's own are narrower.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8

_DOUBLE, _INT, _LONG = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_DOUBLES, _LONGS = ir.VectorType(_DOUBLE, LANES), ir.VectorType(_LONG, LANES)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("pgm_vector")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _DOUBLES)


register_model(_VectorType)(_VectorModel)
_VECTOR = _VectorType()
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, LANES), lanes))


def _splat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, scalar, _INT(0)), [0] * LANES)


def _constant(value: float) -> Any:
    return ir.Constant(_DOUBLES, [value] * LANES)


def _vector_at(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), _DOUBLES.as_pointer())


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", ir.Constant(_LONGS, list(range(LANES))), _splat(builder, count))


def _fma(builder: Any, *operands: Any) -> Any:
    suffix = "f64" if operands[0].type == _DOUBLE else f"v{LANES}f64"
    return _call(builder, f"llvm.fmuladd.{suffix}", operands[0].type, *operands)


@_intrinsic
def address(typing: Any, array: Any) -> Any:
    """A pointer to the first entry of a contiguous array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), build


@_intrinsic
def shifted(typing: Any, pointer: Any, entries: Any) -> Any:
    """The pointer `entries` further on."""
    return pointer(pointer, types.int64), lambda c, builder, s, a: builder.gep(a[0], [a[1]])


@_intrinsic
def counters(typing: Any) -> Any:
    """A pointer to 64 uninitialized integers on the stack."""
    return types.CPointer(types.int64)(), lambda c, b, s, a: cgutils.alloca_once(b, _LONG, 64)


@_intrinsic
def splat(typing: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""
    return _VECTOR(types.float64), lambda c, builder, s, a: _splat(builder, a[0])


@_intrinsic
def load(typing: Any, pointer: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_vector_at(builder, *arguments), align=8)

    return _VECTOR(pointer, types.int64), build


@_intrinsic
def store(typing: Any, pointer: Any, index: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _vector_at(builder, *arguments[:2]), align=8)

    return types.void(pointer, types.int64, _VECTOR), build


@_intrinsic
def load_first(typing: Any, pointer: Any, index: Any, count: Any) -> Any:
    """Load at most `count` lanes, and zero the others without touching their memory."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, mask = _vector_at(builder, *arguments[:2]), _first_lanes(builder, arguments[2])
        name = f"llvm.masked.load.v{LANES}f64.p0"
        return _call(builder, name, _DOUBLES, source, _INT(8), mask, _constant(0.0))

    return _VECTOR(pointer, types.int64, types.int64), build


@_intrinsic
def store_first(typing: Any, pointer: Any, index: Any, count: Any, vector: Any) -> Any:
    """Store at most `count` lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, mask = _vector_at(builder, *arguments[:2]), _first_lanes(builder, arguments[2])
        name = f"llvm.masked.store.v{LANES}f64.p0"
        _call(builder, name, ir.VoidType(), arguments[3], target, _INT(8), mask)

    return types.void(pointer, types.int64, types.int64, _VECTOR), build


def _strided(builder: Any, pointer: Any, index: Any, stride: Any, lane: int, count: Any) -> Any:
    """The address of a lane; the last lane repeats the one before if `count` leaves it out."""
    position = _LONG(lane) if lane < LANES - 1 else builder.sub(count, _LONG(1))
    return builder.gep(pointer, [builder.add(index, builder.mul(stride, position))])


@_intrinsic
def gather(typing: Any, pointer: Any, index: Any, stride: Any, count: Any, filler: Any) -> Any:
    """Load `count` lanes, seven or eight, `stride` apart. A lane left out takes `filler`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, (pointer, index, stride, count, filler) = _constant(0.0), arguments
        for lane in range(LANES):
            value = builder.load(_strided(builder, pointer, index, stride, lane, count))
            vector = builder.insert_element(vector, value, _INT(lane))
        return builder.select(_first_lanes(builder, count), vector, _splat(builder, filler))

    return _VECTOR(pointer, types.int64, types.int64, types.int64, types.float64), build


@_intrinsic
def scatter(typing: Any, pointer: Any, index: Any, stride: Any, count: Any, vector: Any) -> Any:
    """Store `count` lanes, seven or eight, `stride` apart."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, index, stride, count, vector = arguments
        for lane in reversed(range(LANES)):
            target = _strided(builder, pointer, index, stride, lane, count)
            builder.store(builder.extract_element(vector, _INT(lane)), target)

    return types.void(pointer, types.int64, types.int64, types.int64, _VECTOR), build


@_intrinsic
def any_below(typing: Any, left: Any, right: Any, count: Any) -> Any:
    """Whether, in any of the first `count` lanes, `left` is less than `right` or either is NaN."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        below = builder.fcmp_unordered("<", *arguments[:2])
        bits = builder.bitcast(
            builder.and_(below, _first_lanes(builder, arguments[2])), ir.IntType(LANES)
        )
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(_VECTOR, _VECTOR, types.int64), build


@_intrinsic
def zero_below(typing: Any, vector: Any, least: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments), _constant(0.0), arguments[0])

    return _VECTOR(_VECTOR, _VECTOR), build


@_intrinsic
def fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend, for three vectors or three floats."""
    return left(left, left, left), lambda c, builder, s, a: _fma(builder, *a)


@_intrinsic
def maximum(typing: Any, left: Any, right: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return _VECTOR(_VECTOR, _VECTOR), build


@_intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[0]
        for step in (4, 2, 1):
            swapped = _shuffle(builder, value, [lane ^ step for lane in range(LANES)])
            value = builder.fadd(value, swapped)
        return builder.extract_element(value, _INT(0))

    return types.float64(_VECTOR), build


@_intrinsic
def exp(typing: Any, vector: Any) -> Any:
    """e to each lane, to within 2 ulp, for lanes up to 700. Below -700 it is exactly zero."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        tiny = builder.fcmp_ordered("<", arguments[0], _constant(-700.0))
        x = builder.select(tiny, _constant(0.0), arguments[0])
        # Adding 1.5 * 2**52 rounds to a whole number, and leaves it in the low bits.
        magic = _constant(1.5 * 2.0**52)
        rounded = _fma(builder, x, _constant(1 / math.log(2)), magic)
        power = builder.fsub(rounded, magic)
        rest = _fma(builder, power, _constant(-0.6931471803691238), x)
        rest = _fma(builder, power, _constant(-1.9082149292705877e-10), rest)
        series = _constant(1 / math.factorial(13))
        for degree in range(12, -1, -1):
            series = _fma(builder, series, rest, _constant(1 / math.factorial(degree)))
        exponent = builder.shl(builder.bitcast(rounded, _LONGS), ir.Constant(_LONGS, [52] * LANES))
        scaled = builder.bitcast(builder.add(builder.bitcast(series, _LONGS), exponent), _DOUBLES)
        return builder.select(tiny, _constant(0.0), scaled)

    return _VECTOR(_VECTOR), build


def _define_operator(symbol: Any, instruction: str) -> None:
    @_intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        return _VECTOR(left, right), lambda c, builder, s, a: getattr(builder, instruction)(*a)

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares the signatures
        return (lambda left, right: apply(left, right)) if left == right == _VECTOR else None

    overload(symbol)(choose)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
