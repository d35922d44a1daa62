"""Integrates a density that is known only through its values and a sample that locates it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.stats import multivariate_t, rv_histogram

from pgm.arrays import Array, BoolArray, FloatArray

#: From (n, dim) points to their (n,) densities.
Density: TypeAlias = Callable[[Array], FloatArray]

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_RANDOM_POINTS = 40_000
#: Mass beyond a pilot sample's extremes, which importance samples may miss without a trace.
_UNSEEN = 1e-3


@dataclass(frozen=True, eq=False)
class Masses:
    """Points with the mass that each stands for. If `is_random`, they are importance samples."""

    points: Array
    masses: FloatArray
    is_random: bool = False

    def total(self, where: BoolArray | bool = True) -> tuple[float, float]:
        """The mass of some points, and its standard error."""
        masses = self.masses * where
        error = masses.std() * math.sqrt(len(masses)) + _UNSEEN if self.is_random else 0.0
        return float(masses.sum()), float(error)


def on_line(density: Density, cuts: FloatArray) -> Masses:
    """Adaptive Gauss-Legendre quadrature over the real line. No cell straddles one of `cuts`."""
    reach = (np.ptp(cuts) or 1.0) * 2.0 ** np.arange(-10, 50)
    edges = np.unique(np.concatenate([cuts, cuts.min() - reach, cuts.max() + reach, [0.0]]))
    cells = np.column_stack([edges[:-1], edges[1:]])

    def rule(cells: FloatArray) -> tuple[FloatArray, FloatArray]:
        half = np.diff(cells) / 2
        points = cells[:, :1] + half * (1 + _NODES)
        return points, density(points.reshape(-1, 1)).reshape(points.shape) * half * _WEIGHTS

    kept = []
    for rounds_left in range(200, -1, -1):
        middles = cells.mean(axis=1)
        halves = np.column_stack([cells[:, 0], middles, middles, cells[:, 1]]).reshape(-1, 2)
        points, masses = rule(halves)
        change = masses.reshape(len(cells), -1).sum(axis=1) - rule(cells)[1].sum(axis=1)
        rough = np.repeat((np.abs(change) > 1e-10) & (rounds_left > 0) & (len(cells) < 4096), 2)
        kept.append(np.stack([points[~rough].ravel(), masses[~rough].ravel()]))
        cells = halves[rough]
        if not len(cells):
            break
    points, masses = np.concatenate(kept, axis=1)
    return Masses(points[:, None], masses)


def on_counts(density: Density, pilot: Array, rng: np.random.Generator) -> Masses:
    """A sum over whole vectors, far past the largest in `pilot`; sampled if they are too many."""
    ends = 4 * pilot.max(axis=0) + 40
    if ends.prod() > 1 << 20:
        return by_importance(lambda points: density(points.round()), pilot, rng, whole=True)
    points = np.indices(ends.astype(int)).reshape(len(ends), -1).T.astype(np.float64)
    return Masses(points, density(points))


def by_importance(
    density: Density, pilot: Array, rng: np.random.Generator, whole: bool = False
) -> Masses:
    """Importance samples, half from a Student's t with the moments of `pilot`.

    The other half follow its marginal histograms, which find spikes that the t would miss.
    """
    dim, half = pilot.shape[1], _RANDOM_POINTS // 2
    cloud = pilot + rng.uniform(-0.5, 0.5, pilot.shape) if whole else pilot
    smooth = multivariate_t(cloud.mean(axis=0), np.cov(cloud.T), df=3, seed=rng)
    cuts = [np.unique(np.sort(column)[::5]) for column in cloud.T]
    histograms = [rv_histogram((np.ones(len(edges) - 1), edges), density=False) for edges in cuts]
    rough = np.column_stack(
        [histogram.rvs(size=half, random_state=rng) for histogram in histograms]
    )
    points = np.concatenate([smooth.rvs(half).reshape(half, dim), rough])
    marginals = [
        histogram.pdf(column) for histogram, column in zip(histograms, points.T, strict=True)
    ]
    masses = density(points) / (smooth.pdf(points) + np.prod(marginals, axis=0)) / half
    return Masses(points.round() if whole else points, masses, is_random=True)
