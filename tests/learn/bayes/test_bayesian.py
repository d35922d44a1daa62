import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import pgm
import pgm_models
from gradient_support import differences
from pgm import learn

pytestmark = pytest.mark.filterwarnings("error::pgm.PgmWarning", "error::RuntimeWarning")

P = pgm.Parameter
RNG = np.random.default_rng(0)
X = RNG.normal(size=(25, 3)) @ RNG.normal(size=(3, 3))
Y = 0.5 + X @ [1, -1, 0.3] + RNG.normal(0, 0.7, 25)
DESIGN = np.column_stack([np.ones(25), X])


def linear_objective(variance=0.5, columns=3, family=pgm.GLM, **options):
    noise = P(variance, frozen=True)
    blocks = {
        "dispersion" if family is pgm.GLM else "covariance": noise,
        **options.pop("blocks", {}),
    }
    factor = pgm.conditional(pgm.Real("y"), family(**blocks), inputs=[pgm.Input("x", columns)])
    objective = learn.Objective(pgm.Graph([factor]), {"x": X[:, :columns], "y": Y}, **options)
    return objective.at(learn.optimize(objective, "bfgs", tol=0).model)


def exact_posterior(precisions, variance=0.5):
    covariance = np.linalg.inv(DESIGN.T @ DESIGN / variance + np.diag(precisions))
    return covariance @ DESIGN.T @ Y / variance, covariance


def exact_evidence(precisions, variance=0.5):
    design = DESIGN[:, : len(precisions)]
    marginal = design / precisions @ design.T + variance * np.eye(25)
    return stats.multivariate_normal(cov=marginal).logpdf(Y)


@pytest.mark.parametrize("curvature", ["hessian", "outer-product"])
@pytest.mark.parametrize(
    "options",
    [
        {"decay": {"y.bias": 0.1, "y.weights": 2.0}},
        {"blocks": {"bias": P(prior=pgm.Normal(0, 10)), "weights": P(prior=pgm.Normal(0, 0.5))}},
    ],
)
def test_laplace_is_exact_for_a_linear_gaussian_model(options, curvature):
    posterior = learn.laplace(linear_objective(**options), curvature=curvature)
    mean, covariance = exact_posterior([0.1, 2, 2, 2])
    assert posterior.log_evidence == pytest.approx(exact_evidence([0.1, 2, 2, 2]), abs=1e-8)
    assert_allclose(posterior.mean, mean, atol=1e-7)
    assert_allclose(posterior.covariance, covariance, atol=1e-9)
    prediction, variances = posterior.predict(X), np.diag(DESIGN @ covariance @ DESIGN.T)
    assert_allclose(prediction.mean[:, 0], DESIGN @ mean, atol=1e-6)
    assert_allclose(prediction.sd[:, 0], np.sqrt(variances + 0.5), rtol=1e-6)
    _, errors = posterior.error_bars(
        lambda m: m.parameters["y.bias"] + X @ m.parameters["y.weights"][0]
    )
    assert_allclose(errors, np.sqrt(variances), rtol=1e-6)


def test_the_evidence_is_exact_through_differences_of_gradients_too():
    posterior = learn.laplace(linear_objective(family=pgm.LinearGaussian, decay=1.0))
    assert posterior.log_evidence == pytest.approx(exact_evidence([1.0] * 4), abs=1e-7)


def test_a_table_has_binomial_errors_and_nearly_the_dirichlet_evidence():
    counts = np.array([300, 500, 1200])
    table = pgm.Table(P(counts / 2000, prior=pgm.Dirichlet(1)))
    graph = pgm.Graph([pgm.conditional(pgm.Discrete("c", 3), table)])
    posterior = learn.laplace(learn.Objective(graph, {"c": [0, 1, 2]}, weights=counts))
    expected = np.sqrt(counts * (2000 - counts) / 2000**3)
    assert_allclose(posterior.standard_errors["c.probabilities"], expected, rtol=1e-6)
    evidence = special.gammaln(counts + 1).sum() - special.gammaln(2003) + np.log(2)
    assert posterior.log_evidence == pytest.approx(evidence, abs=2e-3)


@pytest.mark.parametrize(
    ("child", "family"),
    [
        (pgm.Real("y", 3), pgm.LinearGaussian(P(0, frozen=True), None, np.eye(3) + 0.4)),
        (
            pgm.Discrete("y", 4),
            pgm.Table(P([0.1, 0.2, 0.3, 0.4], frozen=[True, False, False, False])),
        ),
        (pgm.Discrete("y", 2), pgm.Bernoulli(0.2)),
        (pgm.Count("y", 2), pgm.Poisson([0.3, 4.0])),
    ],
)
def test_the_volume_of_a_transform_is_its_jacobian_determinant(child, family):
    packing = learn.Packing(pgm.Model(pgm.Graph([pgm.conditional(child, family)])))
    [transform] = packing.transforms.values()
    jacobian = differences(
        lambda at: transform.unpack(at).ravel()[transform.entries], transform.pack(transform.start)
    )
    assert transform.log_volume(transform.start)[0] == pytest.approx(np.linalg.slogdet(jacobian)[1])


