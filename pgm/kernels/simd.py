"""Raw pointers and eight-lane vectors, for loops that the compiler does not vectorize alone.

Indexing a pointer costs no bounds check, wraparound or reference count. The caller keeps the array
alive. Vectors take `+ - * /`; LLVM splits them where the processor's own are narrower. Each
operation also has a meaning in Python, in `pgm.kernels.jit.vectors`.
"""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8

#: Adding this rounds to a whole number, and leaves it in the low bits.
ROUNDER = 1.5 * 2.0**52
LOG_TWO_PARTS = 0.6931471803691238, 1.9082149292705877e-10
#: The bits of 1/√2. Counting from there puts a float's fraction between 1/√2 and √2.
LOWEST_BITS = 0x3FE6A09E667F3BCD
EXP_SERIES = tuple(1 / math.factorial(degree) for degree in range(13, -1, -1))
LOG_SERIES = tuple(2 / degree for degree in range(21, 1, -2))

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


def has_avx512(context: Any) -> bool:
    return "+avx512f" in context.codegen().magic_tuple()[2]


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, LANES), lanes))


def _four(builder: Any, left: Any, right: Any, *lanes: int) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INT, 4), lanes))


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
    suffix = "f64" if operands[0].type == _DOUBLE else f"v{operands[0].type.count}f64"
    return _call(builder, f"llvm.fmuladd.{suffix}", operands[0].type, *operands)


def _series(builder: Any, coefficients: tuple[float, ...], x: Any) -> Any:
    value = _constant(coefficients[0])
    for coefficient in coefficients[1:]:
        value = _fma(builder, value, x, _constant(coefficient))
    return value


def _fabs(builder: Any, vector: Any) -> Any:
    return _call(builder, f"llvm.fabs.v{LANES}f64", _DOUBLES, vector)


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


def _strided(builder: Any, pointer: Any, index: Any, step: Any, count: Any) -> Iterator[Any]:
    """Each lane, from the last, and its place. A few lanes past `count` have that of the first.

    The processors' own gathers and scatters are slower than these loads and stores.
    """
    for lanes in (range(7, 3, -1), range(3, 1, -1), range(1, -1, -1)):
        with builder.if_then(builder.icmp_signed(">", count, _LONG(lanes[-1] or -1))):
            for lane in map(_LONG, lanes):
                within = builder.icmp_signed("<", lane, count)
                offset = builder.select(within, builder.mul(lane, step), _LONG(0))
                yield lane, builder.gep(pointer, [builder.add(index, offset)])


@_intrinsic
def gather(typing: Any, pointer: Any, index: Any, step: Any, count: Any) -> Any:
    """As `load_first`, from entries that are `step` apart. There is at least one."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        found, wanted = cgutils.alloca_once(builder, _DOUBLES), _first_lanes(builder, arguments[3])
        builder.store(_constant(0.0), found)
        for lane, place in _strided(builder, *arguments):
            value = builder.load(place)
            builder.store(builder.insert_element(builder.load(found), value, lane), found)
        return builder.select(wanted, builder.load(found), _constant(0.0))

    return _VECTOR(pointer, types.int64, types.int64, types.int64), build


@_intrinsic
def scatter(typing: Any, pointer: Any, index: Any, step: Any, count: Any, vector: Any) -> Any:
    """The reverse of `gather`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for lane, place in _strided(builder, *arguments[:4]):
            builder.store(builder.extract_element(arguments[4], lane), place)

    return types.void(pointer, types.int64, types.int64, types.int64, _VECTOR), build


@_intrinsic
def spread(typing: Any, vector: Any, lane: Any) -> Any:
    """A vector with one lane of another in all of its own. It is quick if `lane` is a constant."""
    return _VECTOR(_VECTOR, types.int64), lambda c, b, s, a: _splat(b, b.extract_element(*a))


def _store_in_pieces(builder: Any, target: Any, count: Any, vector: Any) -> None:
    """Store fewer than `LANES` lanes as four, two and one."""
    for width in (4, 2, 1):
        kind, wanted = ir.VectorType(_INT, width), builder.and_(count, _LONG(width))
        low, high = (
            builder.shuffle_vector(vector, vector, ir.Constant(kind, [*range(at, at + width)]))
            for at in (0, width)
        )
        taken = builder.icmp_signed("!=", wanted, _LONG(0))
        with builder.if_then(taken):
            builder.store(low, builder.bitcast(target, low.type.as_pointer()), align=8)
        vector, target = builder.select(taken, high, low), builder.gep(target, [wanted])


