"""Quasi-Newton steps that start from EM's own (Jamshidian and Jennrich, 1997).

An update of EM is about the gradient times a positive definite matrix, in whatever units the
parameters have. BFGS learns only what the inverse Hessian adds to that matrix. Beside hidden real
values, variances often have their maximum at zero, where EM's steps vanish: they go by their roots.
"""

import contextlib
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from pgm.arrays import FloatArray
from pgm.graph.model import Model
from pgm.learn.em.acceleration import TOO_FAR
from pgm.learn.em.loop import Point, Steps
from pgm.learn.em.problem import Problem
from pgm.learn.gradient.packing import Packing
from pgm.learn.gradient.stranded import released
from pgm.learn.gradient.targets import Target, differences
from pgm.learn.gradient.weighted_rows import WeightedRows

#: A probability below this is left to EM: its logarithm would swamp those of the others.
_LEAST_PROBABILITY = 1e-10
#: The most that a logarithm moves in one step, and a root as a multiple of itself.
_MAX_LOG_STEP, _MAX_ROOT_STEP = 1.0, 1.5
_MAX_TRIALS, _MEMORY = 10, 100
#: A root's first step is twice this many of EM's.
_BOLDNESS = 8.0
#: Roots take over from logarithms once a step gains less than this.
_NEAR = 10.0
#: Small variances are probed again once the objective has risen by this much.
_REPROBE = 1e-2
#: A variance that has shrunk to about this share of its start is near zero.
_FAINT = 1e-3


class _Visit(NamedTuple):
    vector: FloatArray
    value: float
    gradient: FloatArray
    point: Point


class _Objective(Target):
    """EM's objective. Its gradient is that of the E-step's expected log-likelihood."""

    def __init__(self, problem: Problem, steps: Steps, point: Point, by_roots: bool) -> None:
        floors = problem.floors() if by_roots else None
        super().__init__(Packing(point.model, None, _LEAST_PROBABILITY, floors), None)
        self.steps, self._allows, self._point = steps, problem.allows, point
        self.is_root = np.zeros(self.packing.size, dtype=bool)
        for key in self.packing.slices.keys() & (floors or {}).keys():
            self.is_root[self.packing.slices[key]] = True
        self._factors = self.packing.factors
        self.log_strides = np.full(self.packing.size, _MAX_LOG_STEP)
        for key, part in self.packing.slices.items():
            # A probability that is on its way to zero should not hold the others back.
            if problem.graph.blocks[key].constraint in ("simplex", "probability"):
                self.log_strides[part] *= 20

    def _likelihood(self, model: Model) -> tuple[float, dict[str, FloatArray]]:
        rows = WeightedRows(model.graph, self._point.expectations.statistics, self._factors)
        return self._point.expectations.log_likelihood, rows.gradient(model)

    def point(self, vector: FloatArray) -> Point | None:
        with np.errstate(all="ignore"):
            try:
                model = self.packing.unpack(vector)
                if self._allows(self.packing.model, model):
                    return self.steps.evaluate(model)
            except TOO_FAR:
                pass
        return None

    def height(self, vector: FloatArray) -> float:
        return point.objective if (point := self.point(vector)) else -np.inf

    def visit(self, vector: FloatArray, point: Point) -> _Visit:
        self._point = point
        with np.errstate(all="ignore"):
            gradient = self.at_model(vector, point.model)[1]
        gradient = np.where(self.is_root & (vector < 0), -gradient, gradient)
        return _Visit(vector, point.objective, np.where(np.isfinite(gradient), gradient, 0), point)


def quasi_newton(
    problem: Problem, steps: Steps, point: Point, tol: float
) -> Generator[Point, None, bool]:
    """Ever higher points. Returns whether they reached a maximum, and were not merely blocked."""
    by_roots = problem.hides_reals and bool(problem.floors())
    if by_roots:
        # Far from the maximum, the likelihood is concave in the logarithms but not in the roots.
        for reached in _bfgs(problem, _Objective(problem, steps, point, False), point, tol):
            gain, point = reached.objective - point.objective, reached
            yield point
            if gain < _NEAR * problem.unit:
                break
    return (yield from _bfgs(problem, _Objective(problem, steps, point, by_roots), point, tol))


