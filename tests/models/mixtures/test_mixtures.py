import pickle
import signal
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import mixture, neighbors
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import pgm
from em_support import blobs, with_gaps
from pgm_models import GaussianMixture, KernelDensity, LatentClass

X = blobs()


@pytest.fixture(scope="module")
def fitted():
    return GaussianMixture(3, random_state=0).fit(pd.DataFrame(X, columns=["a", "b"]))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical", "tied"])
def test_each_update_is_scikit_learns(covariance_type):
    start = GaussianMixture(3, covariance_type=covariance_type, max_iter=0, random_state=0).fit(X)
    shared = {"covariance_type": covariance_type, "max_iter": 4, "tol": 0}
    shared |= {"weights_init": start.weights_, "means_init": start.means_}
    ours = GaussianMixture(3, covariances_init=start.covariances_, **shared).fit(X)
    theirs = mixture.GaussianMixture(3, precisions_init=start.precisions_, reg_covar=0, **shared)
    theirs.fit(X)
    for name in ("weights_", "means_", "covariances_", "n_iter_"):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), rtol=1e-9, strict=True
        )
    for name in ("score_samples", "predict_proba", "predict", "score", "aic", "bic"):
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-9)


def test_conditionals_and_imputation_equal_the_formulas(fitted):
    means, covariances = fitted.means_, fitted.covariances_
    weights = fitted.weights_ * stats.norm.pdf(1.5, means[:, 0], covariances[:, 0, 0] ** 0.5)
    weights /= weights.sum()
    slopes = covariances[:, 0, 1] / covariances[:, 0, 0]
    centres = means[:, 1] + slopes * (1.5 - means[:, 0])
    spreads = np.sqrt(covariances[:, 1, 1] - slopes * covariances[:, 0, 1])
    density = np.log(weights @ stats.norm.pdf(2.0, centres, spreads))

    rest = fitted.condition({"a": 1.5})
    np.testing.assert_allclose(rest.weights_, weights)
    assert rest.score(pd.DataFrame({"b": [2.0]})) == pytest.approx(density)
    row = pd.DataFrame({"a": [1.5], "b": [2.0]})
    assert fitted.score_conditional(row, "b") == pytest.approx([density])
    np.testing.assert_allclose(fitted.impute(row.assign(b=np.nan)), [[1.5, weights @ centres]])
    assert fitted.novelty(row * 10) > fitted.novelty(row)
    with pytest.raises(pgm.UnknownNameError, match="no column 'c'"):
        fitted.condition({"c": 0})


def test_samples_have_the_models_moments(fitted):
    draws, labels = fitted.sample(4000)
    np.testing.assert_allclose(np.bincount(labels) / 4000, fitted.weights_, atol=0.03)
    np.testing.assert_allclose(draws[labels == 1].mean(axis=0), fitted.means_[1], atol=0.12)


def test_pipelines_searches_and_pickles():
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(tol=1e-3, random_state=0))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 3]}, cv=2)
    gappy = with_gaps(X, 0.1)
    best = search.fit(gappy).best_estimator_
    assert best[-1].n_components == 3
    assert pickle.loads(pickle.dumps(best)).score(gappy) == best.score(gappy)
    assert not hasattr(clone(best[-1]), "means_")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [GaussianMixture(), KernelDensity(tol=1e-2), LatentClass(1)],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learns_checks(estimator):
    check_estimator(estimator)


def test_an_unseen_measurement_says_nothing_of_the_class():
    fitted = LatentClass(2, alpha=1, random_state=0).fit([[0.5, 1], [1.5, 2]] * 5)
    with pytest.warns(pgm.PgmWarning, match="row 0: 0.7"):
        found = fitted.predict_proba([[0.7, 2]])
    assert found == pytest.approx(fitted.predict_proba([[None, 2]]))
    with pytest.raises(pgm.DataError, match="row 0"):
        fitted.score([[0.7, 2]])


def test_ctrl_c_leaves_the_estimator_fitted(monkeypatch):
    def press(fit):
        if fit.n_iter == 2:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(pgm, "em", partial(pgm.em, callback=press))
    estimator = GaussianMixture(3, random_state=0)
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(X)
    assert (estimator.n_iter_, estimator.converged_) == (2, False)
    assert estimator.log_likelihood(X) == pytest.approx(estimator.history_[-1])


