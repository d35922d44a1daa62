"""The searches that prove their result the best: over all networks, and over trees."""

from collections.abc import Callable

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.kernels.structure import exact as kernels
from pgm.kernels.structure.parent_sets import TIE
from pgm.kernels.structure.scorer import MAX_ENTRIES
from pgm.learn.structure.constraints import Constraints
from pgm.learn.structure.orders import SLICE
from pgm.learn.structure.scoring import Parents, Scores

#: By default, and at most. Memory doubles with each variable: 100 MB at 20, and 2 GB at 24.
USUAL_VARIABLES, MAX_VARIABLES = 20, 24
#: By default, exact search is left out if it might visit more rows than this.
_USUAL_WORK = 6e9
#: What a family of regressions by state costs, beside its rows.
_SWITCHED_WORK = 15_000


def is_affordable(scores: Scores, limits: Constraints) -> bool:
    """Whether exact search takes some seconds at most."""
    if scores.count > USUAL_VARIABLES:
        return False
    sizes, rows = scores.sample.sizes, len(scores.sample.weights)
    options = (limits.allowed & ~limits.required).sum(axis=1)
    switched = _is_switched(scores, limits)
    work = (_SWITCHED_WORK + rows / 2) * (2.0 ** options[switched]).sum()
    children = np.flatnonzero(sizes).tolist()
    if work + rows * 2.0 ** len(children) > _USUAL_WORK > work:
        cells, counts = np.ones(1), np.zeros(1)
        for size in sizes[children]:
            cells, counts = np.append(cells, cells * size), np.append(counts, counts + 1)
        most = MAX_ENTRIES
        if scores.scorer.cost:
            gains = np.array([_ceiling(scores, limits, c) - scores.family(c, ()) for c in children])
            most = min(most, 2 * gains.max() / scores.scorer.cost + sizes.max())
        work += rows * ((cells <= most) & (counts <= limits.max_parents + 1)).sum()
    return bool(work <= _USUAL_WORK)


def _is_switched(scores: Scores, limits: Constraints) -> IntArray:
    """Which variables are real, and may have a discrete parent."""
    is_discrete = scores.sample.sizes > 0
    return np.asarray(~is_discrete & (limits.allowed & is_discrete).any(axis=1))


def _ceiling(scores: Scores, limits: Constraints, child: int) -> float:
    """No set of parents gives a discrete child a greater log-likelihood than all of them do."""
    sample = scores.sample
    if not sample.sizes[child]:
        return np.inf
    keys = np.random.default_rng(0).integers(1 << 63, size=scores.count, dtype=np.uint64)
    joint = np.zeros(len(sample.weights), dtype=np.uint64)

    def term(variables: IntArray) -> float:
        for variable in variables:
            joint[:] += keys[variable] * scores.scorer.codes[variable]
        counts = np.bincount(np.unique(joint, return_inverse=True)[1], sample.weights)
        return float(counts @ np.log(counts))

    return -term(np.flatnonzero(limits.allowed[child])) + term(np.array([child])) + TIE


def best_network(
    scores: Scores, limits: Constraints, is_late: Callable[[], bool]
) -> Parents | None:
    """The network of the greatest score, or None if `is_late` said so first."""
    count, bits = scores.count, 1 << np.arange(scores.count)
    terms, best = np.full(1 << count, np.nan), np.full((count, 1 << (count - 1)), -np.inf)
    for child, is_switched in enumerate(_is_switched(scores, limits)):
        required = int(bits[limits.required[child]].sum())
        optional = int(bits[limits.allowed[child]].sum()) & ~required
        if is_switched:
            if not _score_one_by_one(scores, limits, child, best[child], is_late):
                return None
            continue
        arguments = (scores.scorer, child, required, optional, limits.max_parents)
        ceiling, is_open = _ceiling(scores, limits, child), np.zeros(best.shape[1], dtype=bool)
        chosen = 0
        while True:
            chosen = kernels.score_subsets(
                *arguments, ceiling, terms, best[child], is_open, chosen, SLICE
            )
            if is_late():
                return None
            if not chosen:
                break
    sinks = np.empty(1 << count, dtype=np.int8)
    kernels.best_sinks(best, terms, sinks)
    parents: Parents = [()] * count
    left = list(range(count))
    while left:
        left.remove(child := int(sinks[bits[left].sum()]))
        own, top = left, best[child, _place(child, left)]
        for dropped in left:
            fewer = [parent for parent in own if parent != dropped]
            own = fewer if best[child, _place(child, fewer)] == top else own
        parents[child] = tuple(own)
    return parents


def _place(child: int, parents: list[int]) -> int:
    return sum(1 << (parent - (parent > child)) for parent in parents)


def _score_one_by_one(
    scores: Scores, limits: Constraints, child: int, best: FloatArray, is_late: Callable[[], bool]
) -> bool:
    least = np.flatnonzero(limits.required[child]).tolist()
    optional = np.flatnonzero(limits.allowed[child] & ~limits.required[child])
    best[_place(child, least)], waiting = scores.family(child, least), [(least, optional)]
    while waiting and not is_late():
        own, others = waiting.pop()
        if len(own) < limits.max_parents and len(others):
            places = _place(child, own) + (1 << (others - (others > child)))
            best[places] = scores.additions(child, own, others)[1]
            waiting += [
                ([*own, other], others[at + 1 :]) for at, other in enumerate(others.tolist())
            ]
    return not waiting


def best_tree(scores: Scores, limits: Constraints) -> Parents | None:
    """Chow and Liu's maximum spanning forest, if the constraints make it the best network.

    They do if each variable that has a choice may add one parent to the same required ones, as in
    a tree-augmented classifier, and an arc gains the same either way.
    """
    parents, free = limits.least, limits.allowed & ~limits.required
    choosers = np.flatnonzero(free.any(axis=1))
    shared = {parents[child] for child in choosers}
    if len(shared) != 1 or len(base := shared.pop()) + 1 != limits.max_parents:
        return None
    if (free != free.T).any() or len(set(scores.sample.sizes[choosers] > 0)) > 1:
        return None
    gains = np.zeros(free.shape)
    for child in choosers.tolist():
        others = np.flatnonzero(free[child])
        own, added = scores.additions(child, base, others)
        gains[child, others] = (added - own).clip(0)
    if not np.allclose(gains, gains.T, rtol=1e-9, atol=TIE):
        return None
    reach, source = np.zeros(len(free)), np.zeros(len(free), dtype=np.int64)
    for _ in range(len(free)):
        child = int(reach.argmax())
        if reach[child] > TIE:
            parents[child] = tuple(sorted([*base, int(source[child])]))
        reach[child] = -1.0
        closer = (reach >= 0) & (gains[child] > reach)
        reach[closer], source[closer] = gains[child, closer], child
    return parents
