"""The backward pass of `kalman_filter`.

It sends back the posterior of the carried noises, as a mean and a root. That is stable where the
state's own recursion is not: with no noise, that can double errors at each step.
"""

import math

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel
from pgm.kernels.gaussian.arrays import COLUMNS, DIM, FULL_SCATTER, TOTALS, WIDTH
from pgm.kernels.gaussian.householder import reflect, same_root
from pgm.kernels.gaussian.kalman_filter import CARRIED, INNOVATIONS, NOISES, Slice, Updates
from pgm.kernels.simd import (
    LANES,
    absolute,
    address,
    fma,
    keep_small,
    load,
    significant,
    splat,
    store,
)


@borrowing_kernel
def smooth_means(
    states: int,
    updates: Updates,
    chosen: IntArray,
    last: BoolArray,
    filtered: FloatArray,
    noise: FloatArray,
    messages: FloatArray,
    paths: FloatArray,
) -> None:
    """Fill `paths` (paths, rows, padded columns) with draws, or with means if `noise` is empty.

    `noise` (paths, rows, noises) is standard normal. `messages` (paths, carried) holds the carried
    noise at the final row, and is left holding that of the row before the first. Rows that are
    `last` take nothing from the row after.
    """
    keep_small()
    stride, source = filtered.shape[1], address(filtered)
    for path in range(len(paths)):
        cells = address(paths[path])
        for row in range(len(chosen) - 1, -1, -1):
            facts, array = updates.facts[chosen[row]], address(updates.arrays[chosen[row]])
            top = facts[INNOVATIONS]
            fresh = top if last[row] else facts[CARRIED]
            for at in range(0, stride, LANES):
                line = load(source, row * stride + at)
                for j in range(top, facts[NOISES] if len(noise) else fresh):
                    value = messages[path, j - top] if j < fresh else noise[path, row, j]
                    line = fma(splat(value), load(array, j * stride + at), line)
                store(cells, row * stride + at, line)
            for j in range(messages.shape[1]):
                messages[path, j] = cells[row * stride + states + j]


@borrowing_kernel
def smooth_covariances(
    states: int,
    cancelled: float,
    updates: Updates,
    chosen: IntArray,
    last: BoolArray,
    first: int,
    roots: FloatArray,
    work: FloatArray,
    entries: FloatArray,
    offsets: IntArray,
    covariances: FloatArray,
    which: IntArray,
) -> int:
    """Write the distinct `covariances` of columns from `first` on, and `which` each row has.

    `roots[0]` (carried, carried) is a root of the carried noises' covariance, passed back as in
    `smooth_means`. `roots[1]` is scratch, as is `work`, which is one of the updates' arrays.
    `covariances` needs a vector of room after the last. A column that depends on a flat noise has
    infinite variance. Returns the number of covariances.
    """
    keep_small()
    root, earlier, carried, size = roots[0], roots[1], roots.shape[1], covariances.shape[1]
    stride, cells, floor = work.shape[1], address(work), splat(cancelled)
    count, age, settled, tracked = 0, 0, False, states // LANES * LANES
    for row in range(len(chosen) - 1, -1, -1):
        update = chosen[row]
        alike = count > 0 and update == chosen[row + 1] and last[row] == last[row + 1]
        if alike and (settled or last[row]):
            which[row] = count - 1
            continue
        age = 0 if last[row] else age + 1
        facts, array = updates.facts[update], address(updates.arrays[update])
        top = facts[INNOVATIONS]
        noises, mixed = facts[NOISES] - top, 0 if last[row] else facts[CARRIED] - top
        for at in range(0, stride, LANES):
            for j in range(mixed):
                line, sizes = splat(0.0), splat(0.0)
                for k in range(j, mixed):
                    term = splat(root[j, k]) * load(array, (top + k) * stride + at)
                    line, sizes = line + term, sizes + absolute(term)
                store(cells, j * stride + at, significant(line, floor * sizes))
            for j in range(mixed, noises):
                store(cells, j * stride + at, load(array, (top + j) * stride + at))
        # What a store spills past the end of a line is overwritten by the next.
        out = address(covariances[count:])
        for i in range(size):
            for at in range(0, size, LANES):
                line = splat(0.0)
                for j in range(noises):
                    own = splat(cells[j * stride + first + i])
                    line = fma(own, load(cells, j * stride + first + at), line)
                store(out, i * size + at, line)
        for j in range(mixed, noises):
            for i in range(size if updates.flat[update, top + j] else 0):
                if cells[j * stride + first + i] != 0:
                    out[i * size + i] = math.inf
        which[row], count, done = count, count + 1, 0
        for i in range(carried):
            column, flat = states + i, -1
            if reflect(work, done, noises, tracked, column, flat, cancelled, entries, offsets) >= 0:
                done += 1
        for j in range(carried):
            for i in range(carried):
                earlier[j, i] = cells[j * stride + states + i] if j < done else 0.0
        settled = same_root(earlier, root, age)
        for j in range(carried):
            for i in range(carried):
                root[j, i] = earlier[j, i]
    return count


@borrowing_kernel
def gather_moments(
    step: Slice,
    sets: IntArray,
    values: FloatArray,
    patterns: IntArray,
    weights: FloatArray,
    means: FloatArray,
    covariances: FloatArray,
    which: IntArray,
    gaps: FloatArray,
    totals: FloatArray,
) -> None:
    """Add each row's smoothed moments to `totals`, which is as in `moments`. `gaps` is scratch."""
    keep_small()
    table, mass = step.table, 0.0
    for row in range(len(which)):
        weight = weights[row]
        mass += weight
        # A run of rows that share a covariance adds it once.
        ends = row + 1 == len(which) or which[row + 1] != which[row]
        for number in range(len(table) if mass > 0 else 0):
            if sets[patterns[row], number] < 0:
                continue
            size, named = table[number, DIM] + table[number, WIDTH], table[number, COLUMNS]
            at = table[number, TOTALS] + sets[patterns[row], number] * (1 + size + size * size)
            share = weight / (totals[at] + weight) if weight > 0 else 0.0
            between, scatter = totals[at] * share, totals[at + 1 + size :]
            totals[at] += weight
            for i in range(size):
                p, low = step.columns[named + i], 0 if table[number, FULL_SCATTER] else i
                state = 0 <= p < step.states
                gaps[i] = (means[row, p] if state else values[row, p]) - totals[at + 1 + i]
                totals[at + 1 + i] += share * gaps[i]
                line, pull = scatter[i * size :], between * gaps[i]
                for j in range(low, i + 1):
                    line[j] += pull * gaps[j]
                for j in range(low, i + 1 if ends and state else 0):
                    q = step.columns[named + j]
                    if 0 <= q < step.states:
                        line[j] += mass * covariances[which[row], p, q]
        mass = 0.0 if ends else mass
