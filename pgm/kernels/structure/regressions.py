"""The score of a real variable given its parents, from its moments."""

import math

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.compiler import inlined, subroutine
from pgm.kernels.structure.scorer import MAX_ENTRIES, MAX_PARENTS, Scorer, number_cells

#: BGe's prior: the weight of its mean, in rows, and its scatter, for standardized columns.
PRIOR_ROWS, PRIOR_SCATTER = 1.0, 0.5
#: A parent that explains all but this share of a variance leaves nothing for another.
_FLOOR = 1e-10
#: The least share of its variance that a column keeps within one state of its discrete parents.
_CELL_FLOOR = 1e-6
#: Such a state needs this many rows more than it has regressors, or it explains nothing.
SPARE_ROWS = 5


@subroutine
def pivot(root: FloatArray, row: int) -> float:
    """Turn one more row of a scatter matrix into its Cholesky factor's; return its residual."""
    least = 1e-14 * abs(root[row, row]) + 1e-300
    residual = root[row, row]
    for column in range(row):
        entry = root[row, column]
        for inner in range(column):
            entry -= root[row, inner] * root[column, inner]
        entry /= root[column, column]
        root[row, column] = entry
        residual -= entry * entry
    residual = max(residual, least)
    root[row, row] = math.sqrt(residual)
    return float(residual)


@subroutine
def regression_score(
    rows: float, regressors: int, log_det: float, log_residual: float, is_bayesian: bool
) -> float:
    """A Gaussian's greatest log-likelihood, or BGe, from its parents' scatter and its residual."""
    if not is_bayesian:
        log_residual = max(log_residual, math.log(_FLOOR * rows))
        return -0.5 * rows * (log_residual + math.log(2 * math.pi / rows) + 1)
    freedom = regressors + 3
    return (
        0.5 * (math.log(PRIOR_ROWS / (PRIOR_ROWS + rows)) - rows * math.log(math.pi) - log_det)
        + (math.lgamma((rows + freedom) / 2) - math.lgamma(freedom / 2))
        + 0.5 * ((freedom + regressors) * math.log(PRIOR_SCATTER) - (rows + freedom) * log_residual)
    )


@inlined
def _mixed(key: int, number: int) -> int:
    key = (key + number + 1) * 0x2545F4914F6CDD1D
    return key ^ ((key >> 32) & 0xFFFFFFFF)


@subroutine
def _find_moments(scorer: Scorer, switches: IntArray, count: int, cells: int, width: int) -> None:
    """Note in `scorer.places` where the sums by cell of each product of two `scorer.reals` are.

    Families share most of them, so they are kept until the room runs out.
    """
    slots, sums, used, reals = scorer.slots, scorer.moments, scorer.used, scorer.reals
    pairs, base, numbered = width * (width + 1) // 2, 0, False
    if 2 * (used[0] + pairs) > len(slots) or used[1] + pairs * cells > len(sums):
        used[0], used[1] = 0, 0
        for slot in range(len(slots)):
            slots[slot, 0] = 0
    for at in range(count):
        base = _mixed(base, switches[at])
    for i in range(width):
        for j in range(i + 1):
            key = _mixed(_mixed(~base, min(reals[i], reals[j])), max(reals[i], reals[j])) | 1
            slot = (key >> 1) & (len(slots) - 1)
            while slots[slot, 0] != key and slots[slot, 0]:
                slot = (slot + 1) & (len(slots) - 1)
            if not slots[slot, 0]:
                if not numbered:
                    number_cells(scorer, switches, count)
                    numbered = True
                slots[slot, 0], slots[slot, 1], own = key, used[1], sums[used[1] :]
                used[0], used[1] = used[0] + 1, used[1] + cells
                for cell in range(cells):
                    own[cell] = 0.0
                first, second = scorer.values[reals[i]], scorer.values[reals[j]]
                for row in range(len(first)):
                    own[scorer.cells[row]] += scorer.weights[row] * first[row] * second[row]
                scorer.work[0] += 2 * len(first)
            scorer.places[i, j] = slots[slot, 1]


