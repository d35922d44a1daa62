"""The inverse-Wishart posterior of covariances. A variance is the case of one dimension."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.special import digamma, gammainccinv, gammaln

from pgm.arrays import Array, FloatArray, IntArray
from pgm.errors import ModelError
from pgm.families.conjugate.entries import Entries, log_gammas, peak, pooled, ratio
from pgm.families.gaussian.regression import residual_scatter
from pgm.families.priors import InverseGamma
from pgm.graph.closed_form import Group, by_row
from pgm.graph.conjugate import SHARP, Conjugate, Expected, Found, State, setting_key
from pgm.graph.statistics import as_moments

#: A chi-square draw is at least exp of this, so that its inverse and square stay finite.
_LEAST_LOG = -300.0


def diagonal(matrices: Array) -> FloatArray:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def _log_det(matrices: FloatArray) -> FloatArray:
    return np.asarray(2 * np.log(diagonal(np.linalg.cholesky(matrices))).sum(axis=-1))


class WishartCovariances(Conjugate):
    """A *unit* is a matrix of the block, or one of its variances.

    The state holds each unit's degrees of freedom, and the inverse of its expected precision.
    """

    def __init__(self, group: Group, key: str, *others: str) -> None:
        super().__init__(group, key, *others)
        block = self.block
        self.key, self.entries = key, Entries(block)
        # Under an inverse-gamma prior, a matrix has one entry, and is a variance.
        self.is_matrix = len(block.set_shape) == 2 and not isinstance(block.prior, InverseGamma)
        self.dim = block.shape[-1] if self.is_matrix else 1
        self.shape = block.shape[:-2] if self.is_matrix else block.shape
        self.dof, self._steps = self.declare("dof", self.shape), np.arange(self.dim)
        self.factors = [n for n in group.factors if group.key(n, "covariance") == key]
        self._own = self.entries.own[..., 0, 0] if self.is_matrix else self.entries.own
        #: The block whose prior it is, the names of its dof and scale, and what multiplies both.
        self.owner, self._names, self.multiple = key, ("dof", "scale"), 1.0
        if isinstance(block.prior, InverseGamma):
            self._names, self.multiple = ("shape", "scale"), 2.0

    def squares(self, values: FloatArray) -> FloatArray:
        """(..., dim, dim), from the block's shape."""
        return values if self.is_matrix else values[..., None, None]

    def _compact(self, squares: FloatArray) -> FloatArray:
        return squares if self.is_matrix else self.entries.filled(squares[..., 0, 0])

    def _inverse_precisions(self, state: State) -> FloatArray:
        own = state[self.key]
        return own if self.is_matrix else np.where(self.entries.free, own, 1.0)[..., None, None]

    def prior(self, state: State) -> tuple[FloatArray, FloatArray]:
        """Each unit's degrees of freedom, and its scale."""
        dof, scale = (self.multiple * self.setting(state, n, self.owner) for n in self._names)
        if not self.is_matrix:
            return self.entries.tied(dof), self.squares(self.entries.tied(scale))
        return dof + np.zeros(self.shape), scale if scale.ndim > 1 else scale * np.eye(self.dim)

    def sharp(self, values: State) -> State:
        return {self.dof: np.full(self.shape, SHARP)}

    def residuals(self, state: State, found: Found) -> Iterator[tuple[IntArray, Any, Any]]:
        """Rows of the block, with their weights and their scatter about the coefficients."""
        for number in filter(found.__contains__, self.factors):
            own = as_moments(self.group.graph.factors[number], found[number])
            sets = self.sets(state, number)
            scatter = residual_scatter(own, sets["mean"], sets["weights"])
            yield self.group.rows(number, "covariance"), own.weight, scatter

    def updated(self, state: State, found: Found) -> State:
        return self.of_residuals(state, self.residuals(state, found))

    def of_residuals(self, state: State, residuals: Any) -> dict[str, FloatArray]:
        scatter: FloatArray = np.zeros(by_row(self.block, 0.0).shape)
        scatter = scatter if self.is_matrix else scatter.reshape(len(scatter), -1)
        weight = np.zeros(len(scatter))
        for rows, own, products in residuals:
            if not self.is_matrix:
                products = diagonal(products).clip(0)
                if products.shape[1] > scatter.shape[1]:
                    own, products = own * products.shape[1], products.sum(axis=1, keepdims=True)
            np.add.at(weight, rows, own)
            np.add.at(scatter, rows, products)
        if self.is_matrix:
            scatter = (scatter + scatter.mT) / 2
        else:
            weight = self.entries.summed(weight.repeat(scatter.shape[1]))
            scatter = self.entries.summed(scatter)
        dof, scale = self.prior(state)
        dof = dof + weight.reshape(self.shape)
        scale = scale + scatter.reshape(*self.shape, self.dim, self.dim)
        return {self.dof: dof, self.key: self._compact(scale / dof[..., None, None])}

    def _halves(self, dof: FloatArray) -> FloatArray:
        if dof.min() <= self.dim - 1:
            raise ModelError(f"{self.block.owner} needs a prior with `dof` above {self.dim - 1}.")
        return np.asarray((dof[..., None] - self._steps) / 2)

    def _shortfall(self, dof: FloatArray) -> FloatArray:
        """E log|precision| less log|E precision|."""
        return np.asarray(digamma(self._halves(dof)).sum(axis=-1) - self.dim * np.log(dof / 2))

    def learned(self, state: State) -> State:
        new, own = dict[str, FloatArray](), self._own
        first, second = (setting_key(self.owner, name) for name in self._names)
        if second in state:
            dof, old = own * self.prior(state)[0] / self.multiple, state[second]
            precision = np.linalg.inv(self._inverse_precisions(state)) * own[..., None, None]
            if not self.is_matrix:
                new[second] = ratio(dof, precision[..., 0, 0], old)
            elif old.ndim < 2:
                new[second] = ratio(dof[..., None] * np.ones(self.dim), diagonal(precision), old)
            else:
                total = pooled(dof[..., None, None] * np.ones(precision.shape), old)
                inverse = np.linalg.inv(pooled(precision, old))
                new[second] = total * (inverse + inverse.mT) / 2
        if first in state:
            logs = _log_det(self.prior({**state, **new})[1] / 2) + self._shortfall(state[self.dof])
            logs = logs - _log_det(self._inverse_precisions(state))

            def slope(at: FloatArray) -> FloatArray:
                halves = self._halves(np.asarray(self.multiple * at))
                return np.where(own, logs - digamma(halves).sum(axis=-1), 0.0)

            new[first] = peak(slope, state[first], self.dim - 1)
        return new

    def expected(self, state: State) -> Mapping[int, Expected]:
        halves = self._shortfall(state[self.dof]).clip(max=0) / 2
        halves = halves if self.is_matrix else halves * self.entries.free
        halves, found = halves.reshape(-1, 1 if self.is_matrix else self.shape[-1]), {}
        for number in self.factors:
            repeats = self.group.graph.factors[number].signature.dim / self.dim / halves.shape[1]
            offset = repeats * halves.sum(axis=1)[self.group.rows(number, "covariance")]
            found[number] = Expected(offset=offset)
        return found

    def divergence(self, state: State) -> float:
        (dof0, scale0), dof = self.prior(state), state[self.dof]
        own, halves = self._inverse_precisions(state), self._halves(dof)
        volume = _log_det(own) + self.dim * np.log(dof) - _log_det(scale0)
        terms = (dof - dof0) * digamma(halves).sum(axis=-1) + dof0 * volume - dof * self.dim
        terms = terms + (np.linalg.inv(own) * scale0).sum(axis=(-2, -1))
        terms = terms / 2 + (gammaln(self._halves(dof0)) - gammaln(halves)).sum(axis=-1)
        return float(np.sum(terms, where=self._own))

    def scales(self, state: State) -> tuple[FloatArray, FloatArray]:
        """The (..., dim, dim) scales, and the (..., 1, 1) excess of the dof over `dim`."""
        dof = state[self.dof][..., None, None]
        return dof * self._inverse_precisions(state), dof - self.dim

    def moments(self, state: State, key: str) -> tuple[FloatArray, FloatArray]:
        scale, excess = self.scales(state)
        crossed = diagonal(scale)[..., :, None] * diagonal(scale)[..., None, :]
        with np.errstate(divide="ignore", invalid="ignore"):
            mean = np.where(excess > 1, scale / (excess - 1), np.inf)
            variance = (excess + 1) * scale**2 + (excess - 1) * crossed
            variance /= excess * (excess - 1) ** 2 * (excess - 3)
        variance = np.where(excess > 3, variance, np.inf).reshape(self.block.shape)
        return self._compact(mean), np.where(self.entries.free, variance, 0.0)

    def point(self, state: State, key: str) -> FloatArray:
        mean = self.moments(state, key)[0]
        return np.where(np.isfinite(mean), mean, state[key])

    def quantile(self, state: State, key: str, share: float) -> FloatArray:
        scale, excess = self.scales(state)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            found = scale / 2 / gammainccinv((excess + 1) / 2, share)
        return self._compact(np.where(np.eye(self.dim, dtype=bool), found, np.nan))

    def draw_roots(self, state: State, count: int, rng: np.random.Generator) -> FloatArray:
        """(count, ..., dim, dim) roots of draws, by Bartlett's decomposition."""
        logs = log_gammas(self._halves(state[self.dof]), count, rng)
        least = _LEAST_LOG if self.dim == 1 else _LEAST_LOG / 15
        lower = np.tril(rng.standard_normal((*logs.shape, self.dim)), -1)
        lower[..., self._steps, self._steps] = np.exp((logs.clip(least) + math.log(2)) / 2)
        return np.asarray(np.linalg.cholesky(self.scales(state)[0]) @ np.linalg.inv(lower).mT)

    def of_roots(self, roots: FloatArray) -> FloatArray:
        if self.is_matrix:
            return np.asarray(roots @ roots.mT)
        return self.entries.filled(self.entries.tied(roots[..., 0, 0] ** 2))

    def draw(self, state: State, count: int, rng: np.random.Generator) -> State:
        return {self.key: self.of_roots(self.draw_roots(state, count, rng))}

    def parameters(self, state: State, key: str) -> State:
        own = state[self.dof], self.scales(state)[0].reshape(self.block.shape)
        return {name: value / self.multiple for name, value in zip(self._names, own, strict=True)}
