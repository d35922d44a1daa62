"""Exact answers about one case of a discrete model."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.infer.machine import SAFE_LOG, Machine
from pgm.kernels import instructions as op
from pgm.kernels.query import answer
from pgm.plan.budget import Budget
from pgm.plan.conditioning import Fitted
from pgm.plan.planner import Goal, Planner
from pgm.plan.program import Program
from pgm.plan.tables import Tables
from pgm.threads import Recent, in_order

#: A program up to this size runs in one call that Ctrl-C cannot interrupt.
_ONE_CALL_TERMS = 1 << 28
#: A buffer is kept for the next query up to this share of the budget, and this size.
_IDLE_SHARE, _MAX_IDLE_BYTES = 1 / 8, 1 << 29


class Branch(NamedTuple):
    """One joint state of the cut variables, and the flat numbers of the states that it leaves."""

    fixed: dict[int, int]
    states: IntArray


class Share(NamedTuple):
    """What a branch adds to Z, and to Z times the answer: `values * exp(log_scale)`."""

    log_z: float
    log_scale: float
    values: FloatArray | None


class Task:
    """A compiled program, with the buffers that are idle."""

    def __init__(self, tables: Tables, goal: Goal, fitted: Fitted, program: Program) -> None:
        self.tables, self.goal, self.program, self.cut = tables, goal, program, fitted.cut
        self.offsets = np.cumsum([0, *fitted.tree.network.sizes])
        self.shift = math.fsum(tables.shifts)
        self.logs = None if self.cut else tables.flat({})
        self.idle: list[Machine] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "idle": []}

    def branches(self, weights: FloatArray) -> list[Branch]:
        offsets = self.tables.offsets
        others = np.ones(offsets[-1], dtype=bool)
        options = []
        for variable in self.cut:
            others[offsets[variable] : offsets[variable + 1]] = False
            options.append(
                np.flatnonzero(
                    weights[offsets[variable] : offsets[variable + 1]] > -np.inf
                ).tolist()
            )
        found = []
        for joint in itertools.product(*options):
            chosen = others.copy()
            chosen[[offsets[v] + state for v, state in zip(self.cut, joint, strict=True)]] = True
            found.append(Branch(dict(zip(self.cut, joint, strict=True)), np.flatnonzero(chosen)))
        return found

    def with_machine(self, branch: Branch, work: Callable[[Machine, FloatArray], Any]) -> Any:
        machine = self.take()
        result = work(machine, self.tables.flat(branch.fixed) if self.logs is None else self.logs)
        self.idle.append(machine)
        return result

    def take(self) -> Machine:
        try:
            return self.idle.pop()
        except IndexError:
            return Machine(self.program)

    def release(self, budget: Budget) -> None:
        # There can be many joints, but only one task of each other kind.
        share = 1 / 32 if self.goal is Goal.JOINT else 1
        if self.program.memory > share * min(_IDLE_SHARE * budget.memory, _MAX_IDLE_BYTES):
            self.idle.clear()

    def solve(self, weights: FloatArray, threads: int, branch: Branch) -> Share:
        """One branch's share, laid out as the whole answer is."""

        def work(machine: Machine, logs: FloatArray) -> Share:
            own = weights[branch.states]
            log_z = machine.solve(logs, own, self.tables.log_bound, threads)
            if log_z == -np.inf and self.goal is Goal.DERIVATIVES and self.cut:
                scale, slopes = machine.derivatives_at_zero(logs, own, threads)
                return Share(log_z, scale, self._widened(slopes, branch))
            if log_z == -np.inf:
                return Share(log_z, log_z, None)
            if self.goal is Goal.JOINT:
                return Share(log_z, log_z, machine.joint())
            if self.goal is Goal.MARGINALS:
                marginals = np.zeros(len(weights))
                marginals[branch.states] = machine.marginals(self.offsets)
                return Share(log_z, log_z, marginals)
            read = machine.counts if self.goal is Goal.COUNTS else machine.derivatives
            return Share(log_z, log_z, self._widened(read(len(logs) - 1), branch))

        share: Share = self.with_machine(branch, work)
        return share

    def _widened(self, flat: FloatArray, branch: Branch) -> FloatArray:
        if not self.cut:
            return flat
        masks = [np.zeros(table.shape, dtype=bool) for table in self.tables.logs]
        for mask, scope in zip(masks, self.tables.scopes, strict=True):
            mask[tuple(branch.fixed.get(variable, slice(None)) for variable in scope)] = True
        reached = np.concatenate(masks, axis=None)
        whole = np.zeros(len(reached))
        whole[reached] = flat
        return whole

    def ascend(self, weights: FloatArray, algebra: int, threads: int, branch: Branch) -> float:
        def work(machine: Machine, logs: FloatArray) -> float:
            return machine.ascend(logs, weights[branch.states], algebra, threads)[0] + self.shift

        return float(self.with_machine(branch, work))