@_intrinsic
def store_first(typing: Any, pointer: Any, index: Any, count: Any, vector: Any) -> Any:
    """Store at most `count` lanes, which is not negative."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (pointer, index, count, vector), target = arguments, _vector_at(builder, *arguments[:2])
        # Without AVX-512, a masked store is microcoded or emulated.
        if has_avx512(context):
            name, mask = f"llvm.masked.store.v{LANES}f64.p0", _first_lanes(builder, count)
            _call(builder, name, ir.VoidType(), vector, target, _INT(8), mask)
            return
        with builder.if_else(builder.icmp_signed(">=", count, _LONG(LANES))) as (whole, partial):
            with whole:
                builder.store(vector, target, align=8)
            with partial:
                _store_in_pieces(builder, builder.gep(pointer, [index]), count, vector)

    return types.void(pointer, types.int64, types.int64, _VECTOR), build


def _transpose_four(builder: Any, source: Any, stride: Any, target: Any, step: Any) -> None:
    def line(pointer: Any, apart: Any, number: int) -> Any:
        place = builder.gep(pointer, [builder.mul(apart, _LONG(number))])
        return builder.bitcast(place, ir.VectorType(_DOUBLE, 4).as_pointer())

    a, b, c, d = (builder.load(line(source, stride, number), align=8) for number in range(4))
    for odd in (0, 1):
        lanes = (odd, odd + 4, odd + 2, odd + 6)
        upper, lower = _four(builder, a, b, *lanes), _four(builder, c, d, *lanes)
        builder.store(_four(builder, upper, lower, 0, 1, 4, 5), line(target, step, odd), align=8)
        builder.store(
            _four(builder, upper, lower, 2, 3, 6, 7), line(target, step, odd + 2), align=8
        )


@_intrinsic
def transpose(typing: Any, source: Any, stride: Any, target: Any, step: Any) -> Any:
    """Transpose eight vectors, `stride` apart, into eight that are `step` apart."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def corner(pointer: Any, apart: Any, line: int, lane: int) -> Any:
            return builder.gep(pointer, [builder.add(builder.mul(apart, _LONG(line)), _LONG(lane))])

        source, stride, target, step = arguments
        for line, lane in ((0, 0), (0, 4), (4, 0), (4, 4)):
            quarter = corner(source, stride, line, lane)
            _transpose_four(builder, quarter, stride, corner(target, step, lane, line), step)

    return types.void(source, types.int64, target, types.int64), build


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
def absolute(typing: Any, vector: Any) -> Any:
    return _VECTOR(_VECTOR), lambda c, builder, s, a: _fabs(builder, a[0])


@_intrinsic
def significant(typing: Any, vector: Any, floor: Any) -> Any:
    """The vector, with zero in each lane whose size is below the floor's."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        small = builder.fcmp_ordered("<", *(_fabs(builder, each) for each in arguments))
        return builder.select(small, _constant(0.0), arguments[0])

    return _VECTOR(_VECTOR, _VECTOR), build


@_intrinsic
def fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend, for three vectors or three floats."""
    return left(left, left, left), lambda c, builder, s, a: _fma(builder, *a)


@_intrinsic
def has_wide_registers(typing: Any) -> Any:
    """A constant: whether a vector takes one register, so that a loop can hold twice as many."""
    return types.boolean(), lambda context, b, s, a: ir.IntType(1)(has_avx512(context))


