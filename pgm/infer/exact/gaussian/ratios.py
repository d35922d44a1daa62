"""Ratios of two branches' densities, equation by equation, so that a shared outlier cancels."""

import math
from collections.abc import Callable

import numpy as np

from pgm.arrays import FloatArray, IntArray

#: A bound on the relative rounding of an innovation, and the share of a row's largest cell above
#: which a cell may be to blame for it.
_ROUNDING, _LARGE = 1e-14, 1e-8

#: For (columns, rows) values and a branch: the log density at zero innovations, and the
#: innovations' (equations,) spreads and (equations, rows) values.
Innovations = Callable[[FloatArray, int], tuple[float, FloatArray, FloatArray]]


def branch_ratios(
    innovations: Innovations, values: FloatArray, branches: int, tops: IntArray
) -> FloatArray:
    """(branches, rows) log densities of `values`, less that of each row's branch in `tops`."""
    # Beside 1e30 even two means round alike. The rows without such cells give their distance.
    sizes, count = np.abs(values), values.shape[1]
    both = np.hstack([values, np.where(sizes > _LARGE * sizes.max(axis=0), 0.0, values)])

    def whitened(branch: int) -> tuple[float, FloatArray]:
        constant, spreads, residuals = innovations(both, branch)
        scales = np.where(spreads > 0, math.sqrt(2.0) * spreads, np.inf)
        return constant, (residuals / scales[:, None]).reshape(len(scales), 2, count)

    constants, theirs = np.empty(count), whitened(int(tops[0]))[1]
    for top in np.unique(tops).tolist():
        constants[tops == top], ours = whitened(top)
        np.copyto(theirs, ours, where=tops == top)
    ratios = np.empty((branches, count))
    for branch in range(branches):
        constant, ours = whitened(branch)
        (gaps, fine), sums = (ours - theirs).swapaxes(0, 1), ours[:, 0] + theirs[:, 0]
        gaps = np.where(np.abs(gaps - fine) <= _ROUNDING * np.abs(sums), fine, gaps)
        ratios[branch] = constant - constants - (gaps * sums).sum(axis=0)
    return ratios
