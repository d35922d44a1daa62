"""Quadrature against the exact engine, and against fine grids."""

import pickle

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import pgm

X, Y, C = pgm.Real("x"), pgm.Real("y"), pgm.Discrete("c", 2)
LINE = np.linspace(-14, 14, 5601)
LOG_STEP = np.log(LINE[1] - LINE[0])


def given(child, family, *inputs, **options):
    return pgm.conditional(child, family, inputs=inputs, **options)


def gaussian(mean, weights=None, variance=1.0):
    return pgm.LinearGaussian(mean, weights, variance)


class Proportional(pgm.Family):
    """A count whose mean is a multiple of its parent."""

    def __init__(self, rate):
        super().__init__(rate=rate)

    def shapes(self, signature):
        return {"rate": pgm.Shape((1,), "nonnegative")}

    def log_prob(self, params, y, x):
        return stats.poisson.logpmf(y, params["rate"] * x)[:, 0]

    def sample(self, params, x, rng):
        return rng.poisson(params["rate"] * x)


def items(count, slopes=None, biases=None):
    family = pgm.GLM("bernoulli", bias=biases, weights=slopes)
    fixed = gaussian(pgm.Parameter(0.0, frozen=True), None, pgm.Parameter(1.0, frozen=True))
    return pgm.Graph([given(X, fixed), given(pgm.Plate(pgm.Discrete("item", 2), count), family, X)])


def test_linear_gaussian_mixture_with_gaps_is_the_exact_one():
    v = pgm.Real("v", 2)
    model = pgm.Model(pgm.Graph([
        given(C, pgm.Table([0.3, 0.7])),
        given(X, gaussian([[-1e3], [2e3]], None, [[[4.0]], [[0.01]]]), switch=[C]),
        given(v, gaussian([0, 1], [[1.0], [-0.5]], [[1, 0.6], [0.6, 2]]), X),
        given(Y, gaussian(0.0, [[1.0, 2.0]], 0.01), v),
    ]))  # fmt: skip
    data, rng = pgm.sample(model, 30, rng=0), np.random.default_rng(0)
    del data["c"]
    for name in data:
        data[name][rng.random(data[name].shape) < 0.5] = np.nan
    ours, exact = pgm.Quadrature(model).query_cases(data), pgm.JunctionTree(model).query_cases(data)
    assert not ours.exact and "quadrature" in ours.method
    np.testing.assert_allclose(ours.log_evidence, exact.log_evidence, atol=1e-6)
    np.testing.assert_allclose(ours["c"], exact["c"], atol=1e-6)
    for name in ("x", "v", "y"):
        np.testing.assert_allclose(ours[name].mean, exact[name].mean, atol=1e-4)
        np.testing.assert_allclose(
            ours[name].covariance, exact[name].covariance, atol=1e-4, rtol=1e-5
        )


@pytest.mark.parametrize("people", [20, 1500])
def test_item_responses_agree_with_a_grid(people):
    rng = np.random.default_rng(1)
    slopes, biases = rng.uniform(0.5, 3, 12), rng.normal(size=12)
    model = pgm.Model(items(12, slopes, biases))
    answers = (
        rng.random((people, 12)) < expit(biases + slopes * rng.normal(size=(people, 1)))
    ) * 1.0
    answers[rng.random(answers.shape) < 0.1] = np.nan
    data = {f"item[{j}]": own for j, own in enumerate(answers.T)}
    line = LINE[::8]
    chances = expit(biases[:, None] + slopes[:, None] * line).clip(1e-300, 1 - 1e-16)
    logs = (answers == 1) @ np.log(chances) + (answers == 0) @ np.log1p(-chances)
    logs += stats.norm.logpdf(line) + LOG_STEP + np.log(8)
    totals = logsumexp(logs, axis=1)
    shares, post = np.exp(logs - totals[:, None]), pgm.Quadrature(model).query_cases(data)
    assert abs(post.log_evidence - totals).sum() < post.error.sum() < 1e-2
    np.testing.assert_allclose(pgm.Quadrature(model).log_likelihoods(data), totals, atol=1e-5)
    np.testing.assert_allclose(post["x"].mean[:, 0], shares @ line, atol=1e-4)
    expected = np.where(np.isnan(answers), shares @ chances.T, answers)
    np.testing.assert_allclose(np.asarray(post["item"])[..., 1], expected, atol=1e-4)


