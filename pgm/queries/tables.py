"""Bare tables over numbered variables, multiplied and reduced by the planner."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pgm.arrays import Array, FloatArray, IntArray, safe_log
from pgm.infer.exact.products import shifted_tables
from pgm.infer.exact.solver import Solver
from pgm.infer.exact.workspace import Workspace
from pgm.plan.planner import planner_for
from pgm.plan.sum_product import SumProduct
from pgm.scopes import NONE, PAD

Scope = tuple[int, ...]

#: Options whose logs are closer than this are tied, so that rounding never picks among them.
_TIE = 1e-13
_NO_VARYING = np.empty(0)


class Table(NamedTuple):
    """Values with an axis for each variable of `scope`."""

    scope: Scope
    values: Array

    def at(self, states: Mapping[int, int]) -> "Table":
        """The part in which some variables have these states."""
        if states.keys().isdisjoint(self.scope):
            return self
        values = self.values[(*(states.get(v, slice(None)) for v in self.scope), ...)]
        return Table(tuple(v for v in self.scope if v not in states), values)

    def over(self, scope: Sequence[int]) -> Array:
        """The values, ready to broadcast over a scope that includes its own."""
        padded = self.values.reshape(self.values.shape + (1,) * (len(scope) - len(self.scope)))
        return np.moveaxis(padded, range(len(self.scope)), [*map(scope.index, self.scope)])


class Elimination:
    """The plan for products of non-negative tables over some scopes.

    Args:
        sizes: By variable.
        kept: The variables of the result.
        stages: For each other variable, its place among alternating sums and maxima.
        chosen: The variables that are maximized, each alone in its stage.
    """

    def __init__(
        self,
        sizes: Sequence[int] | Mapping[int, int],
        scopes: Sequence[Scope],
        kept: Scope,
        stages: Mapping[int, int] | None = None,
        chosen: Collection[int] = (),
    ) -> None:
        self._variables = list(dict.fromkeys([*kept, *(v for scope in scopes for v in scope)]))
        numbers = {variable: number for number, variable in enumerate(self._variables)}
        width = max([1, *map(len, scopes)])
        rows = [[PAD] * (width - len(s)) + [numbers[v] for v in s] for s in (*scopes, ())]
        summed = staged = NONE
        if stages and chosen:
            summed = np.flatnonzero([v not in chosen for v in self._variables])
            staged = np.array([stages.get(v, 0) for v in self._variables])
        own: IntArray = np.array([sizes[v] for v in self._variables], dtype=np.int64)
        self._shape, held = own[: len(kept)].tolist(), tuple(range(len(kept)))
        product = SumProduct(own, np.array(rows), kept=held, summed=summed, stages=staged)
        self.planner = planner_for(product)

    def run(self, values: Sequence[Array], space: Workspace) -> tuple[FloatArray, dict[int, Table]]:
        """The log of the result, and the best state of each chosen variable given later ones."""
        product, best = self.planner.product, dict[int, Table]()
        tables, shift = shifted_tables(product, safe_log(np.concatenate([*values, 1.0], axis=None)))
        solver = Solver(space, self.planner, tables)

        def read(axes: list[int], logs: FloatArray) -> None:
            chosen, *given = (self._variables[axis] for axis in axes)
            best[chosen] = Table(tuple(given), (logs >= logs.max(axis=0) - _TIE).argmax(axis=0))

        is_staged = len(product.stages)
        root = solver.options(_NO_VARYING, read) if is_staged else solver.root(_NO_VARYING)
        return (root + shift).reshape(self._shape), best


def log_marginal(tables: Sequence[Table], kept: Scope, space: Workspace) -> FloatArray:
    """The log of the tables' product, summed over all but the `kept` variables."""
    sizes = {v: size for t in tables for v, size in zip(t.scope, t.values.shape, strict=True)}
    plan = Elimination(sizes, [table.scope for table in tables], kept)
    return plan.run([table.values for table in tables], space)[0]


def marginal(tables: Sequence[Table], kept: Scope, space: Workspace) -> FloatArray:
    """As `log_marginal`, normalized."""
    logs = log_marginal(tables, kept, space)
    weights = np.exp(logs - logs.max())
    return np.asarray(weights / weights.sum())
