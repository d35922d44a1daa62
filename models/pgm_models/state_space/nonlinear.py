"""State-space models that have no Kalman filter. `pgm.engine` and `pgm.em` serve them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import pgm
from pgm_models.mixtures.graphs import Given

_LOG_2PI = float(np.log(2 * np.pi))
_ZERO, _ONE = pgm.Parameter(zeros=True), pgm.Parameter(1.0, frozen=True)


def switching_linear_dynamical_system(
    regimes: int,
    states: int,
    dim: int,
    *,
    switches: Given = None,
    drift: Given = None,
    transition: Given = None,
    transition_covariance: Given = None,
    emission: Given = None,
    emission_covariance: Given = None,
) -> pgm.Graph:
    """A chain `z` picks each step's dynamics: x[t] = drift + transition @ x[t-1] + noise.

    y[t] = emission @ x[t] + noise in every regime, and x[0] is standard normal.

    Args:
        switches: The (regimes, regimes) chances of the chain, which starts as stationary.
        states: The length of `x`; `dim` is that of `y`.
    """
    z, x, y = pgm.Discrete("z", regimes), pgm.Real("x", states), pgm.Real("y", dim)
    moves = pgm.LinearGaussian(drift, transition, transition_covariance)
    view = pgm.LinearGaussian(_ZERO, emission, emission_covariance)
    return pgm.Graph(
        [
            pgm.conditional(z, pgm.Table(switches), switch=[z.prev]),
            pgm.conditional(x, moves, switch=[z], inputs=[x.prev]),
            pgm.conditional(y, view, inputs=[x]),
        ],
        initial=[pgm.stationary(z), pgm.conditional(x, pgm.LinearGaussian(_ZERO, None, _ONE))],
    )


@pgm.register_family
class Volatility(pgm.Family):
    """y ~ N(0, exp(level + x))."""

    def __init__(self, level: Given = None) -> None:
        super().__init__(level=level)

    def shapes(self, signature: pgm.Signature) -> Mapping[str, pgm.Shape]:
        return {"level": pgm.Shape((1,))}

    def init(self, signature: pgm.Signature, y: Any, x: Any, weights: Any, rng: Any) -> Any:
        return {"level": np.log(weights @ y**2 / weights.sum() if y.any() else np.ones(1))}

    def log_prob(self, params: Any, y: Any, x: Any) -> Any:
        log_precision = -params["level"][0] - x[:, 0]
        return 0.5 * (log_precision - np.square(y[:, 0]) * np.exp(log_precision) - _LOG_2PI)

    def gradient(self, params: Any, y: Any, x: Any, weights: Any) -> Any:
        return {"level": weights @ (y**2 * np.exp(-x - params["level"]) - 1) / 2}

    def sample(self, params: Any, x: Any, rng: np.random.Generator) -> Any:
        return rng.normal(0, np.exp((x + params["level"]) / 2))

    def moments(self, params: Any, x: Any) -> Any:
        return np.zeros(x.shape), np.exp(x + params["level"])[:, :, None]


def _autoregression(x: pgm.Real, persistence: Given, variance: Given) -> pgm.Factor:
    """Nothing in the data starts a hidden log scale better than these values do."""
    persistence = 0.9 if persistence is None else persistence
    family = pgm.LinearGaussian(_ZERO, persistence, 0.1 if variance is None else variance)
    return pgm.conditional(x, family, inputs=[x.prev])


def stochastic_volatility(
    *, level: Given = None, persistence: Given = None, variance: Given = None
) -> pgm.Graph:
    """y[t] ~ N(0, exp(level + h[t])), where h[t] = persistence * h[t-1] + noise is stationary."""
    h = pgm.Real("h")
    returns = pgm.conditional(pgm.Real("y"), Volatility(level), inputs=[h])
    return pgm.Graph(
        [_autoregression(h, persistence, variance), returns], initial=[pgm.stationary(h)]
    )


def count_state_space(
    inputs: int = 0,
    *,
    overdispersed: bool = False,
    level: Given = None,
    persistence: Given = None,
    variance: Given = None,
) -> pgm.Graph:
    """Counts `y` with log mean level + x[t] + weights @ u[t], for a stationary autoregression `x`.

    They are Poisson or, if `overdispersed`, negative binomial. `inputs` is the length of `u`.
    """
    x, u = pgm.Real("x"), [pgm.Input("u", inputs)] if inputs else []
    weights = pgm.Parameter([1.0] + [0.0] * inputs, frozen=[True] + [False] * inputs)
    family: pgm.Family = (
        pgm.NegativeBinomial(level, weights)
        if overdispersed
        else pgm.GLM("poisson", bias=level, weights=weights)
    )
    counts = pgm.conditional(pgm.Count("y"), family, inputs=[x, *u])
    return pgm.Graph(
        [_autoregression(x, persistence, variance), counts], initial=[pgm.stationary(x)]
    )
