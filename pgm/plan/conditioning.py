"""Fits a tree into a memory budget: first by recomputing, then by conditioning on variables."""

import math
from collections import defaultdict
from dataclasses import dataclass

from pgm.plan.budget import SECONDS_PER_TERM, Budget
from pgm.plan.program import MAX_TENSOR, buffer_entries
from pgm.plan.schedule import Descent
from pgm.plan.tree import Tree, resized

#: Beyond this many entries, touching fresh memory costs more than recomputing.
_FRUGAL_FROM = 1 << 27
#: The cost of setting up one branch, and of each product in it.
_SECONDS_PER_BRANCH, _SECONDS_PER_PRODUCT = 2e-4, 2e-6
#: The rest of the budget is for instructions and temporary copies.
_BUFFER_SHARE = 0.75
#: Fewer entries than this are lost in the interpreter's own use of memory.
_LEAST_ROOM = 4096


@dataclass(frozen=True, eq=False)
class Fitted:
    """A tree in which each `cut` variable has one state. It runs once for each of `branches`."""

    tree: Tree
    cut: tuple[int, ...]
    branches: int
    frugal: bool
    memory: float
    fits: bool = True

    @property
    def seconds(self) -> float:
        setup = _SECONDS_PER_BRANCH + _SECONDS_PER_PRODUCT * len(self.tree.products)
        return self.branches * (sum(self.tree.terms) * SECONDS_PER_TERM + setup * bool(self.cut))


def fit_budget(tree: Tree, descent: Descent, budget: Budget) -> Fitted:
    """The cheapest form of the tree that was found within the budget, or the last one tried."""
    # The model's own tables are outside the budget, since no plan can do without them.
    given = sum(tree.entries[tensor] * (1 + leaf.wanted) for tensor, leaf in tree.leaves.items())
    room = max(_BUFFER_SHARE * budget.memory / 8, _LEAST_ROOM) + given + len(tree.products)
    cut: tuple[int, ...] = ()
    branches = 1
    while True:
        largest, everything = max(tree.entries), 2 * sum(tree.entries)
        frugal, entries = False, everything
        if everything > min(room, _FRUGAL_FROM) and largest <= room:
            entries = buffer_entries(tree, descent, frugal=False)
            if entries > min(room, _FRUGAL_FROM):
                lean = buffer_entries(tree, descent, frugal=True)
                if lean < entries and (entries > room or lean < 0.6 * entries):
                    frugal, entries = True, lean
        fitted = Fitted(tree, cut, branches, frugal, 8.0 * entries)
        in_time = fitted.seconds <= budget.time
        if in_time and entries <= room and largest <= MAX_TENSOR:
            return fitted
        variable = _best_cut(tree) if in_time else None
        if variable is None:
            return Fitted(tree, cut, branches, frugal, 8.0 * entries, fits=False)
        sizes = list(tree.network.sizes)
        cut, branches, sizes[variable] = (*cut, variable), branches * sizes[variable], 1
        tree = resized(tree, sizes, effort=0.1)


def _best_cut(tree: Tree) -> int | None:
    """The variable that shrinks the large tensors most for the work that it adds."""
    sizes = tree.network.sizes
    bulk: dict[int, float] = defaultdict(float)
    work: dict[int, float] = defaultdict(float)
    for scope, entries in zip(tree.scopes, tree.entries, strict=True):
        for variable in scope:
            bulk[variable] += entries**1.5
    for (_, left, right), terms in zip(tree.products, tree.terms, strict=True):
        for variable in tree.scopes[left] | tree.scopes[right]:
            work[variable] += terms
    all_bulk, all_work = sum(entries**1.5 for entries in tree.entries), sum(tree.terms)

    def merit(variable: int) -> float:
        saved = 1 - 1 / sizes[variable]
        growth = sizes[variable] * (1 - saved * work[variable] / all_work)
        return -math.log1p(-saved * bulk[variable] / all_bulk) / (math.log(growth) + 0.1)

    free = [v for v in bulk if sizes[v] > 1 and v not in tree.network.kept]
    return max(free, key=merit, default=None)
