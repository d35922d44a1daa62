"""On complete data EM must end at the maximum, which a general optimizer finds another way."""

import numpy as np
import pytest
from scipy import optimize, stats

import pgm
from em_support import assert_rises
from pgm import Parameter

A, B = pgm.Discrete("a", 3), pgm.Discrete("b", 3)
X, Y = pgm.Input("x", 2), pgm.Real("y", 3)


def fitted(factors, frame, **options):
    fit = pgm.em(pgm.Graph(factors), frame, tol=1e-11, rng=0, **options)
    assert_rises(fit.history)
    assert fit.converged
    return fit


def highest(objective, start):
    found = optimize.minimize(lambda p: -objective(p), start, method="BFGS", jac="3-point")
    return -found.fun


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(1)
    a, x = rng.integers(3, size=200), rng.normal(1, 1, (200, 2))
    noise = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 3)) * (1 + a[:, None])
    y = a[:, None] + x @ rng.normal(size=(2, 3)) + noise
    return {"a": a, "b": (a + rng.poisson(0.8, 200)) % 3, "x": x, "y": y, "n": rng.poisson(2 + a)}


def counts(frame):
    table = np.zeros((3, 3))
    np.add.at(table, (frame["a"], frame["b"]), 1)
    return table


def table_fit(frame, parameter):
    fit = fitted([pgm.conditional(B, pgm.Table(parameter), switch=[A])], frame)
    return fit.model.parameters["b.probabilities"], fit


def test_table_with_zeros_a_frozen_entry_and_a_prior(frame):
    frame = {name: frame[name][(frame["a"] != 1) | (frame["b"] != 1)] for name in "ab"}
    start = [[0.5, 0.25, 0.25], [0.5, 0, 0.5], [0.2, 0.3, 0.5]]
    frozen = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 0]], dtype=bool)
    found, fit = table_fit(frame, Parameter(start, frozen=frozen, prior=pgm.Dirichlet(3)))
    expected = (counts(frame) + 2) * ~frozen
    expected *= [[0.5], [1], [1]] / expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(found, expected + frozen * start)
    assert np.isfinite(fit.history).all()
    assert fit.n_parameters == 4


def test_table_whose_rows_are_permutations(frame):
    index = (np.arange(3) - np.arange(3)[:, None]) % 3
    found, fit = table_fit(frame, Parameter(index=index))
    np.testing.assert_allclose(found, (np.bincount((frame["b"] - frame["a"]) % 3) / 200)[index])
    assert fit.n_parameters == 2


def test_table_with_a_tied_diagonal(frame):
    found, fit = table_fit(frame, Parameter(index=np.eye(3, dtype=int) - 1))
    stay, moves = np.trace(counts(frame)) / 200, counts(frame) * (1 - np.eye(3))
    expected = stay * np.eye(3) + (1 - stay) * moves / moves.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(found, expected, atol=1e-8)
    assert fit.n_parameters == 4


def test_tables_that_share_a_key_pool_their_counts(frame):
    fit = fitted([pgm.conditional(v, pgm.Table(Parameter(key="p"))) for v in (A, B)], frame)
    expected = np.bincount(np.append(frame["a"], frame["b"])) / 400
    np.testing.assert_allclose(fit.model.parameters["p"], expected)


def test_poisson_with_a_prior_and_a_tie(frame):
    rate = Parameter(index=[0, 0, -1], prior=pgm.Gamma(3, 2))
    fit = fitted([pgm.conditional(pgm.Count("n"), pgm.Poisson(rate), switch=[A])], frame)
    low = frame["a"] < 2
    expected = [(frame["n"][low].sum() + 4) / (low.sum() + 4)] * 2
    expected.append((frame["n"][~low].sum() + 2) / ((~low).sum() + 2))
    np.testing.assert_allclose(fit.model.parameters["n.rate"][:, 0], expected)


def test_bernoulli_with_a_prior_and_gaps():
    coins = pgm.conditional(pgm.Count("c", 2), pgm.Bernoulli(Parameter(prior=pgm.Beta(2, 3))))
    fit = fitted([coins], {"c": np.array([[1, 0], [1, np.nan], [0, 0]])})
    np.testing.assert_allclose(fit.model.parameters["c.probability"], [3 / 6, 1 / 5])


MASK = np.array([[1, 0], [0, 0], [0, 1]], dtype=bool)
BAND = np.abs(np.subtract.outer(range(3), range(3)))
GAUSSIANS = {
    "free": ({}, 45),
    "tied covariance": ({"covariance": Parameter(by=[])}, 33),
    "shared weights": ({"weights": Parameter(by=[])}, 33),
    "shared mean, spherical": ({"mean": Parameter(by=[]), "structure": "spherical"}, 24),
    "frozen mean": ({"mean": Parameter([1.0, 0, 2], frozen=True)}, 36),
    "zeros, diagonal": ({"weights": Parameter(zeros=MASK), "structure": "diag"}, 30),
    "zeros, correlated": ({"weights": Parameter(zeros=MASK)}, 39),
    "tied weights": ({"weights": Parameter(index=[[0, 1], [1, 0], [-1, 0]])}, 32),
    "tied variances": ({"covariance": Parameter(index=[0, 0, -1]), "structure": "diag"}, 31),
    "banded covariance": ({"covariance": Parameter(zeros=BAND > 1)}, 42),
    "Toeplitz covariance": ({"covariance": Parameter(index=BAND, by=[])}, 30),
    "priors": (
        {
            "weights": Parameter(prior=pgm.Normal(0.5, 0.1)),
            "covariance": Parameter(prior=pgm.InverseWishart(5, 2.0)),
        },
        45,
    ),
    "variance prior": (
        {"covariance": Parameter(prior=pgm.InverseGamma(3, 2)), "structure": "spherical"},
        30,
    ),
}


