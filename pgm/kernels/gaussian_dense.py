"""Dense steps of the Gaussian algebra, with rows of data as the innermost axis."""

import math

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import vectorized_kernel
from pgm.kernels.gaussian_types import CORRELATED, DIAGONAL, OFF

#: A conditional variance below this share of the marginal one is rounding error.
_SINGULAR = 1e-14


@vectorized_kernel
def factor_noise(values: FloatArray, forms: IntArray, blocks: IntArray) -> None:
    """Turn covariances into the noise matrices of `Parameters`, in place.

    Each block is a factor's (dim, width, first set, sets, start in `values`).
    """
    for block in range(len(blocks)):
        dim, width, first = blocks[block, 0], blocks[block, 1], blocks[block, 2]
        lower, variances = np.zeros((dim, dim)), np.zeros(dim)
        for number in range(blocks[block, 3]):
            if forms[first + number] == OFF:
                continue
            at = blocks[block, 4] + number * dim * (1 + width + dim) + dim * (1 + width)
            form = DIAGONAL
            for i in range(dim):
                for j in range(i):
                    if values[at + i * dim + j] != 0:
                        form = CORRELATED
            forms[first + number] = form
            for i in range(dim):
                row = values[at + i * dim : at + (i + 1) * dim]
                variance = row[i]
                if form == CORRELATED:
                    for j in range(i):
                        rest = row[j]
                        for k in range(j):
                            rest -= row[k] * lower[j, k]
                        row[j] = rest
                        lower[i, j] = rest / variances[j] if variances[j] > 0 else 0.0
                        variance -= rest * lower[i, j]
                    for j in range(i):
                        row[j] = -lower[i, j]
                        earlier = values[at + j * dim : at + (j + 1) * dim]
                        for k in range(j):
                            row[k] -= lower[i, j] * earlier[k]
                variances[i] = variance if variance > _SINGULAR * row[i] else 0.0
                row[i] = math.sqrt(variances[i])


@vectorized_kernel
def decorrelate(matrix: FloatArray, dim: int, lines: FloatArray, first: int, lanes: int) -> None:
    """Multiply `dim` lines from `first` on by the unit lower triangle of a flat `matrix`."""
    for i in range(dim - 1, 0, -1):
        target, at = lines[first + i], i * dim
        for j in range(0, i - 3, 4):
            a, b, c, d = matrix[at + j], matrix[at + j + 1], matrix[at + j + 2], matrix[at + j + 3]
            p, q = lines[first + j], lines[first + j + 1]
            r, s = lines[first + j + 2], lines[first + j + 3]
            for k in range(lanes):
                target[k] += a * p[k] + b * q[k] + c * r[k] + d * s[k]
        for j in range(i - i % 4, i):
            a, p = matrix[at + j], lines[first + j]
            for k in range(lanes):
                target[k] += a * p[k]


@vectorized_kernel
def weighted_products(
    lines: FloatArray, count: int, weights: FloatArray, products: FloatArray
) -> None:
    """Write sum(weights * lines[i] * lines[j]) for j < i < count into `products`."""
    for i in range(1, count):
        for j in range(i):
            total, p, q = 0.0, lines[i], lines[j]
            for k in range(len(weights)):
                total += weights[k] * p[k] * q[k]
            products[i, j] = total
