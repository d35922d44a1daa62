"""Densities against SciPy's, and gradients against finite differences."""

import numpy as np
import pytest
from scipy import linalg, stats

import pgm

RNG = np.random.default_rng(0)
X = pgm.Input("x", 2)
CASES = {
    "table": (pgm.Table(), pgm.Discrete("y", 3), ()),
    "coin": (pgm.Bernoulli(), pgm.Discrete("y", 2), ()),
    "coins": (pgm.Bernoulli(), pgm.Count("y", 3), ()),
    "poisson": (pgm.Poisson(), pgm.Count("y", 2), ()),
    **{
        structure: (pgm.LinearGaussian(structure=structure), pgm.Real("y", 2), (X,))
        for structure in ("full", "diag", "spherical")
    },
}


@pytest.mark.parametrize("name", CASES)
def test_families_pass_the_conformance_check(name):
    assert pgm.verify.check_family(*CASES[name])


def test_count_densities_skip_gaps():
    y, x = np.array([[1.0, 0.0], [np.nan, 1.0], [0.0, np.nan]]), np.empty((3, 0))
    mean = np.array([0.3, 0.8])
    for found, expected in [
        (pgm.Poisson().log_prob({"rate": mean}, y, x), stats.poisson.logpmf(y, mean)),
        (pgm.Bernoulli().log_prob({"probability": mean}, y, x), stats.bernoulli.logpmf(y, mean)),
    ]:
        np.testing.assert_allclose(found, np.nansum(expected, axis=1))


def test_certain_outcomes_have_no_nan():
    y, x = np.array([[0.0, 1.0], [1.0, 1.0]]), np.empty((2, 0))
    found = pgm.Bernoulli().log_prob({"probability": np.array([0.0, 1.0])}, y, x)
    assert found.tolist() == [0, -np.inf]
    assert pgm.Poisson().log_prob({"rate": np.array([0.0, 1.0])}, y, x).tolist() == [-1, -np.inf]
    with pytest.raises(pgm.DataError, match="0 or 1"):
        pgm.Bernoulli().log_prob({"probability": np.array([0.5, 0.5])}, 2 * y, x)


@pytest.mark.parametrize(
    ("transition", "expected"),
    [
        ([[0.9, 0.1], [0.3, 0.7]], [0.75, 0.25]),
        ([[0, 1], [1, 0]], [0.5, 0.5]),
        ([[1, 1e-200], [3e-200, 1]], [0.75, 0.25]),
        ([[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]], [0, 0.5, 0.5]),
    ],
)
def test_stationary_table(transition, expected):
    found = pgm.Table().stationary({"probabilities": np.array(transition, dtype=float)})
    np.testing.assert_allclose(found["probabilities"], expected, atol=1e-13)


def test_stationary_gaussian():
    weights, noise = np.array([[0.9, 0.3], [-0.1, 0.8]]), np.array([[1, 0.2], [0.2, 0.5]])
    sets = {"mean": np.array([[1.0, 2.0]]), "weights": weights[None], "covariance": noise[None]}
    found = pgm.LinearGaussian().stationary(sets)
    np.testing.assert_allclose(found["covariance"], linalg.solve_discrete_lyapunov(weights, noise))
    np.testing.assert_allclose(found["mean"], [1, 2] + weights @ found["mean"])
    with pytest.raises(pgm.ModelError, match="no stationary"):
        pgm.LinearGaussian().stationary({**sets, "weights": np.eye(2)[None]})


SCALE = np.array([[2.0, 0.5], [0.5, 1.0]])
PRIORS = [
    (pgm.Dirichlet([2, 3, 4]), [0.2, 0.3, 0.5], stats.dirichlet([2, 3, 4])),
    (pgm.Beta(2, 5), [0.2, 0.7], stats.beta(2, 5)),
    (pgm.Gamma(3, 2), [0.2, 4.0], stats.gamma(3, scale=0.5)),
    (pgm.InverseGamma(3, 2), [0.2, 4.0], stats.invgamma(3, scale=2)),
    (pgm.Normal(1, 4), [0.0, -3.0], stats.norm(1, 2)),
    (pgm.InverseWishart(4, SCALE), [[1.0, -0.2], [-0.2, 0.7]], stats.invwishart(4, SCALE)),
]


@pytest.mark.parametrize(("prior", "value", "peer"), PRIORS)
def test_priors(prior, value, peer):
    value = np.array(value)
    assert prior.log_prob(value) == pytest.approx(np.sum(peer.logpdf(value)))
    step = 1e-6 * RNG.normal(size=value.shape)
    step += step.T
    change = (prior.log_prob(value + step) - prior.log_prob(value - step)) / 2
    assert np.vdot(prior.gradient(value), step) == pytest.approx(change, rel=1e-6)


@pytest.mark.parametrize(
    ("prior", "words"),
    [
        (pgm.Dirichlet(0.5), "no mode"),
        (pgm.Dirichlet([1, 2, 3]), "shape"),
        (pgm.Normal(), "Use Dirichlet"),
    ],
)
def test_unsuitable_priors_are_refused(prior, words):
    table = pgm.Table(pgm.Parameter(prior=prior))
    with pytest.raises(pgm.ModelError, match=words):
        pgm.em(pgm.Graph([pgm.conditional(pgm.Discrete("a", 2), table)]), {"a": [0, 1]})
    with pytest.raises(pgm.ModelError, match="positive"):
        pgm.Gamma(1, -1)
