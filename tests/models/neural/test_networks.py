import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats
from sklearn import neural_network
from sklearn.datasets import load_diabetes
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import pgm
from pgm_models import (
    GLM,
    MissingInputs,
    MixtureOfExperts,
    MLPClassifier,
    MLPRegressor,
    RBFNetwork,
    mlp,
    receptive_fields,
    stochastic_mlp,
    virtual_examples,
)

pytestmark = pytest.mark.filterwarnings("error::pgm.PgmWarning", "error::RuntimeWarning")

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, (150, 2))
LABELS = np.array(["in", "left", "right"])[np.where(np.hypot(*X.T) < 1.2, 0, 1 + (X[:, 0] > 0))]
WAVE = np.sin(2 * X[:, 0]) + RNG.normal(0, 0.1, 150)


@pytest.mark.parametrize("seed", range(2))
def test_the_evidence_beats_a_linear_classifier_on_ripleys_data(reference_data, seed):
    train, test = (
        pd.read_csv(reference_data / f"datasets/synth_{part}.csv") for part in ("tr", "te")
    )
    network = MLPClassifier(hidden_layer_sizes=(6,), alpha="evidence", random_state=seed)
    network.fit(train[["xs", "ys"]], train.yc)
    assert (network.predict(test[["xs", "ys"]]) != test.yc).sum() <= 100


@pytest.mark.parametrize("unit", [1e-6, 1e3])
def test_default_classifiers_are_calibrated_in_any_units(reference_data, unit):
    train, test = (pd.read_csv(reference_data / f"datasets/pima_{p}.csv") for p in ("tr", "te"))
    names = [name for name in train if name not in ("type", "rownames")]
    units = unit ** (np.arange(len(names)) % 2)
    peer = make_pipeline(StandardScaler(), neural_network.MLPClassifier(random_state=0))

    def loss(model):
        model.fit(train[names] * units, train["type"])
        return log_loss(test["type"], model.predict_proba(test[names] * units))

    with warnings.catch_warnings(action="ignore"):
        theirs = loss(peer)
    assert loss(MLPClassifier(random_state=0)) < min(theirs, 0.52)
    assert loss(RBFNetwork(family="bernoulli", random_state=0)) < 0.52
    # The base rate gives 0.63.
    assert loss(MixtureOfExperts(family="bernoulli", n_init=1, tol=1e-2, random_state=0)) < 0.58


def test_the_default_decay_suits_the_noise():
    x, y = load_diabetes(return_X_y=True, scaled=False)
    noisy = MLPRegressor(20, random_state=0).fit(x[:300], y[:300])
    smooth = MLPRegressor(20, tol=1e-4, random_state=0).fit(X[:100], WAVE[:100])
    assert noisy.score(x[300:], y[300:]) > 0.42
    assert smooth.score(X[100:], WAVE[100:]) > 0.9
    xor = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert MLPClassifier(random_state=0).fit(*xor).score(*xor) == 1


def test_the_objective_and_the_weights_are_those_of_scikit_learn():
    inputs = X * [10, 0.5] + 3
    ours = MLPClassifier((5,), alpha=0.5, tol=1e-12, max_iter=5000, random_state=0).fit(
        inputs, LABELS
    )
    peer = neural_network.MLPClassifier((5,), "tanh", alpha=0.5, solver="lbfgs", warm_start=True)
    with warnings.catch_warnings(action="ignore"):
        peer.fit(inputs[:20], LABELS[:20])
    peer.coefs_, peer.intercepts_ = ours.coefs_, ours.intercepts_
    assert_allclose(peer.predict_proba(inputs), ours.predict_proba(inputs), atol=1e-12)
    assert -ours.history_[-1] / 150 == pytest.approx(peer.fit(inputs, LABELS).loss_, abs=1e-7)


