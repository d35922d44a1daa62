"""Iteratively reweighted least squares, with step halving and a pseudo-inverse."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray
from pgm.errors import DataError
from pgm.families.glm.layers import runs, some_rows
from pgm.families.glm.outputs import Output

_MAX_HALVINGS = 60
#: A step that leaves less than this share of its promise has hardly changed the curvature.
_SWIFT = 1e-4
#: A direction with less than this share of the largest curvature is left alone.
_MIN_CURVATURE = 1e-14
#: This many rows for each coefficient measure the curvature to within about a tenth.
_ROWS_PER_COEFFICIENT = 250
#: From this many rows on, columns that lie around zero are not worth centring.
_MANY_ROWS = 10_000


class Solution(NamedTuple):
    """`diverges` says that the fit goes on rising as the coefficients go to infinity.

    `path` has minus half the penalized deviance after each step, from 0.
    """

    coefficients: FloatArray
    deviance: float
    path: list[float]
    converged: bool
    diverges: bool


@dataclass(frozen=True)
class Regression:
    """Weighted rows for (k, 1 + width) coefficients, of which the first column is the bias.

    Attributes:
        decay: Half of this, times the sum of the squares of all but the bias, is a penalty.
        intercept: Whether the bias may move.
    """

    output: Output
    targets: FloatArray
    x: FloatArray
    weights: FloatArray
    decay: float = 0.0
    intercept: bool = True

    def solve(self, start: FloatArray | None, max_iter: int, tol: float) -> Solution:
        """Coefficients that fit no worse than `start`, and best where a best exists.

        It stops when a step promises less than `tol` of the deviance. Curvature from a sample of
        the rows is used for as long as it converges fast, at one pass over the data a step.
        """
        starts, sampled = self._starts(start)
        scores = [self._score(candidate) for candidate in starts]
        heights = [-np.inf if math.isnan(fit) else fit for fit, _ in scores]
        best = heights.index(max(heights))
        coefficients, (fit, gradient) = starts[best], scores[best]
        rows = 0.0 if self.output.dispersed else float(self.weights.sum())
        promise, path, converged, diverges = np.inf, [fit], False, False
        # A Gaussian's or gamma's expected information, under its usual link, never changes.
        is_constant = self.output.dispersed and self.output.link is None
        exact: Any = None
        while len(path) <= max_iter and math.isfinite(fit) and not (converged and tol):
            if sampled is not None and np.sum((gradient @ sampled) ** 2) > 0.1 * promise:
                sampled = None
            enough = tol * (abs(fit) + rows)
            if sampled is None and not (is_constant and exact is not None):
                # The last curvature serves to see that a fast descent has ended.
                left = np.inf if exact is None else ((gradient @ exact) ** 2).sum()
                if not left < min(enough, _SWIFT * promise):
                    exact = self.inverse(coefficients)[0]
            root = exact if sampled is None else sampled
            pull = gradient @ root
            step, before = (root @ pull).reshape(coefficients.shape), promise
            promise = float(pull @ pull)
            path.append(fit)
            if 0.05 * before < promise < max(1e-9, 100 * tol) * rows and not self.decay:
                # Near a maximum, steps shrink fast. Towards infinity they keep their length.
                diverges = diverges or np.abs(self._predictor(step, slice(None))).max() > 0.05
            if sampled is not None and before < np.inf and promise**2 < enough * before:
                # At the steady rate seen so far this step is the last, and too short to go wrong.
                coefficients, converged = coefficients + step, True
                path[-1] += promise / 2
                break
            converged = promise <= enough
            if converged and abs(fit) < 1e-6 * rows:
                continue
            for halvings in range(1 if converged else _MAX_HALVINGS):
                trial = coefficients + step / 2**halvings
                if (scored := self._score(trial))[0] >= fit:
                    break
            converged = converged or (sampled is None and not scored[0] > fit)
            if scored[0] >= fit:
                coefficients, (fit, gradient) = trial, scored
                path[-1] = fit
        deviance = -2 * path[-1] - self.decay * float((coefficients[:, 1:] ** 2).sum())
        return Solution(coefficients, deviance, path, converged, bool(diverges))

    def _starts(self, start: FloatArray | None) -> tuple[list[FloatArray], FloatArray | None]:
        """Points to start from and, if there are many rows, `inverse` from a sample of them."""
        given = [] if start is None else [start]
        level = self.output.start(self.targets, self.weights)
        stride = len(self.x) // (_ROWS_PER_COEFFICIENT * len(level) * (1 + self.x.shape[1]))
        if stride >= 4:
            sample = self._sample(stride)
            guess = sample.solve(start, 20, 1e-3).coefficients
            root, free = sample.inverse(guess)
            # A sample that is separable, or lacks a rare level, is no guide to the whole.
            is_sound = self.output.dispersed or sample._uncertainty(root) < 1
            if is_sound and not free[:, 1:].any() and self.output.link is None:
                return [*given, guess], root
        # Newton's method stalls where units saturate, so a flat start is always on offer.
        flat = np.zeros((len(level), 1 + self.x.shape[1]))
        if self.intercept:
            flat[:, 0] = level
        elif self.output.link is not None:
            flat[:, 1:] = np.outer(level, np.linalg.lstsq(self.x, np.ones(len(self.x)))[0])
        return [*given, flat], None

    def _sample(self, stride: int) -> "Regression":
        return replace(
            self,
            targets=self.targets[::stride],
            x=np.ascontiguousarray(self.x[::stride]),
            weights=self.weights[::stride] * stride,
        )

    def _uncertainty(self, root: FloatArray) -> float:
        """The mean standard error of the weights, each times the range of its column."""
        by_unit = root.reshape(len(root) // (1 + self.x.shape[1]), 1 + self.x.shape[1], -1)
        reach = np.ptp(self.x, axis=0) @ np.linalg.norm(by_unit[:, 1:], axis=2).T
        return float(reach.max() / max(self.x.shape[1], 1))

    def _predictor(self, coefficients: FloatArray, run: slice) -> FloatArray:
        return self.x[run] @ coefficients[:, 1:].T + coefficients[:, 0]

    def _score(self, coefficients: FloatArray) -> tuple[float, FloatArray]:
        """Minus half the deviance, and its flat gradient."""
        gradient = -self.decay * coefficients
        gradient[:, 0] = 0.0
        total = float(np.vdot(gradient, coefficients)) / 2
        for run in runs(*self.x.shape):
            fit, score = self.output.fit(self._predictor(coefficients, run), self.targets[run])
            total += float((self.weights[run] @ fit).sum())
            score = score * self.weights[run, None]
            gradient[:, 0] += score.sum(axis=0)
            gradient[:, 1:] += score.T @ self.x[run]
        return total, gradient.ravel()

    @cached_property
    def _origin(self) -> FloatArray:
        """About this mean, a constant column is exactly zero and an offset costs no digits."""
        rows, shares = some_rows(self.x, self.weights)
        origin = rows[0] + shares @ (rows - rows[0])
        is_worth = len(self.x) < _MANY_ROWS or (np.abs(origin) > np.ptp(rows, axis=0)).any()
        return np.asarray(origin * (self.intercept and is_worth))

    def inverse(self, coefficients: FloatArray) -> tuple[FloatArray, BoolArray]:
        """R such that R @ R.T inverts the information, and which coefficients it leaves free."""
        (k, width), origin = coefficients.shape, self._origin
        information = self._information(coefficients, origin).reshape(k * width, k * width)
        if not np.isfinite(information).all():
            raise DataError("The squares of the regressors or targets overflow. Scale them down.")
        if self.decay:
            information.flat[:: k * width + 1] += self.decay * (np.arange(k * width) % width > 0)
        scale = np.sqrt(np.maximum(information.diagonal(), 0.0))
        scale[scale < 1e-150] = np.inf
        values, vectors = np.linalg.eigh(information / scale / scale[:, None])
        kept = values > _MIN_CURVATURE * len(values) * values[-1]
        rank = np.count_nonzero(kept)
        root = vectors[:, kept] / np.sqrt(values[kept]) / scale[:, None]
        root = root.reshape(k, width, rank)
        root[:, 0] -= origin @ root[:, 1:]
        if rank == len(kept):
            return root.reshape(k * width, -1), np.zeros((k, width), dtype=bool)
        free = (vectors[:, ~kept] ** 2).sum(axis=1).reshape(k, width) > 1e-6
        # So is the bias, if a free direction would need it to make up for the shift of origin.
        null = (vectors[:, ~kept] / np.where(scale < np.inf, scale, 1)[:, None]).reshape(
            k, width, -1
        )
        shift, size = null[:, 0] - origin @ null[:, 1:], np.abs(origin) @ np.abs(null[:, 1:])
        free[:, 0] = (np.abs(shift) > 1e-6 * size + 1e-9 / scale[::width, None]).any(axis=1)
        return root.reshape(k * width, rank), free

    def _information(self, coefficients: FloatArray, origin: FloatArray) -> FloatArray:
        """About `origin`, and in the lower triangle only."""
        k, width = coefficients.shape
        total = np.zeros((k, width, k, width))
        is_shifted = np.count_nonzero(origin)
        for run in runs(len(self.x), 2 * width + k * k):
            curvature = self.output.information(self._predictor(coefficients, run))
            curvature *= self.weights[run, None, None]
            x = self.x[run] - origin if is_shifted else self.x[run]
            for column, row in combinations_with_replacement(range(k), 2):
                # On the diagonal, equal operands let BLAS do half the work.
                weights = curvature[:, row, column]
                factors = np.sqrt(np.maximum(weights, 0.0)) if row == column else weights
                scaled = x * factors[:, None]
                part = total[row, :, column]
                part[1:, 1:] += scaled.T.dot(scaled if row == column else x)
                if self.intercept:
                    part[0, 0] += weights.sum()
                    part[1:, 0] += (edge := weights @ x)
                    part[0, 1:] += edge
        return total
