"""Sparse square-root elimination of Gaussian equations by Givens rotations.

Rows carry standard deviations and never precisions, so zero noise is an ordinary case. See
`arrays` for the words and the arrays.
"""

import math

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, subroutine
from pgm.kernels.gaussian.arrays import (
    COLUMNS,
    CORRELATED,
    DIM,
    HALF_LOG_TAU,
    OFF,
    PARAMETERS,
    SETS,
    TINY,
    WIDTH,
    Equations,
    Front,
    Parameters,
    Triangle,
)
from pgm.kernels.gaussian.tiles import decorrelate

#: A pivot whose standard deviation would pass this is left empty, so that none overflows.
_HUGE = 1e100
_ROUNDING, _SWAMPED = 1e-16, 1e-7


@subroutine
def position(triangle: Triangle, p: int, q: int) -> int:
    """Where the entry of ranks p and q is kept. It must be in the triangle."""
    low, high = triangle.starts[min(p, q)], triangle.starts[min(p, q) + 1] - 1
    while low < high:
        middle = (low + high) // 2
        if triangle.ranks[middle] < max(p, q):
            low = middle + 1
        else:
            high = middle
    return int(low)


@subroutine
def _log_height(spread: float) -> float:
    """A normal's log density at its mean, or zero if there is no noise."""
    return -math.log(spread) - HALF_LOG_TAU if spread > 0 else 0.0


@subroutine
def _absorb(
    triangle: Triangle, front: Front, equation: int, p: int, lanes: int, cancelled: float
) -> float:
    """Rotate `front.row`, which begins at rank p, into the pivots. Returns its log Jacobian."""
    starts, ranks, row, upper = triangle.starts, triangle.ranks, front.row, front.upper
    residual, size = front.residuals[equation], front.sizes[equation]
    spread, sized = front.spreads[equation], min(lanes, len(size))
    while p >= 0:
        lead, side, side_size = row[p], front.sides[p], front.sizes[len(front.spreads) + p]
        row[p] = 0.0
        if front.filled[p]:
            scale = front.scales[p]
            joint = math.hypot(spread, lead * scale)
            cos, gain = 1.0, 0.0
            if joint > TINY:
                cos, gain = spread / joint, scale * (lead * scale / joint) / joint
            keep = cos * cos
            for at in range(starts[p] + 1, starts[p + 1]):
                ours, theirs = row[ranks[at]], upper[at]
                rest, pooled = ours - lead * theirs, keep * theirs + gain * ours
                row[ranks[at]] = rest if abs(rest) > cancelled * abs(ours) else 0.0
                upper[at] = pooled if abs(pooled) > cancelled * abs(gain * ours) else 0.0
            for k in range(lanes):
                ours, theirs = residual[k], side[k]
                residual[k], side[k] = ours - lead * theirs, keep * theirs + gain * ours
            for k in range(sized):
                ours, theirs = size[k], side_size[k]
                size[k], side_size[k] = ours + abs(lead) * theirs, keep * theirs + abs(gain) * ours
            front.scales[p] = scale * cos if abs(scale * cos) > TINY else 0.0
            spread = joint if joint > TINY else 0.0
        elif abs(lead) * _HUGE > spread:
            inverse = 1 / lead
            for at in range(starts[p] + 1, starts[p + 1]):
                upper[at] = row[ranks[at]] / lead
                row[ranks[at]] = 0.0
            for k in range(lanes):
                side[k] = residual[k] * inverse
            for k in range(sized):
                side_size[k] = size[k] * abs(inverse)
            front.filled[p], front.scales[p], front.spreads[equation] = 1, spread * inverse, -1.0
            return -math.log(abs(lead))
        at, end, p = starts[p] + 1, starts[p + 1], -1
        while at < end and p < 0:
            p = ranks[at] if row[ranks[at]] != 0 else -1
            at += 1
    front.spreads[equation] = spread
    return 0.0