@pytest.mark.parametrize(
    ("estimator", "data", "words"),
    [
        (GaussianMixture(), pd.DataFrame({"a": [1, 2], "b": [0, np.inf]}), "Column 'b', row 1"),
        (GaussianMixture(), pd.DataFrame({"a": [1, 2], "b": ["0", "x"]}), "Column 'b', row 1"),
        (GaussianMixture(), pd.DataFrame({"a": [1, 2], "b": np.nan}), "Column 'b' is empty"),
        (GaussianMixture(4), X[:3], "`n_components` is 4"),
        (GaussianMixture(0), X, "`n_components`"),
        (GaussianMixture(covariance_type="round"), X, "`covariance_type`"),
        (GaussianMixture(random_state="a"), X, "`random_state`"),
        (LatentClass(), pd.DataFrame({"a": [1, np.inf]}), "Column 'a', row 1"),
        (LatentClass(), pd.DataFrame({"a": [1, 2], "b": None}), "Column 'b' is empty"),
        (KernelDensity(), with_gaps(X), "row 1: nan"),
        (KernelDensity(-1), X, "`bandwidth`"),
    ],
)
def test_bad_input_is_named(estimator, data, words):
    with pytest.raises(pgm.PgmError, match=words):
        estimator.fit(data)


ANSWERS = {
    "z": ["no", "yes", None, "yes", "no", "yes"],
    "grade": [1, 10, 2, None, 1, 10],
    "member": [True, False, True, False, True, None],
}


@pytest.mark.parametrize("library", ["pandas", "polars", "dict"])
def test_latent_classes_read_any_labels(library):
    frame = ANSWERS if library == "dict" else pytest.importorskip(library).DataFrame(ANSWERS)
    fitted = LatentClass(2, alpha=0.5, random_state=0).fit(frame)
    assert fitted.categories_ == {"z": ["no", "yes"], "grade": [1, 2, 10], "member": [False, True]}
    expected = pgm.verify.Enumeration(fitted.model_).query_cases(ANSWERS)
    np.testing.assert_allclose(fitted.score_samples(frame), expected.log_evidence)
    np.testing.assert_allclose(fitted.predict_proba(frame), expected["z_"])
    assert fitted.n_parameters_ == 1 + 2 * 4
    assert set(fitted.sample(50)[0][:, 1]) == {1, 2, 10}
    with pytest.raises(pgm.DataError, match="Column 'z', row 1"):
        fitted.predict(pd.DataFrame({"z": ["no", "maybe"], "grade": 1, "member": True}))


def test_kernel_density_equals_scikit_learns():
    expected = neighbors.KernelDensity(bandwidth=0.7).fit(X).score_samples(X[:20] + 0.5)
    np.testing.assert_allclose(KernelDensity(0.7).fit(X).score_samples(X[:20] + 0.5), expected)


def test_the_bandwidth_maximizes_the_leave_one_out_likelihood():
    def left_out(width):
        logs = stats.norm.logpdf(X[:, None] - X, scale=width).sum(axis=2)
        np.fill_diagonal(logs, -np.inf)
        return (special.logsumexp(logs, axis=1) - np.log(len(X) - 1)).sum()

    fitted = KernelDensity().fit(X)
    assert fitted.history_[-1] == pytest.approx(left_out(fitted.bandwidth_))
    assert fitted.history_[-1] > max(
        left_out(fitted.bandwidth_ * f) for f in (0.5, 0.999, 1.001, 2)
    )


@pytest.mark.parametrize("unit", [1e-3, 1.0, 1500.3])
def test_a_fractional_weight_leaves_its_whole_row_out(unit):
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    others = weights * (1 - np.eye(len(X)))

    def left_out(width):
        kernels = stats.norm.pdf(X[:, None] - X, scale=width).prod(axis=2)
        return weights @ np.log((kernels * others).sum(axis=1) / others.sum(axis=1))

    width = KernelDensity().fit(X, sample_weight=unit * weights).bandwidth_
    assert left_out(width) > max(left_out(width * f) for f in (0.5, 0.999, 1.001, 2))


@pytest.mark.parametrize("kind", ["constant", "copies"])
def test_a_direction_with_no_spread_leaves_the_bandwidth(kind):
    wide = np.column_stack([X, np.full(len(X), 2000.1)])
    if kind == "copies":
        wide = np.column_stack([X, X + 2000]) / np.sqrt(2)
    fitted = KernelDensity().fit(pd.DataFrame(wide).add_prefix("c"))
    assert fitted.bandwidth_ == pytest.approx(KernelDensity().fit(X).bandwidth_)
    expected = neighbors.KernelDensity(bandwidth=fitted.bandwidth_).fit(wide).score_samples(wide)
    assert fitted.score_samples(pd.DataFrame(wide).add_prefix("c")) == pytest.approx(expected)


def test_a_warning_of_the_engine_names_the_users_line():
    with pytest.warns(pgm.PgmWarning, match="floor") as caught:
        GaussianMixture().fit(X[:, [0, 0]])
    assert {each.filename for each in caught} == {__file__}
