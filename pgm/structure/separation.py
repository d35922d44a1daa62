"""Which independences a graph promises."""

from collections.abc import Hashable
from itertools import combinations
from typing import Any

import networkx as nx

from pgm.errors import DataError, UnsupportedError
from pgm.graph.graph import Graph
from pgm.graph.model import Model
from pgm.structure.views import Structure, moralize, nodes_named, require_acyclic, to_networkx


def markov_blanket(graph: Structure, variables: Any) -> set[Hashable]:
    """The variables that share a factor with one of `variables`, and so shield them from the rest.

    In a Bayesian network these are the parents, the children and the children's other parents.
    """
    moral = moralize(_without_time(graph))
    return set(nx.node_boundary(moral, nodes_named(moral, variables)))


def is_separated(graph: Structure, first: Any, second: Any, given: Any = ()) -> bool:
    """Whether every path from `first` to `second` in the moral graph passes through `given`.

    Each of the three is a variable or several. For a directed graph, `is_d_separated` finds more.
    """
    moral = moralize(_without_time(graph))
    sources, targets, blocked = _disjoint(moral, first, second, given)
    moral.remove_nodes_from(blocked)
    return not any(part & sources and part & targets for part in nx.connected_components(moral))


def is_d_separated(graph: Structure, first: Any, second: Any, given: Any = ()) -> bool:
    """Whether `first` and `second` are independent given `given`, whatever the parameters.

    Each of the three is a variable or several. A potential counts as an observed child of its
    variables, so on an undirected graph this is plain separation.
    """
    graph = _without_time(graph)
    if isinstance(graph, Graph):
        arcs, potentials = _with_potentials_as_children(graph)
    elif graph.is_directed():
        require_acyclic(graph)
        arcs, potentials = graph, set()
    else:
        return is_separated(graph, first, second, given)
    sources, targets, observed = _disjoint(arcs, first, second, given)
    return bool(nx.is_d_separator(arcs, sources, targets, observed | potentials))


def _with_potentials_as_children(graph: Graph) -> tuple[nx.DiGraph, set[Hashable]]:
    factors = to_networkx(graph, "factor")
    arcs, potentials = nx.DiGraph(), set()
    arcs.add_nodes_from(graph.variables.names)
    for node, factor in factors.nodes(data="factor"):
        if factor is None:
            continue
        family = list(factors[node]) if factor.directed else [*factors[node], node]
        arcs.add_node(family[-1])
        arcs.add_edges_from((parent, family[-1]) for parent in family[:-1])
        if not factor.directed:
            potentials.add(node)
    return arcs, potentials


def _without_time(graph: Structure) -> "Graph | nx.Graph":
    graph = graph.graph if isinstance(graph, Model) else graph
    if not isinstance(graph, Graph | nx.Graph):
        raise DataError(f"Pass a pgm or networkx graph, or a model, not a {type(graph).__name__}.")
    if isinstance(graph, Graph) and graph.is_slice:
        raise UnsupportedError(
            "One slice does not show the paths through other steps. Ask about graph.unroll(steps)."
        )
    return graph


def _disjoint(graph: nx.Graph, *groups: Any) -> list[set[Hashable]]:
    sets = [set(nodes_named(graph, group)) for group in groups]
    for one, other in combinations(sets, 2):
        if one & other:
            raise DataError(f"{min(one & other, key=str)!r} is in two of the sets. Name it once.")
    return sets
