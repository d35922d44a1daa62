"""Published and independently computed fits, reached with default settings and restarts."""

import numpy as np
import pytest

import pgm
import pgm_models
from em_support import assert_matches, reference

pytestmark = pytest.mark.filterwarnings("error::pgm.PgmWarning")


@pytest.mark.parametrize(("name", "components"), [("faithful_gmm2", 2), ("iris_gmm3", 3)])
def test_gaussian_mixtures(reference_data, name, components):
    values, tolerance, frame = reference(reference_data, name)
    X = frame.select_dtypes("number")
    fitted = pgm_models.GaussianMixture(components, n_init=20, random_state=0).fit(X)
    order = np.argsort(fitted.means_[:, 0])
    assert fitted.log_likelihood(X) == pytest.approx(values["loglik"], abs=tolerance["loglik_abs"])
    for part in ("weights", "means", "covariances"):
        assert_matches(getattr(fitted, f"{part}_")[order], values[part], tolerance)


def test_one_gaussian_with_missing_cells(reference_data):
    values, tolerance, frame = reference(reference_data, "airquality_mvn_missing")
    X = frame.iloc[:, :4]
    fitted = pgm_models.GaussianMixture(1, random_state=0).fit(X)
    assert fitted.log_likelihood(X) == pytest.approx(values["loglik"], abs=tolerance["loglik_abs"])
    assert_matches(fitted.means_, values["mean"], tolerance)
    assert_matches(fitted.covariances_, values["covariance"], tolerance)
    assert_matches(fitted.impute(X)[4, :2], values["row4"]["mean"], tolerance)
    rest = fitted.condition({"Wind": X.Wind[4], "Temp": X.Temp[4]})
    assert_matches(rest.covariances_, values["row4"]["covariance"], tolerance)


@pytest.mark.parametrize("name", ["carcinoma_lca2", "carcinoma_lca3", "house_votes_lca2"])
def test_latent_classes(reference_data, name):
    values, tolerance, frame = reference(reference_data, name)
    X = frame[list(values["probabilities"])]
    fitted = pgm_models.LatentClass(int(name[-1]), n_init=5, random_state=0).fit(X)
    order = np.argsort(-fitted.weights_)
    assert fitted.log_likelihood(X) == pytest.approx(values["loglik"], abs=tolerance["loglik_abs"])
    assert_matches(fitted.weights_[order], values["weights"], tolerance)
    for item, expected in values["probabilities"].items():
        assert_matches(fitted.probabilities_[item][order], expected, tolerance)


def assert_chain_matches(fitted, X, order, values, tolerance):
    assert fitted.log_likelihood(X) == pytest.approx(values["loglik"], abs=tolerance["loglik_abs"])
    assert_matches(fitted.transmat_[np.ix_(order, order)], values["transition"], tolerance)
    if "initial" in values:
        assert_matches(fitted.startprob_[order], values["initial"], tolerance)


@pytest.mark.parametrize("states", [2, 3])
def test_earthquakes(reference_data, states):
    values, tolerance, frame = reference(reference_data, f"earthquakes_poisson_hmm{states}")
    X = frame[["count"]]
    fitted = pgm_models.PoissonHMM(states, n_init=5, random_state=0).fit(X)
    order = np.argsort(fitted.lambdas_[:, 0])
    assert_chain_matches(fitted, X, order, values, tolerance)
    assert_matches(fitted.lambdas_[order], values["rates"], tolerance)
    assert "".join(map(str, np.argsort(order)[fitted.predict(X)])) == values["viterbi"]

    trace = values["em_trace"]
    start = pgm_models.poisson_hmm(
        states,
        start=np.ones(states) / states,
        transitions=trace["transition"],
        rates=trace["rates"],
    )
    fit = pgm.em(start, {"y": X}, max_iter=2, tol=0)
    np.testing.assert_allclose(fit.history, trace["loglik"], atol=tolerance["em_trace_abs"], rtol=0)


@pytest.mark.parametrize(("states", "published"), [(2, -342.31827), (3, -329.46028)])
def test_earthquakes_with_a_stationary_start(reference_data, states, published):
    X = reference(reference_data, "earthquakes_poisson_hmm2")[2][["count"]]
    hmm = pgm_models.PoissonHMM(states, startprob_init="stationary", n_init=2, random_state=0)
    assert hmm.fit(X).log_likelihood(X) == pytest.approx(published, abs=1e-4)
    assert hmm.n_parameters_ == states**2


def test_geyser(reference_data):
    values, tolerance, frame = reference(reference_data, "geyser_gaussian_hmm2")
    X = frame[["waiting"]]
    fitted = pgm_models.GaussianHMM(2, n_init=5, random_state=0).fit(X)
    order = np.argsort(fitted.means_[:, 0])
    assert_chain_matches(fitted, X, order, values, tolerance)
    assert_matches(fitted.means_[order], values["means"], tolerance)
    assert_matches(fitted.covars_[order], values["variances"], tolerance)


@pytest.mark.parametrize(("name", "start"), [("free_initial", None), ("stationary", "stationary")])
def test_hamilton_switching_mean(reference_data, name, start):
    values, tolerance, frame = reference(reference_data, f"hamilton_switching_mean_{name}")
    X = frame[["growth"]]
    fitted = pgm_models.GaussianHMM(2, "tied", startprob_init=start, n_init=5, random_state=0).fit(
        X
    )
    order = np.argsort(fitted.means_[:, 0])
    assert_chain_matches(fitted, X, order, values, tolerance)
    assert_matches(fitted.means_[order], values["means"], tolerance)
    assert_matches(fitted.covars_[0], values["variance"], tolerance)


def test_hamilton_smoothed_states(reference_data):
    values, tolerance, frame = reference(reference_data, "hamilton_switching_mean_stationary")
    graph = pgm_models.gaussian_hmm(
        2, 1, "tied", start="stationary", transitions=values["transition"],
        means=values["means"], covariances=values["variance"],
    )  # fmt: skip
    posterior = pgm.JunctionTree(pgm.Model(graph)).query_sequence({"y": frame.growth})
    assert posterior.log_evidence == pytest.approx(values["loglik"], abs=tolerance["loglik_abs"])
    np.testing.assert_allclose(
        posterior["z"][:, 0], values["smoothed_low_state"], atol=tolerance["smoothed_abs"], rtol=0
    )


def test_hamilton_autoregression(reference_data):
    values, tolerance, frame = reference(reference_data, "hamilton_switching_mean_ar4")
    z, y = pgm.Discrete("z", 2), pgm.Real("y")
    means = np.array(values["means"])[np.indices((2,) * 5)]
    intercepts = means[0] - np.tensordot(values["ar"], means[1:], 1)
    shared = [pgm.Parameter(values[name], by=[]) for name in ("ar", "variance")]
    factors = [
        pgm.conditional(z, pgm.Table(values["transition"]), switch=[z.prev]),
        pgm.conditional(
            y,
            pgm.LinearGaussian(intercepts, *shared),
            switch=[z.lagged(lag) for lag in range(5)],
            inputs=[y.lagged(lag) for lag in range(1, 5)],
        ),
    ]
    model = pgm.Model(pgm.Graph(factors, initial=[pgm.stationary(z), pgm.diffuse(y)]))
    found = pgm.JunctionTree(model).query_sequence({"y": frame.growth}).log_evidence
    assert found == pytest.approx(values["loglik"], abs=tolerance["loglik_abs"])
