"""The M-steps of tables, regressions and covariances that are wholly free."""

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel
from pgm.kernels.simd import keep_small

#: A pivot keeps this share of its variance, and a variance this share of its squared mean.
_LEAST_PIVOT, _ROUNDING = 1e-4, 1e-20


@borrowing_kernel
def normalized_rows(counts: FloatArray, pseudo_counts: FloatArray, out: FloatArray) -> bool:
    """Each row of both (rows, states) counts over its sum, flat. False if a sum is zero."""
    keep_small()
    rows, states = pseudo_counts.shape
    for row in range(rows):
        total = 0.0
        for state in range(states):
            total += counts[row * states + state] + pseudo_counts[row, state]
        if total == 0:
            return False
        for at in range(row * states, (row + 1) * states):
            out[at] = (counts[at] + pseudo_counts[row, at - row * states]) / total
    return True


@borrowing_kernel
def pooled_covariances(
    weight: FloatArray,
    scatter: FloatArray,
    rows: IntArray,
    prior_rows: FloatArray,
    prior_scatter: FloatArray,
    floors: FloatArray,
    root: FloatArray,
    out: FloatArray,
) -> bool:
    """Each set's scatter, pooled in its row of `out` with the prior's, over the pooled weight.

    `out` and the priors are (rows, dim, dim) matrices, (rows, dim, 1) variances or (rows, 1, 1)
    variances shared by all entries. Returns whether every set has weight, and every row is above
    its (rows, entries) `floors`. `root` is scratch for one row, and then a weight for each.
    """
    keep_small()
    count, height, width = out.shape
    dim = scatter.shape[1]
    totals = root[height * width :]
    for row in range(count):
        totals[row] = 0.0
        for i in range(height):
            for j in range(width):
                out[row, i, j] = prior_scatter[row, i, j]
    for number in range(len(weight)):
        if not weight[number] > 1e-150:
            return False
        row = rows[number]
        totals[row] += weight[number] * (dim // height)
        for i in range(dim):
            if width == 1:
                out[row, i % height, 0] += scatter[number, i, i]
            else:
                for j in range(dim):
                    out[row, i, j] += (scatter[number, i, j] + scatter[number, j, i]) / 2
    for row in range(count):
        for i in range(height):
            for j in range(width):
                out[row, i, j] /= totals[row] + prior_rows[row, i, j]
            # Cholesky's factorization of what is above the floors tells whether there is any.
            pivot = out[row, i, i % width] * (1 - 1e-14) - floors[row, i]
            for j in range(i if width > 1 else 0):
                entry = out[row, i, j]
                for k in range(j):
                    entry -= root[i * width + k] * root[j * width + k]
                root[i * width + j] = entry = entry / root[j * width + j]
                pivot -= entry * entry
            if not 0 < pivot < np.inf:
                return False
            root[i * width + i % width] = np.sqrt(pivot)
    return True


@borrowing_kernel
def least_squares(
    weight: FloatArray,
    centre: FloatArray,
    scatter: FloatArray,
    has_free_mean: bool,
    room: FloatArray,
    mean: FloatArray,
    slopes: FloatArray,
    residual: FloatArray,
) -> bool:
    """Regress y on x in each set of `Moments`, by elimination in the (size, size) `room`.

    It writes the (sets, dim, width) `slopes`, the scatter of the `residual`, and any free `mean`.
    False if a pivot has lost so many digits that the answer needs more care.
    """
    keep_small()
    sets, dim, width = slopes.shape
    size = width + dim
    for number in range(sets):
        for i in range(size):
            own = centre[number, i] - (mean[number, i - width] if i >= width else 0.0)
            for j in range(size):
                other = centre[number, j] - (mean[number, j - width] if j >= width else 0.0)
                pull = 0.0 if has_free_mean else weight[number] * own * other
                room[i, j] = scatter[number, i, j] + pull
        for k in range(size):
            raw = weight[number] * centre[number, k] * centre[number, k]
            lost = _LEAST_PIVOT * (
                scatter[number, k, k] + (_ROUNDING if has_free_mean else 1) * raw
            )
            if not room[k, k] > lost:
                return False
            for i in range(size if k < width else 0):
                share = room[i, k] / room[k, k] if i != k else 0.0
                for j in range(k + 1, size):
                    room[i, j] -= share * room[k, j]
        for i in range(dim):
            offset = centre[number, width + i]
            for j in range(width):
                slopes[number, i, j] = room[j, width + i] / room[j, j]
                offset -= slopes[number, i, j] * centre[number, j]
            mean[number, i] = offset if has_free_mean else mean[number, i]
            for j in range(dim):
                residual[number, i, j] = room[width + i, width + j]
    return True
