"""Products of a fixed matrix with rows side by side, in tiles that reuse each load four times.

A panel is eight integers of the pool: the matrix's rows and columns, its two strides, the number of
lanes, and the offsets of the matrix, of the lanes for each row, and of the lanes for each column.
"""

from typing import Any

from pgm.kernels.compiler import subroutine
from pgm.kernels.simd import LANES, add_totals, fma, load, shifted, splat, store, total


@subroutine
def apply_matrix(panel: Any, buffer: Any) -> None:
    """target[i] = sum of matrix[i, j] * x[j]. Past the last i, that one is computed again."""
    outputs, terms, down, across, lanes = panel[0], panel[1], panel[2], panel[3], panel[4]
    matrix = shifted(buffer, panel[5])
    target, x = shifted(buffer, panel[6]), shifted(buffer, panel[7])
    for i in range(0, outputs, 4):
        k, m, n = min(i + 1, outputs - 1), min(i + 2, outputs - 1), min(i + 3, outputs - 1)
        p, q = shifted(matrix, i * down), shifted(matrix, k * down)
        r, s = shifted(matrix, m * down), shifted(matrix, n * down)
        for lane in range(0, lanes, LANES):
            a = b = c = d = splat(0.0)
            for j in range(terms):
                line, at = load(x, j * lanes + lane), j * across
                a, b = fma(line, splat(p[at]), a), fma(line, splat(q[at]), b)
                c, d = fma(line, splat(r[at]), c), fma(line, splat(s[at]), d)
            store(target, i * lanes + lane, a)
            store(target, k * lanes + lane, b)
            store(target, m * lanes + lane, c)
            store(target, n * lanes + lane, d)


@subroutine
def add_to_matrix(panel: Any, buffer: Any) -> None:
    """matrix[i, j] += x[i] . y[j], where j is the matrix's fastest axis."""
    rows, columns, lanes = panel[0], panel[1], panel[4]
    matrix, x, y = shifted(buffer, panel[5]), shifted(buffer, panel[6]), shifted(buffer, panel[7])
    for i in range(rows):
        left, out = shifted(x, i * lanes), shifted(matrix, i * columns)
        for j in range(0, columns - 3, 4):
            a = b = c = d = splat(0.0)
            for lane in range(0, lanes, LANES):
                line, right = load(left, lane), shifted(y, j * lanes + lane)
                a, b = fma(line, load(right, 0), a), fma(line, load(right, lanes), b)
                c = fma(line, load(right, 2 * lanes), c)
                d = fma(line, load(right, 3 * lanes), d)
            add_totals(shifted(out, j), a, b, c, d)
        for j in range(columns - columns % 4, columns):
            a = splat(0.0)
            for lane in range(0, lanes, LANES):
                a = fma(load(left, lane), load(y, j * lanes + lane), a)
            out[j] += total(a)
