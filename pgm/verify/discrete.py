"""Compares discrete distributions exactly, by passes over the union of their graphs.

For products of tables A and B, the log-ratio r(x) = log A(x) - log B(x) is a sum of tables too, so
max-product finds its extremes. Their zeros are compared first, and separately.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pgm.arrays import FloatArray, IntArray
from pgm.errors import BudgetError, ModelError
from pgm.reference.passes import Passes
from pgm.reference.tables import (
    LogTable,
    finite_part,
    mapped,
    merged,
    reciprocal,
    summed_out,
    support,
    value_at,
)
from pgm.verify.alignment import Pair
from pgm.verify.budget import Budget
from pgm.verify.report import Report

Product = Sequence[LogTable]
_METHOD = "junction-tree passes on the union of the graphs"


@dataclass(frozen=True, eq=False)
class Contrast:
    """How two normalized products differ, at the assignment `worst` where they differ most."""

    difference: float
    kl: float
    worst: IntArray
    log_probabilities: tuple[float, float]


class Ratio:
    """Two products on the union of their graphs."""

    def __init__(self, first: Product, second: Product, sizes: Sequence[int], budget: Budget):
        self.tables = merged(sizes, first, second)
        self.passes = Passes([table.scope for table in self.tables[0]], sizes, budget.max_memory)
        self.first, self.second = map(self.passes.stacked, self.tables)
        self.logs = finite_part(self.first) - finite_part(self.second)

    def at(self, states: IntArray) -> float:
        """The unnormalized log-ratio."""
        first, second = (value_at(tables, states.tolist()) for tables in self.tables)
        return first - second

    def only_in(self, allowing: FloatArray, forbidding: FloatArray) -> IntArray | None:
        """An assignment that one product allows and the other does not, if there is any."""
        violations = (forbidding == -np.inf) & (allowing > -np.inf)
        if not violations.any():
            return None
        states = self.passes.best(support(allowing) + violations)
        return states if states is not None and math.isinf(self.at(states)) else None

    def extremes(self) -> tuple[IntArray, IntArray]:
        """Where the log-ratio is lowest and highest, among what both products allow."""
        allowed = support(self.first + self.second)
        lowest, highest = (self.passes.best(allowed + sign * self.logs) for sign in (-1, 1))
        if lowest is None or highest is None:
            raise no_distribution()
        return lowest, highest

    def contrast(self, variables: Sequence[int], sizes: Sequence[int]) -> Contrast:
        """The exact comparison of the two distributions over `variables`."""
        in_tables = {variable for table in self.tables[0] for variable in table.scope}
        uniform = math.fsum(math.log(sizes[v]) for v in variables if v not in in_tables)
        log_second, _ = self.passes.marginals(self.second)
        log_first, weights = self.passes.marginals(self.first)
        if -math.inf in (log_first, log_second):
            raise no_distribution()
        shift = log_first - log_second
        mean = math.fsum((weights * self.logs).tolist())

        def found(difference: float, kl: float, worst: IntArray) -> Contrast:
            first, second = (value_at(tables, worst.tolist()) - uniform for tables in self.tables)
            return Contrast(difference, kl, worst, (first - log_first, second - log_second))

        if (worst := self.only_in(self.first, self.second)) is not None:
            return found(math.inf, math.inf, worst)
        if (worst := self.only_in(self.second, self.first)) is not None:
            return found(math.inf, max(mean - shift, 0.0), worst)
        lowest, highest = self.extremes()
        low, high = sorted([self.at(lowest), self.at(highest)])
        # The true shift lies between the extremes, and Hoeffding's lemma bounds the divergence.
        # Holding to both keeps the rounding of two large normalizers out of the verdict.
        shift = min(max(shift, low), high)
        kl = min(max(mean - shift, 0.0), (high - low) ** 2 / 8)
        worst = highest if high - shift >= shift - low else lowest
        return found(max(high - shift, shift - low), kl, worst)


def no_distribution() -> ModelError:
    return ModelError(
        "A model gives every assignment weight zero, or no value of the given variables is "
        "possible in both, so there is no distribution to compare. Check the zeros."
    )


def by_passes(pair: Pair, budget: Budget) -> Report | None:
    """Decide models in which everything that matters is a table."""
    if not all(pair.sizes[variable] for variable in pair.compared):
        return None
    products = []
    for side, needed in zip(pair.sides, pair.needed, strict=True):
        if not all(map(side.is_table, needed)):
            return None
        tables = side.tables(needed)
        hidden = {variable for table in tables for variable in table.scope} - set(pair.compared)
        products.append(summed_out(tables, hidden, pair.sizes, budget.max_entries))
    first, second = products
    if not pair.given:
        return _report(pair, budget, _contrast(pair, budget, first, second, pair.free))
    try:
        totals = [summed_out(p, pair.free, pair.sizes, budget.max_entries) for p in products]
    except BudgetError:
        return _by_doubling(pair, budget, first, second)
    # Both conditionals are weighted by the first model's marginal of what both allow as given.
    weighted = [*first, *mapped(totals[1], support)]
    reweighted = [*second, *mapped(totals[1], reciprocal), *totals[0]]
    overall = _contrast(pair, budget, weighted, reweighted, pair.compared)
    at_worst = _contrast_given(pair, budget, first, second, overall.worst)
    return _report(pair, budget, replace(at_worst, kl=overall.kl))


def _contrast(
    pair: Pair, budget: Budget, first: Product, second: Product, variables: Sequence[int]
) -> Contrast:
    return Ratio(first, second, pair.sizes, budget).contrast(variables, pair.sizes)


def _contrast_given(
    pair: Pair, budget: Budget, first: Product, second: Product, states: IntArray
) -> Contrast:
    """The comparison under the one value that `states` has for the given variables."""
    fixed = {variable: int(states[variable]) for variable in pair.given}
    sliced = [[table.fixed(fixed) for table in tables] for tables in (first, second)]
    contrast = _contrast(pair, budget, sliced[0], sliced[1], pair.free)
    contrast.worst[list(fixed)] = list(fixed.values())
    return contrast


def _report(pair: Pair, budget: Budget, contrast: Contrast) -> Report:
    if contrast.difference <= budget.tol:
        return Report("equivalent", _METHOD, contrast.difference, kl=contrast.kl)
    example = pair.counterexample(contrast.worst, contrast.log_probabilities)
    return Report("different", _METHOD, contrast.difference, kl=contrast.kl, counterexample=example)


def _by_doubling(pair: Pair, budget: Budget, first: Product, second: Product) -> Report | None:
    """Compare conditionals without normalizing them, on two copies x, x' of the free variables.

    A(x, g) B(x', g) equals B(x, g) A(x', g) everywhere if and only if the conditionals are equal.
    The largest log-ratio of those products is one to two times that of the conditionals.
    """
    count, free = len(pair.sizes), set(pair.free)

    def copied(tables: Product) -> list[LogTable]:
        return [LogTable(tuple(v + count * (v in free) for v in s), table) for s, table in tables]

    sizes = [*pair.sizes, *pair.sizes]
    ratio = Ratio([*first, *copied(second)], [*second, *copied(first)], sizes, budget)
    worst = ratio.only_in(ratio.first, ratio.second)
    if worst is None:
        worst = ratio.extremes()[1]
    method = "max-product on two copies of the union of the graphs"
    if abs(ratio.at(worst)) <= budget.tol:
        return Report("equivalent", method, abs(ratio.at(worst)), "bound on the log-ratio")
    report = _report(pair, budget, _contrast_given(pair, budget, first, second, worst))
    if report:
        return None
    return replace(report, method=method, measure="log-ratio at the counterexample", kl=None)
