"""Fits a tree into a memory budget: first by recomputing, then by conditioning on variables."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.plan.budget import SECONDS_PER_TERM, Budget
from pgm.plan.contraction_tree import Tree, conditioned
from pgm.plan.schedule import Goal, buffer_entries

#: Offsets within a tensor are 32-bit.
MAX_TENSOR = (1 << 31) - 1
#: Beyond this many entries, touching fresh memory costs more than recomputing.
_FRUGAL_FROM = 1 << 27
#: The cost of setting up one branch, and of each product in it.
_SECONDS_PER_BRANCH, _SECONDS_PER_PRODUCT = 2e-4, 2e-6
#: The rest of the budget is for instructions and temporary copies.
_BUFFER_SHARE = 0.75
#: Fewer entries than this are lost in the interpreter's own use of memory.
_LEAST_ROOM = 2048


@dataclass(frozen=True, eq=False)
class Fitted:
    """A tree in which each `cut` variable has one state. It runs once for each of `branches`."""

    tree: Tree
    cut: tuple[int, ...]
    branches: int
    frugal: bool
    memory: float
    fits: bool = True

    @cached_property
    def seconds(self) -> float:
        setup = _SECONDS_PER_BRANCH + _SECONDS_PER_PRODUCT * len(self.tree.products)
        own = float(self.tree.terms.sum()) * SECONDS_PER_TERM
        return self.branches * (own + setup * bool(self.cut))


def fit_budget(tree: Tree, goal: Goal, budget: Budget) -> Fitted:
    """The cheapest form of the tree that was found within the budget, or the last one tried."""
    product = tree.product
    # The model's own tables are outside the budget, since no plan can do without them.
    given = tree.entries[tree.makers < 0].sum() + product.entries @ goal.wanted(product)
    room = max(_BUFFER_SHARE * budget.memory / 8, _LEAST_ROOM) + given + len(tree.products)
    # The best of several branches is the best assignment only if all of them are chosen.
    free = product.is_chosen.copy() if goal is Goal.CHOICES else np.ones(len(tree.sizes), bool)
    free[list(product.kept)] = False
    # Nor does a maximum that lies inside a sum come out of it.
    free &= not len(product.stages)
    cut: tuple[int, ...] = ()
    branches = 1
    while True:
        largest, entries, frugal = tree.entries.max(), 2 * tree.entries.sum(), False
        if entries > min(room, _FRUGAL_FROM) and largest <= min(room, MAX_TENSOR):
            entries = buffer_entries(tree, goal, frugal=False)
            if entries > min(room, _FRUGAL_FROM):
                lean = buffer_entries(tree, goal, frugal=True)
                if lean < entries and (entries > room or lean < 0.6 * entries):
                    frugal, entries = True, lean
        fitted = Fitted(tree, cut, branches, frugal, 8.0 * entries)
        in_time = fitted.seconds <= budget.time
        if in_time and entries <= room and largest <= MAX_TENSOR:
            return fitted
        if not (in_time and (free := free & (tree.sizes > 1)).any()):
            return Fitted(tree, cut, branches, frugal, 8.0 * entries, fits=False)
        variable = _best_cut(tree, free)
        cut, branches = (*cut, variable), branches * int(tree.sizes[variable])
        tree = conditioned(tree, variable)


def _best_cut(tree: Tree, free: BoolArray) -> int:
    """The variable that shrinks the large tensors most for the work that it adds."""

    def shares(scopes: IntArray, amounts: FloatArray) -> FloatArray:
        totals = np.bincount(scopes.ravel() + 1, amounts.repeat(scopes.shape[1]), len(free) + 1)
        return np.asarray(totals[1:] / amounts.sum())

    unions = np.hstack([tree.scopes[tree.products[:, 0]], tree.eliminated])
    saved = 1 - 1 / tree.sizes
    growth = tree.sizes * (1 - saved * shares(unions, tree.terms))
    merit = -np.log1p(-saved * shares(tree.scopes, tree.entries**1.5)) / (np.log(growth) + 0.1)
    return int(np.argmax(np.where(free, merit, -1.0)))
