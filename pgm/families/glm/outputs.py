"""The distributions that end a GLM or an MLP, as functions of the last layer's outputs.

`outputs` is (n, k) predictors, followed by k log dispersions if the distribution has them.
`targets` is `y` as (n, dim) numbers or probabilities.
"""

from typing import Any, ClassVar

import numpy as np

from pgm.arrays import Array, FloatArray, draw_states
from pgm.errors import DataError, ModelError, nearest_names
from pgm.families.glm.links import LINKS, MAX_EXPONENT, Link, bounded_exp
from pgm.graph.family import Signature
from pgm.graph.variables import Count, Discrete, Real, Variable

_LOG_2_PI = float(np.log(2 * np.pi))


class Output:
    """An exponential family in each entry of the child: log p = fit / dispersion + the rest."""

    name: ClassVar[str]
    kinds: ClassVar[tuple[type[Variable], ...]]
    dispersed: ClassVar[bool] = False
    #: Whether a discrete child has a state with no predictor.
    has_baseline = True

    def __init__(self, link: str) -> None:
        self.link_name = link

    @property
    def link(self) -> Link | None:
        return LINKS[self.name][self.link_name]

    def width(self, signature: Signature) -> int:
        """The number of predictors."""
        return signature.dim

    def targets(self, y: Array, width: int) -> FloatArray:
        return y

    def fit(self, predictor: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each entry's fit, and its derivative by the predictor."""
        if self.link is None:
            return self._fit(predictor, targets)
        natural, slope, _ = self.link.forward(predictor)
        valid = ~np.isnan(natural)
        fit, score = self._fit(np.where(valid, natural, 0.0), targets)
        return np.where(valid, fit, -np.inf), np.where(valid, score * slope, 0.0)

    def information(self, predictor: FloatArray, targets: FloatArray | None = None) -> FloatArray:
        """Minus the (n, k, k) second derivative of the fit; with no targets, its expectation."""
        natural, slope, bend = self.link.forward(predictor) if self.link else (predictor, 1, 0)
        diagonal = self._information(natural, targets) * slope**2
        if self.link and targets is not None:
            diagonal = diagonal - self._fit(natural, targets)[1] * bend
        return _diagonals(np.nan_to_num(diagonal) if self.link else diagonal)

    def evaluate(
        self, outputs: FloatArray, targets: FloatArray, log_dispersion: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """The (n,) log densities, and their derivative by each output.

        If all rows have one (1, k) `log_dispersion`, `outputs` may leave it out.
        """
        if not self.dispersed:
            fit, score = self.fit(outputs, targets)
            return _row_sums(fit + self._base(targets)), score
        if log_dispersion is None:
            outputs, log_dispersion = halves(outputs)
            log_dispersion = _distinct_rows(log_dispersion)
        fit, score = self.fit(outputs, targets)
        precision = bounded_exp(-log_dispersion)
        scaled = fit * precision
        rest, rest_slope = self._normalizer(log_dispersion)
        log_prob = _row_sums(scaled + rest + self._base(targets))
        return log_prob, np.concatenate([score * precision, rest_slope - scaled], axis=1)

    def saturated(self, targets: FloatArray, weights: FloatArray) -> float:
        """The log-likelihood at a deviance of zero, if there is no dispersion."""
        return float(np.sum(weights[:, None] * self._base(targets)))

    def curvature(self, outputs: FloatArray, targets: FloatArray | None = None) -> FloatArray:
        """Minus the second derivative of log p by the outputs; with no targets, its expectation."""
        if not self.dispersed:
            return self.information(outputs, targets)
        predictor, log_dispersion = halves(outputs)
        precision, k = bounded_exp(-log_dispersion), predictor.shape[1]
        log_dispersion = _distinct_rows(log_dispersion)
        total = np.zeros((len(outputs), 2 * k, 2 * k))
        total[:, :k, :k] = self.information(predictor, targets) * precision[:, :, None]
        if targets is None:
            scaled = self._normalizer(log_dispersion)[1]
        else:
            fit, score = self.fit(predictor, targets)
            scaled = fit * precision
            total[:, k:, :k] = total[:, :k, k:] = _diagonals(score * precision)
        own = np.arange(k, 2 * k)
        total[:, own, own] = -scaled - self._normalizer_bend(log_dispersion)
        return total

    def response(self, predictor: FloatArray) -> FloatArray:
        """The mean of the targets."""
        natural = self.link.forward(predictor)[0] if self.link else predictor
        if np.count_nonzero(np.isnan(natural)):
            row = int(np.isnan(natural).any(axis=1).argmax())
            raise DataError(
                f"Row {row}: the {self.link_name} link gives the {self.name} distribution no valid "
                f"mean for the predictor {predictor[row]}. Use the log link."
            )
        return self._mean(natural)

    def start(self, targets: FloatArray, weights: FloatArray) -> FloatArray:
        """The (k,) constant predictor that about matches the mean of the targets."""
        natural = self._natural(weights @ targets, float(weights.sum()))
        return self.link.backward(natural) if self.link else natural

    def variance(self, mean: FloatArray) -> FloatArray:
        """The variance at a dispersion of 1."""
        raise NotImplementedError

    def draw(self, mean: FloatArray, dispersion: Any, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def best_dispersion(self, deviance: FloatArray) -> FloatArray:
        """The maximum-likelihood dispersions, from the mean of minus twice the fit."""
        return deviance

    def _fit(self, natural: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Minus half the unit deviance, and its derivative."""
        raise NotImplementedError

    def _information(self, natural: FloatArray, targets: FloatArray | None) -> FloatArray:
        raise NotImplementedError

    def _mean(self, natural: FloatArray) -> FloatArray:
        raise NotImplementedError

    def _natural(self, total: FloatArray, weight: float) -> FloatArray:
        """The coordinate of the mean `total / weight`, kept finite."""
        raise NotImplementedError

    def _base(self, targets: FloatArray) -> FloatArray | float:
        """The part of log p that has no parameter."""
        return 0.0

    def _normalizer(self, log_dispersion: FloatArray) -> tuple[FloatArray, Any]:
        """The part of log p that has only the dispersion, and its derivative by the log of that."""
        raise NotImplementedError

    def _normalizer_bend(self, log_dispersion: FloatArray) -> FloatArray | float:
        return 0.0


class Gaussian(Output):
    name, kinds, dispersed = "gaussian", (Real,), True

    def variance(self, mean: FloatArray) -> FloatArray:
        return np.ones_like(mean)

    def draw(self, mean: FloatArray, dispersion: Any, rng: np.random.Generator) -> Array:
        return np.asarray(rng.normal(mean, np.sqrt(dispersion)))

    def _fit(self, natural: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
        residual = targets - natural
        return -0.5 * residual**2, residual

    def _information(self, natural: FloatArray, targets: FloatArray | None) -> FloatArray:
        return np.ones_like(natural)

    def _mean(self, natural: FloatArray) -> FloatArray:
        return natural

    def _natural(self, total: FloatArray, weight: float) -> FloatArray:
        return total / (weight or 1.0)

    def _normalizer(self, log_dispersion: FloatArray) -> tuple[FloatArray, Any]:
        return -0.5 * (_LOG_2_PI + log_dispersion), -0.5


class Bernoulli(Output):
    name, kinds = "bernoulli", (Discrete, Count)

    def width(self, signature: Signature) -> int:
        child = signature.child
        if isinstance(child, Discrete) != (child.width == 1):
            raise ModelError(
                f"The bernoulli distribution cannot model {child!r}. Use a Discrete variable with "
                "two states or a Count vector of several bits, or else the softmax distribution."
            )
        return child.width

    def targets(self, y: Array, width: int) -> FloatArray:
        if width == 1:
            return y[:, 1:] if y.ndim == 2 else y[:, None].astype(np.float64)
        if y.max(initial=0) > 1:
            raise DataError(f"A bernoulli target is 0 or 1, not {y.max()}. Try 'poisson'.")
        return y

    def variance(self, mean: FloatArray) -> FloatArray:
        return mean * (1 - mean)

    def draw(self, mean: FloatArray, dispersion: Any, rng: np.random.Generator) -> Array:
        bits = rng.random(mean.shape) < mean
        return bits[:, 0].astype(np.int64) if mean.shape[1] == 1 else bits.astype(np.float64)

    def _fit(self, natural: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
        # Measured from the likelier state, so that neither tail loses digits.
        odds = np.exp(-np.abs(natural))
        miss = targets - ~np.signbit(natural)
        return miss * natural - np.log1p(odds), miss + np.copysign(odds / (1 + odds), natural)

    def _information(self, natural: FloatArray, targets: FloatArray | None) -> FloatArray:
        odds = np.exp(-np.abs(natural))
        return np.asarray(odds / (1 + odds) ** 2)

    def _mean(self, natural: FloatArray) -> FloatArray:
        odds = np.exp(-np.abs(natural))
        return np.asarray(np.where(natural > 0, 1.0, odds) / (1 + odds))

    def _natural(self, total: FloatArray, weight: float) -> FloatArray:
        return np.log((total + 0.5) / (weight - total + 0.5))


class Categorical(Output):
    """The softmax. With a `baseline`, the first state has no predictor: its logit is zero."""

    name, kinds = "softmax", (Discrete,)

    def __init__(self, link: str, baseline: bool) -> None:
        super().__init__(link)
        self.has_baseline, self._first = baseline, int(baseline)

    def width(self, signature: Signature) -> int:
        return signature.dim - self._first

    def targets(self, y: Array, width: int) -> FloatArray:
        if y.ndim == 2:
            return y
        return np.asarray(y == np.arange(width + self._first)[:, None], dtype=np.float64).T

    def information(self, predictor: FloatArray, targets: FloatArray | None = None) -> FloatArray:
        share = self._mean(predictor)[:, self._first :]
        return _diagonals(share) - share[:, :, None] * share[:, None, :]

    def evaluate(
        self, outputs: FloatArray, targets: FloatArray, log_dispersion: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        fit, score = self._fit(outputs, targets)
        return fit[:, 0], score

    def variance(self, mean: FloatArray) -> FloatArray:
        return mean * (1 - mean)

    def draw(self, mean: FloatArray, dispersion: Any, rng: np.random.Generator) -> Array:
        if mean.shape[1] != 2:
            return draw_states(mean, rng)
        return np.asarray(mean[:, 0] <= rng.random(len(mean)), dtype=np.int64)

    def _logits(self, natural: FloatArray) -> FloatArray:
        """(states, n) logits less their largest. States come first, as NumPy reduces rows fast."""
        logits = np.zeros((natural.shape[1] + self._first, len(natural)))
        logits[self._first :] = natural.T
        logits -= logits.max(axis=0)
        return logits

    def _fit(self, natural: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
        logits = self._logits(natural)
        share = np.exp(logits)
        total = share.sum(axis=0)
        share /= total
        fit = np.einsum("nk,kn->n", targets, logits) - np.log(total)
        return fit[:, None], (targets - share.T)[:, self._first :]

    def _mean(self, natural: FloatArray) -> FloatArray:
        share = np.exp(self._logits(natural))
        return np.asarray((share / share.sum(axis=0)).T)

    def _natural(self, total: FloatArray, weight: float) -> FloatArray:
        logits = np.log(total + 0.5)
        return np.asarray(logits[1:] - logits[0] if self._first else logits - logits.mean())


class Poisson(Output):
    name = "poisson"
    #: A rate, weighted by its exposure, need not be whole.
    kinds: ClassVar[tuple[type[Variable], ...]] = (Count, Real)

    def targets(self, y: Array, width: int) -> FloatArray:
        if y.min(initial=0) < 0:
            raise DataError(f"A poisson target cannot be negative, but one is {y.min()}.")
        return y

    def variance(self, mean: FloatArray) -> FloatArray:
        return mean

    def draw(self, mean: FloatArray, dispersion: Any, rng: np.random.Generator) -> Array:
        return rng.poisson(mean).astype(np.float64)

    def _fit(self, natural: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
        residual = targets - bounded_exp(natural)
        return targets * (natural - _log_or_zero(targets)) + residual, residual

    def _information(self, natural: FloatArray, targets: FloatArray | None) -> FloatArray:
        return bounded_exp(natural)

    def _mean(self, natural: FloatArray) -> FloatArray:
        return bounded_exp(natural)

    def _natural(self, total: FloatArray, weight: float) -> FloatArray:
        return np.log(np.where(total > 0, total / (weight or 1.0), 0.5 / (weight + 1)))

    def _base(self, targets: FloatArray) -> FloatArray:
        from scipy.special import gammaln

        return np.asarray(targets * (_log_or_zero(targets) - 1) - gammaln(targets + 1))


class Gamma(Poisson):
    """Its shape is one over the dispersion."""

    name, kinds, dispersed = "gamma", (Real,), True

    def targets(self, y: Array, width: int) -> FloatArray:
        if y.min(initial=1) <= 0:
            raise DataError(f"A gamma target must be positive, but one is {y.min()}.")
        return y

    def variance(self, mean: FloatArray) -> FloatArray:
        return mean**2

    def draw(self, mean: FloatArray, dispersion: Any, rng: np.random.Generator) -> Array:
        return np.asarray(rng.gamma(1 / dispersion, mean * dispersion)).clip(np.finfo(float).tiny)

    def best_dispersion(self, deviance: FloatArray) -> FloatArray:
        from scipy.special import digamma, polygamma

        # Solves log(shape) - digamma(shape) = gap. The start is already exact for a small gap.
        gap = deviance / 2
        shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        for _ in range(6):
            miss = np.log(shape) - digamma(shape) - gap
            slope = np.minimum(1 - shape * polygamma(1, shape), -0.5 / shape)
            shape = shape * np.exp(np.where(gap > 1e-6, -miss / slope, 0.0))
        return np.asarray(1 / shape)

    def _fit(self, natural: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
        log_ratio = np.log(targets) - natural
        excess = np.expm1(np.minimum(log_ratio, MAX_EXPONENT))
        return log_ratio - excess, excess

    def _information(self, natural: FloatArray, targets: FloatArray | None) -> FloatArray:
        return np.ones_like(natural) if targets is None else targets * bounded_exp(-natural)

    def _base(self, targets: FloatArray) -> FloatArray:
        return -np.log(targets)

    def _normalizer(self, log_dispersion: FloatArray) -> tuple[FloatArray, FloatArray]:
        from scipy.special import digamma, gammaln

        shape = bounded_exp(-log_dispersion)
        # For a large shape the exact terms cancel, and Stirling's series is the more accurate.
        large = shape > 1e4
        stirling = -0.5 * (_LOG_2_PI + log_dispersion) - 1 / (12 * shape)
        value = np.where(large, stirling, -shape * (log_dispersion + 1) - gammaln(shape))
        slope = np.where(large, -0.5 - 1 / (12 * shape), shape * (log_dispersion + digamma(shape)))
        return value, slope

    def _normalizer_bend(self, log_dispersion: FloatArray) -> FloatArray:
        from scipy.special import digamma, polygamma

        shape = bounded_exp(-log_dispersion)
        exact = shape * (1 - log_dispersion - digamma(shape) - shape * polygamma(1, shape))
        return np.where(shape > 1e4, -1 / (12 * shape), exact)


def output(distribution: str, link: str | None, baseline: bool) -> Output:
    """The named distribution, with its usual link if `link` is None."""
    if not isinstance(distribution, str) or distribution not in LINKS:
        raise ModelError(
            f"There is no distribution {distribution!r}. {nearest_names(str(distribution), LINKS)}"
        )
    links = LINKS[distribution]
    link = next(iter(links)) if link is None else link
    if not isinstance(link, str) or link not in links:
        raise ModelError(
            f"The {distribution} distribution has no link {link!r}. "
            f"{nearest_names(str(link), links)}"
        )
    if distribution == "softmax":
        return Categorical(link, baseline)
    return {kind.name: kind for kind in (Gaussian, Bernoulli, Poisson, Gamma)}[distribution](link)


def halves(outputs: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The predictors' part of the last axis, and the log dispersions'."""
    width = outputs.shape[-1] // 2
    return outputs[..., :width], outputs[..., width:]


def _row_sums(entries: FloatArray) -> FloatArray:
    return entries[:, 0] if entries.shape[1] == 1 else entries.sum(axis=1)


def _diagonals(rows: FloatArray) -> FloatArray:
    return rows[:, :, None] * (np.eye(rows.shape[1]) if rows.shape[1] != 1 else 1.0)


def _distinct_rows(values: FloatArray) -> FloatArray:
    """One row if all are equal, which spares a constant dispersion the special functions."""
    return values[:1] if (values == values[:1]).all() else values


def _log_or_zero(values: FloatArray) -> FloatArray:
    return np.log(np.where(values > 0, values, 1.0))
