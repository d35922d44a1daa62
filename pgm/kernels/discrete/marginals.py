"""One whole query in one call, so that a small network pays for Python only once."""

import math

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel
from pgm.kernels.discrete.instructions import (
    BACKWARD,
    FAR_LOG,
    ROOT,
    ROOT_SIZE,
    SEED,
    VARYING,
    VARYING_ADJOINT,
)
from pgm.kernels.discrete.sum_product import run_plain
from pgm.kernels.simd import address, shifted


@borrowing_kernel
def answer(
    code: IntArray,
    pool: IntArray,
    header: IntArray,
    ends: IntArray,
    places: IntArray,
    buffer: FloatArray,
    logs: FloatArray,
    least: float,
    lowest: float,
    states: FloatArray,
    message: FloatArray,
) -> float:
    """Replace the weight of each state by its posterior, pass any log message on, and return log Z.

    `ends` divides the varying input into tables, and then indicators. `logs` add to the tables at
    their `places`. A weight of -1 observes that state. Underflow cannot matter if Z is at least
    `least`, or if the logs of the tables' least positive entries sum to `lowest` or more.
    Otherwise, or beside an outlier, it returns NaN.
    """
    weights, bounds, entries = address(states), address(ends), address(buffer)
    values, adjoints = shifted(entries, header[VARYING]), shifted(entries, header[VARYING_ADJOINT])
    first, tables, shift, depth = bounds[len(ends) - 1] - len(states), 0, 0.0, 0.0
    for entry in range(first):
        values[entry] = address(message)[entry] if entry < len(message) else 0.0
    for entry in range(len(logs)):
        values[address(places)[entry]] += address(logs)[entry]
    while bounds[tables] < first:
        top, bottom = -np.inf, np.inf
        for entry in range(bounds[tables], bounds[tables + 1]):
            if values[entry] > -np.inf:
                top, bottom = max(top, values[entry]), min(bottom, values[entry])
        if not -FAR_LOG < top < np.inf:
            return np.nan
        for entry in range(bounds[tables], bounds[tables + 1]):
            values[entry] = math.exp(values[entry] - top)
        tables, shift, depth = tables + 1, shift + top, depth + (bottom - top)
    for state in range(len(states)):
        values[first + state] = weights[state]
    for variable in range(tables, len(ends) - 1):
        for entry in range(bounds[variable], bounds[variable + 1]):
            if weights[entry - first] < 0.0:
                for other in range(bounds[variable], bounds[variable + 1]):
                    values[other] = other == entry
    run_plain(address(code), address(pool), entries, 0, header[BACKWARD])
    root, z = shifted(entries, header[ROOT]), 0.0
    for entry in range(header[ROOT_SIZE]):
        z += root[entry]
    if not (z >= least or (z > 0.0 and depth >= lowest)):
        return np.nan
    for entry in range(len(message)):
        address(message)[entry] = math.log(root[entry] / z) if root[entry] > 0.0 else -np.inf
    for entry in range(header[ROOT_SIZE]):
        entries[header[SEED] + entry] = 1.0 / z
    run_plain(address(code), address(pool), entries, header[BACKWARD], len(code))
    for variable in range(tables, len(ends) - 1):
        mass = 0.0
        for entry in range(bounds[variable], bounds[variable + 1]):
            mass += values[entry] * adjoints[entry]
        for entry in range(bounds[variable], bounds[variable + 1]):
            weights[entry - first] = values[entry] * adjoints[entry] / mass
    return math.log(z) + shift
