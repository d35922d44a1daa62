"""Roots of the conditionals' covariances, which may be singular."""

import math

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import vectorized_borrowing_kernel
from pgm.kernels.gaussian.arrays import CORRELATED, DIAGONAL, OFF

#: A conditional variance below this share of the marginal one is rounding error.
_SINGULAR = 1e-14


@vectorized_borrowing_kernel
def factor_noise(
    values: FloatArray, forms: IntArray, blocks: IntArray, lower: FloatArray, inverted: bool
) -> tuple[float, bool]:
    """Finish `Parameters` in place, from sets whose square matrix is a covariance.

    Each block is a factor's (dim, width, first set, sets, start in `values`), and `lower` is room
    for the largest L. Returns the ratio of the largest entry of S to the least positive one, and
    whether any is zero.
    """
    least, most, singular = math.inf, 0.0, False
    for block in range(len(blocks)):
        dim, width, first = blocks[block, 0], blocks[block, 1], blocks[block, 2]
        for number in range(blocks[block, 3]):
            if forms[first + number] == OFF:
                continue
            at = blocks[block, 4] + number * dim * (2 + width + dim) + dim * (1 + width)
            matrix, spreads, correlated = values[at:], values[at + dim * dim :], False
            for i in range(dim):
                for j in range(i):
                    correlated |= matrix[i * dim + j] != 0
            forms[first + number] = CORRELATED if correlated else DIAGONAL
            for i in range(dim):
                row = matrix[i * dim :]
                variance = row[i]
                for j in range(i if correlated else 0):
                    rest = row[j]
                    for k in range(j):
                        rest -= row[k] * lower[j, k]
                    row[j] = rest
                    lower[i, j] = rest / (spreads[j] * spreads[j]) if spreads[j] > 0 else 0.0
                    variance -= rest * lower[i, j]
                if variance > _SINGULAR * abs(row[i]):
                    spreads[i] = math.sqrt(variance)
                    least, most = min(least, spreads[i]), max(most, spreads[i])
                else:
                    spreads[i], singular = 0.0, True
                for j in range(dim):
                    row[j] = 0.0
                row[i] = 1.0 if inverted else spreads[i]
                for j in range(i if correlated else 0):
                    weight, earlier = lower[i, j], matrix[j * dim :]
                    if inverted:
                        for k in range(j + 1):
                            row[k] -= weight * earlier[k]
                    else:
                        earlier[i] = weight * spreads[j]
    return most / least, singular
