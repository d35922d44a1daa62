"""Checks of one parameter set of a family: its density, its samples and its special forms."""

from collections.abc import Iterator

import numpy as np
from scipy.special import log_softmax
from scipy.stats import binom, multivariate_normal

from pgm.arrays import Array, BoolArray, FloatArray, safe_log
from pgm.graph.factors import Factor
from pgm.graph.family import Params
from pgm.graph.variables import Count, Discrete
from pgm.reference.integration import Masses, by_importance, on_counts, on_line
from pgm.verify.checks.search import require

_DRAWS = 20_000
#: The chance that a correct family fails one comparison.
_FALSE_ALARM = 1e-10
_STANDARD_ERRORS = 6.5


def check_density(
    factor: Factor, params: Params, x: FloatArray, rng: np.random.Generator
) -> Iterator[str]:
    """At the one row `x`: the density's total, and the samples and moments against it."""
    family, child = factor.family, factor.signature.child
    pilot, draws = (family.sample(params, np.repeat(x, n, axis=0), rng) for n in (2000, _DRAWS))
    masses = _masses(factor, params, x, pilot, rng)
    total, error = masses.total()
    slack = (1e-9 if isinstance(child, Discrete) else 1e-5) + _STANDARD_ERRORS * error
    where = f" at x = {x[0].tolist()}" if x.size else ""
    require(abs(total - 1) <= slack, f"The density's total is {total:.6g}{where}, not 1.")
    yield "the density normalizes"
    drawn = _events(draws, pilot, child.width + 1)
    for event, points in _events(masses.points, pilot, child.width + 1).items():
        mass, error = masses.total(points)
        slack, count = 1e-5 + _STANDARD_ERRORS * error, int(drawn[event].sum())
        low, high = np.clip([mass - slack, mass + slack], 0, 1)
        require(
            min(binom.cdf(count, _DRAWS, low), binom.sf(count - 1, _DRAWS, high)) > _FALSE_ALARM,
            f"sample gives {event} in {count / _DRAWS:.4f} of its draws{where}, but log_prob gives "
            f"it probability {mass:.4f}.",
        )
    yield "samples follow the density"
    if family.has("moments") and not isinstance(child, Discrete):
        mean, covariance = (part[0] for part in family.moments(params, x))
        centred = draws - mean
        products = centred[:, :, None] * centred[:, None, :]
        for name, errors in [("mean", centred), ("covariance", products - covariance)]:
            allowed = (1.5 * _STANDARD_ERRORS * errors.std(axis=0) + 1e-9) / np.sqrt(_DRAWS)
            problem = f"moments gives a {name} that the samples do not have{where}."
            require((np.abs(errors.mean(axis=0)) <= allowed).all(), problem)
        yield "moments match the samples"


def _masses(
    factor: Factor, params: Params, x: FloatArray, pilot: Array, rng: np.random.Generator
) -> Masses:
    child = factor.signature.child

    def evaluate(y: Array) -> FloatArray:
        with np.errstate(all="ignore"):
            return np.exp(factor.family.log_prob(params, y, np.repeat(x, len(y), axis=0)))

    if isinstance(child, Discrete):
        return Masses(np.arange(child.size), evaluate(np.arange(child.size)))

    def refuses(value: float) -> bool:
        try:
            evaluate(np.full((1, child.width), value))
        except ValueError:
            return True
        return False

    # Outside its support, a family may give minus infinity or NaN, or refuse the value.
    lowest = 0.0 if isinstance(child, Count) or refuses(-1.0) else -np.inf
    highest = 1.0 if pilot.max() <= 1 and refuses(2.0) else np.inf

    def density(y: Array) -> FloatArray:
        inside = ((y >= lowest) & (y <= highest)).all(axis=1)
        values = np.zeros(len(y))
        if inside.any():
            values[inside] = evaluate(y[inside])
        return np.where(np.isnan(values), 0.0, values)

    if isinstance(child, Count):
        return on_counts(density, pilot, rng)
    if child.width > 1:
        return by_importance(density, pilot, rng)
    return on_line(density, np.concatenate([pilot[:100, 0], _thresholds(pilot[:, 0])]))


def _thresholds(values: Array) -> FloatArray:
    return np.unique(np.quantile(values, [0.005, 0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95, 0.995]))


def _events(y: Array, pilot: Array, states: int) -> dict[str, BoolArray]:
    """Which rows of `y` lie in each of some events that `pilot` places."""
    if y.ndim == 1:
        return {f"state {state}": y == state for state in range(states)}
    events = {
        f"y[{entry}] <= {threshold:.6g}": y[:, entry] <= threshold
        for entry in range(y.shape[1])
        for threshold in _thresholds(pilot[:, entry])
    }
    low = y <= np.median(pilot, axis=0)
    for one, other in zip(*np.triu_indices(y.shape[1], 1), strict=True):
        events[f"y[{one}] and y[{other}] on one side of their medians"] = (
            low[:, one] == low[:, other]
        )
    return events


def check_forms(factor: Factor, params: Params, y: Array, x: FloatArray) -> Iterator[str]:
    """The optional forms in which engines read a family must be the same density."""
    family = factor.family
    sets = {name: value[None] for name, value in params.items()}

    def agrees(ability: str, logs: FloatArray, y: Array, x: FloatArray) -> str:
        expected = family.log_prob(params, y, x)
        require(np.allclose(logs, expected, 1e-8, 1e-8), f"{ability} disagrees with log_prob.")
        return f"{ability} matches log_prob"

    if family.has("log_table") and all(factor.sizes):
        yield agrees("log_table", family.log_table(sets, factor).ravel(), *factor.table_rows())
    if family.has("linear_gaussian"):
        mean, weights, covariance = (part[0] for part in family.linear_gaussian(sets))
        logs = multivariate_normal(mean, covariance).logpdf(y - x @ weights.T)
        yield agrees("linear_gaussian", logs, y, x)
    for form in filter(family.has, ("log_odds", "hazard")):
        bias, weights = getattr(family, form)(sets)
        predictor = bias[0] + x @ weights[0].T
        if form == "log_odds":
            table = log_softmax(np.pad(predictor, [(0, 0), (1, 0)]), axis=1)
        else:
            table = np.column_stack([-predictor, safe_log(-np.expm1(-predictor))])
        yield agrees(form, table[np.arange(len(y)), y ^ factor.off_states[-1]], y, x)
