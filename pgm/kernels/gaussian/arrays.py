"""The flat arrays that describe a linear-Gaussian system to its kernels.

A conditional is y = mean + W x + L S e, with L unit lower triangular, S diagonal and e standard
normal. Scalars are *columns*. Rows of data with the same hidden columns and observed switches have
one *pattern*, and a joint state of the hidden switches is a *branch*.
"""

import math
from typing import NamedTuple

from pgm.arrays import FloatArray, IntArray

#: The fields of a conditional. The last four are where it starts in other arrays.
DIM, WIDTH, FULL_SCATTER, COLUMNS, SETS, PARAMETERS, TOTALS = range(7)
#: The roles of a conditional in a row. A barren one has nothing observed at or below its child.
OFF, BARREN, NEEDED = range(3)
#: The forms of a parameter set's noise. It is `OFF` where the factor's `when` fails.
DIAGONAL, CORRELATED = 1, 2

HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)
#: A noiseless equation holds if it is met to this share of the summed sizes of its terms.
AGREEMENT = 16 * 2.0**-52
#: A standard deviation below this is zero, so that its square does not underflow.
TINY = 1e-140


class Parameters(NamedTuple):
    """The parameter sets of some conditionals.

    Attributes:
        values: Each set's mean, W', a square matrix and the diagonal of S, end to end. The matrix
            is L⁻¹ for an elimination, and (L S)' for a filter.
        forms: The form of each set's noise.
        cancelled: A sum that is this small beside its terms is rounding error, and is made zero.
            Left alone, the error of a vague value would swamp a precise one, or pass for noise.
        singular: Whether some noise is zero.
        stiff: Whether the noises differ so widely that a solution needs refining.
    """

    values: FloatArray
    forms: IntArray
    cancelled: float
    singular: bool
    stiff: bool


class Equations(NamedTuple):
    """Conditionals as the equations L⁻¹(y - mean - W x) = S e.

    Each hidden column is a stand-in value plus an unknown offset, and has a *rank* in the order of
    elimination.

    Attributes:
        table: (conditionals, 7) fields.
        columns: Each conditional's regressors, then its child.
        branch_sets: (conditionals, branches); added to `pattern_sets`, it numbers a parameter set.
        pattern_sets: (patterns, conditionals).
        roles: (patterns, conditionals).
        codes: (branches, indicators) the columns of hidden discrete regressors, which are numbered
            from the end, as negative indices are.
        ranks: (patterns, columns) the rank of each hidden column, and -1 for the others.
    """

    table: IntArray
    columns: IntArray
    branch_sets: IntArray
    pattern_sets: IntArray
    roles: IntArray
    codes: FloatArray
    ranks: IntArray


class Triangle(NamedTuple):
    """A sparse upper triangle: row p has the clique `ranks[starts[p]:starts[p + 1]]`, p first.

    Each clique's covariance has an upper triangular root. `roots` says, for each entry, where that
    member's row of it is kept. A clique that only adds p to its parent's shares the parent's rows.
    """

    starts: IntArray
    ranks: IntArray
    roots: IntArray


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
        sizes: (equations + ranks + 1, lanes) the summed sizes of the terms of each residual and
            side, then the largest that an equation began with. No lanes unless a noise is zero.
        row: (ranks,) the equation being absorbed; all zero in between.
        places: Scratch, one entry a column of a conditional.
    """

    upper: FloatArray
    scales: FloatArray
    filled: IntArray
    sides: FloatArray
    residuals: FloatArray
    spreads: FloatArray
    sizes: FloatArray
    row: FloatArray
    places: IntArray
