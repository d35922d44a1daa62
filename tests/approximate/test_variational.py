import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import entr, expit, log_expit, logit, softmax

import pgm
import pgm_models
from approximate_support import (
    copies,
    random_machine,
    small_hmm,
    switching_filter,
    wide_net,
    worst_gap,
)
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


@pytest.mark.parametrize("engine", [pgm.MeanField, pgm.LoopyPropagation])
def test_a_refusal_names_the_factor_and_another_engine(engine):
    with pytest.raises(pgm.UnsupportedError, match=r"p\(x.*LinearGaussian.*pgm.Gibbs"):
        engine(switching_filter()).query_sequence({"y": np.zeros(3)})


@pytest.mark.parametrize("damping", [None, 0.5])
@pytest.mark.parametrize("seed", range(5))
def test_loopy_propagation_is_exact_on_trees(seed, damping):
    rng = np.random.default_rng(seed)
    xs = [pgm.Discrete(f"x{i}", int(rng.integers(2, 4))) for i in range(9)]
    factors = []
    for i in range(1, 9, 2):
        scope = [xs[i], xs[rng.integers(i)], xs[i + 1]]
        shape = [variable.size for variable in scope]
        factors.append(pgm.potential(scope, rng.random(shape) * (rng.random(shape) > 0.2)))
    model, evidence = pgm.Model(pgm.Graph(factors)), {"x8": 0, "x3": rng.random(xs[3].size)}
    found = pgm.LoopyPropagation(model, damping).query(evidence, tol=1e-12)
    exact = Enumeration(model).query(evidence)
    assert found.converged
    assert not found.exact
    assert worst_gap(found, exact) < 1e-9
    assert found.log_evidence == pytest.approx(exact.log_evidence, abs=1e-9)
    np.testing.assert_allclose(found["x1", "x7"], exact["x1", "x7"], atol=1e-9)


def test_loopy_propagation_smooths_sequences():
    model, frame = small_hmm(), {"y": np.array([0.3, -1, 2, 0.1, -0.4, 1.2])}
    found = pgm.LoopyPropagation(model).query_sequence(frame, [4, 2])
    exact = Enumeration(model).query_sequence(frame, [4, 2])
    np.testing.assert_allclose(found["z"], exact["z"], atol=1e-10)
    np.testing.assert_allclose(found.log_evidences, exact.log_evidences)


def test_loopy_propagation_reports_that_it_has_not_converged():
    model = random_machine(10, np.random.default_rng(0), scale=3)
    with pytest.warns(pgm.ConvergenceWarning, match="damping"):
        assert not pgm.LoopyPropagation(model).query(max_iter=3).converged


@pytest.mark.parametrize(
    ("model", "evidence"),
    [
        (random_machine(10, np.random.default_rng(0), scale=1), {}),
        (wide_net("logistic", np.random.default_rng(0)), {"v": [1, 0, 1]}),
        (copies(5), {}),
    ],
)
def test_annealing_estimates_log_z_within_its_error(model, evidence):
    exact = Enumeration(model).log_evidence(evidence)
    found = [
        pgm.AnnealedImportance(model, 32, 200, seed).log_evidence(evidence) for seed in range(20)
    ]
    scores = np.array([(estimate.value - exact) / estimate.error for estimate in found])
    assert 0.5 < np.sqrt(np.mean(scores**2)) < 1.7
