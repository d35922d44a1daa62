"""Plans single cases, and keeps the plans for every model of the same graph."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from pgm.plan.budget import SECONDS_PER_TERM, Budget
from pgm.plan.conditioning import Fitted, fit_budget
from pgm.plan.network import Network, Operand
from pgm.plan.plan import Plan
from pgm.plan.program import Program, compile_program
from pgm.plan.schedule import Descent
from pgm.plan.tables import Tables
from pgm.plan.tree import Tree, build_tree
from pgm.structure.ordering import Order, evaluate_order, find_order
from pgm.threads import Recent

#: Pairwise products can need this many times fewer terms than the cliques have entries.
_BEST_SAVING = 2
#: No time limit makes a tree of more entries worth building.
_MAX_ENTRIES = 1e17
#: A larger program is kept only by the engine that uses it.
_MAX_SHARED_BYTES = 1 << 26


class Goal(Enum):
    JOINT = "log Z, and the joint posterior of the kept variables"
    MARGINALS = "every state's posterior"
    COUNTS = "every table entry's posterior"
    DERIVATIVES = "the derivative of log Z by every table entry"
    CHOICES = "assignments"

    @property
    def descent(self) -> Descent:
        return {Goal.JOINT: Descent.NONE, Goal.CHOICES: Descent.CHOICES}.get(self, Descent.ADJOINTS)


class Planner:
    """Plans for tables of these shapes, by goal, kept variables and pattern of zeros."""

    def __init__(self, tables: Tables, order: Sequence[int] | None = None) -> None:
        self._sizes, self._scopes, self._given_order = tables.sizes, tables.scopes, order
        self._orders: Recent[Order] = Recent(32)
        self._trees: Recent[Tree] = Recent(8)
        self._programs: dict[Any, tuple[Fitted, Program]] = {}

    def order(self, kept: tuple[int, ...] = (), effort: float = 1.0) -> Order:
        def find() -> Order:
            sizes = np.array(self._sizes, dtype=np.int64)
            if self._given_order is None:
                return find_order(sizes, self._scopes, keep=kept, effort=effort)
            given = [variable for variable in self._given_order if variable not in kept]
            return evaluate_order(sizes, self._scopes, given, kept)

        return self._orders.get((kept, effort), find)

    def _fitted(self, goal: Goal, kept: tuple[int, ...], budget: Budget) -> Fitted | None:
        """The tree within the budget, or the last one tried, or None if it is hopeless."""
        order = self.order(kept)
        if order.entries > min(_BEST_SAVING * budget.time / SECONDS_PER_TERM, _MAX_ENTRIES):
            return None

        def build() -> Tree:
            operands = [Operand(scope) for scope in self._scopes]
            network = Network(self._sizes, operands, range(len(self._sizes)), kept)
            return build_tree(network, order.variables.tolist(), float(self._given_order is None))

        tree, changed = self._trees.get(kept, build), {}
        if goal is not Goal.MARGINALS:
            changed = {
                t: leaf._replace(wanted=False) for t, leaf in tree.leaves.items() if leaf.wanted
            }
        if goal in (Goal.COUNTS, Goal.DERIVATIVES):
            changed |= {t: Operand(scope, wanted=True) for t, scope in enumerate(self._scopes)}
        return fit_budget(tree.with_leaves(tree.leaves | changed), goal.descent, budget)

    def describe(self, names: Sequence[str], budget: Budget) -> Plan:
        order, fitted = self.order(), self._fitted(Goal.MARGINALS, (), budget)
        if fitted is None or not fitted.fits:
            seconds = fitted.seconds if fitted else order.entries * SECONDS_PER_TERM
            return Plan(order, names, round(8 * order.entries), order.entries, seconds, fits=False)
        operations = fitted.branches * sum(fitted.tree.terms)
        cut = tuple(names[variable] for variable in fitted.cut)
        return Plan(order, names, round(fitted.memory), operations, fitted.seconds, cut)

    def program(
        self, tables: Tables, goal: Goal, kept: tuple[int, ...], budget: Budget
    ) -> tuple[Fitted, Program]:
        """The program for these very tables. Refuses one that is over budget."""
        drops_zeros = goal not in (Goal.DERIVATIVES, Goal.CHOICES)
        key = (goal, kept, tables.zeros if drops_zeros else b"")
        known = self._programs.get(key)
        if known and known[1].memory <= budget.memory / 2 and known[0].seconds <= budget.time:
            return known
        order, fitted = self.order(kept), self._fitted(goal, kept, budget)
        if fitted is None or not fitted.fits:
            seconds = fitted.seconds if fitted else order.entries * SECONDS_PER_TERM
            raise budget.refusal(order.entries, order.width, 8 * order.entries, seconds)
        tree = fitted.tree
        if drops_zeros:
            tree = tree.with_leaves(tree.leaves | _with_supports(tables, fitted))
        program = compile_program(tree, goal.descent, budget.memory, frugal=fitted.frugal)
        if not fitted.cut and not fitted.frugal and program.memory <= _MAX_SHARED_BYTES:
            self._programs = {**dict([*self._programs.items()][-7:]), key: (fitted, program)}
        return fitted, program


def _with_supports(tables: Tables, fitted: Fitted) -> dict[int, Operand]:
    leaves = {}
    for tensor, (scope, table) in enumerate(zip(tables.scopes, tables.logs, strict=True)):
        if table.min() == -np.inf:
            cut = tuple(axis for axis, variable in enumerate(scope) if variable in fitted.cut)
            support = np.asarray((table > -np.inf).any(axis=cut))
            leaves[tensor] = fitted.tree.leaves[tensor]._replace(support=support)
    return leaves
