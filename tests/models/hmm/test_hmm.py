import pickle

import numpy as np
import pytest
from scipy import stats
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import pgm
import pgm_models
from em_support import regimes

peer = pytest.importorskip("hmmlearn.hmm")

STATES, X = regimes(200)
LENGTHS = [120, 1, 79]
COUNTS = np.random.default_rng(0).poisson(1 + STATES[:, None] * [3, 6])
CHAIN = {"startprob_": [0.6, 0.4], "transmat_": [[0.8, 0.2], [0.3, 0.7]]}
MEANS = np.array([[0.5, 0.0], [2.0, -1.0]])
COVARIANCES = {
    "diag": [[1, 2], [2, 1]],
    "spherical": [1, 2],
    "tied": [[2, 0.5], [0.5, 1]],
    "full": [np.eye(2), [[2, 0.5], [0.5, 1]]],
}
KINDS = {
    **{
        kind: ("GaussianHMM", {"covariance_type": kind}, {"means_": MEANS, "covars_": value}, X)
        for kind, value in COVARIANCES.items()
    },
    "poisson": ("PoissonHMM", {}, {"lambdas_": [[1, 2], [3, 5]]}, COUNTS),
    "categorical": (
        "CategoricalHMM", {}, {"emissionprob_": [[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]]},
        COUNTS[:, :1].clip(0, 2),
    ),
    "mixture": (
        "GMMHMM", {"n_mix": 2},
        {
            "weights_": [[0.5, 0.5], [0.3, 0.7]],
            "means_": np.stack([MEANS, MEANS + 1], axis=1),
            "covars_": np.ones((2, 2, 2)),
        },
        X,
    ),
}  # fmt: skip


def assigned(kind, updates=3):
    name, options, values, data = KINDS[kind]
    unsmoothed = {"covars_prior": 0} if name == "GaussianHMM" else {}
    ours = getattr(pgm_models, name)(2, max_iter=updates, tol=0, **options)
    theirs = getattr(peer, name)(2, n_iter=updates, tol=0, init_params="", **options, **unsmoothed)
    for attribute, value in (CHAIN | values).items():
        setattr(ours, attribute, value)
        setattr(theirs, attribute, np.array(value, dtype=float))
    return ours, theirs, data


@pytest.mark.parametrize("kind", KINDS)
def test_assigned_parameters_answer_as_in_hmmlearn(kind):
    ours, theirs, data = assigned(kind)
    for method in ("score", "predict_proba", "predict"):
        found, expected = (getattr(model, method)(data, LENGTHS) for model in (ours, theirs))
        np.testing.assert_allclose(found, expected, atol=1e-9)
    assert ours.decode(data, lengths=LENGTHS)[0] == pytest.approx(theirs.decode(data, LENGTHS)[0])
    np.testing.assert_allclose(ours.get_stationary_distribution(), [0.6, 0.4])
    np.testing.assert_allclose(ours.filter_proba(data)[9], theirs.predict_proba(data[:10])[-1])
    draws, states = ours.sample(30, random_state=0)
    assert (draws.shape, states.shape) == ((30, data.shape[1]), (30,))
    assert np.isfinite(theirs.score(draws))


# hmmlearn centres a mixture's new covariances on its old means, so that update is not EM's.
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "mixture"])
def test_each_update_is_hmmlearns(kind):
    ours, theirs, data = assigned(kind)
    ours.fit(data, lengths=LENGTHS)
    theirs.fit(data, LENGTHS)
    np.testing.assert_allclose(ours.history_[:-1], theirs.monitor_.history, rtol=1e-10)
    for name in (CHAIN | KINDS[kind][2]).keys() - ({"covars_"} if kind == "spherical" else set()):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    assert ours.bic(data, lengths=LENGTHS) == pytest.approx(theirs.bic(data, LENGTHS))


def test_the_best_path_sums_over_gaps():
    hmm = pgm_models.GaussianHMM(2)
    hmm.startprob_, hmm.transmat_ = [0.5, 0.5], [[0.8, 0.2], [0.2, 0.8]]
    hmm.means_, hmm.covars_ = [[0], [5]], [[1e-6], [1]]
    log_probability, path = hmm.decode([[5.0], [np.nan], [5.0]])
    assert path.tolist() == [1, 1, 1]
    assert log_probability == pytest.approx(np.log(0.5 * 0.64) + 2 * stats.norm.logpdf(0))


def test_symbols_may_be_text():
    words = np.array(["rain", "sun", None], dtype=object)[COUNTS[:, :1].clip(0, 2)]
    fitted = pgm_models.CategoricalHMM(2, tol=1e-2, random_state=0).fit(words)
    assert fitted.categories_ == ["rain", "sun"]
    assert set(fitted.sample(40)[0].ravel()) == {"rain", "sun"}
    with pytest.raises(pgm.DataError, match="row 1: 'y' has no state 'snow'"):
        fitted.score([["sun"], ["snow"]])


def test_pipelines_searches_and_pickles():
    pipeline = make_pipeline(StandardScaler(), pgm_models.GaussianHMM(tol=1e-3, random_state=0))
    search = GridSearchCV(pipeline, {"gaussianhmm__n_components": [1, 2]}, cv=2).fit(X)
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    assert abs(np.mean(best.predict(X) == STATES) - 0.5) > 0.45


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    ordered = ["check_methods_sample_order_invariance", "check_methods_subset_invariance"]
    failures = dict.fromkeys(ordered, "The rows of a sequence are not exchangeable.")
    check_estimator(pgm_models.GaussianHMM(), expected_failed_checks=failures)


@pytest.mark.parametrize(
    ("estimator", "data", "lengths", "words"),
    [
        (pgm_models.GaussianHMM(2), X, [100, 99], "`lengths` add up to 199"),
        (pgm_models.GaussianHMM(3), X[:2], None, "`n_components` is 3"),
        (pgm_models.PoissonHMM(), [[1], [0.5]], None, "Column 0, row 1"),
        (pgm_models.CategoricalHMM(n_features=2), [[0], [2]], None, "row 1"),
        (pgm_models.CategoricalHMM(), COUNTS, None, "one column"),
    ],
)
def test_bad_input_is_named(estimator, data, lengths, words):
    with pytest.raises(pgm.DataError, match=words):
        estimator.fit(data, lengths=lengths)
