"""Looks for a counterexample among sampled assignments, where nothing was proved."""

import math
from collections.abc import Sequence

import numpy as np

from pgm.arrays import Array, FloatArray
from pgm.data.encoded import GAP, Data
from pgm.errors import BudgetError, PgmError, UnsupportedError
from pgm.graph.graph import Instance
from pgm.infer.exact.junction_tree import JunctionTree
from pgm.reference.density import Values, log_product
from pgm.strategies.support import completed, possible_values
from pgm.structure.ordering import find_order
from pgm.verify.budget import Budget
from pgm.verify.forms import input_units
from pgm.verify.pair import Pair, Side
from pgm.verify.report import Report

_MEASURE = "largest log-ratio in the sample"
#: The share of a log density's size that rounding may explain.
_ROUNDING = 1e-12
#: Limits on the values in a sample, and on the table entries that scoring it visits.
_MAX_VALUES, _MAX_WORK = 1 << 23, 1e10


def by_sampling(
    pair: Pair, budget: Budget, reason: str, points: dict[int, Array] | None = None
) -> Report:
    """Different if one of `points`, by default a sample, shows it, and otherwise not refuted."""
    if points is None:
        half = max(_affordable(pair, budget.samples) // 2, 1)
        drawn = [side.common_values(_draws(side, half, budget)) for side in pair.sides]
        points = {v: np.concatenate([drawn[0][v], drawn[1][v]]) for v in pair.compared}
        for variable, units in input_units(pair).items():
            # Whole factors keep a count whole.
            points[variable] = points[variable] * np.floor(units)
    baselines = None
    try:
        logs = _log_weights(pair, points, budget)
        try:
            scales = np.array([_log_normalizers(pair, side, points, budget) for side in pair.sides])
        except UnsupportedError:
            # An unknown normalizer cancels between two assignments with the same given values.
            baselines = points | {v: np.roll(points[v], 1, axis=0) for v in pair.free}
            scales = _log_weights(pair, baselines, budget)
    except PgmError as error:
        note = f"{reason} Nor can a sample be scored: {error}"
        return Report("not refuted", "sampling", 0.0, _MEASURE, samples=0, note=note)
    usable = np.flatnonzero(np.isfinite(scales).all(axis=0) & np.isfinite(logs).any(axis=0))
    size = np.abs(np.nan_to_num([logs, scales], neginf=0.0)).sum(axis=(0, 1))[usable]
    logs = logs[:, usable] - scales[:, usable]
    gaps = np.abs(logs[0] - logs[1])
    allowance = budget.tol * (1 if baselines is None else 2) + _ROUNDING * size + _slack(pair)
    largest = float(gaps.max(initial=0.0))
    if not (gaps > allowance).any():
        return Report("not refuted", "sampling", largest, _MEASURE, samples=len(gaps), note=reason)
    best = int(np.argmax(gaps - allowance))

    def chosen(values: Values | None) -> dict[int, Array] | None:
        return None if values is None else {v: value[usable[best]] for v, value in values.items()}

    example = pair.counterexample(chosen(points), logs[:, best], chosen(baselines))
    return Report("different", "sampling", largest, _MEASURE, None, example, len(gaps))


def _affordable(pair: Pair, samples: int) -> int:
    """Fewer samples, where each is large or takes a wide junction tree to score."""
    entries = 1.0
    for side, needed in zip(pair.sides, pair.needed, strict=True):
        sizes = side.model.variables.sizes.clip(1)
        sizes[side.own(pair.compared)] = 1
        scopes = [[v for v in instance.variables if sizes[v] > 1] for instance in needed]
        entries += find_order(sizes, scopes, effort=0).entries
    width = sum(max(v.width, 1) for side in pair.sides for v in side.model.variables)
    return int(min(samples, _MAX_VALUES / width, _MAX_WORK / entries))


def _draws(side: Side, rows: int, budget: Budget) -> Values:
    try:
        return possible_values(side.model, rows, budget.rng, budget.max_memory)
    except BudgetError:
        # Those that break a hard constraint of both models will not count.
        return completed(side.model, {}, rows, budget.rng)


def _slack(pair: Pair) -> float:
    """How far a log probability may be out because tables' rows do not quite sum to one."""
    errors = (side.slack[instance.factor] for side in pair.sides for instance in side.instances)
    return 2 * math.fsum(filter(math.isfinite, errors))


def _log_weights(pair: Pair, points: Values, budget: Budget) -> FloatArray:
    """(2, rows): each model's unnormalized log weight of each point."""
    return np.array(
        [
            _summed(side, needed, points, budget)
            for side, needed in zip(pair.sides, pair.needed, strict=True)
        ]
    )


def _log_normalizers(pair: Pair, side: Side, points: Values, budget: Budget) -> FloatArray:
    rows = len(points[pair.free[0]])
    given = {variable: points[variable] for variable in pair.given}
    logs = _summed(side, side.needed(pair.given), given, budget)
    return np.broadcast_to(logs, rows)


def _summed(side: Side, needed: Sequence[Instance], points: Values, budget: Budget) -> FloatArray:
    """The log of the sum over all else at each point, or once if `points` is empty."""
    model, values = side.model, side.own_values(points)
    rows = max(map(len, values.values()), default=1)
    graph = model.graph
    orphans = set(np.flatnonzero(graph.variables.sizes).tolist()) - values.keys()
    orphans -= {i.variables[-1] for i in side.instances if graph.factors[i.factor].directed}
    if all(variable in values for instance in needed for variable in instance.variables):
        uniform = np.log(graph.variables.sizes[list(orphans)]).sum()
        return np.asarray(log_product(model, values, rows, needed) + uniform)
    if not values and not orphans and all(map(math.isfinite, side.slack)):
        return np.zeros(1)
    codes = np.full((len(graph.variables), rows), GAP, dtype=np.int32)
    reals = {v: value for v, value in values.items() if not graph.variables.sizes[v]}
    for variable in values.keys() - reals.keys():
        codes[variable] = values[variable]
    engine = JunctionTree(model, max_memory=budget.max_memory)
    return np.asarray(engine.log_evidences(Data(codes, reals)))
