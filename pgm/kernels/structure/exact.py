"""The best of all networks, by dynamic programming over subsets (Silander and Myllymäki)."""

import math

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray
from pgm.kernels.compiler import borrowing_kernel, inlined, subroutine
from pgm.kernels.simd import count_ones
from pgm.kernels.structure.regressions import SPARE_ROWS, pivot, regression_score
from pgm.kernels.structure.scorer import MAX_ENTRIES, Scorer, number_cells
from pgm.kernels.structure.scores import cell_term


@inlined
def _without(subset: int, variable: int) -> int:
    """A subset's number among those of the other variables."""
    low = (1 << variable) - 1
    return (subset & low) | ((subset >> 1) & ~low)


@subroutine
def _list_members(scorer: Scorer, subset: int) -> int:
    count = 0
    while subset:
        scorer.members[count] = count_ones((subset & -subset) - 1)
        subset &= subset - 1
        count += 1
    return count


@subroutine
def _subset_term(scorer: Scorer, subset: int, is_real: bool) -> float:
    """The log determinant of some reals' scatter, or the sum over some discrete ones' cells.

    A family's score follows from the terms of its parents with and without the child, so one term
    serves many families.
    """
    members, counts, joint, term = scorer.members, scorer.counts, scorer.cells, 0.0
    count = _list_members(scorer, subset)
    if is_real:
        scorer.work[0] += 10 * count * count
        for i in range(count):
            for j in range(i + 1):
                scorer.root[i, j] = scorer.scatter[members[i], members[j]]
            term += math.log(pivot(scorer.root, i))
        return term
    cells, rows = number_cells(scorer, members, count), len(joint)
    scorer.work[0] += 2 * rows
    if scorer.unit > 0:
        for row in range(rows):
            counts[joint[row]] += 1.0
    else:
        for row in range(rows):
            counts[joint[row]] += scorer.weights[row]
    prior = scorer.prior / cells
    for at in range(min(cells, rows)):
        cell = at if cells <= rows else np.int64(joint[at])
        term += cell_term(counts[cell], prior, scorer.unit, scorer.entropies)
        counts[cell] = 0.0
    return term


@borrowing_kernel
def score_subsets(
    scorer: Scorer,
    child: int,
    required: int,
    optional: int,
    max_parents: int,
    ceiling: float,
    terms: FloatArray,
    best: FloatArray,
    is_open: BoolArray,
    chosen: int,
    work: int,
) -> int:
    """Give each parent set, in `best`, the greatest score of itself and its subsets.

    Sets are bit masks, taken in rising order from `required | chosen`. One is passed over, with
    all that contain it, if its penalty would undo even the log-likelihood `ceiling`. The parents
    are all of the child's kind. `terms` is NaN where a subset's term is not known.

    Returns the `chosen` to go on from once `work` is spent, or 0 at the end.
    """
    end, states = scorer.work[0] + work, scorer.sizes[child]
    while True:
        parents, rest, inherited = required | chosen, chosen, -np.inf
        count = count_ones(parents)
        is_wanted = count <= max_parents
        while rest and is_wanted:
            fewer = _without(parents ^ (rest & -rest), child)
            is_wanted, inherited = is_open[fewer], max(inherited, best[fewer])
            rest &= rest - 1
        if is_wanted:
            cells = 1
            if states:
                for at in range(_list_members(scorer, parents)):
                    cells = min(cells * scorer.sizes[scorer.members[at]], MAX_ENTRIES)
            elif chosen and scorer.prior == 0:
                is_wanted = scorer.total >= count + SPARE_ROWS
            penalty = scorer.cost * (cells * (states - 1) if states else count + 2)
            if is_wanted and cells * states <= MAX_ENTRIES and ceiling - penalty > inherited:
                for subset in (parents, parents | (1 << child)):
                    if math.isnan(terms[subset]):
                        terms[subset] = _subset_term(scorer, subset, states == 0)
                score = terms[parents | (1 << child)] - terms[parents]
                if not states:
                    log_det, is_bayesian = terms[parents], scorer.prior > 0
                    score = regression_score(scorer.total, count, log_det, score, is_bayesian)
                at = _without(parents, child)
                # A parent that gains only by rounding is left out.
                score -= penalty
                best[at], is_open[at] = score if score > inherited + 1e-7 else inherited, True
        chosen = (chosen - optional) & optional
        if not chosen or scorer.work[0] > end:
            return chosen


@borrowing_kernel
def best_sinks(best: FloatArray, totals: FloatArray, sinks: Array) -> None:
    """For each subset of the variables, the score of its best network and that one's last variable.

    `best` is (variables, subsets of the others). It is first made the greatest over each's subsets.
    """
    count, half = best.shape
    for variable in range(count):
        own = best[variable]
        for bit in range(count - 1):
            for start in range(0, half, 2 << bit):
                for at in range(np.uint64(start), np.uint64(start + (1 << bit))):
                    above = at + np.uint64(1 << bit)
                    own[above] = max(own[above], own[at])
    totals[0] = 0.0
    for subset in range(1, 2 * half):
        rest, top, sink = subset, -np.inf, 0
        while rest:
            low = rest & -rest
            variable = count_ones(low - 1)
            score = totals[subset ^ low] + best[variable, _without(subset, variable)]
            # Equivalent networks tie, and rounding must not choose among them.
            if score > top + 1e-7:
                top, sink = score, variable
            rest ^= low
        totals[subset], sinks[subset] = top, sink
