"""Student-t, negative binomial, binomial and ordered-logit children of a linear predictor."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np
import scipy

from pgm.arrays import Array, FloatArray, draw_states, safe_log
from pgm.errors import DataError, ModelError, UnsupportedError
from pgm.families.glm.links import bounded_exp
from pgm.graph.family import Family, Given, Params, Signature
from pgm.graph.parameters import Parameter, Shape
from pgm.graph.variables import Count, Discrete, Input, Plate, Real, Variable


class Predicted(Family):
    """A child whose entries are independent given `bias + weights @ x`. NaN ones are left out."""

    linear, skips_gaps = ("bias", "weights"), True
    kind: ClassVar[type[Variable]]
    #: The other blocks, which are positive and have an entry for each of the child's.
    others: ClassVar[tuple[str, ...]]

    def _logs(self, params: Params, y: Array, eta: FloatArray) -> FloatArray:
        """The (n, dim) log densities."""
        raise NotImplementedError

    def _slopes(self, params: Params, y: Array, eta: FloatArray) -> Params:
        """Their derivatives by each block but the weights."""
        raise NotImplementedError

    def _start(self, y: Array, weights: FloatArray, dim: int) -> Params:
        """Each block but the weights, from a child with no gaps."""
        raise NotImplementedError

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self.require(signature, self.kind)
        dim = signature.dim
        others = dict.fromkeys(self.others, Shape((dim,), "nonnegative"))
        return {"bias": Shape((dim,)), "weights": Shape((dim, signature.width)), **others}

    def predictor(self, params: Params, x: FloatArray) -> FloatArray:
        return np.asarray(params["bias"] + np.dot(x, params["weights"].T))

    def init(
        self,
        signature: Signature,
        y: Array,
        x: FloatArray,
        weights: FloatArray,
        rng: np.random.Generator,
    ) -> Params:
        whole = (weights > 0) & ~np.isnan(y).any(axis=tuple(range(1, y.ndim)))
        start = dict(self._start(y[whole], weights[whole], signature.dim))
        centre, variance = _mean_and_variance(x, weights)
        slopes = rng.uniform(0.1, 0.3, (len(start["bias"]), len(centre))) / max(len(centre), 1)
        slopes *= start.get("scale", np.ones(1))[:, None] / np.sqrt(variance)
        return {**start, "bias": start["bias"] - slopes @ centre, "weights": slopes}

    def log_prob(self, params: Params, y: Array, x: FloatArray) -> FloatArray:
        logs = self._logs(params, y, self.predictor(params, x))
        return np.asarray(_without_gaps(logs, y).sum(axis=1))

    def gradient(self, params: Params, y: Array, x: FloatArray, weights: FloatArray) -> Params:
        slopes = self._slopes(params, y, self.predictor(params, x))
        slopes = {name: _without_gaps(own, y) for name, own in slopes.items()}
        totals = {name: weights @ own for name, own in slopes.items()}
        return {**totals, "weights": (slopes["bias"].T * weights) @ x}


def _without_gaps(entries: FloatArray, y: Array) -> FloatArray:
    return np.where(np.isnan(y), 0.0, entries) if y.ndim > 1 else entries


def _mean_and_variance(y: Array, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    shares = weights / (weights.sum() or 1.0)
    mean = shares @ y
    variance = shares @ (y - mean) ** 2
    return mean, np.where(variance > (1e-12 * mean) ** 2, variance, 1.0)


def _diagonal(mean: FloatArray, variance: FloatArray) -> tuple[FloatArray, FloatArray]:
    return mean, np.broadcast_to(variance, mean.shape)[:, :, None] * np.eye(mean.shape[1])


class StudentT(Predicted):
    """y = bias + weights @ x + scale * t, where each entry of t has `df` degrees of freedom."""

    kind, others, row_blocks = Real, ("scale", "df"), ("scale", "df")
    spread = "scale", 2

    def __init__(
        self, bias: Given = None, weights: Given = None, scale: Given = None, df: Given = None
    ) -> None:
        super().__init__(bias=bias, weights=weights, scale=scale, df=df)

    def _start(self, y: Array, weights: FloatArray, dim: int) -> Params:
        centre = np.median(y, axis=0) if len(y) else np.zeros(dim)
        spread = np.abs(y - centre).sum(axis=0) / max(len(y), 1)
        return {"bias": centre, "scale": np.where(spread > 0, spread, 1.0), "df": np.full(dim, 5.0)}

    def _logs(self, params: Params, y: Array, eta: FloatArray) -> FloatArray:
        scale, df = params["scale"], params["df"]
        if not (scale.all() and df.all()):
            raise ModelError(
                "A StudentT has no density at zero `scale` or `df`. Make both positive."
            )
        constant = scipy.special.betaln(df / 2, 0.5) + np.log(scale * np.sqrt(df))
        return np.asarray(-(df + 1) / 2 * np.log1p(((y - eta) / scale) ** 2 / df) - constant)

    def _slopes(self, params: Params, y: Array, eta: FloatArray) -> Params:
        scale, df = params["scale"], params["df"]
        z = (y - eta) / scale
        pull = (df + 1) * z / (df + z * z)
        by_df = (
            scipy.special.digamma((df + 1) / 2)
            - scipy.special.digamma(df / 2)
            - np.log1p(z * z / df)
            + (pull * z - 1) / df
        )
        return {"bias": pull / scale, "scale": (pull * z - 1) / scale, "df": by_df / 2}

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        eta = self.predictor(params, x)
        return eta + params["scale"] * rng.standard_t(params["df"], eta.shape)

    def moments(self, params: Params, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        if ((df := params["df"]) <= 2).any():
            raise UnsupportedError("A StudentT with `df` up to 2 has no variance. Draw samples.")
        return _diagonal(self.predictor(params, x), params["scale"] ** 2 * df / (df - 2))


class NegativeBinomial(Predicted):
    """Counts with mean m = exp(bias + weights @ x), and variance m + dispersion * m ** 2."""

    kind, others, row_blocks = Count, ("dispersion",), ("dispersion",)

    def __init__(self, bias: Given = None, weights: Given = None, dispersion: Given = None) -> None:
        super().__init__(bias=bias, weights=weights, dispersion=dispersion)

    def _size(self, params: Params) -> FloatArray:
        """Beyond this the counts are Poisson, to the precision that the gamma function keeps."""
        return 1 / np.maximum(params["dispersion"], 1e-8)

    def _start(self, y: Array, weights: FloatArray, dim: int) -> Params:
        mean = (weights @ y + 0.5) / (weights.sum() + 1)
        return {"bias": np.log(mean), "dispersion": np.full(dim, 0.5)}

    def _logs(self, params: Params, y: Array, eta: FloatArray) -> FloatArray:
        size = self._size(params)
        odds = eta - np.log(size)
        ways = -scipy.special.betaln(size, y + 1) - np.log(size + y)
        return np.asarray(ways + y * odds + (size + y) * scipy.special.log_expit(-odds))

    def _slopes(self, params: Params, y: Array, eta: FloatArray) -> Params:
        size = self._size(params)
        odds = eta - np.log(size)
        pull = y - (size + y) * scipy.special.expit(odds)
        by_size = (
            scipy.special.digamma(size + y)
            - scipy.special.digamma(size)
            + scipy.special.log_expit(-odds)
            - pull / size
        )
        return {"bias": pull, "dispersion": -by_size * size**2}

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        size, mean = self._size(params), bounded_exp(self.predictor(params, x))
        return np.asarray(rng.poisson(rng.gamma(size, mean / size)), dtype=np.float64)

    def moments(self, params: Params, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        mean = bounded_exp(self.predictor(params, x))
        return _diagonal(mean, mean + params["dispersion"] * mean**2)


class Binomial(Predicted):
    """The successes among `trials`, each with log odds bias + weights @ x.

    `trials` is a number, one for each entry, or an `Input`. It is never learned.
    """

    kind, others, row_blocks = Count, ("trials",), ("trials",)

    def __init__(self, trials: Given = 1, bias: Given = None, weights: Given = None) -> None:
        if not isinstance(trials, Input | Plate):
            trials = trials if isinstance(trials, Parameter) else Parameter(trials)
            trials = replace(trials, frozen=not isinstance(trials.value, Input | Plate))
        super().__init__(trials=trials, bias=bias, weights=weights)

    def _start(self, y: Array, weights: FloatArray, dim: int) -> Params:
        return {"bias": np.zeros(dim), "trials": np.ones(dim)}

    def _trials(self, params: Params) -> FloatArray:
        if (params["trials"] % 1).any():
            raise DataError("The `trials` of a Binomial are whole numbers. Round them.")
        return params["trials"]

    def _logs(self, params: Params, y: Array, eta: FloatArray) -> FloatArray:
        trials = self._trials(params)
        ways = (
            scipy.special.gammaln(trials + 1)
            - scipy.special.gammaln(y + 1)
            - scipy.special.gammaln(trials - y + 1)
        )
        return np.asarray(ways + y * eta + trials * scipy.special.log_expit(-eta))

    def _slopes(self, params: Params, y: Array, eta: FloatArray) -> Params:
        return {
            "bias": y - params["trials"] * scipy.special.expit(eta),
            "trials": np.zeros(eta.shape),
        }

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        trials, chance = (
            self._trials(params).astype(np.int64),
            scipy.special.expit(self.predictor(params, x)),
        )
        return np.asarray(rng.binomial(trials, chance), dtype=np.float64)

    def moments(self, params: Params, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        chance = scipy.special.expit(self.predictor(params, x))
        return _diagonal(params["trials"] * chance, params["trials"] * chance * (1 - chance))


class OrderedLogit(Predicted):
    """A discrete child whose states are in order, with proportional odds.

    The log odds of passing the first state are bias + weights @ x. Those of passing each later
    one are lower by one more of the (states - 2,) `gaps`.
    """

    skips_gaps = False

    def __init__(self, bias: Given = None, weights: Given = None, gaps: Given = None) -> None:
        super().__init__(bias=bias, weights=weights, gaps=gaps)

    def shapes(self, signature: Signature) -> Mapping[str, Shape]:
        self.require(signature, Discrete)
        if signature.dim < 2:
            raise ModelError(f"{signature.child.name!r} has one state. Give it two or more.")
        gaps = Shape((signature.dim - 2,), "nonnegative")
        return {"bias": Shape((1,)), "weights": Shape((1, signature.width)), "gaps": gaps}

    def _start(self, y: Array, weights: FloatArray, dim: int) -> Params:
        counts = np.bincount(y, weights, dim) + 0.5
        cuts = scipy.special.logit(np.cumsum(counts)[:-1] / counts.sum())
        return {"bias": -cuts[:1], "gaps": np.diff(cuts)}

    def _cuts(self, params: Params) -> FloatArray:
        return np.concatenate([[-np.inf, 0.0], np.cumsum(params["gaps"]), [np.inf]])

    def _logs(self, params: Params, y: Array, eta: FloatArray) -> FloatArray:
        # A difference of two logistic functions, as a product that loses no digits in the tails.
        cuts, y = self._cuts(params), y[:, None]
        between = safe_log(-np.expm1(-np.diff(cuts)))
        return np.asarray(
            scipy.special.log_expit(eta - cuts[y])
            + scipy.special.log_expit(cuts[y + 1] - eta)
            + between[y]
        )

    def _slopes(self, params: Params, y: Array, eta: FloatArray) -> Params:
        cuts, y, gaps = self._cuts(params), y[:, None], params["gaps"]
        below, above = scipy.special.expit(cuts[y] - eta), scipy.special.expit(eta - cuts[y + 1])
        inner, widths = np.arange(1, len(gaps) + 1), 1 / np.expm1(gaps.clip(1e-300, 700))
        by_gaps = (y >= inner) * above - (y > inner) * below + (y == inner) * widths
        return {"bias": below - above, "gaps": by_gaps}

    def sample(self, params: Params, x: FloatArray, rng: np.random.Generator) -> Array:
        return draw_states(
            np.diff(scipy.special.expit(self._cuts(params) - self.predictor(params, x))), rng
        )
