"""The linear-Gaussian conditional."""

from collections.abc import Mapping

import numpy as np

from pgm.arrays import Array, FloatArray
from pgm.errors import ModelError
from pgm.graph.family import Family, Given, Params, Signature
from pgm.graph.parameters import Shape
from pgm.graph.variables import Real


class LinearGaussian(Family):
    """y ~ N(mean + weights @ x, covariance).

    Args:
        mean: (dim,) for each parameter set.
        weights: (dim, width of the regressors).
        covariance: (dim, dim) if `structure` is "full", (dim,) variances if "diag", and one
            variance if "spherical". `Parameter(by=[])` ties it across the switches' states.
        structure: The form of the covariance.
    """

    def __init__(
        self,
        mean: Given = None,
        weights: Given = None,
        covariance: Given = None,
        *,
        structure: str = "full",
    ) -> None:
        super().__init__(mean=mean, weights=weights, covariance=covariance)
        if structure not in ("full", "diag", "spherical"):
            raise ModelError(f"`structure` is 'full', 'diag' or 'spherical', not {structure!r}.")
        self.structure = structure

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self.require(signature, Real)
        dim = signature.dim
        noise = {
            "full": Shape((dim, dim), "covariance"),
            "diag": Shape((dim,), "nonnegative"),
            "spherical": Shape((1,), "nonnegative"),
        }[self.structure]
        return {
            "mean": Shape((dim,)),
            "weights": Shape((dim, signature.width)),
            "covariance": noise,
        }

    def _matrix(self, params: Params) -> FloatArray:
        if self.structure == "full":
            return params["covariance"]
        return params["covariance"][..., None] * np.eye(params["mean"].shape[-1])

    def linear_gaussian(self, sets: Params) -> tuple[FloatArray, FloatArray, FloatArray]:
        return sets["mean"], sets["weights"], self._matrix(sets)

    def moments(self, params: Params, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        covariance = self._matrix(params)
        mean = params["mean"] + x @ params["weights"].T
        return mean, np.broadcast_to(covariance, (len(x), *covariance.shape))

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        root = np.linalg.cholesky(self._matrix(params))
        white = np.linalg.solve(root, (y - self.moments(params, x)[0]).T)
        constant = np.log(np.diag(root)).sum() + 0.5 * len(root) * np.log(2 * np.pi)
        return np.asarray(-0.5 * (white**2).sum(axis=0) - constant)

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        values, vectors = np.linalg.eigh(self._matrix(params))
        noise = rng.standard_normal((len(x), len(values))) * np.sqrt(values.clip(0))
        return self.moments(params, x)[0] + noise @ vectors.T
