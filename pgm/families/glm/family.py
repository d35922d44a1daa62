"""Generalized linear models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pgm.arrays import Array, BoolArray, FloatArray, is_sparse
from pgm.errors import UnsupportedError
from pgm.families.glm.irls import Regression
from pgm.families.glm.layers import Layered, random_layer, some_rows
from pgm.families.glm.lockstep import newton_steps
from pgm.families.glm.outputs import output
from pgm.families.on_states import On
from pgm.graph.family import Given, Params, Signature
from pgm.graph.variables import Discrete

#: A fitted dispersion stays above this share of that of all the targets about their mean.
_MIN_DISPERSION = 1e-12
#: Sets with up to this many numbers in their rows are fitted together.
_SMALL_SET = 4096
#: Where a fit diverges, some row ends with far less than this share of all the information.
_SATURATED = 1e-11


class RegressionFit(NamedTuple):
    """The result of `GLM.regress`.

    Attributes:
        shortfalls: How far below its end the penalized log-likelihood was after each step, from 0.
        diverges: No finite maximum exists, as when classes are separable.
        log_likelihood: None where there is a dispersion, since it would take another pass.
    """

    params: Params
    shortfalls: FloatArray
    converged: bool
    diverges: bool
    log_likelihood: float | None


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
        on: In a logistic unit, which is a "bernoulli" or a "softmax" of two states: the child's on
            state, or on states by variable. By default names such as "yes" and "no" decide, and
            otherwise the second state is on. An input counts as 1 where it is on.
    """

    linear, takes_sparse = ("bias", "weights"), True

    def __init__(
        self,
        distribution: str = "gaussian",
        link: str | None = None,
        *,
        bias: Given = None,
        weights: Given = None,
        dispersion: Given = None,
        baseline: bool = True,
        on: On = None,
    ) -> None:
        given = {"bias": bias, "weights": weights, "dispersion": dispersion}
        super().__init__(given, output(distribution, link, baseline))
        self.distribution = distribution
        self.link = self._output.link_name
        self.baseline = baseline
        self.on = on

    def has(self, ability: str) -> bool:
        if ability == "log_odds":
            return self.link == "logit"
        if ability == "linear_gaussian":
            return (self.distribution, self.link) == ("gaussian", "identity")
        if ability == "stacked_gradient":
            own = "log_prob", "gradient", "value_and_gradient"
            is_plain = all(getattr(type(self), name) is getattr(GLM, name) for name in own)
            return is_plain and not self._constant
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
        bias = self._output.start(self._output.targets(self._ordered(y), width), weights)
        if isinstance(signature.child, Discrete) and not is_sparse(x):
            # Random weights tell hidden units apart; fitted ones could be near infinite.
            shift, matrix = random_layer(width, *some_rows(x, weights), rng)
            return {"bias": bias + shift / 2, "weights": matrix / 2}
        params = {"bias": bias, "weights": np.zeros((width, x.shape[1]))}
        if self._constant:
            params["dispersion"] = self._null_dispersion(bias, y, weights)
        enough = np.count_nonzero(weights) > 2 * (x.shape[1] + 1) and not is_sparse(x)
        return self.update(params, y, x, weights) if enough else params

    def update(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        if not (weights > 0).any() or not params["bias"].size:
            return params
        return self._solve(params, y, x, weights).params

    def updates(
        self, sets: Sequence[Params], rows: Sequence[tuple[Array, FloatArray, FloatArray]]
    ) -> list[Params]:
        if (
            len(sets) < 3
            or self._output.dispersed
            or not self._output.has_baseline
            or self._output.link is not None
            or type(self).update is not GLM.update
            or len(sets[0]["bias"]) != 1
            or (longest := max(len(y) for y, _, _ in rows)) * (1 + rows[0][1].shape[1]) > _SMALL_SET
        ):
            return super().updates(sets, rows)
        # A softmax of two states is the logistic unit.
        unit = output("bernoulli", None, True) if self.distribution == "softmax" else self._output
        targets, weights = np.zeros((2, len(sets), longest))
        x = np.zeros((len(sets), longest, rows[0][1].shape[1]))
        for at, (y, own, shares) in enumerate(rows):
            targets[at, : len(y)] = unit.targets(self._ordered(y), 1)[:, 0]
            x[at, : len(y)], weights[at, : len(y)] = own, shares
        with np.errstate(all="ignore"):
            start = np.vstack([_joined(params) for params in sets])
            found, is_done = newton_steps(unit, start, targets, x, weights)
        return [
            {**params, **_split(found[at, None])} if is_done[at] else self.update(params, *rows[at])
            for at, params in enumerate(sets)
        ]

    def stacked_gradient(
        self, sets: Params, y: Array, x: FloatArray, weights: FloatArray
    ) -> tuple[float, Params]:
        """`value_and_gradient` of several sets, whose positively weighted rows are stacked too."""
        predictor, width = x @ sets["weights"].mT + sets["bias"][:, None], sets["bias"].shape[1]
        targets = self._output.targets(self._ordered(y.reshape(weights.size, *y.shape[2:])), width)
        log_probs, score = self._output.evaluate(predictor.reshape(weights.size, width), targets)
        delta = score.reshape(predictor.shape).mT * weights[:, None]
        return float(weights.ravel() @ log_probs), {"bias": delta.sum(axis=2), "weights": delta @ x}

    def regress(
        self,
        params: Params,
        y: Array,
        x: FloatArray,
        weights: FloatArray,
        free: Mapping[str, BoolArray],
        decays: Params,
        max_iter: int,
        tol: float,
    ) -> RegressionFit:
        """As `update`, with only some entries `free`, and a precision of decay for each entry."""
        is_held = self._constant and not free["dispersion"].any()
        decay = decays["weights"] * (params["dispersion"][:, None] if is_held else 1.0)
        strength, intercept = float(decay.max(initial=0.0)), bool(free["bias"].all())
        if (
            not free["weights"].all()
            or (decay != strength).any()
            or any(decays[name].any() for name in decays.keys() - {"weights"})
            or not (intercept or not (free["bias"].any() or params["bias"].any()))
            or (self._constant and not is_held and (strength or not free["dispersion"].all()))
        ):
            raise UnsupportedError(
                "'irls' needs free weights with one decay, a bias that is free or zero, and under "
                "decay a fixed dispersion. Use the default method."
            )
        return self._solve(params, y, x, weights, strength, intercept, is_held, max_iter, tol)

    def _solve(
        self,
        start: Params,
        y: Array,
        x: FloatArray,
        weights: FloatArray,
        decay: float = 0.0,
        intercept: bool = True,
        holds_dispersion: bool = False,
        max_iter: int = 100,
        tol: float = 1e-14,
    ) -> RegressionFit:
        """Minimize the deviance plus `decay * sum(weights**2)`, to no more than at `start`.

        Where classes are separable, it stops once the likelihood no longer rises measurably.
        Where columns are collinear, it moves only in the directions that the data determine.
        """
        first = _joined(start)
        targets = self._output.targets(self._ordered(y), len(first))
        if not (seen := weights > 0).all():
            targets, x, weights = targets[seen], x[seen], weights[seen]
        # Tiny weights, such as a fading expert's, are scaled up so that nothing underflows.
        unit = min(float(weights.max()), 1.0)
        problem = Regression(self._output, targets, x, weights / unit, decay / unit, intercept)
        # The logits of a softmax are coupled; any other child's entries are separate problems.
        coupled = self.distribution == "softmax"
        parts = [slice(None)] if coupled else [slice(k, k + 1) for k in range(len(first))]
        with np.errstate(over="ignore", invalid="ignore", under="ignore"):
            # The solver's own flat start is better than zeros.
            solutions = [
                replace(problem, targets=targets[:, part]).solve(
                    first[part] if first.any() else None, max_iter, tol
                )
                for part in parts
            ]
            fitted = {**start, **_split(np.concatenate([each.coefficients for each in solutions]))}
            if coupled and not self.baseline:
                fitted["bias"] = fitted["bias"] - fitted["bias"].mean()
            if self._constant and not holds_dispersion:
                means = unit * np.array([each.deviance for each in solutions]) / weights.sum()
                fitted["dispersion"] = self.best_dispersion(means, y, start["dispersion"])
            shortfalls = np.zeros(max(len(each.path) for each in solutions))
            scales = fitted.get("dispersion", np.ones(len(solutions))) / unit
            for each, scale in zip(solutions, scales, strict=True):
                shortfalls[: len(each.path)] += (each.path[-1] - np.array(each.path)) / scale
        converged = all(each.converged for each in solutions)
        diverges, likelihood = any(each.diverges for each in solutions), None
        if not self._constant:
            deviance = unit * sum(each.deviance for each in solutions)
            likelihood = self._output.saturated(targets, weights) - deviance / 2
        return RegressionFit(fitted, shortfalls, converged, diverges, likelihood)

    def best_dispersion(self, deviances: FloatArray, y: Array, held: Any = np.inf) -> FloatArray:
        """From each entry's mean deviance. Its floor is never above a value already `held`."""
        equal = np.ones(len(y))
        floor = _MIN_DISPERSION * self._null_dispersion(self._output.start(y, equal), y, equal)
        best = self._output.best_dispersion(np.nan_to_num(deviances, posinf=1.0).clip(1e-200))
        return np.asarray(np.maximum(best, np.minimum(floor, held)))

    def flaw(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> str | None:
        """Why these rows have no single best fit, if they have none."""
        if not params["bias"].size:
            return None
        if not self._constant and self._saturates(params, x, weights):
            # Divergence shows only on the way from a plain start.
            zeros = {name: np.zeros(value.shape) for name, value in params.items()}
            if self._solve(zeros, y, x, weights).diverges:
                return (
                    "its classes, or its zero counts, are separable, so the likelihood has no "
                    "maximum and some parameters are arbitrarily large. Give them a prior."
                )
        if columns := self.collinear_columns(x, weights):
            return (
                f"its regressors {columns[:10]}{' and more' * (len(columns) > 10)} are collinear "
                "or constant, so the data do not determine their weights. Drop some, or give the "
                "weights a prior."
            )
        return None

    def _saturates(self, params: Params, x: FloatArray, weights: FloatArray) -> bool:
        """Whether some row is all but certain, as one must be at the end of a diverging fit."""
        if self._output.link is not None:
            return True
        variances = self._output.variance(self._output.response(self.predictor(params, x)))
        least = (weights * variances.min(axis=1))[weights > 0].min()
        return bool(least < _SATURATED * (weights @ (1 + variances)).sum())

    @staticmethod
    def collinear_columns(x: FloatArray, weights: FloatArray) -> list[int]:
        """Those that are constant or follow from others, in the rows that have weight."""
        flat = {"bias": np.zeros(1), "weights": np.zeros((1, x.shape[1]))}
        # If a sample of the rows tells the columns apart, so do all.
        for stride in dict.fromkeys([max(len(x) // (100 * (1 + x.shape[1])), 1), 1]):
            if weights[::stride].any():
                errors = GLM().standard_errors(flat, x[::stride], weights[::stride])[0]["weights"]
                if np.isfinite(errors).all():
                    break
        return np.flatnonzero(np.isinf(errors)).tolist()

    def standard_errors(
        self,
        params: Params,
        x: FloatArray,
        weights: FloatArray,
        *,
        decay: float = 0.0,
        intercept: bool = True,
    ) -> tuple[Params, int]:
        """Those of `bias` and `weights` at a dispersion of 1, and the rank of the information.

        An entry that the rows do not determine, such as one of collinear columns, gets infinity.
        """
        problem = Regression(self._output, np.empty((len(x), 0)), x, weights, decay, intercept)
        root, free = problem.inverse(_joined(params))
        errors = np.where(free, np.inf, np.linalg.norm(root, axis=1).reshape(free.shape))
        if not intercept:
            errors[:, 0] = 0.0
        return _split(errors), root.shape[1]

    def log_odds(self, sets: Params) -> tuple[FloatArray, FloatArray]:
        bias, weights = sets["bias"], sets["weights"]
        if self.distribution == "softmax" and not self.baseline:
            if self._reversed:
                bias, weights = bias[:, ::-1], weights[:, ::-1]
            return bias[:, 1:] - bias[:, :1], weights[:, 1:] - weights[:, :1]
        return bias, weights

    def linear_gaussian(self, sets: Params) -> tuple[FloatArray, FloatArray, FloatArray]:
        variances = sets["dispersion"]
        return sets["bias"], sets["weights"], variances[..., None] * np.eye(variances.shape[-1])


class Softmax(GLM):
    """A discrete child whose log odds against its first state are `bias + weights @ x`.

    With two states it is the logistic unit, and those are the log odds of being on. The
    arguments are those of `GLM`.
    """

    def __init__(
        self, bias: Given = None, weights: Given = None, *, baseline: bool = True, on: On = None
    ) -> None:
        super().__init__("softmax", bias=bias, weights=weights, baseline=baseline, on=on)

    def settings(self) -> dict[str, Any]:
        settings = {} if self.on is None else {"on": self.on}
        return settings if self.baseline else {"baseline": False, **settings}


def _joined(params: Params) -> FloatArray:
    return np.concatenate([params["bias"][:, None], params["weights"]], axis=1)


def _split(coefficients: FloatArray) -> dict[str, FloatArray]:
    return {"bias": coefficients[:, 0], "weights": coefficients[:, 1:]}
