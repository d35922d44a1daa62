import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import entr, expit, log_expit, logit, softmax

import pgm
import pgm_models
from approximate_support import switching_filter, wide_net, worst_gap
from pgm.verify import Enumeration


@given(st.data())
def test_the_bound_is_finite_and_never_passes_the_evidence(data):
    model = data.draw(pgm.strategies.bayesian_networks() | pgm.strategies.markov_networks())
    evidence = data.draw(pgm.strategies.possible_evidence(model, soft=True))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pgm.ConvergenceWarning)
        bound = pgm.MeanField(model).query(evidence).lower_bound
    assert -np.inf < bound <= Enumeration(model).log_evidence(evidence) + 1e-8


def test_mean_field_solves_its_equations():
    rng = np.random.default_rng(0)
    weights, biases = np.triu(rng.normal(0, 0.5, (7, 7)), 1), rng.normal(size=7)
    model = pgm.Model(pgm_models.boltzmann_machine(weights + weights.T, biases))
    found = pgm.MeanField(model).query()
    on = found["s"][:, 1]
    np.testing.assert_allclose(on, expit((weights + weights.T) @ on + biases), atol=1e-8)
    assert found.lower_bound == pytest.approx(
        on @ weights @ on + biases @ on + entr(found["s"]).sum()
    )
    np.testing.assert_allclose(found["s[0]", "s[1]"], np.outer(found["s[0]"], found["s[1]"]))


@pytest.mark.parametrize("kind", ["logistic", "noisy-or"])
@pytest.mark.parametrize("seed", range(4))
def test_bounds_of_wide_units_hold(kind, seed):
    model, evidence = wide_net(kind, np.random.default_rng(seed)), {"v": [1, 0, 1]}
    exact = Enumeration(model).log_evidence(evidence)
    assert -np.inf < pgm.MeanField(model).query(evidence).lower_bound < exact


def test_the_logistic_bound_reaches_the_optimum_of_a_general_optimizer():
    model, v = wide_net("logistic", np.random.default_rng(1)), np.array([1, 0, 1])
    prior, weights = model.sets(0)["bias"][:, 0], model.sets(1)["weights"][:, 0]

    def loss(point):
        on, xi = expit(point[:11]), point[11:, None]
        logs = [np.log(1 - on + on * np.exp(t * weights)).sum(axis=1) for t in (-xi, 1 - xi)]
        units = (v - xi[:, 0]) @ weights @ on - np.logaddexp(*logs).sum()
        return (
            -units
            - (on * log_expit(prior) + (1 - on) * log_expit(-prior) + entr(on) + entr(1 - on)).sum()
        )

    best = -minimize(loss, np.full(14, 0.5)).fun
    assert pgm.MeanField(model).query({"v": v}).lower_bound == pytest.approx(best, abs=1e-6)


def test_the_noisy_or_bound_is_a_local_optimum_of_jensens():
    model, v = wide_net("noisy-or", np.random.default_rng(0)), np.array([1, 0, 1])
    leak, hazards = -np.log(0.95), -np.log1p(-model.sets(1)["strengths"])
    found = pgm.MeanField(model).query({"v": v})

    def loss(point, on=None):
        on = expit(point[22:]) if on is None else on
        shares = softmax(point[:22].reshape(2, 11), axis=1)
        lit = np.log(-np.expm1(-leak - hazards[v == 1] / shares))
        units = (shares * (on * lit + (1 - on) * np.log(0.05))).sum() - leak - hazards[1] @ on
        return -units - (on * np.log(0.2) + (1 - on) * np.log(0.8) + entr(on) + entr(1 - on)).sum()

    on = found["h0"][:, 1]
    shares = minimize(loss, np.zeros(22), args=(on,)).x
    best = -minimize(loss, np.append(shares, logit(on))).fun
    assert found.lower_bound == pytest.approx(best, abs=1e-3)


def test_gaussian_mean_field_has_the_exact_means():
    a, b, y = pgm.Real("a"), pgm.Real("b"), pgm.Real("y")
    factors = [pgm.conditional(v, pgm.LinearGaussian(1.0, None, 2.0)) for v in (a, b)]
    factors.append(pgm.conditional(y, pgm.LinearGaussian(0.0, [[1, 2]], 1.0), inputs=[a, b]))
    model = pgm.Model(pgm.Graph(factors))
    found, exact = pgm.MeanField(model).query({"y": 0.5}), Enumeration(model).query({"y": 0.5})
    assert worst_gap(found, exact) < 1e-7
    divergence = -0.5 * np.log(1 - 2**2 / (1.5 * 4.5))
    assert found.lower_bound == pytest.approx(exact.log_evidence - divergence)


def test_the_means_of_tightly_tied_reals_are_exact():
    xs = [pgm.Real(f"x{i}") for i in range(6)]
    factors = [pgm.conditional(xs[0], pgm.LinearGaussian(1.0, None, 2.0))]
    for i, noise in enumerate([1e-8, 1e-6, 1e-8, 1e-4, 2.0], 1):
        factors.append(pgm.conditional(xs[i], pgm.LinearGaussian(0, 1, noise), inputs=[xs[i - 1]]))
    model = pgm.Model(pgm.Graph(factors))
    found = pgm.MeanField(model).query({"x5": 5.0})
    assert found.converged
    assert worst_gap(found, pgm.JunctionTree(model).query({"x5": 5.0})) < 1e-6


@pytest.mark.parametrize("engine", [pgm.MeanField, pgm.LoopyPropagation])
def test_a_refusal_names_the_factor_and_another_engine(engine):
    with pytest.raises(pgm.UnsupportedError, match=r"p\(x.*LinearGaussian.*pgm.Gibbs"):
        engine(switching_filter()).query_sequence({"y": np.zeros(3)})


def test_an_e_step_pools_rows_with_and_without_gaps():
    x, y = pgm.Real("x"), pgm.Real("y")
    factors = [
        pgm.conditional(x, pgm.LinearGaussian(0.0, None, 1.0)),
        pgm.conditional(y, pgm.LinearGaussian(0.0, 1.0, 1.0), inputs=[x]),
    ]
    model, frame = pgm.Model(pgm.Graph(factors)), {"x": [None, 1, 2, None, 0], "y": [1, 3, 2, 0, 1]}
    # With one gap in a row, mean field is exact.
    exact = pgm.em(model, frame, max_iter=3, tol=0, accelerate=False)
    found = pgm.em(model, frame, max_iter=3, tol=0, e_step=pgm.MeanField.e_step())
    for key, value in exact.model.parameters.items():
        np.testing.assert_allclose(found.model.parameters[key], value, atol=1e-8)


def test_rounding_far_from_the_origin_is_no_lack_of_convergence():
    x, y = pgm.Real("x"), pgm.Real("y")
    model = pgm.Model(
        pgm.Graph(
            [
                pgm.conditional(x, pgm.LinearGaussian(0.3e9, 0.7, 0.3), inputs=[x.prev]),
                pgm.conditional(y, pgm.LinearGaussian(-0.9e9, 0.9, 0.2), inputs=[x]),
            ],
            initial=[pgm.conditional(x, pgm.LinearGaussian(1e9, None, 1.0))],
        )
    )
    data = {"y": np.random.default_rng(0).normal(size=30)}
    found, exact = (e(model).query_sequence(data) for e in (pgm.MeanField, pgm.JunctionTree))
    assert found.converged
    assert 1e-9 < found.diagnostics["residual"] < 1e-4
    np.testing.assert_allclose(found["x"].mean - 1e9, exact["x"].mean - 1e9, atol=1e-5)
