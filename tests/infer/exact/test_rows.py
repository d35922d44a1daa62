"""Cases side by side and steps in sequence, against enumeration."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgm
from pgm.infer.exact import passes
from pgm.infer.exact.recursions import forward_backward
from pgm.strategies import bayesian_networks, data_with_gaps, markov_networks, slice_graphs
from pgm.verify import Enumeration

networks = bayesian_networks() | markov_networks()


def assert_same(model, found, expected):
    np.testing.assert_allclose(found.log_evidence, expected.log_evidence, rtol=1e-12, atol=1e-9)
    for name in model.variables.names:
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=1e-9)


@given(networks, st.data())
def test_cases_equal_enumeration(model, data):
    frame = data.draw(data_with_gaps(model))
    found = pgm.JunctionTree(model).query_cases(frame)
    assert_same(model, found, Enumeration(model).query_cases(frame))


@given(slice_graphs(max_real=0), st.data())
def test_steps_equal_enumeration(model, data):
    frame = data.draw(data_with_gaps(model, max_rows=4))
    found = pgm.JunctionTree(model).query_sequence(frame)
    assert_same(model, found, Enumeration(model).query_sequence(frame))


def sticky_chain(stay):
    z, y = pgm.Discrete("z", 2), pgm.Discrete("y", 2)
    return pgm.Model(
        pgm.Graph(
            [
                pgm.conditional(
                    z, pgm.Table([[stay, 1 - stay], [1 - stay, stay]]), switch=[z.prev]
                ),
                pgm.conditional(y, pgm.Table([[0.9, 0.1], [0.1, 0.9]]), switch=[z]),
            ],
            initial=[pgm.conditional(z, pgm.Table([0.5, 0.5]))],
        )
    )


def test_ratios_that_vanish_in_both_directions_come_back():
    # Each end favours state 0 by 1e950, and the middle cancels both.
    symbols = np.repeat([0, 1, 0], [1000, 2000, 1000])
    engine = pgm.JunctionTree(sticky_chain(1.0))
    steps = engine.query_sequence({"y": symbols})
    assert steps.log_evidence == pytest.approx(2000 * np.log(0.09), abs=1e-8)
    np.testing.assert_allclose(steps["z"], 0.5, atol=1e-9)
    assert engine.log_likelihoods({"y": symbols})[0] == pytest.approx(steps.log_evidence, abs=1e-8)
    np.testing.assert_allclose(engine.filter_sequence({"y": symbols})["z"][1999], 0.5, atol=1e-9)


def test_checkpoints_and_threads_change_nothing(monkeypatch):
    model, lengths = sticky_chain(0.8), [700, 3, 1, 1296]
    frame = {"y": pgm.sample(model, steps=2000, rng=0)["y"]}
    frame["y"][::7] = None
    whole = pgm.JunctionTree(model)
    expected = whole.query_sequence(frame, lengths=lengths)
    counts = whole.expectations(frame, lengths=lengths).statistics
    path = whole.most_probable_sequence(frame, lengths=lengths)
    monkeypatch.setattr(passes, "_MAX_CHUNK", 26)
    monkeypatch.setattr(passes, "_MIN_CHUNK", 8)
    monkeypatch.setattr(forward_backward, "_SAVED_FRAME", 0)
    tight = pgm.JunctionTree(model, max_memory=20_000, n_jobs=2)
    assert_same(model, tight.query_sequence(frame, lengths=lengths), expected)
    for factor, found in tight.expectations(frame, lengths=lengths).statistics.items():
        np.testing.assert_allclose(found.values, counts[factor].values, rtol=1e-10)
    again = tight.most_probable_sequence(frame, lengths=lengths)
    assert again.log_probability == pytest.approx(path.log_probability, abs=1e-9)


def test_a_gap_with_no_observed_descendant_is_not_counted():
    a, b = pgm.Discrete("a", 2), pgm.Discrete("b", 2)
    factors = [
        pgm.conditional(a, pgm.Table([0.25, 0.75])),
        pgm.conditional(b, pgm.Table([[0.9, 0.1], [0.1, 0.9]]), switch=[a]),
    ]
    frame = {"a": [0, None, None, 1, 1], "b": [None, 0, None, 1, 1]}
    found = pgm.JunctionTree(pgm.Model(pgm.Graph(factors))).expectations(
        frame, weights=[1, 2, 3, 4, 0]
    )
    np.testing.assert_allclose(found.statistics[0].values[0], [1 + 1.5, 0.5 + 4])
    np.testing.assert_allclose(found.statistics[1].values[0], [[1.5, 0], [0.5, 4]])


def test_an_impossible_row_is_named():
    a = pgm.Discrete("a", 2)
    engine = pgm.JunctionTree(pgm.Model(pgm.Graph([pgm.conditional(a, pgm.Table([1.0, 0.0]))])))
    frame = {"a": [0, None, 0, 1, 0]}
    with pytest.raises(pgm.ImpossibleEvidenceError, match="row 3"):
        engine.query_cases(frame)
    assert engine.log_likelihoods(frame).tolist() == [0, 0, 0, -np.inf, 0]


def test_path_samples_follow_the_smoothed_posterior():
    engine, frame = pgm.JunctionTree(sticky_chain(0.7)), {"y": [0, 1, None, 1, 0]}
    paths = engine.sample_sequence(frame, 20_000, rng=0)
    for name in "zy":
        expected = np.asarray(engine.query_sequence(frame)[name])[:, 1]
        np.testing.assert_allclose((paths[name] == "1").mean(axis=0), expected, atol=0.015)


def test_forecast_applies_the_transition():
    engine, frame = pgm.JunctionTree(sticky_chain(0.7)), {"y": [0, 1, 1]}
    now = np.asarray(engine.filter_sequence(frame)["z"])[-1]
    step = np.array([[0.7, 0.3], [0.3, 0.7]])
    np.testing.assert_allclose(engine.forecast(frame, 2)["z"], [now @ step, now @ step @ step])


@pytest.mark.parametrize("stay", [0.7, 0.97, 1.0])
@pytest.mark.parametrize(
    "lengths", [[9001], [8448], [70_003], [5, 4000, 1, 2995, 2000], [3] * 3000]
)
def test_stretches_equal_steps_one_by_one(stay, lengths, monkeypatch):
    model, rng = sticky_chain(stay), np.random.default_rng(0)
    frame = {
        "y": np.where(rng.random(sum(lengths)) < 0.3, None, rng.integers(2, size=sum(lengths)))
    }
    weights = rng.random(len(lengths))

    def answers():
        engine = pgm.JunctionTree(model)
        found = engine.expectations(frame, lengths=lengths, weights=weights)
        counts = [statistics.values for statistics in found.statistics.values()]
        smoothed = engine.query_sequence(frame, lengths=lengths)
        filtered = engine.filter_sequence(frame, lengths=lengths)
        return [found.log_likelihood, *counts, smoothed["z"], smoothed["y"], filtered["z"]]

    with monkeypatch.context() as patch:
        if stay == 0.7 or max(lengths) == 3:
            # These forget quickly, so they must not fall back.
            patch.setattr(forward_backward, "sweep_forward", None)
        stretched = answers()
    monkeypatch.setattr(forward_backward, "_STRETCHED_ROWS", np.inf)
    for found, expected in zip(stretched, answers(), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


def test_no_rows_give_empty_answers():
    posteriors = pgm.JunctionTree(pgm.read("asia")).query_cases({"smoke": []})
    assert posteriors.log_evidence.shape == (0,)
    assert np.asarray(posteriors["lung"]).shape == (0, 2)


def test_joints_of_cases_side_by_side_and_one_by_one():
    model = pgm.read("asia")
    frame = {"smoke": ["yes", "no", "no"], "dysp": ["yes", None, "no"]}
    expected = Enumeration(model).query_cases(frame)
    for engine in (pgm.JunctionTree(model), pgm.JunctionTree(model, order=model.variables.names)):
        found = engine.query_cases(frame)
        assert_same(model, found, expected)
        np.testing.assert_allclose(found["xray", "smoke"], expected["xray", "smoke"], atol=1e-12)


def test_moments_of_a_child_with_branches_of_different_families():
    side, x, y = pgm.Discrete("side", 2), pgm.Input("x"), pgm.Real("y")
    factors = [
        pgm.conditional(side, pgm.Table([0.25, 0.75])),
        pgm.conditional(y, pgm.LinearGaussian(1, 2, 1), inputs=[x], when={side: "0"}),
        pgm.conditional(y, pgm.MLP(2), inputs=[x], when={side: "1"}),
    ]
    frame = {"x": np.linspace(-1, 1, 30), "y": np.cos(np.arange(30))}
    model = pgm.em(pgm.Graph(factors), frame, max_iter=1, tol=0, rng=0).model
    draws = pgm.sample(model, 50_000, given={"x": [0.5]}, rng=0)["y"]
    found = pgm.JunctionTree(model).query({"x": 0.5})["y"]
    assert (found.mean[0], found.sd[0]) == pytest.approx((draws.mean(), draws.std()), abs=0.02)
