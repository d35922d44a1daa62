"""One start from the data, on graphs of many shapes, must do as well as the true parameters."""

import numpy as np
import pytest

import pgm
import pgm_models
from em_support import assert_rises, with_gaps
from pgm import Parameter, conditional

STICKY = [[0.9, 0.1], [0.15, 0.85]]
HALVES = [0.5, 0.5]


def chains(*names):
    return {
        f"{n}{part}.probabilities": v
        for n in names
        for part, v in [("", STICKY), (".start", HALVES)]
    }


def factor_model():
    h, y = pgm.Real("h", 2), pgm.Real("y", 6)
    unit = pgm.LinearGaussian(Parameter(0.0, frozen=True), None, Parameter(1.0, frozen=True))
    factors = [
        conditional(h, unit),
        conditional(y, pgm.LinearGaussian(structure="diag"), inputs=[h]),
    ]
    weights = np.random.default_rng(0).normal(size=(6, 2))
    return pgm.Graph(factors), {"y.mean": 5.0, "y.weights": weights, "y.covariance": 0.3}


def local_level():
    h, y = pgm.Real("h"), pgm.Real("y")
    fixed = [Parameter(0.0, frozen=True), Parameter(1.0, frozen=True)]
    factors = [
        conditional(v, pgm.LinearGaussian(*fixed), inputs=[p]) for v, p in [(h, h.prev), (y, h)]
    ]
    first = pgm.LinearGaussian(Parameter(900.0, frozen=True), None, Parameter(1e4, frozen=True))
    graph = pgm.Graph(factors, initial=[conditional(h, first)])
    return graph, {"h.covariance": 1500.0, "y.covariance": 15000.0}


def hidden_oscillator():
    h, y = pgm.Real("h", 2), pgm.Real("y")
    factors = [conditional(v, pgm.LinearGaussian(), inputs=[p]) for v, p in [(h, h.prev), (y, h)]]
    first = pgm.LinearGaussian(Parameter(0.0, frozen=True), None, Parameter(1.0, frozen=True))
    return pgm.Graph(factors, initial=[conditional(h, first)]), {
        "h.mean": 0.0, "h.weights": [[0.8, -0.55], [0.55, 0.8]], "h.covariance": 0.1,
        "y.mean": 2.0, "y.weights": [1, 0], "y.covariance": 0.1,
    }  # fmt: skip


def plate_of_coins():
    z, y = pgm.Discrete("z", 2), pgm.Plate(pgm.Discrete("y", 2), 6)
    graph = pgm.Graph([conditional(z, pgm.Table()), conditional(y, pgm.Bernoulli(), switch=[z])])
    return graph, {"z.probabilities": HALVES, "y.probability": np.tile([0.2, 0.85], (6, 1))}


def left_to_right():
    upper = np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]])
    graph = pgm_models.gaussian_hmm(
        3, start=Parameter([1, 0, 0], frozen=True), transitions=Parameter(zeros=upper == 0)
    )
    return graph, {"z.probabilities": upper, "y.mean": [4, 0, 8], "y.covariance": 1.0}


def mixture_of_chains():
    z, y = pgm.Discrete("z", 2, constant=True), pgm.Discrete("y", 2)
    factors = [conditional(z, pgm.Table()), conditional(y, pgm.Table(), switch=[z, y.prev])]
    return pgm.Graph(factors, initial=[conditional(y, pgm.Table())]), {
        "z.probabilities": HALVES,
        "y.start.probabilities": HALVES,
        "y.probabilities": [STICKY, [[0.3, 0.7], [0.9, 0.1]]],
    }


TRUTHS = {
    "factors": factor_model,
    "local level": local_level,
    "oscillator": hidden_oscillator,
    "plate": plate_of_coins,
    "left to right": left_to_right,
    "mixture of chains": mixture_of_chains,
    "categorical": lambda: (
        pgm_models.categorical_hmm(2, 3),
        {**chains("z"), "y.probabilities": [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]},
    ),
    "mixture emissions": lambda: (
        pgm_models.mixture_hmm(2, 2),
        {
            **chains("z"), "m.probabilities": [HALVES] * 2,
            "y.mean": [[0, 4], [10, 14]], "y.covariance": 1.0,
        },
    ),
    "autoregressive": lambda: (
        pgm_models.autoregressive_hmm(2),
        {**chains("z"), "y.mean": 0.0, "y.weights": [0.9, -0.7], "y.covariance": 1.0},
    ),
    "input-output": lambda: (
        pgm_models.input_output_hmm(2, 1),
        {
            "z.start.probabilities": HALVES, "z.bias": [-2, 2], "z.weights": [2, -1],
            "y.mean": [0, 4], "y.weights": [1, -1], "y.covariance": 1.0,
        },
    ),
    "factorial": lambda: (
        pgm_models.factorial_hmm(2, 2, 2),
        {**chains("z0", "z1"), "y.mean": 0.0, "y.weights": [[4, 0], [1, 2]], "y.covariance": 0.3},
    ),
    "coupled": lambda: (
        pgm_models.coupled_hmm(2, 2),
        {
            **chains("z0", "z1"), "z0.probabilities": [STICKY] * 2,
            "z1.probabilities": [[row] * 2 for row in STICKY],
            "y0.mean": [0, 3], "y1.mean": [0, 3], "y0.covariance": 1.0, "y1.covariance": 1.0,
        },
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", TRUTHS)
@pytest.mark.filterwarnings("ignore:EM had not converged")
def test_a_default_start_reaches_the_truth(name):
    graph, values = TRUTHS[name]()
    truth, rng = pgm.Model(graph, values), np.random.default_rng(0)
    lengths = [30] * 12 if graph.is_slice else None
    given = {"y": np.tile([0.0] + [np.nan] * 29, 12)} if name == "autoregressive" else None
    given = {"x": rng.normal(size=360)} if name == "input-output" else given
    draws = pgm.sample(truth, 12 if lengths else 360, rng=rng, given=given, steps=lengths and 30)
    frame = {key: column for key, column in draws.items() if key[0] in "xy"}
    fit = pgm.em(graph, frame, lengths=lengths, rng=0, tol=1e-3, max_iter=100, accelerate=True)
    assert_rises(fit.history)
    assert (
        fit.log_likelihood > pgm.JunctionTree(truth).log_likelihoods(frame, lengths=lengths).sum()
    )


def test_a_few_labels_decide_which_class_is_which():
    rng = np.random.default_rng(0)
    z = rng.integers(3, size=400)
    frame = {"z": with_gaps(z, 0.96), "y": rng.normal(np.array([6.0, 0.0, 3.0])[z], 0.6)}
    fit = pgm.em(pgm_models.gaussian_mixture(3, 1), frame, rng=0)
    np.testing.assert_allclose(fit.model.parameters["y.mean"][:, 0], [6, 0, 3], atol=0.2)
