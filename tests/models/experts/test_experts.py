import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import pgm
from em_support import assert_rises, reference
from pgm_models import GLM, DecisionTree, MixtureOfExperts, mixture_of_experts

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, (300, 2))
KINKED = np.abs(X[:, 0]) * 3 + X[:, 1] + RNG.normal(0, 0.2, 300)
XOR = np.where(X[:, 0] * X[:, 1] + RNG.normal(0, 0.3, 300) > 0, "same", "opposite")


@pytest.mark.parametrize("seed", range(2))
def test_two_experts_reach_the_motorcycle_reference(reference_data, seed):
    expected, _, data = reference(reference_data, "mcycle_moe2")
    motorcycle = data[["times"]], data.accel
    fitted = MixtureOfExperts(branching=(2,), random_state=seed).fit(*motorcycle)
    assert fitted.log_likelihood(*motorcycle) == pytest.approx(expected["loglik"], abs=0.005)
    experts = sorted(fitted.experts_, key=lambda expert: expert["covariance"].item())
    lines = [[expert["mean"].item(), expert["weights"].item()] for expert in experts]
    assert_allclose(lines, expected["experts"], rtol=0.02)
    assert abs(fitted.gates_[0]["weights"].item()) == pytest.approx(expected["gate"][1][1], rel=0.1)
    assert_rises(fitted.history_)


@pytest.mark.parametrize("seed", range(2))
def test_three_experts_reach_the_motorcycle_reference(reference_data, seed):
    expected, _, data = reference(reference_data, "mcycle_moe3")
    motorcycle = data[["times"]], data.accel
    total = MixtureOfExperts((3,), random_state=seed).fit(*motorcycle).log_likelihood(*motorcycle)
    assert expected["best_finite_optimum"]["loglik"] - 0.01 < total
    assert total < expected["best_loglik_found"] + 0.01


def test_a_ragged_tree_has_the_density_of_the_formula():
    gates = [pgm.Softmax([0.3], [[1.5]]), pgm.Softmax([-1.0], [[2.0]])]
    experts = [pgm.LinearGaussian([k], [[k - 1.0]], [[0.5 + k]]) for k in range(3)]
    model = pgm.Model(mixture_of_experts(1, [None, [None, None]], expert=experts, gate=gates))
    x, y = X.T
    top, low = expit(0.3 + 1.5 * x), expit(2 * x - 1)
    shares = [1 - top, top * (1 - low), top * low]
    density = sum(
        share * stats.norm.pdf(y, k + (k - 1) * x, np.sqrt(0.5 + k))
        for k, share in enumerate(shares)
    )
    assert_allclose(pgm.JunctionTree(model).log_likelihoods({"x": x, "y": y}), np.log(density))


def test_a_many_valued_inverse_is_right_where_the_mean_is_wrong():
    rng = np.random.default_rng(1)
    cause = rng.uniform(0, 1, 600)

    def forward(t):
        return t + 0.3 * np.sin(2 * np.pi * t)

    effect = (forward(cause) + rng.normal(0, 0.02, 600))[:, None]
    fitted = MixtureOfExperts((3,), n_init=1, tol=1e-2, random_state=0).fit(effect, cause)
    asked = np.linspace(0.42, 0.58, 17)[:, None]
    branch, mean = (
        np.abs(forward(guess) - asked[:, 0]).mean()
        for guess in (fitted.predict_branch(asked), fitted.predict(asked))
    )
    assert branch < min(0.025, mean / 2)
    density = fitted.predict_density([[0.5]], np.linspace(0, 1, 101))[0]
    assert np.sum((density[1:-1] > density[:-2]) & (density[1:-1] > density[2:])) == 3


def test_the_density_the_moments_and_the_draws_agree():
    fitted = MixtureOfExperts((2, 2), n_init=1, tol=1e-2, random_state=0).fit(X, KINKED)
    grid = np.linspace(-15, 20, 1401)
    mass = fitted.predict_density(X[:4], grid) * (grid[1] - grid[0])
    mean, sd = fitted.predict(X[:4], return_std=True)
    assert_allclose([mass.sum(axis=1), mass @ grid], [np.ones(4), mean], atol=1e-6)
    assert_allclose(mass @ grid**2 - mean**2, sd**2, atol=1e-5)
    draws = fitted.sample(np.tile(X[0], (4000, 1)))
    assert abs(draws.mean() - mean[0]) < 4 * sd[0] / np.sqrt(4000)
    posterior = pgm.JunctionTree(fitted.model_).query_cases({"x": X, "y": KINKED})["z0", "z1"]
    assert_allclose(fitted.responsibilities(X, KINKED), posterior.reshape(-1, 4), atol=1e-9)


def test_one_expert_is_a_glm():
    counts = np.random.default_rng(2).poisson(np.exp(X[:, 0]))
    fitted = MixtureOfExperts((), "poisson").fit(X, counts)
    assert_allclose(fitted.predict(X), GLM("poisson").fit(X, counts).predict(X), rtol=1e-6)


