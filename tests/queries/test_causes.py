import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pytest import approx

import pgm
from pgm.queries import causal_effect, counterfactual


def arcs(text):
    return nx.DiGraph([tuple(arc) for arc in text.split()])


def population(dag, seed, treatment, outcome):
    """All cases of the upper-case nodes with their probabilities, and the true effect."""
    rng, nodes = np.random.default_rng(seed), list(dag)
    sizes = [int(rng.choice([2, 2, 3])) for _ in nodes]
    grid = dict(zip(nodes, np.indices(sizes).reshape(len(nodes), -1), strict=True))
    chances = {}
    for node in nodes:
        scope = [*dag.pred[node], node]
        *shape, size = (sizes[nodes.index(v)] for v in scope)
        chances[node] = rng.dirichlet(np.ones(size), shape)[tuple(grid[v] for v in scope)]
    effect = np.zeros([sizes[nodes.index(v)] for v in treatment + outcome])
    forced = np.prod([own for node, own in chances.items() if node not in treatment], axis=0)
    np.add.at(effect, tuple(grid[v] for v in treatment + outcome), forced)
    frame = {node: states for node, states in grid.items() if node.isupper()}
    return frame, np.prod([*chances.values()], axis=0), effect


@pytest.mark.parametrize(
    ("graph", "formula", "adjustment"),
    [
        ("ZX ZY XY", "sum_{Z} P(Y | X, Z) P(Z)", ("Z",)),
        ("uX uZ vZ vY XY", "P(Y | X)", ()),
        ("uX uY", "P(Y)", ()),
        ("uX uY XM MY", "sum_{M} P(M | X) sum_{X'} P(X') P(Y | X', M)", None),
        (
            "WZ ZX XY uW uX vW vY",
            "sum_{Z} P(Z) [sum_{W} P(W) P(X | W, Z) P(Y | W, Z, X)] / [",
            None,
        ),
    ],
)
def test_the_textbook_graphs(graph, formula, adjustment):
    frame, weights, effect = population(arcs(graph), 0, "X", "Y")
    found = causal_effect(arcs(graph), frame, "X", "Y", weights)
    assert np.asarray(found) == approx(effect, abs=1e-12)
    assert str(found).startswith(f"P(Y | do(X)) = {formula}")
    assert found.adjustment == adjustment


def has_hedge(dag, treatment, outcome):
    """Try every pair of sets that Shpitser and Pearl's criterion could name."""
    seen = [node for node in dag if node.isupper()]
    links = nx.Graph([tuple(dag[node]) for node in dag if node.islower()])
    links.add_nodes_from(seen)
    free = dag.subgraph(set(seen) - set(treatment))
    causes = set(outcome).union(*(nx.ancestors(free, node) for node in outcome))
    sets = [set(own) for k in range(len(seen)) for own in itertools.combinations(seen, k + 1)]
    joined = [own for own in sets if nx.is_connected(links.subgraph(own))]
    return any(
        large == small.union(*(nx.ancestors(dag.subgraph(large), node) for node in small))
        for small in joined if small <= causes
        for large in joined if small < large and large & set(treatment)
    )  # fmt: skip


def test_random_graphs_equal_the_full_model_or_have_a_hedge():
    kinds = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        seen = [*map(str, rng.permutation([*"ABCDEF"])[: rng.integers(4, 7)])]
        pairs = list(itertools.combinations(seen, 2))
        dag = nx.DiGraph([*itertools.pairwise(seen), *(p for p in pairs if rng.random() < 0.15)])
        for hidden in "uvw"[: rng.integers(2, 4)]:
            dag.add_edges_from((hidden, node) for node in pairs[rng.integers(len(pairs))])
        order = [*map(str, rng.permutation(seen[:-1]))]
        treatment, outcome = order[: 1 + seed % 2], [seen[-1], *order[2 : 2 + (seed % 3 == 0)]]
        frame, weights, effect = population(dag, seed, treatment, outcome)
        if has_hedge(dag, treatment, outcome):
            with pytest.raises(pgm.UnsupportedError, match="cannot be identified"):
                causal_effect(dag, frame, treatment, outcome, weights)
            kinds.append("hedge")
        else:
            found = causal_effect(dag, frame, treatment, outcome, weights)
            assert np.asarray(found) == approx(effect, abs=1e-12), seed
            kinds.append("general" if found.adjustment is None else "adjusted")
    assert min(map(kinds.count, ("hedge", "general", "adjusted"))) > 15


def test_a_refusal_names_the_hedge():
    frame = {name: [0, 1] for name in "XYZ"}
    with pytest.raises(pgm.UnsupportedError, match="'X' can act on 'Y', and the hidden 'u'"):
        causal_effect(arcs("ZX XY uX uv vY"), frame, "X", "Y")


#: Charig and others (1986).
STONES = pd.DataFrame(
    itertools.product(["open", "puncture"], ["small", "large"], ["yes", "no"]),
    columns=["method", "stone", "cured"],
).assign(n=[81, 6, 192, 71, 234, 36, 55, 25])
SIMPSON = nx.DiGraph([("stone", "method"), ("stone", "cured"), ("method", "cured")])


