"""Proves equivalence from a ratio that is constant, whatever its normalizer.

If log A - log B ranges over no more than `tol`, and the zeros agree, then so it is after any
normalizing, summing out or conditioning. That needs no inference where the factors cancel locally.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from pgm.arrays import Array
from pgm.graph.graph import Instance
from pgm.reference.density import Values, configurations, parameter_sets
from pgm.reference.tables import LogTable, merged, summed_out
from pgm.verify.budget import Budget
from pgm.verify.forms import LAST_DIGITS, by_value, gaussian_form
from pgm.verify.pair import Pair, Side
from pgm.verify.plain.discrete import BOUND, NEGLIGIBLE, Ratio
from pgm.verify.report import Report


def by_cancellation(pair: Pair, budget: Budget) -> Report | None:
    """Equivalent if the factors cancel scope by scope. It costs one look at each table."""
    products = _remainders(pair, budget)
    if products is None:
        return None
    spread = 0.0
    for _, (first, second) in merged(pair.sizes, *products):
        allowed = first > -np.inf
        if not allowed.any() or not np.array_equal(allowed, second > -np.inf):
            return None
        # Potentials' zeros may between them leave nothing, which only a pass can tell.
        if not allowed.all() and not any(_is_normalized(side) for side in pair.sides):
            return None
        spread += float(np.ptp(first[allowed] - second[allowed]))
        if spread > budget.tol:
            return None
    kl = 0.0 if spread < NEGLIGIBLE else None
    return Report("equivalent", "the factors cancel one by one", spread, BOUND, kl)


def by_constant_ratio(pair: Pair, budget: Budget) -> Report | None:
    """Equivalent if max-product finds the ratio constant, hidden namesakes included."""
    products = _remainders(pair, budget)
    if products is None:
        return None
    ratio = Ratio(*products, pair.sizes, budget)
    if ratio.only_in_one() is not None:
        return None
    lowest, highest = ratio.extremes()
    spread = abs(ratio.at(highest) - ratio.at(lowest))
    method = "max-product on the ratio of the joint distributions"
    return Report("equivalent", method, spread, BOUND) if spread <= budget.tol else None


def _is_normalized(side: Side) -> bool:
    return all(map(math.isfinite, side.slack))


def _remainders(pair: Pair, budget: Budget) -> tuple[list[LogTable], list[LogTable]] | None:
    """Each model's tables over linked variables, if all its other factors are the other's too."""
    groups: list[dict[Any, list[Instance]]] = [defaultdict(list), defaultdict(list)]
    products = []
    for side, needed, by_children in zip(pair.sides, pair.needed, groups, strict=True):
        for instance in needed:
            if not side.is_table(instance):
                if not pair.linked.issuperset(side.common(instance.variables)):
                    return None
                count = len(side.model.graph.factors[instance.factor].children)
                by_children[tuple(side.common(instance.variables[-count:]))].append(instance)
        tables = side.tables(filter(side.is_table, needed))
        hidden = {variable for table in tables for variable in table.scope} - pair.linked
        products.append(summed_out(tables, hidden, pair.sizes, budget.max_entries))
    if groups[0].keys() != groups[1].keys():
        return None
    if all(_same_factors(pair, groups[0][key], groups[1][key], budget) for key in groups[0]):
        return products[0], products[1]
    return None


def _same_factors(
    pair: Pair, ours: Sequence[Instance], theirs: Sequence[Instance], budget: Budget
) -> bool:
    """Whether the same families apply, with the same parameters, in every state of the switches."""
    groups = list(zip(pair.sides, (ours, theirs), strict=True))
    selectors = {
        common: pair.sizes[common]
        for side, instances in groups
        for instance in instances
        for common in pair.second.common(pair.second.own(side.common(_selectors(side, instance))))
    }
    if math.prod(selectors.values()) > budget.max_entries >> 8:
        return False
    states, rows = configurations(selectors)
    first, second = (
        [_described(side, instance, side.own_values(states), rows) for instance in instances]
        for side, instances in groups
    )
    for row in range(rows):
        active = [[(kind, sets) for kind, on, sets in side if on[row]] for side in (first, second)]
        if [kind for kind, _ in active[0]] != [kind for kind, _ in active[1]]:
            return False
        for (_, one), (_, other) in zip(*active, strict=True):
            if not all(_close(one[name][row], other[name][row]) for name in one):
                return False
    return True


def _selectors(side: Side, instance: Instance) -> list[int]:
    """The switches, and a linear Gaussian's discrete regressors, which only move its mean."""
    factor = side.model.graph.factors[instance.factor]
    count = len(factor.sizes) if factor.family.has("linear_gaussian") else len(factor.switches)
    return [v for v, size in zip(instance.variables[:count], factor.sizes, strict=False) if size]


def _described(
    side: Side, instance: Instance, values: Values, rows: int
) -> tuple[Any, Array, dict[Any, Array]]:
    """What kind of factor it is, the rows in which it applies, and its parameters in each row."""
    factor, sets = side.model.graph.factors[instance.factor], side.model.sets(instance.factor)
    selected, applies = parameter_sets(side.model, instance, values, rows)
    seen = instance.variables[len(factor.switches) :]
    if not factor.family.has("linear_gaussian"):
        layout = [(side.stands_for[v], list(side.orders.get(v, ()))) for v in seen]
        blocks = {name: block[selected] for name, block in sets.items()}
        return (by_value(factor.family), layout), applies, blocks
    states = {at: values[v] for at, v in enumerate(instance.variables) if v in values}
    mean, covariance, slopes = gaussian_form(side, instance, states, selected)
    return set(slopes), applies, {**slopes, "mean": mean, "covariance": covariance}


def _close(first: Array, second: Array) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=LAST_DIGITS, atol=0)
