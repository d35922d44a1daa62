import numpy as np
import pytest
from sklearn import mixture
from sklearn.utils.estimator_checks import parametrize_with_checks

import pgm
from pgm_models import BayesianGaussianMixture, bayesian_hmm

RNG = np.random.default_rng(0)
LABELS = np.repeat([0, 1, 2], [150, 100, 50])
X = RNG.normal(size=(300, 2)) + np.array([[0, 0], [7, 0], [0, 7]])[LABELS]


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_its_posterior_is_scikit_learns(kind):
    options = {"covariance_type": kind, "reg_covar": 0, "tol": 1e-10, "random_state": 0}
    options |= {"n_components": 3, "weight_concentration_prior_type": "dirichlet_distribution"}
    ours = BayesianGaussianMixture(**options).fit(X)
    theirs = mixture.BayesianGaussianMixture(**options).fit(X)
    names = "weights means covariances precisions precisions_cholesky mean_precision"
    for name in [*names.split(), "degrees_of_freedom", "weight_concentration"]:
        found, wanted = (getattr(m, f"{name}_")[m.weights_.argsort()] for m in (ours, theirs))
        np.testing.assert_allclose(found, wanted, 1e-3, 1e-4, err_msg=name)
    np.testing.assert_allclose(ours.covariance_prior_, theirs.covariance_prior_, 1e-5)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical", "tied"])
def test_spare_components_are_switched_off_in_any_units(kind):
    x = X * 1e-5 + 3
    x[::17, 0] = np.nan
    model = BayesianGaussianMixture(8, covariance_type=kind, random_state=0).fit(x)
    np.testing.assert_allclose(np.sort(model.weights_)[-3:], [1 / 6, 1 / 3, 1 / 2], atol=0.03)
    assert len(model.weight_concentration_[1]) == 8
    assert np.diff(model.history_).min() > -1e-6


def test_distinct_clusters_are_not_merged_for_the_sake_of_a_wide_prior():
    rng = np.random.default_rng(0)
    labels = rng.integers(5, size=500)
    x = rng.normal(size=(500, 2)) + 6 * rng.normal(size=(5, 2))[labels]
    assert (BayesianGaussianMixture(10, random_state=0).fit(x).weights_ > 0.02).sum() == 5


@pytest.mark.parametrize("seed", range(3))
def test_a_bayesian_hmm_enters_only_the_states_that_it_needs(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(np.repeat(rng.integers(3, size=40), 10) - 1.0, 0.25)
    fit = pgm.variational_bayes(bayesian_hmm(7), {"y": y}, n_init=1, rng=seed)
    visits = fit.posterior["y.mean"].parameters["strength"]
    assert np.count_nonzero(visits > 2) == 3


@pytest.mark.filterwarnings("ignore::pgm.PgmWarning")
@parametrize_with_checks([BayesianGaussianMixture(max_iter=5)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)
