"""From a graph to its clique tree, one step at a time."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import pairwise
from typing import Any, Literal

import networkx as nx
import numpy as np

from pgm.arguments import count_of
from pgm.errors import DataError, ModelError, nearest_names
from pgm.structure.elimination import Hypergraph, Order
from pgm.structure.ordering import find_order
from pgm.structure.views import Structure, moralize, nodes_named

_METHODS = ("search", "min-fill", "weighted-min-fill")
_DEFAULT_SIZE = 2


def triangulate(
    graph: Structure,
    method: Literal["search", "min-fill", "weighted-min-fill"] = "search",
    *,
    order: Iterable[Any] | None = None,
    restarts: int = 0,
    seed: int = 0,
) -> nx.Graph:
    """The moral graph with the edges that make it chordal.

    Every edge of the result has the attribute `fill`, true if it was added, and `.graph["order"]`
    lists the nodes as they were eliminated. A node's `size` is its number of states, by default 2.

    Args:
        graph: A model, a graph, or a networkx graph.
        method: "search" is the junction tree's own. "min-fill" takes the node that adds the fewest
            edges, and "weighted-min-fill" counts each edge as the product of its ends' sizes.
        order: Every node once, to use in place of a method.
        restarts: Randomized runs after the first. The one with the fewest table entries is kept.
        seed: For those runs.
    """
    if method not in _METHODS:
        raise DataError(f"There is no method {method!r}. {nearest_names(str(method), _METHODS)}")
    restarts, seed = count_of("restarts", restarts, 0), count_of("seed", seed, 0)
    result = moralize(graph)
    nodes = list(result)
    # A node of one state, such as a real variable, must still count, or fill would be free.
    problem = _numbered(result, [max(size, 2) for size in _sizes(result).values()])
    if order is None:
        runs = (_run(problem, method, seed, run) for run in range(restarts + 1))
        chosen = min(runs, key=lambda found: found.entries)
    else:
        chosen = problem.measure(np.array(_positions(result, order), dtype=np.int64))
    nx.set_edge_attributes(result, False, "fill")
    for first, *others in chosen.step_cliques:
        missing = [nodes[other] for other in others if nodes[other] not in result[nodes[first]]]
        result.add_edges_from(((nodes[first], node) for node in missing), fill=True)
    result.graph["order"] = [nodes[variable] for variable in chosen.variables]
    return result


def _run(problem: Hypergraph, method: str, seed: int, run: int) -> Order:
    if method == "search":
        return find_order(problem.sizes.astype(np.int64), problem.scopes, seed=seed + run)
    weights = np.ones(problem.count) if method == "min-fill" else problem.sizes
    return problem.greedy(weights, np.random.default_rng([seed, run]) if run else None).order


def _positions(graph: nx.Graph, order: Iterable[Any]) -> list[int]:
    listed = nodes_named(graph, list(order))
    times = Counter(listed)
    for node in graph:
        if times[node] != 1:
            fault = "repeats" if times[node] else "leaves out"
            raise DataError(f"The order {fault} {node!r}. List each node once.")
    position = {node: number for number, node in enumerate(graph)}
    return [position[node] for node in listed]


def _sizes(graph: nx.Graph) -> dict[Hashable, int]:
    sizes = dict(graph.nodes(data="size", default=_DEFAULT_SIZE))
    for node, size in sizes.items():
        if not isinstance(size, int | np.integer) or size < 1:
            raise ModelError(f"{node!r} has size {size!r}. Set it to the number of states.")
    return {node: int(size) for node, size in sizes.items()}


def _numbered(graph: nx.Graph, sizes: list[int]) -> Hypergraph:
    position = {node: number for number, node in enumerate(graph)}
    return Hypergraph(sizes, [(position[a], position[b]) for a, b in graph.edges])


def _perfect_order(graph: nx.Graph) -> Order | None:
    """An order that adds no edge, which min-fill finds exactly if the graph is chordal."""
    order, simplicial, _ = _numbered(graph, [1] * len(graph)).greedy(np.ones(len(graph)))
    return order if simplicial == len(graph) else None


def maximal_cliques(graph: Structure) -> list[frozenset[Hashable]]:
    """The maximal cliques of a chordal graph, such as `triangulate` returns."""
    moral = moralize(graph)
    order, nodes = _perfect_order(moral), list(moral)
    if order is None:
        raise ModelError("The graph is not chordal. Pass it through triangulate first.")
    return [frozenset(nodes[variable] for variable in clique) for clique in order.cliques]


def clique_tree(graph: Structure) -> nx.Graph:
    """A junction tree. A graph that is not chordal is triangulated first.

    The nodes are the maximal cliques as frozensets, and each edge has their intersection as its
    `separator`. Both have `entries`, the size of their table. Unconnected parts of the graph are
    joined by empty separators.
    """
    chordal = moralize(graph)
    nodes, sizes = list(chordal), _sizes(chordal)
    order = _perfect_order(chordal) or _perfect_order(triangulate(chordal))
    assert order is not None
    cliques, parents = order.step_cliques, order.parents.tolist()
    # A step whose clique is all within a child's belongs to that child's node.
    homes: dict[int, frozenset[Hashable]] = {}
    for step, parent in enumerate(parents):
        if step not in homes:
            homes[step] = frozenset(nodes[variable] for variable in cliques[step])
        if parent >= 0 and len(cliques[parent]) < len(cliques[step]):
            homes.setdefault(parent, homes[step])
    links = [(step, parent) for step, parent in enumerate(parents) if parent >= 0]
    links += pairwise(step for step, parent in enumerate(parents) if parent < 0)

    def entries(members: frozenset[Hashable]) -> int:
        return math.prod(sizes[node] for node in members)

    tree = nx.Graph(name=chordal.name)
    tree.add_nodes_from((home, {"entries": entries(home)}) for home in homes.values())
    for step, other in links:
        if homes[step] is not homes[other]:
            separator = homes[step] & homes[other]
            tree.add_edge(
                homes[step], homes[other], separator=separator, entries=entries(separator)
            )
    return tree


def has_running_intersection(tree: nx.Graph) -> bool:
    """Whether this is a forest in which the cliques that hold any one variable are connected.

    Its nodes are collections of variables, such as frozensets or tuples.
    """
    if not isinstance(tree, nx.Graph) or not all(isinstance(node, Iterable) for node in tree):
        raise DataError("Pass a networkx graph whose nodes are cliques, as clique_tree returns.")
    if len(tree) and not nx.is_forest(tree):
        return False
    # Within a forest, a set of nodes is connected if it has one more node than edges.
    pieces = Counter(variable for clique in tree for variable in set(clique))
    pieces.subtract(variable for a, b in tree.edges() for variable in set(a) & set(b))
    return all(count == 1 for count in pieces.values())
