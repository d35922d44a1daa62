import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import pgm
from gradient_support import OUTPUTS, differences, flat, random_problem, unflat
from pgm.families.glm.irls import Regression

pytestmark = pytest.mark.filterwarnings("error")

INVERSE_LINKS = {
    "identity": lambda a: a,
    "log": np.exp,
    "inverse": lambda a: 1 / a,
    "sqrt": np.square,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda a: 1 - np.exp(-np.exp(a)),
}


@pytest.mark.parametrize(("distribution", "link"), OUTPUTS)
def test_density_equals_scipy(distribution, link):
    family = pgm.GLM(distribution, link)
    _, params, y, x, _ = random_problem(family, np.random.default_rng(0))
    predictor = params["bias"] + x @ params["weights"].T
    mean, dispersion = INVERSE_LINKS[link](predictor), params.get("dispersion")
    if distribution == "softmax":
        expected = special.log_softmax(np.pad(predictor, [(0, 0), (1, 0)]), 1)[np.arange(30), y]
    else:
        law = {
            "gaussian": lambda: stats.norm(mean, np.sqrt(dispersion)),
            "bernoulli": lambda: stats.bernoulli(mean),
            "poisson": lambda: stats.poisson(mean),
            "gamma": lambda: stats.gamma(1 / dispersion, scale=mean * dispersion),
        }[distribution]()
        density = law.logpdf if hasattr(law, "logpdf") else law.logpmf
        expected = density(y.reshape(30, -1)).sum(axis=1)
        means, covariances = family.moments(params, x)
        assert_allclose(means, law.mean())
        assert_allclose(np.diagonal(covariances, axis1=1, axis2=2), law.var())
    assert_allclose(family.log_prob(params, y, x), expected, rtol=1e-10)


@pytest.mark.parametrize(("distribution", "link"), OUTPUTS)
@pytest.mark.parametrize("rows", [200, 20_000])
def test_update_finds_a_stationary_point_near_the_truth(distribution, link, rows):
    rng = np.random.default_rng(1)
    family = pgm.GLM(distribution, link)
    signature, truth, y, x, weights = random_problem(family, rng, rows)
    fitted = family.update(family.init(signature, y, x, weights, rng), y, x, weights)
    assert_allclose(flat(family.gradient(fitted, y, x, weights), truth) / rows, 0, atol=2e-6)
    assert_allclose(flat(fitted, truth), flat(truth, truth), atol=12 / np.sqrt(rows))


@pytest.mark.parametrize("seed", range(20))
def test_update_never_lowers_the_likelihood_from_wild_starts(seed):
    rng = np.random.default_rng(seed)
    family = pgm.GLM(*OUTPUTS[seed % len(OUTPUTS)])
    _, params, y, x, weights = random_problem(family, rng, rows=int(rng.integers(1, 12)))
    params["weights"] = params["weights"] * 10 ** rng.uniform(0, 3)
    weights *= 10.0 ** rng.integers(-200, 3)
    fitted = family.update(params, y, x, weights)
    assert np.isfinite(flat(fitted, params)).all()
    assert weights @ family.log_prob(fitted, y, x) >= weights @ family.log_prob(params, y, x)


def test_separable_classes_stay_finite_however_often_they_are_updated():
    x, y, ones = np.linspace(-1, 1, 20)[:, None], np.repeat([0, 1], 10), np.ones(20)
    family, params = pgm.Softmax(), {"bias": np.zeros(1), "weights": np.zeros((1, 1))}
    for _ in range(50):
        params = family.update(params, y, x, ones)
    assert 100 < params["weights"].item() < 1000
    assert family.log_prob(params, y, x).sum() > -1e-9


def test_collinear_constant_and_offset_columns_fit_as_well_as_clean_ones():
    family = pgm.GLM("bernoulli")
    _, params, y, x, weights = random_problem(family, np.random.default_rng(2), 300)
    best = weights @ family.log_prob(family.update(params, y, x, weights), y, x)
    messy = np.column_stack([x[:, 0] + 1e6, x[:, 1:] * 1e-7, x[:, 1] - x[:, 2], np.full(300, 0.1)])
    fitted = family.update({"bias": np.zeros(1), "weights": np.zeros((1, 5))}, y, messy, weights)
    assert weights @ family.log_prob(fitted, y, messy) == pytest.approx(best, abs=1e-6)


def test_a_rare_level_that_the_sample_misses_is_still_fitted():
    rng = np.random.default_rng(3)
    x = np.column_stack([rng.normal(size=30_000), np.zeros(30_000)])
    x[1:8, 1] = 1
    y = rng.poisson(np.exp(x @ [0.3, 3.0]))[:, None].astype(float)
    family, ones = pgm.GLM("poisson"), np.ones(len(x))
    fitted = family.update({"bias": np.zeros(1), "weights": np.zeros((1, 2))}, y, x, ones)
    assert_allclose(flat(family.gradient(fitted, y, x, ones), fitted), 0, atol=1e-3)


