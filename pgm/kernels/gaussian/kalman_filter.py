"""The square-root Kalman filter in array form, for any slice of linear-Gaussian conditionals.

A step writes its columns in terms of independent noises: those that the last step carried, and
fresh ones. Reflections then give each observed column a noise of its own, its *innovation*, and
each carried column one. The carried noises that came in have columns too, so that the smoother
can go back through the same reflections.

None of that depends on the observed numbers, so one *update* serves every step that has its
pattern and its incoming root. In `values` (rows, columns), NaN is hidden, and infinity is hidden
with a flat prior. `sets` (patterns, conditionals) numbers parameter sets; -1 is for none.
"""

import math
from typing import NamedTuple

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, subroutine
from pgm.kernels.gaussian.arrays import COLUMNS, DIM, HALF_LOG_TAU, PARAMETERS, TINY, WIDTH
from pgm.kernels.gaussian.householder import reflect, same_root
from pgm.kernels.simd import (
    LANES,
    absolute,
    address,
    fma,
    keep_small,
    load,
    load_first,
    significant,
    splat,
    store,
    total,
)

#: The updates that no step makes: the message that a run of rows begins with, and no message.
RESUMED, EMPTY = 0, 1
#: The fields of `Updates.facts`. After them come the innovations' columns, and, from the end, the
#: columns that were observed but had no noise left (*atoms*).
PATTERN, SOURCE, CHILD, SIBLING, REPEAT, INNOVATIONS, CARRIED, NOISES, ATOMS, FACTS = range(10)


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
            innovations, its carried noises and all its noises end, and the number of its atoms.
        constants: The innovations' log density at zero, and the peak, as in `eliminate`.
        arrays: (updates, noises + 1, padded columns), as in `householder`.
        flat: (updates, noises) 1 for a noise with infinite variance.
        roots: (updates, carried, carried + 1) the root of the carried columns, then `flat`.
    """

    facts: IntArray
    constants: FloatArray
    arrays: FloatArray
    flat: IntArray
    roots: FloatArray


@subroutine
def _predict(
    step: Slice,
    parameters: FloatArray,
    cancelled: float,
    sets: IntArray,
    values: FloatArray,
    root: FloatArray,
    array: FloatArray,
    flat: IntArray,
) -> tuple[int, float, float]:
    """Fill a step's array.

    Returns the number of noises, the fresh ones' log density at zero, and the summed sizes of all
    entries over the least fresh noise.
    """
    keep_small()
    table, stride, cells, blocks = step.table, array.shape[1], address(array), address(parameters)
    for at in range(0, array.size, LANES):
        store(cells, at, splat(0.0))
    count, height, least = len(root), 0.0, math.inf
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
                least = spread if spread < least else least
                count, height = count + 1, height - math.log(spread) - HALF_LOG_TAU
    size = splat(0.0)
    for at in range(0, count * stride, LANES):
        size = size + absolute(load(cells, at))
    return count, height, total(size) / least


@subroutine
def _triangularize(
    step: Slice,
    cancelled: float,
    sets: IntArray,
    values: FloatArray,
    updates: Updates,
    update: int,
    entries: FloatArray,
    offsets: IntArray,
) -> float:
    """Reflect the observed columns, then the carried ones. Returns the update's constant."""
    keep_small()
    facts, array, flat = updates.facts[update], updates.arrays[update], updates.flat[update]
    observed, end, flats = 0, facts[NOISES], 0
    for number in range(len(step.table)):
        child = step.columns[step.table[number, COLUMNS] + step.table[number, WIDTH]]
        for i in range(step.table[number, DIM] if sets[number] >= 0 else 0):
            if math.isfinite(values[child + i]):
                facts[FACTS + observed] = child + i
                observed += 1
    for j in range(end):
        flats += flat[j]
    top, constant, carried = 0, 0.0, len(step.carried)
    facts[INNOVATIONS] = facts[ATOMS] = 0
    for turn in range(observed + carried):
        column = facts[FACTS + turn] if turn < observed else step.carried[turn - observed, 0]
        pivot, largest = -1, TINY
        for j in range(top, end if flats else top):
            if flat[j] and abs(array[j, column]) > largest:
                pivot, largest = j, abs(array[j, column])
        pivot = reflect(array, top, end, 0, column, pivot, cancelled, entries, offsets)
        if pivot >= 0:
            flat[top], flat[pivot] = flat[pivot], flat[top]
            if turn < observed:
                constant -= math.log(array[top, column]) + (0.0 if flat[top] else HALF_LOG_TAU)
                facts[FACTS + top], facts[INNOVATIONS] = column, top + 1
            top += 1
        elif turn < observed:
            facts[ATOMS] += 1
            facts[-facts[ATOMS]] = column
    facts[CARRIED], root = top, updates.roots[update]
    for j in range(carried):
        row = facts[INNOVATIONS] + j
        for i in range(carried):
            root[j, i] = array[row, step.carried[i, 0]] if row < top else 0.0
        root[j, carried] = flat[row] if row < top else 0
    return constant


