"""The Kalman filter's loop over rows.

An update does not depend on the observed numbers, so one serves every step that has its pattern and
its incoming root. `values` is (rows, columns), and `sets` (patterns, conditionals).
"""

import math

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel
from pgm.kernels.gaussian.arrays import COLUMNS, DIM, PARAMETERS, WIDTH
from pgm.kernels.gaussian.householder import same_root
from pgm.kernels.gaussian.templates import alike, make_template, predict_mildly
from pgm.kernels.gaussian.updates import (
    ATOMS,
    CHILD,
    EMPTY,
    FACTS,
    FIRST,
    INNOVATIONS,
    NOISES,
    PATTERN,
    REPEAT,
    RESUMED,
    SIBLING,
    SOURCE,
    TEMPLATE,
    USES,
    Slice,
    Updates,
    predict,
    triangularize,
)
from pgm.kernels.simd import LANES, address, fma, keep_small, load, load_first, splat, store


@borrowing_kernel
def run_filter(
    step: Slice,
    parameters: FloatArray,
    cancelled: float,
    tuned: bool | None,
    templated: int,
    sets: IntArray,
    values: FloatArray,
    patterns: IntArray,
    steps: IntArray,
    updates: Updates,
    candidates: IntArray,
    room: FloatArray,
    marks: IntArray,
    message: FloatArray,
    chosen: IntArray,
    means: FloatArray,
    residuals: FloatArray,
    log_densities: FloatArray,
) -> tuple[int, int]:
    """Filter rows until there is no room for another update. Returns how many there are of each.

    `message` (carried + 1, carried + 1) is a root and then the carried means, and is replaced by
    that of the last row. `candidates` (patterns, 2) is scratch. Each row gets its update in
    `chosen`, its filtered `means` (rows + 1, padded columns) and its log density. `residuals` gets
    the atoms' (rows, columns), and may be empty if no noise is zero. If `tuned` is None, the code
    for mild steps is neither used nor compiled. `templated` is a row whose template is already
    in `updates`, `room` and `marks`, or -1.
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
    count, update, row, uses = FIRST, RESUMED, 0, address(marks[USES])
    while row < len(chosen) and count < len(facts):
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
            own, constant, height = sets[pattern], math.nan, 0.0
            if tuned is not None:
                if templated < 0 or not alike(step, sets, values, patterns, row, templated):
                    templated = row
                    make_template(step, parameters, cancelled, own, seen, updates, room, marks)
                if predict_mildly(step.states, updates, update, room, marks):
                    height = updates.constants[TEMPLATE, 1]
                    constant = triangularize(
                        step, True, cancelled, own, seen, updates, update, room, marks
                    )
            if math.isnan(constant):
                facts[update, NOISES], height = predict(
                    step, parameters, cancelled, own, seen, updates.roots[source],
                    updates.arrays[update], updates.flat[update],
                )  # fmt: skip
                constant = triangularize(
                    step, None, cancelled, own, seen, updates, update, room, marks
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
                if uses[at]:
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
        row += 1
    for j in range(carried):
        for i in range(carried + 1):
            message[j, i] = updates.roots[update, j, i]
    return row, count
