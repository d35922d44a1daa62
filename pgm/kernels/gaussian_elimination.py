"""Square-root elimination of Gaussian equations by plane rotations.

Rows carry standard deviations and never precisions, so zero noise and a flat prior are both
ordinary cases. See `gaussian_types` for the words and the arrays.
"""

import math

import numpy as np

from pgm.arrays import FloatArray
from pgm.kernels.compiler import inlined, vectorized_borrowing_kernel
from pgm.kernels.gaussian_dense import decorrelate
from pgm.kernels.gaussian_types import (
    COLUMNS,
    CORRELATED,
    DIM,
    OFF,
    PARAMETERS,
    SETS,
    WIDTH,
    Equations,
    Front,
    Parameters,
    Triangle,
    plain,
)
from pgm.kernels.simd import reciprocal

_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)
#: A noiseless equation holds if it is met to this share of the size of its numbers.
EXACT = 1e-11
#: A sum that is this small beside its terms is zero. Left alone, it could become a false pivot.
_CANCELLED = 1e-13
#: Standard deviations outside this range are zero or flat, so that none underflows or overflows.
_TINY, _HUGE = 1e-140, 1e100
_ROUNDING, _SWAMPED = 1e-16, 1e-7


@inlined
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


@inlined
def _log_height(spread: float) -> float:
    """A normal's log density at its mean, or zero if there is no noise."""
    return -math.log(spread) - _HALF_LOG_TAU if spread > 0 else 0.0


@vectorized_borrowing_kernel
def _absorb(
    triangle: Triangle, front: Front, equation: int, p: int, spread: float, lanes: int
) -> float:
    """Rotate `front.row`, which begins at rank p, into the pivots. Returns its log Jacobian."""
    starts, ranks, row, upper = triangle.starts, triangle.ranks, front.row, front.upper
    residual, noise = front.residuals[equation], front.residual_noise[equation]
    while p >= 0:
        lead, side, pivot_noise = row[p], front.sides[p], front.pivot_noise[p]
        row[p] = 0.0
        if front.filled[p]:
            scale = front.scales[p]
            joint = math.hypot(spread, lead * scale)
            cos, sin, gain = 1.0, 0.0, 0.0
            if joint > _TINY:
                cos, sin = spread / joint, lead * scale / joint
                gain = scale * sin / joint
            keep = cos * cos
            for at in range(starts[p] + 1, starts[p + 1]):
                ours, theirs = row[ranks[at]], upper[at]
                rest = ours - lead * theirs
                row[ranks[at]] = rest if abs(rest) > _CANCELLED * abs(ours) else 0.0
                upper[at] = keep * theirs + gain * ours
            for k in range(lanes):
                ours, theirs = residual[k], side[k]
                residual[k], side[k] = ours - lead * theirs, keep * theirs + gain * ours
            for k in range(len(noise)):
                ours, theirs = noise[k], pivot_noise[k]
                noise[k], pivot_noise[k] = cos * ours - sin * theirs, cos * theirs + sin * ours
            front.scales[p] = scale * cos if abs(scale * cos) > _TINY else 0.0
            spread = joint if joint > _TINY else 0.0
        elif abs(lead) * _HUGE > spread:
            inverse = reciprocal(lead)
            for at in range(starts[p] + 1, starts[p + 1]):
                upper[at] = row[ranks[at]] / lead
                row[ranks[at]] = 0.0
            for k in range(lanes):
                side[k] = residual[k] * inverse
            for k in range(len(noise)):
                pivot_noise[k] = noise[k]
            front.filled[p], front.scales[p], front.spreads[equation] = True, spread * inverse, -1.0
            return -math.log(abs(lead))
        at, end, p = starts[p] + 1, starts[p + 1], -1
        while at < end and p < 0:
            p = ranks[at] if row[ranks[at]] != 0 else -1
            at += 1
    front.spreads[equation] = spread
    return 0.0


