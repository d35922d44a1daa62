"""The M-step of linear-Gaussian factors: coefficients given covariances, then covariances."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from pgm import kernels
from pgm.arrays import BoolArray, FloatArray, IntArray
from pgm.families.gaussian.covariances import floor_multiples, floored, patterned
from pgm.families.gaussian.regression import (
    NEGLIGIBLE,
    JointRegression,
    residual_scatter,
    separate_regressions,
)
from pgm.families.priors import InverseGamma, InverseWishart, Normal
from pgm.graph.closed_form import (
    Collapse,
    Group,
    Maximizer,
    by_row,
    collapsed_sets,
    tie_numbers,
    tied_sums,
)
from pgm.graph.model import Model
from pgm.graph.statistics import Moments, Statistics, as_moments

_COEFFICIENTS = ("mean", "weights")


def has_conjugate_priors(group: Group) -> bool:
    noises = InverseGamma, InverseWishart
    kinds = {"real": (Normal,), "nonnegative": noises[:1], "covariance": noises}
    return all(b.prior is None or isinstance(b.prior, kinds[b.constraint]) for b in group.blocks())


class GaussianMaximizer(Maximizer):
    """Two conditional maximizations. Where the first needs no covariance, they are the maximum."""

    is_closed_form = True

    def __init__(self, group: Group) -> None:
        self._group = group
        users = [group.key(factor, name) for factor in group.factors for name in _COEFFICIENTS]
        learned = [key for key in users if key in group.keys]
        masks = {factor: self._separate_masks(factor) for factor in group.factors}
        self._masks = {factor: mask for factor, mask in masks.items() if mask is not None}
        separate = len(set(learned)) == len(learned) and len(self._masks) == len(masks)
        self._joint = None if separate else JointRegression(group, list(dict.fromkeys(learned)))
        noise_keys = dict.fromkeys(group.key(factor, "covariance") for factor in group.factors)
        self._noises = [_Noise(group, key) for key in noise_keys if key in group.keys]
        first = group.factors[0]
        self._mean, self._weights = (group.graph.blocks[group.key(first, n)] for n in _COEFFICIENTS)
        means, self._has_inputs = group.free(self._mean.key), 0 not in self._weights.shape
        self._has_free_mean = bool(means.all())
        is_plain = (
            separate
            and len(group.factors) == 1 == len(self._noises)
            and all(group.graph.bindings[first][name].rows is None for name in _COEFFICIENTS)
            and (self._has_free_mean or (self._has_inputs and not means.any()))
            and (not self._has_inputs or group.free(self._weights.key).all())
            and self._noises[0].is_whole
        )
        #: The one factor, if each of its sets is a regression of its own, which a kernel can do.
        self._sole = first if is_plain else -1

    def _separate_masks(self, number: int) -> tuple[BoolArray, BoolArray] | None:
        """The free mean and weights of each set, if each entry can be regressed on its own."""
        group, factor = self._group, self._group.graph.factors[number]
        applies = np.concatenate([factor.applies.ravel()] * factor.parameter_copies)
        masks = []
        for name in _COEFFICIENTS:
            block, rows = group.graph.blocks[group.key(number, name)], group.rows(number, name)
            pooled = np.bincount(rows[applies]).max(initial=0) > 1
            if block.key in group.keys and (pooled or block.index is not None or block.prior):
                return None
            masks.append(group.free(block.key)[rows])
        if all((mask == mask[:, :1]).all() for mask in masks):
            return masks[0][:, :1], masks[1][:, :1]
        correlated = group.graph.blocks[group.key(number, "covariance")].constraint == "covariance"
        return None if correlated else (masks[0], masks[1])

    def _moments(self, statistics: Mapping[int, Statistics]) -> dict[int, Moments]:
        factors = self._group.graph.factors
        reached = (number for number in self._group.factors if number in statistics)
        return {number: as_moments(factors[number], statistics[number]) for number in reached}

    def maximize(self, model: Model, statistics: Mapping[int, Statistics]) -> dict[str, FloatArray]:
        own = statistics.get(self._sole)
        moments = {self._sole: own} if isinstance(own, Moments) else self._moments(statistics)
        # Rows make a start, whose regressors are guesses and often collinear.
        is_plain = isinstance(own, Moments) or (own is not None and not self._has_inputs)
        if is_plain and (found := self._plainly(model, moments[self._sole])):
            return found
        group = self._group
        new = self._joint.solve(model, moments) if self._joint else self._separately(model, moments)

        def current(factor: int, name: str) -> FloatArray:
            block = group.graph.blocks[group.key(factor, name)]
            value = new.get(block.key, model.parameters[block.key])
            return by_row(block, value)[group.rows(factor, name)]

        for noise in self._noises:
            residuals = {
                f: (m.weight, residual_scatter(m, current(f, "mean"), current(f, "weights")))
                for f, m in moments.items()
                if f in noise.factors
            }
            new[noise.block.key] = noise.maximize(model.parameters[noise.block.key], residuals)
        return new

    def _plainly(self, model: Model, own: Moments) -> dict[str, FloatArray] | None:
        """None if a floor, an empty set or collinear regressors matter."""
        weight, scatter = np.ascontiguousarray(own.weight), np.ascontiguousarray(own.scatter)
        if self._has_inputs:
            (sets, size), (dim, width) = own.mean.shape, self._weights.set_shape
            mean, slopes = model.parameters[self._mean.key].copy(), np.empty(self._weights.shape)
            given = weight, np.ascontiguousarray(own.mean), scatter, self._has_free_mean
            scatter = np.empty((sets, dim, dim))
            found = mean.reshape(sets, dim), slopes.reshape(sets, dim, width), scatter
            if not kernels.m_steps.least_squares(*given, np.empty((size, size)), *found):
                return None
            new = {self._mean.key: mean, self._weights.key: slopes}
        else:
            new = {self._mean.key: own.mean.reshape(self._mean.shape).copy()}
        noise = self._noises[0]
        if (value := noise.of_residuals(self._sole, weight, scatter)) is None:
            return None
        new[noise.block.key] = value
        return new

    def _separately(self, model: Model, moments: Mapping[int, Moments]) -> dict[str, FloatArray]:
        group, new = self._group, {}
        for factor, own in moments.items():
            sets, seen = model.sets(factor), own.weight > NEGLIGIBLE
            fitted = separate_regressions(own, sets["mean"], sets["weights"], *self._masks[factor])
            for name, value in zip(_COEFFICIENTS, fitted, strict=True):
                if (key := group.key(factor, name)) in group.keys:
                    new[key] = model.parameters[key].copy()
                    rows = new[key].reshape(-1, *value.shape[1:])
                    rows[group.rows(factor, name)[seen]] = value[seen]
        return new

    def collapses(self, model: Model, statistics: Mapping[int, Statistics]) -> list[Collapse]:
        moments = self._moments(statistics)
        return [found for noise in self._noises for found in noise.collapses(model, moments)]

    def floors(self) -> dict[str, FloatArray]:
        alone = (n for n in self._noises if n.floors.size == math.prod(n.block.shape))
        return {noise.block.key: noise.floors.reshape(noise.block.shape) for noise in alone}

    def floor_share(self, model: Model) -> float:
        return min((noise.multiples(model).min() for noise in self._noises), default=np.inf)


class _Noise:
    """One covariance block, and the factors that pool their residuals in it."""

    def __init__(self, group: Group, key: str) -> None:
        self.block = block = group.graph.blocks[key]
        self.factors = {
            factor: group.rows(factor, "covariance")
            for factor in group.factors
            if group.key(factor, "covariance") == key
        }
        self._is_matrix = block.constraint == "covariance"
        self._free: BoolArray = group.free(key)
        self.floors = self._lowest_floors(group)
        self._prior_rows, self._prior_scatter = (
            np.zeros(self._free.shape),
            np.zeros(self._free.shape),
        )
        if isinstance(block.prior, InverseWishart):
            self._prior_rows += block.prior.dof + block.shape[-1] + 1
            self._prior_scatter += by_row(block, block.prior.scale_matrix(block.shape[-1]))
        elif isinstance(block.prior, InverseGamma):
            shape, scale = block.prior.arguments()
            self._prior_rows += by_row(block, 2 * shape + 2)
            self._prior_scatter += by_row(block, 2 * scale)
        self.is_whole = bool(self._free.all()) and block.index is None
        learned = self._free.reshape(len(self._free), -1).any(axis=1)
        self._judged = np.asarray(learned & (self.floors > 0).all(axis=1))
        self._units: FloatArray = np.where(self._judged[:, None], self.floors, 1.0)
        entries = len(self._free), self._free.shape[1], -1
        self._prior = self._prior_rows.reshape(entries), self._prior_scatter.reshape(entries)
        self._room = len(self._free) + math.prod(self._free.shape[1:])

    @cached_property
    def _ties(self) -> IntArray:
        return by_row(self.block, tie_numbers(self.block))

    def of_residuals(self, factor: int, weight: FloatArray, scatter: FloatArray) -> Any:
        """The block, if it is wholly free; None if a floor or an empty set matters."""
        value, root = np.empty(self._prior[0].shape), np.empty(self._room)
        is_clear = kernels.m_steps.pooled_covariances(
            weight, scatter, self.factors[factor], *self._prior, self.floors, root, value
        )
        return value.reshape(self.block.shape) if is_clear else None

    def _lowest_floors(self, group: Group) -> FloatArray:
        """(rows, entries): the least floor among the variables that share each variance."""
        floors: FloatArray = np.full(self._free.shape[:2], np.inf)
        for number, rows in self.factors.items():
            factor = group.graph.factors[number]
            absent = np.full(factor.signature.dim, np.inf)
            children = group.graph.scopes[number][:, -1].tolist()
            own = np.array([group.floors.get(child, absent) for child in children])
            own = own.min(axis=0, keepdims=True) if factor.shared else own
            own = own.min(axis=1, keepdims=True) if floors.shape[1] == 1 else own
            np.minimum.at(floors, rows, np.repeat(own, len(rows) // len(own), axis=0))
        if not self._is_matrix and self.block.index is not None:
            lowest = np.full(self._ties.max() + 1, np.inf)
            np.minimum.at(lowest, self._ties, floors)
            floors = lowest[self._ties]
        return np.where(np.isfinite(floors), floors, 0.0)

    def maximize(
        self, old: FloatArray, residuals: Mapping[int, tuple[FloatArray, FloatArray]]
    ) -> FloatArray:
        """From each factor's (sets,) weights and (sets, dim, dim) residual scatter."""
        rows: FloatArray = self._prior_rows.copy()
        scatter: FloatArray = self._prior_scatter.copy()
        for factor, (weight, products) in residuals.items():
            if not self._is_matrix:
                products = np.diagonal(products, axis1=1, axis2=2)
            if products.shape[1] > scatter.shape[1]:
                weight, products = weight * products.shape[1], products.sum(axis=1, keepdims=True)
            np.add.at(rows, self.factors[factor], weight.reshape(-1, *[1] * (rows.ndim - 1)))
            np.add.at(scatter, self.factors[factor], products)
        solve = self._matrices if self._is_matrix else self._variances
        before = old.reshape(scatter.shape)
        new = solve(before, rows, scatter)
        # A hidden variance has no floor. Only rounding takes it to zero, where it would stay.
        lost: Any = (new <= 0) & (before > 0)
        if self._is_matrix:
            axes = (1, 2) if self.block.index is None else None
            lost = (lost & np.eye(new.shape[-1], dtype=bool)).any(axis=axes, keepdims=True)
        return np.where(lost, before, new).reshape(old.shape)

    def _variances(self, old: FloatArray, rows: FloatArray, scatter: FloatArray) -> FloatArray:
        if self.block.index is not None:
            rows, scatter = tied_sums(self._ties, rows), tied_sums(self._ties, scatter)
        new = np.divide(scatter, rows, out=old.copy(), where=self._free & (rows > NEGLIGIBLE))
        # A start below the floor lowers it, since raising the variance could cost likelihood.
        return np.asarray(np.maximum(new, np.minimum(self.floors, old)))

    def _matrices(self, old: FloatArray, rows: FloatArray, scatter: FloatArray) -> FloatArray:
        seen = rows[:, 0, 0] > NEGLIGIBLE
        new, sample = old.copy(), np.divide(scatter, rows, out=old.copy(), where=rows > NEGLIGIBLE)
        whole = self._free.all(axis=(1, 2)) & (self.block.index is None)
        if (plain := whole & seen).any():
            new[plain] = floored(sample[plain], old[plain], self.floors[plain])
        if (part := ~whole & self._free.any(axis=(1, 2))).any():
            ties = np.where(self._free, self._ties, -1)[part]
            new[part] = patterned(
                sample[part], rows[part, 0, 0], old[part], ties, self.floors[part]
            )
        return new

    def multiples(self, model: Model) -> FloatArray:
        """(rows, entries) its variances, or eigenvalues, over their floors; infinite if fixed."""
        value = model.parameters[self.block.key].reshape(self._free.shape)
        if self._is_matrix and self.block.shape[-1] > 1:
            return np.where(self._judged[:, None], floor_multiples(value, self._units), np.inf)
        free = self._free.reshape(self._units.shape) & self._judged[:, None]
        return np.where(free, value.reshape(free.shape) / self._units, np.inf)

    def collapses(self, model: Model, moments: Mapping[int, Moments]) -> list[Collapse]:
        multiples = self.multiples(model)
        rows, width = np.zeros(len(multiples)), 0
        for factor, own in moments.items():
            np.add.at(rows, self.factors[factor], own.weight)
            width = max(width, model.graph.factors[factor].signature.width)
        span = 1 + width + (len(self.floors[0]) if self._is_matrix else 1)
        return collapsed_sets(self.block.key, multiples, rows, span)
