"""Rows and arguments that an estimator could misread."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import pgm
import pgm_models

RNG = np.random.default_rng(4)
X = RNG.normal(size=(60, 3)) + RNG.normal(size=(60, 1))
Y = X[:, 0] + RNG.normal(size=60)


def test_one_step_sequences_given_by_position():
    ones = [1] * len(X)
    hmm = pgm_models.GaussianHMM(2, max_iter=5, tol=0, random_state=0).fit(X, ones)
    variances = np.diagonal(hmm.covars_, axis1=1, axis2=2)
    mixture = pgm_models.gaussian_mixture(
        2, 3, "diag", weights=hmm.startprob_, means=hmm.means_, covariances=variances
    )
    expected = pgm.JunctionTree(pgm.Model(mixture)).log_likelihoods({"y": X}).sum()
    assert hmm.history_[-1] == pytest.approx(expected)
    assert hmm.score(X, ones) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["ProbabilisticPCA", "FactorAnalysis", "CCA"])
def test_a_row_of_no_weight_may_hold_anything(kind):
    junk = np.vstack([np.full(3, -1e18), X[1:]])
    weighted = getattr(pgm_models, kind)(1).fit(junk, Y, sample_weight=np.arange(60) > 0)
    dropped = getattr(pgm_models, kind)(1).fit(X[1:], Y[1:])
    np.testing.assert_allclose(weighted.history_[[0, -1]], dropped.history_[[0, -1]])


@pytest.mark.parametrize("value", ["tall", np.nan, np.inf, [1, 2]])
def test_a_condition_must_be_a_number(value):
    with pytest.raises(pgm.DataError, match="for the column 1"):
        pgm_models.GaussianMixture().fit(X).condition({1: value})


def test_a_mixture_classifier_warns_once_in_its_own_names():
    classifier = pgm_models.MixtureClassifier(1, random_state=0)
    with pytest.warns(pgm.PgmWarning, match=r"'x\.covariance'") as caught:
        classifier.fit(np.column_stack([X, np.ones(60)]), Y > 0)
    assert len(caught) == 1


def test_wake_sleep_names_the_method_that_takes_gaps():
    with pytest.raises(pgm.DataError, match=r"Column 1, row 0.*mean-field"):
        pgm_models.SigmoidBeliefNet((2,)).fit([[0, np.nan], [1, 1]])


def test_the_logistic_unit_of_a_classifier_far_from_zero():
    far = X + 1.7e9
    lda = pgm_models.GaussianClassifier("tied").fit(far, Y > 0)
    unit = pgm.JunctionTree(pgm_models.reductions.classifier_to_logistic(lda.model_))
    np.testing.assert_allclose(unit.query_cases({"x": far})["y"], lda.predict_proba(far), atol=1e-5)
    qda = pgm_models.GaussianClassifier("full").fit(far, Y > 0)
    with pytest.warns(pgm.PgmWarning, match="'x' lies so far from zero"):
        pgm_models.reductions.classifier_to_logistic(qda.model_)


def test_a_network_with_no_decay_warns_of_separable_classes():
    with pytest.warns(pgm.ConvergenceWarning, match="separable"):
        network = pgm_models.MLPClassifier((2,), alpha=0, random_state=0).fit(X, X[:, 0] > 0)
    assert np.isfinite(network.coefs_[1]).all()


@pytest.fixture
def ctrl_c(monkeypatch):
    def press(fit):
        if fit.n_iter == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(pgm, "em", partial(pgm.em, callback=press))


@pytest.mark.parametrize(
    ("estimator", "data"),
    [
        (pgm_models.BoltzmannMachine(1), (X > 0,)),
        (pgm_models.RestrictedBoltzmannMachine(2), (X > 0,)),
        (pgm_models.SigmoidBeliefNet((2,), method="exact"), (X > 0,)),
        (pgm_models.MixtureOfExperts(), (X, Y)),
    ],
)
def test_ctrl_c_keeps_the_last_iteration(ctrl_c, estimator, data):
    with pytest.raises(pgm.learn.Interrupted):
        estimator.set_params(tol=0, random_state=0).fit(*data)
    assert estimator.n_iter_ == 2
    assert estimator.log_likelihood(*data) == pytest.approx(estimator.history_[-1])


def test_ctrl_c_offers_no_single_class_as_the_classifier(ctrl_c):
    with pytest.raises(KeyboardInterrupt) as caught:
        pgm_models.MixtureClassifier(tol=0, random_state=0).fit(X, Y > 0)
    assert not hasattr(caught.value, "fit")


@pytest.mark.parametrize("kind", ["GaussianMixture", "PCA", "GaussianHMM", "KernelDensity", "GLM"])
def test_a_fit_that_fails_leaves_the_last_one(kind):
    frame = pd.DataFrame(X * [1, 2, 3], columns=list("abc"))
    y = Y if kind == "GLM" else None
    estimator = getattr(pgm_models, kind)().fit(frame, y)
    before = estimator.score(frame, y)
    with pytest.raises(pgm.DataError):
        estimator.fit(frame[list("cba")].assign(b=np.inf), y)
    assert estimator.score(frame, y) == before


@pytest.mark.parametrize("total", [1 - 1e-12, 1 + 1e-12])
def test_a_default_prior_under_weights_that_sum_to_one(total):
    mixture = pgm_models.BayesianGaussianMixture().fit(X, sample_weight=np.full(60, total / 60))
    np.testing.assert_allclose(mixture.covariance_prior_, np.cov(X.T, ddof=0), rtol=1e-5)


@pytest.mark.parametrize(("family", "link"), [("gamma", "inverse"), ("poisson", "identity")])
def test_a_row_of_no_weight_may_have_no_valid_mean(family, link):
    x, y = np.vstack([X, np.full(3, 1e6), np.full(3, -1e6)]), np.append(20 + Y, [1, 1])
    weighted = pgm_models.GLM(family, link).fit(x, y, np.arange(62) < 60)
    dropped = pgm_models.GLM(family, link).fit(X, y[:60])
    np.testing.assert_allclose(weighted.standard_errors_, dropped.standard_errors_, rtol=1e-5)


@pytest.mark.parametrize("kind", ["FactorAnalysis", "ProbabilisticPCA"])
@pytest.mark.parametrize("factors", [2, 3])
def test_spare_factors_count_as_a_free_gaussian(kind, factors):
    free = pgm_models.GaussianMixture().fit(X)
    assert getattr(pgm_models, kind)(factors).fit(X).bic(X) == pytest.approx(free.bic(X))


def test_a_warning_names_the_callers_line():
    frame = pd.DataFrame(X[:, [0, 0, 1]], columns=list("abc"))
    with pytest.warns(pgm.PgmWarning) as caught:
        pgm_models.GLM().fit(frame, Y).score(X, Y)
        pgm_models.Committee(n_members=1).fit(frame, Y)
        pgm_models.PCA(1).fit(frame).transform(X)
    assert [warning.filename for warning in caught] == [__file__] * 4


def test_two_codes_on_one_side_of_the_threshold():
    answers = np.column_stack([X[:, 1] > 0, 1 + (X[:, 0] > 0)])
    with pytest.warns(pgm.PgmWarning, match="Column 1 has only 1 and 2") as caught:
        pgm_models.BernoulliClassifier().fit(answers, Y > 0).predict(answers)
    assert len(caught) == 1
