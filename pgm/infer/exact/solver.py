"""Solves one row of any size, by conditioning and simplifying where the budget needs that."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.infer.exact.machine import Branch, Machine
from pgm.infer.exact.workspace import Workspace
from pgm.infer.workers import run_all
from pgm.kernels.discrete import instructions as op
from pgm.lower.step import FixedTables
from pgm.plan.planner import Planner
from pgm.plan.program import Program
from pgm.plan.schedule import Goal
from pgm.plan.simplify import Simplified, simplified
from pgm.scopes import NONE, at, bounds
from pgm.threads import in_order

#: With no evidence and no zeros, simplifying would only delay the refusal of such a tree.
_HOPELESS = 2.0**100

#: The log probability of an assignment, and each variable's state in it.
Ranked = tuple[float, IntArray]


class Solver:
    """A sum of products with its fixed tables. Each method takes the varying input, in logs.

    Args:
        threads: For branches and large products.
    """

    def __init__(
        self,
        workspace: Workspace,
        planner: Planner,
        tables: FixedTables,
        phase: int = 0,
        threads: int | None = None,
    ) -> None:
        self._workspace, self.planner, self._tables = workspace, planner, tables
        self._logs, self._threads = tables.phases[phase], threads or workspace.threads

    def _program(self, goal: Goal, drops_zeros: bool = True) -> Program:
        return self._workspace.program(self.planner, goal, self._tables if drops_zeros else None)

    def _shifted(self, varying: FloatArray) -> tuple[FloatArray, float]:
        """The input with no entry above zero, and what was subtracted from it."""
        product = self.planner.product
        if not len(varying):
            return varying, 0.0
        tops = np.maximum.reduceat(varying, product.offsets[product.is_varying])
        if not tops.any():
            return varying, 0.0
        tops[tops == -np.inf] = 0.0
        return varying - tops.repeat(product.entries[product.is_varying]), math.fsum(tops)

    def _branches(self, program: Program, varying: FloatArray) -> list[Branch]:
        """The joint states of the cut variables that their indicators allow."""
        product, options = program.product, list[Any]()
        for variable in program.fitted.cut:
            weights = np.zeros(product.sizes[variable])
            for number in np.flatnonzero(product.watched == variable):
                weights = varying[product.states[number] : product.states[number + 1]]
            options.append(np.flatnonzero(weights > -np.inf).tolist())
        return list(itertools.product(*options))

    def _each(
        self,
        program: Program,
        varying: FloatArray,
        work: Callable[[Machine], Any],
        branches: list[Branch] | None = None,
    ) -> Iterator[Any]:
        """`work` on a machine that is set to each branch, in order."""
        workspace, threads = self._workspace, self._threads
        branches = self._branches(program, varying) if branches is None else branches
        run = partial(_on_branch, program, self._logs, varying, work)
        if workspace.client is not None and len(branches) > 1:
            yield from run_all(workspace.client, partial(run, [], 1), branches)
        elif len(branches) >= threads and threads * program.memory <= workspace.budget.memory:
            yield from in_order(partial(run, workspace.idle(program), 1), branches, threads)
        else:
            yield from map(partial(run, workspace.idle(program), threads), branches)
        workspace.trim()

    def simplified(
        self, varying: FloatArray, split: bool = True
    ) -> "tuple[Solver, Simplified | None] | None":
        """The solver that suits this evidence, and how its product follows from this one.

        None if the evidence is plainly impossible.
        """
        planner, workspace, product = self.planner, self._workspace, self.planner.product
        if planner.is_narrow(workspace.budget) or product.kept:
            return self, None
        allowed = varying[product.states[0] : product.states[-1]] > -np.inf
        if planner.greedy_entries > _HOPELESS and allowed.all() and self._tables.support is None:
            return self, None

        def make() -> tuple[Planner, FixedTables, Simplified] | None:
            if (small := simplified(product, self._logs, allowed, split)) is None:
                return None
            bound = min(self._tables.log_bound + small.loosened, np.log(small.product.sizes).sum())
            tables = FixedTables(small.logs[None], None, bound)
            known = workspace.kept.get(
                small.product.key, lambda: Planner(small.product, final=True)
            )
            return known, tables, small

        key = (planner, self._tables, id(self._logs), allowed.tobytes(), split)
        found = workspace.kept.get(key, make)
        return found and (Solver(workspace, found[0], found[1], 0, self._threads), found[2])

    def root(self, varying: FloatArray, goal: Goal = Goal.TOTAL, algebra: int = -1) -> FloatArray:
        """The log of the result, over the kept variables, in `algebra` or else the cheapest.

        In MAX it is an upper bound, unless the goal is CHOICES and the sums come first.
        """
        product, found = self.planner.product, self.simplified(varying)
        total = np.full(math.prod(product.sizes[list(product.kept)].tolist()), -np.inf)
        if found is None:
            return total
        if found[1] is not None:
            return found[0].root(varying[found[1].varying], goal, algebra) + found[1].shift
        varying, shift = self._shifted(varying)
        join = np.maximum if algebra == op.MAX and goal is Goal.CHOICES else np.logaddexp
        bound = np.inf if product.kept else self._tables.log_bound
        for share in self._each(self._program(goal), varying, partial(_root, algebra, bound)):
            total = join(total, share)
        return total + shift

    def posteriors(
        self, goal: Goal, varying: FloatArray, derivatives: bool = False
    ) -> tuple[float, FloatArray | None]:
        """log Z, and `Machine.posteriors` unless Z is zero."""
        found = (self, None) if derivatives else self.simplified(varying, goal is not Goal.COUNTS)
        if found is None:
            return -np.inf, None
        if (small := found[1]) is not None:
            log_z, own = found[0].posteriors(goal, varying[small.varying])
            if own is None:
                return log_z, None
            whole, places = np.zeros(len(varying) + len(self._logs)), small.varying
            if goal is Goal.COUNTS:
                places = np.concatenate([places, small.fixed + len(varying)])
            whole[places] = own[: len(places)]
            return log_z + small.shift, whole
        varying, shift = self._shifted(varying)
        program, bound = self._program(goal, not derivatives), self._tables.log_bound
        total, scale, summed = -np.inf, -np.inf, np.zeros(1)
        for log_z, log_scale, share in self._each(
            program, varying, partial(_posteriors, bound, derivatives)
        ):
            total = float(np.logaddexp(total, log_z))
            if log_scale > scale:
                scale, log_scale, summed, share = log_scale, scale, share, summed
            if log_scale > -np.inf:
                summed += share * math.exp(log_scale - scale)
        if total == -np.inf:
            return total, None
        return total + shift, summed if scale == total else summed * np.exp(scale - total)

    def choose(
        self, varying: FloatArray, draws: int | None, rng: np.random.Generator
    ) -> tuple[float, IntArray]:
        """log Z and (draws, variables) posterior draws; or, if `draws` is None, the best one.

        The states mean nothing if Z is zero.
        """
        count, algebra = (1, op.MAX) if draws is None else (draws, op.LOG)
        nothing = -np.inf, np.zeros((count, len(self.planner.product.sizes)), dtype=np.int64)
        if (found := self.simplified(varying)) is None:
            return nothing
        if (small := found[1]) is not None:
            log_z, states = found[0].choose(varying[small.varying], draws, rng)
            return log_z + small.shift, _widened(small, states)
        (varying, shift), program = self._shifted(varying), self._program(Goal.CHOICES)
        branches, shares, total = self._branches(program, varying), [count], None
        if len(branches) != 1:
            logs = np.array([*self._each(program, varying, partial(_root, algebra, 0.0))]).ravel()
            join = np.maximum if draws is None else np.logaddexp
            if (total := float(join.reduce(logs, initial=-np.inf))) == -np.inf:
                return nothing
            chances = (
                np.arange(len(logs)) == logs.argmax() if draws is None else np.exp(logs - total)
            )
            shares = rng.multinomial(count, chances / chances.sum()).tolist()

        def trace(share: int, machine: Machine) -> tuple[float, IntArray]:
            return machine.ascend(algebra)[0], machine.choose(share, rng)

        traced = [
            each
            for branch, share in zip(branches, shares, strict=True)
            if share
            for each in self._each(program, varying, partial(trace, share), [branch])
        ]
        states = np.concatenate([states for _, states in traced])
        total = traced[0][0] if total is None else total
        return total + shift, rng.permutation(states) if len(traced) > 1 else states

    def options(
        self, varying: FloatArray, read: Callable[[list[int], FloatArray], None]
    ) -> FloatArray:
        """As `root`, for a product with stages. `read` is given each of `Machine.options`."""

        def work(machine: Machine) -> FloatArray:
            root = _root(op.MAX, 0.0, machine)
            for each in machine.options():
                read(*each)
            return root

        varying, shift = self._shifted(varying)
        (root,) = self._each(self._program(Goal.CHOICES, drops_zeros=False), varying, work)
        return np.asarray(root + shift)

    def ranked(self, varying: FloatArray, count: int) -> list[Ranked]:
        """Up to `count` possible assignments of the chosen variables, the best first."""
        if (found := self.simplified(varying)) is None:
            return []
        if (small := found[1]) is not None:
            own = found[0].ranked(varying[small.varying], count)
            return [(value + small.shift, _widened(small, states)) for value, states in own]
        varying, shift = self._shifted(varying)
        best: list[Ranked] = []
        for more in self._each(self._program(Goal.CHOICES), varying, partial(_best_first, count)):
            best = heapq.nlargest(count, best + more, key=lambda each: each[0])
        return [(value + shift, states) for value, states in best]


def _on_branch(
    program: Program,
    logs: FloatArray,
    varying: FloatArray,
    work: Callable[[Machine], Any],
    idle: list[Machine],
    threads: int,
    branch: Branch,
) -> Any:
    try:
        machine = idle.pop()
    except IndexError:
        machine = Machine(program)
    machine.logs, machine.varying, machine.branch, machine.threads = logs, varying, branch, threads
    result = work(machine)
    idle.append(machine)
    return result


def _root(algebra: int, log_bound: float, machine: Machine) -> FloatArray:
    if algebra < 0:
        machine.solve(log_bound)
    else:
        machine.ascend(algebra)
    return machine.log_root()


def _posteriors(log_bound: float, derivatives: bool, machine: Machine) -> tuple[float, float, Any]:
    """What a branch adds to Z, and to Z times the answer: a log scale, and values."""
    log_z = machine.solve(log_bound)
    if log_z > -np.inf:
        return log_z, log_z, machine.posteriors(derivatives)
    if derivatives and machine.branch:
        return log_z, *machine.derivatives_at_zero()
    return log_z, log_z, None


def _best_first(count: int, machine: Machine) -> list[Ranked]:
    """The messages give the exact loss from taking another option at any choice on the way down.

    So each assignment is an earlier one up to such a turn, and then the best way on.
    """
    tree, top, found = machine.program.fitted.tree, machine.ascend(op.MAX)[0], list[Ranked]()
    options = at(tree.sizes, tree.eliminated[tree.chooses][::-1], 1).prod(axis=1)
    ends, arrival = bounds(np.append(1, options)), itertools.count()
    losses = np.empty(ends[-1])
    # The negated value, a tie-breaker, the turns to follow, how many, and the one to take then.
    waiting = [(-top, next(arrival), NONE, 0, 0)] if top > -np.inf else []
    while waiting and len(found) < count:
        cost, _, earlier, depth, option = heapq.heappop(waiting)
        turns = np.full(len(ends) - 1, -1)
        turns[:depth], turns[depth] = earlier[:depth], option
        found.append((-cost, machine.follow(turns, losses)))
        losses[: ends[depth + 1]] = losses[ends[:-1] + turns] = np.inf
        wanted = min(count - len(found), len(losses) - 1)
        for place in np.argpartition(losses, wanted)[:wanted].tolist():
            if losses[place] < np.inf:
                depth = int(ends.searchsorted(place, "right")) - 1
                other = (turns, depth, place - ends[depth])
                heapq.heappush(waiting, (cost + float(losses[place]), next(arrival), *other))
    return found


def _widened(small: Simplified, states: IntArray) -> IntArray:
    return np.take(
        np.concatenate([NONE, *small.domains]), bounds(small.product.sizes)[:-1] + states
    )
