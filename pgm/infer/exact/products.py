"""Exact passes over bare products of log tables, which name no variable and no factor."""

import math
from collections.abc import Sequence

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.errors import ImpossibleEvidenceError
from pgm.infer.exact.solver import Solver
from pgm.infer.exact.workspace import Workspace
from pgm.lower.step import FixedTables
from pgm.plan.planner import Planner
from pgm.plan.schedule import Goal
from pgm.plan.sum_product import SumProduct
from pgm.scopes import PAD, row_major, stacked

_NO_VARYING = np.empty(0)


def shifted_tables(product: SumProduct, logs: FloatArray) -> tuple[FixedTables, float]:
    """A product's fixed log tables with no entry above zero, and what was subtracted from them."""
    count = len(product.scopes)
    tops = np.maximum.reduceat(logs, product.offsets[:count]) if count else logs
    tops = np.where(tops > -np.inf, tops, 0.0)
    flat = np.append(logs - tops.repeat(product.entries[:count]), 0.0)
    return FixedTables(flat[None], None, float(np.log(product.sizes).sum())), math.fsum(tops)


class Products:
    """Products of tables over the same scopes. One is its log tables, end to end.

    A variable that is in no scope stays in state 0.
    """

    def __init__(
        self, scopes: Sequence[Sequence[int]], sizes: Sequence[int], max_memory: int | None
    ) -> None:
        padded = stacked([np.array([scope], dtype=np.int64) for scope in scopes])
        own = np.where(np.isin(np.arange(len(sizes)), padded[padded != PAD]), sizes, 1)
        self._product = SumProduct(own.astype(np.int64), padded)
        self._planner, self._workspace = Planner(self._product), Workspace(max_memory)

    def stacked(self, tables: Sequence[FloatArray]) -> FloatArray:
        return np.concatenate([np.empty(0), *tables], axis=None)

    def entries(self, states: IntArray) -> IntArray:
        """Where each table has its value for one assignment."""
        product = self._product
        own = np.append(states, 0)[product.leaves] * row_major(product.shapes)
        return np.asarray(product.offsets + own.sum(axis=1))

    def _solver(self, logs: FloatArray) -> tuple[Solver, float]:
        tables, shift = shifted_tables(self._product, logs)
        return Solver(self._workspace, self._planner, tables), shift

    def marginals(self, logs: FloatArray) -> tuple[float, FloatArray]:
        """The log of the sum, and each entry's probability."""
        if not len(logs):
            return 0.0, logs
        solver, shift = self._solver(logs)
        log_sum, counts = solver.posteriors(Goal.COUNTS, _NO_VARYING)
        return log_sum + shift, np.zeros(len(logs)) if counts is None else counts[: len(logs)]

    def best(self, logs: FloatArray) -> IntArray | None:
        """The states, by variable, that have the largest product. None if that is zero."""
        top, states = self._solver(logs)[0].choose(_NO_VARYING, None, np.random.default_rng(0))
        return None if top == -np.inf else states[0]

    def sample(self, logs: FloatArray, rows: int, rng: np.random.Generator) -> IntArray:
        """(variables, rows) draws."""
        log_sum, states = self._solver(logs)[0].choose(_NO_VARYING, rows, rng)
        if log_sum == -np.inf:
            raise ImpossibleEvidenceError(
                "The model gives every assignment probability zero. Check its tables for zeros "
                "that contradict each other."
            )
        return states.T
