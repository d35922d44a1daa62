"""The backward pass of `kalman_filter`.

It sends back the posterior of the carried noises, as a mean and a root. That is stable where the
state's own recursion is not: with no noise, that can double errors at each step.
"""

import math

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel
from pgm.kernels.gaussian.arrays import COLUMNS, DIM, FULL_SCATTER, TOTALS, WIDTH
from pgm.kernels.gaussian.householder import BATCH, multiply, reflect, reflect_mildly, same_root
from pgm.kernels.gaussian.updates import (
    CARRIED,
    INNOVATIONS,
    MILD,
    NOISES,
    PENDING,
    USES,
    WANTED,
    Slice,
    Updates,
)
from pgm.kernels.simd import (
    LANES,
    absolute,
    address,
    fma,
    keep_small,
    load,
    load_first,
    shifted,
    significant,
    splat,
    store,
    store_first,
)


@borrowing_kernel
def smooth_means(
    states: int,
    updates: Updates,
    chosen: IntArray,
    last: BoolArray,
    filtered: FloatArray,
    noise: FloatArray,
    marks: IntArray,
    messages: FloatArray,
    paths: FloatArray,
) -> None:
    """Fill `paths` (paths, rows, padded columns) with draws, or with means if `noise` is empty.

    `noise` (paths, rows, noises) is standard normal. `messages` (paths, carried) holds the carried
    noise at the final row, and is left holding that of the row before the first. Rows that are
    `last` take nothing from the row after. Only the `WANTED` vectors are smoothed.
    """
    keep_small()
    stride, source = filtered.shape[1], address(filtered)
    for path in range(len(paths)):
        cells = address(paths[path])
        for row in range(len(chosen) - 1, -1, -1):
            facts, array = updates.facts[chosen[row]], address(updates.arrays[chosen[row]])
            top = facts[INNOVATIONS]
            fresh = top if last[row] else facts[CARRIED]
            end = facts[NOISES] if len(noise) else fresh
            for at in range(0, stride, LANES):
                line = load(source, row * stride + at)
                for j in range(top, end if marks[USES, at] == WANTED else top):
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
    tuned: bool | None,
    mild: bool,
    roots: FloatArray,
    work: FloatArray,
    room: FloatArray,
    marks: IntArray,
    covariances: FloatArray,
    which: IntArray,
) -> tuple[int, bool]:
    """Write the distinct `covariances` of columns from `first` on, and `which` each row has.

    `roots[0]` (carried, carried) is a root of the carried noises' covariance, passed back as in
    `smooth_means`. The other `roots` are scratch, as is `work`, which is like an update's array.
    `roots[1]` and `covariances` need a vector of room after them. A column that depends on a flat
    noise has infinite variance. Returns the number of covariances, and `mild` for the rows before:
    whether every later step of the sequence is. `tuned` is as in `run_filter`.
    """
    keep_small()
    carried, size, stride = roots.shape[1], covariances.shape[1], work.shape[1]
    root, earlier, cells = address(roots), address(roots[1:]), address(work)
    entries, pending, floor = address(room), address(marks[PENDING]), splat(cancelled)
    count, age, settled, tracked, lines = 0, 0, False, states & -LANES, address(marks)
    for row in range(len(chosen) - 1, -1, -1):
        update = chosen[row]
        alike = count > 0 and update == chosen[row + 1] and last[row] == last[row + 1]
        if alike and (settled or last[row]):
            which[row] = count - 1
            continue
        facts, array = address(updates.facts[update]), address(updates.arrays[update])
        age, top = 0 if last[row] else age + 1, facts[INNOVATIONS]
        flats = address(updates.flat[update])
        mild = (mild or last[row]) and facts[MILD] != 0
        noises, mixed = facts[NOISES] - top, 0 if last[row] else facts[CARRIED] - top
        for at in range(0, stride, LANES):
            pending[at] = 0
            if marks[USES, at] != WANTED:
                continue
            source, target = shifted(array, top * stride + at), shifted(cells, at)
            if tuned is not None:
                multiply(root, 1, carried, mixed * mild, mixed, source, stride, target, stride)
            for j in range(0 if mild else mixed):
                line, sizes = splat(0.0), splat(0.0)
                for k in range(j, mixed):
                    term = splat(root[j * carried + k]) * load(source, k * stride)
                    line, sizes = line + term, sizes + absolute(term)
                store(target, j * stride, significant(line, floor * sizes))
            for j in range(mixed, noises + BATCH - 1):
                store(target, j * stride, load(source, j * stride))
        # What a store spills past the end of a line is overwritten by the next.
        out, own = address(covariances[count:]), shifted(cells, first)
        for at in range((size - 1) & -LANES, -1, -LANES):
            multiply(own, stride, 1, size, noises, shifted(own, at), stride, shifted(out, at), size)
        for j in range(mixed, 0 if mild else noises):
            for i in range(size if flats[top + j] else 0):
                if own[j * stride + i] != 0:
                    out[i * size + i] = math.inf
        which[row], count, done = count, count + 1, 0
        end = states + carried
        if tuned is not None:
            for i in range(states, end):
                pending[i & -LANES] += 1
            for i in range(states, end if mild else 0):
                done += reflect_mildly(cells, stride, done, noises, i, entries, pending) != 0
        for i in range(states, 0 if mild else end):
            pivot = reflect(
                cells, stride, done, noises, tracked, i, -1, flats, cancelled, entries, lines
            )
            done += pivot >= 0
        for j in range(carried):
            for i in range(0, carried, LANES):
                line = load_first(cells, j * stride + states + i, carried - i if j < done else 0)
                store(earlier, j * carried + i, line)
        settled = same_root(roots[1], roots[0], age)
        for i in range(0, carried * carried, LANES):
            store_first(root, i, carried * carried - i, load(earlier, i))
    return count, mild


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
