"""The Gaussian algebra over independent rows.

`values` is (columns, rows). Each of the `runs` is (kind, first row, end row): its rows are the
lanes of one elimination for each branch.
"""

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import (
    borrowing_kernel,
    kernel,
    vectorized_borrowing_kernel,
    vectorized_kernel,
)
from pgm.kernels.gaussian_elimination import (
    EXACT,
    clique_covariances,
    eliminate,
    position,
    substitute,
)
from pgm.kernels.gaussian_moments import Scratch, add_covariances, add_points
from pgm.kernels.gaussian_types import BARREN, NEEDED, Equations, Front, Parameters, Triangle, plain
from pgm.kernels.simd import reciprocal


@borrowing_kernel
def _any_hidden(ranks: IntArray) -> bool:
    highest = -1
    for rank in ranks:
        highest = max(highest, rank)
    return highest >= 0


@borrowing_kernel
def _solve(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    front: Front,
    values: FloatArray,
    run: IntArray,
    branch: int,
    least_role: int,
) -> tuple[int, float, float]:
    for p in range(len(front.filled)):
        front.filled[p] = False
    kind, start, lanes = run[0], run[1], run[2] - run[1]
    return eliminate(
        system, triangle, parameters, front, values, start, lanes, kind, branch, least_role
    )


@borrowing_kernel
def _fill(
    ranks: IntArray, front: Front, values: FloatArray, run: IntArray, completed: FloatArray
) -> None:
    """Write a run's values, with the solution in its hidden cells, at the start of `completed`."""
    for column in range(len(ranks)):
        source, target = values[column, run[1] :], completed[column]
        if ranks[column] < 0:
            for k in range(run[2] - run[1]):
                target[k] = source[k]
        else:
            side = front.sides[ranks[column]]
            for k in range(run[2] - run[1]):
                target[k] = source[k] - side[k]


@vectorized_borrowing_kernel
def log_densities(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    front: Front,
    values: FloatArray,
    runs: IntArray,
    table: FloatArray,
    atoms: IntArray,
) -> None:
    """Fill `table` (branches, rows). Count noiseless innovations in `atoms` (runs, branches)."""
    for number in range(len(runs)):
        run = runs[number]
        start, lanes = run[1], run[2] - run[1]
        for branch in range(len(table)):
            count, constant, _ = _solve(
                system, triangle, parameters, front, values, run, branch, plain(NEEDED)
            )
            out = table[branch, start:]
            for k in range(lanes):
                out[k] = constant
            for equation in range(count):
                spread, residual = front.spreads[equation], front.residuals[equation]
                if spread > 0:
                    inverse = reciprocal(np.sqrt(2.0) * spread)
                    for k in range(lanes):
                        white = residual[k] * inverse
                        out[k] -= white * white
                elif spread == 0:
                    atoms[number, branch] += 1
                    for k in range(lanes):
                        size = parameters.magnitude
                        for column in range(len(values)):
                            size = max(size, abs(values[column, start + k]))
                        if abs(residual[k]) > EXACT * size:
                            out[k] = -np.inf


@kernel
def log_peaks(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    front: Front,
    values: FloatArray,
    runs: IntArray,
    peaks: FloatArray,
) -> None:
    """Fill `peaks` (runs, branches) with the log posterior density of the hidden cells' mode."""
    for number in range(len(runs)):
        for branch in range(peaks.shape[1]):
            peaks[number, branch] = _solve(
                system, triangle, parameters, front, values, runs[number], branch, plain(BARREN)
            )[2]


@vectorized_borrowing_kernel
def gather_points(
    system: Equations,
    parameters: Parameters,
    values: FloatArray,
    runs: IntArray,
    weights: FloatArray,
    scratch: Scratch,
    totals: FloatArray,
) -> None:
    """Add the moments of `values` as they stand, under `weights` (branches, rows)."""
    for run in runs:
        for branch in range(len(weights)):
            part, mass = weights[branch, run[1] : run[2]], 0.0
            for k in range(len(part)):
                mass += part[k]
            if mass > 0:
                add_points(
                    system, parameters, values, run[1], part, mass, run[0], branch, scratch, totals
                )


