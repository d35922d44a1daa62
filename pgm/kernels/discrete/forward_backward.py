"""Runs one program over many rows: cases side by side, or steps one after another.

The varying inputs lie in the buffer in this order: the incoming message, one table entry for each
row of `tables`, an indicator for each state of the watched variables, and one gate for each row of
`gates`. A gate is 1 on the way forward; on the way back it says whether the row counts towards a
fixed table's statistics. Posteriors replace `tables`, and fill `marginals`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, inlined, subroutine
from pgm.kernels.discrete.instructions import (
    BACKWARD,
    FIXED,
    FIXED_ADJOINT,
    FIXED_SIZE,
    LEARNS,
    LEAST_POSTERIOR,
    LEAST_STEP,
    LOG,
    MAX,
    MAX_ADJOINT,
    MESSAGE_FLOOR,
    PLAIN,
    ROOT,
    ROOT_SIZE,
    SEED,
    VARYING,
    VARYING_ADJOINT,
    WIDTH,
)
from pgm.kernels.discrete.semirings import run_logs
from pgm.kernels.discrete.sum_product import run_plain
from pgm.kernels.simd import LANES, address, fma, load, prefetch, reciprocal, shifted, splat
from pgm.kernels.simd import total as lane_total


class Loaded(NamedTuple):
    """A program ready to run. `fixed` has the tables of each early step, then of all later ones."""

    code: IntArray
    pool: IntArray
    header: IntArray
    buffer: FloatArray
    fixed: FloatArray


class Inputs(NamedTuple):
    """The inputs and outputs of a run of rows. All but `watched` have the rows as their last axis.

    Attributes:
        watched: The number of states of each variable that has a row of `codes`.
        steps: Each row's position in its sequence.
        last: Where the backward pass starts afresh.
        totals: Each row's likelihood, relative to its tables' scale.
    """

    watched: IntArray
    tables: FloatArray
    codes: IntArray
    gates: BoolArray
    steps: IntArray
    last: BoolArray
    weights: FloatArray
    marginals: FloatArray
    totals: FloatArray


@borrowing_kernel
def sweep_cases(loaded: Loaded, given: Inputs, least: float) -> bool:
    """Run independent rows, `WIDTH` at a time.

    A row whose total is below `least` adds nothing. Returns whether there is one.
    """
    code, pool, header, buffer, fixed = loaded
    watched, tables, codes, gates, _, _, weights, marginals, totals = given
    copy(address(fixed), shifted(address(buffer), header[FIXED]), header[FIXED_SIZE])
    entries, width, low = address(buffer), header[WIDTH], False
    values, adjoints = shifted(entries, header[VARYING]), shifted(entries, header[VARYING_ADJOINT])
    for first in range(0, len(totals), width):
        lanes, at = min(width, len(totals) - first), 0
        for entry in range(len(tables)):
            source = shifted(address(tables), entry * len(totals) + first)
            for lane in range(lanes):
                values[at + lane] = source[lane]
            for lane in range(width, 2 * width, LANES):
                prefetch(source, lane)
            at += width
        for variable in range(len(watched)):
            seen = shifted(address(codes), variable * len(totals) + first)
            for state in range(watched[variable]):
                for lane in range(lanes):
                    values[at + lane] = 1.0 if (seen[lane] < 0) | (seen[lane] == state) else 0.0
                at += width
        for gate in range(len(gates) * width):
            values[at + gate] = 1.0
        run_plain(address(code), address(pool), entries, 0, header[BACKWARD])
        root, seed = shifted(entries, header[ROOT]), shifted(entries, header[SEED])
        total, weight = shifted(address(totals), first), shifted(address(weights), first)
        for lane in range(lanes):
            total[lane] = root[lane]
            low |= root[lane] < least
            seed[lane] = weight[lane] / root[lane] if root[lane] >= least else 0.0
        for lane in range(lanes, width):
            seed[lane] = 0.0
        if header[BACKWARD] == len(code):
            continue
        for gate in range(len(gates)):
            for lane in range(lanes):
                values[at + gate * width + lane] = gates[gate, first + lane]
        run_plain(address(code), address(pool), entries, header[BACKWARD], len(code))
        for entry in range(len(tables) + len(marginals)):
            if entry < len(tables):
                target = shifted(address(tables), entry * len(totals) + first)
            else:
                target = shifted(address(marginals), (entry - len(tables)) * len(totals) + first)
            for lane in range(lanes):
                target[lane] = values[entry * width + lane] * adjoints[entry * width + lane]
    return low


@inlined
def fill_step(values: Any, given: Inputs, row: int, algebra: int) -> None:
    """Write one row's inputs, from just after the message."""
    one, zero = (1.0, 0.0) if algebra == PLAIN else (0.0, -np.inf)
    rows, at = len(given.totals), len(given.tables)
    for entry in range(at):
        values[entry] = address(given.tables)[entry * rows + row]
    for variable in range(len(given.watched)):
        seen = address(given.codes)[variable * rows + row]
        for state in range(address(given.watched)[variable]):
            values[at] = one if seen < 0 or seen == state else zero
            at += 1
    for gate in range(len(given.gates)):
        values[at + gate] = one


