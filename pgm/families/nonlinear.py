"""A Gaussian whose mean and variance are any functions of the parents."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pgm.arrays import Array, FloatArray
from pgm.errors import ModelError
from pgm.graph.family import Family, Given, Params, Signature
from pgm.graph.parameters import Parameter, Shape
from pgm.graph.variables import Real

Function = Callable[..., Any]


class NonlinearGaussian(Family):
    """y ~ N(mean(x), variance(x)), with independent entries.

    Args:
        mean: A function of the (n, width) regressors that gives (n, dim) numbers, or fewer that
            broadcast. It also receives the `parameters` that it names.
        variance: Such a function, or else a block of (dim,) variances.
        parameters: Further blocks, with their starting values. Each is one set's.
    """

    skips_gaps, row_blocks = True, ("variance",)
    spread = "variance", 1

    def __init__(
        self, mean: Function, variance: Function | Given = None, **parameters: Given
    ) -> None:
        if not callable(mean):
            raise ModelError(f"`mean` is a function of the regressors, not {mean!r}.")
        noise: dict[str, Any] = {} if callable(variance) else {"variance": variance}
        super().__init__(**noise, **parameters)
        self.mean, self._dim, self._shapes = mean, 1, dict[str, Shape]()
        if callable(variance):
            self.variance = variance
        for name, given in parameters.items():
            if (value := given.value if isinstance(given, Parameter) else given) is None:
                raise ModelError(f"Give {name!r} a starting value, which also settles its shape.")
            self._shapes[name] = Shape(np.shape(value) or (1,))  # type: ignore[arg-type]
        self._takes = {
            name: _named(own, parameters)
            for name, own in (("mean", mean), ("variance", variance))
            if callable(own)
        }

    def bound(self, signature: Signature, *, by_name: bool = True) -> "NonlinearGaussian":
        family = object.__new__(type(self))
        vars(family).update(vars(self), _dim=signature.dim)
        return family

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self.require(signature, Real)
        if "variance" in self._takes:
            return self._shapes
        return {"variance": Shape((signature.dim,), "nonnegative"), **self._shapes}

    def _called(self, name: str, params: Params, x: FloatArray) -> FloatArray:
        if name not in self._takes:
            return params[name]
        found = getattr(self, name)(x, **{key: params[key] for key in self._takes[name]})
        value = np.asarray(found, dtype=np.float64)
        if self._dim == 1 and value.ndim == 1:
            value = value[:, None]
        if value.shape not in ((len(x), self._dim), (), (self._dim,), (1, 1), (len(x), 1)):
            raise ModelError(
                f"The `{name}` of a NonlinearGaussian gave shape {value.shape} for {len(x)} rows. "
                f"Return {(len(x), self._dim)}. A parameter's value is that of one set; for one in "
                "each state of a switch, give each state a factor with `when`."
            )
        return value

    def gaussian(self, params: Params, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        zeros = np.zeros((len(x), self._dim))
        return zeros + self._called("mean", params, x), zeros + self._called("variance", params, x)

    def init(
        self,
        signature: Signature,
        y: Array,
        x: FloatArray,
        weights: FloatArray,
        rng: np.random.Generator,
    ) -> Params:
        start = {name: np.zeros(shape.shape) for name, shape in self._shapes.items()}
        if "variance" not in self._takes:
            spread = np.ma.masked_invalid(y).var(axis=0).filled(0) if len(y) else 0
            start["variance"] = np.where(spread > 0, spread, np.ones(signature.dim))
        return start

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        mean, variance = self._called("mean", params, x), self._called("variance", params, x)
        logs = (y - mean) ** 2 / variance + np.log(2 * np.pi * variance)
        return np.asarray(-0.5 * np.where(np.isnan(y), 0.0, logs).sum(axis=1))

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        mean, variance = self.gaussian(params, x)
        return mean + np.sqrt(variance) * rng.standard_normal(mean.shape)

    def moments(self, params: Params, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean, variance = self.gaussian(params, x)
        return mean, variance[:, :, None] * np.eye(self._dim)


def _named(function: Function, parameters: Mapping[str, Given]) -> list[str]:
    """The parameters that a function takes."""
    if not parameters or isinstance(function, np.ufunc):
        return []
    own = inspect.signature(function).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in own.values())
    return [name for name in parameters if takes_all or name in own]
