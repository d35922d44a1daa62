"""One step of the square-root Kalman filter in array form, apart from the observed numbers.

A step writes its columns in terms of independent noises: those that the last step carried, and
fresh ones. Reflections then give each observed column a noise of its own, its *innovation*, and
each carried column one. The carried noises that came in have columns too, so that the smoother
can go back through the same reflections.

In `values`, NaN is hidden, and infinity is hidden with a flat prior. `sets` numbers each
conditional's parameter set; -1 is for none.
"""

import math
from typing import NamedTuple

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import subroutine
from pgm.kernels.gaussian.arrays import COLUMNS, DIM, HALF_LOG_TAU, PARAMETERS, TINY, WIDTH
from pgm.kernels.gaussian.householder import reflect, reflect_mildly
from pgm.kernels.simd import (
    LANES,
    absolute,
    address,
    keep_small,
    load,
    load_first,
    significant,
    splat,
    store,
)

#: The updates that no step makes: the message that a run of rows begins with, no message, the
#: template and the root that it takes. Then the first that a step makes.
RESUMED, EMPTY, TEMPLATE, IDENTITY, FIRST = range(5)
#: The fields of `Updates.facts`. After them come the innovations' columns, and, from the end, the
#: columns that were observed but had no noise left (*atoms*).
PATTERN, SOURCE, CHILD, SIBLING, REPEAT, INNOVATIONS, CARRIED, NOISES, ATOMS, MILD, FACTS = range(
    11
)
#: The lines of the scratch arrays `room` and `marks` after the first, which is for reflections. By
#: column: the least pivot that is mild, the template's pivot, and its `values`.
FLOORS, PIVOTS, ORDER = 1, 2, 3
#: At each vector's first column, its `pending` and its use; by column, the template's end row.
PENDING, USES, REACH = 1, 2, 3
#: The uses of a vector. One that only the filter needs is left alone once its columns are done.
UNUSED, FILTERED, WANTED = range(3)

#: A product of pivots takes one logarithm, unless it strays this far from one.
_LEAST_PRODUCT = 1e-100


class Slice(NamedTuple):
    """The conditionals of a step, parents first.

    Attributes:
        table, columns: As in `Equations`.
        carried: (carried, 2) a column, and the one that it becomes at the next step.
        states: How many of the first columns may be hidden or have a conditional. In an update's
            array, the incoming noises follow them.
    """

    table: IntArray
    columns: IntArray
    carried: IntArray
    states: int


class Updates(NamedTuple):
    """Triangularized steps, along the first axis.

    Attributes:
        facts: Its pattern, the update whose root it took, the first update that took its own, the
            next with its source, and the last that was reused after it. Then the rows at which its
            innovations, its carried noises and all its noises end, the number of its atoms, and
            whether it is mild.
        constants: The innovations' log density at zero, and the peak, as in `eliminate`.
        arrays: (updates, noises and spare rows, padded columns), as in `householder`.
        flat: (updates, noises) 1 for a noise with infinite variance.
        roots: (updates, carried, carried + 1) the root of the carried columns, then `flat`.
            They start as zeros.
    """

    facts: IntArray
    constants: FloatArray
    arrays: FloatArray
    flat: IntArray
    roots: FloatArray


@subroutine
def predict(
    step: Slice,
    parameters: FloatArray,
    cancelled: float,
    sets: IntArray,
    values: FloatArray,
    root: FloatArray,
    array: FloatArray,
    flat: IntArray,
) -> tuple[int, float]:
    """Fill a step's array. Returns its number of noises, and the fresh ones' log height."""
    keep_small()
    table, stride, cells, blocks = step.table, array.shape[1], address(array), address(parameters)
    for at in range(0, array.size, LANES):
        store(cells, at, splat(0.0))
    count, height = len(root), 0.0
    for j in range(len(flat)):
        flat[j] = j < count and root[j, count] != 0
    for j in range(count):
        array[j, step.states + j] = 1.0
        for i in range(j, count):
            array[j, step.carried[i, 1]] = root[j, i]
    for column in range(step.states):
        if values[column] == math.inf:
            array[count, column], flat[count] = 1.0, 1
            count += 1
    for number in range(len(table)):
        if sets[number] < 0:
            continue
        dim, width, named = table[number, DIM], table[number, WIDTH], table[number, COLUMNS]
        weights = table[number, PARAMETERS] + sets[number] * dim * (2 + width + dim) + dim
        noise, child = weights + width * dim, step.columns[named + width]
        for i in range(0, dim, LANES):
            for j in range(count if width else 0):
                line, size = splat(0.0), splat(0.0)
                for k in range(width):
                    parent = step.columns[named + k]
                    if not math.isfinite(values[parent]):
                        weight = load_first(blocks, weights + k * dim + i, dim - i)
                        term = splat(cells[j * stride + parent]) * weight
                        line, size = line + term, size + absolute(term)
                at = j * stride + child + i
                store(cells, at, load(cells, at) + significant(line, splat(cancelled) * size))
        for j in range(dim):
            spread = blocks[noise + dim * dim + j]
            if spread > 0:
                for i in range(dim):
                    cells[count * stride + child + i] = blocks[noise + j * dim + i]
                count, height = count + 1, height - math.log(spread) - HALF_LOG_TAU
    return count, height


