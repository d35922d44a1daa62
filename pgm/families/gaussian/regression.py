"""Least squares for the means and weights of linear-Gaussian factors, from centred moments.

Each solver finds the smallest change that reaches the maximum, so what the data do not determine
stays as it was.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.families.priors import Normal
from pgm.graph.closed_form import Group, by_row, tie_numbers
from pgm.graph.model import Model
from pgm.graph.statistics import Moments

#: A set with less weight than this has seen nothing, and its moments are rounding error.
NEGLIGIBLE = 1e-150
_RANK_TOLERANCE = 1e-13
_ROUNDING = 16 * np.finfo(np.float64).eps
_MAX_DENSE_DESIGN = 1 << 23


def mean_residual(moments: Moments, mean: FloatArray, weights: FloatArray) -> FloatArray:
    """(sets, dim): the average of y - mean - weights @ x."""
    width = weights.shape[-1]
    return moments.mean[:, width:] - mean - (weights @ moments.mean[:, :width, None])[..., 0]


def residual_scatter(moments: Moments, mean: FloatArray, weights: FloatArray) -> FloatArray:
    """(sets, dim, dim): the weighted sum of products of y - mean - weights @ x."""
    width, scatter = weights.shape[-1], moments.scatter
    if width:
        partial = scatter[:, width:] - weights @ scatter[:, :width]
        scatter = partial[..., width:] - partial[..., :width] @ weights.mT
    gap = mean_residual(moments, mean, weights)
    return np.asarray(scatter + moments.weight[:, None, None] * gap[:, :, None] * gap[:, None, :])


def _regressor_scatter(moments: Moments, width: int) -> FloatArray:
    """The scatter of x, with zeros for a regressor that varies only by rounding."""
    scatter = moments.scatter[:, :width, :width]
    noise = moments.weight[:, None] * (_ROUNDING * moments.mean[:, :width]) ** 2
    varies = np.diagonal(scatter, axis1=1, axis2=2) > noise
    return np.where(varies[:, :, None] & varies[:, None, :], scatter, 0.0)


def roots(matrices: FloatArray) -> tuple[FloatArray, FloatArray]:
    """R and Q with R.T @ R each matrix and Q.T @ Q an inverse, whatever the entries' units."""
    scale = np.sqrt(np.maximum(matrices.diagonal(0, -2, -1), 0.0))
    inverse = np.divide(1.0, scale, out=np.zeros(scale.shape), where=scale > 0)
    if scale.shape[-1] == 1:
        return scale[..., None], inverse[..., None]
    values, vectors = np.linalg.eigh(matrices * inverse[..., :, None] * inverse[..., None, :])
    kept = values > _RANK_TOLERANCE * values[..., -1:]
    lengths = np.sqrt(np.where(kept, values, 1.0))[..., None]
    directions = vectors.mT * kept[..., None]
    return directions * lengths * scale[..., None, :], directions / lengths * inverse[..., None, :]


def separate_regressions(
    moments: Moments,
    mean: FloatArray,
    weights: FloatArray,
    free_mean: BoolArray,
    free_weights: BoolArray,
) -> tuple[FloatArray, FloatArray]:
    """The new (sets, dim) mean and (sets, dim, width) weights, regressing each entry on its own.

    This is the maximum if the noise is diagonal or all entries have the same free coefficients. In
    the second case the masks may have 1 for `dim`, and each set takes one factorization.
    """
    width, seen = weights.shape[-1], moments.weight > NEGLIGIBLE
    if free_weights.any():
        scatter, centre = _regressor_scatter(moments, width), moments.mean[:, None, :width]
        # Where the mean is frozen, the weights must account for the averages too.
        pull = (moments.weight[:, None] * ~free_mean)[..., None] * centre
        slope = moments.scatter[:, width:, :width] - weights @ moments.scatter[:, :width, :width]
        slope += pull * mean_residual(moments, mean, weights)[..., None]
        curvature = scatter[:, None] + pull[..., :, None] * centre[..., None, :]
        free = free_weights & seen[:, None, None]
        root = roots(curvature * (free[..., :, None] & free[..., None, :]))[1]
        weights = weights + (root.mT @ (root @ slope[..., None]))[..., 0]
    best = mean_residual(moments, np.zeros(mean.shape), weights)
    return np.where(free_mean & seen[:, None], best, mean), weights


class _Equations(NamedTuple):
    """Rows of a sparse least-squares problem: each has coefficients for some unknowns, or -1."""

    unknowns: IntArray
    coefficients: FloatArray
    targets: FloatArray


