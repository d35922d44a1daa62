"""The Gaussian algebra over independent rows.

`values` is (columns, rows). Each of the `runs` is (pattern, first row, end row): its rows are the
lanes of one elimination for each branch.
"""

import math
from typing import NamedTuple

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, subroutine
from pgm.kernels.gaussian.arrays import (
    AGREEMENT,
    BARREN,
    NEEDED,
    Equations,
    Front,
    Parameters,
    Triangle,
)
from pgm.kernels.gaussian.covariances import clique_covariances
from pgm.kernels.gaussian.elimination import eliminate, position, substitute
from pgm.kernels.gaussian.moments import Scratch, add_covariances, add_points
from pgm.kernels.simd import address, reciprocal
from pgm.kernels.sums import sum_of

#: Sums of sizes can grow exponentially along a chain where the errors do not. They count as at
#: most this many times the largest that an equation began with.
_MOST_GROWTH = 4096.0


class Solution(NamedTuple):
    """Room for the posterior of one run.

    Attributes:
        completed: (columns, lanes) the values, with means in the hidden cells.
        covariances: At the entries of a `Triangle`.
        roots, block: See `clique_covariances`.
    """

    completed: FloatArray
    covariances: FloatArray
    roots: FloatArray
    block: FloatArray


@borrowing_kernel
def _complete(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    front: Front,
    values: FloatArray,
    run: IntArray,
    branch: int,
    least_role: int,
    completed: FloatArray,
) -> None:
    """Write a run's values, with the posterior means in its hidden cells, into `completed`."""
    pattern, lanes = run[0], run[2] - run[1]
    for column in range(len(values)):
        source, target = values[column, run[1] :], completed[column]
        for k in range(lanes):
            target[k] = source[k]
    # A second round takes the first one's means as stand-ins, and so corrects its rounding.
    for _ in range(2 if parameters.stiff else 1):
        eliminate(
            system, triangle, parameters, front, completed, 0, lanes, pattern, branch, least_role
        )
        substitute(triangle, front, lanes)
        _move(system.ranks[pattern], front.sides, lanes, completed)


@subroutine
def _move(ranks: IntArray, sides: FloatArray, lanes: int, completed: FloatArray) -> None:
    for column in range(len(ranks)):
        if ranks[column] >= 0:
            side, target = sides[ranks[column]], completed[column]
            for k in range(lanes):
                target[k] -= side[k]


@borrowing_kernel
def log_densities(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    front: Front,
    values: FloatArray,
    runs: IntArray,
    least_role: int,
    table: FloatArray,
    atoms: IntArray,
    peaks: FloatArray,
) -> None:
    """Fill `table` (branches, rows).

    By run and branch, count noiseless innovations in `atoms`, and write the log posterior density
    of the hidden cells' mode in `peaks`.
    """
    for run in range(len(runs)):
        pattern, start, lanes = runs[run, 0], runs[run, 1], runs[run, 2] - runs[run, 1]
        for branch in range(len(table)):
            count, constant, peaks[run, branch] = eliminate(
                system, triangle, parameters, front, values, start, lanes, pattern, branch,
                least_role,
            )  # fmt: skip
            out = table[branch, start:]
            for k in range(lanes):
                out[k] = constant
            for equation in range(count):
                spread, residual = front.spreads[equation], front.residuals[equation]
                if spread > 0:
                    inverse = reciprocal(math.sqrt(2.0) * spread)
                    for k in range(lanes):
                        white = residual[k] * inverse
                        out[k] -= white * white
                elif spread == 0:
                    atoms[run, branch] += 1
            for k in range(lanes if atoms[run, branch] else 0):
                if not _agrees(front, count, k):
                    out[k] = -math.inf


@subroutine
def _agrees(front: Front, count: int, lane: int) -> bool:
    """Whether every noiseless innovation is zero, to rounding."""
    for equation in range(count):
        size = min(front.sizes[equation, lane], _MOST_GROWTH * front.sizes[-1, lane])
        if front.spreads[equation] == 0 and abs(front.residuals[equation, lane]) > AGREEMENT * size:
            return False
    return True


@borrowing_kernel
def gather_points(
    system: Equations,
    parameters: Parameters,
    values: FloatArray,
    scratch: Scratch,
    runs: IntArray,
    weights: FloatArray,
    totals: FloatArray,
) -> None:
    """Add the moments of `values` as they stand, under `weights` (branches, rows)."""
    for run in range(len(runs)):
        pattern, start = runs[run, 0], runs[run, 1]
        for branch in range(len(weights)):
            part = weights[branch, start : runs[run, 2]]
            mass = sum_of(address(part), len(part))
            if mass > 0:
                add_points(
                    system, parameters, values, start, part, mass, pattern, branch, scratch, totals
                )


