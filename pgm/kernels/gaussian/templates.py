"""A quicker way to the updates of `updates`, for steps that are *mild*.

In a mild step no column is far larger than the noise that is its own, so few digits are lost
whatever the order of work. Its array is then a *template's*, whose fresh noises are already
triangular and whose other rows are multiplied by the incoming root. That about halves the rows of
each reflection.
"""

import math

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import subroutine
from pgm.kernels.gaussian.arrays import COLUMNS, WIDTH
from pgm.kernels.gaussian.householder import BATCH, multiply
from pgm.kernels.gaussian.updates import (
    FLOORS,
    IDENTITY,
    NOISES,
    ORDER,
    PIVOTS,
    REACH,
    SOURCE,
    TEMPLATE,
    UNUSED,
    USES,
    Slice,
    Updates,
    predict,
    triangularize,
)
from pgm.kernels.simd import (
    LANES,
    absolute,
    address,
    any_below,
    fma,
    keep_small,
    load,
    load_first,
    prefetch,
    shifted,
    splat,
    store,
)

#: The greatest ratio, in a mild step, of the summed sizes of a column's terms to its pivot.
_MILD = 1e6


@subroutine
def alike(
    step: Slice, sets: IntArray, values: FloatArray, patterns: IntArray, one: int, other: int
) -> bool:
    """Whether two rows can share a template: they differ only in which proper leaves are seen."""
    keep_small()
    same, ours, theirs = True, address(values[one]), address(values[other])
    for i in range(step.states):
        same &= (ours[i] == math.inf) == (theirs[i] == math.inf)
    for number in range(len(step.table)):
        same &= sets[patterns[one], number] == sets[patterns[other], number]
        for k in range(step.table[number, WIDTH]):
            parent = step.columns[step.table[number, COLUMNS] + k]
            same &= parent < 0 or math.isfinite(ours[parent]) == math.isfinite(theirs[parent])
    return same


@subroutine
def make_template(
    step: Slice,
    parameters: FloatArray,
    cancelled: float,
    sets: IntArray,
    values: FloatArray,
    updates: Updates,
    room: FloatArray,
    marks: IntArray,
) -> None:
    """Make the update whose incoming root is the identity, and reflect only its fresh noises."""
    keep_small()
    array, root, order = updates.arrays[TEMPLATE], updates.roots[IDENTITY], room[ORDER]
    # As if all were observed but the carried columns, which go last.
    for i in range(len(order)):
        order[i], room[PIVOTS, i], marks[REACH, i] = 0.0, math.inf, len(root)
    for i in range(len(root)):
        order[step.carried[i, 0]], root[i, i] = math.nan, 1.0
    updates.facts[TEMPLATE, NOISES], updates.constants[TEMPLATE, 1] = predict(
        step, parameters, cancelled, sets, values, root, array, updates.flat[TEMPLATE]
    )
    triangularize(step, True, cancelled, sets, order, updates, TEMPLATE, room, marks)
    for i in range(len(root)):
        array[i, step.states + i] = 0.0


@subroutine
def predict_mildly(
    states: int, updates: Updates, update: int, room: FloatArray, marks: IntArray
) -> bool:
    """Fill the vectors in use of a step's array from the template, unless it is not mild."""
    keep_small()
    root = updates.roots[updates.facts[update, SOURCE]]
    template, cells = address(updates.arrays[TEMPLATE]), address(updates.arrays[update])
    carried, stride, noises = len(root), updates.arrays.shape[2], updates.facts[TEMPLATE, NOISES]
    sizes, weights, flats, ahead = address(room), address(root), 0, updates.arrays[0].size
    for j in range(noises):
        flats += updates.flat[TEMPLATE, j] or (j < carried and root[j, carried] != 0)
    for j in range(updates.flat.shape[1]):
        updates.flat[update, j] = 0
    for at in range(0, carried, LANES):
        size = splat(0.0)
        for j in range(carried):
            size = size + absolute(load_first(weights, j * (carried + 1) + at, carried - at))
        store(sizes, at, size)
    for at in range(0, stride, LANES):
        if marks[USES, at] == UNUSED:
            continue
        source, target, size = shifted(template, at), shifted(cells, at), splat(0.0)
        for j in range(noises + BATCH - 1):
            line = load(source, j * stride)
            size = fma(splat(sizes[j] if j < carried else 1.0), absolute(line), size)
            store(target, j * stride, line)
            prefetch(target, ahead + j * stride)
        size = size * splat(1 / _MILD)
        if flats or any_below(load(address(room[PIVOTS]), at), size, LANES):
            return False
        store(address(room[FLOORS]), at, size)
        multiply(weights, 1, carried + 1, carried, carried, source, stride, target, stride)
    for j in range(carried):
        cells[j * stride + states + j] = 1.0
    updates.facts[update, NOISES] = noises
    return True
