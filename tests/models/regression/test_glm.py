import json
import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

import pgm
from pgm_models import GLM, MissingInputs

pytestmark = pytest.mark.filterwarnings("error::pgm.PgmWarning", "error::RuntimeWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
SIGNAL = X @ [0.5, -0.4, 0.0]
TARGETS = {
    "gaussian": SIGNAL + RNG.normal(size=120),
    "bernoulli": np.where(SIGNAL + RNG.logistic(size=120) > 0, "yes", "no"),
    "softmax": np.array(["a", "b", "c"])[np.digitize(SIGNAL + RNG.logistic(size=120), [-1, 1])],
    "poisson": RNG.poisson(np.exp(1 + SIGNAL)),
    "gamma": RNG.gamma(4, np.exp(SIGNAL)),
}


def check_reference(reference_data, name, estimator, inputs, y):
    listed = json.loads((reference_data / "datasets/references.json").read_text())
    fits = (
        listed
        if isinstance(listed, list)
        else next(v for v in listed.values() if isinstance(v, list))
    )
    values = next(fit["values"] for fit in fits if fit["name"] == name)
    estimator.fit(inputs, y)
    order = ["intercept", *inputs.columns]
    found = [estimator.intercept_, *estimator.coef_]
    assert_allclose(found, [values["coefficients"][column] for column in order], rtol=1e-5)
    errors = [estimator.intercept_standard_error_, *estimator.standard_errors_]
    assert_allclose(errors, [values["standard_errors"][column] for column in order], rtol=1e-4)
    assert estimator.log_likelihood(inputs, y) == pytest.approx(values["loglik"], abs=1e-5)
    assert estimator.deviance_ == pytest.approx(values["deviance"], abs=1e-5)
    return values


def test_warpbreaks(reference_data):
    frame = pd.read_csv(reference_data / "datasets/warpbreaks.csv")
    inputs = pd.get_dummies(frame[["wool", "tension"]], prefix_sep="=")
    inputs = inputs.drop(columns=["wool=A", "tension=L"])
    check_reference(reference_data, "warpbreaks_poisson_glm", GLM("poisson"), inputs, frame.breaks)


def test_air_quality(reference_data):
    frame = pd.read_csv(reference_data / "datasets/airquality.csv").dropna(subset="Ozone")
    fitted, inputs = GLM("gamma", "log"), frame[["Temp", "Wind"]]
    values = check_reference(reference_data, "airquality_gamma_glm", fitted, inputs, frame.Ozone)
    assert fitted.dispersion_ == pytest.approx(values["dispersion_pearson"], rel=1e-5)
    assert 1 / fitted.model_.parameters["y.dispersion"] == pytest.approx(
        values["shape_ml"], rel=1e-6
    )


def test_pima(reference_data):
    train, test = (
        pd.read_csv(reference_data / f"datasets/pima_{part}.csv") for part in ("tr", "te")
    )
    fitted, inputs = GLM("bernoulli"), train.drop(columns="type")
    values = check_reference(reference_data, "pima_logistic", fitted, inputs, train["type"])
    assert (fitted.predict(test.drop(columns="type")) != test["type"]).sum() == values[
        "test_errors"
    ]


@pytest.mark.parametrize("family", TARGETS)
def test_the_estimator_agrees_with_the_engine(family):
    y, weights = TARGETS[family], np.linspace(0, 2, 120)
    fitted = GLM(family).fit(X, y, sample_weight=weights)
    is_label = hasattr(fitted, "classes_")
    frame = {"x": X, "y": np.searchsorted(fitted.classes_, y) if is_label else y}
    engine = pgm.JunctionTree(fitted.model_)
    assert_allclose(fitted.log_likelihoods(X, y), engine.log_likelihoods(frame))
    by_em = pgm.em(fitted.model_.graph, frame, weights=weights, rng=0)
    assert by_em.log_likelihood == pytest.approx(fitted.log_likelihood(X, y, weights), abs=1e-6)
    posterior = engine.query_cases({"x": X})["y"]
    if is_label:
        assert_allclose(fitted.predict_proba(X), np.asarray(posterior))
        errors = pgm.learn.laplace(pgm.learn.Objective(fitted.model_, frame, weights=weights))
        expected = errors.standard_errors["y.weights"]
        assert_allclose(
            np.atleast_2d(fitted.standard_errors_)[-len(expected) :], expected, rtol=1e-6
        )
    else:
        assert_allclose(fitted.predict(X), np.ravel(posterior.mean))
    assert_allclose(pickle.loads(pickle.dumps(fitted)).score(X, y), fitted.score(X, y))


@pytest.mark.parametrize("intercept", [True, False])
def test_decay_equals_that_of_scikit_learn(intercept):
    for family, peer in [
        ("gaussian", Ridge(3.0, fit_intercept=intercept)),
        ("bernoulli", LogisticRegression(C=1 / 3, fit_intercept=intercept, tol=1e-12)),
        ("softmax", LogisticRegression(C=1 / 3, fit_intercept=intercept, tol=1e-12)),
    ]:
        fitted = GLM(family, alpha=3.0, fit_intercept=intercept).fit(X, TARGETS[family])
        peer.fit(X, TARGETS[family])
        assert_allclose(fitted.coef_, np.squeeze(peer.coef_), atol=1e-6)
        assert_allclose(fitted.intercept_, np.squeeze(peer.intercept_), atol=1e-6)


def test_a_basis_may_be_a_function_or_a_transformer():
    x, y = X[:, :1], TARGETS["gaussian"]
    expected = np.polyval(np.polyfit(x[:, 0], y, 3), x[:, 0])
    for basis in (lambda x: x ** [1, 2, 3], PolynomialFeatures(3, include_bias=False)):
        assert_allclose(GLM(basis=basis).fit(x, y).predict(x), expected)


def test_rates_weighted_by_exposure_fit_a_poisson_process():
    exposure = np.linspace(0.5, 3, 120)
    fitted = GLM("poisson").fit(X, TARGETS["poisson"] / exposure, sample_weight=exposure)
    assert_allclose((TARGETS["poisson"] - exposure * fitted.predict(X)) @ X / 120, 0, atol=1e-7)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (GLM("bernoulli"), X[:, 0] > 0),
        (GLM("bernoulli", "probit"), X[:, 0] > 0),
        (GLM("bernoulli", "cloglog"), X[:, 0] > 0),
        (GLM("softmax"), np.where(X[:, 0] > 1, "far", TARGETS["bernoulli"])),
        (GLM("bernoulli"), np.where(X[:, 2] > 1, "yes", TARGETS["bernoulli"])),
        (GLM("poisson"), np.where(X[:, 2] > 1, 0, TARGETS["poisson"])),
    ],
)
def test_separation_gives_a_finite_fit_and_a_warning(estimator, y):
    inputs = np.column_stack([X[:, :2], X[:, 2] > 1])
    with pytest.warns(pgm.ConvergenceWarning, match="separable"):
        estimator.fit(inputs, y)
    assert np.isfinite(estimator.coef_).all() and np.isfinite(estimator.log_likelihood(inputs, y))
    assert estimator.set_params(alpha=0.1).fit(inputs, y).converged_