def test_a_joint_and_a_count_that_depend_on_a_gap():
    d, n = pgm.Discrete("d", 2), pgm.Count("n")
    model = pgm.Model(pgm.Graph([
        given(X, gaussian(0.5)),
        given(C, pgm.Softmax(0.0, 2.0), X),
        given(d, pgm.Softmax(1.0, -1.0), X),
        given(n, pgm.GLM("poisson", bias=0.0, weights=1.0), X),
    ]))  # fmt: skip
    post, prior = pgm.Quadrature(model).query(), stats.norm.pdf(LINE, 0.5) * np.exp(LOG_STEP)
    assert post["c", "d"][1, 1] == pytest.approx(
        prior @ (expit(2 * LINE) * expit(1 - LINE)), abs=1e-5
    )
    assert post["n"].mean == pytest.approx(np.e)
    assert post["n"].variance == pytest.approx(np.e + np.e**2 * (np.e - 1))
    assert pgm.Quadrature(model).query({"x": 1.0}).exact


def test_a_chain_is_the_kalman_smoother():
    model = pgm.Model(pgm.Graph(
        [given(X, gaussian(0.1, 0.9, 0.3), X.prev), given(Y, gaussian(0.0, 2.0), X)],
        initial=[pgm.stationary(X)],
    ))  # fmt: skip
    y = pgm.sample(model, steps=20, rng=0)["y"]
    y[[3, 4, 19]] = np.nan
    for question in ("query_sequence", "filter_sequence"):
        ours, exact = (
            getattr(e(model), question)({"y": y}, lengths=[8, 12])
            for e in (pgm.Quadrature, pgm.JunctionTree)
        )
        np.testing.assert_allclose(ours.log_evidences, exact.log_evidences, atol=1e-6)
        for name in "xy":
            np.testing.assert_allclose(ours[name].mean, exact[name].mean, atol=1e-4)
            np.testing.assert_allclose(ours[name].sd, exact[name].sd, atol=1e-4)


def grouped_counts():
    u, n = pgm.Real("u", per="g"), pgm.Count("n")
    factors = [
        given(u, gaussian(0.0, None, 2.0)),
        given(n, pgm.GLM("poisson", bias=1.0, weights=1.0), u),
    ]
    model = pgm.Model(pgm.Graph(factors))
    groups = np.random.default_rng(0).integers(8, size=40)
    counts = pgm.sample(model, given={"g": groups}, rng=0)["n"]
    logs = np.eye(8)[groups].T @ stats.poisson.logpmf(counts[:, None], np.exp(1 + LINE))
    return model, {"g": groups, "n": counts}, logs + stats.norm.logpdf(LINE, 0, 2**0.5) + LOG_STEP


@pytest.mark.parametrize(
    ("engine", "tol"), [(pgm.Quadrature, 1e-4), (pgm.GaussianApproximation, 0.1)]
)
def test_a_random_effect_agrees_with_a_grid(engine, tol):
    model, data, logs = grouped_counts()
    post = engine(model, **({} if engine is pgm.Quadrature else {"rng": 0})).query_cases(data)
    totals = logsumexp(logs, axis=1)
    assert post.log_evidence[0] == pytest.approx(totals.sum(), abs=tol)
    means = [post.by_group("u")[group].mean[0] for group in range(8)]
    np.testing.assert_allclose(means, np.exp(logs - totals[:, None]) @ LINE, atol=tol)


def test_em_reaches_the_maximum_and_says_how():
    truth = pgm.Model(items(5, np.linspace(0.7, 2, 5), np.linspace(-1, 1, 5)))
    data = pgm.sample(truth, 500, rng=0)
    del data["x"]
    fit = pgm.em(items(5), data, rng=0)
    assert fit.converged and "quadrature" in fit.kind
    assert fit.log_likelihood > pgm.Quadrature(truth).log_likelihoods(data).sum()
    objective = pgm.learn.Objective(fit.model, data)
    assert abs(objective.gradient(objective.vector)).max() < 1e-2
    at, step = objective.vector + 0.2, 1e-5 * np.ones(10)
    slope = (objective.value(at + step) - objective.value(at - step)) / 2e-5
    assert objective.gradient(at).sum() == pytest.approx(slope, rel=1e-4)


