"""Householder reflections of an array whose rows are independent noises.

Entry (j, i) is the coefficient of noise j in column i, so the array is a root of the columns'
covariance, and mixing its rows by a reflection leaves it one. Rows are whole vectors long.
"""

import math

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import subroutine
from pgm.kernels.gaussian.arrays import TINY
from pgm.kernels.simd import (
    LANES,
    absolute,
    address,
    fma,
    keep_small,
    load,
    shifted,
    significant,
    splat,
    store,
)

#: Roots this close are the same. The margin starts at one ulp, and grows along a sequence.
_ULP, _SAME = 1e-16, 3e-14


@subroutine
def reflect(
    array: FloatArray,
    top: int,
    end: int,
    first: int,
    column: int,
    flat: int,
    cancelled: float,
    entries: FloatArray,
    offsets: IntArray,
) -> int:
    """Mix rows `top` to `end` so that only the top one has an entry in `column`, a positive one.

    The row with the largest entry is the pivot, which keeps small noises apart from large ones.
    If `flat` is a row, its noise has infinite variance, and the reflection's limit is to subtract
    multiples of it. Columns before `first` are left alone; `entries` and `offsets` are scratch.

    Returns the pivot, which has changed places with the top row, or -1 if the column was zero.
    """
    keep_small()
    stride, cells = array.shape[1], address(array)
    values, lines = address(entries), address(offsets)
    count, pivot, largest, squares = 0, top, 0.0, 0.0
    for row in range(top, end):
        entry = cells[row * stride + column]
        values[count], lines[count] = entry, row * stride
        count += entry != 0
        squares += entry * entry
        if abs(entry) > largest:
            pivot, largest = row, abs(entry)
    if largest < TINY:
        return -1
    pivot = flat if flat >= 0 else pivot
    lead = cells[pivot * stride + column]
    norm = abs(lead) if flat >= 0 else math.sqrt(squares)
    inverse, scale = splat(1 / norm), splat(1 / (norm + abs(lead)))
    sign, floor = splat(math.copysign(1.0, lead)), splat(cancelled)
    # With no rounding to clear away, two vectors go at once.
    while cancelled == 0 and first + LANES < stride:
        left, right = shifted(cells, first), shifted(cells, first + LANES)
        one = two = splat(0.0)
        for k in range(count):
            weight, line = splat(values[k]), lines[k]
            one, two = fma(weight, load(left, line), one), fma(weight, load(right, line), two)
        one, two, line = one * inverse, two * inverse, pivot * stride
        step, other = fma(sign, load(left, line), one), fma(sign, load(right, line), two)
        step, other = step * scale, other * scale
        for k in range(count):
            weight, line = splat(-values[k]), lines[k]
            store(left, line, fma(weight, step, load(left, line)))
            store(right, line, fma(weight, other, load(right, line)))
        store(left, pivot * stride, load(left, top * stride))
        store(right, pivot * stride, load(right, top * stride))
        store(left, top * stride, one)
        store(right, top * stride, two)
        first += 2 * LANES
    for at in range(first, stride, LANES):
        own = sign * load(cells, pivot * stride + at)
        projection, size = splat(0.0), splat(0.0)
        for k in range(count if flat < 0 else 0):
            term = splat(values[k]) * load(cells, lines[k] + at)
            projection, size = projection + term, size + absolute(term)
        projection = own if flat >= 0 else significant(projection, floor * size) * inverse
        step = significant(projection + own, floor * fma(size, inverse, absolute(own))) * scale
        for k in range(count):
            before = load(cells, lines[k] + at)
            after = fma(splat(-values[k]), step, before)
            store(cells, lines[k] + at, significant(after, floor * before))
        store(cells, pivot * stride + at, load(cells, top * stride + at))
        store(cells, top * stride + at, projection)
    for row in range(top + 1, end):
        cells[row * stride + column] = 0.0
    return pivot


@subroutine
def same_root(one: FloatArray, other: FloatArray, steps: int) -> bool:
    """Whether two upper triangular roots agree to rounding, after a recursion of so many steps."""
    keep_small()
    margin = min(_ULP * steps, _SAME)
    for j in range(len(one)):
        for i in range(j, one.shape[1]):
            size = abs(one[j, i]) + (abs(one[i, i]) if i < len(one) else 0.0)
            if abs(one[j, i] - other[j, i]) > margin * size:
                return False
    return True