def test_the_estimators_agree_with_the_engine():
    classifier = MLPClassifier((4, 3), alpha=0.3, random_state=0).fit(X, LABELS)
    engine = pgm.JunctionTree(classifier.model_)
    assert_allclose(classifier.predict_proba(X), np.asarray(engine.query_cases({"x": X})["y"]))
    frame = {"x": X, "y": np.searchsorted(classifier.classes_, LABELS)}
    assert classifier.log_likelihood(X, LABELS) == pytest.approx(
        engine.log_likelihoods(frame).sum()
    )
    assert classifier.score(X, LABELS) > 0.9

    targets = np.column_stack([WAVE, 1e4 * X[:, 1] + 1e6])
    regressor = MLPRegressor(6, alpha=0.01, random_state=0).fit(X, targets)
    mean, sd = regressor.predict(X, return_std=True)
    assert_allclose(sd[0], np.sqrt(np.mean((targets - mean) ** 2, axis=0)))
    terms = pgm.JunctionTree(regressor.model_).log_likelihoods({"x": X, "y": targets})
    assert_allclose(terms, stats.norm(mean, sd).logpdf(targets).sum(axis=1))
    assert regressor.score(X, targets) > 0.97


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e4, 1e6)])
def test_error_bars_widen_away_from_the_data(scale, shift):
    x = scale * X[:40, :1] + shift
    network = MLPRegressor(5, alpha="evidence", random_state=0).fit(x, scale * WAVE[:40] + shift)
    prediction = network.posterior_.predict(scale * np.array([[0.0], [0.5], [-4], [4]]) + shift)
    assert prediction.error[2:].min() > 4 * prediction.error[:2].max()
    assert prediction.noise[0, 0] == pytest.approx(0.1 * scale, rel=0.25)
    assert (network.predict(x, return_std=True)[1] > prediction.noise[0, 0]).all()


def test_the_variance_may_depend_on_the_input():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 1, (800, 1))
    y = 50 * x[:, 0] + rng.normal(0, 1 + 9 * x[:, 0])
    network = MLPRegressor(4, alpha=0.1, heteroscedastic=True, random_state=0).fit(x, y)
    assert_allclose(network.predict([[0.1], [0.9]], return_std=True)[1], [1.9, 9.1], rtol=0.15)


def test_early_stopping_and_stochastic_updates_in_a_pipeline():
    network = MLPClassifier(
        20, solver="adam", early_stopping=True, validation_fraction=0.3, random_state=0
    )
    assert make_pipeline(StandardScaler(), network).fit(X, LABELS).score(X, LABELS) > 0.85
    assert network.n_iter_ < network.max_iter


@pytest.mark.parametrize(
    ("options", "y", "words"),
    [
        ({}, ["a"] * 150, "one class"),
        ({"alpha": "auto"}, LABELS, "'evidence'"),
        ({"alpha": -1}, LABELS, "alpha"),
        ({"hidden_layer_sizes": (0,)}, LABELS, "hidden layer"),
        ({"solver": "newton"}, LABELS, "no method"),
        ({"early_stopping": True, "validation_fraction": 1}, LABELS, "validation_fraction"),
    ],
)
def test_bad_input_is_named(options, y, words):
    with pytest.raises(pgm.PgmError, match=words):
        MLPClassifier(**{"alpha": 1.0, **options}).fit(X, y)


def test_shared_receptive_fields_are_a_convolution_and_stay_one():
    units, weights, bias = receptive_fields((4, 5), (2, 3), maps=2)
    images, rng = RNG.normal(size=(30, 4, 5)), np.random.default_rng(2)
    frame = {"x": images.reshape(30, 20), "y": rng.normal(size=30)}
    graph = mlp(20, units, weights1=weights, bias1=bias)
    objective = pgm.learn.Objective(graph, frame, decay=0.1, rng=0)
    assert objective.packing.size == 2 * (6 + 1) + units + 2
    matrix = pgm.learn.optimize(objective, max_iter=5, tol=0).model.parameters["y.weights1"]
    kernel = matrix[9].reshape(4, 5)[:2, :3]
    assert kernel.all()
    assert_allclose(
        matrix[9:] @ frame["x"][0], signal.correlate(images[0], kernel, "valid").ravel()
    )


