"""The generalized M-step, for any families that have a gradient."""

import copy
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import FloatArray
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics
from pgm.learn.gradient.designs import EASY_CONDITION, MAX_PARAMETERS, even_axes, joint_root
from pgm.learn.gradient.packing import Packing
from pgm.learn.gradient.second_order import levenberg_marquardt, newton_by_differences, with_scipy
from pgm.learn.gradient.targets import Target, differences
from pgm.learn.gradient.weighted_rows import WeightedRows

#: Up to this many parameters, a step that uses curvature is worth its cost.
MAX_SECOND_ORDER = 100
#: A coordinate this large, or with this slope in each row, is in units that stall a line search.
#: So are coordinates that are all far below its reciprocal.
_ODD_SIZE = 100
#: A curvature matrix has the square of its design's condition number, and is rounding past this.
_NEWTON_CONDITION = 1e4
#: Curvature from values alone takes the square of the number of parameters.
_MAX_BY_DIFFERENCES = 40


def expected_gradient(model: Model, statistics: Mapping[int, Statistics]) -> dict[str, FloatArray]:
    """The derivative of the expected log-likelihood by each entry, by key, without priors.

    With an exact E-step's statistics at `model`, it is that of the log-likelihood itself. A block
    that no row reaches is absent.
    """
    return WeightedRows(model.graph, statistics).gradient(model)


def ascend(
    model: Model,
    keys: Iterable[str] | None,
    statistics: Mapping[int, Statistics] | WeightedRows,
    steps: int = 10,
    least: Mapping[str, FloatArray] | None = None,
) -> Model:
    """Move the blocks `keys` so that the expected log-likelihood plus log prior is no lower.

    It takes at most `steps` steps, and honours constraints, ties, frozen entries and the
    stationary starts that follow these blocks. Positive blocks stay at or above any `least`.
    """
    packing = Packing(model, keys)
    if not packing.size or steps < 1:
        return model
    if not isinstance(statistics, WeightedRows):
        statistics = WeightedRows(model.graph, statistics, packing.factors)
    target, rows = Target(packing, statistics), statistics
    start = best = packing.pack(model)
    height, gradient = target.value_and_gradient(start)
    first, tol = height, 1e-13 * min(max(abs(height), 1), 1e12)

    def keep_best(point: FloatArray, value: float) -> bool:
        nonlocal best, height
        if value > height:
            best, height = point, value
        return False

    is_newton = packing.size <= MAX_SECOND_ORDER and target.has_exact("fisher")
    is_open = packing.size <= MAX_PARAMETERS and height > -np.inf
    designs = rows.sampled_designs(model) if is_open else []
    is_askew = any(
        own.condition > _NEWTON_CONDITION if is_newton else not own.is_easy
        for own in designs
        if own.names
    )

    def search(lowest: FloatArray | None) -> None:
        units = _units(target, start, height, gradient, rows.weight)
        climb = partial(with_scipy, method="L-BFGS-B", max_iter=steps, tol=tol, persists=False)
        if is_askew:
            turned = _Turned(target, start, _axes(target, rows, start, units))
            climb(
                turned,
                np.zeros(packing.size),
                report=lambda at, value: keep_best(turned.point(at), value),
                lowest=None if lowest is None else (lowest - start) / units,
            )
        else:
            climb(target, start, report=keep_best, units=units, lowest=lowest)

    if is_newton and not is_askew:
        levenberg_marquardt(target, start, steps, tol, keep_best)
    else:
        search(None)
    is_opaque = any(not own.names and own.condition > EASY_CONDITION for own in designs)
    if is_opaque and packing.size <= _MAX_BY_DIFFERENCES:
        newton_by_differences(target, best, steps, 1e-9 * rows.weight, keep_best, rows.weight)
    lowest = np.full(packing.size, -np.inf)
    for key in packing.slices.keys() & (least := least or {}).keys():
        with np.errstate(divide="ignore"):
            lowest[packing.slices[key]] = packing.transforms[key].pack(least[key])
    if (best < lowest).any():
        best, height = start, first
        search(lowest)
    return model if best is start else packing.unpack(best)


def posterior_axes(target: Target, rows: WeightedRows, point: FloatArray) -> FloatArray | None:
    """A rough root of the inverse curvature, or None if the coordinates' own axes will do."""
    height, gradient = target.trial(point)
    if height == -np.inf or not rows.weight:
        return None
    units = _units(target, point, height, gradient, rows.weight)
    designs = rows.sampled_designs(target.packing.model)
    if (units == 1).all() and all(own.is_easy for own in designs):
        return None
    return np.asarray(_axes(target, rows, point, units) / np.sqrt(rows.weight))


def _units(
    target: Target, start: FloatArray, height: float, gradient: FloatArray, cases: float
) -> FloatArray:
    """Ones, unless the coordinates are in units that stall a line search."""
    packing = target.packing
    if cases and packing.size <= MAX_SECOND_ORDER and height > -np.inf:
        sizes = np.maximum(np.abs(start), np.abs(gradient) / cases)[~packing.is_log]
        is_tiny = 0 < np.abs(start[~packing.is_log]).max(initial=0.0) < _ODD_SIZE**-1.5
        if is_tiny or (sizes > _ODD_SIZE).any():
            return target.units(start, height, cases)
    return np.ones(packing.size)


class _Turned(Target):
    """A target along other axes, from another origin."""

    def __init__(self, target: Target, origin: FloatArray, axes: FloatArray) -> None:
        self._target, self._origin, self._axes = target, origin, axes

    def point(self, vector: ArrayLike) -> FloatArray:
        return np.asarray(self._origin + self._axes @ np.asarray(vector))

    def value_and_gradient(self, vector: ArrayLike) -> tuple[float, FloatArray]:
        value, gradient = self._target.value_and_gradient(self.point(vector))
        return value, gradient @ self._axes


def _axes(target: Target, rows: WeightedRows, start: FloatArray, units: FloatArray) -> FloatArray:
    """Axes, as columns, along which the target bends about alike and independently."""
    packing, cases, likelihood = target.packing, rows.weight, copy.copy(target)
    likelihood.priors = {}
    height = likelihood.height(start)
    parts = [
        (own.root, slots)
        for own in rows.designs(packing.model)
        for slots in (own.slots(packing) if own.names else ())
        if slots.max() >= 0
    ]
    squares = (joint_root(packing.size, parts) ** 2).sum(axis=0)
    # An entry of a predictor bends alike in all its rows, as its first free coefficient shows.
    firsts, scales = [int(slots[slots >= 0][0]) for _, slots in parts], {}
    for slot in set(firsts):
        bend = differences(likelihood.height, start, slot, height, cases)[1]
        scales[slot] = np.sqrt(bend / squares[slot]) if bend and squares[slot] else 1.0
    scaled = ((scales[at] * root, slots) for at, (root, slots) in zip(firsts, parts, strict=True))
    priors = np.diag(np.sqrt(np.abs(np.diag(target.prior_curvature(start)))))
    root, axes = np.vstack([joint_root(packing.size, scaled), priors]), np.diag(units)
    linear = np.flatnonzero(squares)
    axes[np.ix_(linear, linear)] = np.sqrt(cases) * even_axes(root[:, linear])
    return axes
