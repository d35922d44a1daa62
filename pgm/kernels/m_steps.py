"""The M-steps of tables and covariances that are wholly free."""

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel
from pgm.kernels.simd import keep_small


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
