"""A default fit ends at a maximum."""

import numpy as np
import pytest
from pytest import approx
from statsmodels.api import tsa

import pgm
import pgm_models
from em_support import assert_rises
from pgm import LinearGaussian, Parameter, conditional

RNG = np.random.default_rng(0)
TWO = {"y": np.r_[RNG.normal(0, 1, 140), RNG.normal(2.5, 0.5, 60)]}
WALK = {"y": np.cumsum(RNG.normal(size=100)) + RNG.normal(size=100)}
SHOCKS = RNG.normal(size=151)


def frozen(value):
    return Parameter(value, frozen=True)


@pytest.mark.parametrize("weight", [1e-9, 1e9])
def test_the_scale_of_the_weights_does_not_matter(weight):
    graph, weights = pgm_models.gaussian_mixture(2, 1), np.full(200, weight)
    best = pgm.em(graph, TWO, rng=0).log_likelihood
    assert pgm.em(graph, TWO, weights=weights, rng=0).log_likelihood / weight == approx(best)
    found = pgm.learn.optimize(pgm.learn.Objective(graph, TWO, weights=weights, rng=0))
    assert found.log_likelihood / weight == approx(best)


@pytest.mark.parametrize("means", [[1.0, 1.0], [1.0, 1.0 + 1e-9]])
def test_two_states_alike_are_a_saddle(means):
    graph = pgm_models.gaussian_mixture(2, 1)
    start = pgm.Model(graph, {"z.probabilities": [0.5, 0.5], "y.mean": means, "y.covariance": 1.0})
    fit, plain = pgm.em(start, TWO, rng=0), pgm.em(start, TWO, tol=0, max_iter=5)
    assert_rises(fit.history)
    assert fit.history[0] == plain.history[0]
    assert fit.log_likelihood == approx(pgm.em(graph, TWO, rng=0).log_likelihood)
    assert np.ptp(plain.model.parameters["y.mean"]) < 1e-6


def test_loadings_of_zero_are_a_saddle():
    y = {"y": RNG.normal(size=(100, 1)) * [2, 1, -1, 3] + RNG.normal(size=(100, 4))}
    best = pgm.em(pgm_models.factor_analysis(1, 4), y, rng=0)
    start = best.model.with_parameters({"y.weights": np.zeros((4, 1))})
    assert pgm.em(start, y, rng=0).log_likelihood == approx(best.log_likelihood)


def test_a_probability_near_zero_that_em_is_raising_is_no_maximum():
    best = pgm.em(pgm_models.gaussian_mixture(2, 1), TWO, rng=0)
    start = best.model.with_parameters({"z.probabilities": [1.0, 1e-200]})
    assert pgm.em(start, TWO, rng=0).log_likelihood == approx(best.log_likelihood)


@pytest.mark.parametrize("key", ["level.covariance", "y.covariance"])
def test_a_variance_is_not_stranded_near_zero(key):
    best = pgm.em(pgm_models.structural_time_series("level"), WALK, rng=0)
    start = best.model.with_parameters({key: 1e-25})
    assert pgm.em(start, WALK).log_likelihood == approx(best.log_likelihood)
    found = pgm.learn.optimize(pgm.learn.Objective(start, WALK))
    assert found.log_likelihood == approx(best.log_likelihood)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_stationary_autoregression_has_the_exact_likelihood():
    series, y = (
        tsa.ArmaProcess([1, -1.2, 0.5]).generate_sample(80, distrvs=RNG.normal),
        pgm.Real("y"),
    )
    factor = conditional(y, LinearGaussian(), inputs=[y.lagged(2), y.prev])
    fit = pgm.em(pgm.Graph([factor], initial=[pgm.stationary(y)]), {"y": series}, rng=0)
    assert fit.log_likelihood == approx(tsa.ARIMA(series, order=(2, 0, 0)).fit().llf, abs=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_moving_average_has_no_noise_in_its_state_or_its_observation():
    series, x, y = SHOCKS[1:] + 0.6 * SHOCKS[:-1], pgm.Real("x", 2), pgm.Real("y")
    noise = Parameter(zeros=[False, True])
    shift = LinearGaussian(frozen([0, 0]), frozen([[0, 0], [1, 0]]), noise, structure="diag")
    view = LinearGaussian(frozen(0), Parameter([1, 0.1], frozen=[True, False]), frozen(0))
    factors = [conditional(x, shift, inputs=[x.prev]), conditional(y, view, inputs=[x])]
    fit = pgm.em(pgm.Graph(factors, initial=[pgm.stationary(x)]), {"y": series}, rng=0)
    peer = tsa.ARIMA(series, order=(0, 0, 1), trend="n").fit(cov_type="approx")
    assert fit.log_likelihood == approx(peer.llf, abs=1e-4)
    errors = pgm.learn.laplace(pgm.learn.Objective(fit.model, {"y": series})).standard_errors
    assert errors["y.weights"][0, 1] == approx(peer.bse[0], rel=1e-2)
