"""Gaussian terms that span time."""

from collections import defaultdict

import numpy as np
import pytest

import pgm
from gaussian_support import (
    SLICES,
    assert_matches_dense,
    dense,
    gaussian,
    randomized,
    setting_of,
    terms_of,
    with_gaps,
)
from pgm import Discrete, Graph, LinearGaussian, Real, Table, conditional
from pgm.infer.exact.gaussian import sequential, spans_time
from pgm.infer.exact.gaussian.kalman import Smoother

x, y, s = Real("x", 2), Real("y", 2), Discrete("s", 2)


@pytest.fixture(scope="module")
def references():
    return defaultdict(dict)


def frame_of(rng, rows, share):
    frame = {"y": with_gaps(rng, (rows, 2), share), "u": rng.normal(size=rows)}
    return {**frame, "s": rng.integers(2, size=rows)}


@pytest.mark.parametrize("share", [0, 0.4])
@pytest.mark.parametrize("name", SLICES)
@pytest.mark.usefixtures("either_filter")
def test_short_sequences(name, share, references):
    rng = np.random.default_rng(0)
    frame = frame_of(rng, 17, share)
    frame["y"][-2:] = np.nan
    model = randomized(SLICES[name], rng)
    assert_matches_dense(model, frame, [5, 1, 2, 9], True, references[name, share])


@pytest.mark.parametrize("checkpoints", [False, True])
@pytest.mark.parametrize("name", ["state space", "longer lags", "constants"])
@pytest.mark.usefixtures("either_filter")
def test_long_sequences(name, checkpoints, monkeypatch, references):
    if checkpoints:
        monkeypatch.setattr(sequential, "SEGMENT_BYTES", 0)
        monkeypatch.setattr(sequential, "KEPT_BYTES", 20000)
    rng = np.random.default_rng(1)
    frame = frame_of(rng, 190, 0)
    frame["y"][90, 0] = np.nan
    # An explosive prior would leave the dense reference ill-conditioned.
    model = randomized(SLICES[name], rng)
    model = model.with_parameters({"x.weights": model.parameters["x.weights"] / 2})
    assert_matches_dense(model, frame, [170, 20], known=references[name])


@pytest.mark.usefixtures("either_filter")
def test_covariances_are_reused_once_they_settle():
    rng = np.random.default_rng(2)
    model = randomized(SLICES["state space"], rng)
    (term,) = terms_of(setting_of(model, frame_of(rng, 5000, 0)))
    parameters = term.system.parameters(model, inverted=False)
    segment = term.forward(parameters, 0, slice(0, 5000), None, term.kalman.updates(100), range(2))
    assert len(segment.chosen) == 5000
    assert segment.chosen.max() < 100
    distinct, _ = Smoother(term.kalman, range(2), 1e-15).covariances(segment, term.last)
    assert len(distinct) < 200


def test_an_observed_moving_average_is_smoothed_stably():
    # Solving for earlier shocks from later ones would double the rounding error at every step.
    shock, rng = Real("shock"), np.random.default_rng(3)
    factors = [
        conditional(shock, LinearGaussian(0, covariance=1)),
        conditional(Real("y"), LinearGaussian(0, [1, 0.2], 0), inputs=[shock, shock.prev]),
    ]
    model = pgm.Model(
        Graph(factors, initial=[conditional(Real("y"), LinearGaussian(0, covariance=1))])
    )
    assert_matches_dense(model, {"y": rng.normal(size=260)})


def trend(start):
    factors = [
        conditional(
            x, LinearGaussian([0, 0], [[1, 1], [0, 1]], np.diag([0.5, 0])), inputs=[x.prev]
        ),
        conditional(Real("y"), LinearGaussian(0, [1, 0], 2), inputs=[x]),
    ]
    return pgm.Model(Graph(factors, initial=[start]))


@pytest.mark.usefixtures("either_filter")
def test_a_diffuse_start_is_the_limit_of_wide_ones():
    series = {"y": np.array([np.nan, 1, np.nan, 4, 2, 7, np.nan, 9.0])}
    wide = trend(conditional(x, LinearGaussian([0, 0], covariance=1e7)))
    setting, flat = setting_of(wide, series), trend(pgm.diffuse(x))
    expected = dense(wide, setting, terms_of(setting)[0], 0, range(8))
    bound = terms_of(setting_of(flat, series))[0].bind(flat)
    limit = expected.log_likelihood + np.log(2 * np.pi * 1e7)
    assert bound.log_table.sum() == pytest.approx(limit, abs=1e-5)
    means, covariances = bound.moments([0], np.ones((1, 8)), False)
    for row in range(8):
        np.testing.assert_allclose(means[row], expected.moments([0], row)[0], atol=1e-5)
        np.testing.assert_allclose(covariances[row], expected.moments([0], row)[1], atol=1e-5)
    variances = np.diagonal(bound.moments([0], np.ones((1, 8)), True)[1], axis1=1, axis2=2)
    assert np.isinf(variances[:4]).tolist() == [[1, 1], [0, 1], [1, 1], [0, 0]]
    assert variances[1, 0] == pytest.approx(2)


