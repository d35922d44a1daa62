"""Dense products in register tiles, with rows of data as the innermost axis."""

import numpy as np

from pgm.arrays import FloatArray, aligned
from pgm.kernels.compiler import borrowing_kernel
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

#: With fewer entries, finding an array's address costs more than aligning it saves.
_ALIGNED_FROM = 4096


def padded_lines(count: int, lanes: int) -> FloatArray:
    """Zeros with room for whole pairs of vectors, at a stride that spreads them over the cache."""
    stride = -(-lanes // (2 * LANES)) * 2 * LANES + LANES
    return np.zeros((count, stride)) if count * stride < _ALIGNED_FROM else aligned(count, stride)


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


@borrowing_kernel
def weighted_products(
    lines: FloatArray, count: int, weights: FloatArray, products: FloatArray
) -> None:
    """Write sum(weights * lines[i] * lines[j]) for j < i < count into `products`.

    The lines are padded with finite numbers, and four spare ones follow. The work goes in tiles of
    four lines by two, so entries on and above the diagonal may be written too.
    """
    lanes, stride, start = len(weights), lines.shape[1], address(lines)
    if count <= 4:
        whole = lanes - lanes % LANES
        for i in range(1, count):
            for j in range(i):
                left, right = shifted(start, i * stride), shifted(start, j * stride)
                weight = load_first(address(weights), whole, lanes - whole)
                even, odd = splat(0.0), weight * load(left, whole) * load(right, whole)
                for k in range(0, whole, LANES):
                    weighted = load(address(weights), k) * load(left, k)
                    even, odd = odd, fma(weighted, load(right, k), even)
                products[i, j] = total(even + odd)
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
