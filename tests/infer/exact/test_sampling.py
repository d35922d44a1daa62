"""Ancestral and posterior draws follow the exact marginals."""

import numpy as np
import pytest

import pgm


@pytest.mark.parametrize("evidence", [None, {"dysp": "yes", "xray": [0.9, 0.1]}])
def test_draws_follow_the_joint(evidence):
    engine = pgm.JunctionTree(pgm.read("asia"))
    draws = (
        engine.sample(40_000, evidence, rng=0)
        if evidence
        else pgm.sample(engine.model, 40_000, rng=0)
    )
    for (bronc, either), probability in engine.query(evidence)["bronc", "either"].to_dict().items():
        share = np.mean((draws["bronc"] == bronc) & (draws["either"] == either))
        assert share == pytest.approx(probability, abs=0.01)
    assert not ((draws["lung"] == "yes") & (draws["either"] == "no")).any()


@pytest.mark.parametrize("constant", [False, True])
def test_sequences_follow_the_forecast(constant):
    mode = pgm.Discrete("mode", 2, constant=constant)
    z, y, level = pgm.Discrete("z", 2), pgm.Real("y"), pgm.Real("level")
    moves = np.random.default_rng(0).dirichlet([1, 1], (2, 2, 2))
    factors = [
        pgm.conditional(mode, pgm.Table([0.3, 0.7])),
        pgm.conditional(z, pgm.Table(moves), switch=[mode, z.prev, z.lagged(2)]),
        pgm.conditional(y, pgm.LinearGaussian(mean=[0, 2], covariance=1), switch=[z]),
    ]
    initial = [pgm.conditional(z, pgm.Table([0.9, 0.1]))]
    if constant:
        factors.append(pgm.conditional(level, pgm.LinearGaussian(1, 0.5, 1), inputs=[level.prev]))
        initial.append(pgm.conditional(level, pgm.LinearGaussian(mean=0, covariance=1)))
    model = pgm.Model(pgm.Graph(factors, initial=initial))
    draws = pgm.sample(model, 30_000, steps=6, rng=0)
    expected = pgm.JunctionTree(model).query_sequence([{}] * 6)
    np.testing.assert_allclose(
        (draws["z"] == "1").reshape(-1, 6).mean(0), expected["z"][:, 1], atol=0.012
    )
    for name in ["y", "level"][: 1 + constant]:
        np.testing.assert_allclose(
            draws[name].reshape(-1, 6).mean(0), expected[name].mean[:, 0], atol=0.04
        )
    modes = draws["mode"].reshape(-1, 6)
    assert (modes == modes[:, :1]).all() == constant


def test_a_markov_network_is_drawn_exactly():
    a, b = pgm.Discrete("a", 2), pgm.Discrete("b", 2)
    draws = pgm.sample(
        pgm.Model(pgm.Graph([pgm.potential([a, b], [[1, 0], [2, 5]])])), 20_000, rng=0
    )
    assert np.mean(draws["b"] == "1") == pytest.approx(5 / 8, abs=0.012)


def test_inputs_must_be_given():
    u, y = pgm.Input("u"), pgm.Real("y")
    model = pgm.Model(pgm.Graph([pgm.conditional(y, pgm.LinearGaussian(1, 2, 0), inputs=[u])]))
    np.testing.assert_allclose(pgm.sample(model, given={"u": [0, 1, 2]})["y"], [1, 3, 5])
    with pytest.raises(pgm.DataError, match="input 'u'"):
        pgm.sample(model, 3)
