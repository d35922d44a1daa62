"""Runs instructions in the algebras that survive any range of magnitudes."""

import math
from typing import Any

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, inlined, subroutine
from pgm.kernels.discrete.instructions import (
    ADD,
    BROADCAST,
    CHOSEN,
    CLEAR,
    DOT,
    END,
    FIELDS,
    FLOOR,
    GROUPS,
    KEPT,
    KIND,
    LOG,
    LOOPS,
    MAX,
    MAX_ADJOINT,
    PLAIN,
    RAISED,
    RUN,
    SCALE,
    SCALED,
    SIZE,
    SUMMED,
    TARGET,
    UNSAFE,
    X,
    Y,
)
from pgm.kernels.discrete.sum_product import advance, contract, run_plain, start_loops
from pgm.kernels.simd import address, counters, reciprocal, shifted


@inlined
def _log_block(row: Any, pool: Any, target: Any, x: Any, y: Any, add: int, sums: bool) -> None:
    across, along = (1, row[RUN]) if row[KIND] == DOT else (row[RUN], 1)
    y_step, position = 0 if row[KIND] == BROADCAST else 1, row[GROUPS]
    while position < row[END]:
        outputs, terms = pool[position], pool[position + 1]
        position += 2
        for _ in range(outputs):
            at = shifted(pool, position)
            for lane in range(across):
                top = target[at[0] + lane] if add else -np.inf
                mass = 1.0
                for term in range(terms):
                    for step in range(lane, lane + along):
                        value = x[at[2 * term + 1] + step] + y[at[2 * term + 2] + step * y_step]
                        if sums and min(value, top) > -np.inf:
                            ratio = math.exp(-abs(value - top))
                            mass = mass * ratio + 1.0 if value > top else mass + ratio
                        top = max(top, value)
                target[at[0] + lane] = top if mass == 1.0 else top + math.log(mass)
            position += 2 * terms + 1


@borrowing_kernel
def _log_contract(row: Any, pool: Any, buffer: Any, algebra: int, part: int, parts: int) -> None:
    target, x, y = shifted(buffer, row[TARGET]), shifted(buffer, row[X]), shifted(buffer, row[Y])
    for entry in range(row[SIZE] * row[CLEAR]):
        target[entry] = -np.inf
    loops, count = shifted(pool, row[LOOPS]), counters()
    blocks, visits = start_loops(row, loops, count, part, parts)
    for _ in range(blocks):
        for visit in range(visits):
            out, left, right = shifted(target, count[0]), shifted(x, count[1]), shifted(y, count[2])
            # A constant leaves the maximum a loop of its own, with no call in it.
            if algebra == LOG or not row[CHOSEN]:
                _log_block(row, pool, out, left, right, row[ADD] + visit, True)
            else:
                _log_block(row, pool, out, left, right, row[ADD] + visit, False)
            advance(loops, row[KEPT] + row[SUMMED], count)


@subroutine
def run_logs(code: Any, pool: Any, buffer: Any, first: Any, end: int, algebra: int) -> None:
    """Run instructions in the LOG or MAX algebra, with no rescaling."""
    for number in range(first, end):
        row = shifted(code, number * FIELDS)
        _log_contract(row, pool, buffer, algebra, 0, 1)


@subroutine
def _rescale(row: Any, buffer: FloatArray) -> int:
    values = buffer[row[TARGET] : row[TARGET] + row[SIZE]]
    # Non-negative floats are ordered as their bits are, and integer extremes vectorize.
    bits = values.view(np.uint64)
    high, low = np.uint64(0), ~np.uint64(0)
    for entry in range(len(bits)):
        high, low = max(high, bits[entry]), min(low, bits[entry] - np.uint64(1))
    top, least = np.uint64(high).view(np.float64), np.uint64(low + np.uint64(1)).view(np.float64)
    if row[SCALE] < 0:
        inverse = reciprocal(buffer[-row[SCALE]])
        for entry in range(len(values) if inverse != 1.0 else 0):
            values[entry] *= inverse
        return 0 if top <= MAX_ADJOINT else UNSAFE
    if top == 0.0 or (1e-6 < top < 1e6 and least >= FLOOR):
        buffer[row[SCALE]] = 1.0
        return 0
    buffer[row[SCALE]], inverse = top, reciprocal(top)
    for entry in range(len(values)):
        values[entry] = max(values[entry] * inverse, FLOOR) if values[entry] > 0.0 else 0.0
    return RAISED if least * inverse < FLOOR else 0


@subroutine
def _shift(row: Any, buffer: Any) -> None:
    values = shifted(buffer, row[TARGET])
    if row[SCALE] > 0:
        top = -np.inf
        for entry in range(row[SIZE]):
            top = max(top, values[entry])
        buffer[row[SCALE]] = top if top > -np.inf else 0.0
    shift = buffer[abs(row[SCALE])]
    for entry in range(row[SIZE]):
        values[entry] -= shift


@borrowing_kernel
def execute(
    code: IntArray,
    pool: IntArray,
    buffer: FloatArray,
    first: int,
    end: int,
    algebra: int,
    part: int,
    parts: int,
) -> int:
    """Run instructions in any algebra, and return the flags that rescaling raised.

    With several `parts`, run only one share of the products. With none, only rescale.
    """
    flags, entries, offsets = 0, address(buffer), address(pool)
    for number in range(first, end):
        row = shifted(address(code), number * FIELDS)
        if parts and algebra in (LOG, MAX):
            _log_contract(row, offsets, entries, algebra, part, parts)
        elif parts == 1:
            run_plain(address(code), offsets, entries, number, number + 1)
        elif parts:
            contract(row, offsets, entries, part, parts)
        if parts > 1 or row[SCALE] == 0 or algebra == PLAIN:
            continue
        if algebra == SCALED:
            flags |= _rescale(row, buffer)
        else:
            _shift(row, entries)
    return flags
