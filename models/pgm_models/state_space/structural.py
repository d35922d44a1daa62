"""Structural time series (Harvey, 1989): a sum of a trend, a season, a cycle and a regression."""

import math

import numpy as np

import pgm
from pgm_models.mixtures.graphs import Given

#: For each kind of trend: whether the level has noise, and whether the slope has, if there is one.
_TRENDS = {
    "level": (True, None),
    "drift": (True, False),
    "linear": (True, True),
    "smooth": (False, True),
}
_DAMPING = 0.9


def _frozen(value: object) -> pgm.Parameter:
    return pgm.Parameter(np.asarray(value, dtype=float), frozen=True)


def structural_time_series(
    trend: str = "linear",
    season: int | None = None,
    cycle: float | None = None,
    regressors: int = 0,
    *,
    variances: dict[str, Given] | None = None,
) -> pgm.Graph:
    """y[t] = level[t] + season[t] + cycle[t] + coefficients @ x[t] + noise.

    The level moves by the slope, and any `season` successive effects sum to zero, each up to its
    own noise. Those start diffuse. The cycle is a stationary autoregression of order two.

    Args:
        trend: "level" has no slope, "drift" a constant one and "linear" one that wanders. In
            "smooth" only the slope has noise.
        season: The number of steps in a year, or in whatever repeats.
        cycle: The period from which the cycle's fit starts, in steps.
        regressors: The length of the input `x`.
        variances: Starting values or a `pgm.Parameter`, by "level", "slope", "season", "cycle"
            or "y".
    """
    if not isinstance(trend, str) or trend not in _TRENDS:
        raise pgm.ModelError(f"`trend` is one of {list(_TRENDS)}, not {trend!r}.")
    if season is not None and not (isinstance(season, int | np.integer) and season > 1):
        raise pgm.ModelError(f"`season` is a whole number of steps from 2 up, not {season!r}.")
    if cycle is not None and not (isinstance(cycle, int | float | np.number) and cycle > 2):
        raise pgm.ModelError(f"`cycle` is a period of more than 2 steps, not {cycle!r}.")
    level, slope, effect, swing, y = map(pgm.Real, ("level", "slope", "season", "cycle", "y"))
    given, factors, parts = dict(variances or {}), [], [level]

    def add(
        child: pgm.Real, inputs: list[pgm.Variable], weights: Given, noisy: bool = True
    ) -> None:
        noise = given.pop(child.name, None if noisy else _frozen(0))
        family = pgm.LinearGaussian(_frozen(0), weights, noise)
        factors.append(pgm.conditional(child, family, inputs=inputs))

    noisy_level, noisy_slope = _TRENDS[trend]
    moving = [level] if noisy_slope is None else [level, slope]
    add(level, [state.prev for state in moving], _frozen([1] * len(moving)), noisy_level)
    if noisy_slope is not None:
        add(slope, [slope.prev], _frozen(1), noisy_slope)
    initial = [pgm.diffuse(state) for state in moving]
    if season:
        add(effect, [effect.lagged(k) for k in range(1, season)], _frozen([-1] * (season - 1)))
        parts, initial = [*parts, effect], [*initial, pgm.diffuse(effect)]
    if cycle:
        turn = 2 * _DAMPING * math.cos(2 * math.pi / cycle)
        add(swing, [swing.prev, swing.lagged(2)], [turn, -(_DAMPING**2)])
        parts, initial = [*parts, swing], [*initial, pgm.stationary(swing)]
    is_part = np.arange(len(parts) + regressors) < len(parts)
    x = [pgm.Input("x", regressors)] if regressors else []
    add(y, [*parts, *x], pgm.Parameter(1.0 * is_part, frozen=is_part))
    if given:
        raise pgm.ModelError(f"`variances` names {list(given)}, which this series does not have.")
    return pgm.Graph(factors, initial=initial)
