"""Whether a filter's noiseless observations agree with what it predicted."""

import math

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel
from pgm.kernels.gaussian.arrays import AGREEMENT, COLUMNS, DIM, PARAMETERS, WIDTH
from pgm.kernels.gaussian.updates import ATOMS, FACTS, INNOVATIONS, PATTERN, Slice, Updates
from pgm.kernels.simd import keep_small


@borrowing_kernel
def judge_atoms(
    step: Slice,
    parameters: FloatArray,
    sets: IntArray,
    values: FloatArray,
    steps: IntArray,
    updates: Updates,
    chosen: IntArray,
    means: FloatArray,
    residuals: FloatArray,
    carried_sizes: FloatArray,
    sizes: FloatArray,
    log_densities: FloatArray,
) -> None:
    """Rule out each filtered row in which an atom misses its value by more than rounding.

    This follows `run_filter` with the summed sizes of the terms of each mean, in `sizes`.
    `carried_sizes` has those of the carried means, then the largest mean so far.
    """
    keep_small()
    table, carried = step.table, len(step.carried)
    for row in range(len(chosen)):
        seen, facts, gains = values[row], updates.facts[chosen[row]], updates.arrays[chosen[row]]
        largest = carried_sizes[carried] if steps[row] else 0.0
        for column in range(step.states):
            sizes[column], largest = 0.0, max(largest, abs(means[row, column]))
        for i in range(carried if steps[row] else 0):
            sizes[step.carried[i, 1]] = carried_sizes[i]
        for number in range(len(table)):
            own, named = sets[facts[PATTERN], number], table[number, COLUMNS]
            dim, width = table[number, DIM], table[number, WIDTH]
            start = table[number, PARAMETERS] + own * dim * (2 + width + dim)
            for i in range(dim if own >= 0 else 0):
                child = step.columns[named + width + i]
                sizes[child] = abs(parameters[start + i]) + abs(means[row, child])
                for k in range(width):
                    parent = step.columns[named + k]
                    size = abs(seen[parent]) if math.isfinite(seen[parent]) else sizes[parent]
                    sizes[child] += abs(parameters[start + (k + 1) * dim + i]) * size
        for j in range(facts[INNOVATIONS]):
            white = sizes[facts[FACTS + j]] / gains[j, facts[FACTS + j]]
            for column in range(step.states):
                sizes[column] += abs(gains[j, column]) * white
        for j in range(facts[ATOMS]):
            if abs(residuals[row, facts[-1 - j]]) > AGREEMENT * sizes[facts[-1 - j]]:
                log_densities[row] = -math.inf
        # Sums of sizes can grow exponentially where the errors, which have signs, do not.
        most = (16 + 4 * math.sqrt(steps[row])) * largest
        for i in range(carried):
            column = step.carried[i, 0]
            known = math.isfinite(seen[column])
            carried_sizes[i] = abs(seen[column]) if known else min(sizes[column], most)
        carried_sizes[carried] = largest