def test_standard_errors_of_a_mixture_match_the_spread_of_refits():
    z, y = pgm.Discrete("z", 2), pgm.Real("y")
    emission = pgm.LinearGaussian([0, 2.5], None, P(1.0, by=[]))
    truth = pgm.Model(
        pgm.Graph(
            [pgm.conditional(z, pgm.Table([0.3, 0.7])), pgm.conditional(y, emission, switch=[z])]
        )
    )
    fits, errors = [], []
    for seed in range(40):
        objective = learn.Objective(truth, {"y": pgm.sample(truth, 1000, rng=seed)["y"]})
        model = learn.optimize(objective, tol=1e-4).model
        fits.append(model.parameters["y.mean"])
        # The errors vary far less than the fits.
        if seed < 6:
            errors.append(learn.laplace(objective, model).standard_errors["y.mean"])
    assert_allclose(np.mean(errors, axis=0), np.std(fits, axis=0), rtol=0.25)


def test_negative_curvature_is_reported_and_gives_no_evidence():
    saddle = pgm_models.mlp(
        3, 1, bias1=0, weights1=0, bias2=Y.mean(), weights2=0, dispersion=Y.var()
    )
    with pytest.warns(pgm.PgmWarning, match=r"not positive definite.*y\.weights1"):
        posterior = learn.laplace(learn.Objective(saddle, {"x": X, "y": Y}, decay={"y.w*": 0.01}))
    assert len(posterior.negative_curvature) == 1 and np.isfinite(posterior.covariance).all()
    assert "Laplace" in str(posterior)
    with pytest.raises(pgm.UnsupportedError, match="negative curvature"):
        posterior.log_evidence  # noqa: B018


def test_collinear_inputs_are_named_and_spare_the_others():
    objective = learn.Objective(pgm_models.glm(3), {"x": X[:, [0, 1, 1]], "y": Y})
    with pytest.warns(pgm.PgmWarning, match="collinear"):
        posterior = learn.laplace(objective)
    assert posterior.undetermined == ["y.weights[0, 1]", "y.weights[0, 2]"]
    clean = learn.laplace(learn.Objective(pgm_models.glm(2), {"x": X[:, :2], "y": Y}))
    expected = [clean.standard_errors["y.weights"][0, 0], np.inf, np.inf]
    assert_allclose(posterior.standard_errors["y.weights"][0], expected)


def test_a_point_that_is_no_maximum_is_reported():
    objective = linear_objective()
    with pytest.warns(pgm.ConvergenceWarning, match="not at a maximum"):
        learn.laplace(objective, objective.model.with_parameters({"y.bias": 5.0}))


def test_the_evidence_finds_the_best_decay_and_noise():
    objective = learn.Objective(
        pgm_models.glm(3), {"x": X, "y": Y}, decay={"y.bias": 1, "y.weights": 1}
    )
    fit = learn.maximize_evidence(objective, noise=["y.dispersion"], tol=1e-9)
    best = optimize.minimize(
        lambda u: -exact_evidence(np.exp(u[[0, 1, 1, 1]]), np.exp(u[2])), np.zeros(3)
    )
    found = [fit.decay["y.bias"], fit.decay["y.weights"], fit.model.parameters["y.dispersion"][0]]
    assert_allclose(found, np.exp(best.x), rtol=1e-3)
    assert fit.converged and fit.log_evidence == pytest.approx(-best.fun, abs=1e-6)
    with pytest.raises(pgm.DataError, match="no decay"):
        learn.maximize_evidence(linear_objective())


def test_models_are_averaged_by_their_exact_posterior_probabilities():
    posteriors = [learn.laplace(linear_objective(3.0, columns, decay=1.0)) for columns in (2, 3)]
    shares = learn.model_probabilities(posteriors, prior=[1, 3])
    logs = [exact_evidence([1.0] * 3, 3.0), exact_evidence([1.0] * 4, 3.0) + np.log(3)]
    assert_allclose(shares, special.softmax(logs), rtol=1e-6)
    parts = [posteriors[0].predict(X[:, :2]), posteriors[1].predict(X)]
    mixed = learn.average(parts, shares)
    first = sum(share * part.mean for share, part in zip(shares, parts, strict=True))
    second = sum(s * (part.sd**2 + part.mean**2) for s, part in zip(shares, parts, strict=True))
    assert_allclose([mixed.mean, mixed.sd**2], [first, second - first**2])
    with pytest.warns(pgm.PgmWarning, match="no prior"):
        learn.model_probabilities([learn.laplace(linear_objective(columns=n)) for n in (2, 3)])