@inlined
def run_step(code: Any, pool: Any, entries: Any, first: Any, end: int, algebra: int) -> None:
    if algebra == PLAIN:
        run_plain(code, pool, entries, first, end)
    else:
        run_logs(code, pool, entries, first, end, algebra)


@inlined
def copy(source: Any, target: Any, count: int) -> None:
    for entry in range(count):
        target[entry] = source[entry]


@inlined
def _sum(values: Any, count: int) -> float:
    lanes, whole = splat(0.0), count - count % LANES
    for at in range(0, whole, LANES):
        lanes = lanes + load(values, at)
    mass: float = lane_total(lanes) if whole else 0.0
    for at in range(whole, count):
        mass += values[at]
    return mass


@subroutine
def _log_total(values: Any, count: int, algebra: int) -> float:
    top, mass = -np.inf, 0.0
    for entry in range(count):
        top = max(top, values[entry])
    if algebra == MAX or top == -np.inf:
        return top
    for entry in range(count):
        mass += math.exp(values[entry] - top)
    return top + math.log(mass)


@borrowing_kernel
def sweep_forward(
    loaded: Loaded,
    given: Inputs,
    start: FloatArray,
    message: FloatArray,
    frames: FloatArray,
    algebra: int,
) -> float:
    """Pass `message` through the rows, saving the front of each step's inputs in `frames`.

    Returns -1 if the PLAIN algebra does not suffice, 0 if some entry of a message is negligible, so
    that only the backward pass can vouch for the result, and otherwise 1.
    """
    (code, pool, header, buffer, fixed), steps = loaded, given.steps
    entries, size, kept = address(buffer), header[ROOT_SIZE], frames.shape[1]
    values, root = shifted(entries, header[VARYING]), shifted(entries, header[ROOT])
    phase, least, carried = -1, 1.0, address(message)
    for row in range(len(steps)):
        step = address(steps)[row]
        if min(step, len(fixed) - 1) != phase:
            phase = min(step, len(fixed) - 1)
            tables = shifted(address(fixed), phase * header[FIXED_SIZE])
            copy(tables, shifted(entries, header[FIXED]), header[FIXED_SIZE])
        copy(carried if step else address(start), values, size)
        fill_step(shifted(values, size), given, row, algebra)
        run_step(address(code), address(pool), entries, 0, header[BACKWARD], algebra)
        copy(values, shifted(address(frames), row * kept), kept)
        if algebra == PLAIN:
            total = _sum(root, size)
            if not LEAST_STEP <= total <= MAX_ADJOINT:
                return -1.0
            inverse, small = reciprocal(total), 0
            for entry in range(size):
                carried[entry] = fma(root[entry], inverse, MESSAGE_FLOOR)
                small += carried[entry] < LEAST_POSTERIOR
            least = 0.0 if small else least
        else:
            total = _log_total(root, size, algebra)
            for entry in range(size):
                carried[entry] = root[entry] - total if total > -np.inf else 0.0
        address(given.totals)[row] = total
    return least