def test_linear_experts_solve_exclusive_or():
    fitted = MixtureOfExperts(family="softmax", alpha=0.1, n_init=1, tol=1e-2, random_state=0).fit(
        X, XOR
    )
    assert fitted.score(X, XOR) > 0.85 > 0.7 > GLM("softmax").fit(X, XOR).score(X, XOR)
    assert set(fitted.sample(X)) == {"same", "opposite"}


def test_mlp_experts_follow_two_curves():
    rng = np.random.default_rng(3)
    y = np.sin(2 * X[:, 0]) + 3 * rng.integers(2, size=300) + rng.normal(0, 0.1, 300)
    options = {"alpha": 0.01, "n_init": 1, "tol": 0.05, "random_state": 0}
    fitted = MixtureOfExperts(hidden_layer_sizes=3, **options).fit(X[:, :1], y)
    _, means, _ = fitted.predict_components(X[:, :1])
    assert np.abs(np.sort(means) - np.sin(2 * X[:, :1]) - [0, 3]).mean() < 0.06


def test_a_decision_tree_gives_the_shape_and_the_start():
    tree = DecisionTree(max_leaf_nodes=3)
    fitted = MixtureOfExperts(tree, max_iter=15, tol=0, random_state=0).fit(X, KINKED)
    assert len(fitted.experts_) == 3
    assert fitted.score(X, KINKED) > 0.98 > 0.8 > tree.fit(X, KINKED).score(X, KINKED)


def test_a_search_on_a_sample_ends_in_a_fit_to_all_rows():
    rng = np.random.default_rng(4)
    x = rng.normal(size=(5000, 1))
    y = np.where(x[:, 0] + rng.logistic(size=5000) > 0, 3, -1) * x[:, 0] + rng.normal(0, 0.3, 5000)
    fitted = MixtureOfExperts(n_init=2, tol=1e-3, random_state=0).fit(x, y)
    assert fitted.history_[-1] == pytest.approx(fitted.log_likelihood(x, y))
    assert_allclose(sorted(e["weights"].item() for e in fitted.experts_), [-1, 3], atol=0.03)


def test_units_do_not_matter():
    plain, scaled = (
        MixtureOfExperts(alpha=0.1, n_init=1, random_state=0).fit(X * [unit, 1], KINKED / unit)
        for unit in (1, 1e4)
    )
    assert_allclose(1e4 * scaled.predict(X * [1e4, 1]), plain.predict(X), atol=1e-3)


def test_huge_logits_do_not_overflow():
    fitted = MixtureOfExperts(n_init=1, random_state=0).fit(X, KINKED)
    with warnings.catch_warnings(action="error"):
        assert set(fitted.gate_probabilities([[-1e4, 0], [1e4, 0]]).ravel()) == {0, 1}
        assert np.isfinite(fitted.log_likelihood([[-1e4, 0]], [0.0]))


def test_an_expert_with_no_rows_is_named():
    class Stranded(MixtureOfExperts):
        def _run_em(self, start, frame, **options):
            return super()._run_em(
                start.with_parameters({"y.mean": [[0], [1e6]]}), frame, **options
            )

    with pytest.warns(pgm.PgmWarning, match=r"experts \[1\] are left with no rows"):
        fitted = Stranded(n_init=1, random_state=0).fit(X, KINKED)
    assert_allclose(fitted.predict(X), GLM().fit(X, KINKED).predict(X), atol=1e-3)


@pytest.mark.parametrize(
    ("family", "x", "y", "words"),
    [
        ("bernoulli", X, X[:, 0] > 0, "separable"),
        ("gaussian", X[:, [0, 1, 1]], KINKED, r"\['x1', 'x2'\] are collinear"),
        ("gaussian", X, np.ones(300), "at its floor"),
    ],
)
def test_degenerate_data_give_a_finite_fit_and_a_warning(family, x, y, words):
    with pytest.warns(pgm.PgmWarning, match=words):
        fitted = MixtureOfExperts(family=family, n_init=1, alpha=0, random_state=0).fit(x, y)
    assert np.isfinite(fitted.log_likelihood(x, y))


@pytest.mark.parametrize(
    ("options", "y", "words"),
    [
        ({"branching": (2, 0)}, KINKED, "`branching`"),
        ({"branching": [None, 2]}, KINKED, "nested lists"),
        ({"branching": (2,) * 40}, KINKED, "shallower"),
        ({"branching": (20, 20)}, KINKED, "400 experts"),
        ({"family": "normal"}, KINKED, "`family`"),
        ({"family": "softmax"}, ["a"] * 300, "only one class"),
        ({"n_init": 0}, KINKED, "`n_init`"),
        ({}, XOR, "must hold numbers"),
    ],
)
def test_bad_input_is_named(options, y, words):
    with pytest.raises(pgm.PgmError, match=words):
        MixtureOfExperts(**options).fit(X, y)
