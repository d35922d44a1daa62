"""Bayesian and Markov networks from networkx graphs."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import combinations
from typing import Any, TypeAlias

import networkx as nx

from pgm.data.columns import as_array, categories, columns_of, is_soft, named_columns
from pgm.errors import ModelError, nearest_names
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
            takes its `states` attribute. Or a data frame: a node with no such attribute takes
            the sorted values of its column, or the categories that the column declares.
        tables: By node, probabilities with an axis for each of `graph.predecessors(node)` in that
            order, and the node's own last, or with labels, as in a crosstab. Those left out are
            unset, for `pgm.em` to learn.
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


def _is_frame(graph: nx.Graph, states: Any) -> bool:
    """A dict could list states or hold columns. Only columns repeat a value."""
    if not isinstance(states, Mapping):
        return columns_of(states) is not None
    parts = [states[node] for node in graph if node in states]
    if not all(map(is_soft, parts)) or len(set(map(len, parts))) != 1:
        return False
    repeats = [len(set(map(str, as_array(list(part))))) < len(part) for part in parts]
    # Two lists of two, such as ["yes", "yes"], are more often a slip than data.
    return any(repeats) and (len(parts[0]) > 2 or hasattr(parts[0], "__array__"))


def _variables(
    graph: nx.Graph, states: States | Mapping[Any, States] | None
) -> dict[Hashable, Discrete]:
    if _is_frame(graph, states):
        columns = named_columns(states)[0]
        by_node: Any = {
            node: categories(str(node), columns[str(node)], declared=True)
            for node, own in graph.nodes(data="states")
            if own is None and str(node) in columns
        }
        hint = "The data have no such column. {} If it is hidden, give it a `states` attribute."
    else:
        by_node = states if isinstance(states, Mapping) else dict.fromkeys(graph, states)
        columns, hint = {}, "Pass states=2, a count or list by node, or a data frame."
    nodes_named(graph, list(by_node))
    variables, names = {}, set()
    for node, attribute in graph.nodes(data="states"):
        own = attribute if by_node.get(node) is None else by_node[node]
        if own is None:
            offer = nearest_names(str(node), columns)
            raise ModelError(f"{node!r} has no states. {hint.format(offer)}")
        if str(node) in names:
            raise ModelError(f"Two nodes would both be named {str(node)!r}. Relabel one.")
        names.add(str(node))
        variables[node] = Discrete(str(node), own)
    return variables
