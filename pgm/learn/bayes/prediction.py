"""Predictions with error bars, from a posterior over parameters or over models."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pgm.arrays import FloatArray, safe_log
from pgm.data.columns import numbers
from pgm.display import Summarized, Summary
from pgm.errors import DataError, UnsupportedError
from pgm.graph.family import Params
from pgm.graph.graph import Graph
from pgm.graph.model import Model, one_set
from pgm.graph.variables import Discrete


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Summarized):
    """A child's predictive mean, or its state probabilities, each array (rows, entries or states).

    Attributes:
        mean: Averaged over the posterior.
        error: The standard deviation of that mean which comes from the unknown parameters.
        noise: The standard deviation of the child, or of a state's indicator, for known ones.
    """

    mean: FloatArray
    error: FloatArray
    noise: FloatArray

    @property
    def sd(self) -> FloatArray:
        """The standard deviation of a new observation, from both sources."""
        return np.hypot(self.error, self.noise)

    def summary(self) -> Summary:
        rows = (
            (*at, float(self.mean[at]), float(self.error[at]), float(self.sd[at]))
            for at in np.ndindex(self.mean.shape)
        )
        return Summary("Prediction", ("row", "entry", "mean", "error", "sd"), rows)


def average(
    predictions: Sequence[Prediction], probabilities: ArrayLike | None = None
) -> Prediction:
    """The mixture of predictions. Disagreement adds to the error. None weighs them equally."""
    shares = normalized("probabilities", probabilities, len(predictions))
    if len({prediction.mean.shape for prediction in predictions}) != 1:
        raise DataError("The predictions differ in shape. Make them all for the same rows.")
    return mixture(zip(predictions, safe_log(shares), strict=True))


def mixture(parts: Iterable[tuple[Prediction, Any]]) -> Prediction:
    """As `average`, one at a time. Each has a log weight, or (rows, 1) of them."""
    total: Any = -np.finfo(float).max
    mean = spread = noise = np.zeros(())
    for own, logs in parts:
        total = np.logaddexp(total, logs)
        share, gap = np.exp(logs - total), own.mean - mean
        spread = (1 - share) * (spread + share * gap**2) + share * own.error**2
        mean, noise = mean + share * gap, (1 - share) * noise + share * own.noise**2
    return Prediction(mean, np.sqrt(spread), np.sqrt(noise))


def normalized(name: str, weights: ArrayLike | None, count: int) -> FloatArray:
    shares = np.ones(count) if weights is None else numbers(name, weights).ravel()
    if len(shares) != count or not (shares >= 0).all() or not 0 < shares.sum() < np.inf:
        raise DataError(
            f"`{name}` needs a finite number from 0 up for each of the {count} models, and at "
            "least one model with a positive number."
        )
    return np.asarray(shares / shares.sum())


class Predictor:
    """The factor of one child that has a single parameter set, with checked regressors `x`."""

    def __init__(self, graph: Graph, child: str | None, x: ArrayLike) -> None:
        name = None if child is None else graph.variables[graph.variables.number(child)].name
        found = [
            number
            for number, factor in enumerate(graph.factors)
            if factor.family.has("jacobian")
            and factor.set_count == 1
            and name in (None, factor.signature.child.name)
        ]
        if len(found) != 1:
            raise UnsupportedError(
                f"`predict` needs one GLM or MLP factor with no switches, but found {len(found)}. "
                "Name its `child`, or pass any function of the model to `error_bars`."
            )
        self.number = found[0]
        self._factor = graph.factors[self.number]
        self.family = self._factor.family
        self.x = numbers("x", x)
        width = self._factor.signature.width
        if self.x.shape[1] != width or not np.isfinite(self.x).all():
            raise DataError(
                f"`x` must be finite, with shape (rows, {width}) for {self._factor.name}. Its "
                f"shape is {self.x.shape}."
            )

    def params(self, model: Model) -> Params:
        return one_set(model.sets(self.number), 0)

    def plug_in(self, model: Model) -> Prediction:
        """The prediction of one model, taken as certain."""
        params = self.params(model)
        mean = self.family.response(self.family.predictor(params, self.x))
        if isinstance(self._factor.signature.child, Discrete):
            variance = mean * (1 - mean)
        else:
            variance = np.diagonal(self._factor.family.moments(params, self.x)[1], 0, 1, 2)
        return Prediction(mean, np.zeros_like(mean), np.sqrt(variance))

    def blurred(self, model: Model, covariances: FloatArray) -> Prediction:
        """The prediction if each row's predictor is Gaussian, with (rows, k, k) covariances."""
        centre = self.family.predictor(self.params(model), self.x)
        values, vectors = np.linalg.eigh(covariances)
        roots = vectors * np.sqrt(values.clip(0))[:, None, :]
        points, shares = _normal_points(centre.shape[1])
        means = (self.family.response(centre + roots @ point) for point in points)
        parts = (Prediction(mean, 0 * mean, 0 * mean) for mean in means)
        blur = mixture(zip(parts, np.log(shares), strict=True))
        if isinstance(self._factor.signature.child, Discrete):
            noise = np.sqrt((blur.mean * (1 - blur.mean) - blur.error**2).clip(0))
        else:
            noise = self.plug_in(model).noise
        return Prediction(blur.mean, blur.error, noise)


def _normal_points(dim: int) -> tuple[FloatArray, FloatArray]:
    """Weighted points that stand for a standard normal, with exactly its mean and covariance."""
    if dim == 1:
        points, shares = np.polynomial.hermite_e.hermegauss(64)
        kept = shares > 1e-9
        return points[kept, None], shares[kept] / shares[kept].sum()
    from scipy.stats import qmc

    half = qmc.MultivariateNormalQMC(np.zeros(dim), seed=0).random(max(256, 4 << dim.bit_length()))
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return np.concatenate([half, -half]), np.full(2 * len(half), 0.5 / len(half))
