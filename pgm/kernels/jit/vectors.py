"""What the operations of `pgm.kernels.simd` mean in Python, to the last bit.

A vector is an array of `LANES` floats. A pointer raises IndexError where it leaves its array.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numba.core.registry import cpu_target

from pgm.arrays import Array, FloatArray
from pgm.kernels import simd
from pgm.kernels.jit.arithmetic import Inexact, c_function
from pgm.kernels.simd import EXP_SERIES, LANES, LOG_SERIES, LOG_TWO_PARTS, LOWEST_BITS, ROUNDER

_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
_FUSES = "+fma" in _FEATURES or not _TRIPLE.startswith("x86")


class Pointer:
    __slots__ = "array", "at", "entries"

    def __init__(self, array: Array, entries: Any, at: int) -> None:
        self.array, self.entries, self.at = array, entries, at

    def __getitem__(self, index: int) -> Any:
        return self.entries[self._place(index)]

    def __setitem__(self, index: int, value: Any) -> None:
        self.array[self._place(index)] = value

    def _place(self, index: int) -> int:
        if (place := self.at + int(index)) < 0:
            raise IndexError("pointer before its array")
        return place

    def run(self, index: int, count: int) -> FloatArray:
        """A view of `count` entries."""
        if count != LANES:
            count = min(max(count, 0), LANES)
        view = self.array[(place := self._place(index)) : place + count]
        if len(view) < count:
            raise IndexError("vector beyond its array")
        return view


def address(array: Array) -> Pointer:
    if not array.flags.forc:
        raise Inexact("pointer to an array with gaps")
    flat = array.ravel("K")
    return Pointer(flat, flat.data, 0)


def shifted(pointer: Pointer, entries: int) -> Pointer:
    return Pointer(pointer.array, pointer.entries, pointer.at + int(entries))


def counters() -> Pointer:
    return address(np.zeros(64, np.int64))


def splat(value: float) -> FloatArray:
    return np.array([float(value)] * LANES)


def load(pointer: Pointer, index: int) -> FloatArray:
    return pointer.run(index, LANES).copy()


def store(pointer: Pointer, index: int, vector: FloatArray) -> None:
    pointer.run(index, LANES)[:] = vector


def load_first(pointer: Pointer, index: int, count: int) -> FloatArray:
    vector, found = np.zeros(LANES), pointer.run(index, count)
    vector[: len(found)] = found
    return vector


def gather(pointer: Pointer, index: int, step: int, count: int) -> FloatArray:
    return np.array([pointer[index + k * step] if k < count else 0.0 for k in range(LANES)])


def scatter(pointer: Pointer, index: int, step: int, count: int, vector: FloatArray) -> None:
    for lane in range(min(count, LANES)):
        pointer[index + lane * step] = vector[lane]


def spread(vector: FloatArray, lane: int) -> FloatArray:
    return splat(vector[lane])


def store_first(pointer: Pointer, index: int, count: int, vector: FloatArray) -> None:
    pointer.run(index, count)[:] = vector[:count]


def transpose(source: Pointer, stride: int, target: Pointer, step: int) -> None:
    square = np.array([load(source, line * stride) for line in range(LANES)])
    for line in range(LANES):
        store(target, line * step, square[:, line])


def any_below(left: FloatArray, right: FloatArray, count: int) -> bool:
    return not (left >= right)[: max(count, 0)].all()


def zero_below(vector: FloatArray, least: FloatArray) -> FloatArray:
    return np.where(vector < least, 0.0, vector)


def absolute(vector: FloatArray) -> FloatArray:
    return np.abs(vector)


def significant(vector: FloatArray, floor: FloatArray) -> FloatArray:
    return np.where(abs(vector) < abs(floor), 0.0, vector)


def fma(left: Any, right: Any, addend: Any) -> Any:
    if not _FUSES:
        return left * right + addend
    fused = c_function("fma", 3)
    if not isinstance(left, np.ndarray):
        return fused(left, right, addend)
    return np.array(list(map(fused, left.tolist(), right.tolist(), addend.tolist())))


@cache
def has_wide_registers() -> bool:
    return simd.has_avx512(cpu_target.target_context)


def add_products(left: FloatArray, right: FloatArray, so_far: FloatArray) -> Any:
    if has_wide_registers():
        return fma(left, right, so_far)
    return np.append(fma(left[4:], right[4:], fma(left[:4], right[:4], so_far[:4])), [0.0] * 4)


def maximum(left: FloatArray, right: FloatArray) -> FloatArray:
    return np.where(left > right, left, right)


def total(vector: FloatArray) -> float:
    a, b, c, d = (vector[:4] + vector[4:]).tolist()
    return float((a + c) + (b + d))


def add_totals(pointer: Pointer, *vectors: FloatArray) -> None:
    for entry, vector in enumerate(vectors):
        a, b, c, d = (vector[:4] + vector[4:]).tolist()
        pointer[entry] += (a + b) + (c + d)


def _series(coefficients: tuple[float, ...], x: FloatArray) -> FloatArray:
    value = splat(coefficients[0])
    for coefficient in coefficients[1:]:
        value = fma(value, x, splat(coefficient))
    return value


def exp(vector: FloatArray) -> FloatArray:
    rest = np.where(vector < -700.0, 0.0, vector)
    rounded = fma(rest, splat(1 / math.log(2)), splat(ROUNDER))
    for part in LOG_TWO_PARTS:
        rest = fma(rounded - ROUNDER, splat(-part), rest)
    bits = _series(EXP_SERIES, rest).view(np.int64) + (rounded.view(np.int64) << 52)
    return np.where(vector < -700.0, 0.0, bits.view(np.float64))


def log(vector: FloatArray) -> Any:
    bits = vector.view(np.uint64) + ((1023 << 52) - LOWEST_BITS)
    fraction = ((bits & (1 << 52) - 1) + LOWEST_BITS).view(np.float64)
    gap = fraction - 1.0
    ratio = gap / (fraction + 1.0)
    rest = fma(ratio, fma(_series(LOG_SERIES, ratio * ratio), ratio * ratio, -gap), gap)
    return fma((bits >> 52) - 1023.0, splat(math.log(2)), rest)


def reciprocal(value: float) -> float:
    return float(np.float64(1.0) / value)


def count_ones(word: Any) -> Any:
    return type(word)((int(word) % (1 << 64)).bit_count())


def prefetch(pointer: Pointer, index: int) -> None:
    pass


def keep_small() -> None:
    pass
