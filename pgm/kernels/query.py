"""One whole query in one call, so that a small network pays for Python only once."""

import math

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel
from pgm.kernels.contract import run_plain
from pgm.kernels.instructions import BACKWARD, ROOT, SEED, VARYING, VARYING_ADJOINT
from pgm.kernels.simd import address, shifted


@borrowing_kernel
def answer(
    code: IntArray,
    pool: IntArray,
    header: IntArray,
    offsets: IntArray,
    buffer: FloatArray,
    states: FloatArray,
    least: float,
) -> float:
    """Replace the weight of each state by its posterior, and return log Z.

    A weight of -1 observes that state. If Z is below `least`, so that underflow could matter,
    return NaN and leave `states` as it was.
    """
    weights, bounds, entries = address(states), address(offsets), address(buffer)
    values, adjoints = shifted(entries, header[VARYING]), shifted(entries, header[VARYING_ADJOINT])
    # A step with no terms has one varying table, of no variables.
    values[0] = 1.0
    values, adjoints = shifted(values, 1), shifted(adjoints, 1)
    for state in range(len(states)):
        values[state] = weights[state]
    for variable in range(len(offsets) - 1):
        for state in range(bounds[variable], bounds[variable + 1]):
            if weights[state] < 0.0:
                for other in range(bounds[variable], bounds[variable + 1]):
                    values[other] = other == state
    run_plain(address(code), address(pool), entries, np.int64(0), header[BACKWARD])
    z = entries[header[ROOT]]
    if not z >= least:
        return np.nan
    entries[header[SEED]] = 1.0 / z
    run_plain(address(code), address(pool), entries, header[BACKWARD], len(code))
    for variable in range(len(offsets) - 1):
        mass = 0.0
        for state in range(bounds[variable], bounds[variable + 1]):
            mass += values[state] * adjoints[state]
        for state in range(bounds[variable], bounds[variable + 1]):
            weights[state] = values[state] * adjoints[state] / mass
    return math.log(z)
