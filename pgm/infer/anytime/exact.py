"""Hands a problem that is narrow enough to the planner."""

import math
from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.infer.anytime.problem import Problem
from pgm.infer.anytime.progress import Contest
from pgm.infer.exact.products import shifted_tables
from pgm.infer.exact.solver import Solver
from pgm.infer.exact.workspace import Workspace
from pgm.plan.budget import SECONDS_PER_TERM, Budget
from pgm.plan.planner import Planner
from pgm.plan.schedule import Goal
from pgm.plan.sum_product import SumProduct
from pgm.scopes import NONE
from pgm.structure.ordering import Order, find_order, postponed

_NO_VARYING = np.empty(0)
#: A term costs this many times more in logarithms.
_LOG_COST = 2


def order_of(problem: Problem, summed: BoolArray | None = None, seconds: float = 0.0) -> Order:
    """An order that starts with the `summed` variables, from a search of about so long."""
    sizes, scopes, known = problem.sizes, problem.scopes[len(problem.sizes) :], problem.orders
    order = greedy = known.get(None, lambda: find_order(sizes, scopes, effort=0))
    if seconds:
        usual = 2.0 if order.entries > 2.0**56 else min(3e-9 * order.entries, 12.0)
        order = find_order(sizes, scopes, effort=min(seconds / usual, 1.0))
    if summed is None or not summed.any():
        return order
    if np.array_equal(order.variables, greedy.variables):
        return known.get(summed.tobytes(), lambda: postponed(greedy, ~summed))
    return postponed(order, ~summed)


def order_in_time(
    contest: Contest, problem: Problem, summed: BoolArray | None = None, seconds: float = 0.0
) -> Order:
    """As `order_of`, but with no search if that, which repeats the greedy one, would be late."""
    if "orders" not in vars(problem):
        with contest.step("order"):
            order_of(problem, summed)
    fits = contest.left > seconds + 3 * contest.durations["order"]
    return order_of(problem, summed, seconds * fits)


def overhead(problem: Problem) -> float:
    """About how many seconds it takes to order and plan a problem."""
    return 2e-3 + 1e-5 * len(problem.scopes) + 5e-8 * len(problem.logs)


class Exact(NamedTuple):
    """A plan within its budget, which is expected to take so many `seconds`."""

    solver: Solver
    shift: float
    seconds: float

    def total(self) -> float:
        return float(self.solver.root(_NO_VARYING)[0]) + self.shift

    def marginals(self) -> tuple[float, FloatArray]:
        """log Z, and the probability of each state."""
        count = int(self.solver.planner.product.sizes.sum())
        log_z, found = self.solver.posteriors(Goal.MARGINALS, np.zeros(count))
        return log_z + self.shift, np.zeros(count) if found is None else found[:count]

    def draws(self, count: int, rng: np.random.Generator) -> IntArray:
        return self.solver.choose(_NO_VARYING, count, rng)[1]

    def best(self) -> tuple[float, IntArray] | None:
        """The largest value, and states that are right for the variables that are not summed."""
        if len(self.solver.planner.product.summed):
            ranked = self.solver.ranked(_NO_VARYING, 1)
            return (ranked[0][0] + self.shift, ranked[0][1]) if ranked else None
        value, states = self.solver.choose(_NO_VARYING, None, np.random.default_rng(0))
        return (value + self.shift, states[0]) if value > -math.inf else None


def planned(
    problem: Problem,
    order: Order,
    goal: Goal,
    budget: Budget,
    summed: BoolArray | None = None,
    threads: int = 1,
) -> Exact | None:
    """None if no plan along this order fits the budget."""
    cost = _LOG_COST if goal is Goal.CHOICES else 1
    if cost * order.entries * SECONDS_PER_TERM > budget.time:
        return None
    product = SumProduct(
        problem.sizes,
        problem.scopes,
        watched=np.arange(len(problem.sizes)) if goal is Goal.MARGINALS else NONE,
        summed=NONE if summed is None else np.flatnonzero(summed),
        order=order.variables,
    )
    planner = Planner(product, final=True)
    fitted = planner.fitted(goal, budget)
    if fitted is None or not fitted.fits or cost * fitted.seconds > budget.time:
        return None
    tables, shift = shifted_tables(product, problem.logs)
    solver = Solver(Workspace(budget, threads), planner, tables)
    return Exact(solver, shift + problem.constant, cost * fitted.seconds)


def partial_sum(
    contest: Contest, problem: Problem, states: IntArray, scores: FloatArray, budget: Budget
) -> tuple[float, float]:
    """A lower bound on log Z, and its cost: the exact sum over `states` and as many other states
    as the budget allows, those with the highest `scores` first.
    """
    others = np.ones(len(scores), dtype=bool)
    others[problem.starts[:-1] + states] = False
    ranked = np.flatnonzero(others)[np.argsort(-scores[others], kind="stable")]
    low, high, found, spent = 0, len(ranked) + 1, None, 0.0
    left = contest.left
    while high - low > max(low // 8, 1):
        # Stop unless as long is left as the last round took.
        before, left = left, contest.left
        if left < before - left:
            break
        middle, free = (low + high) // 2, np.zeros(len(scores), dtype=bool)
        free[ranked[:middle]] = True
        part = problem.holding(states, free)
        order, spent = order_of(part), spent + overhead(part) / 2
        if order.entries <= min(budget.time / SECONDS_PER_TERM / 4, budget.memory / 8):
            low, found = middle, (part, order)
        else:
            high = middle
    if found and (exact := planned(*found, Goal.TOTAL, budget)):
        return exact.total(), spent + exact.seconds
    return problem.value(states), spent
