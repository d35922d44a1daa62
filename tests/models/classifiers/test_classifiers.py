import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp
from sklearn.base import clone

import pgm
from em_support import assert_rises, reference
from pgm_models import (
    BernoulliClassifier,
    GaussianClassifier,
    MixtureClassifier,
    bayes_classifier,
    decisions,
)

RNG = np.random.default_rng(0)
CODES = RNG.choice(3, 240, p=[0.5, 0.3, 0.2])
LABELS = np.array(["ash", "elm", "oak"])[CODES]
X = RNG.normal(size=(240, 3)) @ np.triu(np.ones((3, 3))) + 3 * np.eye(3)[CODES]


@pytest.mark.parametrize(("name", "kind"), [("iris_lda", "tied"), ("iris_qda", "full")])
def test_iris(reference_data, name, kind):
    expected, _, data = reference(reference_data, name)
    x, y = data.drop(columns="Species"), data.Species
    fitted = GaussianClassifier(kind).fit(x, y)
    assert fitted.log_likelihood(x, y) == pytest.approx(expected["joint_loglik"], abs=1e-5)
    assert np.flatnonzero(fitted.predict(x) != y).tolist() == expected["misclassified_rows"]
    rows = list(map(int, expected["posteriors"]))
    assert_allclose(fitted.predict_proba(x)[rows], [*expected["posteriors"].values()], atol=1e-6)


def test_digits(reference_data):
    expected, _, data = reference(reference_data, "digits_bernoulli_nb")
    x, y = data.to_numpy()[:, :64], data.to_numpy()[:, 64]
    fitted, test = BernoulliClassifier(binarize=7).fit(x[:1200], y[:1200]), (x[1200:], y[1200:])
    assert np.sum(fitted.predict(test[0]) != test[1]) == expected["test_errors"]
    assert_allclose(
        [fitted.log_likelihood(*test), fitted.conditional_log_likelihood(*test)],
        [expected["test_joint_loglik"], expected["test_conditional_loglik"]],
        atol=1e-4,
        rtol=0,
    )


@pytest.mark.parametrize(
    ("name", "estimator"),
    [
        ("lda", GaussianClassifier("tied")),
        ("qda", GaussianClassifier()),
        ("gaussian_naive_bayes", GaussianClassifier("diag")),
        ("two_gaussians_per_class", MixtureClassifier(n_init=3, random_state=0)),
    ],
)
def test_ripley(reference_data, name, estimator):
    expected, _, train = reference(reference_data, "synth_test_errors")
    test = pd.read_csv(reference_data / "datasets" / "synth_te.csv")
    fitted = clone(estimator).fit(train[["xs", "ys"]], train.yc)
    assert np.sum(fitted.predict(test[["xs", "ys"]]) != test.yc) == expected["test_errors"][name]
    if isinstance(fitted, MixtureClassifier):
        terms = fitted.log_likelihoods(train[["xs", "ys"]], train.yc) - np.log(0.5)
        assert_allclose(np.bincount(train.yc, terms), expected["class_logliks"], atol=1e-3)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_a_missing_input_is_integrated_out(kind):
    gappy = X.copy()
    gappy[:, 1] = np.nan
    whole, without = (GaussianClassifier(kind).fit(x, LABELS) for x in (X, X[:, ::2]))
    parts = zip(whole.priors_, whole.means_, whole.covariances_, strict=True)
    dense = [
        np.log(p) + stats.multivariate_normal.logpdf(X[:, ::2], m[::2], c[::2, ::2])
        for p, m, c in parts
    ]
    assert_allclose(whole.discriminants(gappy), np.transpose(dense))
    assert_allclose(whole.score_samples(gappy), logsumexp(dense, axis=0))
    assert_allclose(whole.predict_proba([[np.nan] * 3])[0], whole.priors_)
    if kind != "spherical":
        assert_allclose(whole.predict_proba(gappy), without.predict_proba(X[:, ::2]), atol=1e-9)


@pytest.mark.parametrize(
    "estimator", [GaussianClassifier(), MixtureClassifier(2, "tied"), BernoulliClassifier(0.0)]
)
def test_gaps_and_unlabelled_rows_are_fitted_to_a_maximum(estimator):
    rng = np.random.default_rng(1)
    x = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    y = [label if keep else None for label, keep in zip(LABELS, rng.random(240) < 0.6, strict=True)]
    fitted = clone(estimator).set_params(random_state=0).fit(x, y)
    assert_rises(fitted.history_)
    assert fitted.history_[-1] == pytest.approx(fitted.log_likelihood(x, y))
    known = np.not_equal(y, None)
    alone = clone(fitted).fit(x[known], LABELS[known])
    assert fitted.log_likelihood(x, y) > alone.log_likelihood(x, y) + 0.1
    assert fitted.classes_.tolist() == ["ash", "elm", "oak"]


