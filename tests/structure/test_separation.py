import itertools

import networkx as nx
import numpy as np
import pytest

import pgm
from pgm import structure
from pgm.families.networks import bayesian_network, markov_network


def random_model(rng, potentials):
    """A model of five binary variables with generic tables, and its joint."""
    variables = [pgm.Discrete(f"v{number}", 2) for number in range(5)]
    factors, operands = [], []
    for child in range(5):
        parents = [parent for parent in range(child) if rng.random() < 0.35]
        table = rng.dirichlet([1, 1], (2,) * len(parents))
        switch = [variables[parent] for parent in parents]
        factors.append(pgm.conditional(variables[child], pgm.Table(table), switch=switch))
        operands += [table, [*parents, child]]
    for _ in range(potentials):
        scope, table = rng.permutation(5)[:2].tolist(), rng.random((2, 2))
        factors.append(pgm.potential([variables[number] for number in scope], table))
        operands += [table, scope]
    return pgm.Model(pgm.Graph(factors)), np.einsum(*operands, range(5))


def independent(joint, a, b, given):
    table = np.einsum(joint, range(5), [a, b, *given])
    cross = table[0, 0] * table[1, 1] / (table[0, 1] * table[1, 0])
    return np.allclose(cross, 1, rtol=0, atol=1e-11)


@pytest.mark.parametrize("seed", range(12))
def test_separation_is_independence_in_the_joint(seed):
    model, joint = random_model(np.random.default_rng(seed), potentials=seed % 2)
    view = structure.to_networkx(model)
    for a, b in itertools.combinations(range(5), 2):
        rest = [other for other in range(5) if other not in (a, b)]
        for given in [], rest[:1], rest[1:], rest:
            question = f"v{a}", f"v{b}", [f"v{other}" for other in given]
            truth = independent(joint, a, b, given)
            assert structure.is_d_separated(model, *question) == truth
            assert structure.is_separated(model, *question) <= truth
            if view.is_directed():
                assert structure.is_d_separated(view, *question) == truth
        for graph in model, view:
            assert (f"v{b}" in structure.markov_blanket(graph, f"v{a}")) != truth


def test_separation_on_a_grid_whose_nodes_are_tuples():
    grid = nx.grid_2d_graph(3, 3)
    assert structure.is_separated(grid, (0, 0), (2, 2), [(0, 1), (1, 0)])
    assert not structure.is_d_separated(grid, (0, 0), (2, 2), (1, 1))
    assert structure.markov_blanket(grid, [(0, 0), (0, 1)]) == {(1, 0), (1, 1), (0, 2)}


def chain_slice():
    z, y = pgm.Discrete("z", 3), pgm.Plate(pgm.Real("y"), 2)
    return pgm.Graph(
        [
            pgm.conditional(z, pgm.Table(), switch=[z.prev]),
            pgm.conditional(y, pgm.LinearGaussian(), switch=[z]),
        ],
        initial=[pgm.conditional(z, pgm.Table())],
    )


def test_views_show_earlier_values_and_plate_members():
    directed = structure.to_networkx(chain_slice())
    assert set(directed.edges) == {("z[t-1]", "z"), ("z", "y[0]"), ("z", "y[1]")}
    assert (directed.nodes["z[t-1]"]["lag"], directed.nodes["z[t-1]"]["size"]) == (1, 3)
    assert directed.nodes["y[1]"]["plate"] == "y"
    factors = structure.to_networkx(chain_slice(), "factor")
    assert set(factors["factor", 1, 1]) == {"z", "y[1]"}
    assert [node for node, initial in factors.nodes(data="initial") if initial] == [
        ("factor", 2, 0)
    ]


def test_a_slice_must_be_unrolled_for_independence():
    with pytest.raises(pgm.UnsupportedError, match="unroll"):
        structure.is_d_separated(chain_slice(), "y[0]", "y[1]", "z")
    assert structure.is_d_separated(chain_slice().unroll(3), "z[0]", "z[2]", "z[1]")


def test_a_bayesian_network_keeps_its_arcs_and_their_order():
    arcs = nx.DiGraph([("b", "c"), ("a", "c")])
    table = np.random.default_rng(0).dirichlet([1, 1], (3, 2))
    graph = bayesian_network(arcs, {"a": 2, "b": 3, "c": ["no", "yes"]}, {"c": table})
    model = pgm.Model(graph, {"a.probabilities": [0.5, 0.5], "b.probabilities": [0.2, 0.3, 0.5]})
    assert np.allclose(model.parameters["c.probabilities"], table)
    rebuilt = bayesian_network(structure.to_networkx(model))
    assert [factor.scope for factor in rebuilt.factors] == [f.scope for f in graph.factors]


def test_a_markov_network_covers_every_edge():
    edges = nx.Graph([(0, 1), (1, 2), (2, 0), (2, 3)])
    edges.add_node(4)
    graph = markov_network(edges, 2, {(2, 0, 1): np.ones((2, 2, 2)), 3: [1, 2]})
    assert [factor.name for factor in graph.factors] == ["f(2, 0, 1)", "f(3)", "f(2, 3)"]
    assert graph.variables.names == list("01234")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: structure.is_separated(g, "rain", "rain"), "two of the sets"),
        (lambda g: structure.markov_blanket(g, "rian"), "Did you mean 'rain'"),
        (lambda g: bayesian_network(g), "'rain' has no states"),
        (lambda g: bayesian_network(g, 2, {"wett": [1, 0]}), "Did you mean 'wet'"),
        (lambda g: bayesian_network(nx.Graph(g), 2), "DiGraph"),
        (lambda g: bayesian_network(nx.DiGraph([(1, "1")]), 2), "both be named"),
        (lambda g: markov_network(g, 2), "undirected"),
        (lambda g: markov_network(nx.Graph(g), 2, {("rain", "slip"): None}), "no edge"),
        (lambda g: structure.to_networkx(markov_network(nx.Graph(g), 2), "directed"), "direction"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(pgm.PgmError, match=message):
        call(nx.path_graph(["rain", "wet", "slip"], nx.DiGraph))