def test_binary_hidden_units_learn_exclusive_or_by_em():
    frame = {"x": np.tile([[0, 0], [0, 1], [1, 0], [1, 1.0]], (5, 1)), "y": [0, 1, 1, 0] * 5}
    fit = pgm.em(stochastic_mlp(2, 3, "bernoulli"), frame, n_init=3, max_iter=40, tol=0, rng=0)
    assert (np.diff(fit.history) > -1e-9).all()
    posterior = np.asarray(pgm.verify.Enumeration(fit.model).query_cases({"x": frame["x"]})["y"])
    assert_allclose(posterior[:, 1], frame["y"], atol=0.05)


def test_a_network_is_the_emission_of_a_hidden_markov_model():
    rng = np.random.default_rng(3)
    states, inputs = np.repeat([0, 1] * 3, 30), rng.uniform(-1, 1, 180)
    frame = {
        "x": inputs,
        "y": np.where(states, 2 + inputs**2, -np.abs(inputs)) + rng.normal(0, 0.05, 180),
    }
    z, x = pgm.Discrete("z", 2), pgm.Input("x")
    factors = [
        pgm.conditional(z, pgm.Table(), switch=[z.prev]),
        pgm.conditional(pgm.Real("y"), pgm.MLP(3), switch=[z], inputs=[x]),
    ]
    fit = pgm.em(
        pgm.Graph(factors, initial=[pgm.stationary(z)]), frame, max_iter=15, tol=0, n_init=2, rng=0
    )
    assert (np.diff(fit.history) > -1e-9).all()
    found = np.asarray(pgm.JunctionTree(fit.model).query_sequence(frame)["z"]).argmax(axis=1)
    assert (found == states).mean() in (0, 1)


def test_missing_inputs_are_integrated_out_without_bias():
    rng = np.random.default_rng(4)
    x = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 600)
    y = x @ [1, 2] + rng.normal(0, 0.5, 600)
    x[:240, 1] = np.nan
    fitted = MissingInputs(GLM(), n_draws=100, random_state=0).fit(x, y)
    assert_allclose(fitted.estimator_.coef_, [1, 2], atol=0.07)
    once = MissingInputs(GLM(), n_rounds=1, random_state=0).fit(x, y)
    assert once.estimator_.coef_[1] < 1.5

    fitted.set_params(n_draws=20_000)
    assert fitted.predict([[1, np.nan], [1, 1]]) == pytest.approx([2.2, 3], abs=0.15)
    expected = stats.norm(2.2, np.sqrt(0.25 + 4 * 0.64)).logpdf(1.0)
    with pytest.warns(pgm.PgmWarning, match="Monte Carlo"):
        assert fitted.log_likelihood([[1, np.nan]], [1.0]) == pytest.approx(expected, abs=0.1)


def test_a_classifier_with_missing_inputs_returns_labels():
    x = np.where(RNG.random(X.shape) < 0.1, np.nan, X)
    fitted = MissingInputs(GLM("softmax", alpha=1), n_draws=10, n_rounds=2, random_state=0).fit(
        x, LABELS
    )
    assert_allclose(fitted.predict_proba(x).sum(axis=1), 1)
    assert list(fitted.predict([[-2, np.nan], [2, np.nan]])) == ["left", "right"]


def test_virtual_examples_teach_an_invariance():
    inputs, y, weights = virtual_examples(X, X.sum(axis=1), lambda x, rng: x * [1, -1])
    assert weights.sum() == pytest.approx(150)
    assert GLM().fit(inputs, y, sample_weight=weights).coef_[1] == pytest.approx(0, abs=1e-12)
    with pytest.raises(pgm.DataError, match="returned shape"):
        virtual_examples(X, WAVE, lambda x, rng: x[:, 0])


@parametrize_with_checks(
    [MLPClassifier(3, alpha=1.0, max_iter=20), MLPRegressor(3, alpha=1.0, max_iter=20)]
)
def test_scikit_learn_conventions(estimator, check):
    with warnings.catch_warnings(action="ignore", category=pgm.PgmWarning):
        check(estimator)


def test_the_evidence_says_when_it_leaves_a_constant_network():
    X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    network = MLPClassifier((6,), alpha="evidence", random_state=0)
    with pytest.warns(pgm.PgmWarning, match="ignores its inputs"):
        network.fit(X, y)
    assert network.fit(np.tile(X, (10, 1)), np.tile(y, 10)).score(X, y) == 1
