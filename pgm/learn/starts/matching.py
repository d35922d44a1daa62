"""Which cluster is which state, where given values, ties or priors tell the states apart."""

from collections.abc import Callable
from itertools import combinations, permutations

import numpy as np

from pgm.arrays import IntArray
from pgm.graph.graph import Graph
from pgm.graph.parameters import Block

#: The labellings that a careful start may score, and that any other may.
_CAREFUL_TRIALS, _TRIALS = 120, 12


def distinguished(graph: Graph) -> set[str]:
    """The names of the variables and plates whose states might not be interchangeable."""
    names = set()
    for factor, bound in zip(graph.factors, graph.bindings, strict=True):
        names |= {factor.scope[at].name for at in factor.when}
        for block in (graph.blocks[key] for key, _ in bound.values()):
            selectors = {getattr(s, "name", None): axis for axis, s in enumerate(block.selectors)}
            own = range(len(block.selectors), len(block.shape))
            for at, variable in enumerate(factor.scope):
                axes = own if at >= len(factor.switches) else range(0)
                if at < len(factor.switches) and variable.name in selectors:
                    axes = range(len(block.selectors))
                if factor.sizes[at] and any(_varies(block, axis) for axis in axes):
                    names.add(variable.name)
    return names


def _varies(block: Block, axis: int) -> bool:
    if block.prior is not None and any(np.ndim(part) for part in block.prior.settings().values()):
        return True
    parts = (np.nan_to_num(p, nan=-1.0) for p in (block.value, block.index) if p is not None)
    return any((part != part.take([0], axis)).any() for part in parts if part.size)


def best_labelling(
    codes: IntArray,
    groups: list[list[int]],
    sizes: IntArray,
    score: Callable[[], float],
    variant: int,
) -> None:
    """Renumber the states of each group of variables in `codes`, in place, to raise `score`.

    All orders are tried if they are few, and else exchanges of two states until none helps.
    """
    left, best = _TRIALS if variant else _CAREFUL_TRIALS, score()
    for members in groups:
        states, labels = int(sizes[members[0]]), codes[members]
        order, is_few, improved = np.arange(states), states <= 3 + (not variant), True
        while improved and left > 0:
            improved = False
            for move in permutations(range(states)) if is_few else combinations(range(states), 2):
                trial = np.array(move) if is_few else order.copy()
                if not is_few:
                    trial[list(move)] = trial[list(move[::-1])]
                if left <= 0 or (is_few and move == tuple(range(states))):
                    continue
                codes[members], left = trial[labels], left - 1
                if (value := score()) > best + 1e-9 * abs(best):
                    best, order, improved = value, trial, not is_few
        codes[members] = order[labels]
