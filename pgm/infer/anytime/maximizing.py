"""The best assignment of all variables, or of some with the others summed out."""

import math
from collections.abc import Callable

import numpy as np

from pgm.arrays import BoolArray, IntArray
from pgm.infer.anytime.annealing import Annealer, annealing, cooling
from pgm.infer.anytime.branching import WORTHWHILE, Dual, cost_shifting, search, shrink
from pgm.infer.anytime.exact import order_in_time, order_of, overhead, partial_sum, planned
from pgm.infer.anytime.mini_buckets import (
    MAX_ENTRIES,
    MiniBuckets,
    growing_splits,
    laid_out,
    tightened,
    tighter_order,
)
from pgm.infer.anytime.neighbourhoods import neighbourhoods
from pgm.infer.anytime.problem import Problem
from pgm.infer.anytime.progress import Contest, Method, Progress
from pgm.kernels.anytime.mini_buckets import descend
from pgm.plan.budget import Budget
from pgm.plan.schedule import Goal
from pgm.structure.ordering import Order

#: An exact plan of so many seconds is run at once.
AT_ONCE = 0.1
_FIRST_LIMIT, _MAX_PASSES = 64, 12
_NODES_PER_CALL, _SECONDS_PER_NODE = 100_000, 1e-7


class Maximizing:
    """Runs the methods in turn. `summed` is by variable of the whole product."""

    def __init__(self, contest: Contest, summed: BoolArray) -> None:
        self.contest, self._summed = contest, summed
        self._is_marginal = bool(summed[contest.problem.variables].any())
        #: A bound on the assignments whose sum was too wide to be taken in full.
        self._unresolved = -math.inf

    def run(self, callback: Callable[[Progress], object] | None) -> None:
        contest, summed = self.contest, self._summed & self._is_marginal
        rngs = contest.rng.spawn(contest.threads + 1)
        methods = [(self._bounding(), 1.0), (neighbourhoods(contest, rngs[0], summed), 1.0)]
        if self._is_marginal:
            methods.append((self._projections(rngs[1]), 0.3))
            helpers = [neighbourhoods(contest, rng, summed) for rng in rngs[2:]]
        else:
            methods += [(cost_shifting(contest), 1.0), (annealing(contest, rngs[1]), 1.2)]
            helpers = [annealing(contest, rng) for rng in rngs[2:]]
        contest.run(self._opening(), methods, helpers, callback)

    def _opening(self) -> Method:
        contest, problem = self.contest, self.contest.problem
        summed = self._summed[problem.variables]
        tops = math.fsum(problem.by_table(np.maximum, problem.logs)) + problem.constant
        contest.limit(tops + float(np.log(problem.sizes[summed]).sum()))
        yield self._solve(problem, order_in_time(contest, problem, summed), AT_ONCE)
        states = yield from Annealer(problem, contest.rng).greedy()
        contest.offer_states(problem, states)
        if contest.best is None:
            yield next(search(contest, Dual(problem), first_only=True), 0.0)
        if self._is_marginal and contest.best is not None:
            yield self._evaluate(problem, problem.own_states(contest.best), -math.inf)

    def _solve(self, problem: Problem, order: Order, seconds: float) -> float:
        """Close the contest, if an exact plan takes no more than `seconds`. Returns the cost."""
        contest, summed = self.contest, self._summed[problem.variables]
        budget = Budget(0.75 * contest.memory, seconds)
        exact = planned(problem, order, Goal.CHOICES, budget, summed, contest.threads)
        if exact is not None:
            if (found := exact.best()) and self._is_marginal:
                contest.offer(found[0], problem.assignment(found[1]))
            elif found:
                contest.offer_states(problem, found[1])
            contest.limit(-math.inf)
        return overhead(problem)

    def _evaluate(self, problem: Problem, states: IntArray, bound: float) -> float:
        """Offer the maximized ones among `states`, whose value is within `bound`."""
        contest = self.contest
        if not self._is_marginal:
            contest.offer_states(problem, states)
            return 1e-4 + 1e-7 * len(problem.scopes)
        with contest.step("sum"):
            seconds = self._sum(problem, states, bound)
        # `is_exact` takes one more.
        contest.reserve = contest.durations["sum"]
        return seconds + overhead(problem)

    def _sum(self, problem: Problem, states: IntArray, bound: float) -> float:
        contest = self.contest
        part = problem.holding(states, self._summed[problem.variables][problem.owners])
        budget = Budget(contest.memory / 4, AT_ONCE + min(contest.spent, contest.left) / 4)
        if exact := planned(part, order_of(part), Goal.TOTAL, budget):
            value, seconds = exact.total(), exact.seconds + overhead(part)
        else:
            annealer, own = Annealer(part, contest.rng), part.own_states(problem.assignment(states))
            annealer.sweeps(own, own, np.zeros(4), math.inf)
            value, seconds = partial_sum(
                contest, part, own, -annealer.losses(own), Budget(budget.memory, 0.1)
            )
            self._unresolved = max(self._unresolved, bound)
        contest.offer(value, problem.assignment(states))
        return seconds

    def is_exact(self) -> bool:
        """Try to sum the best assignment's value in full, and say whether that worked."""
        contest, problem = self.contest, self.contest.whole
        if contest.closed or not self._is_marginal or contest.best is None:
            return True
        self._unresolved, contest.reserve = -math.inf, 0.0
        self._evaluate(problem, problem.own_states(contest.best), math.inf)
        return self._unresolved == -math.inf

    def _projections(self, rng: np.random.Generator) -> Method:
        """Candidates for marginal MAP, from good assignments of all the variables."""
        contest, problem, sweeps = self.contest, self.contest.problem, 30
        yield from search(contest, Dual(problem), first_only=True)
        annealer = Annealer(problem, rng)
        states = yield from annealer.greedy()
        while True:
            cold, hot = annealer.temperatures(states)
            states = yield from annealer.run(states, cooling(hot, cold, sweeps))
            yield self._evaluate(problem, states, -math.inf)
            sweeps = min(sweeps + sweeps // 4, 10_000)

    def _bounding(self) -> Method:
        """Ever larger mini-buckets, until an exact plan is as cheap as the work so far."""
        contest, limit = self.contest, _FIRST_LIMIT
        while True:
            problem = contest.problem
            summed, effort = self._summed[problem.variables], min(contest.spent / 16, 0.5)
            order = order_in_time(contest, problem, summed, effort)
            yield effort + self._solve(problem, order, self._patience())
            greedy = order_in_time(contest, problem, summed).variables
            steps = yield from tighter_order(contest, problem, summed, order.variables, greedy)
            for split in growing_splits(contest, problem, steps, limit, 0.7 * contest.memory):
                buckets = laid_out(contest, problem, split, summed)
                limit = max(_FIRST_LIMIT, int(buckets.buckets.targets.size) // 4)
                yield from self._level(buckets, is_last=False)
                del buckets
                if contest.problem is not problem:
                    break
                if contest.spent > 64 * effort and effort < 0.5:
                    limit = min(16 * limit, MAX_ENTRIES)
                    break
                yield self._solve(problem, order, self._patience())
            else:
                yield self._solve(problem, order, contest.left / 2)
                yield from self._level(laid_out(contest, problem, split, summed), is_last=True)
                if contest.problem is problem:
                    return

    def _patience(self) -> float:
        return min(AT_ONCE + 2 * self.contest.spent, self.contest.left / 2)

    def _level(self, buckets: MiniBuckets, is_last: bool) -> Method:
        contest, problem = self.contest, buckets.problem
        yield buckets.setup_seconds
        passes = yield from tightened(contest, buckets, _MAX_PASSES)
        allowance = math.inf if is_last else (buckets.setup_seconds + passes * buckets.pass_seconds)
        for seconds in self._search(buckets):
            yield seconds
            allowance -= seconds
            if allowance < 0 or contest.problem is not problem:
                break
        if self._is_marginal or contest.best is None or contest.problem is not problem:
            return
        yield from buckets.descend(np.ones(len(buckets.weights)))
        allowed = buckets.shortfalls() <= buckets.bound - contest.lower + 2 * contest.tie
        allowed[problem.starts[:-1] + problem.own_states(contest.best)] = True
        if allowed.mean() < 1 - WORTHWHILE and contest.problem is problem:
            shrink(contest, problem.restricted(allowed))

    def _search(self, buckets: MiniBuckets) -> Method:
        """Branch and bound along the order. Its first leaf is the bound's own decoding."""
        contest, problem = self.contest, buckets.problem
        states, cursor = np.zeros(len(problem.sizes), np.int64), np.zeros(2, np.int64)
        options, self._unresolved = np.zeros(len(problem.states) + 1), -math.inf
        steps = 4 * len(states)
        while cursor[0] >= 0:
            floor = contest.lower + contest.tie - buckets.bound
            value = descend(buckets.buckets, buckets.pool, states, options, cursor, floor, steps)
            seconds = steps * _SECONDS_PER_NODE + 2e-5
            if value > -math.inf:
                seconds = self._evaluate(problem, states, value + buckets.bound)
            else:
                steps = min(2 * steps, _NODES_PER_CALL)
            depth, first = cursor.tolist()
            size = problem.sizes[buckets.buckets.variables[-depth]] if depth > 0 else 1
            waiting = float(options[: first + size].max()) if depth >= 0 else -math.inf
            contest.limit(max(waiting + buckets.bound, self._unresolved))
            yield seconds
