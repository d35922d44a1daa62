"""Dense steps of the Gaussian algebra, with rows of data as the innermost axis."""

import math

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import (
    borrowing_kernel,
    kernel,
    vectorized_borrowing_kernel,
    vectorized_kernel,
)
from pgm.kernels.gaussian_types import CORRELATED, DIAGONAL, OFF
from pgm.kernels.simd import (
    LANES,
    add_products,
    address,
    fma,
    has_wide_registers,
    load,
    load_first,
    shifted,
    splat,
    store,
    total,
)

#: A conditional variance below this share of the marginal one is rounding error.
_SINGULAR = 1e-14


def padded_lines(count: int, lanes: int) -> FloatArray:
    """Zeros with room for whole pairs of vectors, at a stride that spreads them over the cache."""
    stride = -(-lanes // (2 * LANES)) * 2 * LANES + LANES
    spare = np.zeros(count * stride + LANES)
    skip = -(spare.ctypes.data // 8) % LANES
    return spare[skip : skip + count * stride].reshape(count, stride)


@vectorized_kernel
def _invert_root(matrix: FloatArray, spreads: FloatArray, lower: FloatArray) -> None:
    """Replace a flat covariance L S² L' by L⁻¹, and write S. It may be singular."""
    dim = len(spreads)
    for i in range(dim):
        row = matrix[i * dim :]
        variance = row[i]
        for j in range(i):
            rest = row[j]
            for k in range(j):
                rest -= row[k] * lower[j, k]
            row[j] = rest
            lower[i, j] = rest / spreads[j] ** 2 if spreads[j] > 0 else 0.0
            variance -= rest * lower[i, j]
        spreads[i] = math.sqrt(variance) if variance > _SINGULAR * row[i] else 0.0
        for j in range(dim):
            row[j] = j == i
        for j in range(i):
            weight, earlier = lower[i, j], matrix[j * dim :]
            for k in range(j + 1):
                row[k] -= weight * earlier[k]


@kernel
def factor_noise(values: FloatArray, forms: IntArray, blocks: IntArray) -> None:
    """Finish `Parameters` in place, from sets that hold a covariance in the place of L⁻¹.

    Each block is a factor's (dim, width, first set, sets, start in `values`).
    """
    for block in range(len(blocks)):
        dim, width, first = blocks[block, 0], blocks[block, 1], blocks[block, 2]
        lower = np.empty((dim, dim))
        for number in range(blocks[block, 3]):
            if forms[first + number] == OFF:
                continue
            at = blocks[block, 4] + number * dim * (2 + width + dim) + dim * (1 + width)
            matrix, spreads = values[at:], values[at + dim * dim : at + dim * (dim + 1)]
            correlated = False
            for i in range(dim):
                for j in range(i):
                    correlated |= matrix[i * dim + j] != 0
            forms[first + number] = CORRELATED if correlated else DIAGONAL
            if correlated:
                _invert_root(matrix, spreads, lower)
                continue
            for i in range(dim):
                spreads[i], matrix[i * dim + i] = math.sqrt(max(matrix[i * dim + i], 0.0)), 1.0


@borrowing_kernel
def decorrelate(matrix: FloatArray, dim: int, lines: FloatArray, first: int, lanes: int) -> None:
    """Multiply `dim` padded lines, from `first` on, by a flat unit lower triangle.

    It works on four lines at once, from the last line up, and on two vectors of lanes if they fit.
    """
    stride = lines.shape[1]
    weights, start = address(matrix), shifted(address(lines), first * stride)
    for k in range(0, lanes, 2 * LANES if has_wide_registers() else LANES):
        left, right = shifted(start, k), shifted(start, k + LANES)
        for a in range(dim - 1, 0, -4):
            b, c, d = a - 1, max(a - 2, 0), max(a - 3, 0)
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0.0)
            for j in range(a + 1):
                x0, x1 = load(left, j * stride), load(right, j * stride)
                wa, wb = splat(weights[a * dim + j]), splat(weights[b * dim + j])
                wc, wd = splat(weights[c * dim + j]), splat(weights[d * dim + j])
                a0, a1, b0, b1 = fma(wa, x0, a0), fma(wa, x1, a1), fma(wb, x0, b0), fma(wb, x1, b1)
                c0, c1, d0, d1 = fma(wc, x0, c0), fma(wc, x1, c1), fma(wd, x0, d0), fma(wd, x1, d1)
            store(left, a * stride, a0)
            store(left, b * stride, b0)
            store(left, c * stride, c0)
            store(left, d * stride, d0)
            if has_wide_registers():
                store(right, a * stride, a1)
                store(right, b * stride, b1)
                store(right, c * stride, c1)
                store(right, d * stride, d1)


@vectorized_borrowing_kernel
def weighted_products(
    lines: FloatArray, count: int, weights: FloatArray, products: FloatArray
) -> None:
    """Write sum(weights * lines[i] * lines[j]) for j < i < count into `products`.

    The lines are padded with finite numbers, and four spare ones follow. The work goes in tiles of
    four lines by two, so entries on and above the diagonal may be written too.
    """
    lanes, stride, start = len(weights), lines.shape[1], address(lines)
    if count <= 4:
        for i in range(1, count):
            for j in range(i):
                product = 0.0
                for k in range(lanes):
                    product += weights[k] * lines[i, k] * lines[j, k]
                products[i, j] = product
        return
    spare = shifted(start, count * stride)
    for a in range(count - 1, 0, -4):
        b, c, d = a - 1, max(a - 2, 0), max(a - 3, 0)
        for k in range(0, lanes, LANES):
            weight = load_first(address(weights), k, lanes - k)
            for slot in range(4):
                store(spare, slot * stride + k, weight * load(start, max(a - slot, 0) * stride + k))
        for j in range(0, a, 2):
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0.0)
            for k in range(0, lanes, LANES):
                x0, x1 = load(start, j * stride + k), load(start, (j + 1) * stride + k)
                wa, wb = load(spare, k), load(spare, stride + k)
                wc, wd = load(spare, 2 * stride + k), load(spare, 3 * stride + k)
                a0, a1 = add_products(wa, x0, a0), add_products(wa, x1, a1)
                b0, b1 = add_products(wb, x0, b0), add_products(wb, x1, b1)
                c0, c1 = add_products(wc, x0, c0), add_products(wc, x1, c1)
                d0, d1 = add_products(wd, x0, d0), add_products(wd, x1, d1)
            products[a, j], products[a, j + 1] = total(a0), total(a1)
            products[b, j], products[b, j + 1] = total(b0), total(b1)
            products[c, j], products[c, j + 1] = total(c0), total(c1)
            products[d, j], products[d, j + 1] = total(d0), total(d1)