def test_an_undetermined_diffuse_start_is_refused():
    model = trend(pgm.diffuse(x))
    bound = terms_of(setting_of(model, {"y": [1.0, 2, 3, 4]}, [3, 1]))[0].bind(model)
    with pytest.raises(pgm.DataError, match="row 3 does not determine 'x'"):
        bound.moments([0], np.ones((1, 4)), False)


@pytest.mark.parametrize("name", ["longer lags", "constants"])
@pytest.mark.usefixtures("either_filter")
def test_paths_have_the_joint_posterior(name):
    rng = np.random.default_rng(4)
    model = randomized(SLICES[name], rng)
    setting = setting_of(model, frame_of(rng, 5, 0.3))
    (term,) = terms_of(setting)
    expected = dense(model, setting, term, 0, range(5))
    draws = term.bind(model).complete(np.zeros((40000, 5), dtype=int), rng)
    paths = np.empty((40000, len(expected.mean)))
    for (variable, row), at in expected.places.items():
        paths[:, at] = draws[variable][:, row]
    sd = np.sqrt(np.diag(expected.covariance).clip(1e-12))
    assert (np.abs(paths.mean(axis=0) - expected.mean) < 0.025 * sd).all()
    assert (np.abs(np.cov(paths.T) - expected.covariance) < 0.035 * np.outer(sd, sd)).all()


@pytest.mark.parametrize("name", SLICES)
def test_a_slice_equals_its_unrolled_graph(name):
    rng = np.random.default_rng(5)
    model, frame = randomized(SLICES[name], rng), frame_of(rng, 6, 0.3)
    names = [name for name in frame if name in model.variables]
    evidence = {f"{name}[{t}]": frame[name][t] for name in names for t in range(6)}
    steps = pgm.JunctionTree(model).query_sequence(frame)
    unrolled = pgm.JunctionTree(model.unroll(6)).query(evidence)
    assert steps.log_evidence == pytest.approx(unrolled.log_evidence, rel=1e-10)
    for t in range(6):
        np.testing.assert_allclose(steps["y"].mean[t], unrolled[f"y[{t}]"].mean, atol=1e-9)
        np.testing.assert_allclose(
            steps["y"].covariance[t], unrolled[f"y[{t}]"].covariance, atol=1e-9
        )


def test_a_switching_chain_is_refused():
    rng = np.random.default_rng(6)
    model = randomized(SLICES["observed switch"], rng)
    with pytest.raises(pgm.UnsupportedError, match=r"'s', row 1.*p\(x \| s, x\[t-1\]\).*pgm.Gibbs"):
        spans_time(setting_of(model, {"y": rng.normal(size=(4, 2)), "s": ["0", None, "1", "1"]}))


@pytest.mark.parametrize("hidden_switch", [True, False])
def test_a_switching_forecast_fails_only_when_asked_for(hidden_switch):
    rng = np.random.default_rng(7)
    regimes = Graph(
        [conditional(s, Table()), gaussian(y, y.prev, switch=[s])], initial=[gaussian(y)]
    )
    model = randomized(regimes if hidden_switch else SLICES["observed switch"], rng)
    frame = {"y": np.vstack([rng.normal(size=(4, 2)), np.full((2, 2), np.nan)])}
    frame["s"] = [None] * 6 if hidden_switch else ["0", "1", "1", "0", None, None]
    (term,) = terms_of(setting_of(model, frame))
    (known,) = terms_of(setting_of(model, {name: column[:4] for name, column in frame.items()}))
    bound = term.bind(model)
    np.testing.assert_allclose(bound.log_table[:, :4], known.bind(model).log_table)
    np.testing.assert_allclose(bound.log_table[:, 4:], 0, atol=1e-12)
    number = model.variables.number("y")
    assert np.isnan(bound.complete(np.zeros((1, 6), dtype=int), rng)[number][0, 5]).all()
    with pytest.raises(pgm.UnsupportedError, match="'y' has no exact posterior at row"):
        bound.moments([number], np.ones_like(bound.log_table), False)


@pytest.mark.usefixtures("either_filter")
def test_a_plate_of_coupled_chains():
    xs, ys, rng = pgm.Plate(Real("x"), 3), pgm.Plate(Real("y"), 3), np.random.default_rng(8)
    step = gaussian(xs, xs[:].prev, xs[[1, 2, 0]].prev)
    model = randomized(Graph([step, gaussian(ys, xs)], initial=[gaussian(xs)]), rng)
    assert_matches_dense(model, {"y": with_gaps(rng, (9, 3), 0.3)}, [6, 3], filtered=True)
