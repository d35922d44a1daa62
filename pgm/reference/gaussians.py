"""Gaussians in square-root form, compared in units of their own spread in every direction."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgm.arrays import BoolArray, FloatArray
from pgm.reference.dense import LOG_TWO_PI

_EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True, eq=False)
class Gaussian:
    """x = mean + root @ e for standard normal e. It may be confined to a subspace."""

    mean: FloatArray
    root: FloatArray

    def part(self, entries: BoolArray) -> "Gaussian":
        return Gaussian(self.mean[entries], self.root[entries])

    def split(self, given: BoolArray) -> tuple[FloatArray, FloatArray]:
        """The regression of all entries on the `given` ones, and the root of what it leaves."""
        scale = _nonzero(np.linalg.norm(self.root[given], axis=1))
        inverse = np.linalg.pinv(self.root[given] / scale[:, None], rcond=200 * _EPSILON)
        slopes = self.root @ inverse / scale
        rest = self.root - slopes @ self.root[given]
        slopes[given], rest[given] = np.eye(len(scale)), 0.0
        return slopes, rest

    def driven_by(self, given: BoolArray, source: "Gaussian") -> "Gaussian":
        """The same conditional distribution, with the `given` entries distributed as `source`."""
        slopes, rest = self.split(given)
        mean = self.mean + slopes @ (source.mean - self.mean[given])
        return Gaussian(mean, np.concatenate([slopes @ source.root, rest], axis=1))

    def log_density(self, points: FloatArray) -> FloatArray:
        """At (n, size) points. On a subspace it is the density within that subspace."""
        scale = _nonzero(np.linalg.norm(self.root, axis=1))
        axes, spreads = _principal_axes(self.root / scale[:, None])
        centred = (points - self.mean) / scale
        along = centred @ axes
        # Rows in very different units must go largest first, or the small ones are lost.
        volume = np.abs(_triangle((axes * scale[:, None])[np.argsort(-scale)]).diagonal()) * spreads
        logs = -0.5 * ((along / spreads) ** 2 + LOG_TWO_PI).sum(axis=1) - np.log(volume).sum()
        if len(spreads) == len(scale):
            return np.asarray(logs)
        sizes = ((np.abs(points) + np.abs(self.mean)) / scale).max(axis=1)
        outside = np.abs(centred - along @ axes.T).max(axis=1) > 1e3 * _EPSILON * sizes
        return np.where(outside, -np.inf, logs)


class Gap:
    """Two Gaussians in coordinates that make their even mixture white.

    Attributes:
        difference: The largest difference between their means or covariances there.
        rounding: How large a difference rounding alone may give.
    """

    def __init__(self, first: Gaussian, second: Gaussian) -> None:
        shift = first.mean - second.mean
        pooled = np.column_stack([first.root, second.root, shift / math.sqrt(2)]) / math.sqrt(2)
        # Rounding is relative to an entry's whole size, mean included.
        scale = _nonzero(np.hypot(np.linalg.norm(pooled, axis=1), 1e-2 * first.mean))
        axes, spreads = _principal_axes(pooled / scale[:, None])
        whiten = (axes / spreads).T / scale
        roots = whiten @ first.root, whiten @ second.root
        self._shift = whiten @ shift
        self._covariances = [root @ root.T for root in roots]
        self._excess = self._covariances[0] - self._covariances[1]
        self._colour = axes * spreads * scale[:, None]
        self._means = first.mean, second.mean
        self.difference = float(np.abs(np.column_stack([self._shift, self._excess])).max(initial=0))
        self.rounding = 200 * _EPSILON * spreads.max(initial=1.0) / spreads.min(initial=1.0)

    @cached_property
    def kl(self) -> float:
        """KL(first || second), in a form that keeps its digits when it is tiny."""
        variances, axes = np.linalg.eigh(self._covariances[1])
        if variances.min(initial=1.0) <= len(variances) * 10 * _EPSILON:
            return math.inf
        whiten = (axes / np.sqrt(variances)).T
        excess = np.linalg.eigvalsh(whiten @ self._excess @ whiten.T)
        if excess.min(initial=0.0) <= len(variances) * 10 * _EPSILON - 1:
            return math.inf
        return float((excess - np.log1p(excess)).sum() + ((whiten @ self._shift) ** 2).sum()) / 2

    def telling_points(self) -> FloatArray:
        """Points of either Gaussian along the directions in which they differ most."""
        changes, axes = np.linalg.eigh(self._excess)
        directions = [axes[:, np.argmax(np.abs(changes))], self._shift]
        steps = [0.0 * self._shift]
        for direction in directions:
            unit = direction / (np.linalg.norm(direction) or 1.0)
            steps += [3 * unit, -3 * unit]
        return np.array(
            [
                mean + self._colour @ (covariance @ step)
                for mean, covariance in zip(self._means, self._covariances, strict=True)
                for step in steps
            ]
        )


def square_root(covariance: FloatArray) -> FloatArray:
    """R with R R' = covariance, for (..., dim, dim). What is singular but for rounding stays so."""
    scale = _nonzero(np.sqrt(covariance.diagonal(0, -2, -1)))[..., None]
    variances, axes = np.linalg.eigh(covariance / scale / scale.mT)
    variances[variances < 4 * _EPSILON * variances.max(axis=-1, keepdims=True)] = 0.0
    return np.asarray(scale * axes * np.sqrt(variances)[..., None, :])


def _principal_axes(root: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The directions in which a root with rows of at most unit length has spread, and how much."""
    axes, spreads, _ = np.linalg.svd(_triangle(root.T).T, full_matrices=False)
    kept = spreads > 200 * _EPSILON * spreads.max(initial=1.0)
    return axes[:, kept], spreads[kept]


def _triangle(matrix: FloatArray) -> FloatArray:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _nonzero(scale: FloatArray) -> FloatArray:
    return np.where(scale > 0, scale, 1.0)
