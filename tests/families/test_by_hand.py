"""Noisy-MAX and deterministic nodes, and their place in XDSL."""

import itertools

import numpy as np
import pytest

import pgm

FLU, COLD = pgm.Discrete("flu", ["yes", "no"]), pgm.Discrete("cold", ["none", "mild", "bad"])
GRADES = ["none", "low", "high"]
DRAWS = {"flu": [0.1, 0.3, 0.6], "cold=mild": [0.7, 0.3, 0], "cold=bad": [0.4, 0.4, 0.2]}
LEAK = [0.9, 0.08, 0.02]


def network(states, fitted=True):
    fever = pgm.Discrete("fever", ["no" if s == "none" else s for s in states])
    names = ["no", *GRADES[1:]]
    rows = {cause: dict(zip(names, row, strict=True)) for cause, row in DRAWS.items()}
    family = pgm.NoisyMax(rows, dict(zip(names, LEAK, strict=True))) if fitted else pgm.NoisyMax()
    factors = [
        pgm.conditional(FLU, pgm.Table([0.4, 0.6])),
        pgm.conditional(COLD, pgm.Table([0.5, 0.3, 0.2])),
        pgm.conditional(fever, family, inputs=[FLU, COLD]),
    ]
    return pgm.Graph(factors)


@pytest.mark.parametrize("states", [GRADES, GRADES[::-1]])
def test_noisy_max_is_the_highest_of_independent_draws(states):
    model = pgm.Model(network(states))
    table = model.table("fever").to_pandas()[["no", "low", "high"]]
    for flu, cold in table.index:
        rows = [LEAK, *[DRAWS["flu"]] * (flu == "yes"), DRAWS.get(f"cold={cold}", [1, 0, 0])]
        expected = np.zeros(3)
        for grades in itertools.product(range(3), repeat=len(rows)):
            expected[max(grades)] += np.prod([row[g] for row, g in zip(rows, grades, strict=True)])
        np.testing.assert_allclose(table.loc[flu, cold], expected)
    fit = pgm.em(network(states, fitted=False), pgm.sample(model, 8000, rng=0), rng=0, tol=1e-3)
    for key in "fever.strengths", "fever.leak":
        np.testing.assert_allclose(fit.model.parameters[key], model.parameters[key], atol=0.05)


def test_noisy_max_has_the_gradient_of_its_density():
    rng, family = np.random.default_rng(0), pgm.NoisyMax()
    blocks = {"strengths": rng.dirichlet([3] * 3, 4), "leak": rng.dirichlet([3] * 3)}
    rows = rng.integers(3, size=50), (rng.random((50, 4)) < 0.5) * 1.0, rng.random(50)
    numerical = pgm.Family.gradient(family, blocks, *rows)
    for name, slopes in family.gradient(blocks, *rows).items():
        np.testing.assert_allclose(slopes, numerical[name], rtol=1e-5)


def test_a_function_gets_numbers_and_names_a_stray_result():
    a, b = pgm.Discrete("a", range(1, 7)), pgm.Discrete("b", range(1, 7))
    dice = [pgm.conditional(die, pgm.Table([1 / 6] * 6)) for die in (a, b)]
    total = pgm.deterministic(pgm.Discrete("total", range(2, 13)), lambda a, b: a + b, [a, b])
    engine = pgm.JunctionTree(pgm.Model(pgm.Graph([*dice, total])))
    assert engine.query({"a": {5, 6}})["total"][12] == pytest.approx(1 / 12)
    with pytest.raises(pgm.ModelError, match="a=1, b=1, the function gives 2"):
        pgm.deterministic(pgm.Discrete("total", range(3, 13)), lambda a, b: a + b, [a, b])


@pytest.mark.parametrize("states", [GRADES, GRADES[::-1]])
def test_xdsl_keeps_these_nodes_and_places_all(states, tmp_path):
    graph, (sweat, bed) = (
        network(states),
        (pgm.Discrete(n, ["no", "yes"]) for n in ("sweat", "bed")),
    )
    fever = graph.variables["fever"]
    more = [
        pgm.conditional(sweat, pgm.NoisyOr([0.3, 0.8, 0.1], 0.05), inputs=[fever, FLU]),
        pgm.deterministic(
            bed, lambda f, s: "yes" if f == "high" or s == "yes" else "no", [fever, sweat]
        ),
    ]
    model = again = pgm.Model(pgm.Graph([graph, *more]))
    for _ in range(2):
        pgm.write(again, tmp_path / "net.xdsl")
        text, again = (tmp_path / "net.xdsl").read_text(), pgm.read(tmp_path / "net.xdsl")
        assert (text.count("<noisymax "), text.count("<deterministic ")) == (2, 1)
        assert list(again.variables) == list(model.variables)
        for ours, theirs in zip(model.tables(), again.tables(), strict=True):
            np.testing.assert_allclose(theirs.values, ours.values)
    assert len(set(again.graph.positions.values())) == 5
    # Another tool knows nothing of the notes, and must find the same probabilities.
    (tmp_path / "net.xdsl").write_text(text.replace("pgm_reversed", "other"))
    plain = pgm.read(tmp_path / "net.xdsl")
    for name in "fever", "sweat", "bed":
        ours = model.table(name).to_pandas()
        np.testing.assert_allclose(plain.table(name).to_pandas().reindex_like(ours), ours)


def test_a_plate_may_be_deterministic():
    bits, flips = (pgm.Plate(pgm.Discrete(name, 2), 2) for name in ("bit", "flip"))
    chances = pgm.conditional(bits, pgm.Table([[0.1, 0.9], [0.7, 0.3]]))
    model = pgm.Model(pgm.Graph([chances, pgm.deterministic(flips, lambda bit: 1 - bit, [bits])]))
    assert np.allclose(pgm.JunctionTree(model).query()["flip"], [[0.9, 0.1], [0.3, 0.7]])
