"""The vector kernels, against NumPy."""

import numpy as np
import pytest

import pgm
import pgm_models
from pgm.kernels.discrete.scaling import add_logs, exponentiate


@pytest.mark.parametrize("count", [*range(1, 18), 100_000])
def test_logarithms_are_within_two_ulp_and_write_nothing_else(count):
    rng = np.random.default_rng(count)
    totals = np.exp(rng.uniform(-700, 700, count) * 10.0 ** -rng.integers(16, size=count))
    logs = np.zeros(count + 8)
    add_logs(totals, logs[:count])
    np.testing.assert_array_max_ulp(logs[:count], np.log(totals), 2)
    assert not logs[count:].any()


def test_a_logarithm_keeps_one_and_nan():
    logs = np.zeros(2)
    add_logs(np.array([1.0, np.nan]), logs)
    np.testing.assert_array_equal(logs, [0.0, np.nan])


@pytest.mark.parametrize("rows", range(1, 18))
def test_rows_are_exponentiated_below_their_largest_entry(rows):
    logs = np.random.default_rng(rows).normal(0, 50, (3, rows))
    tables, shifts = np.empty_like(logs), np.zeros(rows)
    exponentiate(logs, np.array([0, len(logs)]), tables, shifts)
    np.testing.assert_array_equal(shifts, logs.max(axis=0))
    np.testing.assert_allclose(tables, np.exp(logs - shifts), rtol=1e-15)


@pytest.mark.parametrize("states", [4, 7, 13])
def test_tiled_steps_equal_a_plain_recursion(states):
    rng, steps = np.random.default_rng(states), 5000
    moves, shows = rng.dirichlet(np.ones(states), states), rng.dirichlet(np.ones(3), states)
    start, y = np.ones(states) / states, rng.integers(3, size=steps)
    forward, backward, log_likelihood = np.empty((steps, states)), np.ones((steps, states)), 0.0
    for step in range(steps):
        joint = (forward[step - 1] @ moves if step else start) * shows[:, y[step]]
        forward[step], log_likelihood = joint / joint.sum(), log_likelihood + np.log(joint.sum())
    pairs = np.zeros((states, states))
    for step in range(steps - 2, -1, -1):
        onward = moves * shows[:, y[step + 1]] * backward[step + 1]
        backward[step] = onward.sum(axis=1) / onward.sum()
        pairs += forward[step, :, None] * onward / (forward[step] @ onward).sum()
    graph = pgm_models.categorical_hmm(states, 3, start=start, transitions=moves, emissions=shows)
    fit = pgm.em(pgm.Model(graph), {"y": y}, max_iter=1, tol=0)
    assert fit.history[0] == pytest.approx(log_likelihood, rel=1e-12)
    expected = pairs / pairs.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(fit.model.parameters["z.probabilities"], expected, rtol=1e-10)


@pytest.mark.parametrize("sizes", [(4, 9, 5), (6, 4, 11)])
def test_tiled_cases_equal_dense_sums(sizes):
    rng = np.random.default_rng(0)
    a, b, c = (pgm.Discrete(name, size) for name, size in zip("abc", sizes, strict=True))
    first, second, third = (
        rng.dirichlet(np.ones(size), rows)
        for size, rows in zip(sizes, [None, *sizes[:2]], strict=True)
    )
    factors = [
        pgm.conditional(a, pgm.Table(first)),
        pgm.conditional(b, pgm.Table(second), switch=[a]),
        pgm.conditional(c, pgm.Table(third), switch=[b]),
    ]
    frame = {"a": rng.random((300, sizes[0])), "c": rng.random((300, sizes[2]))}
    joint = np.einsum("a,ab,bc,ra,rc->rabc", first, second, third, frame["a"], frame["c"])
    joint /= joint.sum(axis=(1, 2, 3), keepdims=True)
    counts = pgm.JunctionTree(pgm.Model(pgm.Graph(factors))).expectations(frame).statistics
    np.testing.assert_allclose(counts[1].values[0], joint.sum(axis=(0, 3)), rtol=1e-11)
    np.testing.assert_allclose(counts[2].values[0], joint.sum(axis=(0, 1)), rtol=1e-11)
