"""Which rows are held out together, where an estimator validates itself."""

import numpy as np
import pytest
from scipy.special import expit

import pgm_models

CLASSIFIERS = {
    "decay": lambda: pgm_models.MLPClassifier((6,), random_state=0),
    "stopping": lambda: pgm_models.MLPClassifier(
        (6,), alpha=0.01, early_stopping=True, random_state=0
    ),
    "pruning": lambda: pgm_models.DecisionTree("softmax", ccp_alpha="cv", random_state=0),
}


def noisy_plane(seed=0):
    """80 rows to fit, new inputs, and the error about their true means."""
    rng = np.random.default_rng(seed)
    X, new = rng.normal(size=(80, 4)), rng.normal(size=(500, 4))
    y = X[:, 0] + X[:, 1] + rng.normal(size=80)
    return X, y, lambda fit: np.mean((fit.predict(new) - new[:, 0] - new[:, 1]) ** 2)


@pytest.mark.parametrize("is_counted", [False, True])
@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_categories_with_noisy_labels_are_learned(kind, is_counted):
    rng = np.random.default_rng(0)
    X = rng.choice([-1, 1], size=(2000, 4))
    chances = expit(1.5 * X[:, 0] * X[:, 1])
    y = rng.random(2000) < chances
    table, counts = np.unique(np.column_stack([X, y]), axis=0, return_counts=True)
    rows = (table[:, :4], table[:, 4], counts) if is_counted else (X, y)
    found = CLASSIFIERS[kind]().fit(*rows).predict_proba(X)[:, 1]
    assert np.abs(found - chances).mean() < 0.05


@pytest.mark.parametrize("weight", [1500, 1500.3])
def test_survey_weights_on_categories_choose_the_same_decay(weight):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(150, 5))
    y = X[:, 0] + rng.normal(size=150)
    for kind, target in [(pgm_models.MLPRegressor, y), (pgm_models.MLPClassifier, y > 0.5)]:
        plain = kind((3,), random_state=0).fit(X, target)
        weighted = kind((3,), random_state=0).fit(X, target, np.full(150, weight))
        assert weighted.alpha_ == pytest.approx(weight * plain.alpha_)


def test_copies_do_not_vouch_for_each_other():
    X, y, _ = noisy_plane()
    tree = pgm_models.DecisionTree(ccp_alpha="cv", random_state=0)
    assert tree.fit(np.repeat(X, 5, axis=0), np.repeat(y, 5)).get_n_leaves() < 10


@pytest.mark.parametrize("in_committee", [False, True])
def test_virtual_examples_do_not_vouch_for_each_other(in_committee):
    X, y, error = noisy_plane()
    rows = pgm_models.virtual_examples(
        X, y, lambda x, rng: x + rng.normal(0, 0.02, x.shape), 5, random_state=0
    )
    network = pgm_models.MLPRegressor((10,), random_state=0)
    committee = pgm_models.Committee(network, 1, bootstrap=False, random_state=0)
    fit = (committee if in_committee else network).fit(*rows)
    assert error(fit) < 2 * error(pgm_models.GLM().fit(X, y))


def test_completions_of_a_row_are_one_case():
    X, y, error = noisy_plane()
    gappy = np.where(np.random.default_rng(1).random(X.shape) < 0.15, np.nan, X)

    def fit(estimator):
        return pgm_models.MissingInputs(estimator, n_draws=20, n_rounds=2, random_state=0).fit(
            gappy, y
        )

    assert error(fit(pgm_models.MLPRegressor((10,)))) < 2 * error(fit(pgm_models.GLM()))
    assert fit(pgm_models.DecisionTree(min_samples_leaf=5)).estimator_.get_n_leaves() <= 80 / 5


def test_large_weights_do_not_end_a_search_early():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 2))
    y, weights = np.sin(2 * X[:, 0]) + rng.normal(0, 0.1, 80), np.full(80, 1e6)
    network = pgm_models.MLPRegressor((8,), random_state=0)
    bases = pgm_models.RBFNetwork(5, joint=True, alpha=1e3, tol=1e-5, random_state=0)
    for estimator in (network, bases):
        assert estimator.fit(X, y, weights).score(X, y) > 0.9