def test_every_spelling_of_no_label_gives_one_fit():
    hidden = np.arange(240) % 2 == 0
    spellings = [
        np.where(hidden, -1, CODES),
        np.where(hidden, np.nan, CODES),
        pd.Series(LABELS).mask(hidden),
        pd.Series(CODES, dtype="Int64").mask(hidden),
        [np.nan if gap else label for gap, label in zip(hidden, LABELS.tolist(), strict=True)],
    ]
    estimator = GaussianClassifier("tied", unlabelled=-1, random_state=0)
    first, *rest = (clone(estimator).fit(X, y).means_ for y in spellings)
    assert_allclose(rest, [first] * 4)


def test_a_weight_counts_copies_of_its_row():
    counts = np.random.default_rng(2).integers(4, size=240)
    weighted = GaussianClassifier().fit(X, LABELS, counts)
    copied = GaussianClassifier().fit(X.repeat(counts, axis=0), LABELS.repeat(counts))
    assert_allclose(weighted.discriminants(X), copied.discriminants(X))


def test_changed_priors_equal_a_fit_with_them():
    fitted, new = GaussianClassifier().fit(X, LABELS), [0.1, 0.1, 0.8]
    expected = GaussianClassifier(priors=new).fit(X, LABELS).predict_proba(X)
    assert_allclose(fitted.with_priors(new).predict_proba(X), expected)
    assert_allclose(decisions.adjust_priors(fitted.predict_proba(X), fitted.priors_, new), expected)
    assert decisions.check_priors(fitted.predict_proba(X), fitted.priors_)
    assert "do not match" in str(decisions.check_priors(expected, new))


def test_decisions_follow_the_loss_and_the_reject_option():
    chances = [[0.95, 0.05], [0.85, 0.15], [0.4, 0.6]]
    chosen = decisions.decide(chances, [[0, 1], [10, 0]], labels=["well", "ill"])
    assert chosen.labels.tolist() == ["well", "ill", "ill"]
    assert_allclose(chosen.risk, [0.5, 0.85, 0.4])
    wary = decisions.decide(chances, reject=0.2)
    assert wary.labels.tolist() == [0, 0, None]
    assert_allclose(wary.risk, [0.05, 0.15, 0.2])
    assert "1 rejected" in str(wary)
    fitted = GaussianClassifier().fit(X, LABELS)
    assert_array_equal(fitted.decide(X).labels, fitted.predict(X))
    assert_array_equal(fitted.decide(X, reject=0.1).rejected, fitted.predict_proba(X).max(1) < 0.9)


def test_the_bayes_error_of_two_gaussians_is_a_normal_tail():
    family = pgm.LinearGaussian([[0, 0], [3, 4]], covariance=pgm.Parameter(4 * np.eye(2), by=[]))
    estimate = decisions.bayes_error(
        pgm.Model(bayes_classifier(2, 2, family, priors=[0.5] * 2)), rng=0
    )
    assert abs(estimate.value - stats.norm.sf(1.25)) < 4 * estimate.error < 0.002


def test_far_rows_keep_finite_log_posteriors():
    logs = GaussianClassifier().fit(X, LABELS).predict_log_proba([[1e3, -1e3, 0]])
    assert np.isfinite(logs).all()
    assert logs.min() < -1000


def test_collinear_columns_give_a_finite_fit_and_a_warning():
    with pytest.warns(pgm.PgmWarning, match="follows from others"):
        fitted = GaussianClassifier("tied").fit(X[:, [0, 1, 2, 2]], LABELS)
    clean = GaussianClassifier("tied").fit(X, LABELS)
    assert_allclose(fitted.predict_proba(X[:, [0, 1, 2, 2]]), clean.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(
    ("estimator", "x", "y", "words"),
    [
        (GaussianClassifier(), X, ["a"] * 239 + [None], "only one class, 'a'"),
        (GaussianClassifier(), X, [None] * 240, "no labelled row"),
        (GaussianClassifier(), X, ["a", 1] * 120, "mixes text and numbers"),
        (GaussianClassifier(), np.where(np.eye(3)[CODES], np.nan, X), LABELS, "'x0'.*'ash'"),
        (GaussianClassifier("pooled"), X, LABELS, "`covariance_type`"),
        (GaussianClassifier(priors=[0.5, 0.5]), X, LABELS, "`priors` has 2"),
        (GaussianClassifier(priors=[1, 1, 1]), X, LABELS, "not probabilities"),
        (MixtureClassifier(200), X, LABELS, "class 'ash' has"),
        (BernoulliClassifier(binarize=None), X, LABELS, "row 0"),
    ],
)
def test_bad_input_is_named(estimator, x, y, words):
    with pytest.raises(pgm.PgmError, match=words):
        estimator.fit(x, y)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: decisions.decide([[0.5, 0.5], [0.5, 0.6]]), "row 1"),
        (lambda: decisions.decide([[0.5, 0.5]], np.ones((3, 3))), "`loss` has 3 rows"),
        (lambda: decisions.decide([[0.5, 0.5]], reject=np.nan), "`reject`"),
        (lambda: decisions.adjust_priors([[1, 0]], [1, 0], [0.5, 0.5]), "Class 1"),
        (lambda: decisions.adjust_priors([[1, 0]], [0.5, 0.5], [0, 1]), "Row 0"),
    ],
)
def test_bad_decision_input_is_named(call, words):
    with pytest.raises(pgm.DataError, match=words):
        call()
