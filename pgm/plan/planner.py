"""The one planner, and the plans that it keeps."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from pgm.arrays import BoolArray
from pgm.errors import BudgetError
from pgm.plan.budget import SECONDS_PER_TERM, Budget
from pgm.plan.conditioning import Fitted, fit_budget
from pgm.plan.contraction_tree import Tree, build_tree
from pgm.plan.plan import Plan
from pgm.plan.program import Program, compile_program
from pgm.plan.schedule import Goal
from pgm.plan.sum_product import SumProduct
from pgm.scopes import PAD
from pgm.structure.ordering import Order, evaluate_order, find_order, postponed
from pgm.threads import Recent

#: One plan serves all evidence while a greedy order has at most this many entries. Beyond, the
#: tables are simplified by the evidence and planned afresh.
MAX_GENERAL_ENTRIES = 1 << 29
#: Pairwise products can need this many times fewer terms than the cliques have entries.
_BEST_SAVING = 2
#: A long search for an order takes about this long, and seldom saves more than this factor.
_SEARCH_SECONDS, _BEST_SEARCH = 1.0, 1e6
#: No time limit makes a tree of more entries worth building.
_MAX_ENTRIES = 1e17
#: A larger program is kept only by the engine that uses it.
_MAX_KEPT_BYTES, _MAX_KEPT_PROGRAMS = 1 << 26, 12
#: Plans over at most this many joint states and tables outlive their graph, for the next like it.
_SMALL_STATES, _SMALL_TABLES = 2.0**20, 256

_SMALL: Recent["Planner"] = Recent(128)
_ORDERS: Recent[Order] = Recent(16)


def planner_for(product: SumProduct) -> "Planner":
    """A planner, which for a small product is shared by all that have its structure."""
    if len(product.scopes) > _SMALL_TABLES or np.log2(product.sizes).sum() > np.log2(_SMALL_STATES):
        return Planner(product)
    return _SMALL.get(product.key, lambda: Planner(product))


class Planner:
    """Plans one sum of products, for any goal, pattern of zeros and number of rows at a time.

    Args:
        final: Whether the product is to be run as it is, however wide.
    """

    def __init__(self, product: SumProduct, final: bool = False) -> None:
        self.product, self._final = product, final
        self._programs: dict[Any, Program] = {}

    def _find_order(self, effort: float) -> Order:
        product = self.product
        scopes = np.where(product.shapes > 1, product.leaves, PAD)
        # Products that differ only in tables of one variable share their order.
        scopes = scopes[(scopes != PAD).sum(axis=1) > 1]
        if product.order is not None:
            return evaluate_order(product.sizes, scopes, product.order, product.kept)
        key = (product.sizes.tobytes(), scopes.tobytes(), len(scopes), product.kept, effort)
        order = _ORDERS.get(
            key, lambda: find_order(product.sizes, scopes, keep=product.kept, effort=effort)
        )
        if len(product.stages):
            staged = np.argsort(product.stages[order.variables], kind="stable")
            return order.graph.measure(order.variables[staged])
        return postponed(order, product.is_chosen) if len(product.summed) else order

    @cached_property
    def order(self) -> Order:
        return self._find_order(1.0)

    @cached_property
    def _greedy(self) -> Order:
        return self._find_order(0.0)

    @cached_property
    def greedy_entries(self) -> float:
        """The size of the junction tree before any search."""
        return self._greedy.entries

    def is_narrow(self, budget: Budget) -> bool:
        """Whether one plan serves all evidence."""
        return self._final or self.greedy_entries <= min(MAX_GENERAL_ENTRIES, budget.memory / 8)

    @cached_property
    def tree(self) -> Tree:
        return build_tree(self.product, self.order)

    def fitted(self, goal: Goal, budget: Budget) -> Fitted | None:
        """The tree within the budget, or the last one tried, or None if it is hopeless."""
        entries = self._order_for(budget).entries
        if entries > min(_BEST_SAVING * budget.time / SECONDS_PER_TERM, _MAX_ENTRIES):
            return None
        return fit_budget(self.tree, goal, budget)

    def _order_for(self, budget: Budget) -> Order:
        """The greedy one, where a search would take longer than the budget and could not help."""
        allowed = _BEST_SEARCH * budget.time / SECONDS_PER_TERM
        is_futile = budget.time < _SEARCH_SECONDS and self.greedy_entries > allowed
        return (
            self._greedy if is_futile and self.greedy_entries > MAX_GENERAL_ENTRIES else self.order
        )

    def refusal(self, fitted: Fitted | None, budget: Budget) -> BudgetError:
        order = self._order_for(budget)
        seconds = fitted.seconds if fitted else order.entries * SECONDS_PER_TERM
        return budget.refusal(order.entries, order.width, 8 * order.entries, seconds)

    def describe(self, name: Callable[[int], str], budget: Budget) -> Plan:
        order, fitted = self.order, self.fitted(Goal.MARGINALS, budget)
        if fitted is None or not fitted.fits:
            seconds = fitted.seconds if fitted else order.entries * SECONDS_PER_TERM
            return Plan(order, name, round(8 * order.entries), order.entries, seconds, fits=False)
        operations = fitted.branches * float(fitted.tree.terms.sum())
        cut = tuple(map(name, fitted.cut))
        return Plan(order, name, round(fitted.memory), operations, fitted.seconds, cut)

    def program(
        self, goal: Goal, budget: Budget, support: BoolArray | None = None, width: int = 1
    ) -> Program:
        """A program, as `compile_program` makes it. Refuses one that is over budget."""
        key = (goal, None if support is None else np.packbits(support).tobytes(), width)
        known = self._programs.get(key)
        if known and known.memory <= budget.memory / 2 and known.fitted.seconds <= budget.time:
            return known
        fitted = self.fitted(goal, budget)
        if fitted is None or not fitted.fits:
            raise self.refusal(fitted, budget)
        program = compile_program(fitted, goal, budget.memory, support, width)
        if not fitted.cut and not fitted.frugal and program.memory <= _MAX_KEPT_BYTES:
            self._programs = dict([*self._programs.items(), (key, program)][-_MAX_KEPT_PROGRAMS:])
        return program
