"""The family of a GLM on Gaussian bumps, and its graph."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist

import pgm
from pgm_models.common.estimator import Floats, whole_number
from pgm_models.common.supervised import child_variable
from pgm_models.mixtures.graphs import Given

Blocks = Mapping[str, Floats]

#: Under their default links, the score of these is (y - mean) / dispersion.
CANONICAL_FAMILIES = ("gaussian", "bernoulli", "softmax", "poisson")

#: Keeps the squares of the widths, and their reciprocals, finite.
_MAX_LOG_WIDTH = 150.0


class RadialBasis(pgm.Family):
    """A `pgm.GLM` whose regressors are exp(-|x - centers[j]|**2 / (2 width[j]**2)).

    Args:
        units: The number of basis functions.
        distribution: "gaussian", "bernoulli", "softmax" or "poisson", with its canonical link. A
            softmax has an output for every state.
        centers: (units, width of the regressors).
        log_widths: (units,).
        scale: (width,) the unit in which each regressor's distances are measured. None is 1.
        bias, weights, dispersion, on: Those of the GLM.
    """

    def __init__(
        self,
        units: int,
        distribution: str = "gaussian",
        *,
        centers: Given = None,
        log_widths: Given = None,
        bias: Given = None,
        weights: Given = None,
        dispersion: Given = None,
        on: Any = None,
        scale: ArrayLike | None = None,
    ) -> None:
        super().__init__(
            centers=centers,
            log_widths=log_widths,
            bias=bias,
            weights=weights,
            dispersion=dispersion,
        )
        if distribution not in CANONICAL_FAMILIES:
            raise pgm.ModelError(
                f"`distribution` is one of {CANONICAL_FAMILIES}, not {distribution!r}."
            )
        self.units, self.distribution = whole_number("units", units), distribution
        self._output = pgm.GLM(distribution, baseline=distribution != "softmax", on=on)
        self.scale = None if scale is None else pgm.data.floats("scale", scale).tolist()
        if self.scale is not None and not (np.isfinite(self._units) & (self._units > 0)).all():
            raise pgm.ModelError("`scale` must hold a positive number for each regressor.")

    @property
    def _units(self) -> Floats:
        return np.asarray(1.0 if self.scale is None else self.scale)

    def _squared_distances(self, params: Blocks, x: Floats) -> Floats:
        squares = cdist(x / self._units, params["centers"] / self._units, "sqeuclidean")
        return np.asarray(squares * _precisions(params))

    def settings(self) -> dict[str, Any]:
        settings = super().settings() | {"on": self._output.on, "scale": self.scale}
        return {name: value for name, value in settings.items() if value is not None}

    def bound(self, signature: pgm.Signature, *, by_name: bool = True) -> Self:
        family = copy.copy(self)
        family._output = self._output.bound(signature, by_name=by_name)
        return family

    def off_states(self, signature: pgm.Signature) -> list[int]:
        return self._output.off_states(signature)

    @property
    def output(self) -> pgm.GLM:
        """The second layer."""
        return self._output

    def has(self, ability: str) -> bool:
        return self._output.has(ability) if ability == "moments" else super().has(ability)

    def _second_layer(self, signature: pgm.Signature) -> pgm.Signature:
        return pgm.Signature(signature.children, (pgm.Input("bases", self.units),))

    def shapes(self, signature: pgm.Signature) -> Mapping[str, pgm.Shape]:
        if self._units.shape not in ((), (signature.width,)):
            raise pgm.ModelError(
                f"`scale` needs one number for each of {signature.width} regressors."
            )
        return {
            "centers": pgm.Shape((self.units, signature.width)),
            "log_widths": pgm.Shape((self.units,)),
            **self._output.shapes(self._second_layer(signature)),
        }

    def bases(self, params: Blocks, x: Floats) -> Floats:
        """The (rows, units) values of the basis functions."""
        return np.exp(-0.5 * self._squared_distances(params, x))

    def init(
        self,
        signature: pgm.Signature,
        y: NDArray[Any],
        x: Floats,
        weights: Floats,
        rng: np.random.Generator,
    ) -> Blocks:
        """Broad bases on random rows."""
        chosen = rng.choice(
            len(x), self.units, int(np.count_nonzero(weights)) < self.units, weights / weights.sum()
        )
        reach = np.sqrt((x / self._units).var(axis=0).sum()) or 1.0
        first = {"centers": x[chosen], "log_widths": np.full(self.units, np.log(reach / 2))}
        second = self._second_layer(signature)
        return {**first, **self._output.init(second, y, self.bases(first, x), weights, rng)}

    def log_prob(self, params: Blocks, y: NDArray[Any], x: Floats) -> Floats:
        return self._output.log_prob(params, y, self.bases(params, x))

    def sample(self, params: Blocks, x: Floats, rng: np.random.Generator) -> NDArray[Any]:
        return self._output.sample(params, self.bases(params, x), rng)

    def moments(self, params: Blocks, x: Floats) -> tuple[Floats, Floats]:
        return self._output.moments(params, self.bases(params, x))

    def predictor(self, params: Blocks, x: Floats) -> Floats:
        return self._output.predictor(params, self.bases(params, x))

    def response(self, predictor: Floats) -> Floats:
        return self._output.response(predictor)

    def gradient(self, params: Blocks, y: NDArray[Any], x: Floats, weights: Floats) -> Blocks:
        return self.value_and_gradient(params, y, x, weights)[1]

    def value_and_gradient(
        self, params: Blocks, y: NDArray[Any], x: Floats, weights: Floats
    ) -> tuple[float, Blocks]:
        squares = self._squared_distances(params, x)
        bases = np.exp(-0.5 * squares)
        value, second = self._output.value_and_gradient(params, y, bases, weights)
        score = self._output.score(params, y, bases)
        pull = weights[:, None] * (score @ params["weights"]) * bases
        origin = params["centers"][0]
        shift = pull.T @ (x - origin) - pull.sum(axis=0)[:, None] * (params["centers"] - origin)
        return value, {
            **second,
            "centers": shift * _precisions(params)[:, None] / self._units**2,
            "log_widths": (pull * squares).sum(axis=0),
        }


def _precisions(params: Blocks) -> Floats:
    return np.asarray(np.exp(-2 * params["log_widths"].clip(-_MAX_LOG_WIDTH, _MAX_LOG_WIDTH)))


pgm.register_family(RadialBasis)


def rbf_network(
    inputs: int,
    units: int = 10,
    distribution: str = "gaussian",
    *,
    outputs: int = 1,
    **blocks: Any,
) -> pgm.Graph:
    """x -> y, through Gaussian basis functions. `blocks` go to `RadialBasis`.

    `outputs` counts the entries of y, or the classes of a softmax.
    """
    y, x = child_variable(distribution, outputs), pgm.Input("x", inputs)
    return pgm.Graph([pgm.conditional(y, RadialBasis(units, distribution, **blocks), inputs=[x])])
