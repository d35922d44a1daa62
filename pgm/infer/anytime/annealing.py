"""Good assignments, from annealing and from crossing its results."""

import math
from collections.abc import Generator

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.infer.anytime.problem import Problem
from pgm.infer.anytime.progress import Contest, Method
from pgm.kernels.anytime.annealing import anneal

_SECONDS_PER_STEP, _STEPS_PER_CALL = 5e-9, 8_000_000
_FIRST_SWEEPS, _GROWTH, _MAX_SWEEPS = 30, 1.25, 200_000
#: A reheat has this many times fewer sweeps, and aims to change this share of the variables.
_REHEATS, _CHANGED, _PATIENCE = 6, 0.2, 3


class Annealer:
    """Annealing on one problem, in which a zero is only a heavy cost."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self._rng, logs = problem, rng, problem.logs
        self._noise, is_zero = rng.gumbel(size=4096), logs == -np.inf
        if is_zero.any():
            tops = problem.by_table(np.maximum, logs).clip(-1e9)
            lows = np.minimum(problem.by_table(np.minimum, np.where(is_zero, np.inf, logs)), tops)
            floors = tops - 2 * (tops - lows).max() - 1
            logs = np.where(is_zero, floors.repeat(np.diff(problem.offsets)), logs)
        self._logs, self.fields = logs, np.empty(problem.starts[-1])
        self._entries = np.empty(len(problem.links.offsets), np.int64)

    def run(self, states: IntArray, temperatures: FloatArray) -> Generator[float, None, IntArray]:
        """Returns the best states on the way, taken to a local maximum."""
        best, record, done = states.copy(), -math.inf, 0
        count = _STEPS_PER_CALL // (len(self._logs) + 1) + 1
        while done < len(temperatures):
            record, work = self.sweeps(states, best, temperatures[done : done + count], record)
            done, count = done + count, min(4 * count, count * _STEPS_PER_CALL // work + 1)
            yield work * _SECONDS_PER_STEP + 2e-5
        self.sweeps(best, states, np.zeros(4), record)
        return best

    def sweeps(
        self, states: IntArray, best: IntArray, temperatures: FloatArray, record: float
    ) -> tuple[float, int]:
        seed, room = int(self._rng.integers(1 << 62)), (self.fields, self._entries)
        links, noise = self.problem.links, self._noise
        return anneal(links, self._logs, states, best, *room, temperatures, noise, seed, record)

    def losses(self, states: IntArray) -> FloatArray:
        """By state, what a change to it alone would cost."""
        self.sweeps(states, states, np.empty(0), math.inf)
        problem = self.problem
        return np.asarray(self.fields[problem.starts[:-1] + states][problem.owners] - self.fields)

    def greedy(self) -> Generator[float, None, IntArray]:
        return self.run(self._rng.integers(self.problem.sizes), np.zeros(4))

    def temperatures(self, states: IntArray) -> tuple[float, float]:
        """A cold and a hot one, which span the costs of leaving a local maximum."""
        losses, starts = self.losses(states), self.problem.starts[:-1]
        least = np.minimum.reduceat(np.where(losses > 1e-9, losses, np.inf), starts)
        least = least[least < np.inf]
        low, high = np.quantile(least, [0.1, 0.7]) if len(least) else (1.0, 1.0)
        return float(low) / 6, float(high)


def annealing(contest: Contest, rng: np.random.Generator) -> Method:
    """Ever longer runs from random starts, each crossed with the best of all.

    A run's result is then reheated a few times, just enough to change some separate patches, of
    which it keeps those that gain.
    """
    sweeps, annealer, warmth = float(_FIRST_SWEEPS), None, 0.3
    while True:
        problem = contest.problem
        if annealer is None or annealer.problem is not problem:
            annealer = Annealer(problem, rng)
            own = yield from annealer.greedy()
        cold, high = annealer.temperatures(own)
        hot, cost = high * math.exp(rng.uniform(-2.0, 0.0)), 1e-3 + 4e-7 * len(problem.scopes)
        own = yield from annealer.run(rng.integers(problem.sizes), cooling(hot, cold, int(sweeps)))
        for chosen in ("own", "best"):
            idle = 0
            while idle < _PATIENCE and contest.problem is problem:
                cooled = cooling(warmth * high, cold, int(sweeps) // _REHEATS + 10)
                found = yield from annealer.run(own.copy(), cooled)
                warmth = min(warmth * (1.1 if (found != own).mean() < _CHANGED else 0.85), 2.0)
                before, own = problem.value(own), crossed(problem, found, own)
                idle = 0 if problem.value(own) > before + contest.tie else idle + 1
                yield cost
            if chosen == "own" and contest.best is not None:
                own = crossed(problem, own, problem.own_states(contest.best))
            contest.offer_states(problem, own)
        sweeps = min(sweeps * _GROWTH if rng.random() < 300 / sweeps + 0.2 else sweeps, _MAX_SWEEPS)
        yield cost


def cooling(hot: float, cold: float, sweeps: int) -> FloatArray:
    return np.asarray(np.geomspace(hot, min(cold, hot / 4), sweeps))


def incidence(problem: Problem, among: BoolArray) -> sparse.csr_array:
    """Joins tables, which are numbered after the variables, to those of theirs that are `among`."""
    links, count = problem.links, len(problem.sizes)
    kept, size = among[links.variables], count + len(links.offsets)
    ends = links.variables[kept], links.tables[kept] + count
    return sparse.csr_array((np.ones(len(ends[0])), ends), shape=(size, size))


def crossed(problem: Problem, first: IntArray, second: IntArray) -> IntArray:
    """The better of two assignments on each connected part of where they differ."""
    count, parts = csgraph.connected_components(incidence(problem, first != second), directed=False)
    one, other = (np.bincount(parts, problem.terms(each), count) for each in (first, second))
    return np.where((one >= other)[parts[: len(first)]], first, second)
