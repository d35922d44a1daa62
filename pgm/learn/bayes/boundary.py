"""Posteriors whose mode is on the edge of a parameter's range, such as a probability of zero.

The edge is infinitely far away in the coordinates. But their density, which
includes their volume, peaks inside, unless the posterior is improper.
"""

import contextlib
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import BoolArray, FloatArray
from pgm.errors import UnsupportedError
from pgm.graph.closed_form import free_entries, tie_numbers
from pgm.learn.gradient.generalized_m_step import MAX_SECOND_ORDER
from pgm.learn.gradient.objective import Objective
from pgm.learn.gradient.second_order import levenberg_marquardt, with_scipy
from pgm.learn.gradient.targets import INFEASIBLE, Target, along, symmetric
from pgm.learn.gradient.transforms import CholeskyTransform, transform

#: An entry is on the edge if its distance from it can shrink by this factor, and lose only so much.
_SHRINK, _LOSS = 1e-3, 0.05
#: A probability is tried if it is this near to 0 or 1, and within rounding it needs no trial.
_NEAR, _ROUNDING = 0.01, 1e-12
#: A slope of the log density by a coordinate beyond this shows that it has no peak.
_STEEP = 0.2
_STEPS, _NEWTON_STEPS, _ROUNDS = 200, 15, 3


class Density(Target):
    """An objective as a log density of the coordinates of the blocks `keys`."""

    def __init__(self, objective: Objective, keys: Collection[str]) -> None:
        super().__init__(objective.packing, None)
        self._objective, self._keys = objective, keys

    def value_and_gradient(self, vector: ArrayLike) -> tuple[float, FloatArray]:
        value, gradient = self._objective.value_and_gradient(vector)
        if value == -np.inf:
            return value, gradient
        volume, slope = self._objective.log_volume(vector, self._keys)
        return value + volume, gradient + slope

    def outer_product(self, vector: ArrayLike) -> FloatArray:
        """Minus the Hessian itself, since the scores of cases say nothing of an edge."""
        point = self.packing.checked(vector)

        def slope(at: FloatArray) -> FloatArray:
            return self._objective.log_volume(at, self._keys)[1]

        volume = np.array([along(slope, point, unit) for unit in np.eye(len(point))])
        return -self._objective.hessian(point) - symmetric(volume)


def on_edges(objective: Objective) -> dict[str, BoolArray]:
    """The free entries that the objective's start has on an edge, for the blocks that have any."""
    graph, point = objective.model.graph, objective.vector
    derived = {b.key for start in graph.derived for b in graph.bindings[start].values()}
    height, gradient = objective.value_and_gradient(point)
    found = {
        key: _edge_entries(objective, key, height, gradient)
        for key in objective.packing.keys
        if key not in derived and objective.model.parameters[key].size
    }
    return {key: entries for key, entries in found.items() if entries.any()}


def _edge_entries(objective: Objective, key: str, height: float, gradient: FloatArray) -> BoolArray:
    block, value = objective.model.graph.blocks[key], objective.model.parameters[key]
    free, ties = free_entries(block), tie_numbers(block)
    coordinates, part = objective.packing.transforms.get(key), objective.packing.slices.get(key)

    def loses_little(moved: FloatArray) -> bool:
        point = objective.vector.copy()
        point[part] = moved
        return objective.trial(point)[0] > height - _LOSS

    if block.constraint in ("simplex", "probability"):
        end = np.round(value) if block.constraint == "probability" else np.zeros(value.shape)
        if block.constraint == "simplex":
            has_mass = np.where(free, value, 0).sum(axis=-1, keepdims=True) > _ROUNDING
            free = free & has_mass & (free.sum(axis=-1, keepdims=True) > 1)
        edges = free & (np.abs(value - end) < _ROUNDING)
        for tie in np.unique(ties[free & ~edges & (np.abs(value - end) < _NEAR)]):
            nearer = np.where(ties == tie, end + _SHRINK * (value - end), value)
            if coordinates and loses_little(coordinates.pack(nearer)):
                edges |= ties == tie
        return np.asarray(edges)
    if block.constraint not in ("nonnegative", "covariance"):
        return np.zeros(value.shape, dtype=bool)
    sizes, shift = np.ones(value.shape, dtype=bool), np.log(_SHRINK)
    if block.constraint == "covariance":
        sizes, shift = sizes & np.eye(value.shape[-1], dtype=bool), shift / 2
    edges = free & sizes & (value == 0)
    if coordinates and (
        block.constraint == "nonnegative" or isinstance(coordinates, CholeskyTransform)
    ):
        # An entry that no row reaches has no slope at all: it is undetermined, not on an edge.
        for at in np.flatnonzero(sizes.ravel()[coordinates.entries] & (gradient[part] != 0)):
            if loses_little(objective.vector[part] + shift * (np.arange(coordinates.size) == at)):
                edges |= (coordinates.slots == at).reshape(value.shape)
    return np.asarray(edges)


def inside(objective: Objective, edges: Mapping[str, BoolArray]) -> Objective:
    """The objective, started where the density of these blocks' coordinates peaks."""
    model, lifted = objective.model, {}
    for key, entries in edges.items():
        block, value = model.graph.blocks[key], model.parameters[key]
        if block.constraint in ("simplex", "probability"):
            value = np.where(entries, value.clip(_NEAR, 1 - _NEAR), value)
            coordinates = transform(block, value)
            lifted[key] = coordinates.unpack(coordinates.pack(value))
        else:
            lifted[key] = np.where(entries & (value == 0), _SHRINK * (value.max() or 1.0), value)
    objective = objective.at(model.with_parameters(lifted))
    density, point = Density(objective, edges), objective.vector
    parts = {key: objective.packing.slices.get(key, slice(0)) for key in edges}

    def keep(reached: FloatArray, _: float) -> bool:
        nonlocal point
        point = reached
        return False

    for _ in range(_ROUNDS):
        point = _walked_in(density, point, parts.values())
        with_scipy(density, point, "L-BFGS-B", _STEPS, 1e-9, keep)
        if len(point) <= MAX_SECOND_ORDER:
            # A line search stalls where the parameters' units differ widely.
            with contextlib.suppress(*INFEASIBLE):
                levenberg_marquardt(density, point, _NEWTON_STEPS, 1e-6, keep)
        slopes = np.abs(density.value_and_gradient(point)[1])
        if not (
            steep := [key for key, part in parts.items() if _is_steep(objective, key, slopes[part])]
        ):
            return objective.at(objective.packing.unpack(point))
    raise UnsupportedError(
        f"{steep[0]!r} is on the edge of its range, and its posterior has no peak inside: it is "
        "improper, as for a variance that rests on one distinct value. Give it a prior, or freeze "
        "it."
    )


def _is_steep(objective: Objective, key: str, slopes: FloatArray) -> bool:
    coordinates = objective.packing.transforms.get(key)
    # The rest of a Cholesky factor has the units of the data.
    if isinstance(coordinates, CholeskyTransform):
        slopes = slopes[coordinates.is_log]
    return bool((slopes > _STEEP).any())


def _walked_in(density: Density, point: FloatArray, parts: Collection[slice]) -> FloatArray:
    """Far from its peak a log's density is a straight line, which tells quasi-Newton nothing."""
    moves = np.zeros(len(point), dtype=bool)
    for part in parts:
        moves[part] = True
    height, slope = density.trial(point)
    for _ in range(_STEPS):
        trial = point + 4.0 * (moves & (slope > 0.9) & (slope < 2.1))
        reached, slope = density.trial(trial)
        if reached <= height:
            break
        point, height = trial, reached
    return point
