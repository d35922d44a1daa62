"""The units and the offset of the data change no fit, and no error bar."""

import functools

import numpy as np
import pytest

import pgm
import pgm_models
from pgm import learn

RNG = np.random.default_rng(4)
X = RNG.normal(size=(80, 3))
Y = X[:, 0] + 4 * (X[:, 1] > 0)
LABELS = (X[:, 0] + X[:, 2] + RNG.logistic(size=80) > 0).astype(int)
UNITS = [(1, 1.7e9), (1, 1e4), (1e-6, 0), (1e6, 0)]


@functools.cache
def mixture_errors(scale, offset, curvature):
    frame = {"y": scale * Y + offset}
    fit = pgm.em(pgm_models.gaussian_mixture(2, 1), frame, rng=0, tol=1e-10)
    posterior = learn.laplace(learn.Objective(fit.model, frame), curvature=curvature)

    def cubed_gap(model):
        return (np.ptp(model.parameters["y.mean"]) / scale) ** 3

    errors = posterior.standard_errors["y.mean"].ravel() / scale
    return [*errors, posterior.error_bars(cubed_gap)[1]]


@pytest.mark.parametrize("curvature", ["hessian", "outer-product"])
@pytest.mark.parametrize(("scale", "offset"), UNITS)
def test_standard_errors_with_a_hidden_variable(scale, offset, curvature):
    expected = mixture_errors(1, 0, curvature)
    np.testing.assert_allclose(mixture_errors(scale, offset, curvature), expected, rtol=2e-3)


@pytest.mark.parametrize(("scale", "offset"), UNITS)
def test_the_optimizer_reaches_the_maximum_of_a_mixture(scale, offset):
    graph = pgm_models.gaussian_mixture(2, 1)
    best = pgm.em(graph, {"y": Y}, rng=0, tol=1e-10).log_likelihood - len(Y) * np.log(scale)
    fit = learn.optimize(learn.Objective(graph, {"y": scale * Y + offset}, rng=0))
    assert fit.log_likelihood == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("method", ["l-bfgs", "bfgs", "conjugate-gradient"])
@pytest.mark.parametrize(("scale", "offset"), UNITS[1:])
def test_the_optimizer_reaches_the_maximum_of_a_regression(scale, offset, method):
    graph = pgm_models.glm(3, "bernoulli")
    best = pgm.em(graph, {"x": X, "y": LABELS}).log_likelihood
    objective = learn.Objective(graph, {"x": scale * X + offset, "y": LABELS}, rng=0)
    assert learn.optimize(objective, method).log_likelihood == pytest.approx(best, abs=1e-3)


def test_a_regressor_too_far_from_zero_is_named():
    frame = {"x": X + np.array([0, 1.7e9, 0]), "y": LABELS}
    objective = learn.Objective(pgm_models.glm(3, "bernoulli"), frame, rng=0)
    with pytest.warns(pgm.ConvergenceWarning, match=r"\['x\[1\]'\].*Centre"):
        fit = learn.optimize(objective)
    with pytest.warns(pgm.PgmWarning, match=r"\['x\[1\]'\].*centre"):
        learn.laplace(objective, fit.model)


def test_a_hidden_real_starts_alike_whatever_the_units_of_each_column():
    graph = pgm_models.linear_dynamical_system(1, 3, start="tied")
    series = X + np.outer(np.sin(np.arange(80) / 5), [2, -2, 0])
    plain, mixed = (
        pgm.em(graph, {"y": series * units}, rng=0, max_iter=5, tol=0).history
        for units in (1, np.array([1e-3, 1e-3, 1e6]))
    )
    np.testing.assert_allclose(mixed, plain, rtol=1e-6)


def test_a_step_that_the_engine_refuses_is_shortened():
    rng = np.random.default_rng(3)
    frame = {"y": 100 + np.cumsum(rng.normal(size=200)) + rng.normal(size=200)}
    graph = pgm_models.linear_dynamical_system(1, 1, start="tied")
    objective = learn.Objective(pgm.em(graph, frame, rng=0, max_iter=50, tol=0).model, frame)
    fit = learn.optimize(objective, "levenberg-marquardt", max_iter=30, warn=False)
    assert fit.log_likelihood == pytest.approx(-386.938, abs=0.01)
