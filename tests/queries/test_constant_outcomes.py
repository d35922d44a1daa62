"""A variable of one state, such as a constant column gives, in an influence diagram."""

import pytest

import pgm
from pgm import queries


@pytest.mark.parametrize("remember", [True, False])
def test_it_may_follow_a_decision(remember):
    rain, take, note = pgm.Discrete("rain", 2), pgm.Discrete("take", 2), pgm.Discrete("note", 1)
    wet = pgm.Discrete("wet", 2)
    factors = [
        pgm.conditional(rain, pgm.Table([0.7, 0.3])),
        pgm.decision(take, observes=[rain]),
        pgm.conditional(wet, pgm.Table([[[1, 0], [1, 0]], [[0, 1], [1, 0]]]), switch=[rain, take]),
        pgm.conditional(note, pgm.Table([[[1], [1]], [[1], [1]]]), switch=[rain, wet]),
        pgm.utility("comfort", [wet, take], [[10, 6], [0, 0]]),
    ]
    best = queries.best_policy(pgm.Model(pgm.Graph(factors)), remember=remember)
    assert best.expected_utility == pytest.approx(0.7 * 10 + 0.3 * 6)
