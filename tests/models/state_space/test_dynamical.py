"""Linear dynamical systems against the Nile's published fits and simulated truth."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.utils.estimator_checks import check_estimator

import pgm
from em_support import assert_rises, reference, with_gaps
from pgm_models import LinearDynamicalSystem, linear_dynamical_system

ONE, ZERO = pgm.Parameter(1, frozen=True), pgm.Parameter(0, frozen=True)
LOCAL_LEVEL = {"transition": ONE, "emission": ONE, "offset": ZERO}
TRUTH = {
    "transition": [[0.85, 0.3, 1.0], [-0.3, 0.85, 0.0]],
    "transition_covariance": 0.3,
    "emission": [[1, 0, 0], [0.5, 1, -1], [-1, 1, 0]],
    "emission_covariance": 0.5,
    "offset": [1, 2, 3],
}
MODEL = pgm.Model(linear_dynamical_system(2, 3, 1, start=([0, 0], 1), **TRUTH))
U = np.random.default_rng(0).normal(size=(400, 1))
X = pgm.sample(MODEL, 1, rng=0, given={"u": U}, steps=400)["y"].reshape(400, 3)


def assert_level_fit(flow, start, expected, loglik, margins):
    fitted = LinearDynamicalSystem(start=start, random_state=0, **LOCAL_LEVEL).fit(flow)
    assert fitted.log_likelihood(flow) == pytest.approx(loglik, abs=margins[0])
    found = fitted.emission_covariance_.item(), fitted.transition_covariance_.item()
    variances = expected["observation_variance"], expected["level_variance"]
    assert found == pytest.approx(variances, rel=margins[1])


def test_nile_from_a_diffuse_start(reference_data):
    expected, tolerance, frame = reference(reference_data, "nile_local_level_diffuse_mle")
    margins = tolerance["loglik_abs"], tolerance["parameters_rel"]
    assert_level_fit(frame[["flow"]], "diffuse", expected, expected["loglik_given_first"], margins)


@pytest.mark.parametrize("name", ["nile_local_level_proper_prior", "nile_local_level_gaps"])
def test_nile_from_a_fixed_start(reference_data, name):
    expected, tolerance, frame = reference(reference_data, name)
    flow = frame[["flow"]].to_numpy(dtype=float, copy=True)
    if name.endswith("gaps"):
        flow[frame["year"].between(1891, 1910) | frame["year"].between(1931, 1950)] = np.nan
    margins = tolerance["mle_loglik_abs"], tolerance["mle_parameters_rel"]
    assert_level_fit(flow, (0, 1e7), expected["mle"], expected["mle"]["loglik"], margins)
    fixed = expected["at_fixed"]
    noises = {"transition_covariance": 1469.1, "emission_covariance": 15099}
    graph = linear_dynamical_system(1, 1, start=(0, 1e7), **LOCAL_LEVEL, **noises)
    engine = pgm.JunctionTree(pgm.Model(graph))
    for kind, run in [("filtered", engine.filter_sequence), ("smoothed", engine.query_sequence)]:
        steps, margin = run({"y": flow}), tolerance["at_fixed_states_rel"]
        assert steps.log_evidence == pytest.approx(
            fixed["loglik"], abs=tolerance["at_fixed_loglik_abs"]
        )
        np.testing.assert_allclose(steps["x"].mean[:, 0], fixed[f"{kind}_mean"], rtol=margin)
        np.testing.assert_allclose(
            steps["x"].variance[:, 0], fixed[f"{kind}_variance"], rtol=margin
        )


@pytest.fixture(scope="module")
def fitted():
    return LinearDynamicalSystem(2, random_state=0, tol=1e-4).fit(with_gaps(X, 0.05), inputs=U)


def test_the_dynamics_are_recovered(fitted):
    assert_rises(fitted.history_)
    truth = pgm.JunctionTree(MODEL).log_likelihoods({"y": with_gaps(X, 0.05), "u": U}).sum()
    assert 0 < fitted.log_likelihood(with_gaps(X, 0.05), inputs=U) - truth < fitted.n_parameters_
    poles = np.sort_complex(np.linalg.eigvals(fitted.transition_[:, :2]))
    np.testing.assert_allclose(poles, [0.85 - 0.3j, 0.85 + 0.3j], atol=0.04)
    assert fitted.n_parameters_ == 6 + 3 + 9 + 6 + 3 + 2 - 4


def test_a_forecast_follows_from_the_last_filtered_state(fitted):
    means, covariances = fitted.filter(X, inputs=U)
    smoothed = fitted.smooth(X, inputs=U)
    np.testing.assert_allclose(smoothed[0][-1], means[-1])
    assert smoothed[1].shape == (400, 2, 2)
    mean, covariance, future = means[-1], covariances[-1], [1.0, -2.0, 0.0]
    ahead = fitted.forecast(X, 3, inputs=U, future_inputs=future)
    step, view = fitted.transition_[:, :2], fitted.emission_[:, :2]
    for t, u in enumerate(future):
        mean = fitted.transition_ @ [*mean, u]
        covariance = step @ covariance @ step.T + fitted.transition_covariance_
        np.testing.assert_allclose(ahead[0][t], fitted.offset_ + fitted.emission_ @ [*mean, u])
        np.testing.assert_allclose(
            ahead[1][t], view @ covariance @ view.T + fitted.emission_covariance_
        )


def test_imputation_and_samples(fitted):
    holes = with_gaps(X)
    filled, gaps = fitted.impute(holes, inputs=U), np.isnan(holes)
    np.testing.assert_array_equal(filled[~gaps], X[~gaps])
    assert np.std((filled - X)[gaps]) < 0.5 * X.std()
    assert [part.shape for part in fitted.sample(5, 0, inputs=U[:5])] == [(5, 3), (5, 2)]


@pytest.mark.filterwarnings("ignore::pgm.ConvergenceWarning")
@pytest.mark.parametrize("start", [None, "free", "stationary"])
def test_each_start_climbs(start):
    estimator = LinearDynamicalSystem(2, start=start, max_iter=15, n_init=1, random_state=0)
    history = estimator.fit(X, lengths=[150, 1, 200, 49]).history_
    assert_rises(history)
    assert history[-1] > history[0]


@pytest.mark.parametrize(("scale", "shift"), [(1e-4, 0), (1, 1.7e9)])
def test_units_do_not_matter(scale, shift):
    plain, moved = (
        LinearDynamicalSystem(2, max_iter=10, tol=0, random_state=0).fit(data)
        for data in (X, scale * X + shift)
    )
    np.testing.assert_allclose(moved.transition_, plain.transition_, atol=1e-5)
    assert moved.history_[-1] + X.size * np.log(scale) == pytest.approx(
        plain.history_[-1], abs=1e-3
    )


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    check_estimator(LinearDynamicalSystem(max_iter=3, n_init=1))


def test_bad_input_is_named(fitted):
    for call, words in [
        (lambda: fitted.smooth(X), "input 'u' is not given"),
        (lambda: fitted.smooth(X, inputs=U[1:]), "`inputs` has shape"),
        (lambda: fitted.forecast(X, 2, inputs=U), "future_inputs"),
        (lambda: LinearDynamicalSystem(start="flat").fit(X), "`start` is"),
        (lambda: LinearDynamicalSystem(start="diffuse").fit(X), "no maximum"),
        (lambda: LinearDynamicalSystem().fit(X, lengths=[3]), "add up to 3"),
    ]:
        with pytest.raises(pgm.PgmError, match=words):
            call()


@pytest.mark.parametrize(("persistence", "mean"), [(0.8, 0), (1, 3)])
def test_the_origin_of_the_inputs_does_not_matter(persistence, mean):
    rng = np.random.default_rng(1)
    u, x = rng.normal(mean, size=(80, 1)), np.zeros(80)
    for t in range(1, 80):
        x[t] = persistence * x[t - 1] + u[t, 0] + rng.normal()
    y = np.outer(x, [1, 0.5]) + rng.normal(size=(80, 2))
    scores = [
        LinearDynamicalSystem(random_state=0).fit(y, inputs=moved).score(y, inputs=moved)
        for moved in (u, u - u.mean(), u + 2000)
    ]
    assert scores == pytest.approx([scores[0]] * 3, abs=1e-2)
    # The true system, as one Gaussian over all steps.
    reach = np.tril(persistence ** np.subtract.outer(np.arange(80.0), np.arange(80)))[:, 1:]
    loadings = np.kron(reach, [[1], [0.5]])
    truth = multivariate_normal(loadings @ u[1:, 0], loadings @ loadings.T + np.eye(160))
    assert 0 < scores[0] - truth.logpdf(y.ravel()) < 15
