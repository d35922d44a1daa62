"""Reductions that a user might write are proved, and slightly wrong ones get a counterexample."""

import numpy as np
import pytest

import pgm
from pgm import LinearGaussian, Table, conditional
from pgm.verify import assert_equivalent, equivalent


def model(*factors, initial=()):
    return pgm.Model(pgm.Graph(factors, initial=initial))


def divorcing(error):
    """A noisy-OR is a chain of gates with one cause each."""
    causes, strengths = [pgm.Discrete(f"c{at}", 2) for at in range(4)], [0.1, 0.4, 0.6, 0.9]
    gates = [pgm.Discrete(name, 2) for name in ["g0", "g1", "g2", "g3", "effect"]]
    priors = [conditional(cause, Table([0.8, 0.2])) for cause in causes]
    chain = [conditional(gates[0], Table([0.99, 0.01]))]
    for at, chance in enumerate(np.add(strengths, [0, error, 0, 0])):
        table = Table([[[1, 0], [1 - chance, chance]], [[0, 1], [0, 1]]])
        chain.append(conditional(gates[at + 1], table, switch=[gates[at], causes[at]]))
    whole = conditional(gates[-1], pgm.NoisyOr(strengths, 0.01), inputs=causes)
    return model(*priors, whole), model(*priors, *chain)


def sum_and_difference(error):
    """The average of two readings and their difference are independent."""
    x, both = pgm.Real("x"), pgm.Real("both", 2)
    parts = pgm.Real("parts", 2)
    readings = LinearGaussian([0, 0], [[1], [1]], np.eye(2))
    rotated = LinearGaussian([5, 0], None, np.diag([2.5 + error, 2]))
    back = LinearGaussian([0, 0], [[1, 0.5], [1, -0.5]], 0.0)
    return (
        model(conditional(x, LinearGaussian(5, None, 2)), conditional(both, readings, inputs=[x])),
        model(conditional(parts, rotated), conditional(both, back, inputs=[parts])),
    )


def mealy_to_moore(error):
    """A machine that emits on its arcs is one that emits in states which remember the symbol."""
    rng = np.random.default_rng(0)
    moves, emissions = rng.dirichlet([3] * 3, 3), rng.dirichlet([3, 3], (3, 3))
    z, y, pair = pgm.Discrete("z", 3), pgm.Discrete("y", 2), pgm.Discrete("pair", 6)
    mealy = model(
        conditional(z, Table(moves), switch=[z.prev]),
        conditional(y, Table(emissions), switch=[z.prev, z]),
        initial=[conditional(z, Table([1, 0, 0])), conditional(y, Table([1, 0]))],
    )
    emissions[2, 1] += [error, -error]
    arcs = (moves[:, :, None] * emissions).reshape(3, 6).repeat(2, axis=0)
    return mealy, model(
        conditional(pair, Table(arcs), switch=[pair.prev]),
        conditional(y, Table(np.tile(np.eye(2), (3, 1))), switch=[pair]),
        initial=[conditional(pair, Table(np.eye(6)[0]))],
    )


@pytest.mark.parametrize("reduction", [divorcing, sum_and_difference, mealy_to_moore])
def test_it_is_proved_and_an_error_of_a_millionth_is_caught(reduction):
    assert_equivalent(*reduction(0.0))
    pair = reduction(1e-6)
    example = equivalent(*pair).counterexample
    plain = [own.unroll(len(example.assignment)) if own.graph.is_slice else own for own in pair]
    found = [pgm.JunctionTree(own).log_evidence(example.assignment) for own in plain]
    assert found == pytest.approx(example.log_probabilities, abs=1e-10)
    assert abs(found[0] - found[1]) > 1e-8