def test_a_mean_driven_to_zero_is_reported():
    counts = np.random.default_rng(2).poisson(np.exp(2 * X[:, 0]))
    with pytest.warns(pgm.ConvergenceWarning, match="mean to zero"):
        assert np.isfinite(GLM("poisson", "identity").fit(X, counts).deviance_)


def test_a_far_row_and_a_thin_overlap_are_not_separation():
    x, y = np.append(np.linspace(-1, 1, 200), 1e6)[:, None], np.arange(201) >= 100
    y[[99, 100]] = True, False
    fitted = GLM("bernoulli").fit(x, y)
    assert fitted.converged_
    assert_allclose(fitted.predict_proba([[-1000], [1000]]), np.eye(2))


@pytest.mark.parametrize("family", TARGETS)
def test_collinear_columns_are_named(family):
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(d=lambda f: 2 * f.a - f.b)
    with pytest.warns(pgm.PgmWarning, match=r"\['a', 'b', 'd'\] are collinear"):
        fitted = GLM(family).fit(frame, TARGETS[family])
    clean = GLM(family).fit(X, TARGETS[family])
    assert fitted.deviance_ == pytest.approx(clean.deviance_)
    assert_allclose(fitted.standard_errors_[..., 2], clean.standard_errors_[..., 2], rtol=1e-5)
    assert_allclose(fitted.intercept_standard_error_, clean.intercept_standard_error_, rtol=1e-5)