def test_counts_and_rows_give_the_same_effect_and_interval():
    counted = causal_effect(SIMPSON, STONES, "method", "cured", "n")
    listed = causal_effect(SIMPSON, STONES.loc[STONES.index.repeat(STONES.n)], "method", "cured")
    rates, shares = np.array([81 / 87, 192 / 263]), np.array([357, 343]) / 700
    assert counted["open", "yes"] == approx(rates @ shares) == listed["open", "yes"]
    lower, upper = counted.interval(0.9, 400, rng=0)
    assert listed.interval(0.9, 400, rng=0)[0] == approx(lower)
    variance = (
        shares**2 @ (rates * (1 - rates) / [87, 263]) + np.diff(rates) ** 2 * shares.prod() / 700
    )
    assert upper["open", "yes"] - lower["open", "yes"] == approx(
        3.29 * variance[0] ** 0.5, rel=0.15
    )


def test_untidy_data():
    with pytest.raises(pgm.DataError, match="no case with method=puncture, stone=large"):
        causal_effect(SIMPSON, STONES[:6], "method", "cured", "n")
    gappy = pd.concat([STONES, STONES[:1].assign(stone=None)])
    with pytest.warns(pgm.PgmWarning, match="1 of 9 rows.*'stone'"):
        found = causal_effect(SIMPSON, gappy, "method", "cured", "n")
    assert found["open", "yes"] == approx(0.8325462)
    with pytest.warns(pgm.PgmWarning, match="'Stone'"), pytest.raises(pgm.UnsupportedError):
        causal_effect(SIMPSON, STONES.rename(columns={"stone": "Stone"}), "method", "cured")
    with pytest.raises(pgm.UnsupportedError, match="Bin it"):
        causal_effect(arcs("XY"), {"X": np.linspace(0, 1, 30), "Y": [0, 1] * 15}, "X", "Y")


def test_a_graph_names_the_states():
    asia = pgm.read("asia")
    frame = pgm.sample(asia, 20_000, rng=0)
    found = causal_effect(
        asia.graph, {k: frame[k] for k in ("smoke", "bronc", "dysp")}, "bronc", "dysp"
    )
    truth = pgm.JunctionTree(pgm.queries.do(asia, {"bronc": "yes"})).query()["dysp"]
    assert np.asarray(found)[0] == approx(np.asarray(truth), abs=0.02)


def test_the_napkin_needs_each_treatment_beside_one_instrument_only():
    dag = arcs("WZ ZX XY uW uX vW vY")
    frame, weights, effect = population(dag, 1, "X", "Y")
    weights = weights * ((frame["Z"] != 0) | (frame["W"] != 0))
    weights *= (
        np.bincount(frame["W"], population(dag, 1, "X", "Y")[1]) / np.bincount(frame["W"], weights)
    )[frame["W"]]
    assert np.asarray(causal_effect(dag, frame, "X", "Y", weights)) == approx(effect, abs=1e-12)


def mechanisms(seed):
    """A model with a noise parent for each node, the plain one that hides them, and all worlds."""
    rng = np.random.default_rng(seed)
    nodes = [pgm.Discrete(f"x{n}", int(rng.integers(2, 4))) for n in range(4)]
    full, plain, laws = [], [], []
    for n, node in enumerate(nodes):
        parents, noise = [v for v in nodes[:n] if rng.random() < 0.7], pgm.Discrete(f"u{n}", 3)
        law, chances = (
            rng.integers(node.size, size=[v.size for v in (noise, *parents)]),
            rng.dirichlet([1] * 3),
        )
        table = np.eye(node.size)[law]
        full += [
            pgm.conditional(noise, pgm.Table(chances)),
            pgm.conditional(node, pgm.Table(table), switch=[noise, *parents]),
        ]
        plain.append(
            pgm.conditional(node, pgm.Table(np.tensordot(chances, table, 1)), switch=parents)
        )
        laws.append((node.name, [v.name for v in parents], law, chances))
    noises = np.indices([3] * 4).reshape(4, -1)

    def world(settings):
        states = {}
        for (name, parents, law, _), noise in zip(laws, noises, strict=True):
            states[name] = 0 * noise + settings.get(name, law[(noise, *map(states.get, parents))])
        return states

    weights = np.prod([law[3][noise] for law, noise in zip(laws, noises, strict=True)], axis=0)
    return pgm.Model(pgm.Graph(full)), pgm.Model(pgm.Graph(plain)), world, weights


def test_mechanisms_give_the_answer_and_tables_bound_it():
    refused = 0
    for seed in range(20):
        (full, plain, world, weights), rng = mechanisms(seed), np.random.default_rng(seed)
        actual, case = world({}), rng.integers(81)
        evidence = {name: int(own[case]) for name, own in actual.items() if rng.random() < 0.7}
        settings = {f"x{n}": int(rng.integers(2)) for n in rng.integers(3, size=2)}
        weights = weights * np.prod([actual[k] == v for k, v in evidence.items()], axis=0)
        exact, bounded = (counterfactual(model, evidence, settings) for model in (full, plain))
        for name, states in world(settings).items():
            truth = np.bincount(states, weights / weights.sum(), full.variables[name].size)
            assert np.asarray(exact[name]) == approx(truth, abs=1e-12)
            lower, upper = bounded.bounds(name)
            assert (lower - 1e-12 <= truth).all() and (truth <= upper + 1e-12).all()
            try:
                assert np.asarray(bounded[name]) == approx(truth, abs=1e-11)
            except pgm.UnsupportedError:
                refused += 1
    assert refused > 3


