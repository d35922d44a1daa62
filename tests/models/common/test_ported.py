"""Scripts written for hmmlearn and scikit-learn run after a change of import."""

import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import sparse
from sklearn import base, decomposition, exceptions, mixture, neighbors

import pgm
import pgm_models

peer = pytest.importorskip("hmmlearn.hmm")
pytestmark = pytest.mark.filterwarnings("error::pgm.PgmWarning")

X = np.random.default_rng(0).normal(np.tile(np.repeat([0, 4], [12, 8]), 4)[:, None], 1, (80, 2))
FORMS = ["diag", "spherical", "tied", "full"]
CHAIN = {"startprob_": [0.6, 0.4], "transmat_": [[0.8, 0.2], [0.3, 0.7]]}
SPREADS = {"diag": np.ones((2, 2)), "spherical": np.ones(2), "tied": np.eye(2)}
SPREADS["full"] = np.stack([np.eye(2)] * 2)


def both(name, values, data=X, **options):
    """Ours and hmmlearn's, fitted from the same values."""
    options = {"n_iter": 3, "tol": -np.inf, "init_params": ""} | options
    models = [getattr(package, name)(2, **options) for package in (pgm_models, peer)]
    for model in models:
        for attribute, value in (CHAIN | values).items():
            setattr(model, attribute, np.array(value, dtype=float))
        model.fit(data, [30, 50])
    return models


def gaussians(form, **options):
    values = {"means_": [[0, 1], [3, 3]], "covars_": SPREADS[form]}
    return both("GaussianHMM", values, covariance_type=form, **{"covars_prior": 0} | options)


@pytest.mark.parametrize("form", FORMS)
def test_priors_update_as_in_hmmlearn(form):
    priors = {"covars_prior": 2.0, "covars_weight": 6, "startprob_prior": 3.0}
    ours, theirs = gaussians(form, transmat_prior=1 + 9 * np.eye(2), **priors)
    assert ours.score(X) == approx(theirs.score(X), rel=1e-10)
    assert_allclose(ours.transmat_, theirs.transmat_)


@pytest.mark.parametrize("form", ["diag", "spherical"])
def test_a_prior_on_the_means_ends_where_hmmlearns_does(form, tmp_path):
    ours, theirs = gaussians(form, means_prior=2.0, means_weight=5, n_iter=200, tol=1e-9)
    theirs.set_params(tol=-np.inf, n_iter=50).fit(X, [30, 50])
    assert_allclose(ours.means_, theirs.means_, atol=1e-3)
    assert ours.score(X) == approx(theirs.score(X), abs=0.02)
    pgm.write(ours.model_, tmp_path / "model.pgm")


@pytest.mark.parametrize("form", FORMS)
def test_the_priors_of_mixture_emissions(form):
    spread = SPREADS[form]
    values = {"weights_": [[0.5, 0.5]] * 2, "covars_": [spread] * 2}
    values["means_"] = [[[0, 1], [1, 0]], [[3, 4], [4, 3]]]
    scale = np.eye(2) if form in ("tied", "full") else 2.0
    priors = {"covars_prior": scale, "covars_weight": 3.0, "weights_prior": 4.0}
    ours, theirs = both("GMMHMM", values, n_mix=2, covariance_type=form, params="stcw", **priors)
    assert_allclose(ours.covars_, theirs.covars_)
    assert_allclose(ours.weights_, theirs.weights_)


