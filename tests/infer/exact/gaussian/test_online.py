"""The online filter against filtering a whole sequence."""

import copy
import pickle

import numpy as np
import pytest

import pgm
from gaussian_support import SLICES, gaussian, randomized, with_gaps
from pgm import Discrete, Graph, LinearGaussian, Real, Table, conditional
from pgm.infer.exact.gaussian.system import System

z, c = Discrete("z", 3), Discrete("c", 2)
x, y, w = Real("x", 2), Real("y", 2), Real("w")
CHAIN, OPENING = conditional(z, Table(), switch=[z.prev]), conditional(z, Table())

GRAPHS = SLICES | {
    "discrete": Graph(
        [conditional(z, Table(), switch=[z.lagged(2)]), conditional(c, Table(), switch=[z])],
        initial=[OPENING],
    ),
    "regimes": Graph([CHAIN, gaussian(x), gaussian(y, x, switch=[z])], initial=[OPENING]),
    "both": Graph(
        [CHAIN, gaussian(x, x.prev), gaussian(w, x), gaussian(y, w, w.prev, switch=[z])],
        initial=[OPENING, gaussian(x), gaussian(y)],
    ),
    "switching regression": Graph(
        [CHAIN, gaussian(w, w.prev, switch=[z])], initial=[OPENING, pgm.diffuse(w)]
    ),
    "lags": Graph(
        [gaussian(x, x.lagged(2), w.prev, pgm.Input("u")), gaussian(w, x), gaussian(y, w, y.prev)],
        initial=[gaussian(x), gaussian(y)],
    ),
    "diffuse": Graph([gaussian(x, x.prev), gaussian(w, x)], initial=[pgm.diffuse(x)]),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_each_step_equals_the_batch_filter(name):
    rng, steps = np.random.default_rng(0), 14
    model = randomized(GRAPHS[name], rng)
    frame = {
        "y": with_gaps(rng, (steps, 2), 0.25),
        "w": rng.normal(size=steps),
        "u": rng.normal(size=steps),
        "s": rng.integers(2, size=steps),
        "c": ["0", "1", None, "1", "1", None, "0"] * 2,
    }
    frame = {key: column for key, column in frame.items() if key in model.variables}
    engine = pgm.JunctionTree(model)
    batch, online = engine.filter_sequence(frame), engine.online()
    posteriors = [
        online.update({k: column[t] for k, column in frame.items()}) for t in range(steps)
    ]
    assert online.log_evidence == pytest.approx(batch.log_evidence, rel=1e-10)
    for t, posterior in enumerate(posteriors):
        for variable in model.variables:
            found, expected = posterior[variable.name], batch[variable.name]
            np.testing.assert_allclose(np.asarray(found), np.asarray(expected)[t], atol=1e-9)
            if isinstance(variable, Real):
                np.testing.assert_allclose(found.covariance, expected.covariance[t], atol=1e-9)


def test_soft_evidence_and_joints():
    model = randomized(GRAPHS["discrete"], np.random.default_rng(1))
    weights = np.random.default_rng(2).random((5, 2))
    online, batch = (
        pgm.JunctionTree(model).online(),
        pgm.JunctionTree(model).filter_sequence({"c": weights}),
    )
    joints = [online.update({"c": row})["c", "z"] for row in weights]
    np.testing.assert_allclose(joints, np.asarray(batch["c", "z"]), atol=1e-12)


def test_odds_beyond_floating_point_come_back():
    regime = Discrete("z", 2)
    factors = [
        conditional(regime, Table(np.eye(2)), switch=[regime.prev]),
        conditional(w, LinearGaussian([-10, 10], covariance=[1, 1]), switch=[regime]),
    ]
    model = pgm.Model(Graph(factors, initial=[conditional(regime, Table([0.5, 0.5]))]))
    online = pgm.JunctionTree(model).online()
    for value in [10] * 8 + [-10] * 8:
        posterior = online.update({"w": value})
    np.testing.assert_allclose(posterior["z"], [0.5, 0.5])


def test_its_state_has_constant_size_and_can_be_forked():
    rng = np.random.default_rng(3)
    online = pgm.JunctionTree(randomized(GRAPHS["both"], rng)).online()
    sizes = []
    for _ in range(40):
        online.update({"w": rng.normal(), "y": rng.normal(size=2)})
        sizes.append(len(pickle.dumps(online)))
    assert sizes[-1] == sizes[5]
    forks = [copy.copy(online), pickle.loads(pickle.dumps(online)), online]
    assert len({fork.update({"w": 1.0}).log_evidence for fork in forks}) == 1


def test_a_refused_step_leaves_it_as_it_was():
    online = pgm.JunctionTree(
        randomized(GRAPHS["switching regression"], np.random.default_rng(4))
    ).online()
    online.update({"w": 1.0})
    untouched = copy.copy(online)
    with pytest.raises(pgm.UnsupportedError, match=r"step 1.*'w' is hidden.*pgm.ParticleFilter"):
        online.update({})
    with pytest.raises(pgm.UnknownNameError):
        online.update({"v": 1.0})
    assert online.update({"w": 2.0}).log_evidence == untouched.update({"w": 2.0}).log_evidence


def test_impossible_evidence_names_the_step():
    stay = conditional(c, Table(np.eye(2)), switch=[c.prev])
    online = pgm.JunctionTree(
        pgm.Model(Graph([stay], initial=[conditional(c, Table([0.5, 0.5]))]))
    ).online()
    online.update({"c": "0"})
    with pytest.raises(pgm.ImpossibleEvidenceError, match="step 1"):
        online.update({"c": "1"})
    assert online.update()["c"]["0"] == 1


def test_a_constant_is_given_once():
    model = randomized(GRAPHS["random effect"], np.random.default_rng(5))
    online = pgm.JunctionTree(model).online()
    online.update({"level": [1.0, np.nan], "u": 0, "y": [0, 1]})
    found = online.update({"u": 1, "y": [2, 1]})["level"].mean
    frame = {"level": np.array([[1, np.nan]] * 2), "u": [0, 1], "y": np.array([[0, 1], [2, 1]])}
    np.testing.assert_allclose(
        found, pgm.JunctionTree(model).filter_sequence(frame)["level"].mean[1]
    )
    with pytest.raises(pgm.DataError, match="'level' is constant"):
        online.update({"level": [2.0, np.nan], "u": 0})


def test_plates_on_a_chain():
    xs, ys = pgm.Plate(Real("a"), 3), pgm.Plate(Real("b"), 3)
    factors = [
        conditional(xs, LinearGaussian(), inputs=[w.prev]),
        conditional(w, LinearGaussian(), inputs=[w.prev]),
        conditional(ys, LinearGaussian(), inputs=[xs], shared=True),
    ]
    rng = np.random.default_rng(8)
    model = randomized(
        Graph(factors, initial=[conditional(xs, LinearGaussian()), gaussian(w)]), rng
    )
    engine, series = pgm.JunctionTree(model), with_gaps(rng, (5, 3), 0.3)
    batch, online = engine.filter_sequence({"b": series}), engine.online()
    now = [online.update({"b": row}) for row in series][-1]
    assert now.log_evidence == pytest.approx(batch.log_evidence)
    np.testing.assert_allclose(now["a[2]"].mean, batch["a[2]"].mean[-1])


def test_any_form_of_evidence_gives_the_same_step():
    engine = pgm.JunctionTree(randomized(GRAPHS["lags"], np.random.default_rng(6)))
    forms = [
        {"u": 2.0, "y": np.array([1.0, np.nan])},
        {"u": 2, "y": [1, None]},
        {"u": np.array([2.0]), y: np.array([1, np.nan], np.float32), "w": np.nan},
    ]
    expected = engine.filter_sequence({"u": [2.0], "y": np.array([[1, np.nan]])})["y", "x"]
    for evidence in forms:
        now = engine.online().update(evidence)
        np.testing.assert_allclose(now["y", "x"].mean, expected.mean[0])
        np.testing.assert_allclose(now["y", "x"].covariance, expected.covariance[0], atol=1e-12)
        assert (now["u"].mean, now["u"].variance) == (2, 0)


@pytest.mark.parametrize(
    "evidence",
    [{}, {"u": np.nan}, {"u": 1.0, "w": np.inf}, {"u": 1.0, "y": 1.0}, {"u": 1.0, "y": np.ones(3)}],
)
def test_bad_numbers_are_refused(evidence):
    online = pgm.JunctionTree(randomized(GRAPHS["lags"], np.random.default_rng(6))).online()
    with pytest.raises(pgm.DataError, match=r"'[uwy]"):
        online.update(evidence)
    assert online.steps == 0


@pytest.mark.parametrize("name", ["lags", "both"])
def test_a_settled_filter_plans_nothing(name, monkeypatch):
    online = pgm.JunctionTree(randomized(GRAPHS[name], np.random.default_rng(7))).online()
    evidence = {key: 1.0 for key in "uw" if key in online.model.variables} | {"y": np.ones(2)}
    for _ in range(5):
        online.update(evidence)
    monkeypatch.setattr(System, "__init__", None)
    fork = copy.copy(online)
    assert online.update(evidence).log_evidence == fork.update(evidence).log_evidence
