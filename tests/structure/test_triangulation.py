import itertools
import math

import networkx as nx
import numpy as np
import pytest

import pgm
from pgm import structure


def random_graph(seed):
    rng = np.random.default_rng(seed)
    graph = nx.gnp_random_graph(int(rng.integers(1, 15)), rng.uniform(0.05, 0.6), seed=seed)
    nx.set_node_attributes(graph, {node: int(rng.integers(1, 6)) for node in graph}, "size")
    return graph


def entries(tree):
    return sum(size for _, size in tree.nodes(data="entries"))


@pytest.mark.parametrize("method", ["search", "min-fill", "weighted-min-fill"])
@pytest.mark.parametrize("seed", range(15))
def test_each_step_agrees_with_networkx(seed, method):
    graph = random_graph(seed)
    chordal = structure.triangulate(graph, method, restarts=2)
    assert nx.is_chordal(chordal)
    original = {frozenset((a, b)) for a, b, fill in chordal.edges(data="fill") if not fill}
    assert original == set(map(frozenset, graph.edges))
    again = structure.triangulate(graph, order=chordal.graph["order"])
    assert nx.utils.edges_equal(again.edges, chordal.edges)

    cliques = set(map(frozenset, nx.find_cliques(chordal)))
    assert sorted(map(sorted, structure.maximal_cliques(chordal))) == sorted(map(sorted, cliques))
    tree = structure.clique_tree(chordal)
    assert set(tree) == cliques
    assert nx.is_tree(tree)
    assert structure.has_running_intersection(tree)
    for a, b in itertools.combinations(tree, 2):
        assert all(a & b <= clique for clique in nx.shortest_path(tree, a, b))
    for a, b, data in tree.edges(data=True):
        assert data["separator"] == a & b
        assert data["entries"] == math.prod(graph.nodes[node]["size"] for node in a & b)


def test_the_users_order_decides_the_fill():
    chordal = structure.triangulate(nx.cycle_graph("abcd"), order="bacd")
    assert [(a, b) for a, b, fill in chordal.edges(data="fill") if fill] == [("a", "c")]


def test_weighted_fill_joins_the_small_variables():
    square = nx.cycle_graph("abcd")
    nx.set_node_attributes(square, {"b": 9, "d": 9}, "size")
    assert structure.triangulate(square, "weighted-min-fill").has_edge("a", "c")


def test_restarts_and_search_shrink_a_grid():
    grid = nx.grid_2d_graph(14, 14)
    plain, restarted, searched = (
        entries(structure.clique_tree(structure.triangulate(grid, method, restarts=restarts)))
        for method, restarts in [("min-fill", 0), ("min-fill", 30), ("search", 0)]
    )
    assert restarted < plain
    assert searched < plain


def test_running_intersection_fails_on_a_gap_or_a_cycle():
    ab, bc, cd = map(frozenset, ["ab", "bc", "cd"])
    assert structure.has_running_intersection(nx.path_graph([ab, bc, cd]))
    assert not structure.has_running_intersection(nx.path_graph([ab, cd, bc]))
    assert not structure.has_running_intersection(nx.cycle_graph([ab, bc, cd]))
    assert not structure.has_running_intersection(nx.empty_graph([ab, bc]))


def test_a_long_chain_needs_no_recursion():
    tree = structure.clique_tree(nx.path_graph(20_000, nx.DiGraph))
    assert len(tree) == 19_999
    assert structure.has_running_intersection(tree)


def test_an_empty_graph_has_an_empty_tree():
    assert not structure.clique_tree(structure.triangulate(nx.Graph()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (structure.maximal_cliques, "not chordal"),
        (lambda graph: structure.triangulate(graph, "minfill"), "Did you mean 'min-fill'"),
        (lambda graph: structure.triangulate(graph, order="abc"), "leaves out 'd'"),
        (lambda graph: structure.triangulate(graph, order="abcde"), "no variable 'e'"),
        (lambda graph: structure.triangulate(graph, restarts=-1), "restarts"),
        (lambda graph: structure.moralize(nx.DiGraph(graph)), "cycle: a -> b -> a"),
        (lambda graph: structure.clique_tree(list(graph.edges)), "not a list"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(pgm.PgmError, match=message):
        call(nx.cycle_graph("abcd"))


@pytest.mark.parametrize("option", [{"restarts": 1.5}, {"seed": None}, {"seed": -1}])
def test_restarts_and_seeds_are_whole_numbers(option):
    with pytest.raises(pgm.DataError, match=next(iter(option))):
        pgm.structure.triangulate(nx.cycle_graph(4), "min-fill", **{"restarts": 2, **option})