class Solver:
    """Runs plans on one model's tables. Evidence is a log weight for each state, at most 0."""

    def __init__(
        self, tables: Tables, planner: Planner, budget: Budget, threads: int, client: Any
    ) -> None:
        self.tables, self.planner = tables, planner
        self._budget, self._threads, self._client = budget, threads, client
        self._tasks: Recent[Task] = Recent(32)

    def _task(self, goal: Goal, kept: tuple[int, ...] = ()) -> Task:
        def make() -> Task:
            plan = self.planner.program(self.tables, goal, kept, self._budget)
            return Task(self.tables, goal, *plan)

        return self._tasks.get((goal, kept), make)

    def _over_branches(
        self, task: Task, work: Callable[..., Any], branches: list[Branch]
    ) -> Iterator[Any]:
        """`work(threads, branch)` for each branch, in order."""
        if self._client is not None and len(branches) > 1:
            from pgm.infer.cluster import run_all

            return iter(run_all(self._client, partial(work, 1), branches))
        if (
            len(branches) >= self._threads
            and self._threads * task.program.memory <= self._budget.memory
        ):
            return in_order(partial(work, 1), branches, self._threads)
        return (work(self._threads, branch) for branch in branches)

    def solve(
        self, goal: Goal, weights: FloatArray, kept: tuple[int, ...] = ()
    ) -> tuple[float, Any]:
        """log Z and the goal's answer, which is None if Z is zero."""
        task = self._task(goal, kept)
        total, scale, summed = -np.inf, -np.inf, 0.0
        work = partial(task.solve, weights)
        for share in self._over_branches(task, work, task.branches(weights)):
            total = float(np.logaddexp(total, share.log_z))
            if share.log_scale > -np.inf:
                before, scale = scale, max(scale, share.log_scale)
                summed *= math.exp(before - scale)
                summed += share.values * math.exp(share.log_scale - scale)
        task.release(self._budget)
        return total + task.shift, None if total == -np.inf else summed * np.exp(scale - total)

    @cached_property
    def quick(self) -> Callable[[FloatArray], float]:
        """Marginals in place, as `pgm.kernels.query.answer`. NaN means: call `solve` instead."""
        task = self._task(Goal.MARGINALS)
        program, logs, idle, shift = task.program, task.logs, task.idle, task.shift
        small = not program.matrices and program.terms.sum() <= _ONE_CALL_TERMS
        if logs is None or not small or self.tables.log_bound > -SAFE_LOG / 2:
            return lambda states: math.nan
        code, pool, header, offsets = program.code, program.pool, program.header, task.offsets
        least = math.exp(SAFE_LOG + self.tables.log_bound)

        def run(states: FloatArray) -> float:
            machine = task.take()
            machine.load(logs, op.PLAIN)
            log_z = answer(code, pool, header, offsets, machine.buffer, states, least)
            idle.append(machine)
            return log_z + shift

        return run

    def choose(
        self, weights: FloatArray, draws: int | None, rng: np.random.Generator
    ) -> tuple[float, IntArray | None]:
        """log Z and (draws, variables) posterior draws; or, if `draws` is None, the best one."""
        task, algebra = self._task(Goal.CHOICES), op.MAX if draws is None else op.LOG
        branches = task.branches(weights)
        shares, total = np.array([1 if draws is None else draws] * len(branches)), None
        if len(branches) != 1:
            work = partial(task.ascend, weights, algebra)
            logs = np.array([*self._over_branches(task, work, branches)])
            total = float(
                (np.maximum if draws is None else np.logaddexp).reduce(logs, initial=-np.inf)
            )
            if total == -np.inf:
                return total, None
            best = np.arange(len(logs)) == logs.argmax()
            shares = best if draws is None else rng.multinomial(draws, _normalized(logs))

        def trace(branch: Branch, count: int, machine: Machine, logs: FloatArray) -> Any:
            log_z = machine.ascend(logs, weights[branch.states], algebra, self._threads)[0]
            states = machine.choose(count, len(self.tables.sizes), rng)
            states[:, list(branch.fixed)] = list(branch.fixed.values())
            return log_z + task.shift, states

        found = [
            task.with_machine(branch, partial(trace, branch, int(count)))
            for branch, count in zip(branches, shares, strict=True)
            if count
        ]
        task.release(self._budget)
        total = found[0][0] if total is None else total
        states = np.concatenate([states for _, states in found])
        return total, None if total == -np.inf else rng.permutation(states) if task.cut else states


def _normalized(logs: FloatArray) -> FloatArray:
    weights = np.exp(logs - logs.max())
    return np.asarray(weights / weights.sum())
