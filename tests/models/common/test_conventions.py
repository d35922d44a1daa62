import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import pgm
from pgm_models import (
    GLM,
    BernoulliClassifier,
    Committee,
    DecisionTree,
    GaussianClassifier,
    MixtureClassifier,
    MixtureOfExperts,
    MLPClassifier,
    RBFNetwork,
)

pytestmark = pytest.mark.filterwarnings("ignore::pgm.PgmWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 2))
REALS = np.abs(X) + RNG.normal(0, 0.2, (90, 2))
CODES = np.digitize(REALS[:, 0] + X[:, 1], [0.3, 1.2])
BRIEF = {"n_init": 1, "max_iter": 3}


@pytest.mark.parametrize(
    "estimator",
    [
        GaussianClassifier(),
        MixtureClassifier(2, "diag", **BRIEF),
        BernoulliClassifier(),
        MixtureOfExperts((2, 2), **BRIEF),
        MixtureOfExperts([[None] * 3, [None, [None, None]]], **BRIEF),
        MixtureOfExperts([None, [None, None]], "softmax", alpha=1.0, **BRIEF),
        MixtureOfExperts(hidden_layer_sizes=(2,), **BRIEF),
        MixtureOfExperts(DecisionTree(max_depth=2), "softmax", **BRIEF),
        RBFNetwork(4),
        RBFNetwork(4, "softmax", joint=True, max_iter=20),
        DecisionTree(),
        DecisionTree(max_depth=0),
        DecisionTree("softmax"),
        Committee([DecisionTree(max_depth=2), MixtureOfExperts(**BRIEF)]),
        Committee(RBFNetwork(3), 2),
        Committee(
            [GLM("softmax"), DecisionTree("softmax"), MLPClassifier(2, alpha=1.0, max_iter=5)]
        ),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_an_estimator_agrees_with_the_engine_on_its_saved_model(estimator, tmp_path):
    y = CODES if is_classifier(estimator) else REALS
    x = 1.0 * (X > 0) if isinstance(estimator, BernoulliClassifier) else X
    fitted = clone(estimator).set_params(random_state=0).fit(x, y)
    fitted = pickle.loads(pickle.dumps(fitted))
    pgm.write(fitted.model_, tmp_path / "model.pgm")
    engine = pgm.JunctionTree(pgm.read(tmp_path / "model.pgm"))
    assert fitted.log_likelihood(x, y) == pytest.approx(
        engine.query_cases({"x": x, "y": y}).log_evidence.sum()
    )
    predict = fitted.predict_proba if is_classifier(fitted) else fitted.predict
    assert_allclose(predict(x), np.asarray(engine.query_cases({"x": x})["y"]), atol=1e-9)
    assert np.isfinite(fitted.bic(x, y))
    assert fitted.n_iter_ >= 0


@pytest.mark.parametrize(
    ("estimator", "name", "poor", "good"),
    [
        (GaussianClassifier(), "priors", [0.998, 0.001, 0.001], None),
        (MixtureOfExperts(n_init=1, tol=0.1, random_state=0), "branching", (), (2,)),
        (RBFNetwork(random_state=0), "n_components", 1, 8),
        (Committee(DecisionTree(), 3, random_state=0), "estimator__max_depth", 0, 3),
    ],
)
def test_a_grid_search_over_a_pipeline(estimator, name, poor, good):
    key = f"{type(estimator).__name__.lower()}__{name}"
    search = GridSearchCV(make_pipeline(StandardScaler(), estimator), {key: [poor, good]}, cv=2)
    search.fit(X, np.array([*"abc"])[CODES] if is_classifier(estimator) else REALS[:, 0])
    assert search.best_params_ == {key: good}


@parametrize_with_checks(
    [
        GaussianClassifier("diag"),
        MixtureClassifier(1, "diag", n_init=1),
        BernoulliClassifier(),
        MixtureOfExperts(DecisionTree(max_depth=1), **BRIEF),
        RBFNetwork(),
        DecisionTree(min_samples_leaf=1),
        DecisionTree("softmax", min_samples_leaf=1),
        Committee(GLM("softmax", alpha=0.1), 2, bootstrap=False),
    ],
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