def test_a_full_set_of_indicators_leaves_the_intercept_undetermined():
    with pytest.warns(pgm.PgmWarning, match="collinear"):
        fitted = GLM().fit(np.tile(np.eye(3), (40, 1)), TARGETS["gaussian"])
    assert fitted.intercept_standard_error_ == np.inf


@pytest.mark.parametrize(
    ("estimator", "y", "words"),
    [
        (GLM("bernoulli"), ["a"] * 120, "only one class, 'a'"),
        (GLM("bernoulli"), TARGETS["softmax"], "family='softmax'"),
        (GLM("bernoulli"), pd.Series(["a", "b", None] * 40), "row 2"),
        (GLM("softmax"), ["a", "b", np.nan] * 40, "row 2"),
        (GLM(basis=lambda x: x * 1e200), np.ones(120), "overflow"),
        (GLM("softmax"), TARGETS["gaussian"], "continuous"),
        (GLM("gamma"), np.arange(120), "row 0"),
        (GLM("poisson"), 3 - np.arange(120), "row 4"),
        (GLM(), TARGETS["softmax"], "must hold numbers"),
        (GLM(), np.ones(7), "120 rows"),
        (GLM("binomial"), np.ones(120), "no distribution 'binomial'"),
        (GLM(alpha=-1), np.ones(120), "alpha"),
        (GLM(basis=lambda x: x[:5]), np.ones(120), "basis"),
    ],
)
def test_bad_input_is_named(estimator, y, words):
    with pytest.raises(pgm.PgmError, match=words):
        estimator.fit(X, y)


def test_many_rows_are_fitted_without_a_copy():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(60_000, 40))
    y = x @ rng.normal(0, 0.3, 40) + rng.logistic(size=len(x)) > 0
    tracemalloc.start()
    fitted = GLM("bernoulli").fit(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * x.nbytes
    assert_allclose(
        fitted.coef_, LogisticRegression(C=np.inf, tol=1e-10).fit(x, y).coef_[0], atol=5e-5
    )


@parametrize_with_checks([GLM(), GLM("bernoulli"), GLM("softmax", alpha=0.1)])
def test_scikit_learn_conventions(estimator, check):
    with warnings.catch_warnings(action="ignore", category=pgm.PgmWarning):
        check(estimator)


def test_zero_tolerance_runs_every_step():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 2)), rng.integers(2, size=60)
    fitted = GLM("bernoulli", tol=0, max_iter=17).fit(x, y)
    assert fitted.n_iter_ == 17
    np.testing.assert_allclose(fitted.coef_, GLM("bernoulli").fit(x, y).coef_, atol=1e-8)


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize("total", [1, 4 + 1e-13])
def test_weights_that_leave_no_rows_for_the_dispersion(family, total):
    with pytest.warns(pgm.PgmWarning, match="infinite.*mean of 1"):
        fitted = GLM(family).fit(X, TARGETS[family], np.full(len(X), total / len(X)))
    assert np.isinf(fitted.standard_errors_).all()
    assert_allclose(fitted.coef_, GLM(family).fit(X, TARGETS[family]).coef_, atol=1e-5)


def test_filled_gaps_give_no_standard_errors():
    y, gappy = TARGETS["gaussian"], np.where(np.eye(*X.shape), np.nan, X)
    tolerant = MissingInputs(GLM(), n_rounds=2, random_state=0)
    inner = tolerant.fit(gappy, y).estimator_
    assert not hasattr(inner, "standard_errors_")
    assert not hasattr(inner, "intercept_standard_error_")
    complete = tolerant.fit(X, y).estimator_
    assert_allclose(complete.standard_errors_, GLM().fit(X, y).standard_errors_)