@pytest.mark.parametrize("params", ["mc", "st", "tm", ""])
def test_params_and_a_second_fit_are_hmmlearns(params):
    ours, theirs = (model.fit(X) for model in gaussians("diag", params=params))
    for name in ("startprob_", "transmat_", "means_", "covars_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-10)
    assert ours.monitor_.iter == theirs.monitor_.iter
    assert_allclose(ours.monitor_.history, theirs.monitor_.history)


def test_a_prior_keeps_the_zeros_of_a_left_to_right_chain():
    values = {"transmat_": [[0.9, 0.1], [0, 1]], "emissionprob_": [[0.7, 0.3], [0.2, 0.8]]}
    priors = {"transmat_prior": 3.0, "emissionprob_prior": 2.0}
    ours, theirs = both("CategoricalHMM", values, 1 * (X[:, :1] > 2), **priors)
    assert_allclose(ours.transmat_, theirs.transmat_)
    assert_allclose(ours.emissionprob_, theirs.emissionprob_)
    assert (ours.n_features, base.clone(ours).n_features) == (2, None)


def test_a_prior_on_rates_adds_events_and_steps():
    hmm = pgm_models.PoissonHMM(lambdas_prior=6, lambdas_weight=2).fit([[1], [2], [6]])
    assert hmm.lambdas_.item() == approx(15 / 5)


def test_min_covar_is_a_floor():
    with pytest.warns(pgm.PgmWarning, match="at its floor"):
        hmm = pgm_models.GaussianHMM(2, min_covar=2.0, random_state=0).fit(X * [1, 10])
    assert hmm.covars_[:, 0, 0] == approx(2)
    assert hmm.covars_[:, 1, 1].max() < 200


def test_decoding_and_sampling():
    ours, theirs = gaussians("diag", algorithm="map")
    assert ours.decode(X)[0] == approx(theirs.decode(X)[0])
    assert ours.decode(X, [30, 50], "viterbi")[0] == approx(
        theirs.decode(X, [30, 50], "viterbi")[0]
    )
    assert [ours.sample(3, currstate=state)[1][0] for state in (0, 1)] == [0, 1]
    assert ours.n_features == 2


def test_init_params_says_when_it_drops_a_value():
    hmm = pgm_models.GaussianHMM(2, init_params="stmc", params="mc", random_state=0)
    hmm.means_ = [[50, 50], [60, 60]]
    with pytest.warns(pgm.PgmWarning, match="`means_` was assigned"):
        assert hmm.fit(X).means_.max() < 5


@pytest.mark.parametrize("form", FORMS)
def test_attributes_copy_between_estimators(form):
    for old in gaussians(form):
        new = pgm_models.GaussianHMM(2, form)
        for name in ("startprob_", "transmat_", "means_", "covars_"):
            setattr(new, name, getattr(old, name))
        assert new.score(X) == approx(old.score(X))
    old = mixture.GaussianMixture(2, covariance_type=form, random_state=0).fit(X)
    new = pgm_models.GaussianMixture(2, covariance_type=form)
    new.weights_, new.means_ = old.weights_, old.means_
    new.precisions_cholesky_ = old.precisions_cholesky_
    assert_allclose(new.score_samples(X), old.score_samples(X))
    assert_allclose(new.precisions_cholesky_, old.precisions_cholesky_, atol=1e-12)


def test_edits_in_place_take_effect():
    models = gaussians("full")
    for model in models:
        means = model.means_
        model.score(X)
        means[0] += 1
        model.transmat_[0, 1] = 0
        model.transmat_ /= model.transmat_.sum(axis=1, keepdims=True)
        model.score(X)
        means[1] -= 1
    ours, theirs = models
    for same in (pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours), ours):
        assert same.score(X) == approx(theirs.score(X))
    ours.transmat_[0, 0] = 5
    with pytest.raises(pgm.ModelError, match="sums to 5"):
        ours.score(X)


def test_an_edit_that_the_form_cannot_hold_is_refused():
    hmm = gaussians("diag")[0]
    hmm.covars_[0] += 1
    with pytest.raises(pgm.ModelError, match="correlations"):
        hmm.predict(X)


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (pgm_models.GaussianMixture(), "precisions_"),
        (pgm_models.GaussianClassifier("diag"), "covariances_"),
        (pgm_models.MixtureOfExperts(1), "experts_"),
        (pgm_models.RBFNetwork(2), "widths_"),
    ],
)
def test_a_computed_attribute_refuses_edits(estimator, name):
    value = getattr(estimator.fit(X, X[:, 0] > 1), name)
    with pytest.raises(ValueError, match=r"read-only|would be lost"):
        value[0] = value[-1]


@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "softmax"])
def test_coefficients_copy_and_take_edits(family):
    y = np.sin(9 * X[:, 0]) + X[:, 1] > 2
    old, new = (pgm_models.GLM(family).fit(X, own) for own in (y, ~y))
    new.coef_, new.intercept_ = old.coef_, old.intercept_
    assert_allclose(new.log_likelihoods(X, y), old.log_likelihoods(X, y))
    new.coef_[...] = 0
    assert np.ptp(1.0 * new.predict(X)) == 0


def test_a_networks_layers_copy_and_take_edits():
    old, new = (pgm_models.MLPRegressor(2, alpha=1.0).fit(X * s + s, X[:, 0]) for s in (1, 3))
    new.intercepts_, new.coefs_ = old.intercepts_, old.coefs_
    assert_allclose(new.predict(X), old.predict(X))
    new.coefs_[1] = np.zeros((2, 1))
    new.intercepts_[1][0] = 7
    assert_allclose(new.predict(X), 7)


