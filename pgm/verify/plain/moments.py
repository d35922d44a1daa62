"""Compares Gaussian and conditional-Gaussian models by their weights and moments."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pgm.errors import BudgetError
from pgm.graph.graph import Instance
from pgm.reference.dense import linear_system
from pgm.reference.density import configurations, log_product
from pgm.reference.gaussians import Gap, Gaussian, square_root
from pgm.reference.tables import log_sum
from pgm.verify.budget import Budget
from pgm.verify.forms import input_units
from pgm.verify.pair import Pair, Side
from pgm.verify.report import Report

WHITENED = "largest difference of whitened moments"
_MAX_COMPONENTS = 4096


class Component(NamedTuple):
    log_weight: float
    gaussian: Gaussian


#: By joint state of the compared discrete variables: the Gaussians of the compared real ones.
Mixtures = dict[tuple[int, ...], list[Component]]


def by_moments(pair: Pair, budget: Budget) -> Report | None:
    """Decide Gaussian models, and prove hybrid ones equal one discrete configuration at a time."""
    reals = [variable for variable in pair.compared if not pair.sizes[variable]]
    if not reals or not all(map(_is_conditional_gaussian, pair.sides, pair.needed)):
        return None
    first, second = (
        _mixtures(pair, side, needed, budget)
        for side, needed in zip(pair.sides, pair.needed, strict=True)
    )
    if first is None or second is None:
        return None
    if len(reals) == len(pair.compared) and len(first[()]) == len(second[()]) == 1:
        return _compare_gaussians(pair, first[()][0].gaussian, second[()][0].gaussian, budget.tol)
    # Equal joint distributions have equal conditionals, so given real variables need no more.
    if first.keys() != second.keys():
        return None
    difference = max(_mixture_gap(first[key], second[key], budget.tol) for key in first)
    method = "weights and moments in each discrete configuration"
    measure = "largest difference of log weights or whitened moments"
    return Report("equivalent", method, difference, measure) if difference <= budget.tol else None


def _is_conditional_gaussian(side: Side, needed: Sequence[Instance]) -> bool:
    factors = side.model.graph.factors
    return all(side.is_table(i) or factors[i.factor].family.has("linear_gaussian") for i in needed)


def _mixtures(
    pair: Pair, side: Side, needed: Sequence[Instance], budget: Budget
) -> Mixtures | None:
    """A model's components. Inputs are made normal, wide enough for their effects to show."""
    model, compared = side.model, side.own(pair.compared)
    involved = sorted({*compared, *(v for instance in needed for v in instance.variables)})
    if side.unmodelled.intersection(side.common(involved)) - set(pair.given):
        return None
    sizes = {v: int(model.variables.sizes[v]) for v in involved if model.variables.sizes[v]}
    reals = [variable for variable in involved if variable not in sizes]
    count, width = math.prod(sizes.values()), sum(model.variables[v].width for v in reals)
    if count > _MAX_COMPONENTS or count * width**2 > budget.max_entries:
        raise BudgetError(
            f"Comparing moments would take 10^{math.log10(count):.1f} covariance matrices over "
            f"{width} real entries."
        )
    states, rows = configurations(sizes)
    log_weights = log_product(model, states, rows, filter(side.is_table, needed))
    linear = [instance for instance in needed if not side.is_table(instance)]
    system = linear_system(model, reals, linear, states, rows)
    entries = side.common_values({v: at[None] for v, at in system.entries.items()})
    kept = np.concatenate([entries[v][0] for v in pair.compared if not pair.sizes[v]])
    roots = system.effect[:, kept]
    for at in system.entries.values():
        if not system.is_flat[at[0]]:
            roots[:, :, at] = roots[:, :, at] @ square_root(system.noise[:, at[:, None], at])
    for variable, units in input_units(pair).items():
        roots[:, :, entries[variable][0]] *= units
    common = side.common_values(states)
    discrete = [variable for variable in pair.compared if pair.sizes[variable]]
    by_condition = defaultdict(list)
    for row in np.flatnonzero(log_weights > -np.inf).tolist():
        by_condition[tuple(int(common[v][row]) for v in pair.given if v in common)].append(row)
    mixtures: Mixtures = defaultdict(list)
    for members in by_condition.values():
        total = log_sum(log_weights[members])
        for row in members:
            gaussian = Gaussian(system.mean[row, kept], roots[row])
            key = tuple(int(common[variable][row]) for variable in discrete)
            mixtures[key].append(Component(float(log_weights[row] - total), gaussian))
    return dict(mixtures) or None


def _mixture_gap(first: list[Component], second: list[Component], tol: float) -> float:
    """Two mixtures of Gaussians are equal just when each distinct Gaussian has equal weights."""
    distinct: list[tuple[Gaussian, list[float]]] = []
    largest = 0.0
    for side, components in enumerate((first, second)):
        for log_weight, gaussian in components:
            spread = np.linalg.norm(gaussian.root, axis=1) + 1e-6 * np.abs(gaussian.mean)
            near = (d for d in distinct if np.allclose(d[0].mean, gaussian.mean, 0, 1e-3 * spread))
            gaps = ((Gap(known, gaussian).difference, totals) for known, totals in near)
            gap, totals = next((found for found in gaps if found[0] <= tol), (0.0, []))
            if not totals:
                if side:
                    return math.inf
                totals = [-math.inf, -math.inf]
                distinct.append((gaussian, totals))
            totals[side] = float(np.logaddexp(totals[side], log_weight))
            largest = max(largest, gap)
    return max(largest, *(abs(totals[0] - totals[1]) for _, totals in distinct))


def _compare_gaussians(pair: Pair, first: Gaussian, second: Gaussian, tol: float) -> Report:
    widths = [pair.first.widths[variable] for variable in pair.compared]
    given = np.repeat([variable in pair.given for variable in pair.compared], widths)
    source = first.part(given)
    if given.any():
        first, second = first.driven_by(given, source), second.driven_by(given, source)
    gap, method = Gap(first, second), "means and covariances"
    # Where the first model leaves a given variable unmodelled, there is nothing to average over.
    kl = None if pair.first.unmodelled.intersection(pair.given) else gap.kl
    if gap.difference <= tol:
        return Report("equivalent", method, gap.difference, WHITENED, kl)
    if gap.difference <= gap.rounding:
        note = "The covariance is so ill-conditioned that rounding may explain this. Raise tol."
        return Report("not refuted", method, gap.difference, WHITENED, note=note)
    points = gap.telling_points()
    logs = np.array([first.log_density(points), second.log_density(points)])
    if given.any():
        logs -= source.log_density(points[:, given])
    with np.errstate(invalid="ignore"):
        best = int(np.argmax(np.nan_to_num(np.abs(logs[0] - logs[1]))))
    point = dict(zip(pair.compared, np.split(points[best], np.cumsum(widths)), strict=False))
    example = pair.counterexample(point, logs[:, best])
    return Report("different", method, gap.difference, WHITENED, kl, example)
