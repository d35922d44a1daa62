"""Centred moments of each conditional's regressors and child.

`totals` holds, for each parameter set, its weight, its mean and the lower triangle of its scatter.
"""

from typing import Any, NamedTuple

from pgm.arrays import FloatArray
from pgm.kernels.compiler import borrowing_kernel, subroutine
from pgm.kernels.gaussian.arrays import (
    COLUMNS,
    DIM,
    FULL_SCATTER,
    NEEDED,
    OFF,
    SETS,
    TOTALS,
    WIDTH,
    Equations,
    Parameters,
    Triangle,
)
from pgm.kernels.gaussian.elimination import position
from pgm.kernels.gaussian.tiles import weighted_products
from pgm.kernels.simd import LANES, address, fma, keep_small, load, load_first, splat, store, total
from pgm.kernels.sums import dot


class Scratch(NamedTuple):
    """Room for the largest conditional: size + 4 padded lines, (size, size) and twice (size,)."""

    centred: FloatArray
    products: FloatArray
    shifts: FloatArray
    gaps: FloatArray


@subroutine
def _record(
    system: Equations, parameters: Parameters, number: int, pattern: int, branch: int
) -> int:
    """Where a conditional's totals start, or -1 if it gathers none here."""
    table = system.table
    chosen = system.branch_sets[number, branch] + system.pattern_sets[pattern, number]
    size = table[number, DIM] + table[number, WIDTH]
    live = system.roles[pattern, number] == NEEDED
    live = live and parameters.forms[table[number, SETS] + chosen] != OFF
    return int(table[number, TOTALS] + chosen * (1 + size + size * size)) if live else -1


@subroutine
def _centre(line: Any, centre: float, weights: Any, lanes: int, gaps: Any) -> tuple[float, float]:
    """Write a line less its centre to the padded `gaps`. Returns their first two moments."""
    first = second = other_first = other_second = splat(0.0)
    whole = lanes - lanes % LANES
    for k in range(0, whole, LANES):
        gap = load(line, k) - splat(centre)
        weighted = load(weights, k) * gap
        first, other_first = other_first, first + weighted
        second, other_second = other_second, fma(weighted, gap, second)
        store(gaps, k, gap)
    gap = load_first(line, whole, lanes - whole) - splat(centre)
    weighted = load_first(weights, whole, lanes - whole) * gap
    store(gaps, whole, gap)
    return total(first + other_first + weighted), total(fma(weighted, gap, second + other_second))


@borrowing_kernel
def add_points(
    system: Equations,
    parameters: Parameters,
    values: FloatArray,
    start: int,
    weights: FloatArray,
    mass: float,
    pattern: int,
    branch: int,
    scratch: Scratch,
    totals: FloatArray,
) -> None:
    """Add a run of `values` (columns, rows), whose `weights` sum to `mass`."""
    table, lanes = system.table, len(weights)
    centred, products, shifts, gaps = scratch
    for number in range(len(table)):
        at = _record(system, parameters, number, pattern, branch)
        if at < 0:
            continue
        size, full = table[number, DIM] + table[number, WIDTH], table[number, FULL_SCATTER]
        columns = system.columns[table[number, COLUMNS] :]
        before, means, scatter = totals[at], totals[at + 1 :], totals[at + 1 + size :]
        share = mass / (before + mass)
        count = 0
        for i in range(size):
            if columns[i] < 0:
                gaps[i] = system.codes[branch, columns[i]] - means[i]
                continue
            line, centre = address(values[columns[i], start:]), means[i]
            # The mean so far is a safe centre unless these rows outweigh it.
            if mass > before:
                centre = dot(address(weights), line, lanes) / mass
            first, second = _centre(line, centre, address(weights), lanes, address(centred[count]))
            products[count, count], shifts[count] = second, first / mass
            gaps[i] = centre - means[i]
            count += 1
        if full:
            weighted_products(centred, count, weights, products)
        row = 0
        for i in range(size):
            if columns[i] >= 0:
                gaps[i] += shifts[row]
                column = 0 if full else row
                for j in range(0 if full else i, i + 1):
                    if columns[j] >= 0:
                        within = products[row, column] - mass * shifts[row] * shifts[column]
                        scatter[i * size + j] += max(within, 0.0) if i == j else within
                        column += 1
                row += 1
            for j in range(0 if full else i, i + 1):
                scatter[i * size + j] += before * share * gaps[i] * gaps[j]
            means[i] += share * gaps[i]
        totals[at] = before + mass


@subroutine
def add_covariances(
    system: Equations,
    triangle: Triangle,
    parameters: Parameters,
    covariances: FloatArray,
    mass: float,
    pattern: int,
    branch: int,
    totals: FloatArray,
) -> None:
    """Add `mass` times the posterior covariances of the hidden columns to each scatter."""
    table, ranks = system.table, system.ranks[pattern]
    for number in range(len(table)):
        at = _record(system, parameters, number, pattern, branch)
        if at < 0:
            continue
        size = table[number, DIM] + table[number, WIDTH]
        columns = system.columns[table[number, COLUMNS] :]
        for i in range(size):
            if columns[i] < 0 or ranks[columns[i]] < 0:
                continue
            for j in range(0 if table[number, FULL_SCATTER] else i, i + 1):
                if columns[j] >= 0 and ranks[columns[j]] >= 0:
                    entry = covariances[position(triangle, ranks[columns[i]], ranks[columns[j]])]
                    totals[at + 1 + size + i * size + j] += mass * entry


@borrowing_kernel
def split_totals(
    totals: FloatArray, at: int, weight: FloatArray, mean: FloatArray, scatter: FloatArray
) -> None:
    """Copy the totals of one factor, which start `at`, to the arrays of `Moments`."""
    keep_small()
    size = mean.shape[1]
    for number in range(len(weight)):
        weight[number] = totals[at]
        for i in range(size):
            mean[number, i] = totals[at + 1 + i]
            for j in range(i + 1):
                scatter[number, i, j] = scatter[number, j, i] = totals[at + 1 + size * (1 + i) + j]
        at += 1 + size + size * size
