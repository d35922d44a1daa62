"""Families that EM fits by gradients, beside regressors such as years and timestamps."""

import numpy as np
import pytest
from scipy import optimize, stats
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
