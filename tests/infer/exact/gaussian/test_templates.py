"""Systems that are wide enough for the filter to leave whole vectors of columns alone."""

import pickle

import numpy as np
import pytest
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import pgm
from gaussian_support import setting_of, terms_of, with_gaps
from pgm.infer.exact.gaussian import kalman, sequential
from pgm.kernels.gaussian.updates import MILD
from pgm_models import linear_dynamical_system

STEPS = 70


def problem(states, dim, first=1.0, units=1.0):
    rng = np.random.default_rng(states)
    drift, noise = (
        r @ r.T / len(r) + 0.1 * np.eye(len(r))
        for r in (rng.normal(size=(n, n)) for n in (states, dim))
    )
    units = np.broadcast_to(units, dim)
    blocks = {
        "transition": 0.9 * np.linalg.qr(rng.normal(size=(states, states)))[0],
        "transition_covariance": drift,
        "emission": rng.normal(size=(dim, states)) * units[:, None],
        "emission_covariance": noise * np.outer(units, units),
    }
    graph = linear_dynamical_system(states, dim, offset=0, start=(0, first), **blocks)
    return pgm.Model(graph), with_gaps(rng, (STEPS, dim), 0.2) * units, blocks


@pytest.fixture(params=[True, False], ids=["kept", "redone"])
def segments(request, monkeypatch):
    monkeypatch.setattr(kalman, "repays_tuning", lambda *_: True)
    if not request.param:
        monkeypatch.setattr(sequential, "SEGMENT_BYTES", 0)
        monkeypatch.setattr(sequential, "KEPT_BYTES", 0)


@pytest.mark.usefixtures("segments")
@pytest.mark.parametrize(("states", "dim"), [(16, 16), (11, 19), (21, 3)])
def test_smoothing_with_gaps_is_that_of_statsmodels(states, dim):
    model, y, blocks = problem(states, dim)
    peer = KalmanSmoother(
        dim, states, design=blocks["emission"], obs_cov=blocks["emission_covariance"],
        transition=blocks["transition"], selection=np.eye(states),
        state_cov=blocks["transition_covariance"],
    )  # fmt: skip
    peer.bind(y)
    peer.initialize_known(np.zeros(states), np.eye(states))
    theirs, engine = peer.smooth(), pgm.JunctionTree(model)
    ours, filtered = engine.query_sequence({"y": y}), engine.filter_sequence({"y": y})["x"]
    assert ours.log_evidence == pytest.approx(theirs.llf, rel=1e-11)
    np.testing.assert_allclose(ours["x"].mean, theirs.smoothed_state.T, atol=1e-9)
    np.testing.assert_allclose(ours["x"].covariance, theirs.smoothed_state_cov.T, atol=1e-9)
    np.testing.assert_allclose(filtered.mean, theirs.filtered_state.T, atol=1e-9)
    np.testing.assert_allclose(filtered.covariance, theirs.filtered_state_cov.T, atol=1e-9)
    np.testing.assert_array_equal(ours["y"].variance == 0, ~np.isnan(y))


@pytest.mark.usefixtures("segments")
@pytest.mark.parametrize("first", [1.0, 1e16])
def test_mild_steps_agree_with_careful_ones(first, monkeypatch):
    model, y, _ = problem(9, 10, first)

    def answers():
        engine, frame, lengths = pgm.JunctionTree(model), {"y": y}, [STEPS - 9, 9]
        seen = engine.query_sequence(frame, lengths=lengths)["y"]
        pair = engine.expectations(frame, lengths=lengths).statistics[0]
        best = engine.most_probable_sequence(frame, lengths=lengths)
        return seen.mean, seen.covariance, pair.mean, pair.scatter, best.assignment["x"]

    tuned = answers()
    monkeypatch.setattr(kalman, "repays_tuning", lambda *_: False)
    for found, expected in zip(tuned, answers(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize(("first", "careful"), [(1.0, []), (1e16, [0])])
def test_units_do_not_decide_which_steps_are_mild(first, careful):
    model, y, _ = problem(12, 24, first, np.logspace(-9, 9, 24))
    (term,) = terms_of(setting_of(model, {"y": y}))
    parameters, room = term.system.parameters(model, inverted=False), term.kalman.updates(STEPS)
    segment = term.forward(parameters, 0, slice(0, STEPS), None, room, range(0))
    assert np.flatnonzero(room.facts[segment.chosen, MILD] == 0).tolist() == careful


def test_one_step_at_a_time_follows_gaps_in_parents_and_leaves():
    model, y, _ = problem(12, 12)
    x = with_gaps(np.random.default_rng(0), (STEPS, 12), 0.97)
    engine = pgm.JunctionTree(model)
    batch, online = engine.filter_sequence({"x": x, "y": y}), engine.online()
    steps = [online.update({"x": a, "y": b}) for a, b in zip(x, y, strict=True)]
    assert online.log_evidence == pytest.approx(batch.log_evidence, rel=1e-11)
    np.testing.assert_allclose([now["x"].mean for now in steps], batch["x"].mean, atol=1e-9)
    assert pickle.loads(pickle.dumps(online)).update({}).log_evidence == online.log_evidence