@pytest.mark.parametrize("classes", [2, 3])
def test_class_probabilities_are_averaged_over_the_gaussian(classes):
    frame = {"x": X, "y": np.digitize(Y, [0, 2][: classes - 1])}
    objective = learn.Objective(
        pgm_models.glm(3, "softmax", outputs=classes), frame, decay=0.5, rng=0
    )
    posterior = learn.laplace(objective, learn.optimize(objective).model)
    draws = np.random.default_rng(1).multivariate_normal(
        posterior.mean, posterior.covariance, 40_000
    )
    biases, weights = np.split(draws, [classes - 1], axis=1)
    logits = biases[:, None] + X[:5] @ weights.reshape(len(draws), -1, 3).mT
    shares = special.softmax(np.pad(logits, [(0, 0), (0, 0), (1, 0)]), axis=2)
    prediction = posterior.predict(X[:5])
    assert_allclose(
        [prediction.mean, prediction.error], [shares.mean(0), shares.std(0)], atol=0.006
    )
    sampled = [posterior.packing.pack(model) for model in posterior.sample(1500, rng=0)]
    assert_allclose(np.std(sampled, axis=0), draws.std(axis=0), rtol=0.08)


def test_the_sampler_recovers_a_gaussian_posterior():
    draws = learn.hamiltonian(linear_objective(decay=1.0), draws=600, burn_in=80, steps=3, rng=0)
    mean, covariance = exact_posterior([1.0] * 4)
    white = (draws.vectors.reshape(-1, 4) - mean) @ np.linalg.cholesky(np.linalg.inv(covariance))
    assert_allclose(white.mean(axis=0), 0, atol=0.12)
    assert_allclose(np.cov(white.T), np.eye(4), atol=0.17)
    assert_allclose(
        draws.predict(X).error[:, 0] ** 2, np.diag(DESIGN @ covariance @ DESIGN.T), rtol=0.2
    )


def test_the_sampler_recovers_skewed_conjugate_posteriors():
    c, n = pgm.Discrete("c", 3), pgm.Count("n")
    graph = pgm.Graph(
        [
            pgm.conditional(c, pgm.Table(P([0.3, 0.3, 0.4], prior=pgm.Dirichlet(1)))),
            pgm.conditional(n, pgm.Poisson(P(1.0, prior=pgm.Gamma(2, 1)))),
        ]
    )
    objective = learn.Objective(graph, {"c": [0, 0, 0, 1], "n": [0, 1, 0, 0]})
    draws = learn.hamiltonian(objective, draws=600, burn_in=80, steps=3, rng=0)
    assert_allclose(draws["c.probabilities"].mean(axis=(0, 1)), np.array([4, 2, 1]) / 7, atol=0.02)
    assert stats.kstest(draws["n.rate"].ravel(), stats.gamma(3, scale=1 / 5).cdf).statistic < 0.05


def test_the_sampler_warns_of_an_improper_posterior():
    objective = learn.Objective(
        pgm_models.glm(1, "bernoulli"), {"x": [-1, 1.0], "y": [0, 1]}, rng=0
    )
    with pytest.warns(pgm.ConvergenceWarning, match="R-hat"):
        learn.hamiltonian(objective, draws=50, burn_in=50, steps=4, rng=0)


def test_the_evidence_of_a_row_with_a_frozen_entry_is_that_of_the_other_shares():
    given = pgm.Parameter([0.6, 0.2, 0.2], frozen=[True, False, False], prior=pgm.Dirichlet(3))
    graph = pgm.Graph([pgm.conditional(pgm.Discrete("a", 3), pgm.Table(given))])
    frame = {"a": np.repeat([0, 1, 2], [50, 300, 200])}
    posterior = learn.laplace(learn.Objective(pgm.em(graph, frame).model, frame))
    shares = special.betaln(303, 203) - special.betaln(3, 3)
    exact = 50 * np.log(0.6) + 500 * np.log(0.4) + shares
    assert posterior.log_evidence == pytest.approx(exact, abs=0.01)


def test_a_prior_on_part_of_a_covariance_gives_no_evidence():
    noise = pgm.Parameter(np.eye(2), zeros=~np.eye(2, dtype=bool), prior=pgm.InverseWishart(4, 1))
    graph = pgm.Graph([pgm.conditional(pgm.Real("y", 2), pgm.LinearGaussian(covariance=noise))])
    frame = {"y": np.random.default_rng(0).normal(size=(30, 2))}
    posterior = learn.laplace(learn.Objective(pgm.em(graph, frame).model, frame))
    with pytest.raises(pgm.UnsupportedError, match="part of a matrix"):
        _ = posterior.log_evidence