@borrowing_kernel
def run_filter(
    step: Slice,
    parameters: FloatArray,
    cancelled: float,
    mild: float,
    sets: IntArray,
    values: FloatArray,
    patterns: IntArray,
    steps: IntArray,
    updates: Updates,
    candidates: IntArray,
    entries: FloatArray,
    offsets: IntArray,
    message: FloatArray,
    chosen: IntArray,
    means: FloatArray,
    residuals: FloatArray,
    log_densities: FloatArray,
) -> int:
    """Filter some rows, making as few updates as possible. Returns how many there are.

    `message` (carried + 1, carried + 1) is a root and then the carried means, and is replaced by
    that of the last row. `candidates` (patterns, 2) is scratch. Each row gets its update in
    `chosen`, its filtered `means` (rows + 1, padded columns) and its log density. `residuals` gets
    the atoms' (rows, columns), and may be empty if no noise is zero. A step whose entries span a
    ratio below `mild` loses few digits, so nothing in it is `cancelled`.
    """
    keep_small()
    facts, table, carried = updates.facts, step.table, len(step.carried)
    stride, cells, blocks = means.shape[1], address(means), address(parameters)
    for j in range(carried):
        for i in range(carried + 1):
            updates.roots[RESUMED, j, i], updates.roots[EMPTY, j, i] = message[j, i], 0.0
    for j in range(len(candidates)):
        candidates[j, 0] = candidates[j, 1] = -1
    facts[RESUMED, CHILD] = facts[RESUMED, REPEAT] = facts[EMPTY, CHILD] = facts[EMPTY, REPEAT] = -1
    count, update = 2, RESUMED
    for row in range(len(chosen)):
        source, pattern, seen = update if steps[row] else EMPTY, patterns[row], values[row]
        update = facts[source, REPEAT]
        if update < 0 or facts[update, PATTERN] != pattern:
            update = facts[source, CHILD] if candidates[pattern, 0] >= 0 else -1
            while update >= 0 and facts[update, PATTERN] != pattern:
                update = facts[update, SIBLING]
        # The pattern's newest update, and the last that a repeated root led to.
        for j in range(2 if update < 0 else 0):
            other = candidates[pattern, j]
            if update < 0 <= other:
                root = updates.roots[facts[other, SOURCE]]
                if same_root(updates.roots[source], root, steps[row]):
                    update = facts[source, REPEAT] = candidates[pattern, 1] = other
        if update < 0:
            update = candidates[pattern, 0] = count
            count += 1
            facts[update, PATTERN], facts[update, SOURCE] = pattern, source
            facts[update, CHILD] = facts[update, REPEAT] = -1
            facts[update, SIBLING], facts[source, CHILD] = facts[source, CHILD], update
            facts[update, NOISES], height, span = _predict(
                step, parameters, cancelled, sets[pattern], seen, updates.roots[source],
                updates.arrays[update], updates.flat[update],
            )  # fmt: skip
            floor = 0.0 if span < mild else cancelled
            constant = _triangularize(
                step, floor, sets[pattern], seen, updates, update, entries, offsets
            )
            updates.constants[update, 0], updates.constants[update, 1] = constant, height - constant
        chosen[row], here = update, row * stride

        for at in range(here, here + stride, LANES):
            store(cells, at, splat(0.0))
        for i in range(carried if steps[row] else 0):
            cells[here + step.carried[i, 1]] = message[carried, i]
        for number in range(len(table)):
            if sets[pattern, number] < 0:
                continue
            dim, width, named = table[number, DIM], table[number, WIDTH], table[number, COLUMNS]
            start = table[number, PARAMETERS] + sets[pattern, number] * dim * (2 + width + dim)
            for i in range(0, dim, LANES):
                line = load_first(blocks, start + i, dim - i)
                for k in range(width):
                    parent = step.columns[named + k]
                    value = seen[parent] if math.isfinite(seen[parent]) else cells[here + parent]
                    weight = load_first(blocks, start + (k + 1) * dim + i, dim - i)
                    line = fma(splat(value), weight, line)
                at = here + step.columns[named + width] + i
                store(cells, at, load(cells, at) + line)
        density, gains = updates.constants[update, 0], address(updates.arrays[update])
        for j in range(facts[update, INNOVATIONS]):
            column = facts[update, FACTS + j]
            white = (seen[column] - cells[here + column]) / gains[j * stride + column]
            density -= 0.0 if updates.flat[update, j] else 0.5 * white * white
            for at in range(0, stride, LANES):
                line = fma(splat(white), load(gains, j * stride + at), load(cells, here + at))
                store(cells, here + at, line)
        for j in range(facts[update, ATOMS] if len(residuals) else 0):
            column = facts[update, -1 - j]
            residuals[row, column] = seen[column] - cells[here + column]
        for column in range(step.states):
            if math.isfinite(seen[column]):
                cells[here + column] = seen[column]
        for i in range(carried):
            message[carried, i] = cells[here + step.carried[i, 0]]
        log_densities[row] = density
    for j in range(carried):
        for i in range(carried + 1):
            message[j, i] = updates.roots[update, j, i]
    return count
