"""Generalized linear models."""

from typing import Any

import numpy as np

from pgm.arrays import Array, FloatArray
from pgm.families.glm_newton import Regression
from pgm.families.glm_outputs import output
from pgm.families.mlp_layers import Layered, random_layer
from pgm.graph.family import Given, Params, Signature
from pgm.graph.variables import Discrete

#: A fitted dispersion stays above this share of that of all the targets about their mean.
_MIN_DISPERSION = 1e-12


class GLM(Layered):
    """A child whose mean is the inverse link of `bias + weights @ x`.

    | distribution | child | links, the default first |
    | --- | --- | --- |
    | "gaussian" | `Real` | "identity", "log", "inverse" |
    | "bernoulli" | two states, or a `Count` vector of bits | "logit", "probit", "cloglog" |
    | "softmax" | `Discrete` | "logit" |
    | "poisson" | `Count` | "log", "identity", "sqrt" |
    | "gamma" | positive `Real` | "log", "inverse", "identity" |

    The entries of a vector child are independent given `x`.

    Args:
        bias: (k,), where k is the child's number of entries, or of states after the first.
        weights: (k, width of the regressors).
        dispersion: (k,) variances of a Gaussian, or reciprocal shapes of a gamma.
        baseline: False gives the first state of a softmax a row too, so that a prior on the
            weights treats all states alike.
    """

    def __init__(
        self,
        distribution: str = "gaussian",
        link: str | None = None,
        *,
        bias: Given = None,
        weights: Given = None,
        dispersion: Given = None,
        baseline: bool = True,
    ) -> None:
        given = {"bias": bias, "weights": weights, "dispersion": dispersion}
        super().__init__(given, output(distribution, link, baseline))
        self.distribution = distribution
        self.link = self._output.link_name
        self.baseline = baseline

    def has(self, ability: str) -> bool:
        if ability == "linear_predictor":
            return self.link == "logit"
        if ability == "linear_gaussian":
            return (self.distribution, self.link) == ("gaussian", "identity")
        return super().has(ability)

    def init(
        self,
        signature: Signature,
        y: Array,
        x: FloatArray,
        weights: FloatArray,
        rng: np.random.Generator,
    ) -> Params:
        width = self._output.width(signature)
        bias = self._output.start(self._output.targets(y, width), weights)
        if isinstance(signature.child, Discrete):
            # Random weights tell hidden units apart; fitted ones could be near infinite.
            shift, matrix = random_layer(width, x, rng)
            return {"bias": bias + shift / 2, "weights": matrix / 2}
        params = {"bias": bias, "weights": np.zeros((width, x.shape[1]))}
        if self._constant:
            params["dispersion"] = self._null_dispersion(bias, y, weights)
        enough = np.count_nonzero(weights) > 2 * (x.shape[1] + 1)
        return self.update(params, y, x, weights) if enough else params

    def update(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        """The maximum-likelihood parameters, by Fisher scoring from `params`.

        Where classes are separable, it stops once the likelihood no longer rises measurably.
        Where columns are collinear, it moves only in the directions that the data determine.
        """
        seen = weights > 0
        if not seen.any() or not params["bias"].size:
            return params
        targets = everything = self._targets(params, y)
        if not seen.all():
            targets, x, weights = targets[seen], x[seen], weights[seen]
        weights = weights / weights.max()
        start = np.column_stack([params["bias"], params["weights"]])
        with np.errstate(over="ignore", invalid="ignore", under="ignore"):
            if self.distribution == "softmax":
                best = self._solve(start, targets, x, weights)
            else:
                entries = zip(start[:, None], targets.T[:, :, None], strict=True)
                best = np.vstack([self._solve(row, column, x, weights) for row, column in entries])
        fitted = {"bias": best[:, 0], "weights": best[:, 1:]}
        if self._constant:
            fit, _ = self._output.fit(x @ best[:, 1:].T + best[:, 0], targets)
            deviance = (-2 * (weights @ fit) / weights.sum()).clip(1e-200)
            equal = np.ones(len(everything))
            spread = self._null_dispersion(self._output.start(everything, equal), y, equal)
            floor = np.minimum(_MIN_DISPERSION * spread, params["dispersion"])
            fitted["dispersion"] = np.maximum(self._output.best_dispersion(deviance), floor)
        return fitted

    def _solve(
        self, start: FloatArray, targets: FloatArray, x: FloatArray, weights: FloatArray
    ) -> FloatArray:
        """Newton's method stalls where units saturate, so a start worse than flat is dropped."""
        flat = np.zeros_like(start)
        flat[:, 0] = self._output.start(targets, weights)
        return Regression(self._output, targets, x, weights).solve([start, flat])

    def linear_predictor(self, sets: Params) -> tuple[str, FloatArray, FloatArray]:
        bias, weights = sets["bias"], sets["weights"]
        if self.distribution == "softmax" and not self.baseline:
            return "logit", bias[:, 1:] - bias[:, :1], weights[:, 1:] - weights[:, :1]
        return "logit", bias, weights

    def linear_gaussian(self, sets: Params) -> tuple[FloatArray, FloatArray, FloatArray]:
        variances = sets["dispersion"]
        return sets["bias"], sets["weights"], variances[..., None] * np.eye(variances.shape[-1])


class Softmax(GLM):
    """A discrete child whose log odds against its first state are `bias + weights @ x`.

    With two states it is the logistic unit. The arguments are those of `GLM`.
    """

    def __init__(self, bias: Given = None, weights: Given = None, *, baseline: bool = True) -> None:
        super().__init__("softmax", bias=bias, weights=weights, baseline=baseline)

    def settings(self) -> dict[str, Any]:
        return {} if self.baseline else {"baseline": False}