@vectorized_kernel
def gather_posteriors(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    front: Front,
    values: FloatArray,
    runs: IntArray,
    weights: FloatArray,
    scratch: Scratch,
    totals: FloatArray,
) -> None:
    """As `gather_points`, with hidden cells at their posterior."""
    completed = np.empty((len(values), len(front.unit)))
    covariances = np.empty(len(front.upper))
    for number in range(len(runs)):
        run = runs[number]
        kind = run[0]
        if not _any_hidden(system.ranks[kind]):
            only = runs[number : number + 1]
            gather_points(system, parameters, values, only, weights, scratch, totals)
            continue
        for branch in range(len(weights)):
            part, mass = weights[branch, run[1] : run[2]], 0.0
            for k in range(len(part)):
                mass += part[k]
            if mass <= 0:
                continue
            _solve(system, triangle, parameters, front, values, run, branch, plain(NEEDED))
            substitute(triangle, front, len(part))
            clique_covariances(triangle, front, covariances)
            _fill(system.ranks[kind], front, values, run, completed)
            start = plain(0)
            add_points(
                system, parameters, completed, start, part, mass, kind, branch, scratch, totals
            )
            add_covariances(system, triangle, parameters, covariances, mass, kind, branch, totals)


@kernel
def mix_moments(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    front: Front,
    values: FloatArray,
    runs: IntArray,
    posterior: FloatArray,
    columns: IntArray,
    pairs: IntArray,
    means: FloatArray,
    covariances: FloatArray,
) -> None:
    """Moments under the mixture `posterior` (branches, rows), into arrays of zeros.

    `means` is (rows, columns) and `covariances` (rows, pairs). A pair is two positions in
    `columns`, which must share a clique.
    """
    completed = np.empty((len(values), len(front.unit)))
    cliques, within = np.empty(len(front.upper)), np.empty(len(pairs))
    masses, gaps = np.zeros(len(means)), np.empty(len(columns))
    for run in runs:
        ranks = system.ranks[run[0]]
        for branch in range(len(posterior)):
            mass = 0.0
            for row in range(run[1], run[2]):
                mass += posterior[branch, row]
            if mass <= 0:
                continue
            _solve(system, triangle, parameters, front, values, run, branch, plain(BARREN))
            substitute(triangle, front, run[2] - run[1])
            clique_covariances(triangle, front, cliques)
            _fill(ranks, front, values, run, completed)
            for pair in range(len(pairs)):
                p, q = ranks[columns[pairs[pair, 0]]], ranks[columns[pairs[pair, 1]]]
                within[pair] = cliques[position(triangle, p, q)] if min(p, q) >= 0 else 0.0
            for row in range(run[1], run[2]):
                if posterior[branch, row] <= 0:
                    continue
                before = masses[row]
                masses[row] += posterior[branch, row]
                share, rest = posterior[branch, row] / masses[row], before / masses[row]
                for i in range(len(columns)):
                    gaps[i] = completed[columns[i], row - run[1]] - means[row, i]
                    means[row, i] += share * gaps[i]
                for pair in range(len(pairs)):
                    added = within[pair] + rest * (gaps[pairs[pair, 0]] * gaps[pairs[pair, 1]])
                    covariances[row, pair] = rest * covariances[row, pair] + share * added


@kernel
def draw_cells(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    front: Front,
    values: FloatArray,
    runs: IntArray,
    branches: IntArray,
    noise: FloatArray,
) -> None:
    """Put draws in the hidden cells of `values`, from `noise` (ranks, rows) and a branch a run."""
    for number in range(len(runs)):
        run, branch = runs[number], branches[number]
        start, lanes, ranks = run[1], run[2] - run[1], system.ranks[run[0]]
        _solve(system, triangle, parameters, front, values, run, branch, plain(BARREN))
        for p in range(len(noise)):
            for k in range(lanes):
                front.sides[p, k] -= front.scales[p] * noise[p, start + k]
        substitute(triangle, front, lanes)
        for column in range(len(ranks)):
            for k in range(lanes if ranks[column] >= 0 else 0):
                values[column, start + k] -= front.sides[ranks[column], k]
