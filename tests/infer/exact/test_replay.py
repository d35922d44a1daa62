"""A replayed E-step gives the bits of a fresh one, whatever the parameters have become."""

import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import numpy as np
import pytest

import pgm
import pgm_models
from pgm.infer.exact.passes import ExactPass
from pgm.lower.tape import Recording

RNG = np.random.default_rng(0)
REALS, SYMBOLS = RNG.normal(size=(40, 2)), RNG.integers(3, size=40)
GAPS = np.where(RNG.random((40, 2)) < 0.2, np.nan, REALS)
SOME_STATES = np.ma.array(SYMBOLS % 2, mask=RNG.random(40) < 0.7)


def forgetful():
    a, b = pgm.Discrete("a", 2), pgm.Discrete("b", 3)
    factors = [
        pgm.conditional(a, pgm.Table(), switch=[a.prev]),
        pgm.conditional(b, pgm.Softmax(), inputs=[a]),
        pgm.conditional(pgm.Real("y", 2), pgm.LinearGaussian(), switch=[b]),
        pgm.conditional(pgm.Count("n"), pgm.Poisson(), switch=[a]),
    ]
    return pgm.Graph(factors, initial=[pgm.conditional(a, pgm.Table())])


def asia():
    model = pgm.read("asia")
    frame = pgm.sample(model, 40, rng=0)
    gapped = {name: np.ma.array(own, mask=RNG.random(40) < 0.3) for name, own in frame.items()}
    return model.graph, gapped, {}


SEVERAL = {"lengths": [1, 25, 14], "weights": [2.0, 0.0, 0.5]}
CASES = {
    "chain": lambda: (pgm_models.gaussian_hmm(3, 2), {"y": REALS}, {}),
    "wide chain": lambda: (pgm_models.gaussian_hmm(11, 2), {"y": GAPS}, SEVERAL),
    "seen states": lambda: (pgm_models.gaussian_hmm(2, 2), {"y": REALS, "z": SOME_STATES}, SEVERAL),
    "symbols": lambda: (pgm_models.categorical_hmm(2, 3), {"y": SYMBOLS}, SEVERAL),
    "two chains": lambda: (pgm_models.factorial_hmm(2, 2, 2), {"y": REALS}, {}),
    "program": lambda: (forgetful(), {"y": GAPS, "n": SYMBOLS}, SEVERAL),
    "cases": lambda: (pgm_models.gaussian_mixture(2, 2), {"y": GAPS}, {"weights": SYMBOLS}),
    "factors": lambda: (pgm_models.factor_analysis(1, 2), {"y": GAPS}, {}),
    "filter": lambda: (pgm_models.linear_dynamical_system(1, 2), {"y": GAPS}, {}),
    "network": asia,
    "chunks": lambda: (pgm_models.gaussian_hmm(2), {"y": RNG.normal(size=70_000)}, {}),
}


def leaves(value):
    return [x for own in value for x in leaves(own)] if isinstance(value, tuple) else [value]


def assert_same(found, expected):
    assert found.log_likelihood == expected.log_likelihood
    assert found.statistics.keys() == expected.statistics.keys()
    for number, own in expected.statistics.items():
        np.testing.assert_equal(leaves(astuple(found.statistics[number])), leaves(astuple(own)))


@pytest.fixture
def replays(monkeypatch):
    results, replay = [], Recording.replay
    monkeypatch.setattr(Recording, "replay", lambda *a: results.append(replay(*a)) or results[-1])
    return results


@pytest.mark.filterwarnings("ignore::pgm.PgmWarning")
@pytest.mark.parametrize("case", CASES)
def test_each_way_of_a_pass(case, replays):
    graph, frame, options = CASES[case]()
    data, models = pgm.encode(graph, frame, **options), []
    brief = {"max_iter": 5, "tol": 0, "n_init": 1, "rng": 0, "variance_floor": 0.05}
    pgm.em(graph, data, callback=models.append, **brief)
    kept, replays[:] = ExactPass(graph, data), []
    found = [kept.expectations(fit.model) for fit in models]
    assert any(replays)
    # Compared last, so that no replay may have written over an earlier answer.
    for own, fit in zip(found, models, strict=True):
        assert_same(own, ExactPass(graph, data).expectations(fit.model))


def sparse(zero):
    moves = np.eye(40) / 2 + np.roll(np.eye(40), zero, axis=1) / 2
    return {"z.probabilities": moves}


@pytest.mark.parametrize(
    ("states", "usual", "odd"),
    [
        (
            2,
            {},
            {
                "z.probabilities": np.eye(2),
                "y.mean": [[0, 0], [900, 0]],
                "z.start.probabilities": [0, 1],
            },
        ),
        (2, {}, {"y.covariance": [[0, 1], [1, 1]]}),
        (2, {}, {"y.covariance": [[1e-14, 1], [1, 1]]}),
        (40, sparse(1), sparse(2)),
    ],
    ids=["underflow", "no noise", "stiff", "other zeros"],
)
def test_parameters_that_need_another_way_end_the_replay(states, usual, odd, replays):
    graph = pgm_models.gaussian_hmm(
        states,
        2,
        means=np.arange(2 * states).reshape(-1, 2) / states,
        covariances=np.ones((states, 2)),
    )
    uniform = np.ones(states) / states
    model = pgm.Model(
        graph, {"z.probabilities": [uniform] * states, "z.start.probabilities": uniform} | usual
    )
    data = pgm.encode(graph, {"y": REALS})
    kept = ExactPass(graph, data)
    for each in [model] * 3 + [model.with_parameters(odd), model]:
        assert_same(kept.expectations(each), ExactPass(graph, data).expectations(each))
    assert replays[:2] == [True, False]


def test_an_impossible_row_is_named_in_a_replay():
    graph = pgm_models.latent_class(2, {"a": 2})
    data = pgm.encode(graph, {"a": [0, 0, 1]})
    model = pgm.Model(graph, {"z.probabilities": [0.5, 0.5], "a.probabilities": np.eye(2)})
    kept = ExactPass(graph, data)
    for _ in range(3):
        kept.expectations(model)
    with pytest.raises(pgm.ImpossibleEvidenceError, match="row 2"):
        kept.expectations(model.with_parameters({"z.probabilities": [1, 0]}))


def test_threads_and_copies_have_tapes_of_their_own():
    graph = pgm_models.gaussian_hmm(3, 2)
    data = pgm.encode(graph, {"y": REALS})
    models = [pgm.em(graph, data, max_iter=0, n_init=1, rng=seed).model for seed in range(4)]
    kept, expected = (
        ExactPass(graph, data),
        [ExactPass(graph, data).expectations(m) for m in models],
    )
    with ThreadPoolExecutor(4) as pool:
        for found, own in zip(pool.map(kept.expectations, models * 25), expected * 25, strict=True):
            assert_same(found, own)
    twin = copy.deepcopy(kept._e_step._idle and kept._e_step)
    assert not twin._idle