@pytest.mark.parametrize("kind", [pgm_models.BernoulliClassifier, pgm_models.DecisionTree])
def test_sparse_input(kind):
    bits, y = 1.0 * (X > 1), X[:, 0] > 2
    dense, thin = (kind().fit(x, y).predict(x) for x in (bits, sparse.csr_array(bits)))
    assert_allclose(thin, dense)
    with pytest.raises(pgm.DataError, match="over the limit"):
        kind().fit(sparse.csr_array((80, 10**8)), y)


@pytest.mark.parametrize("form", FORMS)
def test_reg_covar_ends_where_scikit_learns_does(form):
    options = {"covariance_type": form, "reg_covar": 0.5, "tol": 1e-10, "max_iter": 500}
    options |= {"means_init": [[0, 1], [3, 3]], "precisions_init": SPREADS[form]}
    ours, theirs = (p.GaussianMixture(2, **options).fit(X) for p in (pgm_models, mixture))
    assert_allclose(ours.covariances_, theirs.covariances_, atol=1e-4)
    assert ours.lower_bound_ == approx(theirs.lower_bound_, abs=1e-5)


def test_a_warm_start_goes_on():
    options = {"means_init": [[1, 1], [2, 2]], "tol": 0, "random_state": 0}
    steps = pgm_models.GaussianMixture(2, max_iter=1, warm_start=True, **options).fit(X).fit(X)
    whole = pgm_models.GaussianMixture(2, max_iter=2, **options).fit(X)
    assert_allclose(steps.means_, whole.means_)


def test_scikit_learns_warning_filter_applies():
    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
        assert not pgm_models.GaussianMixture(5, max_iter=1, n_jobs=-2).fit(X).converged_


@pytest.mark.parametrize("rule", ["scott", "silverman"])
def test_bandwidth_rules(rule):
    ours, theirs = (
        p.KernelDensity(bandwidth=rule, kernel="gaussian").fit(X, sample_weight=X[:, 0] ** 2)
        for p in (pgm_models, neighbors)
    )
    assert_allclose(ours.score_samples(X), theirs.score_samples(X))


@pytest.mark.parametrize("share", [0.5, 0.95])
def test_pca_keeps_a_share_of_the_variance(share):
    wide = np.column_stack([X, X**2 / 4, np.sin(X)])
    ours, theirs = (p.PCA(share, svd_solver="full").fit(wide) for p in (pgm_models, decomposition))
    for name in ("n_components_", "components_", "singular_values_", "noise_variance_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-10)
    assert_allclose(ours.score_samples(wide), theirs.score_samples(wide))
    assert_allclose(ours.get_covariance(), theirs.get_covariance())


@pytest.mark.parametrize("rotation", ["varimax", "quartimax"])
def test_rotated_factors(rotation):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 2)) @ [[2, 2, 2, 1, 0, 1], [0, 1, 0, 2, 2, 2]] + rng.normal(
        size=(300, 6)
    )
    ours = pgm_models.FactorAnalysis(2, rotation=rotation).fit(rows)
    theirs = decomposition.FactorAnalysis(2, rotation=rotation, tol=1e-7).fit(rows)
    assert_allclose(*(np.sort(abs(m.components_), axis=0) for m in (ours, theirs)), atol=0.01)


@pytest.mark.parametrize("names", [["growth", "prices"], ["x", "y"]])
@pytest.mark.parametrize("kind", [pgm_models.GaussianHMM, pgm_models.GaussianMixture])
def test_the_model_keeps_the_column_names(kind, names):
    frame = pd.DataFrame(X, columns=names)
    fitted = kind(2, random_state=0).fit(frame)
    total = pgm.JunctionTree(fitted.model_).log_likelihoods(frame[names[::-1]]).sum()
    assert total == approx(fitted.log_likelihood(frame))
    assert fitted.sample(3)[0].shape == (3, 2)
    series = kind(2, random_state=0).fit(frame[names[0]])
    assert series.score(frame[names[0]]) == approx(series.score(frame[names[:1]]))


def test_a_column_may_have_the_name_of_a_variable():
    frame = pd.DataFrame(X, columns=["y", "z"])
    for kind in (pgm_models.GaussianMixture, pgm_models.GaussianClassifier, pgm_models.GLM):
        named, plain = (kind().fit(x, X[:, 0] > 1).score(x, X[:, 0] > 1) for x in (frame, X))
        assert named == approx(plain)
