"""Links, as maps from a linear predictor to the coordinate that a distribution computes in.

That coordinate is the mean of a Gaussian, the log odds of a Bernoulli, and the log mean of a
Poisson or a gamma, so that no tail overflows. A distribution's first link is the identity on it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pgm.arrays import FloatArray

#: Exponents are held below this, so that even the square of the result is finite.
MAX_EXPONENT = 300.0


class Link(NamedTuple):
    """`forward` gives the coordinate, NaN if there is none, and its first two derivatives."""

    forward: Callable[[FloatArray], tuple[FloatArray, FloatArray, FloatArray]]
    backward: Callable[[FloatArray], FloatArray]


def bounded_exp(exponent: FloatArray) -> FloatArray:
    return np.exp(np.minimum(exponent, MAX_EXPONENT))


def _exponential(predictor: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    mean = bounded_exp(predictor)
    return mean, mean, mean


def _reciprocal(predictor: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    mean = 1 / np.where(predictor == 0, np.nan, predictor)
    return mean, -(mean**2), 2 * mean**3


def _power(exponent: float) -> Link:
    """mean = predictor ** exponent, for a positive predictor."""

    def forward(predictor: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        positive = np.where(predictor > 0, predictor, np.nan)
        return exponent * np.log(positive), exponent / positive, -exponent / positive**2

    return Link(forward, lambda log_mean: np.exp(log_mean / exponent))


def _probit(predictor: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    from scipy.special import erfcx, log_ndtr

    # The density over the upper and the lower tail, which erfcx keeps exact far out.
    upper = np.sqrt(2 / np.pi) / erfcx(predictor / np.sqrt(2))
    lower = np.sqrt(2 / np.pi) / erfcx(-predictor / np.sqrt(2))
    bend = upper * (upper - predictor) - lower * (lower + predictor)
    return log_ndtr(predictor) - log_ndtr(-predictor), lower + upper, bend


def _inverse_probit(log_odds: FloatArray) -> FloatArray:
    from scipy.special import expit, ndtri

    return np.asarray(ndtri(expit(log_odds)))


def _cloglog(predictor: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    rate = bounded_exp(predictor.clip(-MAX_EXPONENT))
    slope = rate / -np.expm1(-rate)
    log_odds = rate + np.minimum(predictor, MAX_EXPONENT) - np.log(slope)
    return log_odds, slope, slope * (1 - slope * np.exp(-rate))


LINKS: dict[str, dict[str, Link | None]] = {
    "gaussian": {
        "identity": None,
        "log": Link(_exponential, lambda mean: np.log(np.where(mean > 0, mean, 1e-3))),
        "inverse": Link(_reciprocal, lambda mean: 1 / np.where(mean == 0, 1e-3, mean)),
    },
    "bernoulli": {
        "logit": None,
        "probit": Link(_probit, _inverse_probit),
        "cloglog": Link(_cloglog, lambda log_odds: np.log(np.logaddexp(0, log_odds))),
    },
    "softmax": {"logit": None},
    "poisson": {"log": None, "identity": _power(1.0), "sqrt": _power(2.0)},
    "gamma": {"log": None, "inverse": _power(-1.0), "identity": _power(1.0)},
}