@subroutine
def triangularize(
    step: Slice,
    mild: bool | None,
    cancelled: float,
    sets: IntArray,
    values: FloatArray,
    updates: Updates,
    update: int,
    room: FloatArray,
    marks: IntArray,
) -> float:
    """Reflect the observed columns, then the carried ones; carefully if `mild` is None.

    Returns the update's constant, or NaN if the step turns out not to be mild.
    """
    keep_small()
    facts, flat, root = address(updates.facts[update]), updates.flat[update], updates.roots[update]
    cells, stride = address(updates.arrays[update]), updates.arrays.shape[2]
    entries, observed, carried, noises, flats = address(room), 0, len(root), facts[NOISES], 0
    for number in range(len(sets)):
        child = step.columns[step.table[number, COLUMNS] + step.table[number, WIDTH]]
        for i in range(child, child + step.table[number, DIM] if sets[number] >= 0 else 0):
            facts[FACTS + observed] = i
            observed += math.isfinite(values[i])
    for i in range(carried):
        facts[FACTS + observed + i] = step.carried[i, 0]
    top, end = 0, 0
    if mild is not None:
        pending, reach = address(marks[PENDING]), address(marks[REACH])
        for at in range(0, stride, LANES):
            pending[at] = update == TEMPLATE or marks[USES, at] == WANTED
        for turn in range(observed + carried):
            pending[facts[FACTS + turn] & -LANES] += 1
        top, end = (carried, noises) if update == TEMPLATE else (0, 0)
    else:
        for j in range(noises):
            flats += flat[j]
    constant, product = 0.0, 1.0
    facts[INNOVATIONS] = facts[ATOMS] = 0
    for turn in range(observed + carried):
        column, pivot, norm = facts[FACTS + turn], -1, TINY
        if mild is None:
            for j in range(top, noises if flats else top):
                if flat[j] and abs(cells[j * stride + column]) > norm:
                    pivot, norm = j, abs(cells[j * stride + column])
                elif flat[j] and abs(cells[j * stride + column]) <= TINY:
                    # A reflection would spread what has faded to columns that are not flat.
                    cells[j * stride + column] = 0.0
            pivot = reflect(
                cells, stride, top, noises, 0, column, pivot, address(flat), cancelled, entries,
                address(marks),
            )  # fmt: skip
            if pivot >= 0:
                flat[top], flat[pivot] = flat[pivot], flat[top]
            norm = cells[top * stride + column] if pivot >= 0 else 0.0
        else:
            end = max(end, reach[column])
            norm = reflect_mildly(cells, stride, top, end, column, entries, pending)
            if update == TEMPLATE:
                reach[column], room[PIVOTS, column] = top + (norm > 0), norm if norm else math.inf
            elif 0 < norm < room[FLOORS, column]:
                return math.nan
        if turn < observed and norm:
            facts[FACTS + facts[INNOVATIONS]] = column
            facts[INNOVATIONS] += 1
            constant, product = constant - (0.0 if flat[top] else HALF_LOG_TAU), product * norm
            if not _LEAST_PRODUCT < product < 1 / _LEAST_PRODUCT:
                constant, product = constant - math.log(product), 1.0
        elif turn < observed:
            facts[ATOMS] += 1
            updates.facts[update, -facts[ATOMS]] = column
        top += norm != 0
    facts[CARRIED], facts[MILD] = top, mild is not None
    for j in range(carried):
        row, line = facts[INNOVATIONS] + j, address(root[j])
        for i in range(j, carried):
            line[i] = cells[row * stride + facts[FACTS + observed + i]] if row < top else 0.0
        line[carried] = flat[row] if row < top else 0
    return constant - math.log(product)
