"""Generalized mixed models, against a likelihood that is summed over a grid."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit, logsumexp

import pgm
from pgm_models import MixedModel


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_the_fit_is_the_top_of_the_likelihood(family):
    rng, line = np.random.default_rng(0), np.linspace(-7, 7, 141)
    groups, x = rng.integers(20, size=120), rng.normal(size=120)
    eta = 0.3 + 0.5 * x + rng.normal(size=20)[groups]
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.random(120) < expit(eta)

    def log_likelihood(a, b, sd):
        eta = a + b * x[:, None] + sd * line
        logs = y[:, None] * eta - np.logaddexp(0, eta)
        logs = stats.poisson.logpmf(y[:, None], np.exp(eta)) if family == "poisson" else logs
        return logsumexp(np.eye(20)[groups].T @ logs + stats.norm.logpdf(line), 1, 0.1).sum()

    X = 1000 * x[:, None] + 5e3
    fit = MixedModel(family=family).fit(X, y, groups)
    found = (
        fit.intercept_ + 5e3 * fit.coef_[0],
        1000 * fit.coef_[0],
        fit.covariances_["group"].item() ** 0.5,
    )
    best = optimize.minimize(lambda p: -log_likelihood(*p), [0.0, 0.0, 1.0])
    np.testing.assert_allclose(found, best.x, atol=2e-3)
    assert fit.log_likelihood(X, y, groups) == pytest.approx(-best.fun, abs=1e-3)
    assert 1000 * fit.standard_errors_[0] == pytest.approx(best.hess_inv[1, 1] ** 0.5, rel=0.1)
    assert fit.predict(X, groups).mean() == pytest.approx(y.mean(), rel=0.05)
    with pytest.raises(pgm.DataError, match="row 3"):
        MixedModel(family=family).fit(X, np.where(np.arange(120) == 3, 0.5, y), groups)


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
def test_rows_with_no_target_add_nothing(family):
    rng = np.random.default_rng(0)
    groups, X = rng.choice(list("abcdef"), 60), rng.normal(size=(60, 1))
    y = 1.0 * (rng.random(60) < expit(X[:, 0] + 2 * (groups < "d") - 1))
    kept = (groups != groups[0]) & (rng.random(60) < 0.9)
    plain = MixedModel(family=family).fit(X[kept], y[kept], groups[kept])
    given = np.where(kept, np.where(y, "Yes", "no") if family == "bernoulli" else y, None)
    fit = MixedModel(family=family).fit(X, given, groups)
    assert fit.bic(X, given, groups) == pytest.approx(plain.bic(X[kept], y[kept], groups[kept]))
    expected = plain.predict(X)
    expected[groups != groups[0]] = plain.predict(
        X[groups != groups[0]], groups[groups != groups[0]]
    )
    np.testing.assert_allclose(fit.predict(X, groups), expected, atol=1e-6)
    with pytest.raises(pgm.UnsupportedError, match="`log_likelihood` with `groups`"):
        fit.log_likelihoods(X, given)


def test_an_unknown_family_is_blamed_before_the_targets():
    with pytest.raises(pgm.ModelError, match="`family` is one of"):
        MixedModel(family="gamma").fit(None, [0.5, 1.5, 2.5, 1.0], [0, 0, 1, 1])


def test_separated_outcomes_get_a_warning():
    x = np.arange(8.0)
    with pytest.warns(pgm.PgmWarning, match="separate"):
        MixedModel(family="bernoulli", tol=1e-5).fit(x[:, None], x > 3, [0, 1] * 4)


def test_an_outcome_of_whole_groups_is_refused():
    groups = np.repeat(np.arange(12), 5)
    with pytest.raises(pgm.DataError, match="never varies within a group"):
        MixedModel(family="bernoulli").fit(None, groups % 2, groups)


def test_the_score_reads_labels_and_gaps_as_the_fit_does():
    rng = np.random.default_rng(0)
    groups, X = rng.integers(8, size=80), rng.normal(size=(80, 1))
    on = rng.random(80) < expit(X[:, 0] + rng.normal(size=8)[groups])
    y = [None, *np.where(on, "yes", "no")[1:].tolist()]
    fit = MixedModel(family="bernoulli").fit(X, y, groups)
    errors = on[1:] - expit(fit.intercept_ + X[1:] @ fit.coef_)
    assert fit.score(X, y) == pytest.approx(1 - np.mean(errors**2) / on[1:].var())
