"""log Z and marginals, by importance sampling from mini-buckets (Liu, Fisher and Ihler, 2015)."""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.infer.anytime.annealing import Annealer
from pgm.infer.anytime.branching import Dual, search
from pgm.infer.anytime.exact import order_in_time, overhead, partial_sum, planned
from pgm.infer.anytime.maximizing import AT_ONCE
from pgm.infer.anytime.mini_buckets import (
    MiniBuckets,
    growing_splits,
    laid_out,
    split_buckets,
    tightened,
    tighter_order,
)
from pgm.infer.anytime.progress import Contest, Method, Progress
from pgm.kernels.anytime.mini_buckets import draw
from pgm.plan.budget import Budget
from pgm.plan.schedule import Goal
from pgm.structure.ordering import Order
from pgm.threads import in_order

CONFIDENCE = 0.95
_FIRST_LIMIT, _MAX_PASSES, _ORDER_SECONDS = 1024, 6, 0.3
#: The largest mini-buckets that fit are tightened so many times more.
_MAX_ROUNDS = 30
_STATES_PER_BATCH, _SECONDS_PER_CLUSTER = 1 << 16, 6e-8
_KEPT_STATES, _KEPT_DRAWS = 1 << 22, 1 << 17
#: The mini-buckets' own marginals count as this many draws.
_PRIOR_DRAWS = 4.0


class Draws:
    """Sums of importance weights from one proposal, in units of exp(`scale`)."""

    def __init__(self, bound: float, states: int) -> None:
        self.bound, self.scale, self.count, self.batches = bound, -math.inf, 0, 0
        self.total, self.squares, self.by_state = 0.0, 0.0, np.zeros(states)
        #: Draws that are resampled by their weights, if any are wanted.
        self.kept: IntArray | None = None

    def added(
        self, logs: FloatArray, states: IntArray, keep: int, rng: np.random.Generator
    ) -> "Draws":
        """A new object, so that Ctrl-C leaves none half changed."""
        new = Draws(self.bound, len(self.by_state))
        new.count, new.batches = self.count + len(logs), self.batches + 1
        new.scale = max(self.scale, float(logs.max()))
        if new.scale > -math.inf:
            old, weights = math.exp(self.scale - new.scale), np.exp(logs - new.scale)
            new.total = old * self.total + float(weights.sum())
            new.squares = old * old * self.squares + float(weights @ weights)
            counts = np.bincount(states.ravel(), weights.repeat(states.shape[1]), len(new.by_state))
            new.by_state, new.kept = old * self.by_state + counts, self.kept
            if keep and (mass := weights.sum()):
                fresh = np.flatnonzero(rng.random(keep) * new.total <= mass)
                if new.kept is None:
                    new.kept = np.empty((keep, states.shape[1]), np.int64)
                new.kept[fresh] = states[rng.choice(len(states), len(fresh), p=weights / mass)]
        return new

    @property
    def effective(self) -> float:
        return self.total**2 / self.squares if self.total else 0.0

    @property
    def log_mean(self) -> float:
        return self.bound + self.scale + math.log(self.total / self.count)

    @property
    def error(self) -> float:
        """The standard error of `log_mean`."""
        return math.sqrt(max(1 / self.effective - 1 / self.count, 0.0))

    def probable_bound(self, risk: float) -> float:
        """The better of Markov's and the empirical Bernstein bound, wherever sampling stops.

        Running means are a reversed martingale, so the first holds for all of them at once. The
        second, for which no weight passes the upper bound, shares its risk among the batches.
        """
        level = math.log(4 * self.batches * (self.batches + 1) / risk)
        count = max(self.count - 1, 1)
        ceiling = math.exp(min(self.bound - self.log_mean, 700.0))
        loss = (
            self.error * math.sqrt(2 * level * self.count / count) + 7 * level * ceiling / 3 / count
        )
        return self.log_mean + math.log(max(risk / 2, 1 - loss))


