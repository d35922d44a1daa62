"""Exact answers about one case of a discrete model."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.infer.machine import SAFE_LOG, Machine
from pgm.kernels import instructions as op
from pgm.kernels.query import answer
from pgm.plan.budget import SECONDS_PER_TERM, Budget
from pgm.plan.conditioning import Fitted, fit_budget
from pgm.plan.network import Network, Operand
from pgm.plan.plan import Plan
from pgm.plan.program import Program, compile_program
from pgm.plan.schedule import Descent
from pgm.plan.tables import Tables
from pgm.plan.tree import Tree, build_tree
from pgm.structure.ordering import Order, evaluate_order, find_order
from pgm.threads import in_order

#: A program up to this size runs in one call that Ctrl-C cannot interrupt.
_ONE_CALL_TERMS = 1 << 28
#: A larger buffer is freed after each query.
_MAX_IDLE_BYTES = 1 << 29
#: Pairwise products can need this many times fewer terms than the cliques have entries.
_BEST_SAVING = 30
_MAX_TASKS = 32


class Goal(Enum):
    JOINT = "log Z, and the joint posterior of the kept variables"
    MARGINALS = "every state's posterior"
    COUNTS = "every table entry's posterior"
    DERIVATIVES = "the derivative of log Z by every table entry"
    CHOICES = "assignments"


_DESCENTS = {Goal.JOINT: Descent.NONE, Goal.CHOICES: Descent.CHOICES}


class Branch(NamedTuple):
    """One joint state of the cut variables, and the flat numbers of the states that it leaves."""

    fixed: dict[int, int]
    states: IntArray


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
                np.flatnonzero(weights[offsets[variable] : offsets[variable + 1]]).tolist()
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

    def release(self) -> None:
        if self.program.memory > _MAX_IDLE_BYTES or self.cut:
            self.idle.clear()

    def solve(self, weights: FloatArray, threads: int, branch: Branch) -> tuple[float, Any]:
        """One branch's log Z, and its answer laid out as the whole answer is."""

        def work(machine: Machine, logs: FloatArray) -> tuple[float, Any]:
            log_z = machine.solve(logs, weights[branch.states], self.tables.log_bound, threads)
            if log_z == -np.inf:
                return log_z, None
            if self.goal is Goal.JOINT:
                return log_z, machine.joint()
            if self.goal is Goal.MARGINALS:
                marginals = np.zeros(len(weights))
                marginals[branch.states] = machine.marginals(self.offsets)
                return log_z, marginals
            read = machine.counts if self.goal is Goal.COUNTS else machine.derivatives
            return log_z, self._widened(read(len(logs) - 1), branch)

        log_z, found = self.with_machine(branch, work)
        return log_z + self.shift, found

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
    """Plans on demand and keeps its plans. Evidence is a weight for each state, at most 1."""

    def __init__(
        self,
        tables: Tables,
        budget: Budget,
        threads: int = 1,
        order: Sequence[int] | None = None,
        client: Any = None,
    ) -> None:
        self.tables, self._budget, self._threads = tables, budget, threads
        self._given_order, self._client = order, client
        self._trees: dict[tuple[int, ...], tuple[Order, Tree | None]] = {}
        self._tasks: dict[tuple[Goal, tuple[int, ...]], Task] = {}
        self._planning = threading.RLock()

    def _tree(self, kept: tuple[int, ...]) -> tuple[Order, Tree | None]:
        """The order and, unless it is hopeless, its tree."""
        with self._planning:
            if kept not in self._trees:
                sizes, scopes = np.array(self.tables.sizes, dtype=np.int64), self.tables.scopes
                if self._given_order is None:
                    order = find_order(sizes, scopes, keep=kept)
                else:
                    given = [variable for variable in self._given_order if variable not in kept]
                    order = evaluate_order(sizes, scopes, given, kept)
                tree = None
                if order.entries * SECONDS_PER_TERM <= min(_BEST_SAVING * self._budget.time, 1e8):
                    operands = [Operand(scope) for scope in scopes]
                    network = Network(self.tables.sizes, operands, range(len(sizes)), kept)
                    effort = float(self._given_order is None)
                    tree = build_tree(network, order.variables.tolist(), effort)
                self._trees[kept] = order, tree
            return self._trees[kept]

    def _fitted(self, goal: Goal, kept: tuple[int, ...]) -> Fitted | None:
        tree = self._tree(kept)[1]
        if tree is None:
            return None
        learns = goal in (Goal.COUNTS, Goal.DERIVATIVES)
        leaves = {
            tensor: leaf._replace(wanted=goal is Goal.MARGINALS if leaf.varying else learns)
            if leaf.varying or tensor < len(self.tables.logs)
            else leaf
            for tensor, leaf in tree.leaves.items()
        }
        descent = _DESCENTS.get(goal, Descent.ADJOINTS)
        return fit_budget(tree.with_leaves(leaves), descent, self._budget)

    def plan(self, names: Sequence[str]) -> Plan:
        order, fitted = self._tree(())[0], self._fitted(Goal.MARGINALS, ())
        if fitted is None or not fitted.fits:
            seconds = fitted.seconds if fitted else order.entries * SECONDS_PER_TERM
            return Plan(order, names, round(8 * order.entries), order.entries, seconds, fits=False)
        operations = fitted.branches * sum(fitted.tree.terms)
        cut = tuple(names[variable] for variable in fitted.cut)
        return Plan(order, names, round(fitted.memory), operations, fitted.seconds, cut)

    def _task(self, goal: Goal, kept: tuple[int, ...] = ()) -> Task:
        if task := self._tasks.get((goal, kept)):
            return task
        with self._planning:
            if (goal, kept) in self._tasks:
                return self._tasks[goal, kept]
            order, fitted = self._tree(kept)[0], self._fitted(goal, kept)
            if fitted is None or not fitted.fits:
                seconds = fitted.seconds if fitted else order.entries * SECONDS_PER_TERM
                raise self._budget.refusal(order.entries, order.width, 8 * order.entries, seconds)
            tree = fitted.tree
            if goal not in (Goal.DERIVATIVES, Goal.CHOICES):
                tree = tree.with_leaves(tree.leaves | self._with_supports(fitted))
            descent = _DESCENTS.get(goal, Descent.ADJOINTS)
            program = compile_program(tree, descent, self._budget.memory, frugal=fitted.frugal)
            if len(self._tasks) >= _MAX_TASKS:
                stale = next(key for key in self._tasks if key[1])
                del self._tasks[stale], self._trees[stale[1]]
            self._tasks[goal, kept] = Task(self.tables, goal, fitted, program)
            return self._tasks[goal, kept]

    def _with_supports(self, fitted: Fitted) -> dict[int, Operand]:
        leaves = {}
        for tensor, (scope, table) in enumerate(
            zip(self.tables.scopes, self.tables.logs, strict=True)
        ):
            if table.min() == -np.inf:
                cut = tuple(axis for axis, variable in enumerate(scope) if variable in fitted.cut)
                support = np.asarray((table > -np.inf).any(axis=cut))
                leaves[tensor] = fitted.tree.leaves[tensor]._replace(support=support)
        return leaves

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
        total, mean = -np.inf, None
        work = partial(task.solve, weights)
        for log_z, found in self._over_branches(task, work, task.branches(weights)):
            if found is not None:
                joined = float(np.logaddexp(total, log_z))
                found *= math.exp(log_z - joined)
                mean = found if mean is None else mean * math.exp(total - joined) + found
                total = joined
        task.release()
        return total, mean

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
        task.release()
        total = found[0][0] if total is None else total
        states = np.concatenate([states for _, states in found])
        return total, None if total == -np.inf else rng.permutation(states) if task.cut else states


def _normalized(logs: FloatArray) -> FloatArray:
    weights = np.exp(logs - logs.max())
    return np.asarray(weights / weights.sum())
