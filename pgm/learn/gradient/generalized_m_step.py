"""The generalized M-step, for any families that have a gradient."""

import copy
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import FloatArray
from pgm.graph.model import Model
from pgm.graph.statistics import Statistics
from pgm.learn.gradient.designs import EASY_CONDITION, MAX_PARAMETERS, even_axes, joint_root
from pgm.learn.gradient.packing import Packing
from pgm.learn.gradient.second_order import levenberg_marquardt, with_scipy
from pgm.learn.gradient.targets import Target, differences
from pgm.learn.gradient.weighted_rows import WeightedRows

#: Up to this many parameters, a step that uses curvature is worth its cost.
MAX_SECOND_ORDER = 100
#: A coordinate this large, or with this slope in each row, is in units that stall a line search.
#: So are coordinates that are all far below its reciprocal.
_ODD_SIZE = 100
#: A curvature matrix has the square of its design's condition number, and is rounding past this.
_NEWTON_CONDITION = 1e4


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
) -> Model:
    """Move the blocks `keys` so that the expected log-likelihood plus log prior is no lower.

    It takes at most `steps` steps, and honours constraints, ties, frozen entries and the
    stationary starts that follow these blocks.
    """
    packing = Packing(model, keys)
    if not packing.size or steps < 1:
        return model
    if not isinstance(statistics, WeightedRows):
        statistics = WeightedRows(model.graph, statistics, packing.factors)
    target = Target(packing, statistics)
    start = best = packing.pack(model)
    height, gradient = target.value_and_gradient(start)
    tol = 1e-13 * min(max(abs(height), 1), 1e12)

    def keep_best(point: FloatArray, value: float) -> bool:
        nonlocal best, height
        if value > height:
            best, height = point, value
        return False

    is_newton = packing.size <= MAX_SECOND_ORDER and target.has_exact("fisher")
    is_askew = any(
        own.condition > (_NEWTON_CONDITION if is_newton else EASY_CONDITION)
        or (own.is_tiny and not is_newton)
        for own in (statistics.sampled_designs(model) if packing.size <= MAX_PARAMETERS else ())
    )
    if is_newton and not is_askew:
        levenberg_marquardt(target, start, steps, tol, keep_best)
    else:
        units, cases = np.ones(packing.size), statistics.weight
        if cases and packing.size <= MAX_SECOND_ORDER and height > -np.inf:
            sizes = np.maximum(np.abs(start), np.abs(gradient) / cases)[~packing.is_log]
            is_tiny = 0 < np.abs(start[~packing.is_log]).max(initial=0.0) < _ODD_SIZE**-1.5
            if is_tiny or (sizes > _ODD_SIZE).any():
                units = target.units(start, height, cases)
        if is_askew and height > -np.inf:
            turned = _Turned(target, start, _axes(target, statistics, start, units))
            with_scipy(
                turned, 0 * start, "L-BFGS-B", steps, tol,
                lambda at, value: keep_best(turned.point(at), value), persists=False,
            )  # fmt: skip
        else:
            with_scipy(target, start, "L-BFGS-B", steps, tol, keep_best, units, persists=False)
    return model if best is start else packing.unpack(best)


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
    height = likelihood.trial(start)[0]
    parts = [
        (own.root, slots)
        for own in rows.designs(packing.model)
        for slots in own.slots(packing)
        if slots.max() >= 0
    ]
    squares = (joint_root(packing.size, parts) ** 2).sum(axis=0)
    # An entry of a predictor bends alike in all its rows, as its first free coefficient shows.
    firsts, scales = [int(slots[slots >= 0][0]) for _, slots in parts], {}
    for slot in set(firsts):
        bend = differences(lambda at: likelihood.trial(at)[0], start, slot, height, cases)[1]
        scales[slot] = np.sqrt(bend / squares[slot]) if bend and squares[slot] else 1.0
    scaled = ((scales[at] * root, slots) for at, (root, slots) in zip(firsts, parts, strict=True))
    priors = np.diag(np.sqrt(np.abs(np.diag(target.prior_curvature(start)))))
    root, axes = np.vstack([joint_root(packing.size, scaled), priors]), np.diag(units)
    linear = np.flatnonzero(squares)
    axes[np.ix_(linear, linear)] = np.sqrt(cases) * even_axes(root[:, linear])
    return axes