class Summing:
    """Bounds on log Z, and estimates.

    Attributes:
        beliefs: By state, from the last mini-buckets or from an exact plan.
        draws: For each size of mini-buckets.
    """

    def __init__(self, contest: Contest, goal: Goal, keeps_draws: bool = False) -> None:
        self.contest, self._goal, self._problem = contest, goal, contest.problem
        self.beliefs: FloatArray = 1 / self._problem.sizes[self._problem.owners]
        self.draws: list[Draws] = []
        self._solved: Order | None = None
        room = min(_KEPT_STATES, contest.memory / 256) / max(len(self._problem.sizes), 1)
        self._keep = min(max(int(room), 64), _KEPT_DRAWS) * keeps_draws
        self._summed = np.ones(len(self._problem.sizes), dtype=bool)
        self._mode: tuple[float, IntArray] | None = None

    def run(self, callback: Callable[[Progress], object] | None) -> None:
        self.contest.run(self._opening(), [(self._growing(), 1.0)], [], callback)

    def best_draws(self) -> Draws | None:
        """Those of the largest effective number, where a later proposal wins a near tie."""
        ranked = [(d.effective * 1.5**n, n) for n, d in enumerate(self.draws) if d.total]
        return self.draws[max(ranked)[1]] if ranked else None

    def marginals(self) -> FloatArray:
        found, owners = self.beliefs, self._problem.owners
        if self.contest.closed and self._solved is None and self.contest.best is not None:
            # One assignment has all the weight.
            found = np.isin(self._problem.states, self.contest.best).astype(float)
        elif self._solved is None and (draws := self.best_draws()):
            found = _PRIOR_DRAWS * found + draws.by_state * (draws.effective / draws.total)
        return np.asarray(found / np.bincount(owners, found)[owners])

    def posterior_draws(self) -> IntArray:
        """(draws, variables) states of equal weight, once a possible assignment is known."""
        contest, problem, budget = (
            self.contest,
            self._problem,
            Budget(self.contest.memory, math.inf),
        )
        if self._solved and (exact := planned(problem, self._solved, Goal.CHOICES, budget)):
            return exact.draws(self._keep, contest.rng)
        if (draws := self.best_draws()) and draws.kept is not None:
            return draws.kept - problem.starts[:-1]
        assert contest.best is not None
        return problem.own_states(contest.best)[None]

    def try_exact(self) -> bool:
        """Whether an exact plan has given the answer, within half of the time."""
        contest, problem = self.contest, self._problem
        with contest.clock:
            for effort, seconds in ((0.0, AT_ONCE), (_ORDER_SECONDS, contest.left / 2)):
                if not contest.closed:
                    self._solve(order_in_time(contest, problem, None, effort), seconds)
        return contest.closed

    def _solve(self, order: Order, seconds: float) -> float:
        contest, problem = self.contest, self._problem
        budget = Budget(contest.memory, seconds)
        if exact := planned(problem, order, self._goal, budget, threads=contest.threads):
            if self._goal is Goal.TOTAL:
                value = exact.total()
            else:
                value, self.beliefs = exact.marginals()
            contest.offer(value, problem.settled)
            contest.limit(-math.inf)
            self._solved = order
        return overhead(problem)

    def _opening(self) -> Method:
        contest, problem = self.contest, self._problem
        order = order_in_time(contest, problem)
        yield self._solve(order, AT_ONCE)
        buckets = laid_out(
            contest, problem, split_buckets(problem, order.variables, 1), self._summed
        )
        yield from self._level(buckets, 0)
        if self._mode is None:
            yield next(search(contest, Dual(problem), first_only=True), 0.0)

    def _growing(self) -> Method:
        contest, problem, summed = self.contest, self._problem, self._summed
        searching = search(contest, Dual(problem), first_only=True)
        order = order_in_time(contest, problem, None, _ORDER_SECONDS)
        yield _ORDER_SECONDS + self._solve(order, min(1.0, contest.left / 2))
        greedy = order_in_time(contest, problem).variables
        steps = yield from tighter_order(contest, problem, summed, order.variables, greedy)
        buckets, pace, rounds = None, 0.0, _MAX_ROUNDS
        for split in growing_splits(contest, problem, steps, _FIRST_LIMIT, 0.8 * contest.memory):
            # What is left must do for a few passes, and for draws.
            if pace * split.entries > 0.6 * contest.left:
                rounds = 0
                break
            buckets = None
            yield self._solve(order, min(2 * contest.spent, contest.left / 2))
            started, buckets = contest.clock.seconds, laid_out(contest, problem, split, summed)
            yield from self._level(buckets, _MAX_PASSES)
            pace = (contest.clock.seconds - started) / split.entries
            yield sum(islice(searching, 4))
            yield self._raise_floor(0.01 + buckets.pass_seconds)
        if planned(problem, order, self._goal, Budget(contest.memory, contest.left / 2)):
            buckets = None
            yield self._solve(order, math.inf)
        if buckets is None:
            return
        reserve = contest.left / 2
        for _ in range(rounds):
            before = buckets.bound
            if contest.left < reserve + 4 * buckets.pass_seconds:
                break
            yield from buckets.tighten()
            contest.limit(buckets.bound)
            if before - buckets.bound < 0.05:
                break
        if rounds:
            self.draws.append(Draws(buckets.bound, len(self.beliefs)))
        while True:
            yield self._draw(buckets, is_final=True) + next(searching, 0.0)

    def _level(self, buckets: MiniBuckets, passes: int) -> Method:
        yield buckets.setup_seconds
        yield from tightened(self.contest, buckets, passes)
        yield from buckets.descend()
        self.beliefs = buckets.marginals() + 1e-300
        self.draws.append(Draws(buckets.bound, len(self.beliefs)))
        spent = 0.0
        while spent < (2 * buckets.pass_seconds if passes else 1e-9):
            spent += (seconds := self._draw(buckets, is_final=False))
            yield seconds

    def _draw(self, buckets: MiniBuckets, is_final: bool) -> float:
        """One batch on each thread. The last draws depend on the clock, so they move no bound."""
        contest, problem = self.contest, self._problem
        room = min(_STATES_PER_BATCH, max(contest.memory / 256 / contest.threads, 4096))
        count = max(int(room) // len(problem.sizes), 4)
        rngs = contest.rng.spawn(contest.threads)
        for states, losses in in_order(partial(_batch, buckets, count), rngs, contest.threads):
            self.draws[-1] = self.draws[-1].added(
                losses[:, 1], states + problem.starts[:-1], self._keep, rngs[0]
            )
            top = int(losses[:, 0].argmax())
            value = losses[top, 0] + buckets.bound
            if value > (self._mode[0] if self._mode else -math.inf):
                self._mode = value, states[top].copy()
                if not is_final or contest.best is None:
                    contest.offer_states(problem, states[top])
        return count * len(buckets.weights) * _SECONDS_PER_CLUSTER + 2e-4

    def _raise_floor(self, seconds: float) -> float:
        """Sum exactly over the likeliest states around a good assignment."""
        contest, problem = self.contest, self._problem
        if contest.best is None:
            return 0.0
        states = self._mode[1] if self._mode else problem.own_states(contest.best)
        Annealer(problem, contest.rng).sweeps(states.copy(), states, np.zeros(3), -math.inf)
        budget = Budget(contest.memory / 5, seconds)
        value, seconds = partial_sum(contest, problem, states, self.marginals(), budget)
        # By a margin that cannot close the contest, since this gives no marginals.
        contest.offer(value - 3 * contest.tie, problem.assignment(states))
        return seconds


def _batch(
    buckets: MiniBuckets, count: int, rng: np.random.Generator
) -> tuple[IntArray, FloatArray]:
    uniforms = rng.random((count, len(buckets.problem.sizes)))
    states, losses = np.zeros(uniforms.shape, np.int64), np.empty((count, 2))
    rows = np.empty(len(buckets.weights), np.int64)
    draw(buckets.buckets, buckets.pool, buckets.weights, uniforms, states, losses, rows)
    return states, losses
