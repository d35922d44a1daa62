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
from pgm.infer.exact.products import Products
from pgm.reference.tables import (
    LogTable,
    finite_part,
    mapped,
    merged,
    reciprocal,
    summed_out,
    support,
)
from pgm.verify.budget import Budget
from pgm.verify.pair import Pair
from pgm.verify.report import Report

Product = Sequence[LogTable]
_METHOD = "junction-tree passes on the union of the graphs"
BOUND = "bound on the log-ratio"
#: A log-ratio with no more range than this leaves a KL divergence below rounding.
NEGLIGIBLE = 3e-8


@dataclass(frozen=True, eq=False)
class Contrast:
    """How two normalized products differ, at the assignment `worst` where they differ most.

    Where the ratio is constant, nothing needs normalizing: `log_probabilities` is then None, and
    `difference` is the range of the log-ratio, which is one to two times the largest.
    """

    difference: float
    kl: float
    worst: IntArray
    log_probabilities: tuple[float, float] | None


class Ratio:
    """Two products on the union of their graphs."""

    def __init__(self, first: Product, second: Product, sizes: Sequence[int], budget: Budget):
        hosts = list(merged(sizes, first, second))
        self.scopes = [scope for scope, _ in hosts]
        self.passes = Products(self.scopes, sizes, budget.max_memory)
        self.first, self.second = (
            self.passes.stacked([totals[side] for _, totals in hosts]) for side in (0, 1)
        )
        self.logs = finite_part(self.first) - finite_part(self.second)
        self._tol = budget.tol

    def values_at(self, states: IntArray) -> tuple[float, float]:
        """The logs of both products, summed without loss."""
        entries = self.passes.entries(states)
        return math.fsum(self.first[entries].tolist()), math.fsum(self.second[entries].tolist())

    def at(self, states: IntArray) -> float:
        """The unnormalized log-ratio."""
        first, second = self.values_at(states)
        return first - second

    def only_in_one(self) -> IntArray | None:
        """An assignment that the first product alone allows or, failing that, the second alone."""
        states = self.only_in(self.first, self.second)
        return self.only_in(self.second, self.first) if states is None else states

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
        unshared = self.only_in_one()
        if unshared is None:
            lowest, highest = self.extremes()
            low, high = sorted([self.at(lowest), self.at(highest)])
            if high - low <= min(self._tol, NEGLIGIBLE):
                return Contrast(high - low, 0.0, highest, None)
        in_tables = {variable for scope in self.scopes for variable in scope}
        uniform = math.fsum(math.log(sizes[v]) for v in variables if v not in in_tables)
        log_second, _ = self.passes.marginals(self.second)
        log_first, weights = self.passes.marginals(self.first)
        if -math.inf in (log_first, log_second):
            raise no_distribution()
        shift = log_first - log_second
        mean = math.fsum((weights * self.logs).tolist())

        def found(difference: float, kl: float, worst: IntArray) -> Contrast:
            first, second = (value - uniform for value in self.values_at(worst))
            return Contrast(difference, kl, worst, (first - log_first, second - log_second))

        if unshared is not None:
            kl = math.inf if self.at(unshared) > 0 else max(mean - shift, 0.0)
            return found(math.inf, kl, unshared)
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
    if overall.log_probabilities is None:
        return _report(pair, budget, overall)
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
    if contrast.log_probabilities is None:
        return Report("equivalent", _METHOD, contrast.difference, BOUND, contrast.kl)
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
        return Report("equivalent", method, abs(ratio.at(worst)), BOUND)
    report = _report(pair, budget, _contrast_given(pair, budget, first, second, worst))
    if report:
        return None
    return replace(report, method=method, measure="log-ratio at the counterexample", kl=None)