@subroutine
def _switched_score(scorer: Scorer, child: int, count: int, is_trial: bool) -> float:
    """A regression for each joint state of the discrete parents."""
    members, reals, root, sums = scorer.members, scorer.reals, scorer.root, scorer.moments
    switches, discrete, width, cells = members[MAX_PARENTS + 2 :], 0, 0, 1
    for member in members[:count]:
        if scorer.sizes[member] == 0:
            width += 1
            reals[width] = member
        elif scorer.sizes[member] > 1:
            cells, at = min(cells * scorer.sizes[member], MAX_ENTRIES), discrete
            while at and switches[at - 1] > member:
                switches[at] = switches[at - 1]
                at -= 1
            switches[at] = member
            discrete += 1
    # A first regressor of ones centres the others.
    reals[0], reals[width + 1] = len(scorer.sizes) - 1, child
    score, is_bayesian = -scorer.cost * cells * (width + 2), scorer.prior > 0
    is_hopeless = is_trial and not is_bayesian and cells * (width + 2) > scorer.total
    if is_hopeless or cells * (width + 2) * (width + 3) // 2 > MAX_ENTRIES:
        return -np.inf
    _find_moments(scorer, switches, discrete, cells, width + 2)
    scorer.work[0] += (cells + 2) * (width + 3) ** 2 * 4
    for cell in range(cells):
        rows, log_det, residual = sums[scorer.places[0, 0] + cell], 0.0, 1.0
        if rows <= 0:
            continue
        if not is_bayesian and rows < width + SPARE_ROWS - 1e-9:
            squares = sums[scorer.places[width + 1, width + 1] + cell]
            score -= 0.5 * (rows * math.log(2 * math.pi) + squares)
            continue
        root[0, 0] = math.sqrt(rows + PRIOR_ROWS * is_bayesian)
        for i in range(1, width + 2):
            for j in range(i + 1):
                root[i, j] = sums[scorer.places[i, j] + cell]
            root[i, i] += PRIOR_SCATTER if is_bayesian else 1e-12 * rows
            if is_bayesian:
                log_det += math.log(residual)
            residual = pivot(root, i)
        if not is_bayesian:
            residual = max(residual, _CELL_FLOOR * rows)
        score += regression_score(rows, width, log_det, math.log(residual), is_bayesian)
    return float(score)


@subroutine
def gaussian_scores(
    scorer: Scorer, child: int, count: int, others: IntArray, wanted: int, scores: FloatArray
) -> float:
    members, root, scatter = scorer.members, scorer.root, scorer.scatter
    is_switched, is_bayesian, own = False, scorer.prior > 0, 0.0
    for at in range(count):
        is_switched |= scorer.sizes[members[at]] > 0
    if not is_switched:
        members[count] = child
        log_det, residual = 0.0, 1.0
        for i in range(count + 1):
            for j in range(i + 1):
                root[i, j] = scatter[members[i], members[j]]
            log_det += math.log(residual)
            residual = pivot(root, i)
        own = regression_score(scorer.total, count, log_det, math.log(residual), is_bayesian)
        own -= scorer.cost * (count + 2)
        scorer.work[0] += (wanted + count) * (60 + count * count)
        for at in range(wanted):
            if scorer.sizes[others[at]]:
                continue
            scores[at] = -np.inf
            if not is_bayesian and scorer.total < count + 1 + SPARE_ROWS:
                continue
            for j in range(count + 1):
                root[count + 1, j] = scatter[others[at], members[j]]
            root[count + 1, count + 1] = scatter[others[at], others[at]]
            # The other's residual given the parents and the child, and given the parents alone.
            given_all = pivot(root, count + 1)
            given_parents = given_all + root[count + 1, count] ** 2
            scores[at] = regression_score(
                scorer.total,
                count + 1,
                log_det + math.log(given_parents) if is_bayesian else 0.0,
                math.log(residual * given_all / given_parents),
                is_bayesian,
            ) - scorer.cost * (count + 3)
    for at in range(-1 if is_switched else 0, wanted):
        members[count] = len(scorer.sizes) - 1 if at < 0 else others[at]
        if is_switched or scorer.sizes[members[count]]:
            score = _switched_score(scorer, child, count + 1, at >= 0)
            if at < 0:
                own = score
            else:
                scores[at] = score
    return own
