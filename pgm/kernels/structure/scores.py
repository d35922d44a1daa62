"""The score of a variable given its parents; for a discrete one, from its counts."""

import math

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import borrowing_kernel, inlined, subroutine
from pgm.kernels.simd import count_ones
from pgm.kernels.structure.regressions import gaussian_scores
from pgm.kernels.structure.scorer import MAX_ENTRIES, MAX_LARGE, Scorer


@inlined
def cell_term(count: float, prior: float, unit: float, entropies: FloatArray) -> float:
    """What a cell adds to a log-likelihood, or with a prior count, to a marginal likelihood."""
    if unit > 0 and prior == 0:
        return float(entropies[int(count)])
    if count <= 0:
        return 0.0
    weight = count * unit if unit > 0 else count
    if prior > 0:
        return math.lgamma(weight + prior) - math.lgamma(prior)
    return weight * math.log(weight)


@subroutine
def _split_rows(scorer: Scorer, count: int, least: int) -> int:
    """Find the joint states of `count` members that have `least` rows, and return how many.

    They are the first entries of `cell_bits`, `cell_rows` and `cell_numbers`.
    """
    sets, bits, large = scorer.cell_bits, scorer.bits, int(least <= len(scorer.cells))
    # The two halves take turns as the wholes and the parts, so that the first has the result.
    source = count % 2 * MAX_LARGE
    scorer.cell_numbers[source], scorer.cell_rows[source] = 0, len(scorer.cells)
    for word in range(bits.shape[1]):
        sets[source, word] = bits[-1, word]
    for at in range(count):
        size, first = scorer.sizes[scorer.members[at]], scorer.first[scorer.members[at]]
        end = target = MAX_LARGE - source
        for cell in range(source, source + large):
            left = scorer.cell_rows[cell]
            for state in range(size):
                if left < least:
                    break
                whole, having, part, rows = sets[cell], bits[first + state], sets[end], np.uint64(0)
                for word in range(len(part)):
                    both = whole[word] & having[word]
                    part[word] = both
                    rows += count_ones(both)
                scorer.work[0] += 8 + len(part) // 4
                scorer.cell_rows[end] = rows
                scorer.cell_numbers[end] = scorer.cell_numbers[cell] * size + state
                left -= scorer.cell_rows[end]
                end += scorer.cell_rows[end] >= least
        source, large = target, end - target
    return large


@subroutine
def _list_others(scorer: Scorer, count: int, large: int) -> int:
    """List the rows in no large cell, with their joint states in `cells`; return how many."""
    rest, rows, cells, listed = scorer.cell_bits[MAX_LARGE], scorer.listed, scorer.cells, 0
    for word in range(len(rest)):
        rest[word] = scorer.bits[-1, word]
    for cell in range(large):
        inside = scorer.cell_bits[cell]
        for word in range(len(rest)):
            rest[word] ^= inside[word]
    for word in range(len(rest)):
        left = rest[word]
        while left:
            fewer = left & (left - np.uint64(1))
            rows[listed] = np.uint64(64 * word) + count_ones((left ^ fewer) - np.uint64(1))
            cells[listed], left = 0, fewer
            listed += 1
    for at in range(count):
        size, codes = np.uint32(scorer.sizes[scorer.members[at]]), scorer.codes[scorer.members[at]]
        for place in range(listed):
            cells[place] = cells[place] * size + codes[rows[place]]
    scorer.work[0] += (3 + count) * listed + (8 + large) * len(rest) // 4
    return listed


@subroutine
def _count(scorer: Scorer, other: int, large: int, listed: int) -> None:
    """Fill `counts`, by the split's cell and then by the state of one more variable."""
    counts, size, words = scorer.counts, scorer.sizes[other], scorer.bits.shape[1]
    for cell in range(large):
        left, inside = scorer.cell_rows[cell], scorer.cell_bits[cell]
        start = scorer.cell_numbers[cell] * size
        for state in range(size - 1):
            having, both = scorer.bits[scorer.first[other] + state], np.uint64(0)
            for word in range(words):
                both += count_ones(inside[word] & having[word])
            counts[start + state] = np.int64(both)
            left -= np.int64(both)
        counts[start + size - 1] = left
    codes, rows, cells, stride = scorer.codes[other], scorer.listed, scorer.cells, np.uint64(size)
    for at in range(listed):
        weight = 1.0 if scorer.unit > 0 else scorer.weights[rows[at]]
        counts[cells[at] * stride + codes[rows[at]]] += weight
    scorer.work[0] += large * (size - 1) * (8 + words // 8) + 2 * listed


@subroutine
def _table_scores(
    scorer: Scorer, child: int, count: int, others: IntArray, wanted: int, scores: FloatArray
) -> float:
    """A score is the term of the parents with the child, less theirs alone, less a penalty.

    A set's term serves many families, so it is kept until another takes its slot.
    """
    sizes, counts, members, known = scorer.sizes, scorer.counts, scorer.members, scorer.known
    states, rows, mask = sizes[child], len(scorer.cells), len(known) - 1
    cells, base, intersections = states, 1, 1
    for at in range(count):
        cells, base = (
            min(cells * sizes[members[at]], MAX_ENTRIES + 1),
            base ^ scorer.keys[members[at]],
        )
    for at in range(wanted):
        intersections += sizes[others[at]] - 1
    # With fewer rows than this, a cell is quicker to count row by row than as a set of bits.
    least = max(intersections * (8 + rows // 512) // (2 * wanted + 6), rows // MAX_LARGE + 1)
    members[count], large, listed, own = child, -1, 0, -np.inf
    for at in range(-1, wanted):
        other = len(sizes) - 1 if at < 0 else others[at]
        size, parents = sizes[other], base ^ scorer.keys[other]
        family, score = (
            parents ^ scorer.keys[child],
            -scorer.cost * (cells // states) * size * (states - 1),
        )
        # No likelihood passes 1, so the penalty alone can rule a parent out.
        if cells * size > MAX_ENTRIES or score < own:
            score = -np.inf
        elif known[family & mask] == family and known[parents & mask] == parents:
            score += scorer.terms[family & mask] - scorer.terms[parents & mask]
            scorer.work[0] += 20
        else:
            if large < 0:
                large = _split_rows(scorer, count + 1, least if scorer.unit > 0 else rows + 1)
                listed = _list_others(scorer, count + 1, large)
            _count(scorer, other, large, listed)
            joint, margin, prior = 0.0, 0.0, scorer.prior / (cells * size)
            for start in range(0, cells * size, states * size):
                for column in range(start, start + size):
                    total = 0.0
                    for cell in range(column, start + states * size, size):
                        joint += cell_term(counts[cell], prior, scorer.unit, scorer.entropies)
                        total += counts[cell]
                        counts[cell] = 0.0
                    margin += cell_term(total, prior * states, scorer.unit, scorer.entropies)
            scorer.work[0] += 3 * cells * size
            known[family & mask], scorer.terms[family & mask] = family, joint
            known[parents & mask], scorer.terms[parents & mask] = parents, margin
            score += joint - margin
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
