import numpy as np
import pytest

import pgm
import pgm_models
from approximate_support import random_machine, total_log_probability
from pgm.learn.gradient.generalized_m_step import expected_gradient
from pgm.learn.gradient.undirected import Normalizer
from pgm.verify import Enumeration

pytestmark = pytest.mark.filterwarnings("ignore::pgm.ConvergenceWarning")


def test_boltzmann_gradients_equal_finite_differences():
    rng = np.random.default_rng(0)
    model = random_machine(5, rng)
    frame = {f"s[{unit}]": rng.integers(2, size=20) for unit in range(3)}
    data = pgm.encode(model.graph, frame)
    clamped = expected_gradient(model, pgm.JunctionTree(model).expectations(data).statistics)
    free = expected_gradient(model, Normalizer(model.graph, data).free(model).statistics)
    for key in ("s.weights", "s.biases"):
        value, direction = model.parameters[key], rng.normal(size=model.parameters[key].shape)
        up, down = (
            total_log_probability(model.with_parameters({key: value + h * direction}), frame)
            for h in (1e-5, -1e-5)
        )
        assert np.vdot(clamped[key] - free[key], direction) == pytest.approx((up - down) / 2e-5)


def test_exact_learning_is_monotone_and_matches_the_moments():
    bits = np.random.default_rng(1).random((200, 4)) < [0.2, 0.5, 0.6, 0.8]
    frame = {"s": bits.astype(int)}
    fit = pgm.em(pgm_models.boltzmann_machine(4), frame, rng=0, tol=1e-10)
    assert fit.kind == "exact"
    assert (np.diff(fit.history) > -1e-9).all()
    assert fit.history[-1] == pytest.approx(total_log_probability(fit.model, frame))
    both = Enumeration(fit.model).query({})["s[0]", "s[3]"][1, 1]
    assert both == pytest.approx((bits[:, 0] & bits[:, 3]).mean(), abs=1e-5)


def test_a_field_with_one_label_is_logistic_regression():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(300, 2))
    frame = {"x": x, "y": (x @ [1, -1] + rng.logistic(size=300) > 0).astype(int)}
    y, inputs = pgm.Discrete("y", 2), [pgm.Input("x", 2)]
    field = pgm.potential([y], pgm.LogLinear(features=[[0], [1]]), inputs=inputs)
    unit = pgm.conditional(y, pgm.Softmax(), inputs=inputs)
    ours, theirs = (pgm.em(pgm.Graph([f]), frame, rng=0, tol=1e-10) for f in (field, unit))
    assert ours.history[-1] == pytest.approx(theirs.history[-1], abs=1e-6)


def test_a_chain_learns_from_sequences():
    symbols = np.repeat(np.random.default_rng(3).integers(2, size=20), 4)
    graph = pgm_models.boltzmann_chain(2, 2)
    fit = pgm.em(graph, {"y": symbols}, lengths=[30, 30, 20], rng=0, max_iter=30)
    assert (np.diff(fit.history) > -1e-9).all()
    assert 80 * np.log(0.5) - 1 < fit.history[-1] < 0


def test_a_grid_too_wide_for_a_tree_learns_its_coupling():
    truth = pgm.Model(pgm_models.ising_grid(32, 0.3))
    draws = pgm.Gibbs(truth, 8, rng=0).query(sweeps=1, keep_draws=True).draws["s"][:, 0]
    frame = {"s": 2 * draws.astype(int) - 1}
    start = pgm.Model(pgm_models.ising_grid(32, 0.1))
    fit = pgm.em(start, frame, e_step=pgm.MeanField.e_step(), max_iter=40, rng=0)
    assert fit.kind == "estimate"
    assert fit.model.parameters["s.coupling"].item() == pytest.approx(0.3, abs=0.04)
