"""Bayesian and Markov networks from networkx graphs."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import combinations
from typing import Any, TypeAlias

import networkx as nx

from pgm.errors import ModelError
from pgm.families.table import Table
from pgm.graph.factors import conditional, potential
from pgm.graph.family import Family, Given
from pgm.graph.graph import Graph
from pgm.graph.variables import Discrete
from pgm.structure.views import nodes_named, require_acyclic

States: TypeAlias = int | Iterable[Any]


def bayesian_network(
    graph: nx.DiGraph,
    states: States | Mapping[Any, States] | None = None,
    tables: Mapping[Any, Given] | None = None,
) -> Graph:
    """A discrete variable named `str(node)` for each node, with a table given its predecessors.

    Args:
        graph: A directed graph with no cycle.
        states: A count or a list of names, for all nodes or by node. A node that it leaves out
            takes its `states` attribute.
        tables: By node, probabilities with an axis for each of `graph.predecessors(node)` in that
            order, and the node's own last. Those left out are unset, for `pgm.em` to learn.
    """
    if not isinstance(graph, nx.DiGraph):
        raise ModelError("A Bayesian network needs a networkx DiGraph. Or use pgm.markov_network.")
    require_acyclic(graph)
    variables, tables = _variables(graph, states), tables or {}
    nodes_named(graph, list(tables))
    factors = [
        conditional(child, Table(tables.get(node)), switch=[variables[p] for p in graph.pred[node]])
        for node, child in variables.items()
    ]
    return Graph(factors, name=graph.name)


def markov_network(
    graph: nx.Graph,
    states: States | Mapping[Any, States] | None = None,
    potentials: Mapping[Any, Family | Given] | None = None,
) -> Graph:
    """A discrete variable named `str(node)` for each node, with potentials on the cliques.

    Args:
        graph: An undirected graph.
        states: As for `bayesian_network`.
        potentials: Weights by node, or by tuple of nodes that are all joined, with the axes in
            that order. An edge that none covers gets an unset potential, for `pgm.em` to learn.
    """
    if not isinstance(graph, nx.Graph) or graph.is_directed():
        raise ModelError(
            "A Markov network needs an undirected networkx Graph. Or use pgm.bayesian_network."
        )
    variables = _variables(graph, states)
    scoped = [(nodes_named(graph, key), values) for key, values in (potentials or {}).items()]
    covered = set()
    for scope, _ in scoped:
        for first, second in combinations(scope, 2):
            if not graph.has_edge(first, second):
                raise ModelError(
                    f"A potential joins {first!r} and {second!r}, but no edge does. Add the edge."
                )
            covered.add(frozenset([first, second]))
    scoped += [(edge, None) for edge in nx.Graph(graph).edges if frozenset(edge) not in covered]
    factors = [potential([variables[node] for node in scope], values) for scope, values in scoped]
    return Graph(factors, variables=variables.values(), name=graph.name)


def _variables(
    graph: nx.Graph, states: States | Mapping[Any, States] | None
) -> dict[Hashable, Discrete]:
    by_node = states if isinstance(states, Mapping) else dict.fromkeys(graph, states)
    nodes_named(graph, list(by_node))
    variables, names = {}, set()
    for node, attribute in graph.nodes(data="states"):
        own = attribute if by_node.get(node) is None else by_node[node]
        if own is None:
            raise ModelError(f"{node!r} has no states. Pass states=2, or a count or list by node.")
        if str(node) in names:
            raise ModelError(f"Two nodes would both be named {str(node)!r}. Relabel one.")
        names.add(str(node))
        variables[node] = Discrete(str(node), own)
    return variables