@_intrinsic
def add_products(typing: Any, left: Any, right: Any, so_far: Any) -> Any:
    """As `fma`, for a sum that starts at zero and ends in `total`. It takes only one register."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if has_avx512(context):
            return _fma(builder, *arguments)
        x, y, sums = (_four(builder, each, each, 0, 1, 2, 3) for each in arguments)
        upper = (_four(builder, each, each, 4, 5, 6, 7) for each in arguments[:2])
        sums = _fma(builder, *upper, _fma(builder, x, y, sums))
        lanes = ir.Constant(ir.VectorType(_INT, LANES), list(range(LANES)))
        return builder.shuffle_vector(sums, ir.Constant(sums.type, [0.0] * 4), lanes)

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), build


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
def add_totals(typing: Any, pointer: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Add the sums of four vectors' lanes to four neighbouring entries."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def folded(left: Any, right: Any, ours: list[int], theirs: list[int]) -> Any:
            return builder.fadd(
                _four(builder, left, right, *ours), _four(builder, left, right, *theirs)
            )

        a, b, c, d = (folded(each, each, [0, 1, 2, 3], [4, 5, 6, 7]) for each in arguments[1:])
        pairs = [folded(*pair, [0, 4, 2, 6], [1, 5, 3, 7]) for pair in ((a, b), (c, d))]
        sums = folded(pairs[0], pairs[1], [0, 1, 4, 5], [2, 3, 6, 7])
        target = builder.bitcast(arguments[0], sums.type.as_pointer())
        builder.store(builder.fadd(builder.load(target, align=8), sums), target, align=8)

    return types.void(pointer, _VECTOR, _VECTOR, _VECTOR, _VECTOR), build


@_intrinsic
def exp(typing: Any, vector: Any) -> Any:
    """e to each lane, to within 2 ulp, for lanes up to 700. Below -700 it is exactly zero."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        tiny = builder.fcmp_ordered("<", arguments[0], _constant(-700.0))
        rest = builder.select(tiny, _constant(0.0), arguments[0])
        rounded = _fma(builder, rest, _constant(1 / math.log(2)), _constant(ROUNDER))
        power = builder.fsub(rounded, _constant(ROUNDER))
        for part in LOG_TWO_PARTS:
            rest = _fma(builder, power, _constant(-part), rest)
        series = _series(builder, EXP_SERIES, rest)
        exponent = builder.shl(builder.bitcast(rounded, _LONGS), ir.Constant(_LONGS, [52] * LANES))
        scaled = builder.bitcast(builder.add(builder.bitcast(series, _LONGS), exponent), _DOUBLES)
        return builder.select(tiny, _constant(0.0), scaled)

    return _VECTOR(_VECTOR), build


@_intrinsic
def log(typing: Any, vector: Any) -> Any:
    """The logarithm of each lane, to within 2 ulp, for lanes that are positive and normal."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def longs(value: int) -> Any:
            return ir.Constant(_LONGS, [value] * LANES)

        bits = builder.add(builder.bitcast(arguments[0], _LONGS), longs((1023 << 52) - LOWEST_BITS))
        fraction = builder.add(builder.and_(bits, longs((1 << 52) - 1)), longs(LOWEST_BITS))
        fraction = builder.bitcast(fraction, _DOUBLES)
        power = builder.or_(builder.lshr(bits, longs(52)), longs((1023 + 52) << 52))
        power = builder.fsub(builder.bitcast(power, _DOUBLES), _constant(2.0**52 + 1023))
        # With s = g / (2 + g), log(1 + g) is 2 atanh(s), and 2s is g - sg.
        gap = builder.fsub(fraction, _constant(1.0))
        ratio = builder.fdiv(gap, builder.fadd(fraction, _constant(1.0)))
        square = builder.fmul(ratio, ratio)
        series = _series(builder, LOG_SERIES, square)
        rest = _fma(builder, ratio, _fma(builder, series, square, builder.fneg(gap)), gap)
        return _fma(builder, power, _constant(math.log(2)), rest)

    return _VECTOR(_VECTOR), build


@_intrinsic
def reciprocal(typing: Any, value: Any) -> Any:
    """One over a float. Unlike `1 / value`, reordering cannot move the division into a loop."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fdiv(_DOUBLE(1.0), arguments[0], flags=["contract"])

    return types.float64(types.float64), build


@_intrinsic
def prefetch(typing: Any, pointer: Any, index: Any) -> Any:
    """Start to bring an entry into the outer cache. Any address is allowed."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), place, _INT(0), _INT(2), _INT(1))

    return types.void(pointer, types.int64), build


@_intrinsic
def count_ones(typing: Any, word: Any) -> Any:
    """How many bits are set."""
    return word(word), lambda c, builder, s, a: builder.ctpop(a[0])


@_intrinsic
def keep_small(typing: Any) -> Any:
    """Stop LLVM unrolling and vectorizing the caller's loops, which are short or in vectors."""
    return types.void(), lambda c, builder, s, a: builder.function.attributes.add("optsize")


def _define_operator(symbol: Any, instruction: str) -> None:
    def result_type(left: Any, right: Any) -> Any:
        return _VECTOR if left == right == _VECTOR else None

    type_callable(symbol)(lambda context: result_type)
    define = lower_builtin(symbol, _VectorType, _VectorType)
    define(lambda c, builder, s, a: getattr(builder, instruction)(*a))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