def test_many_rows_need_no_curvature_of_all_of_them(monkeypatch):
    family = pgm.GLM("bernoulli")
    _, params, y, x, weights = random_problem(family, np.random.default_rng(4), 50_000, 10)
    sizes, information = [], Regression._information
    monkeypatch.setattr(
        Regression, "_information", lambda *a: sizes.append(len(a[0].x)) or information(*a)
    )
    family.update({name: 0 * block for name, block in params.items()}, y, x, weights)
    assert 0 < max(sizes) < 5000


@pytest.mark.parametrize(
    "family", [pgm.Softmax(), pgm.Softmax(baseline=False), pgm.GLM("bernoulli")]
)
def test_soft_targets_equal_repeated_rows(family):
    rng = np.random.default_rng(5)
    signature, params, _, x, weights = random_problem(family, rng)
    soft = rng.dirichlet(np.ones(signature.dim), len(x))
    repeated = np.repeat(np.arange(signature.dim), len(x)), np.tile(x, (signature.dim, 1))
    long = family.update(params, *repeated, (soft.T * weights).ravel())
    short = family.update(params, soft, x, weights)
    assert_allclose(family.log_prob(short, *repeated), family.log_prob(long, *repeated), atol=1e-6)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_huge_logits_do_not_overflow(link):
    family, x = pgm.GLM("bernoulli", link), np.array([[1000.0], [-1000.0]] * 2)
    params, y = {"bias": np.zeros(1), "weights": np.ones((1, 1))}, np.array([1, 0, 0, 1])
    log_probs = family.log_prob(params, y, x)
    assert_allclose(log_probs[:2], 0, atol=1e-100)
    assert np.isfinite(log_probs).all() and (log_probs[2:] <= -1000).all()
    assert np.isfinite(flat(family.gradient(params, y, x, np.ones(4)), params)).all()
    assert_allclose(pgm.Softmax().log_prob(params, y, x), [0, 0, -1000, -1000])


@pytest.mark.parametrize(("distribution", "link"), OUTPUTS)
def test_fisher_is_the_mean_of_minus_the_hessian(distribution, link):
    family = pgm.GLM(distribution, link)
    _, params, y, x, weights = random_problem(family, np.random.default_rng(6), 20_000, 1)

    def gradient(point):
        return flat(family.gradient(unflat(point, params), y, x, weights), params)

    fisher = family.fisher(params, x, weights)
    scale = np.sqrt(np.outer(np.diag(fisher), np.diag(fisher)))
    assert_allclose(-differences(gradient, flat(params, params)) / scale, fisher / scale, atol=0.08)


def test_abilities_follow_the_link():
    assert pgm.GLM().has("linear_gaussian") and not pgm.GLM("gaussian", "log").has(
        "linear_gaussian"
    )
    assert not pgm.GLM("bernoulli", "probit").has("log_odds")
    family = pgm.Softmax(baseline=False)
    _, params, y, x, _ = random_problem(family, np.random.default_rng(7))
    bias, weights = family.log_odds({k: v[None] for k, v in params.items()})
    reduced = {"bias": bias[0], "weights": weights[0]}
    assert_allclose(pgm.Softmax().log_prob(reduced, y, x), family.log_prob(params, y, x))


@pytest.mark.parametrize("family", [pgm.GLM("poisson", "sqrt"), pgm.Softmax(), pgm.MLP((3, 2))])
def test_families_pickle_and_rebuild(family):
    _, params, y, x, _ = random_problem(family, np.random.default_rng(8))
    for copy in (pickle.loads(pickle.dumps(family)), type(family)(**family.settings())):
        assert_allclose(copy.log_prob(params, y, x), family.log_prob(params, y, x))


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: pgm.GLM("poison"), "Did you mean 'poisson'"),
        (lambda: pgm.GLM("gamma", "probit"), "no link 'probit'"),
        (
            lambda: pgm.Graph([pgm.conditional(pgm.Discrete("y", 3), pgm.GLM("bernoulli"))]),
            "softmax",
        ),
        (lambda: pgm.Graph([pgm.conditional(pgm.Real("y"), pgm.Softmax())]), "Discrete"),
        (lambda: pgm.MLP((3, 0)), "whole size"),
        (lambda: pgm.MLP(3, activation="sigmoid"), "'logistic'"),
        (lambda: pgm.MLP(3, "softmax", heteroscedastic=True), "no dispersion"),
    ],
)
def test_bad_settings_are_named(build, words):
    with pytest.raises(pgm.ModelError, match=words):
        build()
