"""The parameter sampler, against enumeration, quadrature and Geweke's test."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import pgm
from pgm import Parameter as P

pytestmark = pytest.mark.filterwarnings("ignore::pgm.ConvergenceWarning")


def assert_mean(draws, key, exact):
    error = draws[key].std(axis=(0, 1)) / np.sqrt(draws.effective_size[key])
    assert (np.abs(draws[key].mean(axis=(0, 1)) - exact) <= 4 * error + 1e-12).all()
    assert error.max() < 0.03


def test_it_matches_the_enumerated_posterior_with_weights_and_gaps():
    z, y, alpha = pgm.Discrete("z", 2), pgm.Discrete("y", 3), np.array([[3, 1, 0.3], [0.3, 1, 3]])
    graph = pgm.Graph(
        [
            pgm.conditional(z, pgm.Table()),
            pgm.conditional(y, pgm.Table(P(prior=pgm.Dirichlet(alpha))), switch=[z]),
        ]
    )
    seen, logs, means = np.array([0, 0, 0, 1, 2]), [], []
    for states in map(np.array, itertools.product(range(2), repeat=5)):
        both = 1 + np.bincount(states, minlength=2), alpha.copy()
        np.add.at(both[1], (states, seen), 1)
        logs.append(sum(special.gammaln(a).sum() - special.gammaln(a.sum(-1)).sum() for a in both))
        means.append([a / a.sum(-1, keepdims=True) for a in both])
    frame, shares = {"y": [0, 1, 2, np.nan]}, special.softmax(logs)
    draws = pgm.sample_parameters(
        graph, frame, weights=[3, 1, 1, 9], draws=600, burn_in=20, chains=2, rng=0
    )
    for at, key in enumerate(draws):
        assert_mean(draws, key, np.tensordot(shares, [own[at] for own in means], 1))
    joint = np.tensordot(shares, [first[:, None] * second for first, second in means], 1)
    new = {"y": [0, 1, 2]}
    np.testing.assert_allclose(np.exp(draws.log_likelihoods(new, n=200)), joint.sum(0), atol=0.04)
    np.testing.assert_allclose(
        draws.predict(new, "z", n=200).mean, (joint / joint.sum(0)).T, atol=0.06
    )
    assert draws["y.probabilities"].shape == (2, 600, 2, 3)
    assert max(own.max() for own in draws.r_hat.values()) < 1.05
    assert "R-hat" in str(draws)


def test_gradient_steps_match_quadrature():
    x, y = pgm.Input("x"), pgm.Count("y")
    family = pgm.GLM("poisson", bias=P(0.0, frozen=True), weights=P(prior=pgm.Normal(0, 1)))
    n = pgm.conditional(pgm.Count("n"), pgm.Poisson(P(prior=pgm.InverseGamma(3, 2))))
    graph = pgm.Graph([pgm.conditional(y, family, inputs=[x]), n])
    frame = {"x": np.array([1.0, -1, 2]), "y": np.array([2, 0, 1]), "n": np.array([0, 1, 0])}
    draws = pgm.sample_parameters(graph, frame, draws=400, burn_in=40, chains=1, rng=0)
    assert len(draws.gradient_steps) == 2
    grid = np.linspace(-5, 5, 2000)[:, None]
    logs = stats.poisson.logpmf(frame["y"], np.exp(grid * frame["x"])).sum(1) - grid[:, 0] ** 2 / 2
    assert_mean(draws, draws.gradient_steps[0], special.softmax(logs) @ grid)
    rates = np.abs(grid)
    logs = stats.poisson.logpmf(frame["n"], rates).sum(1) + stats.invgamma.logpdf(
        rates[:, 0], 3, 0, 2
    )
    assert_mean(draws, "n.rate", special.softmax(logs) @ rates)


def test_gewekes_test():
    """Alternating data given parameters with one sweep leaves the prior as it is.

    Each member of the plates is a chain of its own, which starts from the prior.
    """
    chains, own = 30, (pgm.Discrete("z", 2), pgm.Real("x"), pgm.Real("y"), pgm.Count("n"))
    z, x, y, n = (pgm.Plate(variable, chains) for variable in own)
    joint = pgm.LinearGaussian(covariance=P(prior=pgm.NormalInverseWishart(1, 2, 8, 6)))
    apart = pgm.LinearGaussian(
        P(0.0, frozen=True), P(prior=pgm.Normal(1, 0.25)), P(prior=pgm.InverseGamma(4, 3)),
        structure="diag",
    )  # fmt: skip
    graph = pgm.Graph(
        [
            pgm.conditional(z, pgm.Table(P(prior=pgm.Dirichlet([0.5, 2])))),
            pgm.conditional(x, joint, switch=[z]),
            pgm.conditional(y, apart, inputs=[x]),
            pgm.conditional(n, pgm.Poisson(P(prior=pgm.Gamma(2, 2))), switch=[z]),
        ]
    )
    laws = {
        "z.probabilities": stats.beta(0.5, 2),
        "x.mean": stats.t(8, 1, np.sqrt(6 / 8 / 2)),
        "x.covariance": stats.invgamma(4, scale=3),
        "y.weights": stats.norm(1, 0.5),
        "y.covariance": stats.invgamma(4, scale=3),
        "n.rate": stats.gamma(2, scale=0.5),
    }
    rng, seen = np.random.default_rng(0), []
    start = {key: law.rvs(graph.blocks[key].shape, rng) for key, law in laws.items()}
    start["z.probabilities"][:, 1] = 1 - start["z.probabilities"][:, 0]
    start["x.mean"] = rng.normal(1, np.sqrt(start["x.covariance"][..., 0] / 2))
    model = pgm.Model(graph, start)
    for _ in range(30):
        frame = pgm.sample(model, 2, rng=rng)
        frame = {name: own for name, own in frame.items() if name[0] in "yn"}
        (model,) = pgm.sample_parameters(
            model, frame, draws=1, burn_in=0, chains=1, rng=rng
        ).models()
        seen.append([model.parameters[key].reshape(chains, -1)[:, 0] for key in laws])
    ranks = np.array([law.cdf(np.array(seen)[:, at]) for at, law in enumerate(laws.values())])
    for values, exact in ((ranks, 1 / 2), ((ranks - 0.5) ** 2, 1 / 12)):
        batches = values.mean(axis=1)
        assert (np.abs(batches.mean(1) - exact) < 4 * stats.sem(batches, axis=1)).all()


def test_groups_and_sequences_agree_and_threads_change_nothing():
    def graph(**where):
        z, y = pgm.Discrete("z", 2, **where), pgm.Real("y")
        noise = pgm.LinearGaussian(P(prior=pgm.Normal([[0], [5]], 1)), None, P(1.0, frozen=True))
        return pgm.Graph([pgm.conditional(z, pgm.Table()), pgm.conditional(y, noise, switch=[z])])

    y, options = [0.5, 0.1, 5, 6, 4.5, 5.5], {"draws": 100, "burn_in": 5, "chains": 2, "rng": 0}
    grouped = pgm.sample_parameters(graph(per="g"), {"y": y, "g": list("aabbcc")}, **options)
    held, threaded = (
        pgm.sample_parameters(graph(constant=True), {"y": y}, lengths=[2] * 3, n_jobs=n, **options)
        for n in (1, 2)
    )
    np.testing.assert_array_equal(held["y.mean"], threaded["y.mean"])
    for draws in (grouped, held):
        np.testing.assert_allclose(draws["y.mean"].mean((0, 1)), [[0.2], [5.2]], atol=0.15)
    pytest.importorskip("arviz")
    assert held.to_arviz().posterior["y.mean"].shape == (2, 100, 2, 1)


def mixture(states):
    z, noise = pgm.Discrete("z", states), P(1.0, frozen=True)
    emission = pgm.LinearGaussian(P(prior=pgm.Normal(0, 400)), None, noise)
    return pgm.Graph(
        [pgm.conditional(z, pgm.Table()), pgm.conditional(pgm.Real("y"), emission, switch=[z])]
    )


def test_a_second_mode_shows_in_r_hat():
    """Two states can split a square's corners in two equally good ways."""
    z, y = pgm.Discrete("z", 2), pgm.Real("y", 2)
    emission = pgm.LinearGaussian(P(prior=pgm.Normal(0, 100)), None, P(np.eye(2), frozen=True))
    graph = pgm.Graph([pgm.conditional(z, pgm.Table()), pgm.conditional(y, emission, switch=[z])])
    corners = np.tile([[-4.0, -4], [-4, 4], [4, -4], [4, 4]], (8, 1))
    with pytest.warns(pgm.ConvergenceWarning, match="different modes"):
        draws = pgm.sample_parameters(graph, {"y": corners}, draws=10, burn_in=2, rng=0)
    axes = np.ptp(draws["y.mean"].mean(axis=1), axis=1).argmax(axis=1)
    assert set(axes) == {0, 1} and draws.r_hat["y.mean"].max() > 1.3


