"""One case of a discrete model: evidence as a weight for each state, and the plan that suits it."""

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from pgm.arrays import FloatArray, IntArray, safe_log
from pgm.data.encoded import Data
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.infer.solver import Solver
from pgm.plan.budget import Budget
from pgm.plan.plan import Plan
from pgm.plan.planner import Goal, Planner
from pgm.plan.tables import Tables, simplified
from pgm.threads import Recent

#: One plan serves all evidence while a greedy order has at most this many entries. Beyond, the
#: tables are simplified by the evidence and planned afresh.
MAX_GENERAL_ENTRIES = 1 << 29
#: With no evidence and no zeros, simplifying would only delay the refusal of such a tree.
_HOPELESS = 2.0**100

_PLANNERS: WeakKeyDictionary[Graph, Planner] = WeakKeyDictionary()


class SingleCase:
    """Answers about one row of `Data`. Each has log Z first, and None second if Z is zero."""

    def __init__(
        self, model: Model, budget: Budget, threads: int, order: Sequence[int] | None, client: Any
    ) -> None:
        self._model, self._tables = model, Tables.of(model)
        self._budget, self._order, self._options = budget, order, (budget, threads, client)
        planner = Planner(self._tables, order)
        if order is None:
            planner = _PLANNERS.setdefault(model.graph, planner)
        self.general = Solver(self._tables, planner, *self._options)
        self._special: Recent[tuple[Solver, IntArray] | None] = Recent(4)

    @property
    def greedy_entries(self) -> float:
        """The size of the junction tree before any search."""
        return self.general.planner.order(effort=0).entries

    @property
    def is_narrow(self) -> bool:
        """Whether one plan serves all evidence."""
        return self.greedy_entries <= min(MAX_GENERAL_ENTRIES, self._budget.memory / 8)

    def _weights(self, data: Data, row: int) -> tuple[FloatArray, float]:
        """Log weights of at most zero, and what was subtracted from them."""
        offsets, codes = self._tables.offsets, data.codes[:, row]
        weights, scale = np.repeat(np.where(codes < 0, 0.0, -np.inf), self._tables.sizes), 0.0
        weights[(offsets[:-1] + codes)[codes >= 0]] = 0.0
        for variable, likelihood in data.likelihoods.items():
            top = math.log(likelihood[row].max() or 1.0)
            weights[offsets[variable] : offsets[variable + 1]] += safe_log(likelihood[row]) - top
            scale += top
        return weights, scale

    def _solver(self, weights: FloatArray) -> tuple[Solver, IntArray] | None:
        """The solver for this evidence and the states that it knows; None if there are none."""
        if self.is_narrow or (
            self.greedy_entries > _HOPELESS and not weights.any() and not any(self._tables.zeros)
        ):
            return self.general, np.arange(len(weights))
        allowed = weights > -np.inf

        def specialize() -> tuple[Solver, IntArray] | None:
            if (reduced := simplified(self._tables, allowed)) is None:
                return None
            tables, states = reduced
            return Solver(tables, Planner(tables, self._order), *self._options), states

        return self._special.get(allowed.tobytes(), specialize)

    def plan(self, data: Data) -> Plan:
        found = self._solver(self._weights(data, 0)[0])
        planner = (found[0] if found else self.general).planner
        return planner.describe(self._model.variables.names, self._budget)

    def marginals(self, data: Data, row: int = 0) -> tuple[float, FloatArray | None]:
        weights, scale = self._weights(data, row)
        if (found := self._solver(weights)) is None:
            return -np.inf, None
        solver, states = found
        log_z, posterior = solver.solve(Goal.MARGINALS, weights[states])
        if posterior is None:
            return log_z, None
        marginals = np.zeros(len(weights))
        marginals[states] = posterior
        return log_z + scale, marginals

    def joint(
        self, data: Data, variables: tuple[int, ...], row: int = 0
    ) -> tuple[float, FloatArray | None]:
        weights, scale = self._weights(data, row)
        if (found := self._solver(weights)) is None:
            return -np.inf, None
        solver, states = found
        log_z, table = solver.solve(Goal.JOINT, weights[states], variables)
        if table is None:
            return log_z, None
        own, offsets = solver.tables.offsets, self._tables.offsets
        domains = [states[own[v] : own[v + 1]] - offsets[v] for v in variables]
        joint = np.zeros([self._tables.sizes[variable] for variable in variables])
        joint[np.ix_(*domains)] = table.reshape([len(domain) for domain in domains])
        return log_z + scale, joint

    def choose(
        self, data: Data, draws: int | None, rng: np.random.Generator
    ) -> tuple[float, IntArray | None]:
        """(draws, variables) posterior draws or, if `draws` is None, the best assignment."""
        weights, scale = self._weights(data, 0)
        if (found := self._solver(weights)) is None:
            return -np.inf, None
        solver, states = found
        log_z, chosen = solver.choose(weights[states], draws, rng)
        if chosen is None:
            return log_z, None
        return log_z + scale, states[solver.tables.offsets[:-1] + chosen] - self._tables.offsets[
            :-1
        ]

    def by_factor(self, data: Data, goal: Goal) -> tuple[float, list[FloatArray] | None]:
        """Counts or derivatives for each factor, shaped as its log table."""
        weights, scale = self._weights(data, 0)
        log_z, flat = self.general.solve(goal, weights)
        if flat is None:
            return log_z, None
        if goal is Goal.DERIVATIVES:
            flat *= np.repeat(np.exp(-self._tables.shifts), [t.size for t in self._tables.logs])
        found, start = [], 0
        for factor in self._model.graph.factors:
            end = start + factor.copies * math.prod(factor.sizes)
            table, start = flat[start:end].reshape(factor.copies, *factor.sizes), end
            found.append(table.sum(axis=0, keepdims=True) if factor.shared else table)
        return log_z + scale, found
