import numpy as np
import pytest

import pgm
from pgm.edit import add_arc, remove_arc, replace_factor, reverse_arc

ASIA = pgm.read("asia")


def gaussians():
    s, (u, x, y) = pgm.Discrete("s", 2), map(pgm.Real, "uxy")
    factors = [
        pgm.conditional(s, pgm.Table([0.3, 0.7])),
        pgm.conditional(u, pgm.LinearGaussian(2, covariance=3)),
        pgm.conditional(x, pgm.LinearGaussian([1, -2], covariance=[1, 4]), switch=[s]),
        pgm.conditional(y, pgm.LinearGaussian(0.5, [[2, -1]], 0.3), inputs=[x, u]),
    ]
    return pgm.Model(pgm.Graph(factors))


def arcs(model):
    return set(pgm.structure.to_networkx(model).edges)


@pytest.mark.parametrize(
    ("model", "edit", "arc"),
    [
        (ASIA, add_arc, ("asia", "dysp")),
        (ASIA, reverse_arc, ("lung", "either")),
        (ASIA, reverse_arc, ("bronc", "dysp")),
        (gaussians(), add_arc, ("s", "y")),
        (gaussians(), add_arc, ("u", "x")),
        (gaussians(), reverse_arc, ("x", "y")),
    ],
)
def test_adding_and_reversing_keep_the_distribution(model, edit, arc):
    edited, rows = edit(model, *arc), pgm.sample(model, 300, rng=0)
    assert (arc if edit is add_arc else arc[::-1]) in arcs(edited) - arcs(model)
    before, after = (pgm.JunctionTree(own).log_likelihoods(rows) for own in (model, edited))
    np.testing.assert_allclose(after, before)


def test_removing_averages_over_the_parent():
    edited = remove_arc(ASIA, "either", "dysp")
    assert arcs(ASIA) - arcs(edited) == {("either", "dysp")}
    before, after = (pgm.verify.Enumeration(m).query()["bronc", "dysp"] for m in (ASIA, edited))
    np.testing.assert_allclose(after, before)
    for arc in ("s", "x"), ("x", "y"):
        models = gaussians(), remove_arc(gaussians(), *arc)
        before, after = (pgm.JunctionTree(m).query()["y"] for m in models)
        np.testing.assert_allclose([after.mean, after.sd], [before.mean, before.sd])


def test_a_factor_is_replaced_or_added():
    smoke, tar = ASIA.variables["smoke"], pgm.Discrete("tar", ["low", "high"])
    rows = {"no": {"low": 0.9, "high": 0.1}, "yes": {"high": 1}}
    new = pgm.conditional(smoke, pgm.Table({"no": 0.8, "yes": 0.2}))
    edited = replace_factor(ASIA, new, pgm.conditional(tar, pgm.Table(rows), switch=[smoke]))
    assert pgm.JunctionTree(edited).query()["tar"]["high"] == pytest.approx(0.28)


def test_refusals_name_the_arc_or_the_cycle():
    with pytest.raises(pgm.ModelError, match="cycle"):
        add_arc(ASIA, "dysp", "smoke")
    with pytest.raises(pgm.ModelError, match="no arc asia -> dysp"):
        remove_arc(ASIA, "asia", "dysp")
    with pytest.raises(pgm.ModelError, match="'x' is real"):
        reverse_arc(gaussians(), "s", "x")


Z, A, BET = (pgm.Discrete(name, ["no", "yes"]) for name in ("z", "a", "bet"))
COIN, NOISY = pgm.conditional(Z, pgm.Table([0.5, 0.5])), pgm.Table([[0.8, 0.2], [0.3, 0.7]])


def test_arcs_into_decisions_and_utilities_leave_them_what_they_are():
    gain = pgm.utility("gain", [BET, Z], [[0, 0], [-1, 1]])
    blind = pgm.Model(
        pgm.Graph([COIN, pgm.conditional(A, NOISY, switch=[Z]), pgm.decision(BET), gain])
    )
    seeing = add_arc(blind, "a", "bet")
    models = seeing, add_arc(seeing, "a", "gain"), remove_arc(seeing, "a", "bet")
    values = [pgm.queries.best_policy(model).expected_utility for model in models]
    assert values == pytest.approx([0.35 - 0.1, 0.35 - 0.1, 0])
    with pytest.raises(pgm.ModelError, match="chance nodes"):
        reverse_arc(seeing, "a", "bet")


def test_one_member_of_a_plate_gets_a_conditional_of_its_own():
    ys = pgm.Plate(pgm.Discrete("y", 2), 3)
    model = pgm.Model(pgm.Graph([COIN, pgm.conditional(ys, NOISY, switch=[Z])]))
    with pytest.raises(pgm.UnsupportedError, match="whole plate"):
        remove_arc(model, "z", "y[1]")
    changed = replace_factor(model, pgm.conditional(ys[1], pgm.Table([0.9, 0.1])))
    answer = pgm.JunctionTree(changed).query({"z": "yes"})["y"]
    np.testing.assert_allclose(answer, [[0.3, 0.7], [0.9, 0.1], [0.3, 0.7]])


def test_a_slice_drops_the_start_that_it_no_longer_needs():
    chain = pgm.Model(pgm.Graph([pgm.conditional(Z, NOISY, switch=[Z.prev])], initial=[COIN]))
    with pytest.raises(pgm.UnsupportedError, match="slice"):
        remove_arc(chain, "z", "z")
    assert not replace_factor(chain, COIN).graph.is_slice
    assert len(replace_factor(chain, *chain.graph.repeated).graph.initial) == 1