def test_chains_in_one_mode_number_their_states_alike():
    y = np.random.default_rng(0).normal(np.repeat([-10.0, 0, 10], 12))
    means = pgm.sample_parameters(mixture(3), {"y": y}, draws=10, burn_in=2, rng=0)["y.mean"]
    assert np.ptp(means.mean(axis=1), axis=0).max() < 1
    np.testing.assert_allclose(np.sort(means.mean(axis=(0, 1))[:, 0]), [-10, 0, 10], atol=1)


@pytest.mark.parametrize("method", [pgm.variational_bayes, pgm.sample_parameters])
@pytest.mark.parametrize("wrap", [pgm.Model, lambda graph: graph])
def test_a_real_with_no_exact_integral_gets_a_remedy_that_works(method, wrap):
    x, one = pgm.Real("x"), P(1.0, frozen=True)
    counts = pgm.GLM("poisson", bias=P(0.0, prior=pgm.Normal()), weights=one)
    graph = pgm.Graph([
        pgm.conditional(x, pgm.LinearGaussian(one, None, one)),
        pgm.conditional(pgm.Count("n"), counts, inputs=[x]),
    ])  # fmt: skip
    with pytest.raises(pgm.UnsupportedError, match=r"'x'.*exactly\. .*pgm\.em.*laplace") as refusal:
        method(wrap(graph), {"n": [1, 4]})
    assert "Quadrature" not in str(refusal.value)
    fit = pgm.em(graph, {"n": [1, 4]})
    assert 0 < pgm.learn.laplace(pgm.learn.Objective(fit.model, {"n": [1, 4]})).covariance < 1
    with pytest.raises(pgm.ModelError, match=r"Objective\(fit\.model"):
        pgm.learn.laplace(fit)


def test_what_cannot_be_sampled_is_named():
    z, y = pgm.Discrete("z", 2), pgm.Real("y")

    def sample(mean, **options):
        noise = pgm.LinearGaussian(mean, None, P(1.0, frozen=True))
        graph = pgm.Graph([pgm.conditional(z, pgm.Table()), pgm.conditional(y, noise, switch=[z])])
        return pgm.sample_parameters(graph, {"y": [0.0, 1, 5]}, **options)

    for mean in (None, P(prior=pgm.Normal(0, np.inf))):
        with pytest.raises(pgm.ModelError, match=r"'y\.mean' .* improper"):
            sample(mean)
    with pytest.raises(pgm.DataError, match="whole numbers"):
        sample(P(prior=pgm.Normal()), weights=[1, 0.5, 1])
    with pytest.warns(pgm.ConvergenceWarning, match="effective size"):
        sample(P(prior=pgm.Normal()), draws=8, burn_in=0, chains=2, rng=0)
