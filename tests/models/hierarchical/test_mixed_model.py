"""Mixed models, against statsmodels and against the dense likelihood."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.base import clone

import pgm
from pgm_models import MixedModel


def schools(seed=0, groups=15, rows=90):
    rng = np.random.default_rng(seed)
    g, X = rng.integers(groups, size=rows), rng.normal(size=(rows, 2))
    b = rng.normal(size=(groups, 2)) @ [[1, 0.3], [0, 0.7]]
    y = 1 + X @ [2, -1] + b[g, 0] + b[g, 1] * X[:, 0] + 0.6 * rng.normal(size=rows)
    return X, y, g


@pytest.mark.parametrize("reml", [False, True])
def test_it_matches_statsmodels(reml):
    sm = pytest.importorskip("statsmodels.regression.mixed_linear_model")
    X, y, g = schools()
    design = np.column_stack([np.ones(len(X)), X])
    theirs = sm.MixedLM(y, design, g, design[:, :2]).fit(reml=reml, method="bfgs", gtol=1e-9)
    ours = MixedModel(reml=reml).fit(X, y, groups=g, slopes=X[:, :1])
    assert ours.log_likelihood(X, y, groups=g, slopes=X[:, :1]) == pytest.approx(
        theirs.llf, abs=1e-6
    )
    assert [ours.intercept_, *ours.coef_] == pytest.approx(theirs.fe_params, abs=1e-5)
    errors = [ours.intercept_standard_error_, *ours.standard_errors_]
    assert errors == pytest.approx(theirs.bse_fe, rel=1e-4)
    assert ours.covariances_["group"] == pytest.approx(theirs.cov_re, abs=1e-4)
    assert ours.noise_variance_ == pytest.approx(theirs.scale, rel=1e-4)
    assert ours.effects_["group"][3] == pytest.approx(theirs.random_effects[3].values, abs=1e-4)
    assert ours.predict(X, g, X[:, 0]) == pytest.approx(theirs.fittedvalues, abs=1e-4)


def test_units_labels_and_redundant_columns_change_nothing():
    X, y, g = schools(1)
    plain = MixedModel().fit(X, y, g, X[:, 0])
    wanted = plain.log_likelihood(X, y, g, X[:, 0]) - len(y) * np.log(1e5)
    frame = pd.DataFrame({"year": 2000 + X[:, 0], "dose": 1e-6 * X[:, 1], "one": 1.0})
    frame["again"] = 3 * frame.dose
    labels = pd.Series([f"school {k}" for k in g])[::-1]
    frame.index, labels.index = frame.index + 5, labels.index + 5
    rows = frame, 1e5 * y + 1e9, labels, frame[["one", "year"]]
    other = pickle.loads(pickle.dumps(clone(plain).fit(*rows)))
    assert other.log_likelihood(*rows) == pytest.approx(wanted, abs=1e-5)
    assert other.coef_[[0, 1, 3]] == pytest.approx([*plain.coef_ * [1e5, 1e11], 0], rel=1e-4)
    assert other.standard_errors_[3] == np.inf
    with pytest.raises(pgm.UnknownNameError, match="saw no group 'school 99'"):
        other.predict(frame[:1], ["school 99"], frame[["year", "one"]][:1])


@pytest.mark.parametrize("nested", [False, True])
def test_several_groupings_reach_the_top_of_the_dense_likelihood(nested):
    X, y, g = schools(2, groups=6)
    inner = np.random.default_rng(0).integers(4, size=len(y))
    y = y + np.sin(3.0 * inner + 7 * g * nested)
    groups, slopes = {"school": g, "class": inner}, {"school": X[:, 0]}
    fit = MixedModel(nested=nested).fit(X, y, groups, slopes)
    z, together = np.column_stack([np.ones(len(y)), X[:, 0]]), g == g[:, None]

    def dense(changes):
        total = z @ (fit.covariances_["school"] * changes[0]) @ z.T * together
        same = (inner == inner[:, None]) & (together | (not nested))
        total += changes[1] * fit.covariances_["class"] * same
        total += changes[2] * fit.noise_variance_ * np.eye(len(y))
        return multivariate_normal(fit.intercept_ * changes[3] + X @ fit.coef_, total).logpdf(y)

    top = fit.log_likelihood(X, y, groups, slopes)
    assert top == pytest.approx(dense(np.ones(4)))
    assert all(dense(1 + step) < top for step in 1e-2 * np.vstack([np.eye(4), -np.eye(4)]))


def test_groups_that_do_not_differ_leave_a_plain_mean():
    y, g = np.array([1.0, 3, 0, 4, 2, 2]), [0, 0, 1, 1, 2, 2]
    fit = MixedModel().fit(None, y, g)
    assert fit.covariances_["group"] == pytest.approx(0, abs=1e-6)
    assert fit.noise_variance_ == pytest.approx(y.var(), rel=1e-5)
    assert fit.intercept_standard_error_ == pytest.approx(y.std() / 6**0.5, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"groups": [0] * 90}, "two groups or more"),
        ({"groups": range(90)}, "fewer groups than rows"),
        ({"X": None, "y": [1.0, 1, 2, 2, 5, 5], "groups": [0, 0, 1, 1, 2, 2]}, "fit `y` exactly"),
        ({"groups": [0, 1]}, "a label in each of the 90 rows"),
        ({"groups": [None] + [1] * 89}, "'group', row 0 is empty"),
        ({"slopes": np.full(90, np.nan)}, "finite numbers"),
        ({"y": schools()[2] * 1.0}, "fit `y` exactly"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(pgm.DataError, match=message):
        MixedModel().fit(**dict(zip(("X", "y", "groups"), schools(), strict=True)) | change)


def test_a_variance_that_passes_near_zero_is_not_left_there():
    rng = np.random.default_rng(50)
    groups, rows, _ = (k := rng.integers(4, 14)), rng.integers(3 * k + 6, 60), rng.integers(1, 4)
    g, X = rng.integers(groups, size=rows), rng.normal(size=(rows, 2))
    z = np.column_stack([np.ones(rows), X])
    b = rng.normal(size=(groups, 3)) * rng.choice([0, 0.2, 1, 5, 300], size=3)
    y = X @ [1, 2] + (z * b[g]).sum(axis=1) + rng.normal(size=rows)
    fit = MixedModel().fit(X, y, g, X)
    total = z @ fit.covariances_["group"] @ z.T * (g == g[:, None])
    inverse = np.linalg.inv(total + fit.noise_variance_ * np.eye(rows))
    pull = inverse @ (y - fit.predict(X))
    # At a maximum, the likelihood rises with the variance of no direction.
    slope = z.T @ ((np.outer(pull, pull) - inverse) * (g == g[:, None])) @ z
    assert np.linalg.eigvalsh(slope).max() < 1e-3
