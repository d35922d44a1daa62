"""Factor models and path analysis against published fits and closed forms."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import multivariate_normal
from sklearn import decomposition
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import pgm
from em_support import assert_rises, reference, with_gaps
from pgm_models import (
    CCA,
    PCA,
    FactorAnalysis,
    MixtureOfFactorAnalysers,
    PathAnalysis,
    ProbabilisticPCA,
)

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 2)) @ RNG.normal(size=(2, 6)) + 0.7 * RNG.normal(size=(200, 6))
PATHS = {"x2": ["x1"], "x3": ["x1", "x2"], "y1": "x1", "y5": ["x1", "y1"]}


def close(found, expected, tolerance):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def test_air_quality(reference_data):
    expected, tolerance, frame = reference(reference_data, "airquality_mvn_missing")
    y = pgm.Real("y", columns=("Ozone", "Solar.R", "Wind", "Temp"))
    fit = pgm.em(pgm.Graph([pgm.conditional(y, pgm.LinearGaussian())]), frame, rng=0)
    close(fit.log_likelihood, expected["loglik"], tolerance["loglik_abs"])
    row = pgm.JunctionTree(fit.model).query_cases(frame)["y"]
    for found, value in [
        (fit.model.parameters["y.mean"], expected["mean"]),
        (fit.model.parameters["y.covariance"], expected["covariance"]),
        (row.mean[4, :2], expected["row4"]["mean"]),
        (row.covariance[4, :2, :2], expected["row4"]["covariance"]),
    ]:
        np.testing.assert_allclose(found, value, rtol=tolerance["parameters_rel"])


def test_holzinger_exploratory(reference_data):
    expected, tolerance, frame = reference(reference_data, "holzinger_fa3")
    fitted = FactorAnalysis(3, random_state=0).fit(frame)
    close(fitted.log_likelihood(frame), expected["loglik"], tolerance["loglik_abs"])
    close(fitted.noise_variance_, expected["noise_variances"], tolerance["parameters_abs"])
    close(fitted.get_covariance(), expected["implied_covariance"], tolerance["parameters_abs"])
    assert fitted.n_parameters_ == 9 + 45 - 12


def test_holzinger_confirmatory(reference_data):
    expected, tolerance, frame = reference(reference_data, "holzinger_cfa3")
    fitted = FactorAnalysis(pattern=np.repeat(np.eye(3), 3, axis=0), random_state=0).fit(frame)
    close(fitted.log_likelihood(frame), expected["loglik"], tolerance["loglik_abs"])
    close(fitted.components_.sum(axis=0), expected["loadings"], tolerance["parameters_abs"])
    close(fitted.factor_covariance_, expected["factor_covariance"], tolerance["parameters_abs"])
    close(fitted.noise_variance_, expected["noise_variances"], tolerance["parameters_abs"])
    assert fitted.n_parameters_ == 9 + 45 - 24


def test_holzinger_probabilistic_pca(reference_data):
    expected, tolerance, frame = reference(reference_data, "holzinger_ppca3")
    fitted = ProbabilisticPCA(3).fit(frame)
    close(fitted.log_likelihood(frame), expected["loglik"], tolerance["loglik_abs"])
    close(fitted.noise_variance_, expected["noise_variance"], tolerance["parameters_abs"])
    close(fitted.explained_variance_, expected["leading_eigenvalues"], tolerance["parameters_abs"])
    close(fitted.get_covariance(), expected["implied_covariance"], tolerance["parameters_abs"])


@pytest.mark.parametrize("count", [1, 2])
def test_savings(reference_data, count):
    expected, tolerance, frame = reference(reference_data, "life_cycle_savings_cca")
    views = frame[["pop15", "pop75"]], frame[["sr", "dpi", "ddpi"]]
    fitted = CCA(count).fit(*views)
    close(fitted.correlations_, expected["correlations"][:count], tolerance["correlations_abs"])
    close(
        fitted.log_likelihood(*views), expected["pcca_loglik"][str(count)], tolerance["loglik_abs"]
    )
    crossed = np.corrcoef(*fitted.transform(*views), rowvar=False)[:count, count:]
    close(crossed, np.diag(fitted.correlations_), 1e-8)


def test_political_democracy(reference_data):
    expected, tolerance, frame = reference(reference_data, "political_democracy_path")
    fitted = PathAnalysis(PATHS, random_state=0).fit(frame)
    close(fitted.log_likelihood(frame), expected["loglik"], tolerance["loglik_abs"])
    for name, node in expected["nodes"].items():
        margin = tolerance["parameters_abs"]
        assert fitted.coefficients_[name] == pytest.approx(node["coefficients"], abs=margin)
        close(fitted.intercepts_[name], node["intercept"], margin)
        close(fitted.variances_[name], node["variance"], margin)
    test = fitted.chi_square(frame)
    close(test.statistic, expected["chi_square"], tolerance["chi_square_abs"])
    assert test.df == expected["df"]


@pytest.mark.parametrize("kind", [FactorAnalysis, ProbabilisticPCA])
def test_gaps_are_integrated_out(kind):
    holes = with_gaps(X)
    fitted = kind(2, random_state=0).fit(holes)
    assert_rises(fitted.history_)
    covariance = fitted.components_.T @ fitted.components_ + np.eye(6) * fitted.noise_variance_
    scores, filled = fitted.score_samples(holes), fitted.impute(holes)
    for row, score, whole in zip(holes[:20], scores, filled, strict=False):
        seen = ~np.isnan(row)
        block = covariance[np.ix_(seen, seen)]
        close(score, multivariate_normal(fitted.mean_[seen], block).logpdf(row[seen]), 1e-9)
        pull = np.linalg.solve(block, (row - fitted.mean_)[seen])
        close(whole, fitted.mean_ + covariance[:, seen] @ pull, 1e-9)


@pytest.mark.parametrize(("scale", "shift"), [(1e-4, 0), (1, 1.7e9)])
@pytest.mark.parametrize("kind", [FactorAnalysis, ProbabilisticPCA])
def test_units_do_not_matter(kind, scale, shift):
    plain, moved = (kind(2, random_state=0).fit(data) for data in (X, scale * X + shift))
    close(moved.get_covariance() / scale**2, plain.get_covariance(), 2e-3)
    close(moved.score(scale * X + shift) + 6 * np.log(scale), plain.score(X), 1e-6)


@pytest.mark.parametrize("whiten", [False, True])
def test_pca_is_the_noiseless_model(whiten):
    ours, theirs = PCA(2, whiten=whiten).fit(X), decomposition.PCA(2, whiten=whiten).fit(X)
    close(ours.transform(X), theirs.transform(X), 1e-10)
    close(ours.explained_variance_ratio_, theirs.explained_variance_ratio_, 1e-12)
    projected = ours.inverse_transform(ours.transform(X))
    factors = pgm.JunctionTree(ours.model_).query_cases({"y": projected})["x"]
    close(factors.mean, PCA(2, whiten=True).fit_transform(X), 1e-10)
    close(factors.covariance, 0, 1e-20)
    with pytest.raises(pgm.UnsupportedError, match="ProbabilisticPCA"):
        ours.log_likelihood(X)


@pytest.mark.parametrize("tied", [True, False])
def test_a_mixture_finds_two_planes(tied):
    other = X[:, ::-1] + 6
    both = np.vstack([X, other])
    fitted = MixtureOfFactorAnalysers(2, 2, tied_noise=tied, random_state=0).fit(both)
    labels = fitted.predict(both)
    assert len(set(labels[:200])) == len(set(labels[200:])) == 1 != len(set(labels))
    noises = np.broadcast_to(fitted.noise_variance_, (2, 6))
    parts = zip(fitted.weights_, fitted.means_, fitted.components_, noises, strict=True)
    density = sum(
        w * multivariate_normal(m, c.T @ c + np.diag(n)).pdf(both) for w, m, c, n in parts
    )
    close(fitted.score_samples(both), np.log(density), 1e-9)
    assert fitted.condition({0: 1.0}).means_.shape == (2, 5)


def test_paths_read_named_columns_of_any_frame():
    columns = {"label": ["a"] * 200, "a": X[:, 0], "b": with_gaps(X)[:, 1]}
    fits = [
        PathAnalysis({"b": "a"}).fit(kind(columns)) for kind in (dict, pd.DataFrame, pl.DataFrame)
    ]
    seen = ~np.isnan(columns["b"])
    for fitted in fits:
        close(fitted.coefficients_["b"]["a"], np.polyfit(X[seen, 0], X[seen, 1], 1)[0], 1e-8)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        FactorAnalysis(max_iter=5),
        ProbabilisticPCA(max_iter=5),
        PCA(),
        CCA(max_iter=5),
        MixtureOfFactorAnalysers(max_iter=5, n_init=1),
        PathAnalysis(max_iter=5),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learns_checks(estimator):
    failures = {
        "check_transformer_n_iter": "It expects a list from any class that is named CCA.",
    }
    check_estimator(
        estimator, expected_failed_checks=failures if isinstance(estimator, CCA) else None
    )


def test_search_and_pickle():
    best = GridSearchCV(ProbabilisticPCA(), {"n_components": [1, 2]}, cv=2).fit(X).best_estimator_
    assert clone(best).n_components == 2
    assert pickle.loads(pickle.dumps(best)).score(X) == best.score(X)
    close(np.cov(best.sample(50000, 0).T), best.get_covariance(), 0.15)


@pytest.mark.parametrize(
    ("estimator", "arguments", "words"),
    [
        (FactorAnalysis(7), [X], "`n_components` is 7"),
        (FactorAnalysis(pattern=np.eye(5)), [X], r"`pattern` must be a mask of shape \(6, 5\)"),
        (PCA(), [with_gaps(X)], "NaN"),
        (CCA(), [X, X[1:]], "200 rows and `y` 199"),
        (CCA(), [X, np.full(200, np.inf)], "row 0"),
        (MixtureOfFactorAnalysers(2, 0), [X], "`n_factors`"),
        (PathAnalysis({"x1": ["height"]}), [X], "'height', which is not a column"),
        (PathAnalysis({"x1": "x0", "x0": "x1"}), [X], "cycle"),
    ],
)
def test_bad_input_is_named(estimator, arguments, words):
    with pytest.raises(pgm.PgmError, match=words):
        estimator.fit(*arguments)
