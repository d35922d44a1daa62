"""Householder reflections of an array whose rows are independent noises.

Entry (j, i) is the coefficient of noise j in column i, so the array is a root of the columns'
covariance, and mixing its rows by a reflection leaves it one. Rows are whole vectors long.
"""

import math
from typing import Any

from pgm.arrays import FloatArray
from pgm.kernels.compiler import borrowing_kernel, subroutine
from pgm.kernels.gaussian.arrays import TINY
from pgm.kernels.simd import (
    LANES,
    absolute,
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
#: `cancelled` in a flat row, where any rounding error that is left has infinite variance. It allows
#: for the digits that earlier subtractions lost. These rows hold only weights, never a small noise.
_FLAT_CANCELLED = 1e-10
#: A mild reflection takes the last pivot that has this share of its column's squares.
_WEAK_PIVOT = 1e-3
#: The rows that a mild reflection takes at once. An array has as many spare rows, less one.
BATCH = 4


@borrowing_kernel
def reflect(
    cells: Any,
    stride: int,
    top: int,
    end: int,
    first: int,
    column: int,
    flat: int,
    flats: Any,
    cancelled: float,
    values: Any,
    lines: Any,
) -> int:
    """Mix rows `top` to `end` so that only the top one has an entry in `column`, a positive one.

    The row with the largest entry is the pivot, which keeps small noises apart from large ones.
    If `flat` is a row, its noise has infinite variance, and the reflection's limit is to subtract
    multiples of it; `flats` then marks all such rows. Columns before `first` are left alone.
    `values` and `lines` are scratch.

    Returns the pivot, which has changed places with the top row, or -1 if the column was zero.
    """
    keep_small()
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
            share = _FLAT_CANCELLED if flat >= 0 and flats[lines[k] // stride] else cancelled
            store(cells, lines[k] + at, significant(after, splat(share) * before))
        store(cells, pivot * stride + at, load(cells, top * stride + at))
        store(cells, top * stride + at, projection)
    for row in range(top + 1, end):
        cells[row * stride + column] = 0.0
    return pivot


@borrowing_kernel
def reflect_mildly(
    cells: Any, stride: int, top: int, end: int, column: int, sums: Any, pending: Any
) -> float:
    """As `reflect`, where no digits are at stake. Returns the column's norm.

    The spare rows from `end` on must be finite, and zero in this column. Only vectors that are
    `pending` for some column are mixed, and this column is counted off. `sums` is scratch.
    """
    keep_small()
    first, home, size = shifted(cells, top * stride), column & -LANES, (end - top) * stride
    weights, pivot, at = shifted(first, column), size - stride, home
    while True:
        if pending[at]:
            rows, k = shifted(first, at), 0
            one = two = three = four = splat(0.0)
            while k < size:
                own, line = shifted(weights, k), shifted(rows, k)
                one = fma(splat(own[0]), load(line, 0), one)
                two = fma(splat(own[stride]), load(line, stride), two)
                three = fma(splat(own[2 * stride]), load(line, 2 * stride), three)
                four = fma(splat(own[3 * stride]), load(line, 3 * stride), four)
                k += BATCH * stride
            store(sums, at, (one + two) + (three + four))
        at = at + LANES if at + LANES < stride else 0
        if at == home:
            break
    squares = sums[column]
    if squares < TINY * TINY:
        pending[home] -= 1
        return 0.0
    k, norm, lead = pivot, math.sqrt(squares), weights[pivot]
    while lead * lead < _WEAK_PIVOT * squares and k > 0:
        k -= stride
        if abs(weights[k]) > abs(lead):
            pivot, lead = k, weights[k]
    signed, divisor = splat(math.copysign(norm, lead)), -fma(norm, abs(lead), squares)
    inverse, scale = splat(1 / norm), splat(1 / divisor)
    # By a true division the column's own step is minus one, which leaves exact zeros in it.
    last = fma(signed, load(first, pivot + home), load(sums, home)) / splat(divisor)
    # Its vector goes last, because it holds the weights.
    while True:
        at = at + LANES if at + LANES < stride else 0
        if pending[at] == 0:
            continue
        rows, projection, k = shifted(first, at), load(sums, at), 0
        step = last if at == home else fma(signed, load(rows, pivot), projection) * scale
        while k < size:
            own, line = shifted(weights, k), shifted(rows, k)
            one = fma(splat(own[0]), step, load(line, 0))
            two = fma(splat(own[stride]), step, load(line, stride))
            three = fma(splat(own[2 * stride]), step, load(line, 2 * stride))
            four = fma(splat(own[3 * stride]), step, load(line, 3 * stride))
            store(line, 0, one)
            store(line, stride, two)
            store(line, 2 * stride, three)
            store(line, 3 * stride, four)
            k += BATCH * stride
        store(rows, pivot, load(rows, 0))
        store(rows, 0, projection * inverse)
        if at == home:
            pending[home] -= 1
            return norm


@borrowing_kernel
def multiply(
    weights: Any,
    across: int,
    down: int,
    count: int,
    depth: int,
    source: Any,
    stride: int,
    target: Any,
    step: int,
) -> None:
    """One vector of `count` rows: target[i] = sum of weights[i * down + k * across] * source[k].

    Weights with `across` equal to one are an upper triangle. Rows go four at a time.
    """
    keep_small()
    for a in range(0, count, 4):
        b, c, d = min(a + 1, count - 1), min(a + 2, count - 1), min(a + 3, count - 1)
        one = two = three = four = splat(0.0)
        for k in range(a if across == 1 else 0, depth):
            line, own = load(source, k * stride), shifted(weights, k * across)
            one, two = fma(splat(own[a * down]), line, one), fma(splat(own[b * down]), line, two)
            three = fma(splat(own[c * down]), line, three)
            four = fma(splat(own[d * down]), line, four)
        store(target, a * step, one)
        store(target, b * step, two)
        store(target, c * step, three)
        store(target, d * step, four)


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
