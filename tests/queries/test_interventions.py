import numpy as np
import pytest
from scipy.special import expit

import pgm
from pgm.queries import do
from queries_support import hybrid_model, joint, random_model


@pytest.mark.parametrize("seed", range(12))
def test_an_intervention_is_the_truncated_product(seed):
    model = random_model(seed)
    rng = np.random.default_rng(seed)
    first, second = (model.variables[number] for number in rng.permutation(5)[:2])
    settings = {first.name: first.states[-1], second.name: rng.dirichlet(np.ones(second.size))}
    keys = [f"{name}.probabilities" for name in settings]
    cut = {key: np.ones(model.parameters[key].shape) for key in keys}
    np.testing.assert_allclose(joint(do(model, settings)), joint(model, settings, cut))


def test_setting_a_gaussian_moves_its_effects_and_not_its_causes():
    posterior = pgm.JunctionTree(do(hybrid_model(), {"x": 2.0})).query({"b": "2"})
    np.testing.assert_allclose(posterior["a"], [0.3, 0.7])
    np.testing.assert_allclose([posterior["y"].mean, posterior["y"].variance], [[7], [0.5]])
    np.testing.assert_allclose(
        [posterior["x"].mean, posterior["x"].variance], [[2], [0]], atol=1e-12
    )


def test_reals_and_counts_become_constants_of_any_family():
    dose, visits, group = pgm.Real("dose"), pgm.Count("visits"), pgm.Discrete("group", 2)
    cured, cost = pgm.Discrete("cured", 2), pgm.Real("cost")
    factors = [
        pgm.conditional(group, pgm.Table([0.4, 0.6])),
        pgm.conditional(dose, pgm.LinearGaussian([0, 1], None, 1), switch=[group]),
        pgm.conditional(visits, pgm.Poisson([1, 4]), switch=[group]),
        pgm.conditional(cured, pgm.Softmax([0.1], [[0.5, -1, 0.2]]), inputs=[dose, group, visits]),
        pgm.conditional(cost, pgm.LinearGaussian(1, [[2, 10]], 1), inputs=[dose, visits]),
    ]
    after = do(pgm.Model(pgm.Graph(factors)), {"dose": 2.0, "visits": 3})
    posterior = pgm.JunctionTree(after).query()
    assert posterior["cured"][1] == pytest.approx(expit([1.7, 0.7]) @ [0.4, 0.6])
    assert posterior["cost"].mean == pytest.approx([35])
    assert posterior["visits"].mean == pytest.approx([3])
    draws = pgm.sample(after, 5, rng=0)
    assert set(np.ravel(draws["visits"])) == {3}
    assert set(np.ravel(draws["dose"])) == {2}


@pytest.mark.parametrize("shared", [False, True])
def test_one_member_of_a_plate(shared):
    chain = pgm.Plate(pgm.Discrete("x", 2), 4)
    tables = np.random.default_rng(0).dirichlet([1, 1], (3, 2))
    tables = tables[[0, 0, 0]] if shared else tables
    step = pgm.Table(tables[0] if shared else tables)
    factors = [
        pgm.conditional(chain[0], pgm.Table([0.2, 0.8])),
        pgm.conditional(chain[1:], step, switch=[chain[:-1]], shared=shared),
    ]
    posterior = pgm.JunctionTree(do(pgm.Model(pgm.Graph(factors)), {"x[2]": "1"})).query()
    expected = [[0.2, 0.8], [0.2, 0.8] @ tables[0], [0, 1], tables[2, 1]]
    np.testing.assert_allclose(posterior["x"], expected)


def test_a_slice_is_set_at_every_step():
    act, z = pgm.Discrete("act", 2), pgm.Discrete("z", 2)
    moves = np.random.default_rng(0).dirichlet([1, 1], (2, 2))
    graph = pgm.Graph(
        [
            pgm.conditional(act, pgm.Table([[0.9, 0.1], [0.3, 0.7]]), switch=[act.prev]),
            pgm.conditional(z, pgm.Table(moves), switch=[act, z.prev]),
        ],
        initial=[pgm.stationary(act), pgm.conditional(z, pgm.Table([1, 0]))],
    )
    after = do(pgm.Model(graph), {"act": "1"}).unroll(3)
    np.testing.assert_allclose(pgm.JunctionTree(after).query()["z[2]"], moves[1, 0] @ moves[1])


def test_a_slice_stays_one_when_its_only_transition_is_cut():
    z, x = pgm.Discrete("z", 2), pgm.Real("x")
    walks = [
        (pgm.conditional(z, pgm.Table([[0.9, 0.1], [0.2, 0.8]]), switch=[z.prev]), z, "1"),
        (pgm.conditional(x, pgm.LinearGaussian(0, 0.5, 1), inputs=[x.prev]), x, 2.0),
    ]
    for step, variable, value in walks:
        model = pgm.Model(pgm.Graph([step], initial=[pgm.stationary(variable)]))
        draws = pgm.sample(do(model, {variable: value}), 1, steps=3, rng=0)
        assert np.ravel(draws[variable.name]).tolist() == [value] * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"a": "2"}, "no state"),
        ({"a": [0.5, 0.6]}, "sum to 1"),
        ({"x": [1, 2]}, "1 finite"),
        ({"x": np.inf}, "finite"),
        ({"z": 1}, "no variable"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(pgm.PgmError, match=message):
        do(hybrid_model(), settings)


def test_a_markov_network_has_no_causes():
    model = pgm.Model(pgm.Graph([pgm.potential([pgm.Discrete("a", 2)], [1, 2])]))
    with pytest.raises(pgm.UnsupportedError, match="evidence"):
        do(model, {"a": "0"})


def test_nan_does_not_cancel_an_intervention():
    family = pgm.LinearGaussian(0.0, covariance=1.0)
    model = pgm.Model(pgm.Graph([pgm.conditional(pgm.Real("x"), family)]))
    with pytest.raises(pgm.DataError, match="'x' is set to NaN"):
        pgm.queries.do(model, {"x": float("nan")})