@pytest.mark.parametrize("name", GAUSSIANS)
def test_gaussian_m_step_ends_where_the_gradient_vanishes(frame, name):
    options, count = GAUSSIANS[name]
    fit = fitted([pgm.conditional(Y, pgm.LinearGaussian(**options), switch=[A], inputs=[X])], frame)
    family, packing = fit.model.graph.factors[0].family, pgm.learn.Packing(fit.model)

    def objective(vector):
        model = packing.unpack(vector)
        total = 0.0
        for state, (mean, weights, noise) in enumerate(
            zip(*family.linear_gaussian(model.sets(0)), strict=True)
        ):
            rows = frame["a"] == state
            gaps = frame["y"][rows] - frame["x"][rows] @ weights.T
            total += stats.multivariate_normal(mean, noise).logpdf(gaps).sum()
        priors = [(b.prior, key) for key, b in model.graph.blocks.items() if b.prior]
        return total + sum(prior.log_prob(model.parameters[key]) for prior, key in priors)

    best = packing.pack(fit.model)
    assert objective(best) == pytest.approx(fit.history[-1], abs=1e-8)
    slopes = [objective(best + step) - objective(best - step) for step in 1e-5 * np.eye(len(best))]
    assert np.abs(slopes).max() / 2e-5 < 2e-3
    assert fit.n_parameters == packing.size == count


@pytest.mark.parametrize("weights", [None, Parameter(by=[])])
def test_regression_survives_a_large_offset_and_a_repeated_column(frame, weights):
    def likelihood(x, shift):
        family = pgm.LinearGaussian(weights=weights)
        factor = pgm.conditional(Y, family, switch=[A], inputs=[pgm.Input("x", x.shape[1])])
        data = {**frame, "x": x + shift, "y": frame["y"] + shift}
        return pgm.em(pgm.Graph([factor]), data, rng=0).log_likelihood

    wider = np.column_stack([frame["x"], frame["x"][:, 0], np.ones(200)])
    assert likelihood(wider, 0) == pytest.approx(likelihood(frame["x"], 0), abs=1e-5)
    assert likelihood(frame["x"], 1.7e9) == pytest.approx(likelihood(frame["x"], 0), abs=1e-3)


def test_branches_of_different_families(frame):
    y = pgm.Real("y", 3)
    first = pgm.conditional(y, pgm.LinearGaussian(), when={A: "0"})
    rest = pgm.conditional(y, pgm.GLM(), inputs=[X], when={A: ["1", "2"]})
    fit, chosen = fitted([first, rest], frame), frame["a"] == 0
    np.testing.assert_allclose(fit.model.parameters["y.mean"], frame["y"][chosen].mean(axis=0))
    design = np.column_stack([np.ones(200), frame["x"]])[~chosen]
    expected = np.linalg.lstsq(design, frame["y"][~chosen])[0][0]
    np.testing.assert_allclose(fit.model.parameters["y.bias"], expected, atol=1e-7)
    assert fit.n_parameters == 9 + 12


class Laplace(pgm.Family):
    """A user's family, with an `update` and no `gradient`."""

    def __init__(self, centre=None, scale=None):
        super().__init__(centre=centre, scale=scale)

    def shapes(self, signature):
        return {"centre": pgm.Shape((1,)), "scale": pgm.Shape((1,), "nonnegative")}

    def init(self, signature, y, x, weights, rng):
        return self.update(None, y, x, weights)

    def log_prob(self, params, y, x):
        return stats.laplace.logpdf(y[:, 0], params["centre"], params["scale"])

    def update(self, params, y, x, weights):
        centre = np.quantile(y[:, 0], [0.5], weights=weights, method="inverted_cdf")
        return {"centre": centre, "scale": weights @ np.abs(y - centre) / weights.sum()}


def test_a_users_family_in_a_mixture():
    rng = np.random.default_rng(0)
    y = rng.laplace(rng.choice([-5, 5], 600), 1)
    z = pgm.Discrete("z", 2)
    factors = [
        pgm.conditional(z, pgm.Table()),
        pgm.conditional(pgm.Real("y"), Laplace(), switch=[z]),
    ]
    found = fitted(factors, {"y": y}).model.parameters
    np.testing.assert_allclose(np.sort(found["y.centre"][:, 0]), [-5, 5], atol=0.2)


def test_a_users_update_is_not_used_where_it_would_break_a_constraint(frame):
    y = frame["y"][:, 0]
    family = Laplace(centre=Parameter(0.5, frozen=True))
    found = fitted([pgm.conditional(pgm.Real("y"), family)], {"y": y}).model.parameters
    assert found["y.centre"] == 0.5
    assert found["y.scale"] == pytest.approx(np.abs(y - 0.5).mean(), rel=1e-6)


def test_a_stationary_start_is_part_of_the_maximum():
    rng, y = np.random.default_rng(0), pgm.Real("y")
    series = np.convolve(rng.normal(size=40), 0.8 ** np.arange(20))[:40] + 3
    graph = pgm.Graph(
        [pgm.conditional(y, pgm.LinearGaussian(), inputs=[y.prev])], initial=[pgm.stationary(y)]
    )

    def likelihood(p):
        slope, sd = np.tanh(p[1]), np.exp(p[2])
        first = stats.norm.logpdf(series[0], p[0], sd / np.sqrt(1 - slope**2))
        return first + stats.norm.logpdf(series[1:], p[0] + slope * (series[:-1] - p[0]), sd).sum()

    fit = pgm.em(graph, {"y": series}, tol=1e-10, rng=0)
    assert_rises(fit.history)
    assert fit.log_likelihood == pytest.approx(highest(likelihood, [3, 0.5, 0]), abs=1e-6)
