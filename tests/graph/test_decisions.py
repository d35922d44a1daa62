import numpy as np
import pytest

import pgm
from pgm import Table, conditional, decision, utility

Z, SIGNS = pgm.Discrete("z", 2), pgm.Plate(pgm.Discrete("sign", 2), 2)
NOISE, PAYOFFS = np.array([[0.8, 0.2], [0.3, 0.7]]), np.array([[0.0, 0.0], [-3.0, 2.0]])
CHANCE = [conditional(Z, Table([0.5, 0.5])), conditional(SIGNS, Table(NOISE), switch=[Z])]


def worth(*factors):
    model = pgm.Model(pgm.Graph([*CHANCE, *factors]))
    assert repr(eval(repr(model))) == repr(model)
    return pgm.queries.best_policy(model, remember=False).expected_utility


def test_a_lone_decision_sees_the_whole_plate():
    bet = pgm.Discrete("bet", 2)
    expected = np.einsum("za,zb,dz->abd", NOISE, NOISE, PAYOFFS / 2).max(axis=-1).sum()
    found = worth(decision(bet, observes=[SIGNS]), utility("u", [bet, Z], PAYOFFS))
    assert found == pytest.approx(expected)


def test_a_plate_of_decisions_has_a_utility_for_each():
    bets = pgm.Plate(pgm.Discrete("bet", 2), 2)
    expected = 2 * np.einsum("za,dz->ad", NOISE, PAYOFFS / 2).max(axis=-1).sum()
    found = worth(decision(bets, observes=[SIGNS]), utility("u", [bets, Z], PAYOFFS))
    assert found == pytest.approx(expected)