@inlined
def restore_step(
    code: Any,
    pool: Any,
    header: IntArray,
    entries: Any,
    given: Inputs,
    frames: FloatArray,
    row: int,
    algebra: int,
) -> None:
    """Put the buffer back as the forward pass left it at `row`."""
    values, kept = shifted(entries, header[VARYING]), frames.shape[1]
    copy(shifted(address(frames), row * kept), values, kept)
    if kept == header[ROOT_SIZE]:
        fill_step(shifted(values, kept), given, row, algebra)
        run_step(code, pool, entries, 0, header[BACKWARD], algebra)


@subroutine
def collect_counts(entries: Any, header: Any, counts: Any, algebra: Any) -> None:
    """Move the fixed tables' adjoints into expected counts."""
    values, adjoints = shifted(entries, header[FIXED]), shifted(entries, header[FIXED_ADJOINT])
    for entry in range(header[FIXED_SIZE] * header[LEARNS]):
        if algebra == PLAIN:
            counts[entry] += values[entry] * adjoints[entry]
        else:
            counts[entry] += math.exp(values[entry] + adjoints[entry])
        adjoints[entry] = 0.0 if algebra == PLAIN else -np.inf


@borrowing_kernel
def sweep_backward(
    loaded: Loaded,
    given: Inputs,
    message: FloatArray,
    frames: FloatArray,
    counts: FloatArray,
    algebra: int,
) -> bool:
    """Pass the adjoint `message` back through the rows, and add to the fixed tables' `counts`.

    Returns whether the floor on messages provably made no difference.
    """
    (code, pool, header, buffer, fixed), steps = loaded, given.steps
    entries, size, rows = address(buffer), header[ROOT_SIZE], len(steps)
    values, adjoints = shifted(entries, header[VARYING]), shifted(entries, header[VARYING_ADJOINT])
    seed, tables, states = shifted(entries, header[SEED]), len(given.tables), len(given.marginals)
    gates, phase, carried = shifted(values, size + tables), -1, address(message)
    for variable in range(len(given.watched)):
        gates = shifted(gates, given.watched[variable])
    for entry in range(header[FIXED_SIZE] * header[LEARNS]):
        entries[header[FIXED_ADJOINT] + entry] = 0.0 if algebra == PLAIN else -np.inf
    for row in range(rows - 1, -2, -1):
        upcoming = min(address(steps)[row], len(fixed) - 1) if row >= 0 else -1
        if upcoming != phase:
            if phase >= 0:
                tally = shifted(address(counts), phase * header[FIXED_SIZE])
                collect_counts(entries, address(header), tally, algebra)
            if row < 0:
                break
            phase = upcoming
            source = shifted(address(fixed), phase * header[FIXED_SIZE])
            copy(source, shifted(entries, header[FIXED]), header[FIXED_SIZE])
        restore_step(address(code), address(pool), header, entries, given, frames, row, algebra)
        weight, total = address(given.weights)[row], address(given.totals)[row]
        if given.last[row]:
            for entry in range(size):
                carried[entry] = weight if algebra == PLAIN else np.log(weight)
        if algebra == PLAIN:
            inverse, large = reciprocal(total), 0
            for entry in range(size):
                seed[entry] = carried[entry] * inverse
                large += not carried[entry] <= MAX_ADJOINT * weight
            if large:
                return False
        else:
            for entry in range(size):
                seed[entry] = carried[entry] - total if total > -np.inf else -np.inf
        for gate in range(len(given.gates)):
            if not given.gates[gate, row]:
                gates[gate] = 0.0 if algebra == PLAIN else -np.inf
        run_step(address(code), address(pool), entries, header[BACKWARD], len(code), algebra)
        copy(adjoints, carried, size)
        for entry in range(tables + states):
            if algebra == LOG:
                mass = math.exp(values[size + entry] + adjoints[size + entry])
            else:
                mass = values[size + entry] * adjoints[size + entry]
                mass = mass if mass >= LEAST_POSTERIOR * weight else 0.0
            if entry < tables:
                address(given.tables)[entry * rows + row] = mass
            else:
                address(given.marginals)[(entry - tables) * rows + row] = mass
    return True
