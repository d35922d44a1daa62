"""Cost shifting: it bounds the best assignment, rules out states, and guides a complete search."""

import math

import numpy as np

from pgm.arrays import BoolArray, FloatArray
from pgm.infer.anytime.problem import Problem
from pgm.infer.anytime.progress import Contest, Method
from pgm.kernels.anytime import cost_shifting as kernels
from pgm.scopes import ranges

_SECONDS_PER_STEP, _STEPS_PER_CALL = 5e-9, 4_000_000
#: A problem is replaced once this share of its states is ruled out, and its searches start again.
WORTHWHILE = 0.1
_MAX_SWEEPS, _ASPIRATION = 400, 0.25


class Dual:
    """The shifts and domains of one problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem, links, count = problem, problem.links, int(problem.starts[-1])
        self.arrays = kernels.Dual(
            np.zeros(links.places[-1]), ranges(0 * problem.sizes, problem.sizes),
            problem.sizes.copy(), np.empty(count, np.int64), np.zeros(count),
            np.empty((len(links.offsets), 2), np.int64), np.empty(problem.sizes.max()),
            np.zeros(problem.scopes.shape[1], np.int64), np.zeros(4, np.int64),
        )  # fmt: skip

    def copy(self) -> "Dual":
        other = Dual(self.problem)
        for new, old in zip(other.arrays, self.arrays, strict=True):
            new[...] = old
        return other

    @property
    def removed(self) -> int:
        return int(self.arrays.counters[kernels.REMOVED])

    def sweep(self, turn: int, slack: float) -> float:
        problem = self.problem
        return (
            kernels.sweep(problem.links, problem.logs, self.arrays, turn, slack) + problem.constant
        )

    def cost(self) -> float:
        """The nominal seconds since it was last asked."""
        counters = self.arrays.counters
        work, counters[kernels.WORK] = int(counters[kernels.WORK]), 0
        return work * _SECONDS_PER_STEP + 2e-5

    def allowed(self) -> BoolArray:
        starts, allowed = self.problem.starts, np.zeros(len(self.arrays.live), dtype=bool)
        places = ranges(starts[:-1], self.arrays.counts)
        allowed[starts[self.problem.owners[places]] + self.arrays.live[places]] = True
        return allowed


def consistent(problem: Problem) -> Problem | None:
    """The problem without the states that its zeros rule out, or None if they rule out all."""
    if not len(problem.sizes) or problem.logs.min() > -np.inf:
        return problem if problem.constant > -math.inf else None
    dual, removed = Dual(problem), -1
    for turn in range(_MAX_SWEEPS):
        if turn % 2 == 0 and removed == (removed := dual.removed):
            break
        if dual.sweep(turn % 2, math.inf) == -math.inf:
            return None
    smaller = problem.restricted(dual.allowed()) if dual.removed else problem
    return smaller if smaller.constant > -math.inf else None


def shrink(contest: Contest, smaller: Problem) -> None:
    """Go on with a problem that still holds every assignment that beats the best so far."""
    if len(smaller.sizes):
        contest.problem = smaller
    else:
        contest.offer_states(smaller, smaller.sizes)
        contest.limit(-math.inf)


def cost_shifting(contest: Contest) -> Method:
    """Tighten the bound, and search; start again whenever many states can be ruled out."""
    while True:
        problem, record = contest.problem, contest.lower
        dual, bounds = Dual(problem), [math.inf]
        for turn in range(_MAX_SWEEPS):
            bounds.append(dual.sweep(turn, bounds[-1] - contest.lower + contest.tie))
            contest.limit(bounds[-1])
            yield dual.cost()
            if turn > 10 and bounds[-10] - bounds[-1] < 2e-3 * (bounds[-1] - contest.lower):
                break
        if contest.problem is not problem:
            continue
        if dual.removed > WORTHWHILE * len(problem.states):
            shrink(contest, problem.shifted(dual.arrays.shifts).restricted(dual.allowed()))
            yield 1e-3 + 1e-7 * len(problem.logs)
            continue
        gap = bounds[-1] - max(record, contest.lower)
        hopeful = _aspiring(contest, dual.copy())
        for seconds in search(contest, dual):
            yield seconds + (0.0 if contest.closed else next(hopeful))
            if contest.problem is not problem or bounds[-1] - contest.lower < gap / 2:
                break


def _hardened(problem: Problem, floor: float) -> FloatArray:
    """The tables, with a zero for each entry that alone keeps an assignment below `floor`."""
    tops = problem.by_table(np.maximum, problem.logs)
    least = tops - (math.fsum(tops) + problem.constant - floor)
    return np.where(problem.logs < least.repeat(np.diff(problem.offsets)), -np.inf, problem.logs)


def _aspiring(contest: Contest, root: Dual) -> Method:
    """Searches for values near the bound alone, so that heavy costs propagate as zeros do."""
    while True:
        target = contest.upper - _ASPIRATION * min(contest.upper - contest.lower, 100.0)
        for seconds in search(contest, root.copy(), target=target):
            yield seconds
            if contest.lower >= target:
                break
        yield 1e-4


def search(
    contest: Contest, dual: Dual, first_only: bool = False, target: float = -math.inf
) -> Method:
    """Branch and bound, for values above `target`. With `first_only` it stops at any possible
    assignment, and sets no bound unless there is none.
    """
    problem, count = dual.problem, len(dual.problem.sizes)
    room = dual.arrays, np.empty((count, 3), np.int64), np.zeros(count)
    logs = problem.logs
    if not first_only:
        logs = _hardened(problem, max(contest.lower, target) - contest.tie)
    while not contest.closed and not (first_only and contest.best is not None):
        floor = (
            -math.inf if first_only else max(contest.lower + contest.tie, target) - problem.constant
        )
        outcome, ceiling = kernels.branch(problem.links, logs, *room, floor, _STEPS_PER_CALL)
        if outcome == kernels.FOUND:
            contest.offer_states(problem, dual.arrays.live[problem.starts[:-1]])
        if not first_only or ceiling == -math.inf:
            contest.limit(max(ceiling + problem.constant, target))
        yield dual.cost() + 1e-4
        if outcome == kernels.EXHAUSTED:
            return
