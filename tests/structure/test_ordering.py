import itertools
import math

import networkx as nx
import numpy as np
import pytest

import pgm
from pgm.errors import DataError
from pgm.structure.elimination import Hypergraph
from pgm.structure.ordering import evaluate_order, find_order


def random_problem(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(0, 14))

    def subset(most):
        return rng.permutation(count)[: rng.integers(0, most + 1)].tolist()

    return rng.integers(1, 5, count), [subset(3) for _ in range(rng.integers(0, 25))], subset(3)


def joined(count, scopes):
    graph = nx.empty_graph(count)
    for scope in scopes:
        graph.add_edges_from(itertools.combinations(scope, 2))
    return graph


def cliques_by_networkx(count, scopes, order):
    remaining = joined(count, scopes)
    filled = remaining.copy()
    for variable in order:
        edges = list(itertools.combinations(remaining[variable], 2))
        remaining.add_edges_from(edges)
        filled.add_edges_from(edges)
        remaining.remove_node(variable)
    return set(map(frozenset, nx.find_cliques(filled)))


@pytest.mark.parametrize("seed", range(60))
def test_an_order_reports_the_cliques_that_elimination_makes(seed):
    sizes, scopes, keep = random_problem(seed)
    free = [variable for variable in range(len(sizes)) if variable not in keep]
    shuffled = np.random.default_rng(seed).permutation(free)
    for order in (
        evaluate_order(sizes, scopes, shuffled, keep),
        find_order(sizes, scopes, keep=keep),
    ):
        assert sorted(order.variables) == free
        cliques = cliques_by_networkx(len(sizes), [*scopes, keep], order.variables)
        tables = [math.prod(sizes[list(clique)]) for clique in cliques]
        assert sorted(map(sorted, order.cliques)) == sorted(map(sorted, cliques))
        assert (order.entries, order.largest) == (sum(tables), max(tables, default=0))
        assert order.width == max(map(len, cliques), default=1) - 1


@pytest.mark.parametrize("seed", range(30))
def test_each_greedy_step_has_the_least_weighted_fill(seed):
    sizes, scopes, _ = random_problem(seed)
    graph = joined(len(sizes), scopes)

    def missing(variable):
        return [e for e in itertools.combinations(graph[variable], 2) if not graph.has_edge(*e)]

    order = Hypergraph(sizes, scopes).greedy(sizes.astype(float)).order.variables
    for chosen in order:
        fills = {v: sum(sizes[a] * sizes[b] for a, b in missing(v)) for v in graph}
        assert fills[chosen] == min(fills.values())
        graph.add_edges_from(missing(chosen))
        graph.remove_node(chosen)
    assert not graph


def test_a_long_chain_and_a_hub_get_no_fill():
    count = 100_000
    for scopes in [(v, v + 1) for v in range(count - 1)], [(0, v) for v in range(1, count)]:
        assert find_order(np.full(count, 2), scopes).entries == 4 * (count - 1)


@pytest.mark.parametrize("order", [[0, 1], [0, 1, 1], [0, 1, 3], [0, 1, -1]])
def test_an_order_must_list_each_variable_once(order):
    with pytest.raises(DataError, match="once each"):
        evaluate_order([2, 2, 2], [(0, 1)], order)


@pytest.mark.parametrize(("sizes", "scope"), [([2, 0], (0, 1)), ([2, 2], (0, 2)), ([2, 2], (-1,))])
def test_bad_sizes_and_scopes_are_refused(sizes, scope):
    with pytest.raises(DataError):
        find_order(sizes, [scope])


def grid_scopes(side):
    return list(nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side)).edges)


@pytest.mark.parametrize("side", [10, 20])
def test_a_grid_reaches_its_treewidth(side):
    assert find_order(np.full(side * side, 2), grid_scopes(side)).width == side


@pytest.mark.parametrize("seed", range(25))
def test_a_long_search_reaches_the_best_of_all_orders(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 30, 8)
    scopes = list(nx.gnm_random_graph(8, 14, seed=seed).edges)
    keep = [0, 1]
    graph = Hypergraph(sizes, scopes, keep)
    least = min(graph.measure(np.array(o)).entries for o in itertools.permutations(range(2, 8)))
    found = find_order(sizes, scopes, keep=keep, effort=3)
    assert sorted(found.variables) == list(range(2, 8))
    assert least <= found.entries <= 1.1 * least


@pytest.mark.parametrize("seed", range(20))
def test_the_search_handles_parts_kept_variables_and_single_states(seed):
    rng = np.random.default_rng(seed)
    parts = [nx.gnm_random_graph(25, 70, seed=seed + part) for part in range(seed % 3 + 1)]
    graph = nx.disjoint_union_all([*parts, nx.empty_graph(2)])
    sizes, scopes = rng.integers(1, 5, len(graph)), list(graph.edges)
    keep = rng.permutation(len(graph))[: seed % 4].tolist()
    found = find_order(sizes, scopes, keep=keep)
    assert evaluate_order(sizes, scopes, found.variables, keep).entries == found.entries
    assert found.entries <= find_order(sizes, scopes, keep=keep, effort=0).entries
    assert np.array_equal(found.variables, find_order(sizes, scopes, keep=keep).variables)


def test_a_hopeless_graph_still_gets_a_whole_order():
    scopes = np.random.default_rng(0).integers(0, 1500, (12_000, 2)).tolist()
    order = find_order(np.full(1500, 2), scopes, effort=0.2)
    assert sorted(order.variables) == list(range(1500))
    assert order.width > 500


def test_peeling_may_leave_a_single_clique():
    scopes = [range(6), (0, 6), (6, 7), (7, 8), (8, 0)]
    assert find_order([9] * 6 + [2] * 3, scopes, effort=50).entries == 9**6 + 9 * 2 * 2 + 2**3


def test_rounded_fills_never_eliminate_a_kept_variable():
    for seed in range(100):
        rng = np.random.default_rng(seed)
        graph = Hypergraph(np.full(12, 2), rng.integers(0, 12, (20, 3)).tolist(), keep=[0, 1])
        order = graph.greedy(10 ** rng.uniform(0, 12, 12)).order
        assert sorted(order.variables) == list(range(2, 12))


def test_annealing_shrinks_a_pedigree_a_thousandfold(reference_data):
    graph = pgm.read(reference_data / "uai" / "linkage_13.uai").graph
    sizes = graph.variables.sizes
    scopes = [[v for v in instance.variables if sizes[v] > 1] for instance in graph.instances()]
    assert 1000 * find_order(sizes, scopes).entries < find_order(sizes, scopes, effort=0).entries
