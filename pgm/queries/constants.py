"""Families for real and count variables that an intervention has made constant."""

import copy
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from pgm.arrays import Array, FloatArray, safe_log
from pgm.graph.family import Family, Given, Params, Signature
from pgm.graph.parameters import Shape
from pgm.graph.variables import Count, Input


class FixedCount(Family):
    """A count that always equals `value`."""

    def __init__(self, value: Given = None) -> None:
        super().__init__(value=value)

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self.require(signature, Count, inputs=False)
        return {"value": Shape((signature.dim,), "nonnegative")}

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        return safe_log((y == params["value"]).all(axis=1).astype(np.float64))

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        return np.tile(params["value"], (len(x), 1))

    def moments(self, params: Params, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        dim = len(params["value"])
        return np.tile(params["value"], (len(x), 1)), np.zeros((len(x), dim, dim))


class WithConstants(Family):
    """`family` with some regressors held still, so that they are no longer its parents.

    Args:
        family: The original conditional.
        columns: One number for each column of its `x`: the constant, or NaN if it is still free.
    """

    def __init__(self, family: Family, columns: Sequence[float]) -> None:
        super().__init__()
        self.family, self.columns = family, list(columns)
        self.directed = family.directed
        self._free = np.isnan(self.columns)

    def has(self, ability: str) -> bool:
        return super().has(ability) and self.family.has(ability)

    def bound(self, signature: Signature, *, by_name: bool = True) -> Self:
        held = copy.copy(self)
        held.family = self.family.bound(signature, by_name=by_name)
        return held

    def off_states(self, signature: Signature) -> list[int]:
        return self.family.off_states(signature)

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        held = Input("constants", int((~self._free).sum()))
        return self.family.shapes(Signature(signature.children, (*signature.inputs, held)))

    def _whole(self, x: FloatArray) -> FloatArray:
        whole = np.tile(self.columns, (len(x), 1))
        whole[:, self._free] = x
        return whole

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        return self.family.log_prob(params, y, self._whole(x))

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        return self.family.sample(params, self._whole(x), rng)

    def gradient(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        return self.family.gradient(params, y, self._whole(x), weights)

    def moments(self, params: Params, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.family.moments(params, self._whole(x))

    def linear_gaussian(self, sets: Params) -> tuple[FloatArray, FloatArray, FloatArray]:
        mean, weights, covariance = self.family.linear_gaussian(sets)
        return mean + weights @ np.nan_to_num(self.columns), weights[..., self._free], covariance
