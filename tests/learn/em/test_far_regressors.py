"""Families that EM fits by gradients, beside regressors such as years and timestamps."""

import numpy as np
import pytest
from scipy import optimize, signal, stats
from scipy.special import expit

import pgm

X, GROUP, TRIALS = pgm.Input("x"), pgm.Discrete("group", 2), pgm.Input("trials")
REAL, COUNT = pgm.Real("y"), pgm.Count("y")
#: The child, its family given the weights, and its log density by the predictor and one more log.
FAMILIES = {
    "student": (
        REAL,
        lambda w: pgm.StudentT(None, w, pgm.Parameter(by=[]), pgm.Parameter(4.0, frozen=True)),
        lambda y, eta, log: stats.t.logpdf(y, 4, eta, np.exp(log)),
    ),
    "negative binomial": (
        COUNT,
        lambda w: pgm.NegativeBinomial(None, w, pgm.Parameter(by=[])),
        lambda y, eta, log: stats.nbinom.logpmf(y, np.exp(log), expit(log - eta)),
    ),
    "binomial": (
        COUNT,
        lambda w: pgm.Binomial(TRIALS, None, w),
        lambda y, eta, log: stats.binom.logpmf(y, 50, expit(eta)),
    ),
    "poisson": (
        COUNT,
        lambda w: pgm.GLM("poisson", weights=w),
        lambda y, eta, log: stats.poisson.logpmf(y, np.exp(eta)),
    ),
}


@pytest.mark.parametrize(("origin", "in_chunks"), [(2000, False), (1e9, False), (1e6, True)])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_shared_slope_is_found_from_any_origin(name, origin, in_chunks):
    (child, family, density), rng = FAMILIES[name], np.random.default_rng(0)
    x, group = rng.normal(size=60), rng.integers(2, size=60)
    y = rng.negative_binomial(3, 3 / (3 + np.exp(1 + 0.6 * x + 0.4 * group)))
    best = optimize.minimize(lambda p: -density(y, p[group] + p[2] * x, p[3]).sum(), np.zeros(4))
    factor = pgm.conditional(child, family(pgm.Parameter(by=[])), switch=[GROUP], inputs=[X])
    frame = {"x": x + origin, "group": group, "y": y, "trials": np.full(60, 50)}
    chunks = [{name: own[at : at + 30] for name, own in frame.items()} for at in (0, 30)]
    fit = pgm.em(pgm.Graph([factor]), (lambda: chunks) if in_chunks else frame, rng=0)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-4)
    assert fit.model.parameters["y.weights"].item() == pytest.approx(best.x[2], abs=1e-3)


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1, 1e6)])
def test_a_potential_learns_from_an_input_in_any_units(unit, origin):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    y = (x + rng.logistic(size=60) > 0).astype(int)
    best = optimize.minimize(
        lambda p: -stats.bernoulli.logpmf(y, expit(p[0] + p[1] * x)).sum(), np.zeros(2)
    )
    graph = pgm.Graph([pgm.potential([pgm.Discrete("y", 2)], pgm.LogLinear(), inputs=[X])])
    fit = pgm.em(graph, {"x": x * unit + origin, "y": y}, rng=0)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-4)


@pytest.mark.parametrize(("origin", "in_chunks"), [(2000, True), (1e6, False)])
def test_a_function_of_ones_own_is_fitted_from_any_origin(origin, in_chunks):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, 50)
    y = 1 + 0.4 * x + rng.normal(0, 0.3, 50)
    line = pgm.NonlinearGaussian(lambda x, slope, level: slope * x + level, slope=0.0, level=0.0)
    graph, frame = pgm.Graph([pgm.conditional(REAL, line, inputs=[X])]), {"x": x + origin, "y": y}
    fit = pgm.em(graph, (lambda: [frame]) if in_chunks else frame)
    assert fit.model.parameters["y.slope"].item() == pytest.approx(np.polyfit(x, y, 1)[0], abs=1e-4)


def test_a_stationary_start_does_not_depend_on_the_origin():
    y = signal.lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=60))
    line = pgm.conditional(REAL, pgm.LinearGaussian(), inputs=[REAL.prev])
    lags = np.abs(np.subtract.outer(range(60), range(60)))

    def loss(p):
        covariance = np.exp(p[2]) * np.tanh(p[1]) ** lags
        return -stats.multivariate_normal.logpdf(y - p[0], cov=covariance)

    fit = pgm.em(pgm.Graph([line], initial=[pgm.stationary(REAL)]), {"y": y + 1e6}, rng=0)
    assert fit.log_likelihood == pytest.approx(-optimize.minimize(loss, [0, 0.5, 0]).fun, abs=1e-5)


@pytest.mark.parametrize(("unit", "origin"), [(1, 2000), (1e9, 0)])
def test_the_sampler_moves_along_the_valley(unit, origin):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    y = rng.binomial(20, expit(0.5 * x))
    bias, slope = np.meshgrid(np.linspace(-0.5, 0.5, 81), np.linspace(0, 1, 81))
    logs = stats.binom.logpmf(y, 20, expit(bias[..., None] + slope[..., None] * x)).sum(axis=-1)
    spread = np.sqrt(np.cov(slope.ravel(), aweights=np.exp(logs - logs.max()).ravel(), ddof=0))
    flat = pgm.Parameter(prior=pgm.Normal(0, 1e12))
    graph = pgm.Graph([pgm.conditional(COUNT, pgm.Binomial(20, flat, flat), inputs=[X])])
    frame = {"x": x * unit + origin, "y": y}
    draws = pgm.sample_parameters(graph, frame, draws=250, burn_in=100, chains=2, rng=0)
    assert draws["y.weights"].std() * unit == pytest.approx(spread, rel=0.2)


def drifting_level():
    """A random walk from a diffuse start, which takes up the origin of the regressor."""
    level, y, u = pgm.Real("level"), pgm.Real("y"), pgm.Input("u")
    none = pgm.Parameter(zeros=True)
    walk = pgm.LinearGaussian(none, pgm.Parameter(1.0, frozen=True), 1.0)
    seen = pgm.LinearGaussian(none, pgm.Parameter([1.0, 0.0], frozen=[True, False]), 1.0)
    factors = [
        pgm.conditional(level, walk, inputs=[level.prev]),
        pgm.conditional(y, seen, inputs=[level, u]),
    ]
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    series = rng.normal(size=60).cumsum() + x + rng.normal(size=60)
    return pgm.Graph(factors, initial=[pgm.diffuse(level)]), series, x


@pytest.mark.parametrize("origin", [0, 2000, 5e4])
def test_a_hidden_real_that_takes_up_a_regressors_origin(origin):
    graph, y, u = drifting_level()
    fitted = pgm.em(graph, {"y": y, "u": u + origin}).model.parameters
    # Generalized least squares on the differences, at the fitted variances.
    difference = np.diff(np.eye(60), axis=0)
    spread = fitted["level.covariance"] * np.eye(59)
    spread += fitted["y.covariance"] * difference @ difference.T
    weights = np.linalg.solve(spread, np.diff(u))
    expected = weights @ np.diff(y) / (weights @ np.diff(u))
    assert fitted["y.weights"][0, 1] == pytest.approx(expected, abs=1e-3)


def test_an_origin_that_rounding_hides_is_named():
    graph, y, u = drifting_level()
    with pytest.warns(pgm.PgmWarning, match=r"\['u'\] lie so far .* Subtract"):
        pgm.em(graph, {"y": y, "u": u + 1e9})
