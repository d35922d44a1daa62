"""A question that comes again takes a shorter way, and gets the general pass's answer."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pgm
import pgm_models
from pgm.infer.exact import junction_tree, online
from queries_support import hybrid_model


def leaves():
    a, b = pgm.Discrete("a", 2), pgm.Discrete("b", [3, 1, 2])
    wide = pgm.LinearGaussian([[0, 1], [1e9, 3]], None, [[[2, 1], [1, 2]], [[1, 0], [0, 3]]])
    factors = [
        pgm.conditional(a, pgm.Table([0.3, 0.7])),
        pgm.conditional(b, pgm.Table([[0.2, 0.8, 0], [0.1, 0.5, 0.4]]), switch=[a]),
        pgm.conditional(pgm.Real("v", 2), wide, switch=[a]),
        pgm.conditional(pgm.Count("n"), pgm.Poisson([[1], [4], [2]]), switch=[b]),
        pgm.conditional(
            pgm.Real("r"), pgm.LinearGaussian([0, 1, 2], 2, 1), switch=[b], inputs=[pgm.Input("u")]
        ),
    ]
    return pgm.Model(pgm.Graph(factors))


def assert_same(found, expected):
    assert found.log_evidence == pytest.approx(expected.log_evidence, rel=1e-12)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-11, atol=1e-30)


@pytest.mark.parametrize(
    ("model", "draw"),
    [
        (hybrid_model(), lambda rng: {"y": rng.normal(), "c": int(rng.integers(2))}),
        (hybrid_model(), lambda rng: {"x": rng.normal(), "y": rng.normal()}),
        (leaves(), lambda rng: {"n": rng.poisson(2), "u": rng.normal(), "r": 1, "b": 1}),
        (leaves(), lambda rng: {"v": rng.normal([1e9, 0]), "u": 0.0, "r": rng.normal()}),
    ],
)
def test_fresh_values_need_no_general_pass(model, draw, monkeypatch):
    engine, rng = pgm.JunctionTree(model), np.random.default_rng(0)
    cases = [draw(rng) for _ in range(6)]
    engine.query(cases[0])
    with monkeypatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(junction_tree, "ExactPass", None)
        answers = list(pool.map(engine.query, cases))
    for evidence, found in zip(cases, answers, strict=True):
        expected = pgm.verify.Enumeration(model).query(evidence)
        assert found.log_evidence == pytest.approx(expected.log_evidence, rel=1e-9)
        assert_same(pickle.loads(pickle.dumps(found)), pgm.JunctionTree(model).query(evidence))
        np.testing.assert_allclose(found["a", "b"], expected["a", "b"], atol=1e-9)


def test_unusual_values_are_read_as_they_were_the_first_time():
    usual, model = {"v": [0.0, 1.0], "n": 1, "u": 0.5, "b": "1"}, leaves()
    engine = pgm.JunctionTree(model)
    for _ in range(3):
        engine.query(usual)
    for change in [{"v": [np.nan, 1]}, {"n": None}, {"b": [0.1, 0.2, 0.3]}, {"v": [-80, 400]}]:
        assert_same(engine.query(usual | change), pgm.JunctionTree(model).query(usual | change))
    for change in [{"v": 1.0}, {"v": [1.0]}, {"n": -1}, {"n": 0.5}, {"u": np.inf}, {"b": 0}]:
        with pytest.raises(pgm.DataError):
            engine.query(usual | change)
    buffer = np.array([0.0, 1.0])
    found = engine.query(usual | {"v": buffer})
    buffer[:] = 7
    np.testing.assert_array_equal(found["v"].mean, [0, 1])


@pytest.mark.parametrize("leaving", [0.0, 0.2])
def test_online_steps_equal_the_filter(leaving, monkeypatch):
    """With no way back, a ratio builds up past floating point, and must still cancel."""
    moves = [[0.9, 0.1], [leaving, 1 - leaving]]
    graph = pgm_models.gaussian_hmm(2, start=[1, 0], transitions=moves, means=[0, 9], covariances=1)
    engine, rng = pgm.JunctionTree(pgm.Model(graph)), np.random.default_rng(0)
    y = np.repeat([0, 9, 0], [5, 30, 40]) + rng.normal(size=75)
    y[[8, 50]] = np.nan
    expected, stream = engine.filter_sequence({"y": y}), engine.online()
    for step, value in enumerate(y):
        with monkeypatch.context() as patch:
            if leaving and step > 50:
                patch.setattr(online, "ExactPass", None)
            found = stream.update({"y": value})
        np.testing.assert_allclose(found["z"], expected["z"][step], rtol=1e-9, atol=1e-80)
        np.testing.assert_allclose(found["y"].mean, expected["y"].mean[step])
        stream = pickle.loads(pickle.dumps(stream)) if step == 20 else copy.copy(stream)
    assert stream.log_evidence == pytest.approx(expected.log_evidence, rel=1e-12)
