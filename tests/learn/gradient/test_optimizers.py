import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import pgm
import pgm_models
from pgm.learn import Objective, bias_variance, optimize, prune
from pgm.learn.gradient.optimizers import METHODS

pytestmark = pytest.mark.filterwarnings("error::pgm.PgmWarning", "error::RuntimeWarning")


def logistic_rows(rows=300):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3))
    return {"x": x, "y": (x @ [1, -2, 0] + rng.logistic(size=rows) > 0.5).astype(int)}


def sine_rows(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-3, 3, rows)
    return {"x": x, "y": np.sin(x) + rng.normal(0, 0.3, rows)}


@pytest.mark.parametrize("method", METHODS)
def test_every_method_reaches_the_maximum_of_scikit_learn(method):
    frame = logistic_rows()
    objective = Objective(pgm_models.glm(3, "bernoulli"), frame, decay={"y.weights": 2.0}, rng=0)
    fit = optimize(objective, method, batch_size=50, rng=0)
    peer = LogisticRegression(C=0.5, tol=1e-10).fit(frame["x"], frame["y"])
    tolerance = 5e-3 if method in ("sgd", "adam") else 1e-4
    assert_allclose(fit.model.parameters["y.weights"], peer.coef_, atol=tolerance)
    # That of "irls" is counted back from its end.
    start = pytest.approx(fit.history[0]) if method == "irls" else fit.history[0]
    assert fit.converged and start == objective.value(objective.vector)


def test_a_rate_that_is_far_too_high_recovers():
    objective = Objective(pgm_models.glm(1), sine_rows(50, 0), rng=0)
    objective = objective.at(objective.model.with_parameters({"y.bias": 3.0}))
    fit = optimize(objective, "momentum", learning_rate=1e4, max_iter=3000)
    assert fit.log_likelihood == pytest.approx(optimize(objective).log_likelihood, abs=1e-4)


@pytest.mark.parametrize("method", ["l-bfgs", "conjugate-gradient", "levenberg-marquardt"])
def test_a_mixture_reaches_the_maximum_of_em(method):
    rng = np.random.default_rng(1)
    frame = {"y": rng.normal(size=(200, 2)) + 3 * rng.integers(2, size=(200, 1))}
    z, y = pgm.Discrete("z", 2), pgm.Real("y", 2)
    graph = pgm.Graph(
        [pgm.conditional(z, pgm.Table()), pgm.conditional(y, pgm.LinearGaussian(), switch=[z])]
    )
    objective = Objective(graph, frame, rng=0)
    by_em = pgm.em(objective.model, frame, tol=1e-10)
    assert optimize(objective, method).log_likelihood == pytest.approx(
        by_em.log_likelihood, abs=1e-5
    )


@pytest.mark.parametrize("method", ["l-bfgs", "bfgs", "conjugate-gradient", "levenberg-marquardt"])
def test_line_searches_back_away_from_invalid_parameters(method):
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 1, 200)
    frame = {"x": x, "y": rng.gamma(5, 1 / (5 * (0.02 + 0.1 * x)))}
    start = pgm.Model(
        pgm_models.glm(1, "gamma", "inverse"), {"y.bias": 0.5, "y.weights": 0, "y.dispersion": 1}
    )
    expected = (
        pgm_models.GLM("gamma", "inverse")
        .fit(x[:, None], frame["y"])
        .log_likelihood(x[:, None], frame["y"])
    )
    assert optimize(Objective(start, frame), method).log_likelihood == pytest.approx(
        expected, abs=1e-4
    )


def test_early_stopping_returns_the_best_model_on_held_out_rows():
    objective = Objective(pgm_models.mlp(1, 20), sine_rows(25, 3), rng=0)
    held_out = Objective(objective.model, sine_rows(200, 4))
    fit = optimize(objective, validation=held_out, patience=30)
    assert fit.stop_reason == "early stopping"
    assert held_out.log_likelihood(fit.model) == pytest.approx(fit.validation_history.max())
    overfitted = optimize(objective, max_iter=400, tol=0).model
    assert held_out.log_likelihood(fit.model) > held_out.log_likelihood(overfitted) + 50


def test_limits_and_callbacks_stop_it():
    objective = Objective(pgm_models.mlp(1, 4), sine_rows(30, 5), rng=0)
    with pytest.warns(pgm.ConvergenceWarning, match="3 steps"):
        assert optimize(objective, max_iter=3).n_iter == 3
    assert optimize(objective, max_iter=0).n_iter == 0
    assert optimize(objective, callback=lambda model, value: True).stop_reason == "callback"


@pytest.mark.parametrize(
    "options",
    [{"method": "newton"}, {"max_iter": 1.5}, {"tol": -1}, {"momentum": 1}, {"learning_rate": 0}],
)
def test_bad_options_are_named(options):
    with pytest.raises(pgm.DataError, match=next(iter(options))):
        optimize(Objective(pgm_models.glm(3, "bernoulli"), logistic_rows(20)), **options)


def test_pruning_a_linear_model_equals_refitting_it_without_those_columns():
    rng = np.random.default_rng(6)
    x = rng.normal(size=(80, 5)) @ rng.normal(size=(5, 5))
    y = x @ [2, 0, -3, 0, 1] + rng.normal(size=80)
    objective = Objective(pgm_models.glm(5), {"x": x, "y": y}, keys=["y.bias", "y.weights"])
    pruning = prune(objective, count=2, among="y.weights")
    assert sorted(pruning.removed) == ["y.weights[0, 1]", "y.weights[0, 3]"]
    refitted = np.linalg.lstsq(np.column_stack([x[:, ::2], np.ones(80)]), y)[0]
    assert_allclose(pruning.model.parameters["y.weights"][0, ::2], refitted[:3], rtol=1e-5)
    loss = objective.log_likelihood(objective.model) - objective.log_likelihood(pruning.model)
    assert pruning.saliencies.sum() == pytest.approx(loss, rel=1e-5)

    again = prune(objective, optimize(objective.at(pruning.model)).model, among="y.weights").model
    assert np.count_nonzero(pgm.em(again, {"x": x, "y": y}).model.parameters["y.weights"]) == 2
    with pytest.raises(pgm.DataError, match="only 2 weights"):
        prune(objective, again, count=3, among="y.weights")


def test_bias_and_variance_of_a_shrunken_mean_are_those_of_theory():
    means = 0.8 * np.random.default_rng(7).normal(2, 1, (20_000, 4)).mean(axis=1, keepdims=True)
    parts = bias_variance(means, [2.0])
    assert (parts.squared_bias, parts.variance) == pytest.approx((0.4**2, 0.64 / 4), rel=0.04)
    assert parts.error == pytest.approx(np.mean((means - 2) ** 2))
    with pytest.raises(pgm.DataError, match="two or more fits"):
        bias_variance(means, [1.0, 2.0])
