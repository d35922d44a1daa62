"""Ratios of two branches' densities, equation by equation, so that a shared outlier cancels."""

import math
from collections.abc import Callable

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.infer.exact.outliers import unless_cancelled

#: A bound on the relative rounding of an innovation, and the share of a row's largest cell above
#: which a cell may be to blame for it.
_ROUNDING, _LARGE = 1e-14, 1e-8

#: For (columns, rows) values and a branch: the log density at zero innovations, and the
#: innovations' (equations,) spreads and (equations, rows) values.
Innovations = Callable[[FloatArray, int], tuple[float, FloatArray, FloatArray]]


def branch_ratios(
    innovations: Innovations, values: FloatArray, branches: int, tops: IntArray
) -> FloatArray:
    """(branches, rows) log densities of `values`, less that of each row's branch in `tops`.

    NaN is for a ratio in which different outliers cancel, and rounding hides what is left.
    """
    # Beside 1e30 even two means round alike. Rows without such cells give their distance.
    sizes, count = np.abs(values), values.shape[1]
    smaller = np.where(sizes > _LARGE * sizes.max(axis=0), 0.0, values)
    versions = np.hstack([np.zeros(values.shape), smaller, values])

    def whitened(branch: int) -> tuple[float, FloatArray]:
        constant, spreads, residuals = innovations(versions, branch)
        scales = np.where(spreads > 0, math.sqrt(2.0) * spreads, np.inf)
        return constant, (residuals / scales[:, None]).reshape(len(scales), 3, count)

    constants, theirs = np.empty(count), whitened(int(tops[0]))[1]
    for top in np.unique(tops).tolist():
        constants[tops == top], ours = whitened(top)
        np.copyto(theirs, ours, where=tops == top)
    ratios = np.empty((branches, count))
    for branch in range(branches):
        constant, ours = whitened(branch)
        gaps = ours[:, 0] - theirs[:, 0]
        for version in 1, 2:
            rough, sums = (
                ours[:, version] - theirs[:, version],
                ours[:, version] + theirs[:, version],
            )
            gaps = np.where(np.abs(rough - gaps) <= _ROUNDING * np.abs(sums), gaps, rough)
        ratio = constant - constants - (gaps * sums).sum(axis=0)
        ratios[branch] = unless_cancelled(ratio, np.abs(gaps * sums).sum(axis=0))
    return ratios
