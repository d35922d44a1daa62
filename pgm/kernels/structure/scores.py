"""The score of a variable given its parents; for a discrete one, from its counts."""

import math

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, inlined, subroutine
from pgm.kernels.simd import count_ones
from pgm.kernels.structure.regressions import gaussian_scores
from pgm.kernels.structure.scorer import MAX_BIT_CELLS, MAX_ENTRIES, Scorer, number_cells


@inlined
def cell_term(count: float, prior: float) -> float:
    """What a cell adds to a log-likelihood, or with a prior count, to a marginal likelihood."""
    if prior > 0:
        return math.lgamma(count + prior) - math.lgamma(prior)
    return count * math.log(count)


@subroutine
def _split_rows(scorer: Scorer, variables: IntArray, count: int) -> None:
    """The set of rows in each joint state, and its size."""
    sets, bits, cells = scorer.cell_bits, scorer.bits, 1
    for word in range(bits.shape[1]):
        sets[0, word] = bits[-1, word]
    for at in range(count):
        size, first = scorer.sizes[variables[at]], scorer.first[variables[at]]
        for cell in range(cells * size - 1, -1, -1):
            whole, state, part = sets[cell // size], bits[first + cell % size], sets[cell]
            rows = np.uint64(0)
            for word in range(len(part)):
                both = whole[word] & state[word]
                part[word] = both
                rows += count_ones(both)
            scorer.cell_rows[cell] = rows
        cells *= size


@subroutine
def _table_scores(
    scorer: Scorer, child: int, count: int, others: IntArray, wanted: int, scores: FloatArray
) -> float:
    sizes, counts, members = scorer.sizes, scorer.counts, scorer.members
    states, rows, words = sizes[child], len(scorer.cells), scorer.bits.shape[1]
    members[count] = child
    cells = 1
    for at in range(count + 1):
        cells = min(cells * sizes[members[at]], MAX_ENTRIES + 1)
    filled, numbered, own = cells, False, -np.inf
    has_sets = scorer.unit > 0 and cells <= MAX_BIT_CELLS
    if has_sets:
        _split_rows(scorer, members, count + 1)
        for cell in range(cells):
            filled -= scorer.cell_rows[cell] == 0
    for at in range(-1, wanted):
        other = len(sizes) - 1 if at < 0 else others[at]
        size = sizes[other]
        score = -scorer.cost * (cells // states) * size * (states - 1)
        # No likelihood passes 1, so the penalty alone can rule a parent out.
        if cells * size > MAX_ENTRIES or score < own:
            if at >= 0:
                scores[at] = -np.inf
            continue
        if has_sets and filled * (size - 1) <= MAX_BIT_CELLS:
            scorer.work[0] += filled * size * (8 + words // 8)
            for cell in range(cells):
                left, inside = scorer.cell_rows[cell], scorer.cell_bits[cell]
                if left:
                    for state in range(size - 1):
                        having, both = scorer.bits[scorer.first[other] + state], np.uint64(0)
                        for word in range(words):
                            both += count_ones(inside[word] & having[word])
                        counts[cell * size + state] = np.int64(both)
                        left -= np.int64(both)
                    counts[cell * size + size - 1] = left
        else:
            scorer.work[0] += 2 * (rows + cells * size)
            if not numbered:
                number_cells(scorer, members, count + 1)
                numbered = True
            codes, joint, stride = scorer.codes[other], scorer.cells, np.uint64(size)
            for row in range(rows):
                weight = 1.0 if scorer.unit > 0 else scorer.weights[row]
                counts[joint[row] * stride + codes[row]] += weight
        unit, prior = scorer.unit if scorer.unit > 0 else 1.0, scorer.prior / (cells * size)
        is_listed = scorer.unit > 0 and prior == 0
        for start in range(0, cells * size, states * size):
            for column in range(start, start + size):
                total = 0.0
                for state in range(states):
                    found = counts[column + state * size]
                    counts[column + state * size] = 0.0
                    total += found
                    if is_listed:
                        score += scorer.entropies[int(found)]
                    elif found > 0:
                        score += cell_term(found * unit, prior)
                if is_listed:
                    score -= scorer.entropies[int(total)]
                elif total > 0:
                    score -= cell_term(total * unit, prior * states)
        if at < 0:
            own = score
        else:
            scores[at] = score
    return own


@borrowing_kernel
def family_scores(
    scorer: Scorer, child: int, count: int, others: IntArray, wanted: int, scores: FloatArray
) -> float:
    """The score of `child` given the first `count` of `scorer.members`.

    `scores` gets its score with each of the first `wanted` of `others` as one more parent. That
    may be minus infinity where it would be no gain.
    """
    if scorer.sizes[child]:
        return _table_scores(scorer, child, count, others, wanted, scores)
    return gaussian_scores(scorer, child, count, others, wanted, scores)