@borrowing_kernel
def gather_posteriors(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    front: Front,
    solution: Solution,
    values: FloatArray,
    scratch: Scratch,
    runs: IntArray,
    weights: FloatArray,
    totals: FloatArray,
) -> None:
    """As `gather_points`, with hidden cells at their posterior."""
    completed, covariances, roots, block = solution
    for number in range(len(runs)):
        run, highest = runs[number], -1
        pattern = run[0]
        for column in range(len(values)):
            highest = max(highest, system.ranks[pattern, column])
        for branch in range(len(weights)):
            part = weights[branch, run[1] : run[2]]
            mass = sum_of(address(part), len(part))
            if mass <= 0:
                continue
            points, start = values, run[1]
            if highest >= 0:
                role, points, start = NEEDED, completed, 0
                _complete(system, triangle, parameters, front, values, run, branch, role, points)
                clique_covariances(triangle, front, roots, block, parameters.cancelled, covariances)
                add_covariances(
                    system, triangle, parameters, covariances, mass, pattern, branch, totals
                )
            add_points(
                system, parameters, points, start, part, mass, pattern, branch, scratch, totals
            )


@borrowing_kernel
def mix_moments(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    front: Front,
    solution: Solution,
    values: FloatArray,
    runs: IntArray,
    posterior: FloatArray,
    columns: IntArray,
    pairs: IntArray,
    within: FloatArray,
    means: FloatArray,
    covariances: FloatArray,
) -> None:
    """Moments under the mixture `posterior` (branches, rows), into arrays of zeros.

    `means` is (rows, columns + 1), the last for the mass so far, and `covariances` (rows, pairs).
    A pair is two positions in `columns`, which must share a clique. `within` (pairs,) is scratch.
    """
    completed, cliques, roots, block = solution
    for number in range(len(runs)):
        run = runs[number]
        ranks, start = system.ranks[run[0]], run[1]
        for branch in range(len(posterior)):
            weights, mass = posterior[branch, start : run[2]], 0.0
            for k in range(len(weights)):
                mass += weights[k]
            if mass <= 0:
                continue
            role = BARREN
            _complete(system, triangle, parameters, front, values, run, branch, role, completed)
            clique_covariances(triangle, front, roots, block, parameters.cancelled, cliques)
            for pair in range(len(pairs)):
                p, q = ranks[columns[pairs[pair, 0]]], ranks[columns[pairs[pair, 1]]]
                within[pair] = cliques[position(triangle, p, q)] if min(p, q) >= 0 else 0.0
            for k in range(len(weights)):
                if weights[k] <= 0:
                    continue
                mean, covariance = means[start + k], covariances[start + k]
                before, mass = mean[-1], mean[-1] + weights[k]
                share, rest, mean[-1] = weights[k] / mass, before / mass, mass
                root = math.sqrt(share * rest)
                for pair in range(len(pairs)):
                    i, j = pairs[pair, 0], pairs[pair, 1]
                    gap = completed[columns[i], k] - mean[i]
                    # Weighted first, since a light component's square alone may overflow.
                    between = (root * gap) * (root * (completed[columns[j], k] - mean[j]))
                    covariance[pair] = rest * covariance[pair] + share * within[pair] + between
                for i in range(len(columns)):
                    # From the heavier side, so that a far, light component leaves no rounding.
                    value = completed[columns[i], k]
                    gap = value - mean[i]
                    mean[i] = mean[i] + share * gap if share < 0.5 else value - rest * gap


@borrowing_kernel
def draw_cells(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    front: Front,
    completed: FloatArray,
    values: FloatArray,
    runs: IntArray,
    branches: IntArray,
    noise: FloatArray,
) -> None:
    """Put draws in the hidden cells of `values`, from `noise` (ranks, rows) and a branch a run."""
    for number in range(len(runs)):
        run, branch, role = runs[number], branches[number], BARREN
        start, lanes = run[1], run[2] - run[1]
        _complete(system, triangle, parameters, front, values, run, branch, role, completed)
        if len(noise):
            for p in range(len(noise)):
                for k in range(lanes):
                    front.sides[p, k] = -front.scales[p] * noise[p, start + k]
            substitute(triangle, front, lanes)
            _move(system.ranks[run[0]], front.sides, lanes, completed)
        for column in range(len(values)):
            for k in range(lanes):
                values[column, start + k] = completed[column, k]
