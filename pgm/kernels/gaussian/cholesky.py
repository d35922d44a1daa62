"""Roots of the conditionals' covariances, which may be singular."""

import math

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel
from pgm.kernels.gaussian.arrays import CORRELATED, DIAGONAL, OFF
from pgm.kernels.simd import address, keep_small

#: A conditional variance below this share of the marginal one is rounding error.
_SINGULAR = 1e-14
#: The ratio at which a variance is far larger than another.
_FAR = 1e4


@borrowing_kernel
def whiten_noise(
    values: FloatArray, forms: IntArray, blocks: IntArray, lower: FloatArray
) -> tuple[float, bool]:
    """Finish `Parameters` for an elimination, from sets whose square matrix is a covariance.

    Each block is a factor's (dim, width, first set, sets, start in `values`), and `lower` is room
    for the largest L. Returns the ratio of the largest entry of S to the least positive one, and
    whether any is zero.
    """
    keep_small()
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
                row[i] = 1.0
                for j in range(i if correlated else 0):
                    weight, earlier = lower[i, j], matrix[j * dim :]
                    for k in range(j + 1):
                        row[k] -= weight * earlier[k]
    return most / least, singular


@borrowing_kernel
def root_noise(values: FloatArray, forms: IntArray, blocks: IntArray, room: FloatArray) -> bool:
    """As `whiten_noise`, for a filter. Returns whether any noise is zero.

    A far larger variance goes first, so that a vague value has one vague noise and not several.
    `room` needs a spare line, for the variances of the entries that have not had their turn.
    """
    keep_small()
    singular, cells, rest = False, address(values), address(room)
    for block in range(len(blocks)):
        dim, width = blocks[block, 0], blocks[block, 1]
        square = dim * dim
        for number in range(blocks[block, 3]):
            if forms[blocks[block, 2] + number] == OFF:
                continue
            at = blocks[block, 4] + number * dim * (2 + width + dim) + dim * (1 + width)
            for i in range(square):
                rest[i], cells[at + i] = cells[at + i], 0.0
            for i in range(dim):
                rest[square + i] = abs(rest[i * dim + i])
            for turn in range(dim):
                pivot, variance, row = 0, -math.inf, at + turn * dim
                for i in range(dim):
                    if rest[square + i] >= 0 and rest[i * dim + i] > _FAR * variance:
                        pivot, variance = i, max(rest[i * dim + i], 0.0)
                if variance > _SINGULAR * rest[square + pivot]:
                    cells[at + square + turn] = spread = math.sqrt(variance)
                    for i in range(dim):
                        if rest[square + i] >= 0:
                            cells[row + i] = rest[pivot * dim + i] / spread
                    for i in range(dim):
                        for j in range(dim if cells[row + i] != 0 else 0):
                            rest[i * dim + j] -= cells[row + i] * cells[row + j]
                else:
                    singular = True
                rest[square + pivot] = -1.0
    return singular