@borrowing_kernel
def eliminate(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    front: Front,
    values: FloatArray,
    start: int,
    lanes: int,
    pattern: int,
    branch: int,
    least_role: int,
) -> tuple[int, float, float]:
    """Empty the front, and absorb every conditional of `least_role` or more.

    The right-hand sides come from `values[:, start : start + lanes]`. Returns the number of
    equations, the log density that the innovations would have at zero, and the *peak*: by how much
    the log of the product of the noisy conditionals, at the mode, exceeds the innovations'.
    """
    table, ranks, places, sizes = system.table, system.ranks[pattern], front.places, front.sizes
    count, constant, peak = 0, 0.0, 0.0
    for p in range(len(front.filled)):
        front.filled[p] = 0
    for k in range(sizes.shape[1]):
        sizes[-1, k] = 0.0
    for number in range(len(table)):
        chosen = system.branch_sets[number, branch] + system.pattern_sets[pattern, number]
        form = parameters.forms[table[number, SETS] + chosen]
        if system.roles[pattern, number] < least_role or form == OFF:
            continue
        dim, width = table[number, DIM], table[number, WIDTH]
        columns = system.columns[table[number, COLUMNS] :]
        means = parameters.values[table[number, PARAMETERS] + chosen * dim * (2 + width + dim) :]
        weights, noise = means[dim:], means[dim * (1 + width) :]
        for i in range(dim):
            mean, residual = means[i], front.residuals[count + i]
            for j in range(width):
                if columns[j] < 0:
                    mean += weights[j * dim + i] * system.codes[branch, columns[j]]
            line = values[columns[width + i], start:]
            for k in range(lanes):
                residual[k] = line[k] - mean
            for j in range(width):
                weight = weights[j * dim + i]
                if columns[j] >= 0 and weight != 0:
                    line = values[columns[j], start:]
                    for k in range(lanes):
                        residual[k] -= weight * line[k]
        if parameters.singular:
            _measure(values, columns, means, dim, width, start, lanes, sizes[count:])
        if form == CORRELATED:
            decorrelate(noise, dim, front.residuals, count, lanes)
        unknowns = 0
        for j in range(width + dim):
            if columns[j] >= 0 and ranks[columns[j]] >= 0:
                places[unknowns] = j
                unknowns += 1
        for i in range(dim):
            first = -1
            for unknown in range(unknowns):
                j = places[unknown]
                if j >= width:
                    entry = noise[i * dim + j - width]
                else:
                    entry = -weights[j * dim + i]
                    size = abs(entry)
                    for k in range(i if form == CORRELATED else 0):
                        term = noise[i * dim + k] * weights[j * dim + k]
                        entry, size = entry - term, size + abs(term)
                    entry = entry if abs(entry) > parameters.cancelled * size else 0.0
                if entry != 0:
                    rank = ranks[columns[j]]
                    front.row[rank] = entry
                    first = rank if first < 0 else min(first, rank)
            front.spreads[count] = noise[dim * dim + i]
            before = after = _log_height(front.spreads[count])
            if first >= 0:
                after = _absorb(triangle, front, count, first, lanes, parameters.cancelled)
                after += _log_height(front.spreads[count])
            constant, peak, count = constant + after, peak + (before - after), count + 1
    return count, constant, peak


@subroutine
def _measure(
    values: FloatArray,
    columns: IntArray,
    means: FloatArray,
    dim: int,
    width: int,
    start: int,
    lanes: int,
    sizes: FloatArray,
) -> None:
    """Sum the sizes of the terms of a conditional's residuals, by which rounding is judged."""
    for k in range(lanes):
        for i in range(dim):
            size = abs(values[columns[width + i], start + k]) + abs(means[i])
            for j in range(width):
                value = values[columns[j], start + k] if columns[j] >= 0 else 1.0
                size += abs(means[dim * (1 + j) + i] * value)
            for j in range(i):
                size += abs(means[dim * (1 + width + i) + j]) * sizes[j, k]
            sizes[i, k], sizes[-1, k] = size, max(size, sizes[-1, k])


@subroutine
def substitute(triangle: Triangle, front: Front, lanes: int) -> None:
    """Replace `front.sides` by minus the offsets that make every pivot's noise zero.

    A long chain of noiseless equations can amplify rounding at every link. A made-up rounding
    error follows the first lane through, and where it swamps the answer, that becomes NaN.
    """
    errors, largest = front.row, 0.0
    for p in range(len(errors)):
        if front.filled[p]:
            largest = max(largest, abs(front.sides[p, 0]) + abs(front.scales[p]))
    for p in range(len(errors) - 1, -1, -1):
        side = front.sides[p]
        if not front.filled[p]:
            for k in range(lanes):
                side[k] = 0.0
            continue
        errors[p] = _ROUNDING * (abs(side[0]) + abs(front.scales[p])) * (1 + p % 3)
        for at in range(triangle.starts[p] + 1, triangle.starts[p + 1]):
            weight = front.upper[at]
            if weight != 0:
                later = front.sides[triangle.ranks[at]]
                errors[p] -= weight * errors[triangle.ranks[at]]
                for k in range(lanes):
                    side[k] -= weight * later[k]
        if abs(errors[p]) > _SWAMPED * max(largest, abs(side[0])):
            for k in range(lanes):
                side[k] = math.nan
    for p in range(len(errors)):
        errors[p] = 0.0
