"""The flat arrays that describe a linear-Gaussian system to its kernels.

A conditional y ~ N(mean + W x, L S² L') is the equations L⁻¹(y - mean - W x) = S e, with e
standard normal. Scalars are *columns*. Each hidden one is a stand-in value plus an unknown offset,
and has a *rank* in the order of elimination. Rows of data with the same hidden columns and
observed switches are of one *kind*, and a joint state of the hidden switches is a *branch*.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray

#: The fields of `Equations.table`. The last four are where a conditional starts in other arrays.
DIM, WIDTH, FULL_SCATTER, COLUMNS, SETS, PARAMETERS, TOTALS = range(7)
#: The roles of a conditional in a row. A barren one has nothing observed at or below its child.
OFF, BARREN, NEEDED = range(3)
#: The forms of a parameter set's noise. It is `OFF` where the factor's `when` fails.
DIAGONAL, CORRELATED = 1, 2

#: Numba compiles a callee again for each literal argument, unless it is wrapped in this.
plain = cast(Callable[[int], int], np.int64)


class Equations(NamedTuple):
    """Conditionals, and the columns that they join.

    Attributes:
        table: (conditionals, 7).
        columns: Each conditional's regressors, then its child.
        branch_sets: (conditionals, branches); added to `kind_sets`, it numbers a parameter set.
        kind_sets: (kinds, conditionals).
        roles: (kinds, conditionals).
        codes: (branches, indicators) the columns of hidden discrete regressors, numbered from -1
            downwards.
        ranks: (kinds, columns) the rank of each hidden column, and -1 for the others.
    """

    table: IntArray
    columns: IntArray
    branch_sets: IntArray
    kind_sets: IntArray
    roles: IntArray
    codes: FloatArray
    ranks: IntArray


class Triangle(NamedTuple):
    """A sparse upper triangle: row p has the ranks `ranks[starts[p]:starts[p + 1]]`, p first."""

    starts: IntArray
    ranks: IntArray


class Parameters(NamedTuple):
    """Each set's mean, W, L⁻¹ and the diagonal of S end to end, and the form of its noise.

    `magnitude` is the size of the largest mean, by which rounding is judged.
    """

    values: FloatArray
    forms: IntArray
    magnitude: float


class Front(NamedTuple):
    """An elimination in progress, for several right-hand sides (*lanes*) at once.

    Where `filled`, the offsets x obey x[p] + upper[p] @ x + sides[p] = scales[p] e[p], with
    independent standard normal e. An equation with no unknown left is an *innovation*:
    residuals[i] = spreads[i] e.

    Attributes:
        upper: In the layout of a `Triangle`, whose diagonal is unused.
        sides: (ranks, lanes).
        residuals: (equations, lanes), from `padded_lines`.
        spreads: (equations,) -1 for an equation that became a pivot.
        pivot_noise: (ranks, tracked) each e in terms of those that the front began with.
        residual_noise: (equations, tracked) the same for innovations.
        row: (ranks,) the equation being absorbed; all zero in between.
        unit: (lanes,) what multiplies constants.
        places: Scratch, one entry a column.
    """

    upper: FloatArray
    scales: FloatArray
    filled: BoolArray
    sides: FloatArray
    residuals: FloatArray
    spreads: FloatArray
    pivot_noise: FloatArray
    residual_noise: FloatArray
    row: FloatArray
    unit: FloatArray
    places: IntArray