def _bfgs(
    problem: Problem, objective: _Objective, point: Point, tol: float
) -> Generator[Point, None, bool]:
    rows = problem.rows
    packing, is_root = objective.packing, objective.is_root
    is_log, noiseless = packing.is_log, packing.noiseless
    squares, usual = np.zeros((2, packing.size)), np.zeros(packing.size)

    def guided(here: _Visit) -> FloatArray:
        """EM's step. Where there is no noise EM cannot move, and differences stand in for it."""
        step = np.zeros(packing.size)
        if not is_root.all():
            with np.errstate(all="ignore"), contextlib.suppress(*TOO_FAR):
                step = packing.pack(objective.steps.maximize(here.point)) - here.vector
        step = np.where(np.isfinite(step), step, 0.0)
        squares[0] += step**2
        squares[1] += here.gradient**2
        step += usual * here.gradient
        step[is_root] = (reach * here.gradient)[is_root]
        for slot in noiseless:
            slope, curvature = differences(objective.height, here.vector, slot, here.value, rows)
            here.gradient[slot], step[slot] = slope, slope / (curvature or np.inf)
        return np.where(np.isfinite(step), step, 0.0)

    here = objective.visit(packing.pack(point.model), point)
    reach = _BOLDNESS * here.vector**2 / rows
    step, small, probed = guided(here), 0, -np.inf
    # What BFGS has added to the inverse Hessian is moves.T @ pulls, plus its transpose.
    moves = pulls = np.empty((0, packing.size))
    while True:
        direction = step + here.gradient @ moves.T @ pulls + here.gradient @ pulls.T @ moves
        direction[is_root & (here.gradient == 0)] = 0.0
        strides = np.where(is_log, objective.log_strides, np.inf)
        strides[is_root] = (
            _MAX_ROOT_STEP * np.maximum(np.abs(here.vector), np.sqrt(reach * rows) / 10)[is_root]
        )
        is_near = len(moves) and 0 <= here.gradient @ direction < tol
        there = None if is_near else _line_search(objective, here, direction, strides, tol)
        if there is None and len(moves) and not (small or is_near):
            moves, pulls = moves[:0], pulls[:0]
            continue
        if there is not None:
            yield there.point
            next_step = guided(there)
            move, change = there.vector - here.vector, here.gradient - there.gradient
            if len(moves) == _MEMORY:
                moves, pulls = moves[:0], pulls[:0]
            if (bend := move @ change) > 0:
                guess = step - next_step + change @ moves.T @ pulls + change @ pulls.T @ moves
                pull = ((1 + change @ guess / bend) / 2 * move - guess) / bend
                moves, pulls = np.vstack([moves, move]), np.vstack([pulls, pull])
            small = small + 1 if there.value - here.value < tol else 0
            here, step = there, next_step
        if there is None or small >= 2:
            is_faint = (here.vector**2 < _FAINT * reach * rows)[is_root].any()
            if is_faint and squares[0, ~is_root].any() and not usual.any():
                # A noise near zero pins EM's steps in its weights. Their earlier lengths free them.
                usual = np.sqrt(squares[0] / np.where(squares[1] > 0, squares[1], np.inf))
                step, small, moves, pulls = guided(here), 0, moves[:0], pulls[:0]
                continue
            if here.value - probed < _REPROBE * problem.unit:
                return True
            freed = released(objective.height, packing, here.vector, here.value, here.gradient, tol)
            if freed is None or (higher := objective.point(freed)) is None:
                return bool(is_near or here.gradient @ step < tol)
            yield higher
            is_raised = (np.abs(freed) > np.abs(here.vector))[is_root].any() or (
                freed > here.vector
            )[is_log].any()
            here = objective.visit(freed, higher)
            if is_raised:
                reach, moves, pulls = _BOLDNESS * here.vector**2 / rows, moves[:0], pulls[:0]
            else:
                probed = here.value
            step, small = guided(here), 0


def _line_search(
    objective: _Objective, here: _Visit, direction: FloatArray, strides: FloatArray, tol: float
) -> _Visit | None:
    """A higher point along a direction, where the slope has clearly fallen if there is one."""
    if not (slope := here.gradient @ direction) > 0:
        return None
    longest = 1 / float(np.abs(direction / strides).max(initial=1e-300))
    length, best, may_grow = min(1.0, longest), None, True
    for _ in range(_MAX_TRIALS):
        point = objective.point(vector := here.vector + length * direction)
        gain = (point.objective if point else -np.inf) - (best or here).value
        if point is None or not gain > 0:
            if best or length * slope < max(tol / 10, 1e-13 * abs(here.value)):
                break
            length *= max(0.1, float(length * slope / (2 * (length * slope - gain))))
            may_grow = False
            continue
        best = objective.visit(vector, point)
        left = float(best.gradient @ direction / slope)
        if left < 0.7 or length >= longest or not may_grow:
            break
        length = min(length / max(1 - left, 0.03), longest)
    return best