@pytest.mark.parametrize("shape", [0.5, 1.0, 8.0])
def test_a_positive_parent_is_integrated_over_its_logarithm(shape):
    frailty = given(X, pgm.GLM("gamma", bias=0.0, dispersion=1 / shape))
    model = pgm.Model(pgm.Graph([frailty, given(pgm.Count("n"), Proportional(3.0), X)]))
    counts = np.array([0, 2, 30])
    post = pgm.Quadrature(model).query_cases({"n": counts})
    exact = stats.nbinom.logpmf(counts, shape, shape / (shape + 3))
    np.testing.assert_allclose(post.log_evidence, exact, atol=1e-5)
    np.testing.assert_allclose(post["x"].mean[:, 0], (shape + counts) / (shape + 3), rtol=1e-4)


def test_a_parent_far_above_zero_may_still_be_negative():
    factors = [
        given(X, pgm.StudentT(30.0, scale=1.0, df=30)),
        given(Y, gaussian(0.0, 1.0, 0.01), X),
    ]
    post = pgm.Quadrature(pgm.Model(pgm.Graph(factors))).query({"y": -2.0})
    assert post["x"].mean == pytest.approx(-1.99, abs=0.01)


@pytest.mark.parametrize("kind", [pgm.engine, pgm.GaussianApproximation, pgm.ParticleFilter])
def test_a_posterior_pickles(kind):
    model = pgm.Model(items(2, 1.0, 0.0))
    post = kind(model, rng=0).query_cases({"item": [[1, 0], [1, np.nan]]})
    copied = pickle.loads(pickle.dumps(post))
    np.testing.assert_array_equal(copied["x"].interval(), post["x"].interval())
    np.testing.assert_array_equal(copied.error, post.error)


def test_an_impossible_row_is_named():
    n = pgm.Count("n")
    model = pgm.Model(pgm.Graph([given(X, gaussian(0.0)), given(n, pgm.Binomial(3, 0.0, 1.0), X)]))
    assert pgm.Quadrature(model).log_likelihoods({"n": [1, 4]})[1] == -np.inf
    with pytest.raises(pgm.ImpossibleEvidenceError, match="row 1"):
        pgm.Quadrature(model).query_cases({"n": [1, 4]})


def test_a_variable_of_one_state_is_certain():
    only = pgm.Discrete("only", 1)
    factors = [
        pgm.conditional(only, pgm.Table([1.0])),
        pgm.conditional(pgm.Real("x"), pgm.LinearGaussian(0.0, None, 1.0)),
    ]
    post = pgm.Quadrature(pgm.Model(pgm.Graph(factors))).query_cases({"only": [None, "0"]})
    np.testing.assert_array_equal(post["only"], [[1], [1]])


@pytest.mark.parametrize("reading", [-35.0, 8.0, 61.0])
def test_each_joint_state_of_several_switches_keeps_its_mode(reading):
    a, b, x, u = pgm.Discrete("a", 3), pgm.Discrete("b", 2), pgm.Real("x"), pgm.Real("u")
    factors = [
        pgm.conditional(a, pgm.Table([0.8, 0.15, 0.05])),
        pgm.conditional(b, pgm.Table([0.9, 0.1])),
        pgm.conditional(x, pgm.LinearGaussian([0, 60, -45], None, [1, 1, 1]), switch=[a]),
        pgm.conditional(u, pgm.LinearGaussian([0, 35], [1, 1], [1, 1]), switch=[b], inputs=[x]),
        pgm.conditional(pgm.Real("y"), pgm.LinearGaussian(0, 1, 900), inputs=[u]),
    ]
    model, seen = pgm.Model(pgm.Graph(factors)), {"y": reading}
    post, exact = pgm.Quadrature(model).query(seen), pgm.JunctionTree(model).query(seen)
    assert post.log_evidence == pytest.approx(exact.log_evidence, abs=1e-6)
    np.testing.assert_allclose(post["a", "b"], exact["a", "b"], atol=1e-6)
    np.testing.assert_allclose(post["u"].sd, exact["u"].sd, rtol=1e-5)
