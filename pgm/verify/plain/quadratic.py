"""Proves that two classifiers agree for every value of their real features.

Given all real variables, linear Gaussians and logistic units make the log odds between discrete
configurations a quadratic in them. Quadratics that agree at 0, at +-e_i and at each e_i + e_j agree
everywhere.
"""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from pgm.arrays import FloatArray
from pgm.graph.graph import Instance
from pgm.reference.density import configurations, log_product
from pgm.reference.tables import log_sum
from pgm.strategies.support import possible_values
from pgm.verify.budget import Budget
from pgm.verify.forms import input_units
from pgm.verify.pair import Pair, Side
from pgm.verify.report import Report


def by_quadratics(pair: Pair, budget: Budget) -> Report | None:
    """Equivalent if the posteriors of the discrete variables agree at enough points."""
    reals = [variable for variable in pair.given if not pair.sizes[variable]]
    if not reals or not all(pair.sizes[variable] for variable in pair.free):
        return None
    for side, needed in zip(pair.sides, pair.needed, strict=True):
        if not all(_has_quadratic_odds(pair, side, instance) for instance in needed):
            return None
    sizes = {v: pair.sizes[v] for v in (*pair.given, *pair.free) if pair.sizes[v]}
    widths = [pair.first.widths[variable] for variable in reals]
    if math.prod(sizes.values()) * math.comb(sum(widths) + 2, 2) * sum(widths) > budget.max_entries:
        return None
    points = _design(pair, reals, budget.rng)
    states, count = configurations(sizes)
    values = {variable: np.tile(state, len(points)) for variable, state in states.items()}
    columns = np.split(np.repeat(points, count, axis=0), np.cumsum(widths), axis=1)
    values |= dict(zip(reals, columns, strict=False))
    outcomes = math.prod(pair.sizes[variable] for variable in pair.free)
    first, second = (
        log_product(side.model, side.own_values(values), count * len(points), needed)
        for side, needed in zip(pair.sides, pair.needed, strict=True)
    )
    if not np.array_equal(first > -np.inf, second > -np.inf):
        return None
    logs = np.stack([first, second]).reshape(2, -1, outcomes)
    logs = logs[:, (logs[0] > -np.inf).any(axis=1)]
    logs = (logs - log_sum(logs, axis=2, keepdims=True))[:, logs[0] > -np.inf]
    difference = float(np.abs(logs[0] - logs[1]).max())
    method = f"quadratic log odds, at {len(points)} points that determine them"
    return Report("equivalent", method, difference) if difference <= budget.tol else None


def _has_quadratic_odds(pair: Pair, side: Side, instance: Instance) -> bool:
    factor = side.model.graph.factors[instance.factor]
    if not set(side.common(instance.variables)).issubset(pair.compared):
        return False
    if all(factor.sizes) or factor.family.has("linear_gaussian"):
        return True
    # A logistic unit's normalizer is no quadratic, but cancels if its parents are all given.
    return factor.family.has("log_odds") and set(side.common(instance.variables[:-1])).issubset(
        pair.given
    )


def _design(pair: Pair, reals: Sequence[int], rng: np.random.Generator) -> FloatArray:
    """The points, centred and scaled to where a model puts these variables."""
    side = min(pair.sides, key=lambda side: len(side.unmodelled))
    drawn = side.common_values(possible_values(side.model, 64, rng))
    units = input_units(pair)
    cloud = np.concatenate([drawn[v] * units.get(v, 1.0) for v in reals], axis=1)
    steps = np.diag(np.where(cloud.std(axis=0) > 0, cloud.std(axis=0), 1.0))
    pairs = [one + other for one, other in combinations(steps, 2)]
    return np.asarray(cloud.mean(axis=0) + np.array([0 * steps[0], *steps, *-steps, *pairs]))
