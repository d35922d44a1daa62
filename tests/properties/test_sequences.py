"""Slice graphs against enumeration of their unrolled graphs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgm
from pgm.graph.statistics import Counts
from pgm.strategies import data_with_gaps, slice_graphs, weight_tables
from pgm.verify import Enumeration
from pgm.verify.checks.engines import require_same_posterior
from properties_support import first_rows, rich_slices, sequences

TOL = 1e-9


def assert_same_step(found, row, expected, expected_row):
    for name in expected:
        ours, truth = found[name], expected[name]
        parts = ("mean", "covariance") if isinstance(truth, pgm.RealMarginal) else ("real",)
        for part in parts:
            a, b = np.asarray(getattr(ours, part)), np.asarray(getattr(truth, part))
            np.testing.assert_allclose(a[row], b[expected_row], rtol=TOL, atol=TOL)


def one_case(model, columns):
    """A whole sequence's columns as evidence for the unrolled model."""
    return {
        name if model.variables[name].constant else f"{name}[{step}]": value
        for name, column in columns.items()
        for step, value in enumerate(column)
    }


@given(sequences(count=3))
def test_smoothing(problem):
    model, frame, lengths = problem
    expected = Enumeration(model).query_sequence(frame, lengths)
    found = pgm.JunctionTree(model).query_sequence(frame, lengths=lengths)
    require_same_posterior(found, expected, TOL)
    assert found.log_evidences == pytest.approx(expected.log_evidences, TOL, TOL)


@given(rich_slices(), st.data())
def test_smoothing_with_every_feature_of_a_graph(model, data):
    frame = data.draw(data_with_gaps(model, max_rows=4))
    if data.draw(st.booleans()):
        frame["z"] = data.draw(weight_tables((len(frame["z"]), 2), zeros=False))
    keys = [name for name in model.variables.names if name != "n"]
    found, expected = (
        pgm.JunctionTree(model).query_sequence(frame),
        Enumeration(model).query_sequence(frame),
    )
    require_same_posterior(found, expected, TOL, [*keys, ("s[1]", "z")])


@given(sequences(constants_hidden=True))
def test_filtering_is_smoothing_of_each_prefix(problem):
    model, frame, (steps,) = problem
    filtered = pgm.JunctionTree(model).filter_sequence(frame)
    for step in range(steps):
        prefix = Enumeration(model).query_sequence(first_rows(frame, step + 1))
        assert_same_step(filtered, step, prefix, step)


@given(slice_graphs(max_discrete=2) | slice_graphs(max_discrete=0, max_real=3), st.data())
def test_a_forecast_is_smoothing_of_empty_steps(model, data):
    frame = data.draw(data_with_gaps(model, max_rows=3))
    padded = {name: [*column, None, None] for name, column in frame.items()}
    forecast = pgm.JunctionTree(model).forecast(frame, 2)
    assert_same_step(
        forecast, slice(None), Enumeration(model).query_sequence(padded), slice(-2, None)
    )


@given(sequences())
def test_the_best_path(problem):
    model, frame, (steps,) = problem
    best = pgm.JunctionTree(model).most_probable_sequence(frame)
    reference = Enumeration(model.unroll(steps))
    seen = {
        name: value for name, value in reversed(one_case(model, frame).items()) if value is not None
    }
    for name, column in frame.items():
        if model.variables[name].constant:
            seen[name] = next(filter(None, column), None)
    expected = reference.most_probable(seen).log_probability
    assert best.log_probability == pytest.approx(expected, TOL, TOL)
    assert reference.log_evidence(one_case(model, best.assignment)) == pytest.approx(
        expected, TOL, TOL
    )


@given(sequences())
def test_sampled_paths(problem):
    model, frame, (steps,) = problem
    draws = pgm.JunctionTree(model).sample_sequence(frame, 1000, rng=0)
    expected = Enumeration(model).query_sequence(frame)
    for variable in model.variables:
        belief = expected[variable.name]
        if isinstance(variable, pgm.Discrete):
            shares = (draws[variable.name][..., None] == np.array(variable.states)).mean(axis=0)
            assert (np.abs(shares - belief) <= 0.1 * (belief > 0)).all()
        else:
            means = draws[variable.name].mean(axis=0).reshape(steps, -1)
            assert (np.abs(means - belief.mean) <= 0.2 * belief.sd + 1e-7).all()


@given(slice_graphs(), st.data())
def test_long_sequences_match_the_unrolled_graph(model, data):
    hidden = [variable.name for variable in model.variables if variable.constant]
    frame = data.draw(data_with_gaps(model, min_rows=25, max_rows=25, hidden=hidden))
    found = pgm.JunctionTree(model).query_sequence(frame)
    expected = pgm.JunctionTree(model.unroll(25)).query(one_case(model, frame))
    assert found.log_evidence == pytest.approx(expected.log_evidence, TOL, TOL)
    for name in frame:
        steps = [expected[f"{name}[{step}]"] for step in range(25)]
        np.testing.assert_allclose(found[name], steps, atol=TOL)


@given(slice_graphs(max_real=0) | rich_slices(), st.data())
def test_many_copies_of_a_sequence_match_one(model, data):
    """So many rows run in stretches side by side, which begin in the middle of sequences."""
    frame = data.draw(data_with_gaps(model, max_rows=12))
    steps, engine = len(next(iter(frame.values()))), pgm.JunctionTree(model)
    copies = 4096 // steps + data.draw(st.integers(1, 300))
    repeated, lengths = {name: cells * copies for name, cells in frame.items()}, [steps] * copies
    weights = np.arange(copies) % 3
    found, one = engine.query_sequence(repeated, lengths=lengths), engine.query_sequence(frame)
    assert found.log_evidences == pytest.approx(one.log_evidence, TOL, TOL)
    for variable in model.variables:
        if isinstance(variable, pgm.Discrete):
            expected = np.tile(one[variable.name], (copies, 1))
            np.testing.assert_allclose(found[variable.name], expected, atol=TOL)
    totals = engine.expectations(repeated, lengths=lengths, weights=weights).statistics
    for factor, counts in engine.expectations(frame).statistics.items():
        if isinstance(counts, Counts):
            np.testing.assert_allclose(
                totals[factor].values / weights.sum(), counts.values, atol=TOL
            )