def test_a_table_gives_the_bounds_of_tian_and_pearl():
    x, y = pgm.Discrete("x", 2), pgm.Discrete("y", 2)
    factors = [
        pgm.conditional(x, pgm.Table([0.5, 0.5])),
        pgm.conditional(y, pgm.Table([[0.7, 0.3], [0.2, 0.8]]), switch=[x]),
    ]
    found = counterfactual(pgm.Model(pgm.Graph(factors)), {"x": 1, "y": 1}, {"x": 0})
    assert [own[0] for own in found.bounds("y")] == approx([0.5 / 0.8, 0.7 / 0.8])
    assert "0 0.625 to 0.875" in str(found)
    with pytest.raises(pgm.UnsupportedError, match=r"'y'.*bounds"):
        found["y"]


def test_setting_what_was_so_changes_nothing_and_no_evidence_is_an_intervention():
    asia, evidence = pgm.read("asia"), {"smoke": "yes", "dysp": "yes"}
    for found, truth in (
        (counterfactual(asia, evidence, {"smoke": "yes"}), pgm.JunctionTree(asia).query(evidence)),
        (
            counterfactual(asia, {"either": "no", "dysp": "yes"}, {"lung": "no"}),
            pgm.JunctionTree(asia).query({"either": "no", "dysp": "yes"}),
        ),
        (
            counterfactual(asia, {}, {"lung": "yes"}),
            pgm.JunctionTree(pgm.queries.do(asia, {"lung": "yes"})).query(),
        ),
    ):
        for name in asia.variables.names:
            assert found[name].to_dict() == approx(truth[name].to_dict())


@pytest.mark.parametrize("states", [["no", "yes"], ["yes", "no"]])
def test_noisy_or_shares_its_inhibitors(states):
    causes, effect = pgm.Plate(pgm.Discrete("c", states), 30), pgm.Discrete("e", states)
    strengths = np.linspace(0.6, 0.01, 30) ** 2
    factors = [
        pgm.conditional(causes, pgm.Table([0.5, 0.5]), shared=True),
        pgm.conditional(effect, pgm.NoisyOr(strengths, 0.1), inputs=list(causes)),
    ]
    model, rest = pgm.Model(pgm.Graph(factors)), 0.9 * np.prod(1 - strengths[1:] / 2)
    without = counterfactual(model, {"c[0]": "yes", "e": "yes"}, {"c[0]": "no"})
    assert without["e"]["yes"] == approx((1 - rest) / (1 - rest * (1 - 0.36)))
    assert counterfactual(model, {"c[0]": "no", "e": "no"}, {"c[0]": "yes"})["e"]["yes"] == approx(
        0.36
    )


def test_linear_gaussians_keep_their_noise():
    g, (x, m, y) = pgm.Discrete("g", 2), map(pgm.Real, "xmy")

    def model(variances):
        factors = [
            pgm.conditional(g, pgm.Table([0.5, 0.5])),
            pgm.conditional(x, pgm.LinearGaussian(0, covariance=1)),
            pgm.conditional(
                m, pgm.LinearGaussian([0, 5], [2, 3], variances), switch=[g], inputs=[x]
            ),
            pgm.conditional(y, pgm.LinearGaussian(1, [0.5, 1], 1), inputs=[x, m]),
        ]
        return pgm.Model(pgm.Graph(factors))

    evidence = {"g": 0, "x": 1.0, "y": 4.5}
    found = counterfactual(model([1, 1]), evidence, {"x": 2.0})
    assert [*found["y"].mean, *found["y"].sd] == approx([4.5 + 2.5, 0], abs=1e-7)
    assert [*found["m"].mean, *found["m"].variance] == approx([4.5, 0.5])
    assert counterfactual(model([1, 1]), evidence, {"g": 1})["y"].mean == approx([4.5 + 6])
    assert counterfactual(model([1, 1]), evidence, {"m": 0.0})["y"].mean == approx([2.0])
    with pytest.raises(pgm.UnsupportedError, match="'m'"):
        counterfactual(model([1, 2]), evidence, {"g": 1})["y"]


def test_a_counterfactual_is_indexed_by_a_plate():
    z, ys = pgm.Discrete("z", 2), pgm.Plate(pgm.Discrete("y", 2), 2)
    factors = [pgm.conditional(z, pgm.Table([0.5, 0.5]))]
    factors += [pgm.conditional(ys, pgm.Table([[0.8, 0.2], [0.3, 0.7]]), switch=[z])]
    other = pgm.queries.counterfactual(pgm.Model(pgm.Graph(factors)), {"z": 0}, {"z": 1})
    np.testing.assert_allclose(other["y"], [[0.3, 0.7]] * 2)