class JointRegression:
    """Generalized least squares for all of a group's coefficients at once, given its covariances.

    It allows any ties and frozen entries, and normal priors.
    """

    def __init__(self, group: Group, keys: list[str]) -> None:
        self._group, self._size = group, 0
        self._unknowns: dict[str, IntArray] = {}
        for key in keys:
            block, free = group.graph.blocks[key], group.free(key)
            distinct, numbers = np.unique(
                by_row(block, tie_numbers(block))[free], return_inverse=True
            )
            self._unknowns[key] = np.full(free.shape, -1)
            self._unknowns[key][free] = self._size + numbers
            self._size += len(distinct)

    def solve(self, model: Model, moments: Mapping[int, Moments]) -> dict[str, FloatArray]:
        blocks = self._group.graph.blocks
        equations = [self._likelihood(model, factor, seen) for factor, seen in moments.items()]
        for key, unknowns in self._unknowns.items():
            if isinstance(prior := blocks[key].prior, Normal):
                centre, variance = (
                    np.broadcast_to(a, blocks[key].shape) for a in prior.arguments()
                )
                root, gap = variance.ravel() ** -0.5, (centre - model.parameters[key]).ravel()
                equations.append(_Equations(unknowns.reshape(-1, 1), root[:, None], root * gap))
        if not equations:
            return {}
        change = np.append(_least_squares(equations, self._size), 0.0)
        return {
            key: model.parameters[key] + change[unknowns].reshape(blocks[key].shape)
            for key, unknowns in self._unknowns.items()
        }

    def _likelihood(self, model: Model, factor: int, moments: Moments) -> _Equations:
        """Whitened residuals at 1 + width points that have the moments of x."""
        family = self._group.graph.factors[factor].family
        mean, weights, covariance = family.linear_gaussian(model.sets(factor))
        sets, dim, width = weights.shape
        points, residuals = np.zeros((sets, 1 + width, 1 + width)), np.zeros((sets, 1 + width, dim))
        root_weight = np.sqrt(moments.weight)[:, None]
        points[:, 0] = root_weight * np.insert(moments.mean[:, :width], 0, 1.0, axis=1)
        residuals[:, 0] = root_weight * mean_residual(moments, mean, weights)
        if width:
            points[:, 1:, 1:], inverse = roots(_regressor_scatter(moments, width))
            residuals[:, 1:] = inverse @ moments.scatter[:, :width, width:]
            residuals[:, 1:] -= points[:, 1:, 1:] @ weights.mT
        unknowns = np.full((sets, dim, 1 + width), -1)
        for name, part in (("mean", unknowns[..., 0]), ("weights", unknowns[..., 1:])):
            if (key := self._group.key(factor, name)) in self._unknowns:
                part[...] = self._unknowns[key][self._group.rows(factor, name)]
        whitening = roots(covariance)[1]
        design = np.einsum("sai,spj->spaij", whitening, points).reshape(-1, dim * (1 + width))
        return _Equations(
            np.repeat(unknowns.reshape(sets, -1), dim * (1 + width), axis=0),
            design,
            (residuals @ whitening.mT).ravel(),
        )


def _least_squares(equations: list[_Equations], size: int) -> FloatArray:
    """Not by the normal equations, which a regressor with a large offset would make singular."""
    from scipy import linalg, sparse

    targets, first = np.concatenate([part.targets for part in equations]), 0
    entries = []
    for part in equations:
        used = (part.unknowns >= 0) & (part.coefficients != 0)
        entries.append((part.coefficients[used], first + used.nonzero()[0], part.unknowns[used]))
        first += len(part.targets)
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    if is_dense := len(targets) * size <= _MAX_DENSE_DESIGN:
        design = np.bincount(rows * size + columns, values, first * size).reshape(first, size)
    else:
        design = sparse.csr_array((values, (rows, columns)), shape=(first, size))
    norms = np.sqrt((design * design).sum(axis=0))
    scale = np.divide(1.0, norms, out=np.zeros(size), where=norms > 0)
    if is_dense:
        solution = linalg.lstsq(design * scale, targets, cond=1e-13, lapack_driver="gelsy")[0]
    else:
        design = design @ sparse.diags_array(scale)
        solution = sparse.linalg.lsmr(design, targets, atol=1e-13, btol=1e-13, conlim=0)[0]
    return np.asarray(solution * scale)