@vectorized_borrowing_kernel
def eliminate(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    front: Front,
    values: FloatArray,
    start: int,
    lanes: int,
    kind: int,
    branch: int,
    least_role: int,
) -> tuple[int, float, float]:
    """Absorb every conditional of `least_role` or more into the front.

    The right-hand sides come from `values[:, start : start + lanes]`. Returns the number of
    equations, the log density that the innovations would have at zero, and the *peak*: by how much
    the log of the product of the noisy conditionals, at the mode, exceeds the innovations'.
    """
    table, ranks, places, unit = system.table, system.ranks[kind], front.places, front.unit
    count, constant, peak = plain(0), 0.0, 0.0
    for number in range(len(table)):
        chosen = system.branch_sets[number, branch] + system.kind_sets[kind, number]
        form = parameters.forms[table[number, SETS] + chosen]
        if system.roles[kind, number] < least_role or form == OFF:
            continue
        dim, width = table[number, DIM], table[number, WIDTH]
        columns = system.columns[table[number, COLUMNS] :]
        means = parameters.values[table[number, PARAMETERS] + chosen * dim * (2 + width + dim) :]
        weights, noise = means[dim:], means[dim * (1 + width) :]
        for i in range(dim):
            mean, residual = means[i], front.residuals[count + i]
            for j in range(width):
                if columns[j] < 0:
                    mean += weights[i * width + j] * system.codes[branch, -1 - columns[j]]
            line = values[columns[width + i], start:]
            for k in range(lanes):
                residual[k] = line[k] - mean * unit[k]
            for j in range(width):
                weight = weights[i * width + j]
                if columns[j] >= 0 and weight != 0:
                    line = values[columns[j], start:]
                    for k in range(lanes):
                        residual[k] -= weight * line[k]
        if form == CORRELATED:
            decorrelate(noise, dim, front.residuals, count, lanes)
        unknowns = 0
        for j in range(width + dim):
            if columns[j] >= 0 and ranks[columns[j]] >= 0:
                places[unknowns] = j
                unknowns += 1
        for i in range(dim):
            first = plain(-1)
            for unknown in range(unknowns):
                j = places[unknown]
                if j >= width:
                    entry = noise[i * dim + j - width]
                else:
                    entry = -weights[i * width + j]
                    size = abs(entry)
                    for k in range(i if form == CORRELATED else 0):
                        term = noise[i * dim + k] * weights[k * width + j]
                        entry, size = entry - term, size + abs(term)
                    entry = entry if abs(entry) > _CANCELLED * size else 0.0
                if entry != 0:
                    rank = ranks[columns[j]]
                    front.row[rank] = entry
                    first = rank if first < 0 else min(first, rank)
            spread = front.spreads[count] = noise[dim * dim + i]
            before = _log_height(spread)
            constant += before
            for k in range(front.residual_noise.shape[1]):
                front.residual_noise[count, k] = 0.0
            if first >= 0:
                change = _absorb(triangle, front, count, first, spread, lanes) - before
                change += _log_height(front.spreads[count])
                constant, peak = constant + change, peak - change
            count += 1
    return count, constant, peak


@vectorized_borrowing_kernel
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
        errors[p] = _ROUNDING * side[0] * (1 + p % 3)
        for at in range(triangle.starts[p] + 1, triangle.starts[p + 1]):
            weight = front.upper[at]
            if weight != 0:
                later = front.sides[triangle.ranks[at]]
                errors[p] -= weight * errors[triangle.ranks[at]]
                for k in range(lanes):
                    side[k] -= weight * later[k]
        if abs(errors[p]) > _SWAMPED * max(largest, abs(side[0])):
            for k in range(lanes):
                side[k] = np.nan
    errors.fill(0.0)


@vectorized_borrowing_kernel
def clique_covariances(triangle: Triangle, front: Front, covariances: FloatArray) -> None:
    """The covariances at the triangle's entries, by Takahashi's recursion from the last rank."""
    starts, ranks, upper = triangle.starts, triangle.ranks, front.upper
    for p in range(len(front.filled) - 1, -1, -1):
        first, end = starts[p], starts[p + 1]
        for at in range(first, end):
            covariances[at] = 0.0
        if not front.filled[p]:
            continue
        for at in range(first + 1, end):
            if not front.filled[ranks[at]]:
                continue
            there = starts[ranks[at]]
            covariances[at] -= upper[at] * covariances[there]
            for other in range(at + 1, end):
                while ranks[there] < ranks[other]:
                    there += 1
                covariances[at] -= upper[other] * covariances[there]
                covariances[other] -= upper[at] * covariances[there]
        explained = 0.0
        for at in range(first + 1, end):
            explained -= upper[at] * covariances[at]
        covariances[first] = front.scales[p] ** 2 + max(explained, 0.0)
